"""The recipes that enter a template's race."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from lit_rl.tasks.joinorder.approval.neighbours import neighbours
from lit_rl.tasks.joinorder.planning import search
from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.planning.problem import Problem
from lit_rl.tasks.joinorder.serving.planner import JoinPlanner
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe
from lit_rl.tasks.joinorder.sql import join_tree
from lit_rl.tasks.joinorder.sql.query import ForcingMode, Moves, Operator, Query
from lit_rl.tasks.joinorder.sql.settings import Settings
from lit_rl.tasks.joinorder.training.workload import Entry

Proposer = Callable[[Query, Sequence[Entry]], list[Recipe]]  # given the template and the values
MOST_ORDERS = 48
_BEAMS = (1, 4, 12)
# A disabled node that is used anyway costs 1e10, which would set off JIT.
_SWITCHED_OFF = tuple(
    {f"enable_{name}": "off", "jit": "off"}
    for name in (
        *("seqscan", "bitmapscan", "indexscan", "memoize", "material", "hashagg", "sort"),
        *("parallel_hash", "gathermerge"),
    )
)
# These are tried in turn on top of the best so far, as changes that suit any join order.
_BESIDE_JOINS: tuple[Settings, ...] = (
    {"jit": "off"},
    {"max_parallel_workers_per_gather": "0"},
    {"random_page_cost": "1.1"},
    {"parallel_setup_cost": "0", "parallel_tuple_cost": "0"},
    {"max_parallel_workers_per_gather": "1"},
    {"max_parallel_workers_per_gather": "4"},
    *_SWITCHED_OFF,
)
# And these where PostgreSQL chooses the joins' methods,
_METHODS: tuple[Settings, ...] = (
    # First, since with only one of the two off, some values would get the other.
    {"enable_hashjoin": "off", "enable_mergejoin": "off", "jit": "off"},
    *({f"enable_{name}": "off", "jit": "off"} for name in ("mergejoin", "nestloop", "hashjoin")),
)
# or their order too.
_SEARCHES: tuple[Settings, ...] = (
    {"geqo_threshold": "7", "geqo_effort": "1"},
    {"join_collapse_limit": "1", "from_collapse_limit": "1"},
    {"join_collapse_limit": "20", "from_collapse_limit": "20"},
)


def by_policy(planner: JoinPlanner) -> Proposer:
    """Propose the plans that the policy's beams end with, for each of the values."""

    def propose(query: Query, entries: Sequence[Entry]) -> list[Recipe]:
        setup, ranked = planner._setup, []
        for entry in entries:
            if entry.query is None or len(entry.query.blocks) != len(query.blocks):
                continue
            blocks = zip(entry.query.blocks, entry.sizes, strict=True)
            problems = [Problem(block, sizes, setup.schema) for block, sizes in blocks]
            mode = query.forcing_mode(entry.query.forcing_mode(setup.forcing))
            for beam in _BEAMS:
                ranked.append(recipes(query, planner._candidates(problems, mode, beam)))
            if mode != "order":
                ranked.append(recipes(query, planner._candidates(problems, "order", _BEAMS[1])))
        # Each search's best comes before any search's second.
        in_turn = filter(None, chain.from_iterable(zip_longest(*ranked)))
        return list(dict.fromkeys(in_turn))[:MOST_ORDERS]

    return propose


def at_random(rng: np.random.Generator, forcing: ForcingMode, count: int) -> Proposer:
    """Propose plans with no needless cross product, to show what the policy adds."""

    def propose(query: Query, entries: Sequence[Entry]) -> list[Recipe]:
        if (own := entries[0].query) is None or len(own.blocks) != len(query.blocks):
            return []
        mode = query.forcing_mode(own.forcing_mode(forcing))
        blocks = zip(own.blocks, entries[0].sizes, strict=True)
        starts = [Forest(Problem(block, sizes, {}), mode) for block, sizes in blocks]
        plans = ([search.at_random(one, rng).moves for one in starts] for _ in range(4 * count))
        return list(dict.fromkeys(recipes(query, plans)))[:count]

    return propose


def recipes(query: Query, plans: Iterable[Sequence[Moves]]) -> list[Recipe]:
    """Write plans as recipes, with IN and EXISTS in each of their places."""
    places = (True, False) if any(block.semi_joins for block in query.blocks) else (False,)
    return [
        Recipe(tuple(map(join_tree.written, query.blocks, plan)), {}, is_first)
        for plan in plans
        for is_first in places
    ]


def with_free_methods(query: Query, recipe: Recipe) -> Recipe:
    """Keep a recipe's order, and leave each join's method to PostgreSQL."""
    trees = []
    for block, text in zip(query.blocks, recipe.joins, strict=True):
        moves = tuple(move._replace(operator=Operator.ANY) for move in join_tree.read(block, text))
        trees.append(join_tree.written(block, moves))
    return replace(recipe, joins=tuple(trees))


def near(query: Query, entry: Entry, recipe: Recipe) -> list[Recipe]:
    """Move one relation of a recipe, or change its method. `entry` gives the estimates."""
    if entry.query is None or len(entry.query.blocks) != len(query.blocks):
        return []
    mode: ForcingMode = "order" if recipe == with_free_methods(query, recipe) else "rewrite"
    found, trees = [], recipe.joins
    for number, block in enumerate(query.blocks):
        start = Forest(Problem(entry.query.blocks[number], entry.sizes[number], {}), mode)
        for moves in neighbours(start, join_tree.read(block, trees[number])):
            joins = (*trees[:number], join_tree.written(block, moves), *trees[number + 1 :])
            found.append(replace(recipe, joins=joins))
    return found


def changes_for(query: Query | None, recipe: Recipe) -> tuple[Settings, ...]:
    """Return the changes of settings that can bear on what a recipe leaves to PostgreSQL."""
    if query is not None and recipe.joins:
        return (_METHODS if recipe == with_free_methods(query, recipe) else ()) + _BESIDE_JOINS
    many = query is None or query.relations > 3  # or the search is too small to limit
    return _METHODS + _BESIDE_JOINS + (_SEARCHES if many else ())


def with_change(recipe: Recipe, change: Settings, known: Collection[str]) -> Recipe:
    """Add settings, unless the server's version lacks one of them."""
    if not all(name in known for name in change):
        return recipe
    if recipe.joins:  # forcing has switched it off
        change = {name: value for name, value in change.items() if name != "jit"}
    return replace(recipe, settings=recipe.settings | change)
