"""Deploying a policy of a user's own class, which only torch can run."""

from functools import partial

import numpy as np
import torch
from tensordict import TensorDict

from lit_rl.checkpoint import SavedPolicy
from lit_rl.policies.base import Policy
from lit_rl.tasks.cutsel.runtime.component import Answer, Component, Part, Question, build, specs_of
from lit_rl.tasks.cutsel.runtime.layers import Arrays, beneath

_PLAIN = "lit_rl.tasks.cutsel.training.policy.CutPolicy"


def runs_in_numpy(saved: SavedPolicy) -> bool:
    """Whether it is a plain `CutPolicy`."""
    return saved.class_path == _PLAIN


def parts_of(saved: SavedPolicy, rounds: int | None = None) -> list[Part]:
    """Return what deploys a policy: in NumPy if that can run it."""
    components = build(specs_of(saved.init_args, rounds))
    if runs_in_numpy(saved):
        return [Part(one, one.decider(beneath(saved.arrays, one.name))) for one in components]
    return torch_parts(saved.build(), components)


def torch_parts(policy: Policy, components: list[Component]) -> list[Part]:
    """Let a live policy answer the components."""
    blanks = {key: blank for one in components for key, blank in one.observations().items()}
    return [Part(one, partial(_answer, policy, blanks)) for one in components]


@torch.inference_mode()
def _answer(policy: Policy, blanks: Arrays, question: Question) -> Answer:
    arrays = {key: np.array(question.get(key, blank), blank.dtype) for key, blank in blanks.items()}
    step = policy(TensorDict({key: torch.from_numpy(array) for key, array in arrays.items()}))
    return {key: step[key].tolist() for key in policy.out_keys}
