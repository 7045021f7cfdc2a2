"""Random queries on the shop."""

import ast
import re
from decimal import Decimal

from hypothesis import strategies as st

NUMBERS = {
    "a": ["k", "v", "id"],
    "b": ["k", "j", "w"],
    "public.c": ["k", "j", "x"],
    'other."Odd Name"': ["k", '"K"'],
    "parted": ["k", "p"],
}
OPAQUE = {"plain": ["k", "vw"], "(SELECT k, count(*) AS n FROM b GROUP BY k)": ["k", "n"]}
CONDITIONS = [
    *["{0} = {1}"] * 3,
    *("{0} = 2", "{0} IN (1)", "{0} IN (1, 2, 4)", "{0} BETWEEN 1 AND 4", "{0} IS NOT NULL"),
    *("{0} < {1}", "({0} = 1 OR {1} > 2)", "{0} + {1} <> {2}", "NOT ({0} = 3 AND {1} = 2)"),
    *("{0}::text LIKE '%1%'", "coalesce({0}, 0) = {1}", "{0} IS NOT DISTINCT FROM {1}"),
    *("{0} - ({1} - 1) > -2", "({0} IS NULL OR {0} > 1)", "{0} = '3'", "1 = 1"),
    *("{0} IN (SELECT p FROM parted)", "NOT EXISTS (SELECT FROM a WHERE id = {0} + {1})"),
]
CAN_RAISE = ["6 / {0} > 1", "{0} % ({1} - 1) = 0", "ln({0}) >= 0", "nullif({0}::text, '1')::bool"]
CAN_RAISE += ["{0}::text || '%%' <> '1%'"]
BY_ORDER = [
    "SELECT ARRAY(SELECT {key} {body})",
    "SELECT ARRAY(SELECT {key} {body} ORDER BY 1)",
    "SELECT glue({key}::text), json_object_agg(coalesce({key}, 0), {value})::text {body}",
    "SELECT glue({key}::text ORDER BY {key}), '%%' {body}",
    "SELECT DISTINCT ON ({key}) {key}, {value} {body} ORDER BY {key}",
    "SELECT {key}, lag({value}) OVER (), count(*) OVER (PARTITION BY {key}) {body}",
    "SELECT {key}, {value} {body} LIMIT 2",
]
ODD = [None, -1, 2.0, Decimal("1.00"), "4"]


@st.composite
def queries(draw, more_conditions=(), more_shapes=()):
    known = NUMBERS | (OPAQUE if draw(st.integers(0, 3)) == 0 else {})
    tables = draw(st.lists(st.sampled_from(list(known)), min_size=3, max_size=5))

    def column(first, last):
        number = draw(st.integers(first, last))
        return f"t{number}.{draw(st.sampled_from(known[tables[number]]))}"

    def condition(first, last):
        form = draw(st.sampled_from([*CONDITIONS, *more_conditions]))
        return form.format(*(column(first, last) for _ in range(3)))

    text, where, first = f"{tables[0]} t0", [], 0
    for n, table in enumerate(tables[1:], 1):
        how = draw(st.sampled_from([",", ",", "JOIN", "JOIN", "USING", "LEFT", "RIGHT", "FULL"]))
        how = "JOIN" if how in ("LEFT", "RIGHT", "FULL") and n < 3 else how
        if how == ",":
            text, first = f"{text}, {table} t{n}", n
            equality = f"{column(0, n - 1)} = {column(n, n)}"
            if draw(st.integers(0, 9)) > 0:
                where.append(equality)
        elif how == "USING":
            text += f" JOIN {table} t{n} USING (k)"
        else:
            on = f"{column(first, n - 1)} = {column(n, n)}"
            on += f" AND {condition(first, n)}" if draw(st.booleans()) else ""
            text += f" {how.removesuffix('JOIN')} JOIN {table} t{n} ON {on}"
    last = len(tables) - 1
    where += [condition(0, last) for _ in range(draw(st.integers(0, 2)))]
    body = f"FROM {text} WHERE {' AND '.join(where) or 'true'}"
    key, value = column(0, last), column(0, last)
    shapes = [
        f"SELECT * {body}",
        f"SELECT t1.*, {value} {body}",
        f"SELECT {key}, sum({value}) {body} GROUP BY {key} HAVING count(*) > 1",
        f"SELECT DISTINCT {key} AS k, {value} AS v {body} ORDER BY k, v DESC LIMIT 7",
        f"WITH inside AS (SELECT {key} AS z {body}) SELECT z, count(*) FROM inside GROUP BY z",
    ]
    others = [shape.format(key=key, value=value, body=body) for shape in more_shapes]
    return draw(st.sampled_from(shapes * 2 + others))


@st.composite
def calls(draw):
    """A statement with parameters, and with expressions that can raise or depend on order."""
    sql = draw(queries(CAN_RAISE, BY_ORDER)).replace("%", "%%")
    style, values = draw(st.sampled_from(["none", "unused", "named", "positional"])), []

    def placeholder(found):
        if style in ("none", "unused") or draw(st.booleans()):
            return found[0]
        value = ast.literal_eval(found[0])
        values.append(value if isinstance(value, tuple) else draw(st.sampled_from([value, *ODD])))
        return "%s" if style == "positional" else f"%(p{len(values)})s"

    sql = re.sub(r"\(1, 2, 4\)|(?<=[=>] )(-?\d|'3')|(?<=BETWEEN )1", placeholder, sql)
    if style == "positional" or style == "none":
        return (sql, values) if values else (sql.replace("%%", "%"), None)
    return sql, {f"p{n}": value for n, value in enumerate(values, 1)} | {"unused": 1}
