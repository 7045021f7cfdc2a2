"""From the task's options to the cases of each split."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError, require
from lit_rl.task import Case, Split
from lit_rl.tasks.cutsel.instances import sources
from lit_rl.tasks.cutsel.instances.functions import FunctionInstance, is_function
from lit_rl.tasks.cutsel.instances.sources import SPLITS, Instance
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_GENERATED: dict[Split, int] = {"train": 400, "validation": 32, "test": 100}
_SEEDS_OF_ONE_FILE: dict[Split, int] = {"train": 100, "validation": 10, "test": 20}
_SEEDS_APART = 100_000
Splits = dict[Split, list[Case]]
Source = Instance | FunctionInstance


@dataclass(frozen=True)
class Sources:
    """Where the cases come from. The fields are the task's options of like name."""

    instances: str
    held_out: dict[Split, str | None]
    counts: dict[Split, int | None]
    scale: float
    split_seed: int
    scip_seeds: tuple[int, ...]
    split_by: str = "seed"

    def split(self, seen: Set[str] = frozenset(), workers: int | None = None) -> Splits:
        """Return the cases of all three splits. The test gets none of the contents in `seen`."""
        if sources.families(self.instances) and Path(self.instances).exists():
            log.info(
                f"{self.instances} names a generator; for the folder, write ./{self.instances}."
            )
        if named := self._named():
            found = {split: self._take(named[split], split, workers) for split in SPLITS}
            _require_disjoint(found)
        else:
            files = sources.find(self.instances, "task.instances", workers)
            if len(files) < len(SPLITS):
                require(not self._is_series, "task.split_by=order needs three files or more")
                return {split: self._by_seed(files, split) for split in SPLITS}
            found = self._dealt(files)
        found["test"] = _unseen(found["test"], seen, self._test_source())
        return {split: self._cases(found[split], split) for split in SPLITS}

    def test_cases_after(
        self,
        earlier: "Sources",
        saved: list[dict[str, Any]],
        seen: Set[str],
        workers: int | None = None,
    ) -> list[Case]:
        """Return a finished run's `saved` test cases, or others if the sources have changed."""
        meant = self
        if self.instances != earlier.instances and self.held_out == earlier.held_out:
            meant = replace(self, held_out={})  # the new source is what is meant
        source = meant._test_source()
        if _is_endless(source):
            return self._cases(self._take(source, "test", workers), "test")
        files = sources.find(source, "task.instances", workers)
        if self == earlier:
            by_content = {file.content: file for file in files}
            for case in saved:
                require(
                    case["content"] in by_content, f"{source}: {case['case']} changed or is gone"
                )
            return [Case(c["case"], c["seed"], "", by_content[c["content"]]) for c in saved]
        # Only a run that was split by seed has seen its own test files.
        tested_by_seed = {case["content"] for case in saved} & seen
        if len(files) < len(SPLITS):
            if all(file.content in tested_by_seed for file in files):
                return self._by_seed(files, "test")
            if len(self.scip_seeds) == 1:
                return self._by_seed(_unseen(files, seen, source), "test")
        fresh = _unseen(self._ordered(files), seen, source)
        return self._cases(fresh[: self.counts["test"]], "test")

    def first_built(self) -> FunctionInstance | None:
        """Return the first training instance, if a user's function builds it."""
        if not is_function(self.instances):
            return None
        return FunctionInstance(self.instances, self._first_seed("train"))

    @property
    def _is_series(self) -> bool:
        return self.split_by == "order"

    def _ordered(self, files: Sequence[Instance]) -> list[Instance]:
        if self._is_series:
            return sources.by_name(files)
        return sources.shuffled(files, self.split_seed)

    def _dealt(self, files: Sequence[Instance]) -> dict[Split, Sequence[Source]]:
        step = -1 if self._is_series else 1  # the test is dealt first, and gets the latest
        dealt = sources.deal(self._ordered(files)[::step], self.counts)
        return {split: own[::step] for split, own in dealt.items()}

    def _test_source(self) -> str:
        return self.held_out.get("test") or self._named().get("test", self.instances)

    def _named(self) -> dict[Split, str]:
        """Return a source for each split, or none if one set of files is to be dealt out."""
        named = sources.split_folders(self.instances)
        if _is_endless(self.instances):
            named = dict.fromkeys(SPLITS, self.instances)
        if given := {split: source for split, source in self.held_out.items() if source}:
            named = (named or {"train": self.instances}) | given
        missing = " and ".join(split for split in SPLITS if split not in named)
        require(
            not named or not missing,
            f"{self.instances}: some splits are given, but not {missing}: add a folder of that "
            "name, or use task.validation_instances and task.test_instances",
        )
        return named

    def _take(self, source: str, split: Split, workers: int | None) -> Sequence[Source]:
        count, is_wrong = self.counts[split], self._is_series and _is_endless(source)
        require(not is_wrong, f"task.split_by=order needs files, and {source} generates models")
        if names := sources.families(source):
            count = count or _GENERATED[split]
            return sources.generate(names, self.scale, self.split_seed, split, count)
        if is_function(source):
            first = self._first_seed(split)
            return [FunctionInstance(source, first + n) for n in range(count or _GENERATED[split])]
        option = f"task.{split}_instances" if self.held_out.get(split) else "task.instances"
        return self._ordered(sources.find(source, option, workers))[:count]

    def _cases(self, found: Sequence[Source], split: Split) -> list[Case]:
        seeds = self.scip_seeds[:1] if split == "train" else self.scip_seeds
        return [Case(one.name, seed, one.family, one) for one in found for seed in seeds]

    def _by_seed(self, files: Sequence[Source], split: Split) -> list[Case]:
        first = self._first_seed(split)
        seeds = range(first, first + (self.counts[split] or _SEEDS_OF_ONE_FILE[split]))
        return [Case(f"{one.name}#{seed}", seed, "", one) for seed in seeds for one in files]

    def _first_seed(self, split: Split) -> int:
        """Return where a split's own range of seeds begins."""
        return (len(SPLITS) * self.split_seed + SPLITS.index(split)) * _SEEDS_APART


def _is_endless(source: str) -> bool:
    """Whether it makes as many instances as are asked for."""
    return bool(sources.families(source)) or is_function(source)


def is_by_seed(cases: list[Case]) -> bool:
    """Whether these cases are SCIP seeds of a file or two, rather than different instances."""
    return all(case.name.endswith(f"#{case.seed}") for case in cases)


def _unseen(found: Sequence[Source], seen: Set[str], source: str) -> list[Source]:
    fresh = [one for one in found if one.content not in seen]
    require(fresh, f"{source}: these weights were trained or validated on every test instance")
    if len(fresh) < len(found):
        log.info(
            f"{len(found) - len(fresh)} instances are left out of the test: the weights saw them."
        )
    return fresh


def _require_disjoint(found: dict[Split, Sequence[Source]]) -> None:
    owners: dict[str, tuple[Split, Source]] = {}
    for split in SPLITS:
        for one in found[split]:
            first_split, first = owners.setdefault(one.content, (split, one))
            if first_split != split:
                raise InputError(
                    f"{one.path} ({split}) is the same problem as {first.path} ({first_split}): "
                    "held-out cases must be new"
                )
