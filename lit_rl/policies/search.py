"""A policy that searches: a game's rules, and the network that values its positions.

Shapes: B batch, F features, A actions.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor

from lit_rl.errors import require, require_positive
from lit_rl.networks.policy_value import PolicyValue
from lit_rl.policies.base import Policy
from lit_rl.policies.greedy import best_legal, epsilon_greedy
from lit_rl.search.game import Game
from lit_rl.search.mcts import SearchResult, SimulationBudget, search
from lit_rl.utils.imports import import_class

__all__ = ["SearchPolicy"]

_ROWS_IN_CACHE = 1024  # on a CPU, larger batches are slower for each row
_BLIND_WIDTH = 128


class Prediction(NamedTuple):
    """What the network makes of positions. Illegal actions may get any finite logit."""

    logits: Tensor  # [B, A]
    value: Tensor  # [B] points still to come for the team to move
    blind_logits: Tensor | None  # [B, A] from what the mover can see, if the game hides anything


class SearchPolicy(Policy):
    """Search each `state`, and write the action with the search's policy and values.

    In a game with hidden facts, a second small network learns the same policy from what the mover
    can see. A player can then ask how likely another's move was.

    Args:
        spaces: Names the `Game`; the task supplies it.
        widths: Of the network's first layers.
        blocks: Residual blocks after them.
        base_simulations: Each move of self-play gets so many,
        simulations_per_move: and so many for each legal move.
        temperature: The search's policy is the softmax of its values over this, as a share of the
            game's scale. Visit counts would say little after so few simulations.
    """

    def __init__(
        self,
        spaces: dict[str, Any],
        *,
        widths: Sequence[int] = (256,),
        blocks: int = 2,
        base_simulations: int = 0,
        simulations_per_move: int = 2,
        temperature: float = 0.05,
    ) -> None:
        super().__init__(
            spaces=spaces,
            widths=list(widths),
            blocks=blocks,
            base_simulations=base_simulations,
            simulations_per_move=simulations_per_move,
            temperature=temperature,
        )
        require("game" in spaces, "model.policy: SearchPolicy needs a task that is a game")
        require(widths and min(widths) > 0, "model.policy.widths must be one or more sizes")
        require(
            min(blocks, base_simulations) >= 0,
            "model.policy.blocks and base_simulations must be 0 or more",
        )
        require_positive(
            "model.policy", simulations_per_move=simulations_per_move, temperature=temperature
        )
        self.in_keys = ["state"]
        self.out_keys = ["action", "search_policy", "best_value", "action_value", "simulations"]
        game = import_class(spaces["game"], Game, "the policy's game")()
        self.game: Game = game
        self.budget, self.temperature = (
            SimulationBudget(base_simulations, simulations_per_move),
            temperature,
        )
        self.network = PolicyValue(game.features, game.actions, widths, blocks)
        self.blind: PolicyValue | None = None
        if game.public_features < game.features:
            self.blind = PolicyValue(game.public_features, game.actions, [_BLIND_WIDTH], 1)

    @staticmethod
    def imports(options: dict[str, Any]) -> list[str]:
        return [game] if (game := (options.get("spaces") or {}).get("game")) else []

    def predict(self, observation: Tensor) -> Prediction:  # [B, F] bool
        """Run the networks, for training."""
        features = _floats(observation)
        logits, value = self.network(features)
        public = features[:, : self.game.public_features]
        blind_logits = None if self.blind is None else self.blind(public)[0]
        return Prediction(logits, self.game.scale * value, blind_logits)

    def search(self, states: np.ndarray, budget: SimulationBudget) -> SearchResult:
        """Value the actions of states in which nothing is hidden."""
        return search(self.game, self._evaluate, states, budget)

    def blind_logits(self, states: np.ndarray) -> np.ndarray:  # [B, A]
        """Rate the actions as their mover would, seeing no more than the rules allow."""
        return self._run(self.blind or self.network, self.game.observe_public(states))[0]

    def forward(self, step: TensorDict) -> TensorDict:
        found = self.search(step.get("state").cpu().numpy(), self.budget)
        legal, values = torch.from_numpy(found.legal), torch.from_numpy(found.values).float()
        sharpened = (values / (self.temperature * self.game.scale)).masked_fill(~legal, -1e30)
        action = best = best_legal(values, legal)
        if interaction_type() == InteractionType.RANDOM:
            gumbel = -torch.empty_like(values).exponential_().log()
            action = epsilon_greedy(sharpened + gumbel, legal, step.get("epsilon").cpu())
        outputs = (
            action,
            sharpened.softmax(-1) * legal,
            values.gather(1, best[:, None])[:, 0],
            values.gather(1, action[:, None])[:, 0],
            torch.from_numpy(found.visits.sum(1)),
        )
        return step.update(dict(zip(self.out_keys, outputs, strict=True)))

    def _evaluate(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, value = self._run(self.network, self.game.observe(states))
        return logits, self.game.scale * value

    @torch.inference_mode()
    def _run(self, network: PolicyValue, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = torch.from_numpy(observation).to(network.heads.weight.device)
        parts = rows.split(_ROWS_IN_CACHE) if rows.is_cpu else [rows]
        logits, values = zip(*(network(_floats(part)) for part in parts), strict=True)
        return torch.cat(logits).cpu().numpy(), torch.cat(values).cpu().numpy()


def _floats(observation: Tensor) -> Tensor:
    return observation.view(torch.uint8).float()  # torch converts booleans several times slower
