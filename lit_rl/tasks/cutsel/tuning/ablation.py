"""A policy with some of its decisions left to SCIP, to measure what they add."""

from dataclasses import dataclass
from functools import partial

from lit_rl.checkpoint import SavedPolicy
from lit_rl.task import Contender
from lit_rl.tasks.cutsel.runtime.chooser import Chooser
from lit_rl.tasks.cutsel.runtime.component import Answer, Decider, Part, Question
from lit_rl.tasks.cutsel.training.in_torch import parts_of


@dataclass(frozen=True)
class Ablation:
    """The recipe of a contender: a policy, less the components and `NAME: HEAD`s in `without`."""

    policy: SavedPolicy
    without: tuple[str, ...] = ()

    def contender(self, name: str) -> Contender:
        """Enter it in an evaluation."""
        return Contender(name, name, self, f"{self.policy.contender().key} without {self.without}")

    def parts(self, rounds: int | None) -> list[Part]:
        """Return the shorter list."""
        parts = []
        for component, decider in parts_of(self.policy, rounds):
            if component.name in self.without:
                continue
            if self.without and isinstance(component, Chooser):
                decider = partial(self._stock_in_some_heads, component, decider)
            parts.append(Part(component, decider))
        return parts

    def _stock_in_some_heads(self, chooser: Chooser, ask: Decider, question: Question) -> Answer:
        key = chooser.key("choices")
        pairs = zip(chooser.heads, ask(question)[key], strict=True)
        return {
            key: [
                0 if f"{chooser.name}: {head}" in self.without else choice for head, choice in pairs
            ]
        }
