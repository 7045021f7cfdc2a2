"""Groups of episodes on one case: drawing them, and joining them into a batch."""

from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np
import torch
from tensordict import TensorDict

from lit_rl.collectors.jobs import EpisodeJob
from lit_rl.collectors.workers import Played
from lit_rl.episodes import Outcome, concatenate
from lit_rl.errors import InputError
from lit_rl.task import Case


@dataclass
class Group:
    """Several samples of one case, which are trained on together or not at all."""

    case: Case
    futures: list[Future[Played]]
    skip: str | None = None  # why it trains nothing

    def done(self) -> bool:
        """Whether every sample has ended."""
        return all(future.done() for future in self.futures)

    def is_lost(self) -> bool:
        """Whether a sample was given up on. An error is raised now, not when all have ended."""
        return None in [future.result() for future in self.futures if future.done()]

    def outcomes(self) -> list[Outcome]:
        """Return how the samples ended, or raise the first one's error."""
        return [future.result().result["outcome"] for future in self.futures]


@dataclass
class Skips:
    """Which cases have offered nothing to learn, and why."""

    reasons: dict[str, str] = field(default_factory=dict)
    any_choice: bool = False

    def judge(self, group: Group) -> None:
        """Set a finished group's `skip`. One sample may show what the others could not."""
        outcomes = group.outcomes()
        if reasons := [outcome.skip for outcome in outcomes if outcome.skip]:
            group.skip = self.reasons[group.case.name] = reasons[0]
        elif all(outcome.unsure for outcome in outcomes):
            group.skip = self.reasons.get(group.case.name)
        else:
            self.any_choice = True

    def offer_nothing(self, cases: list[Case]) -> bool:
        """Whether all these cases have been skipped, and none has ever offered a choice."""
        if self.any_choice:
            return False
        return all(case.name in self.reasons for case in cases)

    def complaint(self) -> InputError:
        """Say so."""
        counts = Counter(self.reasons.values()).most_common()
        why = ", ".join(f"{count} {reason}" for reason, count in counts)
        return InputError(f"nothing to learn: no training case offers a choice ({why})")


def draw_jobs(
    cases: list[Case], samples: int, seed: int, rank: int, number: int
) -> list[EpisodeJob]:
    """Return the jobs of the nth group. Cases come in a new order in each pass."""
    sweep, place = divmod(number, len(cases))
    case = cases[np.random.default_rng([seed, rank, 0, sweep]).permutation(len(cases))[place]]
    seeds = np.random.default_rng([seed, rank, 1, number]).integers(2**31 - 1, size=samples + 1)
    env_seed, *policy_seeds = seeds.tolist()
    return [EpisodeJob(case, env_seed, policy_seed) for policy_seed in policy_seeds]


def collate(groups: list[Group], version: int) -> TensorDict:
    """Lay finished groups out as `lit_rl.episodes` describes, for weights of this version."""
    return concatenate([_as_batch(group, version) for group in groups])


def _as_batch(group: Group, version: int) -> TensorDict:
    samples, outcomes = [future.result() for future in group.futures], group.outcomes()
    packed, trains = [sample.result for sample in samples], group.skip is None
    steps = TensorDict.cat([episode["steps"] for episode in packed])
    lengths = torch.tensor([len(episode["steps"]) for episode in packed])
    steps["episode"] = torch.repeat_interleave(lengths)
    steps["trains"] = torch.full([len(steps)], trains)
    episodes = TensorDict(
        group=torch.zeros(len(samples), dtype=torch.long),
        trains=torch.full([len(samples)], trains),
        lag=torch.tensor([version - sample.version for sample in samples]),
        measures={
            name: torch.tensor([float(outcome.measures[name]) for outcome in outcomes])
            for name in outcomes[0].measures
        },
        batch_size=[len(samples)],
    )
    ragged = {
        key: torch.cat([episode["ragged", key] for episode in packed])
        for key in packed[0]["ragged"].keys()  # noqa: SIM118 (iterating gives rows)
    }
    return TensorDict(steps=steps, episodes=episodes, ragged=ragged)
