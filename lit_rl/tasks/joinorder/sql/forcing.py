"""Writing a query so that PostgreSQL runs a chosen plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lit_rl.tasks.joinorder.sql.query import (
    Block,
    ForcingMode,
    Key,
    Move,
    Moves,
    Operator,
    Predicate,
    Query,
    Scan,
)
from lit_rl.tasks.joinorder.sql.statement import quote

# JIT is off because a switched-off operator that is used anyway costs 1e10, above any threshold.
_ORDER = {"join_collapse_limit": "1", "from_collapse_limit": "1", "jit": "off"}
# Hashing is all that is left, except where LATERAL or the lack of a key demands a loop.
_OPERATORS = {"enable_nestloop": "off", "enable_mergejoin": "off", "enable_hashjoin": "on"}
JOIN_HINTS = {Operator.HASH: "HashJoin", Operator.LOOP: "NestLoop", Operator.MERGE: "MergeJoin"}
# IndexOnlyScan allows a plain index scan too, where IndexScan would forbid the cheaper kind.
_SCAN_HINTS = {Scan.SEQUENTIAL: "SeqScan", Scan.INDEX: "IndexOnlyScan"}
# From version 18, PostgreSQL may drop one side of a table's join to itself: another plan would run.
KEEP_SELF_JOINS = {"enable_self_join_elimination": "off"}
SETTING_NAMES = frozenset(_ORDER | _OPERATORS | KEEP_SELF_JOINS)
LOAD_HINTS = (
    "DO $$BEGIN IF current_setting('pg_hint_plan.enable_hint', true) IS NULL "
    "THEN LOAD 'pg_hint_plan'; END IF; END$$"
)


@dataclass(frozen=True)
class Forced:
    """A statement, with what must hold while it is planned."""

    text: str
    settings: Mapping[str, str] = field(default_factory=dict)
    hint: str = ""  # pg_hint_plan takes one in a message, and before 1.7 only at its head

    def for_transaction(self, command: str = "") -> str:
        """Write one message. Its settings last until the transaction ends."""
        return f"{self.hint}{self.prologue()}{command}{self.text}"

    def prologue(self) -> str:
        """Write the statements that must precede it in its transaction."""
        return self.loading() + set_locally(self.settings)

    def loading(self) -> str:
        """Write what must run for its hint to be read."""
        return f"{LOAD_HINTS};\n" if self.hint else ""


def set_locally(settings: Mapping[str, str]) -> str:
    """Write statements whose effect ends with the transaction. The settings are never a user's."""
    return "".join(f"SET LOCAL {name} = '{value}'; " for name, value in settings.items())


def force(query: Query, plan: Sequence[Moves], mode: ForcingMode) -> Forced:
    """Write a query with a plan for each of its blocks."""
    text = query.skeleton
    for block, moves in reversed(list(zip(query.blocks, plan, strict=True))):
        text = text.replace(block.marker, _join_tree(block, moves))
    settings = _ORDER | (KEEP_SELF_JOINS if query.may_lose_self_join else {})
    if mode == "hints":
        # Leading alone would have PostgreSQL cost every other order first, so explicit JOIN syntax
        # is used too. Leading then no longer fixes a join's sides, and loops still need LATERAL.
        return Forced(text, settings, _hint(query.blocks[0], plan[0]))
    return Forced(text, settings | (_OPERATORS if mode == "rewrite" else {}))


def members(block: Block, moves: Moves) -> list[list[int]]:
    """Return the relations under each node, from left to right."""
    found = [[number] for number in range(len(block.relations))]
    for move in moves:
        found.append(found[move.left] + found[move.right])
    return found


def _join_tree(block: Block, moves: Moves) -> str:
    texts, under = [relation.source for relation in block.relations], members(block, moves)
    semi_joins = block.semi_joins
    if block.semi_joins_first:
        semi_joins = [one for one in semi_joins if len(one.relations) > 1]
        for number, (needs, text) in enumerate(block.semi_joins):
            if len(needs) == 1:
                # PostgreSQL puts a semi-join above the join whose ON holds it. This one is free.
                nothing = f"(SELECT) AS lit_rl_{number}"
                texts[min(needs)] = f"({texts[min(needs)]} JOIN {nothing} ON {text})"
    else:
        semi_joins = [Predicate(frozenset(under[-1]), text) for _, text in semi_joins]
    for move in moves:
        left, right = under[move.left], under[move.right]
        keys = _equalities(block, block.keys, left, right)
        others = _predicates(block.predicates + semi_joins, {*left}, {*right})
        if len(left) == 1:
            others += block.relations[left[0]].filters
        inner = texts[move.right] if len(right) == 1 else f"({texts[move.right]})"
        filters = _equalities(block, block.spread_keys, left, right)
        filters += block.relations[right[0]].filters if len(right) == 1 else []
        if move.operator == Operator.LOOP and keys and len(right) == 1:
            inner = _lateral(block, move, keys + filters)
        else:
            others = keys + others + filters
        join = f"JOIN {inner} ON {' AND '.join(others)}" if others else f"CROSS JOIN {inner}"
        texts.append(f"{texts[move.left]}\n  {join}")
    return texts[-1]


def _lateral(block: Block, move: Move, conditions: list[str]) -> str:
    """OFFSET keeps the subquery from being flattened, so it must run once for each outer row."""
    relation = block.relations[move.right]
    # Once a column is dropped, its bare name could find an outer relation's, and hide the error.
    # A key's cannot, since a condition names it too.
    keys, alias = {key.columns.get(move.right) for key in block.keys}, quote(relation.alias)
    named = (
        quote(n) if n in keys else f"{alias}.{quote(n)}" for n in sorted(relation.outputs or ())
    )
    columns = "*" if relation.outputs is None else ", ".join(named)
    where = " AND ".join(conditions)
    select = f"SELECT {columns} FROM {relation.source} WHERE {where} OFFSET 0"
    return f"LATERAL ({select}) AS {alias}"


def _equalities(block: Block, keys: list[Key], left: list[int], right: list[int]) -> list[str]:
    """Each side's columns of a key are equal already, so one comparison joins them all."""
    equalities = []
    for key in keys:
        firsts = [next((n for n in side if n in key.columns), None) for side in (right, left)]
        columns = [
            f"{quote(block.relations[n].alias)}.{quote(key.columns[n])}"
            for n in firsts
            if n is not None
        ]
        if key.is_implied and len(columns) == 2:
            equalities.append(" = ".join(columns))
    return equalities


def _predicates(predicates: list[Predicate], left: set[int], right: set[int]) -> list[str]:
    return [
        text
        for needs, text in predicates
        if text and needs <= left | right and not (needs <= left or needs <= right)
    ]


def _hint(block: Block, moves: Moves) -> str:
    aliases = [quote(relation.alias) for relation in block.relations]
    trees, hints, under = list(aliases), [], members(block, moves)
    for node, move in enumerate(moves, len(aliases)):
        trees.append(f"({trees[move.left]} {trees[move.right]})")
        hints.append(f"{JOIN_HINTS[move.operator]}({' '.join(aliases[n] for n in under[node])})")
        if move.scan != Scan.ANY:
            hints.append(f"{_SCAN_HINTS[move.scan]}({aliases[move.right]})")
    return f"/*+ Leading({trees[-1]}) {' '.join(hints)} */\n"
