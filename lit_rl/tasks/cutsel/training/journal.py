"""The best solution so far of each day of a series, in a folder that a run's workers share."""

import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyscipopt import Model

from lit_rl.task import Case
from lit_rl.tasks.cutsel.instances.splits import Splits
from lit_rl.tasks.cutsel.runtime.days import MOST_DAYS, Days, sketch
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.problem import name_of
from lit_rl.utils.files import cache_folder, replacing

_EARLIER = "earlier"


@dataclass(frozen=True)
class Journal:
    """A solve sees the days before its own, and then adds its own."""

    folder: Path
    times: dict[str, float]  # by an instance's content, in the series' order

    @classmethod
    def of(cls, splits: Splits, name: str | None, earlier: Days) -> "Journal":
        """Begin one after some earlier days, or go on with the one of this name."""
        contents = dict.fromkeys(case.source.content for cases in splits.values() for case in cases)
        first = float(earlier.times.max(initial=0)) + 1
        times = {content: first + number for number, content in enumerate(contents)}
        journal = cls(cache_folder() / "series" / Path(name or uuid.uuid4().hex).name, times)
        if earlier:
            journal._write(_EARLIER, earlier)
        return journal

    def before(self, case: Case, model: Model) -> Days:
        """Return what a case may see. `model` holds it."""
        now, earlier = self.times[case.source.content], self._read(_EARLIER)
        if earlier and (matrix := Matrix.of(model)):  # they may hold this very day, and later ones
            earlier = earlier.before(sketch(matrix, list(map(name_of, model.getVars()))))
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

    def delete(self) -> None:
        """Free its place in the cache."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _read(self, name: str) -> Days:
        if not (path := self.folder / f"{name}.npz").exists():
            return Days()
        with np.load(path, allow_pickle=False) as file:
            return Days.from_arrays(dict(file), path)

    def _write(self, name: str, days: Days) -> None:
        with replacing(self.folder / f"{name}.npz") as scratch:
            np.savez(scratch, allow_pickle=False, **days.arrays())
