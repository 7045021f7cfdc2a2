"""Keeping all the files that a run can be loaded from in agreement on what it deploys."""

from dataclasses import asdict, replace
from pathlib import Path

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.reading import format_settings
from lit_rl.tasks.cutsel.policy.arrays import beneath, is_same
from lit_rl.tasks.cutsel.policy.deployment import Tests, merged
from lit_rl.tasks.cutsel.policy.export import FILE_NAME, Export, export_in
from lit_rl.tasks.cutsel.verdict.selection import Selection
from lit_rl.utils.files import write_text
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


def write_setting(export: Export, folder: Path) -> None:
    """Write `best.set`."""
    write_text(folder / "best.set", format_settings(export.parameters))


def record(run: Path, policy: SavedPolicy, selection: Selection, tests: Tests) -> None:
    """Add the race and the tests to each file of a run that holds the policy's weights."""
    try:
        _record(run, policy, selection, tests)
    except (InputError, OSError) as error:  # the test's own results are still to be written
        log.warning(f"Warning: {run} could not be told of this test: {error}")


def _record(run: Path, policy: SavedPolicy, selection: Selection, tests: Tests) -> None:
    for path in (run / "checkpoints").glob("*.ckpt"):
        content = checkpoint.read(path)
        if is_same(beneath(content["state_dict"], "policy"), policy.arrays):
            state = content["lit_rl"]["task"]["state"]
            own = Selection.of(state)
            known = selection if selection.is_raced else own
            state["selection"] = asdict(replace(known, tests=merged(own.tests, tests)))
            checkpoint.write(content, path)
    if (export := export_in(run, policy.arrays)) is not None:
        export.tests = merged(export.tests, tests)
        export.write(policy.arrays, run / FILE_NAME)
        write_setting(export, run)
