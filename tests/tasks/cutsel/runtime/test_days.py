"""What a selector remembers: its order, its limits, and its file."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.runtime import days as module
from lit_rl.tasks.cutsel.runtime.days import Days, sketch
from lit_rl.tasks.cutsel.runtime.export import read_export
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from tests.processes import PATIENCE_S, ROOT
from tests.tasks.cutsel import problems


def day(time, data=None, cost=0.0, **values):
    mark = np.full((1, *module._SKETCH), float(time if data is None else data))
    row = np.array([list(values.values())], "f")
    return Days(list(values), row, mark, np.array([cost]), np.array([float(time)]))


def solved(*args, **options):
    (model := problems.plants(*args, **options)).optimize()
    return model


def sketch_of(model):
    return sketch(Matrix.of(model), [one.name for one in model.getVars()])


def test_the_most_similar_days_come_first_and_another_model_not_at_all():
    days = Days.joined(
        [day(1, a=1, b=1), day(2, b=2, a=2, c=2), day(9, a=9, b=9), day(3, z=3, a=3)]
    )

    found = days.like(["a", "b", "c"], day(2.4).sketches[0])

    np.testing.assert_array_equal(found, [[2, 2, 2], [1, 1, np.nan], [9, 9, np.nan]])


def test_a_day_that_is_solved_again_keeps_its_best_solution():
    solves = [day(1, 7, cost=5, a=1), day(2, 7, cost=4, a=2), day(3, 7, cost=6, a=3)]
    days = Days.joined(solves)
    assert (days.values.tolist(), days.times.tolist()) == ([[2]], [1])


def test_before_a_day_come_neither_it_nor_later_ones():
    days = Days.joined([day(time, a=time) for time in (3, 1, 2)])
    assert days.before(9, day(2).sketches[0]).values.tolist() == [[1]]
    assert len(days.before(3, day(8).sketches[0])) == 2


@given(st.lists(st.sets(st.sampled_from("abcdefgh"), min_size=1), min_size=1, max_size=12))
def test_the_latest_days_are_kept_whole_within_the_limits(names):
    days = Days()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "MOST_DAYS", 6)
        patch.setattr(module, "MOST_VALUES", 20)
        for time, own in enumerate(names):
            days = Days.joined([days, day(time, **dict.fromkeys(sorted(own), time))])
    days = Days.from_arrays(days.arrays(), "a file")

    assert 1 <= len(days) <= 6 and days.values.size <= 20
    assert set(days.names) == set().union(*names[-len(days) :])
    for time, row in enumerate(days.values, len(names) - len(days)):
        assert {
            name for name, value in zip(days.names, row, strict=True) if value == time
        } == names[time]


@pytest.mark.parametrize("change", ["chgRhs", "chgCoefLinear", "chgVarUb", "setObjective"])
def test_a_sketch_moves_with_each_kind_of_data(change):
    def distance(amount):
        model = problems.plants(0)
        row, variable = model.getConss()[-1], model.getVars()[-1]
        before = sketch_of(model)
        if change == "setObjective":
            model.setObjective(model.getObjective() + amount * variable)
        else:
            where = {"chgRhs": [row], "chgCoefLinear": [row, variable], "chgVarUb": [variable]}
            getattr(model, change)(*where[change], amount + (change == "chgCoefLinear"))
        return np.linalg.norm(sketch_of(model) - before)

    assert (distance(2), distance(5)) == pytest.approx((2, 5))


def test_what_is_remembered_is_saved_and_loaded(tmp_path):
    selector = CutSelector.load()
    for number in 0, 1, 1:
        selector.remember(solved(number))
    selector.save(tmp_path / "a.npz")

    assert CutSelector.load(tmp_path / "a.npz").remembered == 2
    assert CutSelector.load().remembered == 0


def test_a_newer_policy_and_its_days_outlast_a_job_that_began_before_it(tmp_path):
    job, newer = CutSelector.load(), CutSelector.load(ROOT / "tests/compatibility/0.2/served")
    for number, selector in enumerate([job, newer]):
        selector.remember(solved(number))
    newer.save(path := tmp_path / "a.npz")

    job.save(path, memory_only=True)

    stored, _ = read_export(path)
    assert len(stored.days) == 2 and "search" not in stored.components


def test_jobs_that_save_into_one_file_lose_nothing(tmp_path):
    script = f"""
import sys
from lit_rl.tasks.cutsel import CutSelector
from pyscipopt import Model
for number in range(10):
    selector, model = CutSelector.load(), Model()
    model.hideOutput()
    model.addVar("x", "I", lb=int(sys.argv[1]) + number, obj=1)
    model.optimize()
    selector.remember(model)
    selector.save({str(tmp_path / "a.npz")!r})
"""
    jobs = [subprocess.Popen([sys.executable, "-c", script, first]) for first in ("100", "200")]

    assert [job.wait(PATIENCE_S) for job in jobs] == [0, 0]
    assert CutSelector.load(tmp_path / "a.npz").remembered == 20


def test_what_cannot_be_remembered_or_saved_is_named(tmp_path):
    selector = CutSelector.load()
    (other := tmp_path / "results.npz").write_text("Another program's.")
    (logical := problems.logical(0)).optimize()

    with pytest.raises(InputError, match="after optimize"):
        selector.remember(problems.plants(0))
    with pytest.warns(UserWarning, match="linear"):
        selector.remember(logical)
    with pytest.raises(InputError, match=r"must end in \.npz"):
        selector.save(tmp_path / "a.json")
    with pytest.raises(InputError, match=r"results\.npz: not a selector"):
        selector.save(other)
    assert other.read_text() == "Another program's." and not selector.remembered


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("format", np.array(2), "format 2 by a newer"),
        ("format", None, "it has no format"),
        ("costs", None, "it must have"),
        ("values", np.zeros((1, 3), "f"), r"values is \(1, 3\), not \(1, 12\)"),
        ("times", np.array([np.nan]), "times holds what is no number"),
    ],
)
def test_a_damaged_memory_is_refused_by_name(tmp_path, key, value, cause):
    (selector := CutSelector.load()).remember(solved(0))
    selector.save(path := tmp_path / "a.npz")
    arrays = dict(np.load(path)) | {f"days.{key}": value}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})

    with pytest.raises(InputError, match=rf"a\.npz: its memory .*{cause}"):
        CutSelector.load(path)


def test_any_name_is_stored():
    days = replace(day(1, a=1, b=2), names=["k\udce4se 1", "x[a,\nb]"])
    assert Days.from_arrays(days.arrays(), "a file").names == days.names
