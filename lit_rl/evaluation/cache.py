"""Scores on disk, so that parallel runs can share them. A file holds those measured together."""

import json
import math
from contextlib import suppress
from pathlib import Path

from lit_rl import __version__
from lit_rl.errors import InputError
from lit_rl.task import Case, Row
from lit_rl.utils.files import cache_folder, digest, write_json


def remember(scores: dict[str, Row], case: Case, time_column: str | None) -> None:
    """Keep scores by their keys. A cache that cannot be written only costs time."""
    is_timeless = all(score["finished"] and time_column in score for score in scores.values())
    with suppress(OSError, InputError):
        write_json(_path(list(scores), None if is_timeless else case.time_limit_s), scores)


def recall(keys: list[str], case: Case, time_column: str | None) -> dict[str, Row] | None:
    """Return kept scores. Those that finished hold under any limit that leaves them the time."""
    for limit_s in (None, case.time_limit_s):
        with suppress(OSError, ValueError):
            scores = json.loads(_path(keys, limit_s).read_text(encoding="utf-8"))
            longest = max(score.get(time_column, math.inf) for score in scores.values())
            if limit_s == case.time_limit_s or longest <= case.time_limit_s:
                return scores
    return None


def _path(keys: list[str], limit_s: float | None) -> Path:
    return cache_folder() / "scores" / f"{digest(__version__, sorted(keys), limit_s)}.json"
