"""The figures of a replay run's latest episodes."""

from collections import deque
from statistics import fmean

from lit_rl.jobs import Segment

_EPISODES = 100


class Recent:
    """One thread may add while another reads."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}  # figures that are logged as they are
        self._ended: deque[tuple[float, int]] = deque(maxlen=_EPISODES)
        self._measured: deque[dict[str, float]] = deque(maxlen=_EPISODES)

    def add(self, segment: Segment) -> None:
        """Take in a job's episodes."""
        self._measured.extend(segment.figures)
        self._ended.extend(list(zip(segment.returns, segment.lengths, strict=True)))

    def figures(self) -> dict[str, float]:
        """Return what is logged."""
        figures = dict(self.latest)
        if ended := list(self._ended):
            figures["train/return"], figures["train/length"] = map(fmean, zip(*ended, strict=True))
        measured = list(self._measured)
        for name in {name for episode in measured for name in episode}:
            figures[f"episode/{name}"] = fmean(one[name] for one in measured if name in one)
        return figures
