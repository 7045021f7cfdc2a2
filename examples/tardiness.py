"""Order the jobs of one machine, so that their weighted lateness is small."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torch.distributions import Categorical
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase, ExplorationType, exploration_type

from lit_rl.episodes import Outcome
from lit_rl.policies.base import Level, Likelihood, StochasticPolicy
from lit_rl.task import Case, Contender, Measure, Row, Split, Task

JOBS = 8  # each is a row: its length, its weight, the time until it is due, and whether it waits
RULES = {"due_date": lambda jobs: jobs[:, 2], "weighted_length": lambda j: j[:, 0] / j[:, 1]}


def deal(seed: int) -> Tensor:  # [JOBS, 4]
    random = torch.rand(JOBS, 4, generator=torch.Generator().manual_seed(seed))
    return random * torch.tensor([1, 1, 3.5, 0]) + torch.tensor([0.1, 0.1, 0, 1])


def run_job(jobs: Tensor, job: Tensor) -> tuple[Tensor, float]:
    after = jobs - jobs[job, 0] * torch.eye(4)[2]
    after[job, 3] = 0
    return after, float(after[job, 1] * (-after[job, 2]).relu())


class Machine(EnvBase):
    def __init__(self) -> None:
        super().__init__()
        self.observation_spec = Composite(jobs=Unbounded((JOBS, 4)))
        self.action_spec = Unbounded((), dtype=torch.long)
        self.case = Case("any")  # TorchRL resets once before a case is assigned

    def assign(self, case: Case, seed: int) -> None:
        self.case = case

    def finish(self, episode: TensorDict) -> Outcome:
        return Outcome()

    def _reset(self, tensordict: TensorDict | None = None) -> TensorDict:
        return TensorDict(jobs=deal(self.case.seed))

    def _step(self, step: TensorDict) -> TensorDict:
        jobs, cost = run_job(step["jobs"], step["action"])
        return TensorDict(jobs=jobs, reward=[-cost], done=[not jobs[:, 3].any()])

    def _set_seed(self, seed: int | None) -> None: ...


class Dispatcher(StochasticPolicy):
    def __init__(self, width: int = 32) -> None:
        super().__init__(width=width)  # what rebuilds it from a checkpoint
        self.in_keys, self.out_keys = ["jobs"], ["action"]
        self.urgency = nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 1))

    def choice(self, jobs: Tensor) -> Categorical:  # [..., JOBS, 4]
        return Categorical(logits=self.urgency(jobs)[..., 0].masked_fill(jobs[..., 3] == 0, -1e9))

    def forward(self, step: TensorDict) -> TensorDict:
        choice, explores = self.choice(step["jobs"]), exploration_type() == ExplorationType.RANDOM
        return step.set("action", choice.sample() if explores else choice.mode)

    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        choice, taken = self.choice(batch["steps", "jobs"]), batch["steps", "action"]
        return Likelihood(choice.log_prob(taken) * wanted, choice.entropy() * wanted, wanted)


class Tardiness(Task):
    columns = ("tardiness",)

    def cases(self, split: Split) -> list[Case]:
        seeds = {"train": range(2000), "validation": range(2000, 2100), "test": range(2100, 2300)}
        return [Case(f"day-{seed}", seed) for seed in seeds[split]]

    def make_env(self) -> EnvBase:
        return Machine()

    def objective(self) -> Measure:
        return Measure("tardiness", "weighted tardiness", "difference")

    def baselines(self) -> list[Contender]:
        return [Contender(name, f"the {name} rule") for name in RULES]

    def score(self, contender: Contender, case: Case) -> Row:
        jobs, total, policy = deal(case.seed), 0.0, contender.recipe and contender.recipe.build()
        for _ in range(JOBS):
            ranks = -policy.choice(jobs).logits if policy else RULES[contender.name](jobs)
            jobs, cost = run_job(jobs, ranks.masked_fill(jobs[:, 3] == 0, torch.inf).argmin())
            total += cost
        return {"status": "ok", "finished": True, "tardiness": total}
