"""What is left of `trainer.max_time`."""

from lightning import Trainer
from lightning.pytorch.callbacks import Timer


def run_timer(trainer: Trainer) -> Timer | None:
    """Return the timer behind `trainer.max_time`, if there is a limit."""
    timers = (c for c in trainer.callbacks if isinstance(c, Timer))  # type: ignore[attr-defined]
    return next((timer for timer in timers if timer.time_remaining() is not None), None)


def time_left_s(trainer: Trainer) -> float | None:
    """Return what remains of `trainer.max_time`, if there is a limit."""
    timer = run_timer(trainer)
    return timer.time_remaining() if timer else None


def time_share(trainer: Trainer) -> float:
    """Return the share of `trainer.max_time` that has passed, or 0 if there is no limit."""
    if (timer := run_timer(trainer)) is None:
        return 0.0
    elapsed_s = timer.time_elapsed()
    return elapsed_s / max(elapsed_s + (timer.time_remaining() or 0), 1e-9)
