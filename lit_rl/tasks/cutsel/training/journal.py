"""The best solution so far of each day of a series, in a folder that a run's workers share."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyscipopt import Model

from lit_rl.errors import require
from lit_rl.task import Case
from lit_rl.tasks.cutsel.runtime.days import MOST_DAYS, Days, sketch
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.problem import name_of
from lit_rl.utils.files import cache_folder, digest, replacing

_EARLIER = "earlier"


@dataclass(frozen=True)
class Journal:
    """A solve sees the days before its own, and then adds its own."""

    folder: Path
    times: dict[str, float]  # by an instance's content, in the series' order

    @classmethod
    def of(cls, contents: Iterable[str], name: str | None = None) -> "Journal":
        """Begin one for these instances, or go on with the one of this name."""
        times = {one: float(time) for time, one in enumerate(dict.fromkeys(contents))}
        folder = cache_folder() / "series" / Path(name or uuid.uuid4().hex).name
        folder.mkdir(parents=True, exist_ok=True)
        return cls(folder, times)

    def continued(self, contents: Iterable[str], earlier: Days) -> "Journal":
        """Begin another after some days. Its own instances keep their places; new ones follow."""
        first = float(max([*earlier.times, *self.times.values()])) + 1
        times = {
            one: self.times.get(one, first + n) for n, one in enumerate(dict.fromkeys(contents))
        }
        name = digest(self.folder.name, earlier.times.tolist(), earlier.costs.tolist(), times)
        (journal := Journal(self.folder.with_name(name), times))._write(_EARLIER, earlier)
        return journal

    def before(self, case: Case, model: Model) -> Days:
        """Return what a case may see. `model` holds it."""
        require(
            self.folder.is_dir(),
            f"{self.folder}: a worker does not find this folder, which holds the series' "
            "solutions. On several machines, set LIT_RL_CACHE to a folder that they all share",
        )
        now, earlier = self.times[case.source.content], self._read(_EARLIER)
        if earlier and (matrix := Matrix.of(model)):  # they may hold this very day, and later ones
            earlier = earlier.before(now, sketch(matrix, list(map(name_of, model.getVars()))))
        contents = [content for content, time in self.times.items() if time < now]
        return Days.joined([earlier, *map(self._read, contents[-MOST_DAYS:])])

    def add(self, case: Case, model: Model) -> None:
        """Keep a model's solution, if it is the case's best so far."""
        if model.getNSols():
            day = Days.of(model, self.times[content := case.source.content])
            if day and day.costs[0] < self._read(content).costs.min(initial=np.inf):
                self._write(content, day)

    def days(self) -> Days:
        """Return the latest days."""
        return Days.joined([self._read(name) for name in (_EARLIER, *self.times)])

    def _read(self, name: str) -> Days:
        if not (path := self.folder / f"{name}.npz").exists():
            return Days()
        with np.load(path, allow_pickle=False) as file:
            return Days.from_arrays(dict(file), path)

    def _write(self, name: str, days: Days) -> None:
        with replacing(self.folder / f"{name}.npz") as scratch:
            np.savez(scratch, allow_pickle=False, **days.arrays())
