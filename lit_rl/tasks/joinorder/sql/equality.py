"""What `=` implies between values of PostgreSQL's types."""

from lit_rl.tasks.joinorder.sql.names import Column

# Within one family, equality is transitive and can be hashed. Across them it may round or pad.
_FAMILIES = {"smallint": "integer", "bigint": "integer", "character varying": "text"} | {
    name: name
    for name in (
        *("integer", "text", "character", "numeric", "double precision", "real", "boolean"),
        *("date", "timestamp without time zone", "timestamp with time zone", "uuid", "bytea"),
    )
}
FLOATS = ("real", "double precision")
_EXACT_WITH_MODIFIER = ("numeric", "character")


def is_transitive(left: str | None, right: str | None) -> bool:
    """Whether two types are compared as each is with itself."""
    family = _FAMILIES.get(left or "")
    return family is not None and family == _FAMILIES.get(right or "")


def is_known(kind: str | None) -> bool:
    """Whether anything is inferred from a type."""
    return kind in _FAMILIES


def is_always_exact(kind: str | None) -> bool:
    """Whether a type `is_exact`, whatever its modifier."""
    return is_known(kind) and kind not in (*FLOATS, *_EXACT_WITH_MODIFIER)


def is_exact(column: Column) -> bool:
    """Whether equal values look the same. 1.5 and 1.50 do not, nor 0 and -0, nor citext's."""
    if column.type in _EXACT_WITH_MODIFIER:
        return column.modifier >= 0
    return is_always_exact(column.type)
