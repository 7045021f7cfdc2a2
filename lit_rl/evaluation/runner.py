"""Scoring contenders on cases in worker processes, reusing what has been scored before."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue

from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import WorkerHung, WorkerLost, require
from lit_rl.evaluation.anytime import add_primal_measures
from lit_rl.evaluation.cache import recall, remember
from lit_rl.evaluation.paired import has_value
from lit_rl.parallel import cluster
from lit_rl.parallel.fork_server import require_importable
from lit_rl.parallel.pool import usable_cores
from lit_rl.parallel.processes import Processes
from lit_rl.task import LEARNED, Case, Contender, Contest, Measure, Row, Task
from lit_rl.utils.files import digest

CRASHED, TIMED_OUT = "crashed", "timed out"
UNSUPPORTED = "unsupported"  # a baseline cannot take this case, so a second try is no use
_HUNG_S, _HUNG_FACTOR = 600, 20  # past a case's own limit, which a score may use several times


@dataclass
class _Trial:
    """Runs of one case that are cached, and repeated, only as a whole."""

    case: Case
    runs: dict[str, list[Contender]]  # by key: contenders that behave alike share one run
    is_cached: bool
    is_retry: bool = False
    scores: dict[str, Row] = field(default_factory=dict)

    def rows(self) -> Iterator[Row]:
        case = {"case": self.case.name, "seed": self.case.seed, "group": self.case.group}
        for key, alike in self.runs.items():
            yield from (case | {"policy": one.name} | self.scores[key] for one in alike)


def cores_for(task: Task) -> int:
    """Count the cores that may score a task, joining its cluster if it has one."""
    cores = cluster.connect() if task.runs_on == "ray" else usable_cores()
    return min(cores, task.scoring_cores or cores)


class Runner:
    """A pool of processes that call `task.score`. Use it as a context manager.

    Args:
        task: What is scored. It is sent with each job, so workers see its latest state.
        workers: Processes; the default is `cores_for(task)`.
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

    def __exit__(self, *error: object) -> None:
        self.pool.close()

    def rows(
        self, contenders: Sequence[Contender], cases: Sequence[Case], measure: Measure | None = None
    ) -> Iterator[Row]:
        """Yield a row for each contender and case, as they finish.

        In a `Contest` the first contender plays each of the others, and both sides get a row.
        A game, or a baseline's run, that gives no value of the measure gets a second try.
        """
        if isinstance(self.task, Contest):
            return self._against(self.task, contenders, list(cases))
        measure = measure or self.task.objective()
        if self.task.cases_per_job > 1 and not measure.timed:
            return self._in_batches(contenders, list(cases), measure)
        return self._beside(contenders, cases, measure)

    def _in_batches(
        self, contenders: Sequence[Contender], cases: list[Case], measure: Measure
    ) -> Iterator[Row]:
        task, jobs, singly = self.task, [], []
        count = math.ceil(len(cases) / (task.cases_per_job * self.pool.active)) * self.pool.active
        for one in contenders:
            if count >= len(cases) or not isinstance(one.recipe, SavedPolicy):
                singly.append(one)
                continue
            for some in (cases[first::count] for first in range(count)):
                future = self.pool.call(task.score_batch, one, some, limit_s=self._limit_s(some))
                jobs.append((one, some, future))
        if singly:
            yield from self._beside(singly, cases, measure)
        for one, some, future in jobs:
            if isinstance(future.exception(), WorkerLost):  # singly, to find the case at fault
                yield from self._beside([one], some, measure)
                continue
            for case, score in zip(some, future.result(), strict=True):
                yield from _Trial(case, {"": [one]}, False, scores={"": score}).rows()

    def _against(
        self, task: Contest, contenders: Sequence[Contender], cases: list[Case]
    ) -> Iterator[Row]:
        (policy, *others), size = contenders, task.cases_per_job

        def start(other: Contender, some: list[Case]) -> Future[list[tuple[Row, Row]]]:
            return self.pool.call(task.play, policy, other, some, limit_s=self._limit_s(some))

        jobs = [(one, cases[at : at + size]) for one in others for at in range(0, len(cases), size)]
        for future, (other, some) in zip([start(*job) for job in jobs], jobs, strict=True):
            if isinstance(future.exception(), WorkerLost):
                future = start(other, some)
            try:
                scores = future.result()
            except WorkerLost as error:
                scores = [(_lost(error), _lost(error))] * len(some)
            for case, pair in zip(some, scores, strict=True):
                match = {"case": f"{case.name} v {other.name}", "seed": case.seed}
                for side, score in zip((policy, other), pair, strict=True):
                    yield match | {"policy": side.name, "group": case.group} | score

    def _beside(
        self, contenders: Sequence[Contender], cases: Sequence[Case], measure: Measure
    ) -> Iterator[Row]:
        known: list[Row] = []
        running: dict[Future[Row], tuple[_Trial, str]] = {}
        finished, waiting = SimpleQueue[Future[Row]](), deque[_Trial]()

        def start(trial: _Trial) -> None:
            for key, alike in trial.runs.items():
                if key not in trial.scores:
                    limit_s = self._limit_s([trial.case])
                    future = self.pool.call(self.task.score, alike[0], trial.case, limit_s=limit_s)
                    running[future] = trial, key
                    future.add_done_callback(finished.put)

        def start_waiting() -> None:
            """One with a `start_by` waits for a free worker, since only then is its start known."""
            while waiting and (waiting[0].case.start_by is None or len(running) < self.pool.active):
                trial = waiting.popleft()
                if trial.case.start_by is None or time.monotonic() <= trial.case.start_by:
                    start(trial)

        for trial in self._trials(contenders, cases, measure):
            kept = None
            if trial.is_cached and self.reuse:
                kept = recall(list(trial.runs), trial.case, self.task.time_column)
            if kept:
                trial.scores = kept
                known += trial.rows()
            else:
                waiting.append(trial)
        start_waiting()
        self.reused += len(known)
        yield from known
        while running:
            trial, key = running.pop(future := finished.get())
            try:
                trial.scores[key] = _checked(future.result(), self.task)
            except WorkerLost as error:
                trial.scores[key] = _lost(error)
            start_waiting()
            if len(trial.scores) < len(trial.runs):
                continue
            add_primal_measures(trial.scores.values())
            failed = {key for key, score in trial.scores.items() if not has_value(score, measure)}
            # The policy's own failure stands: a second try could only help it.
            own = {key for key in failed if all(one.name == LEARNED for one in trial.runs[key])}
            own |= {key for key in failed if trial.scores[key]["status"] == UNSUPPORTED}
            if failed - own and not trial.is_retry:
                trial.scores, trial.is_retry = {key: trial.scores[key] for key in own}, True
                start(trial)
                continue
            if trial.is_cached and not failed:
                remember(trial.scores, trial.case, self.task.time_column)
            yield from trial.rows()

    def _trials(
        self, contenders: Sequence[Contender], cases: Sequence[Case], measure: Measure
    ) -> Iterator[_Trial]:
        """Make one trial of each run, or for a timed measure one of each case."""
        for number, case in enumerate(cases):
            # Interleaved, and each contender goes first in turn, so that drift hits all alike.
            turn = number % len(contenders)
            runs, keyed = dict[str, list[Contender]](), set[str]()
            for contender in [*contenders[turn:], *contenders[:turn]]:
                key = ""
                if case.key and contender.key:
                    # Times from a cluster's machines do not compare with this one's.
                    keyed.add(key := digest(contender.key, case.key, case.seed, self.task.runs_on))
                runs.setdefault(key or contender.name, []).append(contender)
            if measure.timed:
                yield _Trial(case, runs, keyed == runs.keys())
            else:
                yield from (_Trial(case, {key: runs[key]}, key in keyed) for key in runs)

    def _limit_s(self, cases: list[Case]) -> float:
        """Return how long a job may go with no heartbeat."""
        own_s = sum(case.time_limit_s or 0 for case in cases)
        return _HUNG_S + _HUNG_FACTOR * own_s if own_s else self.task.hung_after_s or math.inf


def _lost(error: WorkerLost) -> Row:
    return {"status": TIMED_OUT if isinstance(error, WorkerHung) else CRASHED, "finished": False}


def _checked(score: Row, task: Task) -> Row:
    missing = " or ".join(name for name in ("status", "finished") if name not in score)
    require(not missing, f"{type(task).__name__}.score returned no {missing}")
    return score
