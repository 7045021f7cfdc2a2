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
_ROW = """\
INSERT INTO hint_plan.hints ({column}, application_name, hints)
VALUES ({key}, '',
  {hint})
ON CONFLICT ({column}, application_name) DO UPDATE SET hints = excluded.hints;
"""


def export(run: Path, out: Path, trust: Sequence[str]) -> None:
    """Write SQL that fills the hint table, and log which plans it cannot express.

    Args:
        run: A run folder, a checkpoint or a `plans.json`.
        out: The file to write.
        trust: Not needed, since no code is imported.
    """
    path = plans_file.locate(run)
    plans = [plan for plan in Plans.read(path).plans if plan.enabled]
    require(plans, f"{path}: no plan is approved and switched on, so there is nothing to export")
    keys, parts, lines = path.with_name(KEYS_FILE), [_HEAD], []
    try:
        content = json.loads(read_text(keys))
        require(content["format"] <= KEYS_FORMAT, f"{keys}: written by a newer lit_rl; upgrade")
        for plan in plans:
            rows, reason = _rows(plan, content["templates"].get(plan.template.id), content["by"])
            title = " ".join((f"{plan.name}: left out: {reason}" if reason else plan.name).split())
            parts += [f"\n-- {title}\n", *rows]
            if reason:
                lines.append(f"  {title}")
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{keys}: not as `fit` wrote it") from None
    write_text(Path(out).expanduser(), "".join([*parts, "\nCOMMIT;\n"]))
    count = f"{len(plans) - len(lines)} of {len(plans)} plans"
    log.info("\n".join([f"{count} can be expressed as hints.", *lines]))


def _rows(plan: ApprovedPlan, found: Any, column: str) -> tuple[list[str], str | None]:
    if found is None or found["recipe"] != str(plan.recipe):
        return [], "it was edited after it was approved"
    if found["hint"] is None:
        return [], found["reason"]
    keys = {
        "norm_query_string": [_literal(text) for text in found["texts"]],
        "query_id": [str(int(number)) for number in found["query_ids"]],
    }[column]
    if not keys:
        return [], "the server gave it no query id; set compute_query_id = on before `fit`"
    return [_ROW.format(column=column, key=key, hint=_literal(found["hint"])) for key in keys], None


def _literal(text: str) -> str:
    """An E string means the same whatever `standard_conforming_strings` is."""
    for character, escaped in (("\\", "\\\\"), ("'", "''"), ("\r", "\\r"), ("\0", "")):
        text = text.replace(character, escaped)
    return f"E'{text}'"
