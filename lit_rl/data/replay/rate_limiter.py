"""Keeping samples in step with collected transitions."""

from dataclasses import dataclass, replace


@dataclass
class RateLimiter:
    """Compares counts rather than speeds, so an error is always paid back.

    The counts start with an empty buffer, and frames of the warm-up earn no samples.
    """

    samples_per_frame: float
    warmup_frames: int
    batch_size: int
    collected: int = 0
    sampled: int = 0

    def allows_batch(self) -> bool:
        """Whether the learner has earned another batch."""
        return self.wants_no_more(self.collected)

    def wants_no_more(self, frames: int) -> bool:
        """Whether this many collected frames would pay for the next batch."""
        earned = (frames - self.warmup_frames) * self.samples_per_frame
        return earned >= self.sampled + self.batch_size

    def go_on_from(self, earlier: "RateLimiter") -> None:
        """Take over a saved buffer's counts. A new ratio or warm-up applies to new frames alone."""
        self.collected, self.sampled = earlier.collected, earlier.sampled
        if self.sampled and replace(earlier, batch_size=self.batch_size) != self:
            self.sampled = int(max(self.collected - self.warmup_frames, 0) * self.samples_per_frame)

    def achieved(self) -> float:
        """Return the samples for each frame collected since the warm-up."""
        return self.sampled / max(self.collected - self.warmup_frames, 1)
