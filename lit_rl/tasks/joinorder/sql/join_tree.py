"""A block's plan as text that a person can read and edit: `((a loop b) hash c)`."""

import re

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.sql.query import Block, Move, Moves, Operator
from lit_rl.tasks.joinorder.sql.statement import quote

_OPERATORS = {"join": Operator.ANY, "hash": Operator.HASH, "loop": Operator.LOOP}
_WORDS = {Operator.ANY: "join", Operator.LOOP: "loop"}  # only pg_hint_plan can force a merge
_TOKEN = re.compile(r'[()]|"(?:[^"]|"")*"|[^\s()]+')


def written(block: Block, moves: Moves) -> str:
    """Write a plan. One tree has one text, in whichever order it grew."""
    trees = [quote(relation.alias) for relation in block.relations]
    for move in moves:
        trees.append(
            f"({trees[move.left]} {_WORDS.get(move.operator, 'hash')} {trees[move.right]})"
        )
    return trees[-1]


def read(block: Block, text: str) -> Moves:
    """Read a plan, or raise an `InputError` unless it joins each relation of the block once."""
    unused = {quote(relation.alias): number for number, relation in enumerate(block.relations)}
    wrong = f"{text[:200]!r} must join each of {', '.join(unused)} once, as in ((a loop b) hash c)"
    moves: list[Move] = []
    stack: list[int | Operator | str] = []
    for token in _TOKEN.findall(text):
        follows_tree = bool(stack) and type(stack[-1]) is int
        if token == ")":
            match stack[-4:]:
                case ["(", int(left), Operator() as operator, int(right)] if follows_tree:
                    stack[-4:] = [len(block.relations) + len(moves)]
                    moves.append(Move(left, right, operator))
                case _:
                    raise InputError(wrong)
        elif follows_tree:
            require(token in _OPERATORS, wrong)
            stack.append(_OPERATORS[token])
        else:
            require(token == "(" or token in unused, wrong)
            stack.append(token if token == "(" else unused.pop(token))
    require(len(stack) == 1 and not unused, wrong)
    return tuple(moves)
