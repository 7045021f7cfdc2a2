"""What pg_hint_plan needs to find a template and force its plan. `serving/hints.py` exports it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg2
from pglast.parser import parse_sql_json

from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.db.explain import Explained
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe
from lit_rl.tasks.joinorder.sql.forcing import JOIN_HINTS
from lit_rl.tasks.joinorder.sql.query import MOST_RELATIONS, Operator, Unchanged
from lit_rl.tasks.joinorder.sql.statement import quote
from lit_rl.tasks.joinorder.sql.text import tokens
from lit_rl.tasks.joinorder.training.workload import Entry

_BY_QUERY_ID = 170000  # the server's version from which the hint table is keyed so
# Leading only holds among relations that one exhaustive search sees together.
_ONE_SEARCH = {"geqo": "off", "jit": "off"} | dict.fromkeys(
    ("join_collapse_limit", "from_collapse_limit"), str(MOST_RELATIONS)
)


def describe(
    subject: Subject, recipe: Recipe, explained: Explained, entries: Sequence[Entry]
) -> dict[str, Any]:
    """Return a template's keys, and its hint or the reason why it can have none."""
    texts = set()
    for entry in entries:  # a file does not show whether a client would send the semicolon
        spellings = [entry.sent] if entry.sent else [entry.sql, f"{entry.sql};"]
        texts.update(map(normalised, spellings))
    found = {"recipe": str(recipe), "texts": sorted(texts), "query_ids": _ids(subject, entries)}
    try:
        return found | {"hint": _hint(subject, recipe, explained), "reason": None}
    except Unchanged as reason:
        return found | {"hint": None, "reason": str(reason)}


def normalised(sql: str) -> str:
    """Write `?` for each constant, as pg_hint_plan does up to PostgreSQL 16."""
    raw = sql.encode()  # the parser's locations count bytes
    starts = {len(raw[:at].decode()) for at in _locations(json.loads(parse_sql_json(sql)))}
    pieces, done, found = [], 0, tokens(sql)
    for at, token in enumerate(found):
        if token.start in starts:
            last = found[at + 1] if token.name == "ASCII_45" else token  # a minus sign
            pieces += [sql[done : token.start], "?"]
            done = last.end + 1
    return "".join([*pieces, sql[done:]])


def _locations(tree: Any) -> Iterator[int]:
    """A type's modifiers, and a column's number in ORDER BY or the like, are no constants."""
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), list):
            stack += node
        elif isinstance(node, dict):
            if node.get("A_Const", {}).get("location", -1) >= 0:
                yield node["A_Const"]["location"]
            for key, child in node.items():
                if key in ("groupClause", "sortClause", "distinctClause"):
                    keys = (one.get("SortBy", {}).get("node", one) for one in child)
                    stack += [one for one in keys if "A_Const" not in one]
                elif key != "typmods":
                    stack.append(child)


def _ids(subject: Subject, entries: Sequence[Entry]) -> list[int]:
    """A client's `$1` and a constant give different ids, so each is explained as it was sent."""

    def ask(cursor: Any) -> list[int]:
        if cursor.connection.server_version < _BY_QUERY_ID:
            return []
        cursor.execute("SELECT current_setting('compute_query_id') <> 'off'")
        if not cursor.fetchone()[0]:
            return []
        found = set()
        for sent in {normalised(e.sent or e.sql): e.sent or e.sql for e in entries}.values():
            is_bound = any(token.name == "PARAM" for token in tokens(sent))
            cursor.execute(f"EXPLAIN (VERBOSE, GENERIC_PLAN {is_bound}, FORMAT JSON) {sent}")
            found.add(cursor.fetchone()[0][0].get("Query Identifier"))
        return sorted(found - {None})

    try:
        return subject.session.with_retry(ask)
    except psycopg2.Error:  # a parameter's type may not follow from the text
        return []


def _hint(subject: Subject, recipe: Recipe, explained: Explained) -> str:
    """Hints cannot rewrite, so they name the sides and methods of the plan that was approved."""
    hints, settings = [], recipe.settings
    if recipe.joins:
        assert subject.query is not None
        block, *others = subject.query.blocks
        words = subject.template.words
        is_alone = words.count("select") == 1 and not {"left", "right", "full"} & {*words}
        is_plain = all(relation.table and relation.table.is_plain for relation in block.relations)
        steps = explained.join_steps(block)
        if others or not (is_alone and is_plain and steps):
            raise Unchanged("its joins lie beside a subquery, a view or an outer join")
        aliases = [quote(relation.alias) for relation in block.relations]
        trees = {1 << number: alias for number, alias in enumerate(aliases)}
        for outer, inner, operator in steps:
            trees[outer | inner] = f"({trees[outer]} {trees[inner]})"
            under = (alias for n, alias in enumerate(aliases) if (outer | inner) >> n & 1)
            hints.append(f"{JOIN_HINTS[Operator(operator)]}({' '.join(under)})")
        hints.insert(0, f"Leading({trees[(1 << len(aliases)) - 1]})")
        settings = settings | _ONE_SEARCH
    return " ".join(hints + [f"Set({name} {value})" for name, value in settings.items()])
