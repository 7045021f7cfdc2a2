"""A trained `CutPolicy` in NumPy: what validation and the test measure, and what users run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_rl.tasks.cutsel.policy import arrays
from lit_rl.tasks.cutsel.policy.arrays import Arrays, beneath
from lit_rl.tasks.cutsel.policy.terms import (
    ALL_ROUNDS,
    LEAST_CONTEXT_DEVIATION,
    LEAST_CUT_DEVIATION,
    SCHEDULE_LOGITS,
    URGE_PER_LOOK,
    Ranker,
    Schedule,
    SettingsTable,
    cuts_to_keep,
    schedule_of,
    table_of,
)

_FORBIDDEN = np.float32(-1e9)


class DeployedPolicy:
    """A `Decider` that takes the likeliest choice of each head.

    Args:
        init_args: The `CutPolicy`'s own.
        weights: Its state, by torch's names.
    """

    def __init__(self, init_args: Mapping[str, Any], weights: Arrays) -> None:
        self.table: SettingsTable | None = table_of(init_args)
        self._options, self._weights = init_args, weights
        self._settings = beneath(weights, "tuner.settings")
        self._escalation = beneath(weights, "tuner.escalation")
        self._pointer = beneath(weights, "pointer")

    def settings_logits(self, problem: np.ndarray) -> np.ndarray:  # [groups, most choices]
        """Rate every choice of the table."""
        return arrays.heads(self._settings, problem)

    def settings(self, problem: np.ndarray) -> list[int]:
        return self.settings_logits(problem).argmax(-1).tolist()

    def escalate(self, problem: np.ndarray, tree: np.ndarray) -> list[int]:
        stay, move = arrays.heads(self._escalation, np.concatenate([problem, tree])).T
        return (move + URGE_PER_LOOK * tree[0] > stay).astype(int).tolist()

    def plan(self, context: np.ndarray, at_start: bool) -> Schedule:
        if self._options["high_level"] in ("share", "none"):
            return Schedule(ALL_ROUNDS, False, Ranker.POINTER, self._options["share"] or 1.0)
        weights = self._weights
        context = arrays.normalise(weights, "context_normaliser", context, LEAST_CONTEXT_DEVIATION)
        parts = [arrays.mlp(weights, f"planner.{name}", context) for name in ("switch", "schedule")]
        logits = np.concatenate(parts).reshape(SCHEDULE_LOGITS.shape) + SCHEDULE_LOGITS
        return schedule_of(logits.argmax(-1).tolist(), at_start)

    def pick(
        self, context: np.ndarray, cuts: np.ndarray, share: float, max_selected: int
    ) -> list[int]:
        weights, compressed = self._weights, np.sign(cuts) * np.log1p(np.abs(cuts))
        cuts = arrays.normalise(weights, "cut_normaliser", compressed, LEAST_CUT_DEVIATION)
        if self._options["high_level"] == "share":
            summary = arrays.lstm(weights, "planner.encoder", cuts)[-1]
            share = float(0.5 + 0.5 * np.tanh(arrays.mlp(weights, "planner.head", summary)[0]))
        return self._point(cuts, cuts_to_keep(share, len(cuts), max_selected))

    def _point(self, cuts: np.ndarray, limit: int) -> list[int]:
        """Search with the `PointerNetwork`. N cuts, the end token after them, and W beams."""
        weights, options, end = self._pointer, self._options, len(cuts)
        inputs = arrays.linear(weights, "embed", cuts)  # [N, H]
        encoded = arrays.lstm(weights, "encoder", inputs)
        memory = arrays.linear(weights, "project", np.vstack([encoded + inputs, weights["end"]]))
        keys, glimpse_keys, values = np.split(memory, 3, -1)  # [N + 1, H] each
        keys, glimpse_keys = (part.T * inputs.shape[1] ** -0.5 for part in (keys, glimpse_keys))
        prior, closed = np.zeros(end + 1, np.float32), np.zeros((1, end + 1), np.float32)
        if "prior" in weights:
            prior[:end] = cuts @ weights["prior"]
        if options["high_level"] != "none" or options["share"] is not None:
            closed[0, end] = _FORBIDDEN
        # After the end token nothing is read, so its row stands for the start.
        reads = arrays.lstm_inputs(weights, "decoder", np.vstack([inputs, weights["start"]]))
        state = encoded[-1:], np.zeros_like(encoded[-1:])
        picks, totals = np.full((1, 1), end), np.zeros(1, np.float32)  # [W, 1 + picks], [W]
        for step in range(limit):
            state = arrays.lstm_step(weights["decoder.weight_hh_l0"], reads[picks[:, -1]], state)
            query = state[0]  # [W, H]
            for _ in range(options["glimpses"]):
                query = query + np.exp(arrays.log_softmax(closed + query @ glimpse_keys)) @ values
            scores = closed + prior + options["tanh_clip"] * np.tanh(query @ keys)  # [W, N + 1]
            if options["beam"] == 1:
                parent, pick = np.zeros(1, int), scores.argmax(-1)
            else:
                scores = arrays.log_softmax(scores)
                scores[(picks[:, -1] == end) & (step > 0)] = np.append(np.full(end, -np.inf), 0)
                scores = (scores + totals[:, None]).ravel()
                best = np.argsort(-scores, kind="stable")[: options["beam"]]
                totals, (parent, pick) = scores[best], np.divmod(best, end + 1)
            picks, closed = np.column_stack([picks[parent], pick]), closed[parent]
            closed[np.arange(len(pick)), pick] += _FORBIDDEN
            state = state[0][parent], state[1][parent]
            if (pick == end).all():
                break
        return [pick for pick in picks[0].tolist() if pick != end]
