"""A task with a known answer. The high level should name the case's parity, and the low level
the opposite. Each case adds its own large offset, which only a baseline can take out again."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from lightning import Callback, Trainer
from tensordict import TensorDict
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import nn
from torch.distributions import Categorical
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase

from lit_rl.episodes import Outcome
from lit_rl.policies.base import Likelihood, StochasticPolicy
from lit_rl.task import Case, Contender, Measure, Task


class ToyPolicy(StochasticPolicy):
    summary_size = 2

    def __init__(self):
        super().__init__()
        self.in_keys, self.out_keys = ["parity"], ["action"]
        self.high, self.low = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
        nn.init.zeros_(self.high.weight)
        nn.init.zeros_(self.low.weight)

    def forward(self, step):
        logits = torch.stack([self.high(step["parity"]), self.low(step["parity"])])
        explore = interaction_type() == InteractionType.RANDOM
        action = Categorical(logits=logits).sample() if explore else logits.argmax(-1)
        return step.set("action", action)

    def levels(self):
        return {"high": self.high, "low": self.low}

    def likelihood(self, batch, level, wanted):
        choice = Categorical(logits=self.levels()[level](batch["steps", "parity"]))
        log_prob = choice.log_prob(batch["steps", "action"][:, int(level == "low")])
        return Likelihood(log_prob * wanted, choice.entropy() * wanted, wanted)

    def summarise(self, batch):
        return batch["steps", "parity"]

    def chance_of_right_answers(self):
        high, low = self.high.weight.softmax(0), self.low.weight.softmax(0)
        return torch.cat([high.diag(), low.flip(0).diag()]).detach()


def payoff(action, number):
    return float(action[0] == number % 2) + float(action[1] != number % 2)


class ToyEnv(EnvBase):
    def __init__(self, task):
        super().__init__()
        self.task, self.number, self.seed = task, 0, 0
        self.observation_spec = Composite(parity=Unbounded((2,)))
        self.action_spec = Unbounded((2,), dtype=torch.long)

    def assign(self, case, seed):
        self.number, self.seed = case.source, seed

    def finish(self, episode):
        measures = {"case": self.number, "pid": os.getpid(), "seed": self.seed % 2**20}
        measures["threads"] = torch.get_num_threads()
        return Outcome(measures, "dull" if self.number in self.task.dull else None)

    def _reset(self, tensordict=None):
        return TensorDict(parity=torch.eye(2)[self.number % 2])

    def _step(self, tensordict):
        if self.number == self.task.raising:
            raise RuntimeError("the toy broke")
        if self.number == self.task.exiting:
            os._exit(7)
        if self.number == self.task.blocked:
            Path(self.task.release).with_name("held").touch()
            while not Path(self.task.release).exists():
                time.sleep(0.01)
        reward = payoff(tensordict["action"], self.number) + 2.0 * (self.number % 2)
        return self._reset().update({"reward": [reward], "done": [True], "terminated": [True]})

    def _set_seed(self, seed):
        pass


@dataclass
class ToyTask(Task):
    size: int = 8
    dull: list[int] = field(default_factory=list)
    raising: int | None = None
    exiting: int | None = None
    blocked: int | None = None  # this case lasts until the file `release` exists
    release: str = ""
    cached: bool = False
    hangs_at_start: bool = False  # once
    columns = ("return", "pid")

    def prepare(self):
        pass

    def cases(self, split):
        names = [f"{split}-{n}" for n in range(self.size)]
        return [Case(name, source=n, key=name * self.cached) for n, name in enumerate(names)]

    def make_env(self):
        if self.hangs_at_start and not Path(self.release).exists():
            Path(self.release).touch()
            time.sleep(9999)
        return ToyEnv(self)

    def objective(self):
        return Measure("return", "return", "difference", higher_is_better=True)

    def baselines(self):
        return [Contender("zeros", "always zero", None, "zeros")]

    def score(self, contender, case):
        if case.source == self.exiting and contender.recipe is not None:
            os._exit(7)
        if case.source == self.raising:
            raise RuntimeError("the toy broke")
        action = [0, 0]
        if contender.recipe is not None:
            step = TensorDict(parity=torch.eye(2)[case.source % 2])
            action = contender.recipe.build()(step)["action"]
        row = {"return": payoff(action, case.source), "pid": os.getpid()}
        return {"status": "done", "finished": True, **row}


class Recorder(Callback):
    """Keeps each batch, and calls `then(trainer, batches)` after it."""

    def __init__(self, then=None):
        self.batches, self.then = [], then

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.batches.append(batch)
        if self.then:
            self.then(trainer, self.batches)

    def column(self, *key):
        return torch.cat([batch[key] for batch in self.batches])


def trainer(folder, *callbacks, **options):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "max_epochs": -1,
    }
    return Trainer(
        default_root_dir=folder,
        callbacks=list(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **defaults | options,
    )
