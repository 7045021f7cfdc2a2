"""Neighbourhoods, and the sub-problems that are built from arrays."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyscipopt import quicksum

from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.parameters import silent_model
from lit_rl.tasks.cutsel.runtime.search import subsolver
from lit_rl.tasks.cutsel.runtime.search.bandit import Bandit
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import (
    Neighbourhood,
    Neighbourhoods,
    name_indices,
)
from lit_rl.tasks.cutsel.runtime.search.subsolver import Stop, SubSolver
from tests.tasks.cutsel import problems


def sparse_milp(seed, size=9):
    """Return a model with every kind of bound, row and variable, and a feasible point of it."""
    rng, model, variables = np.random.default_rng(seed), silent_model(), []
    point = rng.integers(2, size=size).astype(float)
    for kind in rng.integers(4, size=size):
        bounds = [(0, 1), (-2, 3), (-1.5, 2.5), (None, None)][kind]
        variables.append(model.addVar("", "BICC"[kind], *bounds, obj=rng.integers(-9, 9) / 4))
        if kind == 3:
            model.addCons((variables[-1] <= 4) >= -4)
    for _ in range(size):
        weights = rng.integers(-4, 5, size) * (rng.random(size) < 0.3)
        row = quicksum(w * x for w, x in zip(weights.tolist(), variables, strict=True))
        value = float(weights @ point)
        forms = row == value, row <= value + 1, row >= value - 2, value - 1 <= (row <= value + 2)
        model.addCons(forms[rng.integers(4)])
    if seed % 2:
        model.setMaximize()
    return model, point


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([None, 1]), st.booleans())
def test_a_subproblem_has_the_optimum_of_the_model_with_the_same_fixings(seed, radius, cuts):
    model, point = sparse_milp(seed)
    matrix, variables = Matrix.of(model), model.getVars()
    point = point[[int(one.name[1:]) - 1 for one in variables]]
    fixed = np.flatnonzero(matrix.is_integer & (np.random.default_rng(seed).random(9) < 0.5))
    around = Neighbourhood(point, fixed, radius)

    found = SubSolver(matrix, {}, lambda: True).improve(around, matrix.cost @ point, 60, cuts)

    for place in fixed:
        model.addCons(variables[place] == point[place])
    if radius:
        flips = [
            (1 - 2 * point[j]) * variables[j] + point[j] for j in matrix.is_binary.nonzero()[0]
        ]
        model.addCons(quicksum(flips) <= radius)
    model.optimize()
    best = point if found.point is None else found.point
    assert found.is_exhausted and (found.point is None or matrix.cost @ best < matrix.cost @ point)
    assert matrix.cost @ best * (-1) ** seed == pytest.approx(model.getObjVal(), abs=1e-4)
    activity = np.bincount(matrix.rows, matrix.values * best[matrix.columns], len(matrix.lhs))
    assert (matrix.lhs - 1e-5 <= activity).all() and (activity <= matrix.rhs + 1e-5).all()


def test_closing_an_arc_removes_its_flow_and_the_rows_that_cannot_bind():
    model = silent_model()
    is_open, flow, other = model.addVar("y", "B"), model.addVar("x"), model.addVar("z", ub=9)
    for row in flow <= 5 * is_open, flow + other >= 2, flow + other <= 20:
        model.addCons(row)
    part = Matrix.of(model).restricted(np.array([0]), np.array([0.0, 0, 2]))
    assert (part.lower.tolist(), part.upper.tolist()) == ([0, 0, 2], [0, 0, 9])
    assert np.isinf([part.lhs, part.rhs]).all() and not part.entries.size


@pytest.mark.parametrize("form", ["u({}_{})", "u[{},{}]", "on_unit{}_t{}"])
def test_indices_are_read_from_names(form):
    names = [form.format(unit, hour) for unit in (3, 7, 12) for hour in range(3)]
    indices = name_indices([*names, "total"])
    assert indices[:, :-1].tolist() == [[3] * 3 + [7] * 3 + [12] * 3, [0, 1, 2] * 3]
    assert name_indices(["a", "b"]).size == name_indices([]).size == 0


@pytest.fixture
def grid():
    """Six jobs, each in one of six hours."""
    model = silent_model()
    for job in range(6):
        model.addCons(quicksum(model.addVar(f"x_{job}_{hour}", "B") for hour in range(6)) == 1)
    names = [one.name for one in model.getVars()]
    near = Neighbourhoods(Matrix.of(model), names, np.random.default_rng(0))
    point = np.array([name[2] == name[4] for name in names], float)

    def freed(kind, size):
        fixed = near.around(kind, point, size).fixed
        return {(int(n[2]), int(n[4])) for place, n in enumerate(names) if place not in fixed}

    return near, point, freed, names


@pytest.mark.parametrize("kind", ["rows", "graph", "slices", "window"])
def test_structured_kinds_free_whole_jobs_or_hours(kind, grid):
    size = 6 if kind == "window" else 12
    for _ in range(10):
        jobs, hours = map(set, zip(*(free := grid[2](kind, size)), strict=True))
        assert len(free) == len(jobs) * len(hours) == size
        assert len(hours) == 6 or kind in ("slices", "window")


@pytest.mark.parametrize("kind", ["rins", "crossover", "rens"])
def test_guided_kinds_free_where_their_guide_disagrees(kind, grid):
    near, point, freed, names = grid
    assert kind not in near.available(has_incumbent=True)
    differs = np.isin(names, ["x_0_0", "x_0_4"])
    near.relaxation, near.earlier = np.where(differs, 0.5, point), [abs(differs - point)]
    assert kind in near.available(has_incumbent=True)
    assert freed(kind, 0 if kind == "rens" else 2) == {(0, 0), (0, 4)}


def test_the_core_is_where_the_lp_disagrees_or_hardly_cares(grid):
    near, point, freed, names = grid
    near.relaxation = np.where(np.isin(names, ["x_0_0", "x_0_4"]), 0.5, point)
    near.reduced_costs = np.array([float(name[2]) for name in names])  # dearer with each job
    frees = Counter(place for _ in range(100) for place in freed("core", 8))
    assert frees[0, 0] == frees[0, 4] == 100 and frees[0, 1] > 3 * frees[5, 1]


def test_a_subsolve_ends_when_its_parent_does():
    matrix, asked = Matrix.of(problems.market_split(0)), []
    solver = SubSolver(matrix, {}, lambda: asked.append(1) or len(asked) < 2)
    found = solver.improve(Neighbourhood(matrix.lower, np.array([], int)), np.inf, 1e6, False)
    assert len(asked) == 2 and not found.is_exhausted


def test_the_bandit_favours_what_gains_and_leaves_the_tree_half():
    actions, rng = ["tree", "good", "bad", "closed"], np.random.default_rng(0)
    bandit, turns = Bandit(actions), []
    for _ in range(2000):
        turns.append(actions[bandit.draw(rng, np.array([1, 1, 1, 0], bool)).argmax()])
        bandit.record(turns[-1], 0.1 * (turns[-1] == "good" and rng.random() < 0.5), 0.01)
    tree, good, bad, closed = (turns.count(action) / 2000 for action in actions)
    assert 0.4 < tree < 0.6 and good > 4 * bad > closed == 0


@pytest.mark.parametrize(("seconds_each", "is_presolved"), [(1e-9, True), (1e3, False)])
def test_a_first_solution_is_sought_without_presolving_if_that_would_take_the_time(
    seconds_each, is_presolved, monkeypatch
):
    monkeypatch.setattr(subsolver, "_PRESOLVING_S", seconds_each)
    matrix = Matrix.of(problems.generated("set_cover", 0.5))
    solver, model = SubSolver(matrix, {}, lambda: True), silent_model()
    monkeypatch.setattr(solver, "_new_model", lambda thorough: model)
    point = solver.find_any(60, 0).point
    assert (np.bincount(matrix.rows, matrix.values * point[matrix.columns]) >= matrix.lhs).all()
    assert (model.getParam("presolving/maxrounds") != 0) == is_presolved


@pytest.mark.parametrize("is_offset", [False, True])
def test_a_gap_is_of_the_whole_objective_however_large_the_part_that_is_fixed(is_offset):
    model = problems.generated("set_cover", 1)
    model.optimize()
    optimum = model.getObjVal()
    model.freeTransform()
    model.addVar("revenue", "B", 1, 1, obj=0 if is_offset else 1 - optimum)
    matrix, stop = Matrix.of(model), Stop(0.5, offset=(1 - optimum) * is_offset)
    around = Neighbourhood(matrix.lower, np.array([], int))

    found = SubSolver(matrix, {}, lambda: True).improve(around, np.inf, 60, False, stop)

    assert matrix.cost @ found.point + stop.offset == 1
