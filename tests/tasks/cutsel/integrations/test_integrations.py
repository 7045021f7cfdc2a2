"""The real modelling libraries, on a knapsack whose optimum is 15 + 13 + 5."""

import numpy as np
import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelector
from tests.tasks.cutsel.solver.test_steering import changes

VALUES, WEIGHTS, ROOM = [15, 13, 10, 5], [7, 6, 6, 3], 16
OWN = {"separating/maxroundsroot": 77}


@pytest.fixture
def selector(monkeypatch):
    selector, attach = CutSelector.load(), CutSelector._attach
    selector.models = []

    def spy(self, model, keep):
        self.models.append(model)
        assert set(keep) == set(OWN)
        return attach(self, model, keep=keep)

    monkeypatch.setattr(CutSelector, "_attach", spy)
    yield selector
    (model,) = selector.models
    assert changes(model).items() > OWN.items() and "separating/lit_rl/freq" in model.getParams()


def test_pulp(selector):
    pulp = pytest.importorskip("pulp")
    problem = pulp.LpProblem("knapsack", pulp.LpMaximize)
    taken = [problem.add_variable(f"x{i}", cat="Binary") for i in range(4)]
    problem += pulp.lpDot(VALUES, taken)
    problem += pulp.lpDot(WEIGHTS, taken) <= ROOM
    problem.solve(selector.pulp(msg=False, options=[f"{n}={v}" for n, v in OWN.items()]))
    assert problem.objective.value() == 33


def test_pyomo(selector):
    pyomo = pytest.importorskip("pyomo.environ")
    model = pyomo.ConcreteModel()
    model.x = pyomo.Var(range(4), within=pyomo.Binary)
    model.value = pyomo.Objective(expr=sum(v * model.x[i] for i, v in enumerate(VALUES)), sense=-1)
    model.room = pyomo.Constraint(expr=sum(w * model.x[i] for i, w in enumerate(WEIGHTS)) <= ROOM)
    selector.pyomo().solve(model, solver_options=OWN)
    assert model.value() == 33


def test_cvxpy(selector):
    cvxpy = pytest.importorskip("cvxpy")
    taken = cvxpy.Variable(4, boolean=True)
    constraints = [np.array(WEIGHTS) @ taken <= ROOM]
    problem = cvxpy.Problem(cvxpy.Maximize(np.array(VALUES) @ taken), constraints)
    assert problem.solve(solver=selector.cvxpy(), scip_params=dict(OWN)) == pytest.approx(33)


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr("lit_rl.tasks.cutsel.selector.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'lit_rl\[pulp\]'"):
        CutSelector.load().pulp()
