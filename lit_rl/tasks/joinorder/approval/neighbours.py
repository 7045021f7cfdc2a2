"""The join trees that differ from a given one in the place or the method of one relation."""

from collections.abc import Iterator

from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.sql.query import Moves, Operator

Tree = int | tuple["Tree", Operator, "Tree"]  # a relation, or a join


def neighbours(start: Forest, moves: Moves) -> list[Moves]:
    """Return those that the policy could have built too, the cheapest by estimate first."""
    nodes: list[Tree] = list(range(start.size))
    for move in moves:
        nodes.append((nodes[move.left], move.operator, nodes[move.right]))
    operators = (Operator.ANY,) if start.mode == "order" else (Operator.LOOP, Operator.HASH)
    trees = (
        tree
        for relation in range(start.size)
        for operator in operators
        for tree in _with(_without(nodes[-1], relation), operator, relation)
    )
    built = (_built(start, tree) for tree in dict.fromkeys(trees))
    found = {forest.trees(): forest for forest, _ in filter(None, built)}
    if own := _built(start, nodes[-1]):
        found.pop(own[0].trees(), None)
    return [forest.moves for forest in sorted(found.values(), key=lambda one: sum(one.work))]


def _without(tree: Tree, relation: int) -> Tree:
    if isinstance(tree, int):
        return tree
    left, operator, right = tree
    if relation in (left, right):
        return right if left == relation else left
    return _without(left, relation), operator, _without(right, relation)


def _with(tree: Tree, operator: Operator, relation: int) -> Iterator[Tree]:
    yield tree, operator, relation
    if isinstance(tree, int):
        yield relation, operator, tree
        return
    left, own, right = tree
    yield from ((one, own, right) for one in _with(left, operator, relation))
    yield from ((left, own, one) for one in _with(right, operator, relation))


def _built(forest: Forest, tree: Tree) -> tuple[Forest, int] | None:
    """Return the forest with a tree's joins made, and its node, unless one is not a candidate."""
    if isinstance(tree, int):
        return forest, tree
    if (first := _built(forest, tree[0])) is None or (second := _built(first[0], tree[2])) is None:
        return None
    left, operator, (forest, right) = first[1], tree[1], second
    # A loop's sides matter. Those of any other join are PostgreSQL's choice.
    sides = [[left, right]] if operator == Operator.LOOP else [[left, right], [right, left]]
    for action, move in enumerate(forest.candidates.moves.tolist()):
        if move[2] == operator and move[:2] in sides:
            return forest.after(action), forest.size + len(forest.moves)
    return None
