"""Building the table of settings from `groups.yaml` and a user's own groups."""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from lit_rl.errors import require
from lit_rl.tasks.cutsel.instances.reading import checked_parameters
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, Freedom
from lit_rl.tasks.cutsel.runtime.parameters import (
    PRESETS,
    Parameters,
    changed,
    defaults,
    named_by_user,
    preset,
    require_harmless,
)

Groups = Mapping[str, Mapping[str, Mapping[str, Any]]]

_SWITCHES = {False: "off", True: "on"}  # as YAML reads these two words


def freedom_of(own: Groups, frozen: Sequence[str], given: Parameters) -> Freedom:
    """Return the packaged groups and the user's, less the frozen and the `given` parameters."""
    groups = _joined(own)
    taken, table = set(named_by_user(given)), {}
    for name in frozen:
        require(name in groups, f"task.frozen_groups: {name!r} is not one of {', '.join(groups)}")
        taken.update(*map(changed, groups[name].values()))
    for name, choices in groups.items():
        distinct: dict[str, Parameters] = {STOCK_CHOICE: {}}
        for choice, parameters in choices.items():
            if (free := without(changed(parameters), taken)) not in distinct.values():
                distinct[choice] = free
        if len(distinct) > 1:
            table[name] = distinct
    return Freedom(table, taken)


def with_names(groups: Groups) -> dict[str, dict[str, Any]]:
    """Give each choice its name as text, where YAML has read a number or a truth value."""
    return {
        group: {_SWITCHES[n] if isinstance(n, bool) else str(n): one for n, one in choices.items()}
        for group, choices in groups.items()
    }


def without(parameters: Parameters, names: Collection[str]) -> Parameters:
    """Leave some parameters out."""
    return {name: value for name, value in parameters.items() if name not in names}


def _joined(own: Groups) -> dict[str, dict[str, Parameters]]:
    return _packaged() | {
        name: _checked(name, choices) for name, choices in with_names(own).items()
    }


@cache
def _packaged() -> dict[str, dict[str, Parameters]]:
    text = Path(__file__).with_name("groups.yaml").read_text(encoding="utf-8")
    return {
        group: {choice: _expanded(written, group) for choice, written in choices.items()}
        for group, choices in yaml.safe_load(text).items()
    }


def _checked(group: str, choices: Mapping[str, Mapping[str, Any]]) -> dict[str, Parameters]:
    origin, checked = f"task.groups.{group}", {}
    require(str(group).isidentifier(), f"{origin}: a group's name takes letters, digits and _")
    require(choices, f"{origin} needs a choice: to leave a group alone, use task.frozen_groups")
    require(STOCK_CHOICE not in choices, f"{origin}: every group has `{STOCK_CHOICE}` already")
    for name, written in choices.items():
        place = f"{origin}.{name}"
        checked[name] = parameters = checked_parameters(_expanded(written, place), place)
        require_harmless(parameters, place)
    require(
        any(map(changed, checked.values())), f"{origin}: no choice differs from SCIP's defaults"
    )
    return checked


def _expanded(written: Mapping[str, Any], origin: str) -> Parameters:
    """Replace presets and patterns by the parameters that they stand for."""
    parameters: Parameters = {}
    for key, value in written.items():
        if (name := str(key)) == "emphasis":
            require(value in PRESETS, f"{origin}: {value!r} is not one of {', '.join(PRESETS)}")
            parameters |= preset(value)
        elif "*" in name:
            matches = fnmatch.filter(defaults(), name)
            matches = [one for one in matches if not one.endswith("freq") or defaults()[one] != -1]
            require(matches, f"{origin}: no parameter of SCIP matches {name}")
            parameters |= dict.fromkeys(matches, value)
        else:
            parameters[name] = value
    return parameters
