"""What needs torch: reading a checkpoint, and running a policy of a user's own class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.tasks.cutsel.policy.deployed import DeployedPolicy
from lit_rl.tasks.cutsel.policy.terms import Decider, Schedule, SettingsTable
from lit_rl.tasks.cutsel.runtime.checks import checked
from lit_rl.tasks.cutsel.runtime.deployment import Tests, merged
from lit_rl.tasks.cutsel.runtime.export import FILE_NAME, Export, export_in
from lit_rl.tasks.cutsel.tuning.selection import Selection
from lit_rl.utils.files import locate
from lit_rl.utils.trust import Trust

TASK_CLASS = "lit_rl.tasks.cutsel.task.CutSelection"
# The first is in the checkpoints of release 0.1.
_OURS = ("lit_rl.policies.cuts.CutPolicy", "lit_rl.tasks.cutsel.policy.network.CutPolicy")


class TorchDecider:
    """Calls the policy's parts with bare tensors: a TensorDict would cost as much as they do."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._policy: Any = saved.build()
        self.table: SettingsTable | None = getattr(self._policy, "table", None)

    @torch.inference_mode()
    def settings(self, problem: np.ndarray) -> list[int]:
        return self._policy.tuner.settings(torch.from_numpy(problem)).argmax(-1).tolist()

    @torch.inference_mode()
    def escalate(self, problem: np.ndarray, tree: np.ndarray) -> list[int]:
        logits = self._policy.tuner.move_logits(torch.from_numpy(problem), torch.from_numpy(tree))
        return logits.argmax(-1).tolist()

    @torch.inference_mode()
    def plan(self, context: np.ndarray, at_start: bool) -> Schedule:
        return self._policy.plan(torch.from_numpy(context), at_start, explore=False)[0]

    @torch.inference_mode()
    def pick(
        self, context: np.ndarray, cuts: np.ndarray, share: float, max_selected: int
    ) -> list[int]:
        return self._policy.pick(torch.from_numpy(cuts), share, max_selected, explore=False)[
            0
        ].tolist()


def runs_in_numpy(saved: SavedPolicy) -> bool:
    """Whether it is a plain `CutPolicy`."""
    return saved.class_path in _OURS


def decider_of(saved: SavedPolicy) -> Decider:
    """Return what deploys a policy."""
    if runs_in_numpy(saved):
        return DeployedPolicy(saved.init_args, saved.arrays)
    return TorchDecider(saved)


def export_of(saved: SavedPolicy, state: Mapping[str, Any], tests: Tests) -> Export:
    """Describe a policy, given its task's state and any further tests."""
    selection = Selection.of(state)
    tests = merged(selection.tests, tests)
    return Export(
        init_args=saved.init_args,
        rounds=state["rounds"],
        settings=state["settings"] | state["parameters"],
        best=selection.parameters,
        supported=selection.deployment(saved.gained, is_tested="policy" in tests),
        fallback=state["fallback"],
        validated=saved.gained is not None,
        tests=merged(tests, selection.failures()),
    )


def read_checkpoint(run: Path, trust: Sequence[str]) -> tuple[Export, Decider]:
    """Load a checkpoint, or the best one of a run folder."""
    content = checkpoint.read(path := locate(run), TASK_CLASS)
    saved, header = SavedPolicy.from_checkpoint(content, run, Trust.of(trust)), content["lit_rl"]
    state = header["task"]["state"]
    export = export_of(saved, state, {"policy": header["test"]})
    # Release 0.2 kept the setting's test in the export alone, and the race in `best.ckpt` alone.
    if (beside := export_in(checkpoint.home_of(path), saved.arrays)) is not None:
        beside = checked(beside, saved.arrays, checkpoint.home_of(path) / FILE_NAME)
        export.tests = merged(export.tests, beside.tests)
        if not Selection.of(state).is_raced:
            export = replace(export, best=beside.best, supported=beside.supported)
    export = checked(export, saved.arrays, path, runs_in_numpy(saved))
    return export, decider_of(replace(saved, init_args=export.init_args))
