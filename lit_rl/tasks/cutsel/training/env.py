"""A TorchRL environment around one real SCIP solve."""

import math
import random
import time
from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lit_rl.episodes import Outcome
from lit_rl.task import Case, Measure
from lit_rl.tasks.cutsel.policy.terms import (
    CONTEXT_FEATURES,
    CUT_FEATURES,
    MOVES,
    PROBLEM_FEATURES,
    TREE_FEATURES,
    Question,
    Ranker,
    Schedule,
    SettingsTable,
)
from lit_rl.tasks.cutsel.training.measures import (
    COLUMNS,
    NO_OPTIMUM,
    bound_gain,
    failure_reward,
    final_reward,
    root_bound,
)
from lit_rl.tasks.cutsel.training.solving import open_case
from lit_rl.tasks.cutsel.training.statistics import savings
from lit_rl.tasks.cutsel.training.threaded import Request, ThreadedSolve


class CutSelectionEnv(EnvBase):
    """Each step answers one `Question`: with `choices`, `plan`, `order` or `moves`.

    Args:
        parameters: SCIP's parameters.
        rounds: How many root rounds the policy decides, or None for all.
        measure: What is rewarded. With no table a bound gain comes after each step; all else
            comes at the end.
        table: The settings that the policy chooses among, or None if it decides cuts alone.
        blind_share: The share of seeds for which the problem's features are all 0.
    """

    def __init__(
        self,
        parameters: dict[str, Any],
        rounds: int | None,
        measure: Measure,
        table: SettingsTable | None = None,
        blind_share: float = 0.0,
    ) -> None:
        super().__init__(device="cpu")
        self._scip_parameters, self._rounds, self._measure = parameters, rounds, measure
        self._table, self._blind_share, self._is_blind = table, blind_share, False
        self._case: Case | None = None
        self._solve: ThreadedSolve | None = None
        self._asked, self._round, self._forfeits = Request(), 0, False
        self._started = self._system_s = 0.0
        observations = Composite(
            question=Categorical(len(Question)),
            context=Unbounded((len(CONTEXT_FEATURES),)),
            cuts=Unbounded((-1, len(CUT_FEATURES))),
            share=Unbounded(()),
            room=Unbounded((), dtype=torch.long),  # `max_selected`, by the name in checkpoints
        )
        # `plan` holds the fields of a `Schedule`, in order.
        actions = Composite(plan=Unbounded((4,)), order=Unbounded((-1,), dtype=torch.long))
        if table is not None:
            observations["problem"] = Unbounded((len(PROBLEM_FEATURES),))
            observations["tree"] = Unbounded((len(TREE_FEATURES),))
            actions["choices"] = Unbounded((len(table.groups),), dtype=torch.long)
            actions["moves"] = Unbounded((len(MOVES),), dtype=torch.long)
        self.observation_spec, self.action_spec = observations, actions
        self.reward_spec = Unbounded((1,))

    def assign(self, case: Case, seed: int) -> None:
        """Choose the case of the next `reset`. Its SCIP seed is shifted by `seed`."""
        self._case, self._forfeits = replace(case, seed=case.seed + seed), False
        # By the seed, so that samples which are compared with each other have seen the same.
        self._is_blind = random.Random(seed).random() < self._blind_share

    def forfeit(self) -> None:
        """End the assigned episode as a failure, once it has chosen its settings."""
        self._forfeits = True

    def finish(self, episode: TensorDict) -> Outcome:
        """Report on the solve that has just ended, and free it."""
        assert self._solve is not None and self._solve.solved is not None
        row, attachment = self._solve.solved.row, self._solve.attachment
        root = attachment.root
        measures = {name: row.get(name, math.nan) for name in COLUMNS if name != "objective"}
        offered = row.get("cuts_offered")
        measures["share_kept"] = row["cuts_kept"] / offered if offered else math.nan
        measures["rounds"] = len(root.bounds) - root.stopped
        measures["unfinished"] = not row["finished"]
        skip, unsure = None, False
        if self._table is None:
            skip, unsure = self._why_no_cut_was_chosen(), root.most_candidates < 2
        else:
            measures["escalated"] = bool(row.get("moves"))
            saved = torch.from_numpy(savings(self._solve.solved.statistics, self._table))
            saved *= self._measure.column == "time"
            episode["steps", "savings"] = saved.expand(len(episode["steps"]), -1, -1)
        started = time.perf_counter()
        self._free()
        system_s = self._system_s + time.perf_counter() - started - attachment.seconds
        return Outcome(measures, skip, unsure, system_s, truncated=not row["finished"])

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._free()
        super().close(raise_if_closed=raise_if_closed)

    def _reset(self, tensordict: TensorDict | None = None, **kwargs: Any) -> TensorDict:
        self._free()
        self._asked, self._round = Request(), 0
        # A collector resets once as it is built, before any case is assigned.
        if (case := self._case) is not None:
            self._started = time.perf_counter()
            model = open_case(case, self._scip_parameters)
            limit_s = case.time_limit_s
            self._solve = ThreadedSolve(model, self._table, self._rounds, limit_s, self._forfeits)
            self._wait()
        # TorchRL refuses an episode that is over at reset, so such a solve takes one empty step.
        return self._observe(done=False)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        if self._solve is None:
            raise RuntimeError("assign a case, and reset, before stepping")
        asked_in_round = self._round
        if self._asked.question != Question.NOTHING:
            self._solve.answer(_answer_in(tensordict, self._asked.question))
            self._wait()
        observation = self._observe(done=self._asked.question == Question.NOTHING)
        return observation.set("reward", torch.tensor([self._reward(asked_in_round)]))

    def _set_seed(self, seed: int | None) -> None:
        """Do nothing: the seed comes with each case."""

    def _wait(self) -> None:
        assert self._solve is not None
        self._asked = self._solve.next_question()
        if self._table is None:
            self._round = len(self._solve.attachment.root.bounds) - 1
        self._system_s = time.perf_counter() - self._started

    def _reward(self, asked_in_round: int) -> float:
        assert self._solve is not None and self._case is not None
        solved = self._solve.solved
        if solved is not None and solved.row["status"] == "error":
            return failure_reward(self._measure, self._case.time_limit_s)
        if self._measure.column != "bound_gain" or self._table is not None:
            return 0.0 if solved is None else final_reward(solved.row, self._measure)
        root = self._solve.attachment.root
        if not (bounds := root.bounds):
            return 0.0
        # The last step earns the rest of the policy's rounds, and none of those left to SCIP.
        until = self._round if solved is None else root.last_decided_round + 1
        after = bounds[until] if until < len(bounds) else root_bound(self._solve.model)
        return bound_gain(bounds[asked_in_round], after, bounds[0])

    def _why_no_cut_was_chosen(self) -> str | None:
        assert self._solve is not None and self._solve.solved is not None
        row, root = self._solve.solved.row, self._solve.attachment.root
        if row["status"] in NO_OPTIMUM:
            return NO_OPTIMUM[row["status"]]
        if not root.bounds:
            return "with no fractional LP" if row["finished"] else "out of time before any cut"
        if root.most_candidates < 2 and not root.stopped:
            return "with under two candidate cuts"
        return None

    def _observe(self, done: bool) -> TensorDict:
        asked = self._asked
        observation = TensorDict(
            question=torch.tensor(int(asked.question)),
            context=torch.from_numpy(asked.context),
            cuts=torch.from_numpy(asked.cuts),
            share=torch.tensor(asked.share),
            room=torch.tensor(asked.max_selected),
            done=torch.tensor([done]),
            terminated=torch.tensor([done]),
            device="cpu",
        )
        if self._table is not None:
            observation["problem"] = torch.from_numpy(asked.problem) * (not self._is_blind)
            observation["tree"] = torch.from_numpy(asked.tree)
        return observation

    def _free(self) -> None:
        if self._solve is not None:
            self._solve.close()
            self._solve = None


def _answer_in(step: TensorDict, question: Question) -> Schedule | list[int]:
    if question in (Question.START, Question.PLAN):
        rounds, stop, ranker, share = step["plan"].tolist()
        return Schedule(int(rounds), bool(stop), Ranker(int(ranker)), share)
    keys = {Question.PICK: "order", Question.SETTINGS: "choices", Question.ESCALATE: "moves"}
    return step[keys[question]].tolist()
