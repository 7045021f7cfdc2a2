"""The checkpoint format, and rebuilding a policy from one without Lightning.

A checkpoint is Lightning's dictionary with one more entry, `lit_rl`: see docs/formats.md.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.errors import InputError, require
from lit_rl.migration import to_format_2
from lit_rl.policies.base import Policy
from lit_rl.task import LEARNED, Contender
from lit_rl.utils.files import digest, locate, replacing
from lit_rl.utils.imports import import_class
from lit_rl.utils.trust import Trust

FORMAT_VERSION = 2
Checkpoint = dict[str, Any]
Header = dict[str, Any]  # its entry `lit_rl`


def class_path(kind: type) -> str:
    """Name a class as a config would."""
    return f"{kind.__module__}.{kind.__qualname__}"


def home_of(path: Path) -> Path:
    """Return the run folder of a checkpoint file, or else the folder that it lies in."""
    return path.parent.parent if path.parent.name == "checkpoints" else path.parent


def is_best(path: Path) -> bool:
    """Whether a file is the best checkpoint of a run folder, of which its results tell."""
    return path.parts[-2:] == ("checkpoints", "best.ckpt")


def latest_header(path: Path, own: Header) -> Header:
    """Return what a checkpoint's run knew in the end. A resumed run's best may be an older copy."""
    last = path.with_name("last.ckpt")
    is_beside = path.parent.name == "checkpoints" and last != path and last.is_file()
    return read(last)["lit_rl"] if is_beside else own


def read(run: str | os.PathLike[str], task: str | None = None) -> Checkpoint:
    """Load a checkpoint without running code from it. `task` is the class path it must be for."""
    path = locate(run)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise InputError(f"{path}: permission denied") from None
    except Exception:  # a damaged archive raises whatever its parser trips over
        raise InputError(f"{path}: not a checkpoint, or a truncated one") from None
    header = checkpoint.get("lit_rl") if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise InputError(f"{path}: not a checkpoint of lit_rl")
    upgrade(checkpoint, path)
    if task is not None:
        require_task(checkpoint, task, path)
    return checkpoint


def upgrade(checkpoint: Checkpoint, path: Path) -> None:
    """Bring what was read from a file to the present format."""
    header = checkpoint["lit_rl"]
    require(
        header["format"] <= FORMAT_VERSION,
        f"{path}: written in format {header['format']} by a newer lit_rl; upgrade to read it",
    )
    if header["format"] == 1:
        try:
            to_format_2(checkpoint, path)
        except (LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: a damaged checkpoint ({error!r})") from None


def require_task(checkpoint: Checkpoint, task: str, origin: object) -> None:
    """Refuse a checkpoint that is neither of the task with this class path, nor of a subclass."""
    found, bases = (checkpoint["lit_rl"]["task"][key] for key in ("class_path", "bases"))
    own, wanted = (re.sub(r"^lit_rl\..*\.", "", name) for name in (found, task))
    require(
        task in (found, *bases), f"{origin}: a checkpoint of another task ({own}), not of {wanted}"
    )


def write(checkpoint: Checkpoint, path: Path) -> None:
    """Replace a checkpoint in one step, so that a crash leaves the old one or the new."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch trips over a full disk as it closes its archive
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        file.flush()
        os.fsync(file.fileno())


def amend(paths: Iterable[Path], policy: "SavedPolicy", change: Callable[[Header], None]) -> None:
    """Change the header of each of these checkpoints that holds the policy's weights."""
    for path in paths:
        try:
            content = read(path)
        except InputError:  # such as the scratch file of a save that was killed
            continue
        arrays = _policy_arrays(content)
        if arrays.keys() == policy.arrays.keys() and _hash(arrays) == _hash(policy.arrays):
            change(content["lit_rl"])
            write(content, path)


@dataclass
class SavedPolicy:
    """All that rebuilds a policy. It pickles by value, so it can be sent to any process."""

    class_path: str
    init_args: dict[str, Any]
    arrays: dict[str, Any]  # NumPy, since torch would send each tensor as shared memory
    gained: bool | None = None  # whether validation showed a gain; None if it was never scored

    @classmethod
    def of(cls, policy: Policy) -> "SavedPolicy":
        """Take a snapshot of a live policy."""
        return cls(class_path(type(policy)), policy.init_args, _arrays(policy.state_dict()))

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Checkpoint, origin: object, trust: Trust | None = None
    ) -> "SavedPolicy":
        """Take the policy out of a checkpoint that was read from `origin`."""
        header = checkpoint["lit_rl"]
        (trust or Trust()).require_all(header["policy"], origin)
        validation = header["validation"]
        gained = None if validation is None else validation["outcome"] == "better"
        return cls(**header["policy"], arrays=_policy_arrays(checkpoint), gained=gained)

    @classmethod
    def average(cls, policies: Sequence["SavedPolicy"]) -> "SavedPolicy":
        """Return the policy with the mean weights, which no validation has scored."""
        first = policies[0]
        require(
            # By class, since a release may have stored another path to it.
            all((p._class(), p.init_args) == (first._class(), first.init_args) for p in policies),
            "--average needs checkpoints of the same policy and size",
        )
        means = {}
        for name, array in first.arrays.items():
            mean = np.mean([p.arrays[name] for p in policies], 0)
            means[name] = np.asarray(mean, array.dtype)  # BatchNorm also counts its batches
        return cls(first.class_path, first.init_args, means)

    def build(self) -> Policy:
        """Return the policy on the CPU, leaving the caller's random state as it was."""
        kind = self._class()
        with torch.random.fork_rng(devices=[]):
            policy = kind(**self.init_args)
        policy.load_state_dict(self.weights())
        return policy.eval()

    def untrained(self) -> "SavedPolicy":
        """Return a policy of this kind and size as it starts, and always the same one."""
        kind = self._class()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self.of(kind(**self.init_args))

    def weights(self) -> dict[str, Tensor]:
        """Return the policy's state, as torch takes it."""
        return {name: torch.as_tensor(array) for name, array in self.arrays.items()}

    def contender(self, name: str = LEARNED) -> Contender:
        """Enter this policy in an evaluation."""
        key = digest(self.class_path, self.init_args, _hash(self.arrays), self.gained)
        return Contender(name, "the learned policy" if name == LEARNED else name, self, key)

    def _class(self) -> Any:
        return import_class(self.class_path, Policy, "the checkpoint's policy")


def _arrays(weights: dict[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in weights.items()}


def _policy_arrays(checkpoint: Checkpoint) -> dict[str, Any]:
    weights = checkpoint["state_dict"].items()
    return _arrays({n.removeprefix("policy."): w for n, w in weights if n.startswith("policy.")})


def _hash(arrays: dict[str, Any]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()
