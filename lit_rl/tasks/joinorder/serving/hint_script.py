"""The SQL that brings pg_hint_plan's hint table up to date, and touches no row of anyone else's.

It is ASCII, and its changes are one statement. So it needs no setting and no BEGIN and COMMIT,
which would outlast it in the user's session, or end the user's transaction.
"""

import hashlib
from dataclasses import dataclass
from textwrap import indent

from lit_rl.tasks.joinorder.db.plan_caches import IS_INTERPRETED
from lit_rl.tasks.joinorder.sql.statement import Statement
from lit_rl.utils.files import digest

_SCRIPT = """\
-- Plans approved by lit_rl, for pg_hint_plan's hint table. It is safe to run this again.
-- The clients' sessions need pg_hint_plan loaded, and pg_hint_plan.enable_hint_table = on.
CREATE EXTENSION IF NOT EXISTS pg_hint_plan;
DO {quote}
DECLARE
  wanted hint_plan.hints.{column}%TYPE;
BEGIN
{body}
END
{quote};
"""
# The table has no column for an author, so a hint ends with a checksum, in a setting that does
# nothing. A row that someone has edited is theirs.
_SIGNATURE = " Set(lit_rl.signature s{})"
_SUM_LENGTH = 8
_SIGNED = f"left(hints, -{len(_SIGNATURE.format('0' * _SUM_LENGTH))})"
_IS_OURS = (
    f"hints = {_SIGNED} || format('{_SIGNATURE.format('%s')}',\n"
    f"    left(encode(sha256(convert_to({_SIGNED}, 'UTF8')), 'hex'), {_SUM_LENGTH}))"
)
_DELETE = """\
DELETE FROM hint_plan.hints WHERE application_name = '' AND {column} = ANY ({keys})
  AND ({is_ours});
"""
_INSERT = """\
FOREACH wanted IN ARRAY {keys} LOOP
  BEGIN
    INSERT INTO hint_plan.hints ({column}, application_name, hints) VALUES (wanted, '', {hint});
  EXCEPTION
    WHEN unique_violation THEN
      RAISE WARNING '%: left out: a row that is not lit_rl''s is kept, with the id %', {name},
        (SELECT id FROM hint_plan.hints WHERE application_name = '' AND {column} = wanted);
    WHEN program_limit_exceeded THEN
      RAISE WARNING '%: left out: {too_long}', {name};
  END;
END LOOP;
"""
_UNLESS_HIDDEN = """\
IF EXISTS (SELECT FROM unnest(ARRAY[{relations}]::text[]) AS name JOIN pg_class
  ON oid = to_regclass(name) WHERE relkind = 'v' OR relrowsecurity)
  OR EXISTS (SELECT FROM pg_proc p WHERE proname = ANY (ARRAY[{functions}]::name[])
    AND {is_interpreted}) THEN
  RAISE WARNING '%: left out: a view, policy or function in it was not checked; run `fit` again',
    {name};
ELSE
{insert}END IF;
"""
TOO_LONG = "its statement is too long for the index of the hint table"


@dataclass(frozen=True)
class HintRows:
    """One template's rows."""

    title: str
    keys: list[str] | list[int]
    hint: str | None  # or None, to take them out
    unsigned: str | None = None  # the hint that release 0.2 wrote, with no signature
    unchecked: Statement | None = None  # whose names must hide no statement of their own


def written(column: str, templates: list[HintRows]) -> str:
    """Write the script, for a table whose key is this column."""
    body = "\n".join(f"-- {_ascii(one.title)}\n{_changes(column, one)}" for one in templates)
    return _SCRIPT.format(column=column, body=body, quote=f"$lit_rl_{digest(body)}$")


def _changes(column: str, rows: HintRows) -> str:
    if not rows.keys:
        return ""
    listed = ",\n  ".join(_literal(key) if isinstance(key, str) else str(key) for key in rows.keys)
    parts = {"column": column, "keys": f"ARRAY[{listed}]", "name": _literal(_ascii(rows.title))}
    is_ours = _IS_OURS + (f"\n    OR hints = {_literal(rows.unsigned)}" if rows.unsigned else "")
    delete = _DELETE.format(is_ours=is_ours, **parts)
    if rows.hint is None:
        return delete
    checksum = hashlib.sha256(rows.hint.encode()).hexdigest()[:_SUM_LENGTH]
    hint = _literal(rows.hint + _SIGNATURE.format(checksum))
    insert = _INSERT.format(hint=hint, too_long=TOO_LONG, **parts)
    if rows.unchecked:
        parts["relations"] = ", ".join(map(_literal, sorted(rows.unchecked.tables)))
        parts["functions"] = ", ".join(map(_literal, sorted(rows.unchecked.functions)))
        insert = indent(insert, "  ")
        insert = _UNLESS_HIDDEN.format(insert=insert, is_interpreted=IS_INTERPRETED, **parts)
    return delete + insert


def _ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def _literal(text: str) -> str:
    """Write a string on one line, to mean the same whatever the session's settings are."""
    if not text.isascii():
        return f"convert_from(decode('{text.encode().hex()}', 'hex'), 'UTF8')"
    for character, escaped in ("\\", "\\\\"), ("'", "''"), ("\r", "\\r"), ("\n", "\\n"), ("\0", ""):
        text = text.replace(character, escaped)
    return f"E'{text}'"
