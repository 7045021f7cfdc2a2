"""The figures of a stream's latest episodes."""

from collections import defaultdict, deque
from statistics import fmean

from tensordict import TensorDict

_EPISODES = 100


class EpisodeStatistics:
    """Moving means. One thread may add while another reads."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}  # figures that are logged as they are
        self._recent = defaultdict[str, deque[float]](lambda: deque(maxlen=_EPISODES))

    def add(self, segment: TensorDict) -> None:
        """Take in a job's episodes."""
        values = {"train/return": segment["returns"], "train/length": segment["lengths"]}
        values |= {f"episode/{name}": one for name, one in segment.get("figures", {}).items()}
        for name, new in values.items():
            self._recent[name].extend(new.tolist())

    def figures(self) -> dict[str, float]:
        """Return what is logged."""
        recent = {name: list(values) for name, values in dict(self._recent).items()}
        return self.latest | {name: fmean(values) for name, values in recent.items() if values}
