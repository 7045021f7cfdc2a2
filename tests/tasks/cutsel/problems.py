"""Small real problems, and a decider that follows a script."""

from itertools import combinations

import numpy as np
from pyscipopt import SCIP_PROPTIMING, SCIP_RESULT, Conshdlr, Model, Prop, quicksum

from lit_rl.tasks.cutsel.instances.generators import FAMILIES
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.component import Part, component_class
from lit_rl.tasks.cutsel.runtime.cuts.schedule import (
    ALL_ROUNDS,
    Asked,
    Schedule,
    cuts_to_keep,
    schedule_of,
)
from lit_rl.tasks.cutsel.runtime.escalation import ACTIONS
from lit_rl.tasks.cutsel.tuning.table import freedom_of


def spaces_of(freedom, names=("cuts", "settings", "escalation")):
    return {name: component_class(name).configure(freedom) for name in names}


TABLE = freedom_of({}, [], {})
SPACES = spaces_of(TABLE)
SETTINGS = component_class("settings")("settings", SPACES["settings"])
LIGHT = {"rounds": "off", "heuristics": "off", "presolving": "off", "branching": "pscost"}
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

    def __init__(self, *plans, pick=lambda cuts, max_selected: [0]):
        self.plans, self.choose = list(plans) or [Schedule(ALL_ROUNDS)], pick
        self.contexts, self.offers = [], []
        self.spaces = {"cuts": {"stop": None}}

    def parts(self, rounds):
        specs = self.spaces | {"cuts": self.spaces["cuts"] | {"rounds": rounds}}
        return [Part(component_class(n)(n, spec), getattr(self, n)) for n, spec in specs.items()]

    def cuts(self, asked):
        if asked["question"] == Asked.PICK:
            return {"order": self.pick(asked["cuts"], float(asked["share"]), int(asked["room"]))}
        return self.plan(asked["context"], asked["question"] == Asked.START).answer()

    def plan(self, context, at_start):
        self.contexts.append(context)
        return self.plans[min(len(self.contexts), len(self.plans)) - 1]

    def pick(self, cuts, share, max_selected):
        self.offers.append(cuts)
        return self.choose(cuts, max_selected)


class Steered(Script):
    """Also makes the named choices from a table, and takes the named actions at each chance."""

    def __init__(self, table, choices, actions=(), plans=(), **options):
        super().__init__(*plans, **options)
        self.spaces, self.choices, self.actions = spaces_of(table), choices, actions
        self.problems, self.trees = [], []

    def settings(self, asked):
        self.problems.append(asked["problem"])
        groups = self.spaces["settings"]["groups"].items()
        choices = [list(options).index(self.choices.get(name, "stock")) for name, options in groups]
        return {"settings_choices": choices}

    def escalation(self, asked):
        self.trees.append(asked["escalation_features"])
        return {"escalation_choices": [action in self.actions for action in ACTIONS]}


class AtRandom(Script):
    """Answers every question at random."""

    def __init__(self, table, seed):
        self.spaces, self.rng = spaces_of(table), np.random.default_rng(seed)

    def settings(self, asked):
        sizes = [len(group) for group in self.spaces["settings"]["groups"].values()]
        return {"settings_choices": self.rng.integers(sizes).tolist()}

    def escalation(self, asked):
        return {"escalation_choices": (self.rng.random(len(ACTIONS)) < 0.4).tolist()}

    def plan(self, context, at_start):
        plan = schedule_of(self.rng.integers([2, 3, 5, 8, 2]).tolist(), at_start)
        return Schedule() if at_start and self.rng.random() < 0.6 else plan

    def pick(self, cuts, share, max_selected):
        kept = cuts_to_keep(share, len(cuts), max_selected)
        return self.rng.permutation(len(cuts))[:kept].tolist()


class Subtours(Conshdlr):
    """Lazy constraints, which are also separated: every tour must pass through all cities."""

    def __init__(self, edges, cities):
        self.edges, self.cities, self.separations = edges, cities, 0

    def island(self, solution):
        used = [edge for edge, x in self.edges.items() if self.model.getSolVal(solution, x) > 1e-6]
        reached = {0}
        for _ in range(self.cities):
            reached |= {city for edge in used if reached & set(edge) for city in edge}
        return reached if len(reached) < self.cities else None

    def conscheck(self, constraints, solution, *flags):
        return {"result": SCIP_RESULT.INFEASIBLE if self.island(solution) else SCIP_RESULT.FEASIBLE}

    def consenfolp(self, *args):
        if not (island := self.island(None)):
            return {"result": SCIP_RESULT.FEASIBLE}
        leaving = (x for edge, x in self.edges.items() if len(island & set(edge)) == 1)
        self.model.addCons(quicksum(leaving) >= 2)
        return {"result": SCIP_RESULT.CONSADDED}

    consenfops = consenfolp

    def conssepalp(self, *args):
        self.separations += 1
        added = self.consenfolp()["result"] == SCIP_RESULT.CONSADDED
        return {"result": SCIP_RESULT.CONSADDED if added else SCIP_RESULT.DIDNOTFIND}

    def conslock(self, constraint, kind, positive, negative):
        for x in self.edges.values():
            self.model.addVarLocksType(x, kind, positive + negative, positive + negative)


def tour(seed, cities=12):
    """A travelling salesman's problem. Its handler is `model.data`."""
    places, model = np.random.default_rng(seed).random((cities, 2)), Model()
    model.hideOutput()
    edges = {
        (i, j): model.addVar(vtype="B", obj=round(100 * np.linalg.norm(places[i] - places[j])))
        for i, j in combinations(range(cities), 2)
    }
    for city in range(cities):
        model.addCons(quicksum(x for edge, x in edges.items() if city in edge) == 2)
    model.data = Subtours(edges, cities)
    model.includeConshdlr(model.data, "subtours", "", 0, -10, -10, sepafreq=1, needscons=False)
    model.setParam("misc/allowstrongdualreds", False)
    return model


def broken_tour(seed):
    model = tour(seed, 5)
    model.data.edges = None
    return model


def auction(seed):
    return generated("auction", 0.7, seed)


def with_own_parameters(seed):
    (model := auction(seed)).setParams({"lp/pricing": "s", "separating/maxroundsroot": 50})
    return model


def one_of_seven(seed):
    (model := generated("auction", 0.2, seed % 7)).setProbName(f"day{seed}")
    return model


def plants(day, sites=12, customers=25, prefix="open"):
    """One model of facility location, whose demand changes from day to day."""
    rng, model = np.random.default_rng(0), Model()
    model.hideOutput()
    fixed, costs = rng.integers(40, 90, sites), rng.integers(1, 20, (customers, sites))
    demands = np.random.default_rng(day).uniform(0.9, 1.1, customers)
    opened = [model.addVar(f"{prefix}_{n}", "B", obj=int(fixed[n])) for n in range(sites)]
    flows = [[model.addVar(obj=int(cost)) for cost in row] for row in costs]
    for row, demand in zip(flows, demands, strict=True):
        model.addCons(quicksum(row) >= demand)
    for site, one in enumerate(opened):
        model.addCons(quicksum(row[site] for row in flows) <= 7 * one)
    return model


def market_split(seed):
    """Equations over binaries: hard to satisfy, and hard to refute."""
    rng, model = np.random.default_rng(seed), Model()
    model.hideOutput()
    taken = [model.addVar(vtype="B", obj=1) for _ in range(30)]
    for row in rng.integers(100, size=(4, 30)).tolist():
        model.addCons(quicksum(a * x for a, x in zip(row, taken, strict=True)) == sum(row) // 2)
    return model


class NeedsCuts(Prop):
    """A caller's mistake: it wrongly cuts off every node unless SCIP's Gomory cuts are on."""

    def propexec(self, timing):
        is_on = self.model.getParam("separating/gomory/freq") >= 0
        return {"result": SCIP_RESULT.DIDNOTRUN if is_on else SCIP_RESULT.CUTOFF}


def fragile(seed):
    (model := auction(seed)).includeProp(
        NeedsCuts(), "needs_cuts", "", 0, 0, SCIP_PROPTIMING.BEFORELP, priority=10**6, delay=False
    )
    return model


def logical(seed, items=14):
    """A knapsack with indicator constraints, and SOS constraints of both types."""
    rng, model = np.random.default_rng(seed), Model()
    model.hideOutput()
    amounts = [model.addVar(ub=9, obj=int(rng.integers(5, 30))) for _ in range(items)]
    for amount in amounts:
        idle = model.addVar(vtype="B", obj=int(rng.integers(10, 60)))
        model.addConsIndicator(amount <= 0, idle)
    for _ in range(3):
        model.addCons(quicksum(int(rng.integers(1, 20)) * x for x in amounts) <= 25 * items)
    model.addConsSOS1(amounts[:4])
    model.addConsSOS2(amounts[4:9])
    model.setMaximize()
    return model


def attach(model, script, rounds=None, keep=()):
    return Attachment(model, script.parts(rounds), keep=keep)


def run(model, script, rounds=None):
    with attach(model, script, rounds) as attachment:
        model.optimize()
    return attachment


def actions_of(attachment):
    return attachment.components["escalation"].taken
