"""Checking a stored selector, which may have been edited, before any solve depends on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

import numpy as np

from lit_rl.errors import InputError, require
from lit_rl.tasks.cutsel.runtime.component import Part, build
from lit_rl.tasks.cutsel.runtime.deployment import Deployment, objection
from lit_rl.tasks.cutsel.runtime.export import Export, stored_choice
from lit_rl.tasks.cutsel.runtime.layers import Arrays, beneath
from lit_rl.tasks.cutsel.runtime.parameters import typed_parameters


def checked(export: Export, origin: object) -> Export:
    """Return it with its parameters in SCIP's types."""
    with _malformed(origin):
        valid = {
            "supported": export.supported in (*get_args(Deployment), None),
            "fallback": isinstance(export.fallback, bool),
            "validated": isinstance(export.validated, bool),
            "tests": all(isinstance(objection(one), str | None) for one in export.tests.values()),
        }
        for name, is_valid in valid.items():
            require(is_valid, f"{origin}: {vars(export)[name]!r} is not a valid value of {name}")
        components = build(export.components, origin)
        return replace(
            export,
            components={one.name: one.checked_spec(origin) for one in components},
            best=stored_choice(export.best, f"{origin}, best"),
            settings=typed_parameters(dict(export.settings.items()), f"{origin}, settings"),
        )


def checked_parts(export: Export, weights: Arrays, origin: object) -> list[Part]:
    """Give each component its weights, if they fit it."""
    for name, array in weights.items():
        is_sound = array.dtype.kind in "fiub" and np.isfinite(array).all()
        require(
            is_sound and not (name.endswith("variance") and (array < 0).any()),
            f"{origin}: the weights {name} hold values that no policy can have",
        )
    parts = []
    for component in build(export.components, origin):
        own = beneath(weights, component.name)
        with _malformed(origin):
            for name, shape in component.shapes(own).items():
                where = f"the weights {component.name}.{name}"
                require(name in own, f"{origin}: it lacks {where}")
                found = own[name].shape
                require(found == shape, f"{origin}: {where} are {found}, not {shape}")
            parts.append(Part(component, component.decider(own)))
    return parts


@contextmanager
def _malformed(origin: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{origin}: it is malformed: {error!r}") from None
