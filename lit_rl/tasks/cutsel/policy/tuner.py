"""The levels above the cuts: SCIP's settings before presolving, and escalation in the tree."""

from collections.abc import Collection

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from lit_rl.policies.base import Likelihood
from lit_rl.tasks.cutsel.policy.heads import Heads, choose, rate
from lit_rl.tasks.cutsel.policy.terms import (
    MOVES,
    PROBLEM_FEATURES,
    TREE_FEATURES,
    URGE_PER_LOOK,
    Question,
    SettingsTable,
)

_STOCK_ODDS = 1.5  # against each other choice of its group
_RESET_ODDS = 4  # the same, where stock has been seen to beat the shipped prior
_STAY_ODDS = {"branching": 10, "heuristics": 10, "restart": 20}  # against the move, at first
# These win on small models and can ruin others, so a model of an unknown kind does not get them.
_BETS = (("heuristics", "off"), ("branching", "pscost"))


class Tuner(nn.Module):
    """Chooses from a table, and decides the moves of an escalation."""

    def __init__(self, table: SettingsTable, hidden: int) -> None:
        super().__init__()
        self.table = table
        odds = [[_STOCK_ODDS, *[1] * (size - 1)] for size in table.sizes]
        bets = [place for name, place in _places(table).items() if name in _BETS]
        self.settings = Heads(len(PROBLEM_FEATURES), hidden, odds, bets)
        features = len(PROBLEM_FEATURES) + len(TREE_FEATURES)
        self.escalation = Heads(features, hidden, [[_STAY_ODDS[move], 1] for move in MOVES])

    def adopt(self, trained: "Tuner") -> None:
        """Start from another's choices, wherever its table has ours by name."""
        self.settings.adopt(trained.settings, _shared(self.table, trained.table))
        same = {(move, way): (move, way) for move in range(len(MOVES)) for way in (0, 1)}
        self.escalation.adopt(trained.escalation, same)

    def take_over(self, trained: "Tuner") -> None:
        """Go on from another's weights, wherever its table has our choices by name."""
        self.settings.take_over(trained.settings, _shared(self.table, trained.table))
        self.escalation.load_state_dict(trained.escalation.state_dict())

    def start_from_stock(self, groups: Collection[str]) -> None:
        """Drop the prior of these groups, for one that favours SCIP's defaults."""
        for row, (name, choices) in enumerate(self.table.groups.items()):
            if name in groups:
                self.settings.set_prior(row, [_RESET_ODDS, *[1] * (len(choices) - 1)])

    def act(self, step: TensorDict, explore: bool) -> tuple[Tensor, Tensor]:  # [G], [moves]
        """Return the choices and the moves. What was not asked for is 0."""
        question, zeros = int(step["question"]), step["question"].new_zeros
        choices, moves = zeros(len(self.table.groups)), zeros(len(MOVES))
        if question == Question.SETTINGS:
            choices = choose(self.settings(step["problem"]), explore)
        elif question == Question.ESCALATE:
            moves = choose(self.move_logits(step["problem"], step["tree"]), explore)
        return choices, moves

    def likelihood(self, steps: TensorDict, wanted: Tensor) -> Likelihood:
        """Rate the choices and moves in the wanted steps [S]."""
        chose = wanted & (steps["question"] == Question.SETTINGS)
        looked = wanted & (steps["question"] == Question.ESCALATE)
        logits = self.settings(steps["problem"])  # [S, G, W]
        log_prob, entropy = rate(logits, steps["choices"], chose[:, None])
        could = steps["tree"][:, -len(MOVES) :].bool() & looked[:, None]
        of_moves = rate(self.move_logits(steps["problem"], steps["tree"]), steps["moves"], could)
        return Likelihood(log_prob + of_moves[0], entropy + of_moves[1], chose | looked)

    def hint(self, steps: TensorDict, wanted: Tensor) -> Tensor:  # [S]
        """Return the share of the solve that the settings are expected to save."""
        chose = wanted & (steps["question"] == Question.SETTINGS)
        return (self.settings(steps["problem"]).softmax(-1) * steps["savings"]).sum((1, 2)) * chose

    def observe(self, steps: TensorDict) -> None:
        """Update the running statistics of the features."""
        self.settings.observe(steps["problem"][steps["question"] == Question.SETTINGS])
        both = torch.cat([steps["problem"], steps["tree"]], -1)
        self.escalation.observe(both[steps["question"] == Question.ESCALATE])

    def move_logits(self, problem: Tensor, tree: Tensor) -> Tensor:  # [..., moves, 2]
        """Rate staying and moving."""
        urge = tree[..., :1, None] * tree.new_tensor([0, URGE_PER_LOOK])
        return self.escalation(torch.cat([problem, tree], -1)) + urge


def _shared(own: SettingsTable, theirs: SettingsTable) -> dict[tuple[int, int], tuple[int, int]]:
    sources = _places(theirs)
    return {place: sources[name] for name, place in _places(own).items() if name in sources}


def _places(table: SettingsTable) -> dict[tuple[str, str], tuple[int, int]]:
    return {
        (group, choice): (row, column)
        for row, (group, choices) in enumerate(table.groups.items())
        for column, choice in enumerate(choices)
    }
