"""plans.json: written for a person to review, and read as if that person had edited it."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe, template_of
from lit_rl.tasks.joinorder.sql.query import Table
from lit_rl.tasks.joinorder.sql.template import Template
from lit_rl.utils.files import read_text

FILE_NAME, FORMAT = "plans.json", 1
_MOST_MEGABYTES = 20
_STRINGS = "a list of strings"
_KINDS = {bool: "true or false", str: "a string", float: "a number", dict: "an object"}
_KINDS |= {list: "a list"}
_PLAN_KEYS = {"name": str, "enabled": bool, "template": _STRINGS, "joins": _STRINGS}
_PLAN_KEYS |= {"semi_joins_first": bool, "settings": dict, "measured": dict}
_PLAN_KEYS |= {"may_raise": bool, "parallel": bool}
_TABLE_KEYS = {"schema": str, "name": str, "columns": _STRINGS, "types": _STRINGS}
_TABLE_KEYS |= {"modifiers": list, "primary_key": _STRINGS, "is_plain": bool}


@dataclass(frozen=True)
class Measured:
    """A plan against PostgreSQL's, by a client's clock, on values that did not choose it."""

    speedup: float  # a geometric mean
    low: float  # its 95% interval
    high: float
    values: int
    postgres_ms: float  # the means
    plan_ms: float
    slowest_ms: float  # of the plan
    settings_do_as_well: bool = False


@dataclass(frozen=True)
class ApprovedPlan:
    """One entry of `plans`."""

    name: str
    template: Template
    recipe: Recipe
    measured: Measured
    may_raise: bool  # where the original would not
    parallel: bool  # whether it had parallel workers
    enabled: bool = True


@dataclass
class Plans:
    """The whole file."""

    plans: list[ApprovedPlan] = field(default_factory=list)
    left: list[dict[str, str]] = field(default_factory=list)  # each with a name, id and reason
    tables: dict[str, Table] = field(default_factory=dict)  # by the name as written

    def text(self) -> str:
        """Write the plans at length, and each table on a line."""
        content = {"format": FORMAT, "plans": list(map(_described, self.plans))}
        head = json.dumps(content | {"left_to_postgres": self.left}, indent=2, ensure_ascii=False)
        tables = ",".join(
            f"\n    {json.dumps(name)}: {json.dumps({k: vars(table)[k] for k in _TABLE_KEYS})}"
            for name, table in sorted(self.tables.items())
        )
        return f'{head[:-2]},\n  "tables": {{{tables}\n  }}\n}}\n'

    @classmethod
    def parse(cls, text: str, origin: object) -> "Plans":
        """Raise an `InputError` that names the line, or else the plan and its key."""
        try:
            content = json.loads(text, object_pairs_hook=_without_repeats)
            require(
                isinstance(content, dict) and type(content.get("format")) is int,
                "it is not a plan store of lit_rl",
            )
            require(
                content["format"] <= FORMAT,
                f"written in format {content['format']} by a newer lit_rl; upgrade to read it",
            )
            kinds = {"format": float, "plans": list, "left_to_postgres": list, "tables": dict}
            _check(content, kinds, "the file")
            for one in content["left_to_postgres"]:
                _check(one, dict.fromkeys(("name", "id", "reason"), str), "left_to_postgres")
            tables = {name: _table(name, one) for name, one in content["tables"].items()}
            plans = [_plan(number, one) for number, one in enumerate(content["plans"], 1)]
            return cls(plans, content["left_to_postgres"], tables)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise InputError(f"{origin}: {where}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InputError(f"{origin}: it is nested too deeply") from None
        except ValueError as error:
            raise InputError(f"{origin}: {error}") from None

    @classmethod
    def read(cls, path: Path) -> "Plans":
        """Read the file that `locate` found."""
        is_large = path.stat().st_size > _MOST_MEGABYTES * 10**6
        require(not is_large, f"{path}: is larger than {_MOST_MEGABYTES} MB")
        return cls.parse(read_text(path), path)


def beside(run: Path) -> Path:
    """Return where the plans of a run folder or a checkpoint would be."""
    if run.is_dir():
        return run / FILE_NAME
    return (run.parent.parent if run.parent.name == "checkpoints" else run.parent) / FILE_NAME


def locate(run: str | os.PathLike[str]) -> Path:
    """Return the file that RUN stands for: itself, or that of a run folder or a checkpoint."""
    path = Path(run).expanduser()
    require(path.exists(), f"{path}: no such run folder or file")
    if path.is_dir() or path.suffix == ".ckpt":
        path = beside(path)
        require(
            path.is_file(),
            f"{path}: no such file. `fit --config joinorder` writes it into its run folder, "
            "such as runs/joinorder/version_0, once training has ended",
        )
    return path


def _described(plan: ApprovedPlan) -> dict[str, Any]:
    return {
        "name": plan.name,
        "enabled": plan.enabled,
        "measured": asdict(plan.measured),
        "template": plan.template.lines,
        **asdict(plan.recipe),
        "may_raise": plan.may_raise,
        "parallel": plan.parallel,
    }


def _plan(number: int, entry: Any) -> ApprovedPlan:
    name = entry.get("name") if isinstance(entry, dict) else None
    where = f"the plan {name!r}" if isinstance(name, str) else f"plan {number}"
    _check(entry, _PLAN_KEYS, where)
    kinds: dict[str, Any] = dict.fromkeys(Measured.__dataclass_fields__, float)
    _check(entry["measured"], kinds | {"settings_do_as_well": bool}, f"{where}: measured")
    try:
        template = template_of("\n".join(entry["template"]))
    except InputError as error:
        raise InputError(f"{where}: its template {error}") from None
    recipe = Recipe(tuple(entry["joins"]), entry["settings"], entry["semi_joins_first"])
    require(recipe.joins or recipe.settings, f"{where} has neither joins nor settings")
    flags = entry["may_raise"], entry["parallel"], entry["enabled"]
    return ApprovedPlan(entry["name"], template, recipe, Measured(**entry["measured"]), *flags)


def _table(name: str, entry: Any) -> Table:
    _check(entry, _TABLE_KEYS, f"the table {name}")
    require(
        len(entry["columns"]) == len(entry["types"]) == len(entry["modifiers"]),
        f"the table {name} needs a type and a modifier for each column",
    )
    parts: dict[str, Any] = {
        key: tuple(one) if isinstance(one, list) else one for key, one in entry.items()
    }
    return Table(**parts, indexes=(), definition=None, rows=0)


def _check(entry: Any, kinds: dict[str, Any], where: str) -> None:
    """A misspelt switch must not leave its plan on, so no key is optional and none is ignored."""
    require(isinstance(entry, dict), f"{where} must be an object")
    for key in entry:
        require(key in kinds, f"{where} has an unknown key {key!r}")
    for key, kind in kinds.items():
        require(key in entry, f"{where} lacks the key {key!r}")
        value = entry[key]
        if kind is _STRINGS:
            fits = isinstance(value, list) and all(isinstance(one, str) for one in value)
        elif kind is float:
            fits = type(value) in (int, float) and 0 <= value < math.inf
        else:
            fits = isinstance(value, kind)
        require(fits, f"{where}: {key} must be {_KINDS.get(kind, kind)}, not {value!r:.80}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for key, value in pairs:
        require(key not in entry, f"the key {key!r} is given twice in one object")
        entry[key] = value
    return entry
