"""Saving all that decides a replay run's next batches, and going on from there."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from lit_rl.collectors.workers import Weights
from lit_rl.data.buffers.replay_buffer import ReplayBuffer
from lit_rl.data.job_factory import JobFactory
from lit_rl.data.replay.rate_limiter import RateLimiter
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


@dataclass(frozen=True)
class ReplayState:
    """The parts of a started run that a snapshot holds."""

    buffer: ReplayBuffer
    jobs: JobFactory
    limiter: RateLimiter

    def save(self, path: Path, step: int, weights: Weights) -> None:
        """Write a snapshot, given the optimiser step and the weights that actors play with."""
        extras = {
            "step": step,
            "orders": self.jobs.state_dict(),
            "pace": asdict(self.limiter),
            "weights": vars(weights),
            "torch_rng": torch.get_rng_state().numpy(),
        }
        self.buffer.write_snapshot(path, extras)

    def restore(self, path: Path, step: int) -> Weights | None:
        """Read a snapshot if there is one. If it is of this very step, return its weights."""
        if not path.is_file():
            log.info(f"There is no {path}, so the buffer starts empty.")
            return None
        extras = self.buffer.read_snapshot(path)
        self.jobs.load_state_dict(extras["orders"])
        self.limiter.go_on_from(RateLimiter(**extras["pace"]))
        if extras["step"] != step:
            log.info(f"The buffer in {path} is that of step {extras['step']}.")
            return None
        torch.set_rng_state(torch.from_numpy(extras["torch_rng"].copy()))
        return Weights(**extras["weights"])
