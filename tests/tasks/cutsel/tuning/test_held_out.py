"""Functions that give one model for several seeds."""

import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelection
from tests.tasks.cutsel.runtime.test_solving_modes import decomposed, priced

ONE_OF_SEVEN = "tests.tasks.cutsel.problems:one_of_seven"
COUNTS = {"train_cases": 2, "validation_cases": 3, "test_cases": 14}


def models_in(task, split):
    return [case.source.seed % 7 for case in task.cases(split)]


def test_a_held_out_model_is_used_once_and_never_if_training_has_it():
    (task := CutSelection(ONE_OF_SEVEN, **COUNTS)).prepare()
    found = [models_in(task, split) for split in ("train", "validation", "test")]
    assert found == [[0, 1], [5, 6], [3, 4, 2]]
    assert task.baselines()[0].label == "stock SCIP"

    later = CutSelection(ONE_OF_SEVEN, **COUNTS | {"test_cases": 30})
    later.load_state_dict(task.state_dict(), "evaluate")
    later.prepare()
    assert models_in(later, "test") == [3, 4, 2]


def test_a_function_that_leaves_nothing_to_hold_out_is_refused():
    with pytest.raises(InputError, match=r"\(100000\) is the same model as one_of_seven\(5\)"):
        CutSelection(ONE_OF_SEVEN, **COUNTS | {"train_cases": 7}).prepare()


def with_hidden_columns(seed):
    (model := priced(seed % 4)).chgRhs(model.getConss()[0], 150)
    for row in model.getConss()[1:]:
        model.chgRhs(row, 200)
    return model


def test_models_that_read_alike_are_told_apart_by_what_their_plugins_know():
    counts = {"train_cases": 1, "validation_cases": 2, "test_cases": 4}
    (task := CutSelection(f"{__name__}:with_hidden_columns", **counts)).prepare()
    assert [case.source.seed % 4 for case in task.cases("test")] == [2, 3]


def small_decomposition(seed):
    return decomposed(seed, sites=3, customers=2)


def test_a_function_may_give_a_benders_decomposition(capfd):
    counts = {"train_cases": 1, "validation_cases": 1, "test_cases": 2}
    (task := CutSelection(f"{__name__}:small_decomposition", **counts)).prepare()
    assert len(task.cases("test")) == 2 and "ERROR" not in capfd.readouterr().err
