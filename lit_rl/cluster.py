"""Objects in actors on a Ray cluster. Only this module imports Ray, and only when it is used."""

import logging
import os
import pickle
import signal
import threading
from collections.abc import Callable
from typing import Any

from lit_rl.errors import InputError, WorkerLost, as_result, missing_extra


def connect() -> int:
    """Join the cluster at `RAY_ADDRESS`, or the one that this machine is in. Return its cores."""
    try:
        import ray
    except ImportError:
        raise InputError(missing_extra("the ray backend", "ray")) from None
    if not ray.is_initialized():
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            address = os.environ.get("RAY_ADDRESS") or "auto"
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError):
            raise InputError(
                "the ray backend found no cluster: run `ray start --head`, or set RAY_ADDRESS"
            ) from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would skip the checkpoint
    return max(int(ray.cluster_resources().get("CPU", 0)), 1)


class Remote:
    """A callable that is built and called in an actor. The actor ends when this process does."""

    def __init__(self, build: Callable[[], Callable[..., Any]], needs_gpu: bool = False) -> None:
        import ray

        # It reserves no core: on a cluster that has lost a node, it would wait for one for ever.
        options: Any = {"num_cpus": 0, "num_gpus": 0.1 * needs_gpu, "scheduling_strategy": "SPREAD"}
        self._actor = ray.remote(_Host).options(**options).remote(pickle.dumps(build))

    def __call__(self, *args: Any, limit_s: float | None = None) -> Any:
        """Return its result, or raise its error."""
        import ray

        try:  # as bytes, since Ray would hand arrays over read-only
            answer = self._actor.call.remote(pickle.dumps(args))
            result = pickle.loads(ray.get(answer, timeout=limit_s))
        except ray.exceptions.RayError as error:
            raise WorkerLost(f"its Ray actor or node is gone ({type(error).__name__})") from None
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        """End the actor now."""
        import ray

        ray.kill(self._actor)


class _Host:
    def __init__(self, build: bytes) -> None:
        self._build, self._built = build, None

    def call(self, args: bytes) -> bytes:
        def work() -> Any:
            self._built = self._built or pickle.loads(self._build)()
            return self._built(*pickle.loads(args))

        return pickle.dumps(as_result(work, "a Ray actor"))
