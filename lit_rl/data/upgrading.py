"""Letting Lightning resume from the checkpoint of an earlier release."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins import CheckpointIO

from lit_rl import checkpoint


def upgrade_on_load(io: CheckpointIO) -> None:
    """Extend a strategy's reader. A hook would come too late: the weights are loaded first."""
    load = io.load_checkpoint

    def load_and_upgrade(path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        content = load(path, *args, **kwargs)
        if "format" in content.get("lit_rl", ()):  # only `LastCheckpoint` writes the header
            checkpoint.upgrade(content, Path(path))
        return content

    io.load_checkpoint = load_and_upgrade  # type: ignore[method-assign]
