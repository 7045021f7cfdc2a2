"""From the task's options to the cases of each split."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lit_rl.errors import InputError, require
from lit_rl.task import Case, Split
from lit_rl.tasks.cutsel import instances
from lit_rl.tasks.cutsel.instances import SPLITS, Instance

_GENERATED: dict[Split, int] = {"train": 400, "validation": 40, "test": 100}
_SEEDS_OF_ONE_FILE: dict[Split, int] = {"train": 100, "validation": 10, "test": 20}
_SEEDS_APART = 100_000
Splits = dict[Split, list[Case]]


@dataclass(frozen=True)
class Sources:
    """Where the cases come from. The fields are the task's options of like name."""

    instances: str
    held_out: Mapping[Split, str | None]
    counts: Mapping[Split, int | None]
    scale: float
    split_seed: int
    scip_seeds: tuple[int, ...]

    def split(self) -> Splits:
        """Return the cases of all three splits."""
        if (named := self._named()) is not None:
            found = {split: self._take(named[split], split) for split in SPLITS}
            _require_disjoint(found)
            return {split: self._cases(found[split], split) for split in SPLITS}
        files = instances.find(self.instances, "task.instances")
        if len(files) < len(SPLITS):
            return {split: self._by_seed(files, split) for split in SPLITS}
        dealt = instances.deal(instances.shuffled(files, self.split_seed), dict(self.counts))
        return {split: self._cases(dealt[split], split) for split in SPLITS}

    def saved_test_cases(self, saved: list[dict[str, Any]]) -> list[Case]:
        """Return the very cases that a run set aside for its test."""
        source = self._test_source()
        if instances.families(source):
            return self._cases(self._take(source, "test"), "test")
        files = {file.content: file for file in instances.find(source, "task.instances")}
        for case in saved:
            require(
                case["content"] in files, f"{source}: test case {case['case']} changed or is gone"
            )
        return [Case(case["case"], case["seed"], "", files[case["content"]]) for case in saved]

    def other_test_cases(self, seen: set[str], by_seed: bool) -> list[Case]:
        """Return test cases for a finished run: the source's, less the contents it has `seen`."""
        source = self._test_source()
        if instances.families(source):
            return self._cases(self._take(source, "test"), "test")
        files = instances.find(source, "task.instances")
        fresh = [file for file in files if file.content not in seen]
        if len(files) < len(SPLITS) and (by_seed or fresh == files) and len(self.scip_seeds) == 1:
            return self._by_seed(files, "test")
        fresh = files if by_seed else fresh
        require(fresh, f"{source}: this run was trained or validated on every instance there")
        if len(fresh) < len(files):
            print(f"{len(files) - len(fresh)} instances are left out: the run has seen them.")
        return self._cases(
            instances.shuffled(fresh, self.split_seed)[: self.counts["test"]], "test"
        )

    def _test_source(self) -> str:
        return self.held_out["test"] or (self._named() or {}).get("test") or self.instances

    def _named(self) -> dict[Split, str] | None:
        """Return a source for each split, unless one set of files is to be dealt out."""
        named = instances.split_folders(self.instances)
        if instances.families(self.instances):
            named = dict.fromkeys(SPLITS, self.instances)
        given = {split: source for split, source in self.held_out.items() if source}
        if named is None and len(given) == 2:
            named = {"train": self.instances}
        require(
            named is not None or not given,
            "task.validation_instances and task.test_instances must be given together",
        )
        return None if named is None else named | given

    def _take(self, source: str, split: Split) -> list[Instance]:
        count = self.counts[split]
        if names := instances.families(source):
            count = count or _GENERATED[split]
            return instances.generate(names, self.scale, self.split_seed, split, count)
        option = f"task.{split}_instances" if self.held_out.get(split) else "task.instances"
        return instances.shuffled(instances.find(source, option), self.split_seed)[:count]

    def _cases(self, found: list[Instance], split: Split) -> list[Case]:
        seeds = self.scip_seeds[:1] if split == "train" else self.scip_seeds
        return [Case(one.name, seed, one.family, one) for one in found for seed in seeds]

    def _by_seed(self, files: list[Instance], split: Split) -> list[Case]:
        first = (len(SPLITS) * self.split_seed + SPLITS.index(split)) * _SEEDS_APART
        seeds = range(first, first + (self.counts[split] or _SEEDS_OF_ONE_FILE[split]))
        return [Case(f"{one.name}#{seed}", seed, "", one) for seed in seeds for one in files]


def is_by_seed(cases: list[Case]) -> bool:
    """Whether these cases are SCIP seeds of a file or two, rather than different instances."""
    return all(case.name.endswith(f"#{case.seed}") for case in cases)


def _require_disjoint(found: dict[Split, list[Instance]]) -> None:
    owners: dict[str, tuple[Split, Instance]] = {}
    for split in SPLITS:
        for one in found[split]:
            first_split, first = owners.setdefault(one.content, (split, one))
            if first_split != split:
                raise InputError(
                    f"{one.path} ({split}) is the same problem as {first.path} ({first_split}): "
                    "held-out cases must be new"
                )
