"""Scoring contenders on cases in worker processes, reusing what has been scored before."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from lit_rl import __version__
from lit_rl.evaluation.processes import ProcessDied, Processes
from lit_rl.files import cache_folder, digest, write_json
from lit_rl.task import Case, Contender, Row, Task

CRASHED = "crashed"


class Runner:
    """A pool of processes that call `task.score`. Use it as a context manager.

    Args:
        task: What is scored. It is sent with each job, so workers see its latest state.
        workers: Processes; the default is one for each core.
        reuse: Whether to take finished cases from the cache. They are written to it either way.
    """

    def __init__(self, task: Task, workers: int | None = None, reuse: bool = True) -> None:
        self.task, self.reuse, self.reused = task, reuse, 0
        self.pool = Processes(workers)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.pool.close()

    def rows(self, contenders: Sequence[Contender], cases: Sequence[Case]) -> Iterator[Row]:
        """Yield a row for each contender and case, as they finish."""
        known, running = [], {}
        for number, case in enumerate(cases):
            # Interleaved, and each contender goes first in turn, so that drift hits all alike.
            turn = number % len(contenders)
            for contender in [*contenders[turn:], *contenders[:turn]]:
                identity: Row = {"case": case.name, "policy": contender.name}
                identity |= {"seed": case.seed, "group": case.group}
                path = self._cache_path(contender, case)
                if (score := self._recall(path)) is not None:
                    known.append(identity | score)
                else:
                    running[self.pool.call(self.task.score, contender, case)] = identity, path
        self.reused += len(known)
        yield from known
        for future in as_completed(running):
            identity, path = running[future]
            try:
                score = future.result()
            except ProcessDied:
                yield identity | {"status": CRASHED, "finished": False}
                continue
            if path is not None:
                with suppress(OSError):  # a cache that cannot be written only costs time
                    write_json(path, score)
            yield identity | score

    def _cache_path(self, contender: Contender, case: Case) -> Path | None:
        if (key := self.task.score_key(case)) is None:
            return None
        return cache_folder() / "scores" / f"{digest(__version__, contender.key, key)}.json"

    def _recall(self, path: Path | None) -> Row | None:
        if path is not None and self.reuse:
            with suppress(OSError, ValueError):
                return json.loads(path.read_text(encoding="utf-8"))
        return None
