"""Scoring contenders on cases in worker processes, reusing what has been scored before."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from types import TracebackType

from lit_rl.evaluation.cache import recall, remember
from lit_rl.evaluation.processes import ProcessDied, Processes
from lit_rl.task import Case, Contender, Row, Task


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
        known: list[Row] = []
        running: dict[Future[Row], tuple[Case, str | None, list[Row]]] = {}
        for number, case in enumerate(cases):
            # Interleaved, and each contender goes first in turn, so that drift hits all alike.
            turn = number % len(contenders)
            alike: dict[str, list[Row]] = {}  # contenders that behave alike share one run
            for contender in [*contenders[turn:], *contenders[:turn]]:
                identity: Row = {"case": case.name, "policy": contender.name}
                identity |= {"seed": case.seed, "group": case.group}
                key = self.task.score_key(contender, case)
                if key and self.reuse and (score := recall(key, case)):
                    known.append(identity | score)
                elif key in alike:
                    alike[key].append(identity)
                else:
                    identities = alike[key or contender.name] = [identity]
                    running[self.pool.call(self.task.score, contender, case)] = (
                        case,
                        key,
                        identities,
                    )
        self.reused += len(known)
        yield from known
        for future in as_completed(running):
            case, key, identities = running[future]
            try:
                score = future.result()
            except ProcessDied:
                score, key = {"status": "crashed", "finished": False}, None
            if key:
                remember(key, case, score)
            yield from (identity | score for identity in identities)
