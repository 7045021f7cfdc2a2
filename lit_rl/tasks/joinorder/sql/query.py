"""A query as the policy sees it, and a plan for it. Plain values, so they travel to workers."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from lit_rl.errors import InputError

# What is forced: the order alone; hash or loop too, by rewriting; or operators and scans, by hints.
ForcingMode = Literal["order", "rewrite", "hints"]
MOST_RELATIONS = 32  # in one block


class Refused(InputError):
    """The statement must not, or cannot, be sent."""


class Unchanged(Exception):
    """The statement may run, but only as it was written. The message says why."""


class UnknownTable(Unchanged):
    """The database lacks what a plan needs, which deserves a warning."""


class Operator(IntEnum):
    """How two inputs are joined. `ANY` leaves it to PostgreSQL."""

    ANY = 0
    HASH = 1
    LOOP = 2
    MERGE = 3


class Scan(IntEnum):
    """How a join reads its right input, if that is a table."""

    ANY = 0
    SEQUENTIAL = 1
    INDEX = 2


class Move(NamedTuple):
    """One join. Relations are nodes 0 to n - 1, and the t-th join is node n + t."""

    left: int
    right: int
    operator: Operator = Operator.ANY
    scan: Scan = Scan.ANY


Moves = tuple[Move, ...]


@dataclass(frozen=True)
class Table:
    """A table or view. Two that compare equal take the same plans."""

    schema: str
    name: str
    columns: tuple[str, ...]
    types: tuple[str, ...]  # with the collation, if it is not the default
    indexes: tuple[tuple[str, ...], ...]  # the leading plain columns of each whole B-tree
    primary_key: tuple[str, ...]
    is_plain: bool  # stored here, and without row security, so it hides no join
    definition: str | None  # of a view
    rows: float = field(compare=False)
    modifiers: tuple[int, ...] = field(compare=False)  # each column's `atttypmod`
    # These two are read only for a statement in which the order of rows shows.
    unique_keys: tuple[tuple[str, ...], ...] = field(default=(), compare=False)
    not_null: tuple[str, ...] = field(default=(), compare=False)

    @property
    def full_name(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass
class Relation:
    """One item of a block: a table, view, CTE or subquery."""

    alias: str
    table: Table | None
    source: str = ""  # as it stands in FROM
    probe: str | None = None  # a SELECT whose estimate is this relation's, once filtered
    outputs: list[str] | None = None  # the columns that the query uses; None under a `*`
    filters: list[str] = field(default_factory=list)
    fixed: set[str] = field(default_factory=set)  # columns with one value in each execution
    unprobed: set[str] = field(default_factory=set)  # those of them that an outer query sets
    searched: set[str] = field(default_factory=set)  # columns whose filter an index could serve


class Key(NamedTuple):
    """Columns that must all be equal, one for each relation."""

    columns: dict[int, str]
    is_implied: bool  # any two may be compared. Otherwise a `Predicate` holds the comparison


class Predicate(NamedTuple):
    """A condition on several relations. With no text it only says that they are linked."""

    relations: frozenset[int]
    text: str | None


@dataclass
class Block:
    """The inner joins of one SELECT."""

    marker: str  # stands for its join tree in the surrounding text
    relations: list[Relation]
    keys: list[Key]
    predicates: list[Predicate]
    semi_joins: list[Predicate] = field(default_factory=list)  # IN and EXISTS on its relations
    semi_joins_first: bool = False  # each as soon as its relations are joined, or else last
    # Keys whose columns a filter sets to a parameter. They are compared, but offer nothing to hash.
    spread_keys: list[Key] = field(default_factory=list)


@dataclass
class Query:
    """A statement with its blocks cut out, the innermost first."""

    skeleton: str
    blocks: list[Block]
    order_only: bool  # whether forcing operators would reach too far, or change the result
    may_raise: bool = False  # in another order than PostgreSQL's
    may_lose_self_join: bool = False  # to the server's planner
    lists_columns: bool = False  # that the statement left to its tables, as NATURAL does

    @property
    def relations(self) -> int:
        return sum(len(block.relations) for block in self.blocks)

    def forcing_mode(self, forcing: ForcingMode) -> ForcingMode:
        """Return how much of what is wanted can be forced on this query."""
        return "order" if self.order_only else forcing
