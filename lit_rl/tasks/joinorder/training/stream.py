"""Join ordering as a stream of whole episodes, since a plan is only measured once it is whole."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torchrl.envs import EnvBase

from lit_rl.collectors.rollout import rollout, until_done
from lit_rl.collectors.streams import SegmentJob, Stream, segment
from lit_rl.policies.base import Policy


@dataclass(frozen=True)
class PlanStream(Stream):
    """Episodes of a `JoinEnv`, until the job's steps have been played."""

    longest_episode: int  # rows

    def most_rows(self, steps: int) -> int:
        return 2 * steps + self.longest_episode  # at worst each step is an episode, with its reset

    def play(
        self, job: SegmentJob, env: EnvBase, policy: Policy, device: torch.device
    ) -> TensorDict:
        def act(step: TensorDict) -> TensorDict:
            guide = step.get("guide")  # a demonstration's action, or -1
            return policy(step) if guide < 0 else step.set("action", guide)

        torch.manual_seed(job.seed)
        epsilon = torch.as_tensor(job.epsilon, dtype=torch.float32)
        kept, returns, lengths, played = [], [], [], 0
        figures = defaultdict[str, list[float]](list)
        while played < job.steps:
            env.begin(job.seed + played, job.frames)
            start = env.reset()
            steps = until_done(rollout(env, act, start, device, epsilon=epsilon))
            played += len(steps)
            result = env.finish()
            for name, value in result.figures.items():
                figures[name].append(value)
            if result.rewards is not None:
                kept.append(rows := self.rows(start, steps, ["action"]))
                rows["reward"][1:, 0] = torch.tensor(result.rewards)
                returns.append(sum(result.rewards))
                lengths.append(len(steps))
        return segment(torch.cat(kept) if kept else None, returns, lengths, figures)
