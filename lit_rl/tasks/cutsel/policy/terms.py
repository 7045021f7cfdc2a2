"""The terms in which the solver and a policy talk. Free of torch, which users never load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

CUT_FEATURES = (
    "objective_parallelism",
    "efficacy",
    "support",
    "integral_support",
    "normalised_violation",
    "coefficient_mean",
    "coefficient_max",
    "coefficient_min",
    "coefficient_deviation",
    "objective_mean",
    "objective_max",
    "objective_min",
    "objective_deviation",
)
CONTEXT_FEATURES = (
    # The shape of the problem's first LP.
    "size",
    "rows_per_column",
    "row_length",
    "binary_share",
    "continuous_share",
    "equality_share",
    "covering_share",
    "fractional_share",
    # The progress of the solve.
    "round",
    "candidates",
    "gap",
    "gap_closed",
    "gap_closed_last_round",
    "restarted",
)
# The model as it was read. Rows are described by a sample.
PROBLEM_FEATURES = (
    "size",
    "rows_per_variable",
    "binary_share",
    "integer_share",
    "continuous_share",
    "maximises",
    "row_length",
    "longest_row",
    "equality_share",
    "covering_share",
    "unit_row_share",
    "pair_share",
    "coefficient_range",
    "nonlinear_share",
)
_LOGARITHMS = ("size", "rows_per_variable", "row_length", "longest_row")
# Two models are of one kind if no feature differs by more: a factor of 3 to 10 in the logarithms.
KIND_TOLERANCE = np.array(
    [0.5 if name in _LOGARITHMS else 0.2 for name in PROBLEM_FEATURES], np.float32
)
# What an escalation can give back to SCIP's defaults. The last also restarts the solve.
MOVES = {
    "branching": ("branching/", "nodeselection/", "conflict/"),
    "heuristics": ("heuristics/",),
    "restart": ("separating/", "cutselection/", "presolving/", "constraints/", "propagating/"),
}
TREE_FEATURES = (
    "look",  # how many came before
    "gap",
    "has_incumbent",
    "gap_closed_in_tree",
    "estimated_growth",
    "open_share",
    "iterations_per_node",
    "depth",
    *(f"can_{move}" for move in MOVES),
)
ALL_ROUNDS = 10**6
STOCK_CHOICE = "stock"

# The heads of a schedule, in order: separation off?, ranker, share, rounds, and stop afterwards?
# Starting odds favour what is cheap to try: SCIP's own ranking, and short plans that end in a stop.
_ODDS = ((3, 1), (3, 2, 1), (1, 1, 1, 1, 1), (2, 2, 2, 2, 2, 2, 1, 1), (1, 3))
SCHEDULE_LOGITS = np.array(
    [[*np.log(head), *[-1e9] * (max(map(len, _ODDS)) - len(head))] for head in _ODDS], np.float32
)
_SHARES = (0.02, 0.05, 0.1, 0.2, 0.5)
_ROUNDS = (1, 2, 3, 5, 8, 15, 30, ALL_ROUNDS)

PRIOR_WIDTH = 32  # that of the shipped policy. Checkpoints hold the prior, so it cannot change
MOST_KINDS = 256  # of model that a policy remembers
LEAST_CONTEXT_DEVIATION, LEAST_CUT_DEVIATION = 0.25, 0.01
LEAST_PRIOR_LOG_PROB = -3.0  # however sure the shipped policy is, every choice is tried again
OFFSET_GAIN = 10.0  # what holds for a whole family is learned sooner than what sets instances apart
URGE_PER_LOOK = 0.8  # in logits: a tree larger than any in training is escalated in the end


class Question(IntEnum):
    """What the solver is waiting for."""

    NOTHING = 0  # the solve is over
    START = 1  # a plan, before any separator has run
    PLAN = 2  # a plan, in a round that no earlier plan covers
    PICK = 3  # an ordered subset of this round's candidates
    SETTINGS = 4  # a choice from each group of the table, before presolving
    ESCALATE = 5  # which of the `MOVES` to make, in a growing tree


class Ranker(IntEnum):
    """Who orders the candidates of a round."""

    SCIP = 0
    EFFICACY = 1
    POINTER = 2
    VIOLATION = 3
    RANDOM = 4


@dataclass(frozen=True)
class Schedule:
    """One decision that covers several root rounds.

    With no rounds, `stop` switches separation off at once; without it, the next round asks again.
    """

    rounds: int = 0
    stop: bool = False  # after those rounds, or when the root ends, separate no more
    ranker: Ranker = Ranker.SCIP
    share: float = 1.0  # of the candidates to keep; SCIP's own selector ignores it


def cuts_to_keep(share: float, candidates: int, max_selected: int) -> int:
    """Turn a share into a number of cuts: at least one, and no more than SCIP has room for."""
    return min(max(1, round(share * candidates)), candidates, max_selected)


def schedule_of(choice: Sequence[int], at_start: bool) -> Schedule:
    """Return the plan that the heads of a schedule stand for."""
    off, ranker, share, rounds, stop = choice
    if at_start:
        return Schedule(stop=bool(off))
    return Schedule(_ROUNDS[rounds], bool(stop), Ranker(ranker), _SHARES[share])


@dataclass(frozen=True)
class SettingsTable:
    """The settings that a policy chooses among, as plain values."""

    groups: dict[str, dict[str, dict[str, Any]]]  # parameters by group and choice; `stock` is first
    stop: dict[str, Any]  # the parameters that end separation

    @property
    def sizes(self) -> list[int]:
        """How many choices each group has."""
        return [len(choices) for choices in self.groups.values()]

    def names(self, choices: Sequence[int]) -> dict[str, str]:
        """Name one choice from each group."""
        pairs = zip(self.groups.items(), choices, strict=True)
        return {group: list(options)[choice] for (group, options), choice in pairs}

    def parameters(self, choices: Sequence[int]) -> dict[str, Any]:
        """Join the parameters of one choice from each group. A later group wins."""
        parameters: dict[str, Any] = {}
        for group, choice in self.names(choices).items():
            parameters |= self.groups[group][choice]
        return parameters


def table_of(init_args: Mapping[str, Any]) -> SettingsTable | None:
    """Return the table among a policy's arguments, if it has one."""
    return SettingsTable(**init_args["spaces"]) if init_args.get("high_level") == "solver" else None


class Decider(Protocol):
    """Answers the solver's questions. The first two are only put to one that has a table."""

    @property
    def table(self) -> SettingsTable | None:
        """The settings that it chooses among, or None if it decides cuts alone."""

    def settings(self, problem: np.ndarray) -> list[int]:
        """Choose from each group, given `PROBLEM_FEATURES`."""

    def escalate(self, problem: np.ndarray, tree: np.ndarray) -> list[int]:
        """Return 1 for each of the `MOVES` to make and 0 for the others, given `TREE_FEATURES`."""

    def plan(self, context: np.ndarray, at_start: bool) -> Schedule:
        """Decide the next rounds, given `CONTEXT_FEATURES`."""

    def pick(
        self, context: np.ndarray, cuts: np.ndarray, share: float, max_selected: int
    ) -> list[int]:
        """Return at most so many distinct indices into the cuts [N, 13], in the order to add."""


class CutsOnly:
    """The base of a decider that has no table."""

    table: SettingsTable | None = None

    def settings(self, problem: np.ndarray) -> list[int]:
        raise AssertionError("it has no table")

    def escalate(self, problem: np.ndarray, tree: np.ndarray) -> list[int]:
        raise AssertionError("it has no table")
