"""Finding the functions that plan statements of their own while a statement runs.

Those are planned under the forced settings too, and PL/pgSQL, like SQL from PostgreSQL 18, keeps
their plans for the rest of the session. Nor can their results be checked for ties.
"""

from typing import Any

from pglast import ast

from lit_rl.tasks.joinorder.sql.query import Refused
from lit_rl.tasks.joinorder.sql.statement import Statement, parse, walk

# A user's function, not of the languages `internal` and `c`. All built-in ids are lower.
IS_INTERPRETED = "p.oid >= 16384 AND p.prolang NOT IN (12, 13)"
# The catalogue says what a view, a policy or an operator uses. A statement has only names, so it is
# taken to use each function of its name, and each operator and cast that its types allow.
# A domain's checks run on a cast to it, and not when a column is read.
_REACHED = f"""
WITH RECURSIVE operators AS (
  SELECT oid, oprname, oprleft, oprright FROM pg_operator
  WHERE oid >= 16384 AND oprname = ANY (%(operators)s::name[])
), casts AS (
  SELECT c.oid, castsource, casttarget FROM pg_cast c JOIN pg_type t ON t.oid = casttarget
  WHERE c.oid >= 16384 AND (castcontext <> 'e' OR typname = ANY (%(types)s::name[]))
), reached (class, id, is_cast_to) AS (
  SELECT 'pg_class'::regclass::oid, unnest(%(relations)s::oid[]), false
  UNION SELECT tableoid, oid, true FROM pg_type WHERE typname = ANY (%(types)s::name[])
  UNION SELECT tableoid, oid, true FROM pg_proc WHERE proname = ANY (%(functions)s::name[])
  UNION SELECT tableoid, oid, true FROM pg_proc WHERE proname = ANY (%(fields)s::name[])
    AND (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = proargtypes[0])
  UNION SELECT 'pg_cast'::regclass, oid, true FROM casts
    WHERE greatest(castsource, casttarget) < 16384
  UNION SELECT 'pg_operator'::regclass, oid, true FROM operators o
    WHERE greatest(oprleft, oprright) < 16384
    OR NOT EXISTS (SELECT FROM pg_operator WHERE oprname = o.oprname AND oid < 16384)
  UNION SELECT used.*, CASE WHEN class = 'pg_type'::regclass THEN is_cast_to
    ELSE class <> 'pg_class'::regclass END
  FROM reached, LATERAL (
    SELECT refclassid, refobjid FROM pg_depend WHERE classid = class AND objid = id
    UNION ALL SELECT part.* FROM pg_class c, LATERAL (
      SELECT 'pg_type'::regclass::oid, reltype
      UNION ALL SELECT tableoid, oid FROM pg_rewrite
        WHERE ev_class = id AND ev_type = '1' AND relkind = 'v'
      UNION ALL SELECT tableoid, oid FROM pg_policy
        WHERE polrelid = id AND polcmd IN ('r', '*') AND relrowsecurity
    ) AS part WHERE class = 'pg_class'::regclass AND c.oid = id
    UNION ALL SELECT * FROM (
      SELECT tableoid, oid FROM pg_constraint WHERE contypid = id AND is_cast_to
      UNION ALL SELECT tableoid, oid FROM pg_amproc WHERE oid >= 16384 AND amproclefttype = id
      UNION ALL SELECT 'pg_cast'::regclass, oid FROM casts WHERE id IN (castsource, casttarget)
      UNION ALL SELECT 'pg_operator'::regclass, oid FROM operators WHERE id IN (oprleft, oprright)
    ) AS part WHERE class = 'pg_type'::regclass
  ) AS used WHERE id >= 16384
)
SELECT p.oid, proname::text, (SELECT lanname = 'sql' FROM pg_language WHERE oid = prolang), prosrc,
  EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid
    AND refclassid = 'pg_class'::regclass)
FROM pg_proc p WHERE {IS_INTERPRETED}
  AND p.oid = ANY (ARRAY(SELECT id FROM reached WHERE class = 'pg_proc'::regclass))
ORDER BY 2
"""
_IMPLIED = ("=", "<>", "<", "<=", ">", ">=")  # by USING, IN, BETWEEN, CASE and the like


def planning_function(cursor: Any, statement: Statement, relations: list[int]) -> str | None:
    """Name a function that may plan, and that a statement could call, however indirectly.

    Args:
        relations: The ids of those that it reads.
    """
    statements, seen = [statement], set()
    while statements:
        cursor.execute(_REACHED, _names_in(statements) | {"relations": relations})
        statements = []
        for oid, name, is_sql, source, reads_tables in cursor.fetchall():
            if reads_tables or not is_sql:
                return name
            if source and oid not in seen:  # a body that is not a string is in the catalogue
                seen.add(oid)
                try:
                    statements.append(body := parse(source, with_parameters=True))
                except Refused:
                    return name
                if body.tables:
                    return name
    return None


def _names_in(statements: list[Statement]) -> dict[str, list[Any]]:
    operators, types, fields = set(_IMPLIED), set(), set()
    for node in walk(tuple(one.tree for one in statements)):
        match node:
            case ast.A_Expr(name=(*_, last)) | ast.SubLink(operName=(*_, last)):
                operators.add(last.sval)
            case ast.SortBy(useOp=(*_, last)):
                operators.add(last.sval)
            case ast.TypeName(names=(*_, last)):
                types.add(last.sval)
            case ast.ColumnRef(fields=(_, *parts)) | ast.A_Indirection(indirection=parts):
                fields |= {part.sval for part in parts if isinstance(part, ast.String)}  # as `f(t)`
    functions = {name for one in statements for name in one.functions}
    found = {"operators": operators, "functions": functions, "fields": fields}
    found["types"] = types | functions  # a cast may be written as a call
    return {kind: sorted(names) for kind, names in found.items()}
