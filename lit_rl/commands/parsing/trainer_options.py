"""The options of Lightning's Trainer that `fit` sets otherwise, or refuses."""

import re
from typing import Any

from lit_rl.errors import require

TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "devices": 1,
    "max_epochs": -1,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
}
_UNSUPPORTED = {
    "gradient_clip_val": "model.max_grad_norm",
    "min_steps": "trainer.max_steps",
    "min_epochs": "trainer.max_epochs",
    "fast_dev_run": "trainer.max_steps=1",
}


def check_trainer_options(options: Any) -> None:
    """Refuse at once what Lightning would refuse late, or what could keep it from stopping."""
    require(
        options.default_root_dir is not None, "trainer.default_root_dir needs a value, not null"
    )
    for name, instead in _UNSUPPORTED.items():
        require(not options[name], f"trainer.{name} is not supported: use {instead}")
    require(
        options.accumulate_grad_batches == 1,
        "trainer.accumulate_grad_batches is not supported: raise the batch size in `data`",
    )
    require(
        not isinstance(options.max_time, str) or re.fullmatch(r"\d+(:\d\d){3}", options.max_time),
        f"trainer.max_time must be DD:HH:MM:SS, such as 00:00:10:00, not {options.max_time}",
    )


def as_list(value: Any) -> list[Any]:
    """Read `callbacks` or `logger`, which may be a list, one item or nothing."""
    if isinstance(value, list):
        return value
    return [value] if value else []
