"""A decider's say in SCIP's parameters: its settings before presolving, and its escalations."""

from pyscipopt import Model

from lit_rl.tasks.cutsel.policy.terms import MOVES, Decider, SettingsTable
from lit_rl.tasks.cutsel.runtime import modes
from lit_rl.tasks.cutsel.runtime.overrides import Overrides
from lit_rl.tasks.cutsel.solver import features

# Nodes, not seconds, so that a solve repeats exactly.
_FIRST_LOOK_NODES, _LOOK_GROWTH, _LOOKS = 30, 4, 6
_RESTARTS = ("presolving/maxrestarts", "estimation/restarts/restartpolicy", "limits/restarts")


class Steering:
    """The settings of one solve. Making one chooses them."""

    def __init__(
        self, model: Model, decider: Decider, table: SettingsTable, overrides: Overrides
    ) -> None:
        self._decider, self._table, self._overrides = decider, table, overrides
        self._problem = features.problem_features(model)
        self._looks = 0
        self.choices = decider.settings(self._problem)
        self.moves: list[str] = []  # those made so far
        self._parameters = table.parameters(self.choices)
        self.separates = not table.stop or not table.stop.items() <= self._parameters.items()

    def apply(self, model: Model) -> None:
        """Set the chosen parameters."""
        self._overrides.apply(model, modes.suited(model, self._parameters))

    def names(self) -> dict[str, str]:
        """Name the choice from each group."""
        return self._table.names(self.choices)

    def stop_separating(self, model: Model) -> None:
        """Switch off SCIP's own separators."""
        self._overrides.apply(model, self._table.stop)

    def is_due(self, model: Model) -> bool:
        """Whether the tree has grown enough for another look."""
        nodes = _FIRST_LOOK_NODES * _LOOK_GROWTH**self._looks
        return self._looks < _LOOKS and model.getNTotalNodes() >= nodes

    def escalate(self, model: Model) -> None:
        """Look at the search, and make the moves that the decider wants."""
        look, self._looks = self._looks, self._looks + 1
        is_open = [self._overrides.has_changed(prefixes) for prefixes in MOVES.values()]
        if not any(is_open):
            return
        wanted = self._decider.escalate(self._problem, features.tree_features(model, look, is_open))
        for move, can, wants in zip(MOVES, is_open, wanted, strict=True):
            if can and wants:
                self._overrides.restore(model, MOVES[move])
                self.moves.append(move)
                if move == "restart" and self._may_restart(model):
                    model.restartSolve()

    def _may_restart(self, model: Model) -> bool:
        """Whether restarts are the policy's to decide. Past `limits/restarts`, SCIP gives up."""
        choices = (choice for group in self._table.groups.values() for choice in group.values())
        is_in_table = any(_RESTARTS[0] in choice for choice in choices)
        is_ours = is_in_table and all(self._overrides.is_ours(model, name) for name in _RESTARTS)
        return is_ours and modes.is_restartable(model)
