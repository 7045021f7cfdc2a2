"""Sharing a database, and a budget of its seconds, between a run's processes."""

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError

_SECONDS = struct.Struct("d")


class BudgetSpent(InputError):
    """No database seconds are left."""

    def __str__(self) -> str:
        return f"task.budget_s: all {self.args[0]:g} database seconds are used"


@dataclass(frozen=True)
class Gate:
    """Turns at the database and the seconds used, shared by a run's processes through files."""

    folder: Path
    slots: int
    budget_s: float | None

    def spent_s(self, adding: float = 0.0) -> float:
        """Return the seconds used so far."""
        file = os.open(self.folder / "spent", os.O_RDWR | os.O_CREAT)
        try:
            # `FileLock` would make the run's folder again, after a killed run's has been removed.
            fcntl.flock(file, fcntl.LOCK_EX)
            (spent,) = _SECONDS.unpack(os.pread(file, 8, 0).ljust(8, b"\0"))
            if adding:
                os.pwrite(file, _SECONDS.pack(spent + adding), 0)
            return spent + adding
        finally:
            os.close(file)

    @contextmanager
    def turn(self) -> Iterator[float]:
        """Wait for a free slot, and yield the seconds that are left."""
        with ExitStack() as stack:
            slots = [
                stack.enter_context((self.folder / f"slot{n}").open("a")) for n in range(self.slots)
            ]
            if not any(map(_took, slots)):
                # This wakes on a release. `FileLock` polls, and would miss short gaps.
                fcntl.flock(slots[os.getpid() % self.slots], fcntl.LOCK_EX)
            left_s = (self.budget_s or float("inf")) - self.spent_s()
            if left_s <= 0:
                raise BudgetSpent(self.budget_s)
            started = time.monotonic()
            try:
                yield left_s
            finally:
                self.spent_s(time.monotonic() - started)


def _took(slot: Any) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
