"""Scores on disk, one file each, so that parallel runs can share them."""

import json
import math
from contextlib import suppress
from pathlib import Path

from lit_rl import __version__
from lit_rl.files import cache_folder, digest, write_json
from lit_rl.task import Case, Row


def remember(key: str, case: Case, score: Row) -> None:
    """Keep a score. A cache that cannot be written only costs time."""
    is_timeless = score["finished"] and "time" in score
    with suppress(OSError):
        write_json(_path(key, None if is_timeless else case.time_limit_s), score)


def recall(key: str, case: Case) -> Row | None:
    """Return a kept score. One that finished holds under any limit that leaves it the time."""
    for limit_s in (None, case.time_limit_s):
        with suppress(OSError, ValueError):
            score = json.loads(_path(key, limit_s).read_text(encoding="utf-8"))
            if limit_s == case.time_limit_s or score.get("time", math.inf) <= case.time_limit_s:
                return score
    return None


def _path(key: str, limit_s: float | None) -> Path:
    return cache_folder() / "scores" / f"{digest(__version__, key, limit_s)}.json"
