"""Spending a run's seconds on many episodes, where an episode's cost is its time."""

import math
import threading
from dataclasses import replace

import numpy as np

from lit_rl.collectors.jobs import EpisodeJob
from lit_rl.collectors.workers import Played
from lit_rl.parallel.pool import Worker
from lit_rl.task import Case

_LEAST_S = 0.03  # added to every cap, as so short a time is mostly noise
_OTHER_SEED = 2  # a cap from the same case's other seeds is this much looser
_LEAST_KNOWN = 4  # cases of a group, before anything is concluded from them
_HARD = 2  # times the time of its group's usual case, above which a case is drawn less often
_UNFINISHED = 4  # a case that no sample has finished counts as this many times its limit
# Usual is at first a quick case, as those teach most in a second. It rises to the median.
_FIRST_QUANTILE, _EPISODES_TO_MEDIAN = 0.2, 3000


class AdaptiveCapping:
    """Caps episodes by the quickest so far, and thins out the hard cases.

    Args:
        cap: An episode is cut short at this many times the quickest on its case and seed.
    """

    def __init__(self, cap: float) -> None:
        self.cap = cap
        self.episodes = 0  # so far. A resumed run keeps this, and measures its seconds anew
        # By group and case: the quickest episode of the latest seed, finished or not.
        self.seconds: dict[str, dict[str, float]] = {}
        self._finished: dict[str, tuple[int, float]] = {}  # by case: that seed, and its quickest
        self._seeds: dict[str, int] = {}
        self._lock = threading.Lock()

    def limited(self, job: EpisodeJob) -> EpisodeJob:
        """Return the job with the tightest limit that is known."""
        case = job.case
        with self._lock:
            known = self.seconds.get(case.group, {})
            seed, finished_s = self._finished.get(case.name, (None, math.inf))
            if seed == job.env_seed:
                quickest_s = finished_s
            elif self._seeds.get(case.name) == job.env_seed:
                # Its fellow samples timed out, and a longer limit would not compare with theirs.
                return replace(job, case=case.within(known[case.name]))
            elif case.name in known:
                quickest_s = _OTHER_SEED * known[case.name]
            else:
                quickest_s = self._hard_s(case.group)
        return replace(job, case=case.within(self.cap * quickest_s + _LEAST_S))

    def record(self, job: EpisodeJob, seconds: float, finished: bool) -> None:
        """Take note of an episode."""
        name, seed = job.case.name, job.env_seed
        with self._lock:
            self.episodes += 1
            known = self.seconds.setdefault(job.case.group, {})
            if self._seeds.get(name) != seed:
                self._seeds[name], known[name] = seed, seconds
            known[name] = min(known[name], seconds)
            if finished:
                self._finished[name] = seed, known[name]

    def chance(self, case: Case) -> float:
        """Return how likely a case is to be played in its turn: in inverse ratio to its cost."""
        with self._lock:
            if (seconds := self.seconds.get(case.group, {}).get(case.name)) is None:
                return 1.0
            if self._finished.get(case.name, (None,))[0] != self._seeds[case.name]:
                seconds *= _UNFINISHED
            return min(1.0, self._hard_s(case.group) / seconds)

    def _hard_s(self, group: str) -> float:
        if len(known := self.seconds.get(group, {})) < _LEAST_KNOWN:
            return math.inf
        quantile = np.interp(self.episodes, [0, _EPISODES_TO_MEDIAN], [_FIRST_QUANTILE, 0.5])
        return _HARD * float(np.quantile(list(known.values()), quantile))


class CappedWorker:
    """Sets each job's limit as it starts, so that it profits from those that ended meanwhile."""

    def __init__(self, worker: Worker, capping: AdaptiveCapping, time_measure: str) -> None:
        self._worker, self._capping, self._time_measure = worker, capping, time_measure

    def run(self, job: EpisodeJob) -> Played | None:
        """Play one job."""
        played = self._worker.run(self._capping.limited(job))
        if played is not None:
            outcome = played.result["outcome"]
            if (seconds := outcome.measures.get(self._time_measure, math.nan)) > 0:
                self._capping.record(job, seconds, not outcome.truncated)
        return played

    def kill(self) -> None:
        """End the process now."""
        self._worker.kill()

    def close(self) -> None:
        """Release the worker."""
        self._worker.close()
