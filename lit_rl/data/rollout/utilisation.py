"""Where the time of an on-policy run goes."""

import threading
import time


class Utilisation:
    """Totals of seconds. `available` counts each worker for as long as it is allowed a core."""

    def __init__(self, workers: int) -> None:
        self.seconds = dict.fromkeys(("collecting", "learning", "in_system", "available"), 0.0)
        self._active = workers
        self._counted_until: float | None = None
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start counting available time."""
        with self._lock:
            self._counted_until = self._counted_until or time.perf_counter()

    def stop(self) -> None:
        """Stop counting. The time since the last batch belongs to episodes that nobody takes."""
        with self._lock:
            self._counted_until = None

    def set_active(self, workers: int) -> None:
        """Note how many workers may run from now on."""
        self._catch_up()
        self._active = workers

    def figures(self) -> dict[str, float]:
        """Return what is logged."""
        self._catch_up()
        return {
            "collecting_s": self.seconds["collecting"],
            "learning_s": self.seconds["learning"],
            "share_in_system": self.seconds["in_system"] / max(self.seconds["available"], 1e-9),
        }

    def _catch_up(self) -> None:
        with self._lock:
            if self._counted_until is not None:
                now = time.perf_counter()
                self.seconds["available"] += self._active * (now - self._counted_until)
                self._counted_until = now
