"""Ways of using SCIP other than one plain solve: each must end with stock SCIP's answer."""

import numpy as np
import pytest
from pyscipopt import SCIP_PARAMSETTING, SCIP_RESULT, Model, Pricer, quicksum

from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.escalation import ACTIONS
from lit_rl.tasks.cutsel.runtime.parameters import preset
from tests.tasks.cutsel.problems import (
    LIGHT,
    TABLE,
    AtRandom,
    Steered,
    actions_of,
    attach,
    generated,
    tour,
)


def silent():
    (model := Model()).hideOutput()
    return model


class Pool(Pricer):
    """Brings in the items of a multidimensional knapsack as their reduced costs call for them."""

    def __init__(self, rows, weights, values):
        self.originals, self.weights, self.values = rows, weights, values

    def pricerinitsol(self):
        self.rows = [self.model.getTransformedCons(row) for row in self.originals]
        self.waiting = set(range(len(self.values)))

    def pricerredcost(self):
        duals = np.array([self.model.getDualsolLinear(row) for row in self.rows])
        for item in sorted(self.waiting):
            if -self.values[item] - duals @ self.weights[:, item] < -1e-6:
                self.waiting.remove(item)
                taken = self.model.addVar(vtype="B", obj=-self.values[item], pricedVar=True)
                for row, weight in zip(self.rows, self.weights[:, item], strict=True):
                    self.model.addConsCoeff(row, taken, weight)
        return {"result": SCIP_RESULT.SUCCESS}

    def pricerfarkas(self):
        return {"result": SCIP_RESULT.SUCCESS}  # no further item can make room


def priced(seed):
    rng, model = np.random.default_rng(seed), silent()
    weights = rng.integers(10, 60, (3, 16)).astype(float)
    slack = model.addVar()
    rows = [model.addCons(slack <= row.sum() // 2, modifiable=True) for row in weights]
    model.includePricer(Pool(rows, weights, weights.sum(0) // 3 + rng.integers(9, size=16)), "", "")
    return model


def decomposed(seed, sites=9, customers=8):
    """Facility location by Benders' decomposition."""
    rng, master, flows = np.random.default_rng(seed), silent(), silent()
    rooms = rng.integers(20, 60, sites).tolist()
    for site, room in enumerate(rooms):
        master.addVar(f"open{site}", "B", obj=3 * room + int(rng.integers(9)))
    opened = [flows.addVar(f"open{site}", ub=1) for site in range(sites)]
    sent = [[flows.addVar(obj=int(rng.integers(1, 4))) for _ in range(customers)] for _ in rooms]
    for row, room, is_open in zip(sent, rooms, opened, strict=True):
        flows.addCons(quicksum(row) <= room * is_open)
    for column in zip(*sent, strict=True):
        flows.addCons(quicksum(column) + flows.addVar(obj=50) >= int(rng.integers(15, 30)))
    master.setPresolve(SCIP_PARAMSETTING.OFF)
    master.setParams({"misc/allowstrongdualreds": False, "misc/allowweakdualreds": False})
    master.initBendersDefault(flows)
    return master


def knapsack(seed, items=12):
    rng, model = np.random.default_rng(seed), silent()
    weights = rng.integers(10, 60, (3, items))
    taken = [model.addVar(vtype="B", obj=-int(value)) for value in weights.sum(0) // 3]
    for row in weights.tolist():
        model.addCons(quicksum(w * x for w, x in zip(row, taken, strict=True)) <= sum(row) // 2)
    return model


def with_pauses(model):
    for nodes in (1, 10, 30, 31, 40, 130, -1):
        model.setParam("limits/totalnodes", nodes)
        model.optimize()
    return model.getStatus(), round(model.getObjVal(), 4)


def counted(model):
    model.setParamsCountsols()
    model.count()
    return model.getNCountedSols()


def reoptimised(model):
    model.enableReoptimization()
    variables, optima = model.getVars(), []
    for turn in range(3):
        model.optimize()
        optima.append(round(model.getObjVal(), 4))
        model.freeReoptSolve()
        costs = (-x * (30 + (7 * place + turn) % 11) for place, x in enumerate(variables))
        model.chgReoptObjective(quicksum(costs))
    return optima


MODES = {
    "pricer": (priced, with_pauses),
    "benders": (decomposed, with_pauses),
    "lazy": (lambda seed: tour(seed, 22), with_pauses),
    "plain": (lambda seed: generated("lot_sizing", 0.4, seed), with_pauses),
    "counting": (knapsack, counted),
    "reoptimisation": (knapsack, reoptimised),
}


@pytest.mark.parametrize("mode", MODES)
def test_no_choice_or_move_changes_the_answer(mode):
    build, solve = MODES[mode]
    expected = solve(build(0))
    eager = Steered(TABLE, LIGHT | {"restarts": "off"}, ACTIONS)
    for decider in (eager, *(AtRandom(TABLE, seed) for seed in range(3))):
        with attach(model := build(0), decider):
            assert solve(model) == expected


@pytest.mark.parametrize("is_enabled_first", [True, False])
def test_a_fixed_setting_changes_no_optimum_of_a_reoptimisation(is_enabled_first):
    model = knapsack(1)
    if is_enabled_first:
        model.enableReoptimization()
    Attachment(model, parameters=TABLE.groups["strong_branching_propagation"]["off"])
    assert reoptimised(model) == [-202, -220, -223]


@pytest.mark.parametrize("build", [priced, decomposed])
def test_a_decomposition_gets_no_plugin_that_scip_leaves_off(build):
    Attachment(model := build(0), parameters=preset("feasibility"))
    assert model.getParam("heuristics/dins/freq") == -1
    assert with_pauses(model) == with_pauses(build(0))


@pytest.mark.parametrize("mode", ["pricer", "benders", "plain"])
def test_a_restart_is_made_only_where_scip_could_make_one(mode):
    model = MODES[mode][0](0)
    attachment = attach(model, Steered(TABLE, LIGHT | {"restarts": "off"}, ["restart"]))
    with_pauses(model)
    assert actions_of(attachment) == ["restart"]
    assert (model.getNRuns() > 1) == (mode == "plain")
