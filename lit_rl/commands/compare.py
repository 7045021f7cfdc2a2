"""`compare`: group runs that differ only in their seed, and rank the groups on validation."""

import argparse
import csv
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl import checkpoint
from lit_rl.commands.parsing.parser import Parser
from lit_rl.errors import InputError, require
from lit_rl.evaluation.paired import student_interval
from lit_rl.evaluation.tables import aligned, as_cell, number_format
from lit_rl.task import Measure
from lit_rl.utils.files import digest, replacing
from lit_rl.utils.imports import import_class

_INCIDENTAL = "seed_everything", "ckpt_path", "trainer.default_root_dir", "trainer.logger"


@dataclass(frozen=True)
class _Run:
    name: str
    seed: Any
    steps: int
    options: dict[str, str]  # all that is not incidental, by key
    contest: tuple[str, str, Measure]  # the task, and what it was measured against and by
    cases: str  # a hash of the validation cases
    validation: float
    test: float | None


def run(argv: list[str]) -> None:
    """Run the command."""
    options = _parser().parse_args(argv)
    runs = _read_all(options.runs)
    _, baseline, measure = runs[0].contest
    for other in runs:
        require(
            other.contest == runs[0].contest,
            f"{other.name}: its task, first baseline or measure is not that of {runs[0].name}",
        )
    groups = _ranked(runs, measure)
    out = options.out.expanduser()
    with replacing(out) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(groups[0]))
        writer.writeheader()
        writer.writerows({key: as_cell(value) for key, value in one.items()} for one in groups)
    direction = "higher" if measure.higher_is_better else "lower"
    print(f"The {measure.label} {measure.scale} to {baseline}; {direction} is better.\n")
    print(aligned(_table(groups, number_format(measure.scale))), end="\n\n")
    if any(group["seeds"] == 1 for group in groups):
        print("An interval needs two seeds or more: train again with another --seed_everything.")
    if differing := [key for key in _varying(runs) if key.startswith("task.")]:
        print(f"These runs differ in {', '.join(differing)}. If that changes the problem or how")
        print("it is scored, their ranks mean nothing.")
    elif len({one.cases for one in runs}) > 1:
        print("These runs were validated on different cases, so their ranks say less.")
    print(f"Results: {options.out}")


def _read_all(given: list[Path]) -> list[_Run]:
    runs = {}
    for path in (one.expanduser() for one in given):
        versions = sorted(path.glob("version_*"), key=lambda folder: (len(folder.name), folder))
        for one in versions or [path]:
            if versions and not (one / "checkpoints" / "best.ckpt").is_file():
                print(f"{one} is left out: it was never validated.")
            else:
                runs[checkpoint.locate(one).resolve()] = _read(one)
    require(runs, f"{given[0]}: holds no validated run")
    return list(runs.values())


def _read(path: Path) -> _Run:
    header = checkpoint.read(path)["lit_rl"]
    require(header["validation"], f"{path}: it was never validated")
    require(header["validation"]["estimate"] is not None, f"{path}: its validation had no result")
    require(
        header["config"], f"{path}: it has no config to be grouped by, as `fit` did not make it"
    )
    latest = checkpoint.latest_header(checkpoint.locate(path), header)
    validation, values = header["validation"], _completed(_flattened(latest["config"]["values"]))
    split, test = header["task"]["state"].get("split", {}), header["test"]
    return _Run(
        str(path),
        values["seed_everything"],
        latest["training"]["steps"],
        {key: value for key, value in values.items() if not key.startswith(_INCIDENTAL)},
        (header["task"]["class_path"], validation["baseline"], Measure(**validation["measure"])),
        digest(split.get("validation"), split.get("seed")),
        validation["estimate"],
        test and test["estimate"],
    )


def _flattened(values: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Spell each key as its flag would."""
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict) and (value or key == "init_args"):
            flat |= _flattened(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            flat[f"{prefix}{key}"] = text
    return flat


def _completed(flat: dict[str, str]) -> dict[str, str]:
    """Add the options that our classes have gained since a run, at their defaults."""
    for key, path in list(flat.items()):
        if key.endswith(".class_path") and path.startswith("lit_rl."):
            for name, default in _defaults(path, key.removesuffix("class_path")).items():
                if not any(f"{one}.".startswith(f"{name}.") for one in flat):
                    flat[name] = default
    return flat


@cache
def _defaults(class_path: str, prefix: str) -> dict[str, str]:
    parser = Parser()
    with suppress(InputError):  # the task's extra need not be installed
        parser.add_class_arguments(import_class(class_path, object, prefix), fail_untyped=False)
    text = parser.dump(parser.get_defaults(), "json", skip_unset=False, skip_validation=True)
    return _flattened(json.loads(text), prefix)


def _varying(runs: list[_Run]) -> list[str]:
    keys = dict.fromkeys(key for one in runs for key in one.options)
    return [key for key in keys if len({one.options.get(key) for one in runs}) > 1]


def _ranked(runs: list[_Run], measure: Measure) -> list[dict[str, Any]]:
    # Of one seed's runs, such as an interrupted one and its resumption, the longest counts.
    alike = defaultdict[str, dict[Any, _Run]](dict)
    for one in sorted(runs, key=lambda one: one.steps):
        alike[digest(one.options)][one.seed] = one
    groups, varying = [], _varying(runs)
    for members in (list(seeds.values()) for seeds in alike.values()):
        own = members[0].options
        group: dict[str, Any] = {"rank": 0, "seeds": len(members)}
        for split in ("validation", "test"):
            columns = split, f"{split}_low", f"{split}_high"
            group |= zip(columns, _over_seeds(members, split, measure), strict=True)
        group["options"] = " ".join(f"{key}={own[key]}" for key in varying if key in own)
        groups.append(group | {"runs": "; ".join(one.name for one in members)})
    groups.sort(key=lambda group: group["validation"], reverse=measure.higher_is_better)
    return [group | {"rank": rank} for rank, group in enumerate(groups, 1)]


def _over_seeds(members: list[_Run], split: str, measure: Measure) -> list[float | None]:
    """Return the mean and its interval, as far as they are known."""
    found, is_ratio = [getattr(one, split) for one in members], measure.scale == "ratio"
    if None in found:
        return [None] * 3
    values = np.log(found) if is_ratio else np.array(found)
    figures = [
        values.mean(),
        *(student_interval(values, measure.bounds) if len(values) > 1 else ()),
    ]
    return [*(np.exp(figures) if is_ratio else np.array(figures)).tolist(), None, None][:3]


def _table(groups: list[dict[str, Any]], spec: str) -> list[list[str]]:
    def figure(group: dict[str, Any], split: str) -> str:
        mean, low, high = (group[split + end] for end in ("", "_low", "_high"))
        interval = "" if low is None else f" ({low:{spec}} to {high:{spec}})"
        return "" if mean is None else f"{mean:{spec}}{interval}"

    header = ["rank", "seeds", "validation (95% over seeds)", "test", "options", "first run"]
    return [header] + [
        [
            *(str(group[key]) for key in ("rank", "seeds")),
            *(figure(group, split) for split in ("validation", "test")),
            group["options"],
            group["runs"].split("; ")[0],
        ]
        for group in groups
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lit-rl compare", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run, or a folder of version_N runs")
    add("--out", type=Path, default=Path("comparison.csv"), help="the CSV file (comparison.csv)")
    return parser
