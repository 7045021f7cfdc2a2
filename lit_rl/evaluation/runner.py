"""Scoring contenders on cases in worker processes, reusing what has been scored before."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, as_completed
from types import TracebackType

from lit_rl import cluster
from lit_rl.errors import WorkerLost, require
from lit_rl.evaluation.cache import recall, remember
from lit_rl.evaluation.processes import Processes
from lit_rl.forking import require_importable
from lit_rl.pool import usable_cores
from lit_rl.task import Case, Contender, Contest, Row, Task

CRASHED = "crashed"
_HUNG_S, _HUNG_FACTOR = 600, 20  # past a case's own limit, which a score may use several times
_CRASHED = {"status": CRASHED, "finished": False}


def cores_for(task: Task) -> int:
    """Count the cores that can score a task, joining its cluster if it has one."""
    return cluster.connect() if task.runs_on == "ray" else usable_cores()


class Runner:
    """A pool of processes that call `task.score`. Use it as a context manager.

    Args:
        task: What is scored. It is sent with each job, so workers see its latest state.
        workers: Processes; the default is one for each core.
        reuse: Whether to take finished cases from the cache. They are written to it either way.
    """

    def __init__(self, task: Task, workers: int | None = None, reuse: bool = True) -> None:
        self.task, self.reuse, self.reused = task, reuse, 0
        require_importable(task)
        cores = cores_for(task)
        workers = workers or cores
        self.pool = Processes(min(workers, task.most_scorers or workers), task.runs_on)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.pool.close()

    def rows(self, contenders: Sequence[Contender], cases: Sequence[Case]) -> Iterator[Row]:
        """Yield a row for each contender and case, as they finish.

        In a `Contest` the first contender plays each of the others, and both sides get a row.
        """
        if isinstance(self.task, Contest):
            return self._against(self.task, contenders, list(cases))
        return self._beside(contenders, cases)

    def _against(
        self, task: Contest, contenders: Sequence[Contender], cases: list[Case]
    ) -> Iterator[Row]:
        (policy, *others), size = contenders, task.cases_per_job
        jobs = [(one, cases[at : at + size]) for one in others for at in range(0, len(cases), size)]
        futures = [self.pool.call(task.play, policy, *job) for job in jobs]
        for future, (other, some) in zip(futures, jobs, strict=True):
            try:
                scores = future.result()
            except WorkerLost:
                scores = [(_CRASHED, _CRASHED)] * len(some)
            for case, pair in zip(some, scores, strict=True):
                match = {"case": f"{case.name} v {other.name}", "seed": case.seed}
                for side, score in zip((policy, other), pair, strict=True):
                    yield match | {"policy": side.name, "group": case.group} | score

    def _beside(self, contenders: Sequence[Contender], cases: Sequence[Case]) -> Iterator[Row]:
        known: list[Row] = []
        running: dict[Future[Row], tuple[Case, str | None, list[Row]]] = {}
        for number, case in enumerate(cases):
            # Interleaved, and each contender goes first in turn, so that drift hits all alike.
            turn = number % len(contenders)
            for key, alike in self._by_behaviour([*contenders[turn:], *contenders[:turn]], case):
                identities = [
                    {"case": case.name, "policy": one.name, "seed": case.seed, "group": case.group}
                    for one in alike
                ]
                if key and self.reuse and (score := recall(key, case)):
                    known += [identity | score for identity in identities]
                else:
                    limit_s = case.time_limit_s and _HUNG_S + _HUNG_FACTOR * case.time_limit_s
                    future = self.pool.call(self.task.score, alike[0], case, limit_s=limit_s)
                    running[future] = case, key, identities
        self.reused += len(known)
        yield from known
        for future in as_completed(running):
            case, key, identities = running[future]
            try:
                score = _checked(future.result(), self.task)
            except WorkerLost:
                score, key = _CRASHED, None
            if key:
                remember(key, case, score)
            yield from (identity | score for identity in identities)

    def _by_behaviour(
        self, contenders: list[Contender], case: Case
    ) -> list[tuple[str | None, list[Contender]]]:
        """Group the contenders that can share one run, by their key."""
        groups: dict[str, tuple[str | None, list[Contender]]] = {}
        for contender in contenders:
            key = self.task.score_key(contender, case)
            if key and self.task.runs_on == "ray":  # times from other machines do not compare
                key += "-ray"
            groups.setdefault(key or contender.name, (key, []))[1].append(contender)
        return list(groups.values())


def _checked(score: Row, task: Task) -> Row:
    missing = " or ".join(name for name in ("status", "finished") if name not in score)
    require(not missing, f"{type(task).__name__}.score returned no {missing}")
    return score
