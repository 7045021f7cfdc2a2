"""`selector.npz`: all that `CutSelector` needs of a run, in a file that NumPy reads."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl import migration
from lit_rl.errors import InputError, require
from lit_rl.tasks.cutsel.runtime.component import Spec
from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.runtime.deployment import Deployment, Tests, objection
from lit_rl.tasks.cutsel.runtime.layers import Arrays, beneath, is_same
from lit_rl.tasks.cutsel.runtime.parameters import (
    Parameters,
    defaults,
    named_by_user,
    require_harmless,
    silent_model,
    typed_parameters,
)
from lit_rl.utils.files import replacing

FORMAT_VERSION = 2
FILE_NAME = "selector.npz"
SHIPPED = Path(__file__).with_name("shipped.npz")


@dataclass
class Export:
    """What goes with a policy's weights, as plain values."""

    components: dict[str, Spec]  # in order. Each has the weights beneath its name
    settings: dict[str, Any]  # the user's own parameters
    best: dict[str, Any]  # those that the best fixed setting adds
    supported: Deployment | None  # by validation; None while its race is missing
    fallback: bool
    validated: bool
    tests: Tests
    days: Days = field(default_factory=Days)  # stored beside the weights, and not in the header

    @property
    def parameters(self) -> dict[str, Any]:
        """The user's own, with the best fixed setting unless a test has ruled that out."""
        best = {} if objection(self.tests.get("setting")) else self.best
        return named_by_user(self.settings) | best

    def write(self, weights: Arrays, path: Path) -> None:
        """Save it with the weights."""
        header = {"format": FORMAT_VERSION, **vars(self)}
        if header.pop("days"):
            weights = weights | {f"days.{key}": one for key, one in self.days.arrays().items()}
        with replacing(path) as scratch:
            text = json.dumps(header).encode()
            np.savez_compressed(scratch, allow_pickle=False, header=text, **weights)


@contextmanager
def updating(path: Path) -> Iterator[None]:
    """Let one process at a time read a file and write it back."""
    import fcntl  # Windows lacks it, and can still load a selector

    path.parent.mkdir(parents=True, exist_ok=True)
    # Not the file itself, since writing replaces that.
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        with suppress(PermissionError):  # so that other accounts' jobs can take it too
            os.fchmod(lock.fileno(), 0o666)
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def read_export(path: Path) -> tuple[Export, Arrays]:
    """Load a file, without running code from it."""
    try:
        with np.load(path, allow_pickle=False) as file:
            weights = dict(file)
        header = json.loads(weights.pop("header").item())
        version = int(header.pop("format"))
        if version == 1:
            weights = migration.selector_to_format_2(header, weights)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}") from None
    except Exception:  # a damaged archive raises whatever its parser trips over
        raise InputError(
            f"{path}: not a selector of lit_rl, or a damaged or truncated one"
        ) from None
    require(
        version <= FORMAT_VERSION,
        f"{path}: written in format {version} by a newer lit_rl; upgrade to read it",
    )
    expected = {one.name for one in fields(Export)} - {"days"}
    require(header.keys() == expected, f"{path}: its header is not that of format {version}")
    if stored := beneath(weights, "days"):
        header["days"] = Days.from_arrays(stored, path)
    return Export(**header), {
        key: one for key, one in weights.items() if not key.startswith("days.")
    }


def export_in(folder: Path, weights: Arrays | None = None) -> Export | None:
    """Return a folder's export, if it has a readable one, and with these weights if any."""
    with suppress(InputError):
        export, found = read_export(folder / FILE_NAME)
        if weights is None or is_same(found, weights):
            return export
    return None


def stored_choice(parameters: Parameters, origin: str) -> Parameters:
    """Check the parameters of a stored choice as a config's are, and give them SCIP's types."""
    own = {n: v for n, v in parameters.items() if n in defaults() or n not in _optional()}
    typed = typed_parameters(own, origin, _scratch_model())
    require_harmless(typed, origin)
    return typed


_scratch_model = cache(silent_model)  # making one takes as long as all the checks


@cache
def _optional() -> set[str]:
    """Name the packaged table's parameters, some of which a build of SCIP may lack."""
    groups = read_export(SHIPPED)[0].components["settings"]["groups"]
    return {name for group in groups.values() for choice in group.values() for name in choice}
