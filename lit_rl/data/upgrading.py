"""Letting Lightning resume from the checkpoint of an earlier release."""

from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io.wrapper import _WrappingCheckpointIO

from lit_rl import checkpoint


class UpgradingIO(_WrappingCheckpointIO):
    """Wraps a strategy's reader. A hook would come too late: the weights are loaded first."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        content = super().load_checkpoint(path, *args, **kwargs)
        if "format" in content.get("lit_rl", ()):  # only `LastCheckpoint` writes the header
            checkpoint.upgrade(content, Path(path))
        return content
