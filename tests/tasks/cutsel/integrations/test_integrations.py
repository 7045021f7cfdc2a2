"""The real modelling libraries, on a knapsack whose optimum is 15 + 13 + 5."""

import warnings
from copy import copy, deepcopy
from dataclasses import replace
from pickle import dumps, loads

import numpy as np
import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.runtime.switches import is_watched
from tests.tasks.cutsel.problems import generated
from tests.tasks.cutsel.runtime.test_settings_and_escalation import changes

VALUES, WEIGHTS, ROOM = [15, 13, 10, 5], [7, 6, 6, 3], 16
OWN = {"separating/maxroundsroot": 77}


def with_pulp(solver):
    pulp = pytest.importorskip("pulp")
    problem = pulp.LpProblem("knapsack", pulp.LpMaximize)
    taken = [problem.add_variable(f"x{i}", cat="Binary") for i in range(4)]
    problem += pulp.lpDot(VALUES, taken)
    problem += pulp.lpDot(WEIGHTS, taken) <= ROOM
    solver.msg, solver.options = False, [f"{n}={v}" for n, v in OWN.items()]
    problem.solve(solver)
    return problem.objective.value(), problem.solverModel


def with_pyomo(solver):
    pyomo = pytest.importorskip("pyomo.environ")
    model = pyomo.ConcreteModel()
    model.x = pyomo.Var(range(4), within=pyomo.Binary)
    model.value = pyomo.Objective(expr=sum(v * model.x[i] for i, v in enumerate(VALUES)), sense=-1)
    model.room = pyomo.Constraint(expr=sum(w * model.x[i] for i, w in enumerate(WEIGHTS)) <= ROOM)
    solver.solve(model, solver_options=OWN)
    return model.value(), solver._solver_model


def with_cvxpy(solver):
    cvxpy = pytest.importorskip("cvxpy")
    taken = cvxpy.Variable(4, boolean=True)
    constraints = [np.array(WEIGHTS) @ taken <= ROOM]
    problem = cvxpy.Problem(cvxpy.Maximize(np.array(VALUES) @ taken), constraints)
    value = problem.solve(solver=solver, scip_params=dict(OWN))
    return round(value), problem.solver_stats.extra_stats["model"]


def pickled(solver):
    return loads(dumps(solver))


LIBRARIES = {"pulp": with_pulp, "pyomo": with_pyomo, "cvxpy": with_cvxpy}


@pytest.fixture(params=LIBRARIES)
def library(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture
def trained_at_a_gap(tmp_path):
    export, weights = read_export(SHIPPED)
    settings = {"limits/gap": 0.01, "separating/maxroundsroot": 5}
    replace(export, settings=settings).write(weights, tmp_path / "selector.npz")
    return CutSelector.load(tmp_path)


@pytest.mark.parametrize("clone", [lambda one: one, copy, deepcopy, pickled])
def test_a_solver_and_its_copies_solve_with_the_selector_and_the_callers_options(library, clone):
    if library == "pyomo" and clone in (copy, pickled):
        pytest.skip("Pyomo's own solver allows neither")
    value, model = LIBRARIES[library](clone(getattr(CutSelector.load(), library)()))
    assert value == 33 and changes(model).items() > OWN.items()
    assert is_watched(model)


def test_pulps_own_copy_has_the_selector_and_options_of_its_own():
    pulp = pytest.importorskip("pulp")
    solver = CutSelector.load().pulp(timeLimit=9, gapRel=0.001)
    (other := solver.copy()).optionsDict["gapRel"] = 0.002
    value, model = with_pulp(other)
    assert (value, model.getParam("limits/time"), model.getParam("limits/gap")) == (33, 9, 0.002)
    assert is_watched(model)
    assert solver.toDict() == pulp.SCIP_PY(timeLimit=9, gapRel=0.001).toDict()


def test_a_runs_settings_are_named_or_applied_beneath_the_callers(library, trained_at_a_gap):
    def solved(**options):
        _, model = LIBRARIES[library](getattr(trained_at_a_gap, library)(**options))
        return model.getParam("limits/gap"), model.getParam("separating/maxroundsroot")

    with pytest.warns(UserWarning, match=r"with limits/gap = 0\.01, where.*use_settings=True"):
        assert solved() == (0, 77)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The run was trained")
        assert solved(use_settings=True) == (0.01, 77)
        assert solved(use_settings=False) == (0, 77)
        if own := {"pulp": {"gapRel": 0}, "pyomo": {"rel_gap": 0}}.get(library):
            assert solved(**own) == solved(use_settings=True, **own) == (0, 77)


@pytest.mark.filterwarnings("error:The run was trained")
def test_attach_names_a_runs_settings_only_if_the_model_lacks_them(trained_at_a_gap):
    with pytest.warns(UserWarning, match="limits/gap") as caught:
        trained_at_a_gap.attach(generated())
    assert caught[0].filename == __file__
    (model := generated()).setParams(trained_at_a_gap.settings)
    trained_at_a_gap.attach(model)
    trained_at_a_gap.attach(model := generated(), use_settings=True)
    assert changes(model) == trained_at_a_gap.settings


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr("lit_rl.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'lit_rl\[pulp\]'"):
        CutSelector.load().pulp()
