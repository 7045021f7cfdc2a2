"""A run's plans as rows of pg_hint_plan's hint table, for clients that cannot be edited."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.serving import plans_file
from lit_rl.tasks.joinorder.serving.plans_file import ApprovedPlan, Plans
from lit_rl.utils.files import read_text, write_text
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
KEYS_FILE, KEYS_FORMAT = "hint_keys.json", 1
_HEAD = """\
-- Plans approved by lit_rl, for pg_hint_plan's hint table. It is safe to run this again.
-- The clients' sessions need pg_hint_plan loaded, and pg_hint_plan.enable_hint_table = on.
SET client_encoding = 'UTF8';
BEGIN;
CREATE EXTENSION IF NOT EXISTS pg_hint_plan;
"""
_INSERT = """\
INSERT INTO hint_plan.hints ({column}, application_name, hints)
SELECT key, '', {hint}
FROM unnest(ARRAY[{keys}]) AS key
ON CONFLICT ({column}, application_name) DO UPDATE SET hints = excluded.hints;
"""
# By its hint too, so that a row which somebody else wrote for the same statement stays.
_DELETE = """\
DELETE FROM hint_plan.hints
WHERE application_name = '' AND hints = {hint}
AND {column} IN ({keys});
"""


def export(run: Path, out: Path, trust: Sequence[str]) -> None:
    """Write SQL that brings the hint table up to date, and log which plans are left out.

    Args:
        run: A run folder, a checkpoint or a `plans.json`.
        out: The file to write.
        trust: Not needed, since no code is imported.
    """
    path = plans_file.locate(run)
    plans = Plans.read(path).plans
    require(plans, f"{path}: no plan is approved, so there is nothing to export")
    keys, parts, lines = path.with_name(KEYS_FILE), [_HEAD], []
    require(keys.is_file(), f"{keys}: no such file. Copy it from the folder that `fit` wrote")
    try:
        content = json.loads(read_text(keys))
        require(content["format"] <= KEYS_FORMAT, f"{keys}: written by a newer lit_rl; upgrade")
        unused, column = content["templates"], content["by"]
        for plan in plans:
            reason = _why_not(plan, unused.get(plan.template.id), column)
            title = _one_line(f"{plan.name}: left out: {reason}" if reason else plan.name)
            parts.append(f"\n-- {title}\n")
            if reason:
                lines.append(f"  {title}")
            else:
                parts.append(_written(_INSERT, unused.pop(plan.template.id), column))
        for found in unused.values():
            if found["hint"] is not None and _keys(found, column):
                parts.append("\n-- An earlier export may have written these.\n")
                parts.append(_written(_DELETE, found, column))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{keys}: not as `fit` wrote it") from None
    write_text(Path(out).expanduser(), "".join([*parts, "\nCOMMIT;\n"]))
    count = f"{len(plans) - len(lines)} of {len(plans)} plans"
    log.info("\n".join([f"{count} are exported as hints.", *lines]))


def _why_not(plan: ApprovedPlan, found: Any, column: str) -> str | None:
    if not plan.enabled:
        return "it is switched off"
    if found is None or found["recipe"] != str(plan.recipe):
        return "it was edited after it was approved"
    if found["hint"] is None:
        return found["reason"]
    if not _keys(found, column):
        return "the server gave it no query id; set compute_query_id = on before `fit`"
    return None


def _keys(found: Any, column: str) -> list[str]:
    return {
        "norm_query_string": [_literal(text) for text in found["texts"]],
        "query_id": [str(int(number)) for number in found["query_ids"]],
    }[column]


def _written(statement: str, found: Any, column: str) -> str:
    keys = ",\n  ".join(_keys(found, column))
    return statement.format(column=column, keys=keys, hint=_literal(found["hint"]))


def _one_line(text: str) -> str:
    """A name is free text, which must not end its comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def _literal(text: str) -> str:
    """An E string means the same whatever `standard_conforming_strings` is."""
    for character, escaped in (("\\", "\\\\"), ("'", "''"), ("\r", "\\r"), ("\0", "")):
        text = text.replace(character, escaped)
    return f"E'{text}'"
