"""The local search for covering and packing."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyscipopt import quicksum

from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.parameters import silent_model
from lit_rl.tasks.cutsel.runtime.search.flips import Flips, can_flip
from tests.tasks.cutsel import problems

SIZE = 8


def binary_program(seed):
    """Return a model with rows of both senses and signs, and a feasible point of it."""
    rng, model = np.random.default_rng(seed), silent_model()
    point = rng.integers(2, size=SIZE).astype(float)
    x = [model.addVar(vtype="B", obj=int(rng.integers(-9, 10))) for _ in range(SIZE)]
    model.fixVar(x[0], point[0])
    for _ in range(6):
        weights = rng.integers(-4, 5, SIZE) * (rng.random(SIZE) < 0.5)
        row = quicksum(w * one for w, one in zip(weights.tolist(), x, strict=True))
        value = float(weights @ point)
        model.addCons(row <= value + 1 if rng.random() < 0.5 else row >= value - 1)
    return model, point


def is_feasible(matrix, point):
    activity = np.bincount(matrix.rows, matrix.values * point[matrix.columns], len(matrix.lhs))
    is_within = (matrix.lower <= point) & (point <= matrix.upper)
    return is_within.all() and ((matrix.lhs <= activity) & (activity <= matrix.rhs)).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_it_ends_at_the_optimum_of_a_tiny_program_and_only_ever_gives_a_better_point(seed):
    model, point = binary_program(seed)
    matrix = Matrix.of(model)
    points = np.array(list(product([0.0, 1.0], repeat=SIZE)))
    optimum = min(matrix.cost @ one for one in points if is_feasible(matrix, one))

    found = Flips(matrix, np.random.default_rng(0), lambda: True).improve(point, 600)

    if matrix.cost @ point == optimum:
        assert found is None
    else:
        assert is_feasible(matrix, found)
        assert matrix.cost @ found == optimum


@pytest.mark.parametrize(
    ("family", "is_flipped"),
    [("set_cover", True), ("auction", True), ("assignment", False), ("lot_sizing", False)],
)
def test_it_is_for_binaries_and_inequalities(family, is_flipped):
    assert can_flip(Matrix.of(problems.generated(family))) == is_flipped


def test_the_search_opens_with_it_and_scip_takes_its_solutions(monkeypatch):
    model, found, improve = problems.generated("independent_set", scale=10), [], Flips.improve

    def once(flips, point, limit_s):
        found.append(improve(flips, point, 600))
        model.interruptSolve()
        return found[-1]

    monkeypatch.setattr(Flips, "improve", once)
    model.setParam("limits/time", 20)
    search = CutSelector.load().attach(model).components["search"]
    model.optimize()

    assert search.report() == {"search": "local_branching"}
    assert model.getObjVal() == found[0].sum()
