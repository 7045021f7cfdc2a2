"""Asking EXPLAIN, and finding a chosen plan's joins in its answer."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lit_rl.tasks.joinorder.sql.forcing import Forced
from lit_rl.tasks.joinorder.sql.query import Block, Moves, Operator, Query, Relation, Scan

Node = dict[str, Any]
Depth = Literal["estimate", "total", "each_node"]  # what is timed, if it runs at all
_OPTIONS = {"estimate": "SUMMARY", "total": "ANALYZE, TIMING OFF", "each_node": "ANALYZE"}
_JOINS = {"Hash Join": Operator.HASH, "Nested Loop": Operator.LOOP, "Merge Join": Operator.MERGE}
_PENALTY = 1e10  # before version 18, on each node of a kind that is switched off


class JoinStep(NamedTuple):
    """A join in PostgreSQL's own plan. Each side is a bit for each relation."""

    outer: int
    inner: int
    operator: int


@dataclass(frozen=True)
class Explained:
    """One answer. `execution_ms` is None if the statement was only planned."""

    root: Node
    planning_ms: float
    execution_ms: float | None
    forced: Forced
    jit: dict[str, bool] | None = None  # what is compiled, if anything

    @property
    def shape(self) -> str:
        """Equal for two estimates of one statement if the same work would be done."""
        ignored = ("Startup Cost", "Total Cost", "Disabled")
        nodes = [
            {key: len(v) if key == "Plans" else v for key, v in node.items() if key not in ignored}
            for node in _nodes(self.root)
        ]
        return repr((nodes, self.jit))

    @property
    def cost(self) -> float:
        return self._cost(self.root)

    @property
    def is_parallel(self) -> bool:
        return any("Workers Planned" in node for node in _nodes(self.root))

    def finds_rows(self, tables: Collection[str] = ()) -> bool:
        """Whether an executed statement's result rests on any row, as a count of 0 does not.

        Args:
            tables: If it scans any of these, one of them must have given a row too.
        """
        nodes = list(_nodes(self.root))
        named = {node["Subplan Name"]: node for node in nodes if "Subplan Name" in node}

        def finds(node: Node) -> bool:
            if not node["Actual Rows"]:
                return False
            if node["Node Type"] == "CTE Scan":
                return finds(named[f"CTE {node['CTE Name']}"])
            if node["Node Type"].endswith("Scan") and node["Node Type"] != "Subquery Scan":
                return True
            # One with no input, as for min or EXISTS, has its result from its subplans.
            return any(map(finds, _inputs(node) or node.get("Plans", ())))

        counts = [node["Actual Rows"] for node in nodes if node.get("Relation Name") in tables]
        return finds(self.root) and (not counts or any(counts))

    def added_costs(self, query: Query, plan: Sequence[Moves]) -> list[list[float]] | None:
        """Return what each join added to its inputs' joins, or None if another plan ran.

        The unit is the millisecond if each node was timed, and otherwise PostgreSQL's own.
        """
        _note_processes(self.root, 1)
        added = []
        for block, moves in zip(query.blocks, plan, strict=True):
            top = len(block.relations) + len(moves) - 1
            if not self.forced.hint:  # scans are then PostgreSQL's choice
                moves = tuple(move._replace(scan=Scan.ANY) for move in moves)
            attempts = (_match(n, top, block, moves) for n in _nodes(self.root) if _is_join(n))
            if (nodes := next(filter(None, attempts), None)) is None:
                return None
            total = {number: self._total(node) for number, node in nodes.items()}
            if len(plan) == 1:  # the top join answers for all above it, such as starting workers
                total[top] = max(total[top], self._total(self.root))
            added.append(
                [
                    max(total[number] - total.get(move.left, 0) - total.get(move.right, 0), 0)
                    for number, move in enumerate(moves, len(block.relations))
                ]
            )
        return added

    def join_steps(self, block: Block) -> list[JoinStep]:
        """Return the order of a block's joins, or nothing if its relations cannot be told apart."""
        bits = {relation.alias: 1 << number for number, relation in enumerate(block.relations)}
        found: list[JoinStep] = []

        def under(node: Node) -> int:
            sides = [under(child) for child in node.get("Plans", ())]
            sides = [s for s, c in zip(sides, node.get("Plans", ()), strict=True) if _is_input(c)]
            if _is_join(node) and all(sides) and not sides[0] & sides[1]:
                found.append(JoinStep(sides[0], sides[1], int(_JOINS[node["Node Type"]])))
            alias = node.get("Alias", "")
            bit = bits.get(alias) or bits.get(re.sub(r"(_\d+)+$", "", alias))
            return bit or sum({1 << n for side in sides for n in range(len(bits)) if side >> n & 1})

        under(self.root)
        return found if len(found) == len(bits) - 1 else []

    def _cost(self, node: Node) -> float:
        return node["Total Cost"] % _PENALTY if self.forced.settings else node["Total Cost"]

    def _total(self, node: Node) -> float:
        if "Actual Total Time" not in node:
            return self._cost(node)
        return node["Actual Total Time"] * node["Actual Loops"] / node["processes"]


def explain(cursor: Any, forced: Forced, depth: Depth) -> Explained:
    """Plan a statement, and run it unless an estimate is wanted. No rows are sent back."""
    cursor.execute(forced.for_transaction(f"EXPLAIN ({_OPTIONS[depth]}, FORMAT JSON) "))
    answer = cursor.fetchone()[0][0]
    times = answer["Planning Time"], answer.get("Execution Time")
    return Explained(answer["Plan"], *times, forced, answer.get("JIT", {}).get("Options"))


def explain_prepared(cursor: Any, forced: Forced, depth: Depth) -> Explained:
    """Prepare a statement with its constants, have it planned, and then explain a later run."""
    cursor.execute(f"{forced.prologue()}PREPARE lit_rl AS {forced.text}\n; SAVEPOINT prepared")
    try:
        cursor.execute("EXPLAIN EXECUTE lit_rl")
        return explain(cursor, Forced("EXECUTE lit_rl", forced.settings), depth)
    finally:
        if not cursor.connection.closed:  # a prepared statement outlives its transaction
            cursor.execute("ROLLBACK TO prepared; DEALLOCATE lit_rl")


def outline(explained: Explained) -> list[str]:
    """Draw a plan's tree, one line for each node."""

    def lines(node: Node, depth: int) -> Iterator[str]:
        name = node["Node Type"] + (f" {node['Alias']}" if "Alias" in node else "")
        # Neither says more than its only child does.
        if is_shown := node["Node Type"] not in ("Hash", "Subquery Scan"):
            yield f"{' ' * depth}{name} ({node['Plan Rows']:.0f} rows)"
        for child in node.get("Plans", ()):
            yield from lines(child, depth + is_shown)

    head = f"cost {explained.cost:,.0f}, planned in {explained.planning_ms:.1f} ms"
    return [head, *lines(explained.root, 0)]


def _match(node: Node, number: int, block: Block, moves: Moves) -> dict[int, Node] | None:
    """Return the plan's node for each join at or under node `number`, if they are as asked."""
    found = _match_here(node, number, block, moves)
    if found is None and block.semi_joins and block.semi_joins_first:  # one may lie above it
        attempts = (_match(child, number, block, moves) for child in _inputs(node))
        return next((one for one in attempts if one is not None), None)
    return found


def _match_here(node: Node, number: int, block: Block, moves: Moves) -> dict[int, Node] | None:
    if number < len(block.relations):
        return {} if _scans(node, block.relations[number]) else None
    while not _is_join(node) and len(_inputs(node)) == 1:
        (node,) = _inputs(node)
    move = moves[number - len(block.relations)]
    if not _is_join(node) or move.operator not in (Operator.ANY, _JOINS[node["Node Type"]]):
        return None
    outer, inner = _inputs(node)
    for left, right in ((outer, inner), (inner, outer)):  # only LATERAL forces the sides
        if (under_right := _match(right, move.right, block, moves)) is None:
            continue
        is_sequential = any(n["Node Type"] == "Seq Scan" for n in _nodes(right))
        if move.scan != Scan.ANY and is_sequential != (move.scan == Scan.SEQUENTIAL):
            continue
        if (under_left := _match(left, move.left, block, moves)) is not None:
            return {number: node, **under_left, **under_right}
    return None


def _scans(node: Node, relation: Relation) -> bool:
    if relation.table is None or not relation.table.is_plain:
        return True  # a view or subquery may turn into anything
    if _is_join(node):
        return False
    if "Relation Name" in node:  # EXPLAIN numbers a name that it meets twice, and partitions
        return bool(re.fullmatch(rf"{re.escape(relation.alias)}(_\d+)*", node["Alias"]))
    return all(_scans(child, relation) for child in _inputs(node))


def _note_processes(node: Node, processes: int) -> None:
    """Under a Gather, loops are summed over processes that ran side by side."""
    node["processes"] = processes
    for child in node.get("Plans", ()):
        _note_processes(child, processes + node.get("Workers Launched", 0))


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.get("Plans", ()):
        yield from _nodes(child)


def _is_join(node: Node) -> bool:
    return node["Node Type"] in _JOINS


def _is_input(node: Node) -> bool:
    return node["Parent Relationship"] not in ("InitPlan", "SubPlan")


def _inputs(node: Node) -> list[Node]:
    return [child for child in node.get("Plans", ()) if _is_input(child)]
