"""Small real problems, and a decider that follows a script."""

import numpy as np

from lit_rl.tasks.cutsel.instances.generators import FAMILIES
from lit_rl.tasks.cutsel.policy.terms import ALL_ROUNDS, Plan
from lit_rl.tasks.cutsel.solver.plugin import Attachment

PURE_LP = "Minimize\n obj: x + 2 y\nSubject To\n c: x + y >= 1.5\n d: x - y <= 0.25\nEnd\n"
INFEASIBLE = "Minimize\n obj: x\nSubject To\n c: 2 x + 2 y = 1\nBinary\n x y\nEnd\n"
UNBOUNDED = "Maximize\n obj: x + y\nSubject To\n c: x - y <= 1\nGeneral\n x y\nEnd\n"
PRESOLVED = "Maximize\n obj: 3 x + 2 y\nSubject To\n c: x + y <= 1\nBinary\n x y\nEnd\n"


def generated(family="lot_sizing", scale=0.5, seed=0):
    # A shorter horizon than the product's, so that lot sizing stays quick with few cuts.
    shorter = {"periods": 8} if family == "lot_sizing" else {}
    model = FAMILIES[family](np.random.default_rng(seed), scale, **shorter)
    model.hideOutput()
    return model


def write_instances(folder, count, family="lot_sizing", scale=0.4, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        path = folder / f"{family}{seed}.mps"
        generated(family, scale, seed).writeProblem(str(path), verbose=False)
    return folder


class Script:
    """Gives its plans in turn, repeating the last, and keeps what it was asked."""

    def __init__(self, *plans, pick=lambda cuts, room: [0]):
        self.plans, self.choose = list(plans) or [Plan(ALL_ROUNDS)], pick
        self.contexts, self.offers = [], []

    def plan(self, context, at_start):
        self.contexts.append(context)
        return self.plans[min(len(self.contexts), len(self.plans)) - 1]

    def pick(self, context, cuts, share, room):
        self.offers.append(cuts)
        return self.choose(cuts, room)


def run(model, decider, rounds=ALL_ROUNDS):
    with Attachment(model, decider, rounds) as attachment:
        model.optimize()
    return attachment
