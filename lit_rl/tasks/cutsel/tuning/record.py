"""Keeping all the files that a run can be loaded from in agreement on what it deploys."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.reading import format_settings
from lit_rl.tasks.cutsel.policy.in_torch import export_of, runs_in_numpy
from lit_rl.tasks.cutsel.runtime.deployment import Tests, merged
from lit_rl.tasks.cutsel.runtime.export import FILE_NAME, Export, export_in
from lit_rl.tasks.cutsel.tuning.selection import Selection
from lit_rl.utils.files import write_text
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


def write_export(policy: SavedPolicy, state: Mapping[str, Any], folder: Path) -> None:
    """Write `best.set`, and `selector.npz` if NumPy can run the policy. `state` is its task's."""
    _write_setting(export := export_of(policy, state, {}), folder)
    if runs_in_numpy(policy):
        export.write(policy.arrays, folder / FILE_NAME)


def _write_setting(export: Export, folder: Path) -> None:
    write_text(folder / "best.set", format_settings(export.parameters))


def record(run: Path, policy: SavedPolicy, selection: Selection, tests: Tests) -> None:
    """Add the race and the tests to each file of a run that holds the policy's weights."""
    try:
        _record(run, policy, selection, tests)
    except (InputError, OSError) as error:  # the test's own results are still to be written
        log.warning(f"Warning: {run} could not be told of this test: {error}")


def _record(run: Path, policy: SavedPolicy, selection: Selection, tests: Tests) -> None:
    def add(header: checkpoint.Header) -> None:
        own = Selection.of(state := header["task"]["state"])
        known = selection if selection.is_raced else own
        state["selection"] = asdict(replace(known, tests=merged(own.tests, tests)))

    checkpoint.amend((run / "checkpoints").glob("*.ckpt"), policy, add)
    if (export := export_in(run, policy.arrays)) is not None:
        export.tests = merged(export.tests, tests)
        export.write(policy.arrays, run / FILE_NAME)
        _write_setting(export, run)
