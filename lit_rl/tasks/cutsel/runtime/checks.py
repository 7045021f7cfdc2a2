"""Checking a stored selector, which may have been edited, before any solve depends on it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, get_args

import numpy as np

from lit_rl.errors import InputError, require
from lit_rl.tasks.cutsel.policy import terms
from lit_rl.tasks.cutsel.policy.arrays import Arrays
from lit_rl.tasks.cutsel.runtime.deployment import Deployment, objection
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, Export, read_export
from lit_rl.tasks.cutsel.runtime.parameters import (
    Parameters,
    defaults,
    require_harmless,
    silent_model,
    typed_parameters,
)

Shapes = dict[str, tuple[int, ...]]


def checked(export: Export, weights: Arrays, origin: object, is_plain: bool = True) -> Export:
    """Return it with its parameters in SCIP's types. `is_plain`: the policy is a `CutPolicy`."""
    try:
        _check_values(export, origin)
        export = _with_checked_parameters(export, origin)
        for name, array in weights.items():
            # A policy of the user's own class may mask with infinity.
            is_bad = array.dtype.kind not in "fiub" or np.isnan(array).any()
            require(not (is_bad or (is_plain and np.isinf(array).any())), _bad(origin, name))
        if is_plain:
            _check_network(export.init_args, weights, origin)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{origin}: its header is malformed: {error!r}") from None
    return export


def _bad(origin: object, name: str) -> str:
    return f"{origin}: the weights {name} hold values that no policy can have"


def _check_values(export: Export, origin: object) -> None:
    valid = {
        "rounds": export.rounds is None or _is_count(export.rounds, 0),
        "supported": export.supported in (*get_args(Deployment), None),
        "fallback": isinstance(export.fallback, bool),
        "validated": isinstance(export.validated, bool),
        "tests": all(isinstance(objection(one), str | None) for one in export.tests.values()),
    }
    _require_valid(valid, vars(export), origin)


def _require_valid(valid: dict[str, bool], values: Mapping[str, Any], origin: object) -> None:
    for name, is_valid in valid.items():
        require(is_valid, f"{origin}: {values[name]!r} is not a valid value of {name}")


def _is_count(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def _with_checked_parameters(export: Export, origin: object) -> Export:
    model = silent_model()

    def harmless(parameters: Parameters, part: str) -> Parameters:
        own = {n: v for n, v in parameters.items() if n in defaults() or n not in _optional()}
        typed = typed_parameters(own, f"{origin}, {part}", model)
        require_harmless(typed, f"{origin}, {part}")
        return typed

    init_args = dict(export.init_args)
    if (table := terms.table_of(init_args)) is not None:
        groups = {}
        for group, choices in table.groups.items():
            groups[group] = {c: harmless(p, f"choice {group}.{c}") for c, p in choices.items()}
            is_first = next(iter(choices.items()), None) == (terms.STOCK_CHOICE, {})
            require(is_first, f"{origin}: the group {group} must begin with an empty `stock`")
        init_args["spaces"] = {"groups": groups, "stop": harmless(table.stop, "stop")}
    best = harmless(export.best, "best")
    settings = typed_parameters(dict(export.settings.items()), f"{origin}, settings", model)
    return replace(export, init_args=init_args, best=best, settings=settings)


@cache
def _optional() -> set[str]:
    """Name the packaged table's parameters, some of which a build of SCIP may lack."""
    groups = read_export(SHIPPED)[0].init_args["spaces"]["groups"]
    return {name for group in groups.values() for choice in group.values() for name in choice}


def _check_network(options: Mapping[str, Any], weights: Arrays, origin: object) -> None:
    valid = {
        "high_level": options["high_level"] in ("solver", "schedule", "share", "none"),
        "share": options["share"] is None or 0 < options["share"] <= 1,
        "width": _is_count(options["width"], 1),
        "glimpses": _is_count(options["glimpses"], 0),
        "beam": _is_count(options["beam"], 1),
        "tanh_clip": 0 < options["tanh_clip"] < math.inf,
    }
    _require_valid(valid, options, origin)
    shapes = _cut_shapes(options["high_level"], options["width"], "pointer.prior" in weights)
    heads = {}
    if (table := terms.table_of(options)) is not None:
        heads["tuner.settings"] = len(terms.PROBLEM_FEATURES), table.sizes
        features = len(terms.PROBLEM_FEATURES + terms.TREE_FEATURES)
        heads["tuner.escalation"] = features, [2] * len(terms.MOVES)
    for name, (features, sizes) in heads.items():
        shapes |= _head_shapes(name, features, options["width"], sizes)
    for name, shape in shapes.items():
        require(name in weights, f"{origin}: it lacks the weights {name}")
        found = weights[name].shape
        require(found == shape, f"{origin}: the weights {name} are {found}, not {shape}")
        require(not name.endswith("variance") or (weights[name] >= 0).all(), _bad(origin, name))
    for name, (_, sizes) in heads.items():
        is_open = np.arange(max(sizes, default=1)) < np.reshape(sizes, (-1, 1))
        fits = np.array_equal(weights[f"{name}.closed"], np.where(is_open, 0, -1e9))
        require(fits, f"{origin}: its table has other choices than its weights")


def _cut_shapes(high_level: str, width: int, has_prior: bool) -> Shapes:
    context, cut = len(terms.CONTEXT_FEATURES), len(terms.CUT_FEATURES)
    shapes = _normaliser("cut_normaliser", cut) | _linear("pointer.embed", cut, width)
    shapes |= _lstm("pointer.encoder", width, width) | _lstm("pointer.decoder", width, width)
    shapes |= {"pointer.start": (width,), "pointer.end": (width,)}
    shapes["pointer.project.weight"] = 3 * width, width
    if has_prior:
        shapes["pointer.prior"] = (cut,)
    if high_level == "share":
        shapes |= _lstm("planner.encoder", cut, width) | _mlp("planner.head", width, width, 2)
    elif high_level != "none":
        heads, widest = terms.SCHEDULE_LOGITS.shape
        shapes |= _normaliser("context_normaliser", context)
        shapes |= _mlp("planner.switch", context, width, widest)
        shapes |= _mlp("planner.schedule", context, width, (heads - 1) * widest)
    return shapes


def _head_shapes(name: str, features: int, width: int, sizes: list[int]) -> Shapes:
    logits, shapes = (len(sizes), max(sizes, default=1)), Shapes()
    for network, prefix, hidden in (("network", "", width), ("prior", "prior_", terms.PRIOR_WIDTH)):
        shapes |= _mlp(f"{name}.{network}", features, hidden, math.prod(logits))
        shapes |= _normaliser(f"{name}.{prefix}normaliser", features)
        shapes[f"{name}.{prefix}models.known"] = terms.MOST_KINDS, len(terms.PROBLEM_FEATURES)
    return shapes | {f"{name}.{part}": logits for part in ("offset", "closed", "closed_if_blank")}


def _normaliser(name: str, size: int) -> Shapes:
    return {f"{name}.mean": (size,), f"{name}.variance": (size,)}


def _linear(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _mlp(name: str, inputs: int, hidden: int, outputs: int) -> Shapes:
    return _linear(f"{name}.0", inputs, hidden) | _linear(f"{name}.2", hidden, outputs)


def _lstm(name: str, inputs: int, hidden: int) -> Shapes:
    shapes: Shapes = {f"{name}.bias_{part}_l0": (4 * hidden,) for part in ("ih", "hh")}
    shapes[f"{name}.weight_ih_l0"] = 4 * hidden, inputs
    shapes[f"{name}.weight_hh_l0"] = 4 * hidden, hidden
    return shapes
