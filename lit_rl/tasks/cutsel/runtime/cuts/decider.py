"""A trained `CutNetwork` in NumPy: what validation and the test measure, and what users run."""

import numpy as np

from lit_rl.tasks.cutsel.runtime import layers
from lit_rl.tasks.cutsel.runtime.component import Answer, Question, Spec
from lit_rl.tasks.cutsel.runtime.cuts.features import (
    CONTEXT_FEATURES,
    CUT_FEATURES,
    LEAST_CONTEXT_DEVIATION,
    LEAST_CUT_DEVIATION,
)
from lit_rl.tasks.cutsel.runtime.cuts.schedule import (
    ALL_ROUNDS,
    SCHEDULE_LOGITS,
    Asked,
    Ranker,
    Schedule,
    cuts_to_keep,
    schedule_of,
)
from lit_rl.tasks.cutsel.runtime.layers import FORBIDDEN, Arrays, Shapes, beneath


class CutDecider:
    """Takes the likeliest choice of each head, given the component's spec and its weights."""

    def __init__(self, spec: Spec, weights: Arrays) -> None:
        self._options, self._weights, self._pointer = spec, weights, beneath(weights, "pointer")

    def __call__(self, question: Question) -> Answer:
        if question["question"] != Asked.PICK:
            return self.plan(question["context"], question["question"] == Asked.START).answer()
        share, room = float(question["share"]), int(question["room"])
        return {"order": self.pick(question["cuts"], share, room)}

    def plan(self, context: np.ndarray, at_start: bool) -> Schedule:
        """Decide the next rounds, given `CONTEXT_FEATURES`."""
        if self._options["high_level"] in ("share", "none"):
            return Schedule(ALL_ROUNDS, False, Ranker.POINTER, self._options["share"] or 1.0)
        weights = self._weights
        context = layers.normalise(weights, "context_normaliser", context, LEAST_CONTEXT_DEVIATION)
        parts = [layers.mlp(weights, f"planner.{name}", context) for name in ("switch", "schedule")]
        logits = np.concatenate(parts).reshape(SCHEDULE_LOGITS.shape) + SCHEDULE_LOGITS
        return schedule_of(logits.argmax(-1).tolist(), at_start)

    def pick(self, cuts: np.ndarray, share: float, max_selected: int) -> list[int]:
        """Return at most so many distinct indices into the cuts [N, 13], in the order to add."""
        weights, compressed = self._weights, np.sign(cuts) * np.log1p(np.abs(cuts))
        cuts = layers.normalise(weights, "cut_normaliser", compressed, LEAST_CUT_DEVIATION)
        if self._options["high_level"] == "share":
            summary = layers.lstm(weights, "planner.encoder", cuts)[-1]
            share = float(0.5 + 0.5 * np.tanh(layers.mlp(weights, "planner.head", summary)[0]))
        return self._point(cuts, cuts_to_keep(share, len(cuts), max_selected))

    def _point(self, cuts: np.ndarray, limit: int) -> list[int]:
        """Search with the `PointerNetwork`. N cuts, the end token after them, and W beams."""
        weights, options, end = self._pointer, self._options, len(cuts)
        inputs = layers.linear(weights, "embed", cuts)  # [N, H]
        encoded = layers.lstm(weights, "encoder", inputs)
        memory = layers.linear(weights, "project", np.vstack([encoded + inputs, weights["end"]]))
        keys, glimpse_keys, values = np.split(memory, 3, -1)  # [N + 1, H] each
        keys, glimpse_keys = (part.T * inputs.shape[1] ** -0.5 for part in (keys, glimpse_keys))
        prior, closed = np.zeros(end + 1, np.float32), np.zeros((1, end + 1), np.float32)
        if "prior" in weights:
            prior[:end] = cuts @ weights["prior"]
        if options["high_level"] != "none" or options["share"] is not None:
            closed[0, end] = FORBIDDEN
        # After the end token nothing is read, so its row stands for the start.
        reads = layers.lstm_inputs(weights, "decoder", np.vstack([inputs, weights["start"]]))
        state = encoded[-1:], np.zeros_like(encoded[-1:])
        picks, totals = np.full((1, 1), end), np.zeros(1, np.float32)  # [W, 1 + picks], [W]
        for step in range(limit):
            state = layers.lstm_step(weights["decoder.weight_hh_l0"], reads[picks[:, -1]], state)
            query = state[0]  # [W, H]
            for _ in range(options["glimpses"]):
                query = query + np.exp(layers.log_softmax(closed + query @ glimpse_keys)) @ values
            scores = closed + prior + options["tanh_clip"] * np.tanh(query @ keys)  # [W, N + 1]
            if options["beam"] == 1:
                parent, pick = np.zeros(1, int), scores.argmax(-1)
            else:
                scores = layers.log_softmax(scores)
                scores[(picks[:, -1] == end) & (step > 0)] = np.append(np.full(end, -np.inf), 0)
                scores = (scores + totals[:, None]).ravel()
                best = np.argsort(-scores, kind="stable")[: options["beam"]]
                totals, (parent, pick) = scores[best], np.divmod(best, end + 1)
            picks, closed = np.column_stack([picks[parent], pick]), closed[parent]
            closed[np.arange(len(pick)), pick] += FORBIDDEN
            state = state[0][parent], state[1][parent]
            if (pick == end).all():
                break
        return [pick for pick in picks[0].tolist() if pick != end]


def weight_shapes(high_level: str, weights: Arrays) -> Shapes:
    """Return what a `CutDecider` needs."""
    context, cut, width = len(CONTEXT_FEATURES), len(CUT_FEATURES), len(weights["pointer.start"])
    shapes = layers.normaliser_shapes("cut_normaliser", cut)
    shapes |= layers.linear_shapes("pointer.embed", cut, width)
    shapes |= layers.lstm_shapes("pointer.encoder", width, width)
    shapes |= layers.lstm_shapes("pointer.decoder", width, width)
    shapes |= {"pointer.start": (width,), "pointer.end": (width,)}
    shapes["pointer.project.weight"] = 3 * width, width
    if "pointer.prior" in weights:
        shapes["pointer.prior"] = (cut,)
    if high_level == "share":
        shapes |= layers.lstm_shapes("planner.encoder", cut, width)
        shapes |= layers.mlp_shapes("planner.head", width, width, 2)
    elif high_level != "none":
        heads, widest = SCHEDULE_LOGITS.shape
        shapes |= layers.normaliser_shapes("context_normaliser", context)
        shapes |= layers.mlp_shapes("planner.switch", context, width, widest)
        shapes |= layers.mlp_shapes("planner.schedule", context, width, (heads - 1) * widest)
    return shapes
