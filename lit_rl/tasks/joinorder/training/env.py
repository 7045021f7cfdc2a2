"""Building a plan as a TorchRL environment. Rewards come once the whole plan has been measured."""

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lit_rl.errors import require
from lit_rl.tasks.joinorder.db.explain import Merge
from lit_rl.tasks.joinorder.db.session import Access, Session
from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.sql.forcing import members
from lit_rl.tasks.joinorder.sql.query import Way
from lit_rl.tasks.joinorder.training.measuring import Course, EpisodeResult, Measurer
from lit_rl.utils.specs import MASK, Field, composite

# Some queries allow no more than their order to be forced, so the policy must know that way too.
_ORDER_ONLY_SHARE = 0.1
_MOST_FAILURES = 200  # in a row


class JoinEnv(EnvBase):
    """Played by a `PlanStream`. Each block ends a return, and the last the episode."""

    def __init__(self, course: Course, access: Access) -> None:
        super().__init__(batch_size=[1])
        self._course, self._session = course, Session(access)
        self._measurer, self._failures = Measurer(self._session, course.scale), 0
        chances = np.sqrt([exercise.weight for exercise in course.exercises])
        self._chances = chances / chances.sum()
        self._shown: set[tuple[str, bool]] = set()
        whole, flag = Field((), "int64"), Field((), "bool")
        fields = course.fields | {"step_count": whole, "guide": whole, "end_of_life": flag}
        self.observation_spec = composite(fields, 1)
        self.action_spec = Categorical(fields[MASK].shape[0], (1,))
        self.reward_spec = Unbounded((1, 1))
        done = Categorical(2, (1, 1), dtype=torch.bool)
        self.done_spec = Composite(done=done, terminated=done, shape=(1,))
        self.begin(0, 0)  # a collector resets once as it is built

    def begin(self, seed: int, frames: int) -> None:
        """Choose the episode of the next `reset`, given the frames that the run has collected."""
        course, rng = self._course, np.random.default_rng(seed)
        self._exercise = course.exercises[rng.choice(len(self._chances), p=self._chances)]
        self._timed = course.estimate_frames is not None and frames >= course.estimate_frames
        is_first = (self._exercise.name, self._timed) not in self._shown
        self._is_guided = course.demonstrations > 0 and (
            is_first or rng.random() < course.demonstrations
        )
        wanted: Way = "order" if rng.random() < _ORDER_ONLY_SHARE else course.forcing
        self._way = self._exercise.query.way(wanted)

    def finish(self) -> EpisodeResult:
        """Reward the episode just played."""
        self._shown.add((self._exercise.name, self._timed))
        result = self._measurer.measure_plan(self._exercise, self._forests, self._timed)
        self._failures = self._failures + 1 if result.rewards is None else 0
        require(
            self._failures < _MOST_FAILURES,
            f"{_MOST_FAILURES} plans in a row could not be measured, last {self._measurer.failure}",
        )
        return result

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._session.close()
        super().close(raise_if_closed=raise_if_closed)

    def _set_seed(self, seed: int | None) -> None:
        self.begin(seed or 0, 0)

    def _reset(self, tensordict: TensorDict | None = None) -> TensorDict:
        self._forests, self._count = [Forest(self._exercise.problems[0], self._way)], 0
        return self._observe(ends_block=False)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        self._forests[-1] = self._forests[-1].after(int(tensordict.get("action")))
        self._count += 1
        ends_block, remaining = (
            self._forests[-1].is_whole,
            self._exercise.problems[len(self._forests) :],
        )
        if ends_block and remaining:
            self._forests.append(Forest(remaining[0], self._way))
        return self._observe(ends_block).set("reward", torch.zeros(1, 1))

    def _observe(self, ends_block: bool) -> TensorDict:
        forest, step = self._forests[-1], {}
        for key, array in forest.state(self._timed).items():
            shape, dtype = self._course.fields[key]
            step[key] = np.full((1, *shape), -1 if key == "links" else 0, dtype)
            step[key][(slice(1), *map(slice, array.shape))] = array
        guide = -1
        if self._is_guided:
            guide = following(forest, self._exercise.own_plan[len(self._forests) - 1])
        step |= {"step_count": np.array([self._count]), "guide": np.array([guide])}
        step["end_of_life"] = np.array([ends_block])
        step |= {key: np.array([[forest.is_whole]]) for key in ("done", "terminated")}
        return TensorDict({key: torch.from_numpy(array) for key, array in step.items()}, [1])


def following(forest: Forest, merges: list[Merge]) -> int:
    """Return the candidate most like PostgreSQL's next join, or -1 if none joins those two."""
    if len(forest.moves) >= len(merges):
        return -1
    outer, inner, operator = merges[len(forest.moves)]
    bits = [sum(1 << n for n in under) for under in members(forest.problem.block, forest.moves)]
    likeness = [
        (2 * (how == operator) + (bits[right] == inner), -action)
        for action, (left, right, how, _) in enumerate(forest.candidates.moves.tolist())
        if {bits[left], bits[right]} == {outer, inner}
    ]
    return -max(likeness)[1] if likeness else -1
