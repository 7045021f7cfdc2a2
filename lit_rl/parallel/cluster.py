"""Objects in actors on a Ray cluster. Only this module imports Ray, and only when it is used."""

import logging
import os
import pickle
import signal
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from lit_rl.errors import InputError, WorkerLost, as_result, missing_extra
from lit_rl.parallel import heartbeat

_nodes: "WeakKeyDictionary[Remote, str]" = WeakKeyDictionary()  # where each living actor was sent
_placing = threading.Lock()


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

    def __init__(
        self,
        build: Callable[[], Callable[..., Any]],
        needs_gpu: bool = False,
        on_beat: Callable[[], None] | None = None,
    ) -> None:
        import ray

        # It reserves no core: on a cluster that has lost a node, it would wait for one for ever.
        # But Ray puts an actor that reserves nothing on a node at random, whatever its strategy.
        options: Any = {"num_cpus": 0, "memory": 2**20, "num_gpus": 0.1 * needs_gpu}
        options["scheduling_strategy"] = "SPREAD" if needs_gpu else self._place()
        host = ray.remote(concurrency_groups={"beats": 1})(_Host)  # answered during a call
        self._actor, self._on_beat = host.options(**options).remote(pickle.dumps(build)), on_beat

    def run(self, job: tuple[Any, ...]) -> Any:
        """Call it with these arguments. Return its result, or raise its error."""
        import ray

        try:  # as bytes, since Ray would hand arrays over read-only
            answer = self._actor.call.remote(pickle.dumps(job))
            while self._on_beat and not ray.wait([answer], timeout=heartbeat.EVERY_S)[0]:
                if ray.get(self._actor.take_beat.options(concurrency_group="beats").remote()):
                    self._on_beat()
            result = pickle.loads(ray.get(answer))
        except ray.exceptions.RayError as error:
            raise WorkerLost(f"its Ray actor or node is gone ({type(error).__name__})") from None
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        """End the actor now."""
        import ray

        with _placing:
            _nodes.pop(self, None)
        ray.kill(self._actor)

    close = kill

    def _place(self) -> Any:
        """Ask for the node with the fewest actors a core. Ray takes another if that one dies."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        living = [node for node in ray.nodes() if node["Alive"]]
        cores = {node["NodeID"]: node["Resources"].get("CPU", 1e-9) for node in living}
        with _placing:
            actors = Counter(_nodes.values())
            _nodes[self] = chosen = min(cores, key=lambda node: (actors[node] + 1) / cores[node])
        return NodeAffinitySchedulingStrategy(chosen, soft=True)


class _Host:
    def __init__(self, build: bytes) -> None:
        self._build, self._built, self._has_beaten = build, None, False

    def call(self, args: bytes) -> bytes:
        def work() -> Any:
            self._built = self._built or pickle.loads(self._build)()
            return heartbeat.call(self._beat, self._built, *pickle.loads(args))

        return pickle.dumps(as_result(work, "a Ray actor"))

    def take_beat(self) -> bool:
        has_beaten, self._has_beaten = self._has_beaten, False
        return has_beaten

    def _beat(self) -> None:
        self._has_beaten = True
