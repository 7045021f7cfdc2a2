"""The usual kind of component: it makes a few choices at once, each from a short list."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from pyscipopt import Model

from lit_rl.errors import require
from lit_rl.tasks.cutsel.runtime import layers
from lit_rl.tasks.cutsel.runtime.component import (
    STOCK_CHOICE,
    Answer,
    Component,
    Decider,
    Freedom,
    Question,
    Spec,
)
from lit_rl.tasks.cutsel.runtime.layers import Arrays, Shapes
from lit_rl.tasks.cutsel.runtime.problem import KIND_TOLERANCE, MOST_KINDS, PROBLEM_FEATURES

PRIOR_WIDTH = 32  # that of the shipped policy. Checkpoints hold the prior, so it cannot change
LEAST_PRIOR_LOG_PROB = -3.0  # however sure the shipped policy is, every choice is tried again
OFFSET_GAIN = 10.0  # what holds for a whole family is learned sooner than what sets instances apart
LEAST_DEVIATION = 0.25


class Chooser(Component):
    """A subclass names its `heads` and `features`, and calls `choose`. Its network comes with it.

    Shapes: G heads, W the most choices of any, F features.
    """

    network = "lit_rl.tasks.cutsel.training.heads.Heads"
    features: tuple[str, ...] = ()  # what it sees beside the `PROBLEM_FEATURES`
    risky: tuple[tuple[str, str], ...] = ()  # heads and choices that no unknown kind of model gets

    @property
    @abstractmethod
    def heads(self) -> Mapping[str, Mapping[str, float]]:
        """Each head's choices with their starting odds. The first is `stock`."""

    @classmethod
    def configure(cls, freedom: Freedom) -> Spec:
        return cls("", {})._layout()

    def checked_spec(self, origin: object) -> Spec:
        changed = f"the heads or features of {self.name} have changed since it was trained"
        require(self.spec == self._layout(), f"{origin}: {changed}, so train it again")
        return self.spec

    def plug_in(self, model: Model) -> None:
        self.host.problem(model)  # now, since in a solve SCIP counts the transformed variables

    def reset(self) -> None:
        self.chosen: dict[str, str] = {}  # the latest answer

    def choose(
        self, model: Model, features: Sequence[float] = (), bias: np.ndarray | None = None
    ) -> Mapping[str, str]:
        """Return a choice for each head. `bias` [G, W] is added to the policy's logits."""
        answer = self.ask(self.question(self.host.problem(model), features, bias))
        self.chosen = self.names(answer[self.key("choices")])
        return self.chosen

    def question(
        self, problem: np.ndarray, features: Sequence[float] = (), bias: np.ndarray | None = None
    ) -> Question:
        """Put features in the form that the networks take."""
        return {
            "problem": problem,
            self.key("asks"): np.array(True),
            self.key("features"): np.array(features, np.float32).reshape(len(self.features)),
            self.key("bias"): np.zeros_like(self.odds) if bias is None else bias,
        }

    def names(self, choices: Sequence[int]) -> dict[str, str]:
        """Name one choice of each head."""
        pairs = zip(self.heads.items(), choices, strict=True)
        return {head: list(options)[choice] for (head, options), choice in pairs}

    def key(self, what: str) -> str:
        """Name one of its observations or actions."""
        return f"{self.name}_{what}"

    @cached_property
    def odds(self) -> np.ndarray:  # [G, W]
        """The starting odds, padded with 0."""
        odds = np.zeros((len(self.heads), max(map(len, self.heads.values()), default=1)), "f")
        for row, options in zip(odds, self.heads.values(), strict=True):
            row[: len(options)] = list(options.values())
        return odds

    def observations(self) -> Arrays:
        blank = self.question(np.zeros(len(PROBLEM_FEATURES), "f"), [0] * len(self.features))
        return blank | {self.key("asks"): np.array(False)}

    def actions(self) -> Arrays:
        return {self.key("choices"): np.zeros(len(self.heads), np.int64)}

    def shapes(self, weights: Arrays) -> Shapes:
        inputs, logits = len(PROBLEM_FEATURES) + len(self.features), self.odds.shape
        shapes: Shapes = dict.fromkeys(("offset", "closed", "closed_if_blank"), logits)
        own = "network", "", len(weights["network.0.bias"])
        for network, prefix, width in (own, ("prior", "prior_", PRIOR_WIDTH)):
            shapes |= layers.mlp_shapes(network, inputs, width, math.prod(logits))
            shapes |= layers.normaliser_shapes(f"{prefix}normaliser", inputs)
            shapes[f"{prefix}models.known"] = MOST_KINDS, len(PROBLEM_FEATURES)
        return shapes

    def decider(self, weights: Arrays) -> Decider:
        if not np.array_equal(weights["closed"] == 0, self.odds > 0):
            raise ValueError(f"{self.name} has other choices than its weights")
        return _Likeliest(self, weights)

    def by_odds(self, question: Question) -> Answer:
        """Decide with no training."""
        logits = np.log(self.odds.clip(1e-30)) + question[self.key("bias")]
        return {self.key("choices"): logits.argmax(-1).tolist()}

    def logits(self, weights: Arrays, question: Question) -> np.ndarray:  # [G, W]
        """Rate every choice, as `Heads` does."""
        problem, features = question["problem"], question[self.key("features")]

        def apply(network: str, prefix: str) -> np.ndarray:
            known = weights[f"{prefix}models.known"]  # [kinds, P]
            is_shown = known.any(1).all() or (abs(problem - known) <= KIND_TOLERANCE).all(1).any()
            inputs = np.concatenate([shown := problem * is_shown, features])
            inputs = layers.normalise(weights, f"{prefix}normaliser", inputs, LEAST_DEVIATION)
            logits = layers.mlp(weights, network, inputs).reshape(closed.shape)
            return logits if shown.any() else logits + weights["closed_if_blank"]

        closed = weights["closed"]
        prior = layers.log_softmax(apply("prior", "prior_") + closed).clip(LEAST_PRIOR_LOG_PROB)
        learned = prior + OFFSET_GAIN * weights["offset"] + apply("network", "")
        return learned + closed + question[self.key("bias")]

    def report(self) -> dict[str, str]:
        return {f"{self.name}: {head}": self.chosen.get(head, STOCK_CHOICE) for head in self.heads}

    def _layout(self) -> Spec:
        """Name the inputs and outputs in order, since weights know them by their place alone."""
        heads = [[head, *choices] for head, choices in self.heads.items()]
        return {"features": list(self.features), "heads": heads}


class _Likeliest:
    def __init__(self, chooser: Chooser, weights: Arrays) -> None:
        self._chooser, self._weights = chooser, weights

    def __call__(self, question: Question) -> Answer:
        logits = self._chooser.logits(self._weights, question)
        return {self._chooser.key("choices"): logits.argmax(-1).tolist()}
