"""What a run deploys once its test has failed, or before its race has ended."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import pytest

from lit_rl import checkpoint
from lit_rl.algorithms import HierarchicalReinforce
from lit_rl.callbacks import CheckpointBenchmark, LastCheckpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.data import RolloutData
from lit_rl.errors import InputError
from lit_rl.evaluation import evaluate
from lit_rl.policies.cuts import CutPolicy
from lit_rl.tasks.cutsel import CutSelection, CutSelector
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from tests.toy import trainer

WORSE = {"outcome": "worse", "baseline": "SCIP", "measure": "time", "estimate": 2, "cases": 9}
WRONG = WORSE | {"outcome": "better", "fault": "answered 3 on a, where SCIP answered 2"}
LOST = WORSE | {"outcome": "better", "loss": "had a total solving time of 9"}


def loaded(path, **options):
    """Return the selector, and the text of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        selector = CutSelector.load(path, **options)
    return selector, " ".join(str(one.message) for one in caught)


@pytest.mark.parametrize(
    ("supported", "fallback", "tests", "deploys", "words"),
    [
        ("policy", True, {"policy": WORSE}, "stock", "policy tested worse than SCIP"),
        ("policy", True, {"policy": WRONG}, "stock", "policy answered 3"),
        ("policy", True, {"policy": LOST}, "stock", "total solving time"),
        ("policy", True, {"setting": WRONG}, "policy", ""),
        ("setting", True, {"setting": WORSE}, "stock", "setting tested worse"),
        ("setting", True, {"policy": WRONG}, "setting", ""),
        ("stock", False, {"policy": LOST}, "policy", ""),
        ("stock", False, {"policy": WRONG}, "stock", "policy answered 3"),
        ("setting", False, {"policy": WORSE}, "setting", "policy tested worse"),
    ],
)
def test_what_failed_its_test_is_not_deployed(supported, fallback, tests, deploys, words, tmp_path):
    export, weights = read_export(SHIPPED)
    export = replace(export, supported=supported, fallback=fallback, tests=tests)
    export.write(weights, tmp_path / "selector.npz")

    selector, warned = loaded(tmp_path)
    assert selector.deploys == deploys and (words in warned if words else not warned)
    assert selector.parameters == ({} if "setting" in tests else export.best)
    assert loaded(tmp_path, fallback=False)[0].deploys == "policy"


class Scripted(CutSelection):
    """The `winner` halves the work. It answers wrongly on cases whose name holds `wrong_on`."""

    winner, wrong_on, most_solves = "learned", "nothing", None
    fails_on = "nothing"
    solves: Path

    def score(self, contender, case):
        with self.solves.open("a") as file:
            if self.most_solves is not None and file.tell() >= self.most_solves:
                raise InputError("stopped")
            file.write(".")
        is_setting = bool(getattr(contender.recipe, "parameters", None))
        wins = is_setting if self.winner == "best_fixed" else contender.name == "learned"
        if wins and self.fails_on in case.name:
            return {"status": "error", "finished": False}
        row = {"status": "optimal", "finished": True, "gap": 0, "time": 1 / (1 + wins)}
        return row | {"objective": 7 if wins and self.wrong_on in case.name else 5}


def scripted(folder, **script):
    counts = {"train_cases": 1, "validation_cases": 6, "test_cases": 6}
    options = {"scale": 0.3, "measure": "time", "fixed_settings": ["no_cuts"]}
    task = Scripted("lot_sizing", **counts | options | script.pop("options", {}))
    vars(task).update(script, solves=folder / "solves")
    return task


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_rl.evaluation.cache.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def run(tmp_path):
    """A run that has trained and validated, and no more."""
    data = RolloutData(scripted(tmp_path), workers=0, cases_per_batch=1, samples=2)
    fitter = trainer(
        tmp_path, LastCheckpoint(), CheckpointBenchmark(), max_steps=1, enable_checkpointing=True
    )
    fitter.fit(HierarchicalReinforce(CutPolicy(width=4)), data)
    return next(tmp_path.rglob("best.ckpt")).parent.parent


def every_way_to_load(run):
    """Load the folder, each of its files, and a copy of each that lies alone."""
    paths = [run / "selector.npz", *(run / "checkpoints").glob("*.ckpt")]
    for path in list(paths):
        (alone := run / f"only {path.name}").mkdir(exist_ok=True)
        paths.append(Path(shutil.copy(path, alone)))
    return {(one.deploys, bool(one.parameters)) for one, _ in map(loaded, [run, *paths])}


@pytest.mark.parametrize("winner", ["learned", "best_fixed"])
def test_a_wrong_answer_in_the_test_reaches_the_verdict_and_every_file(winner, run):
    summary = evaluate(scripted(run, winner=winner, wrong_on="test"), run)

    assert summary["verdict"][0].startswith("Deployed: stock SCIP, since the")
    assert "answered 7" in summary["verdict"][0]
    assert every_way_to_load(run) == {("stock", False)} and not (run / "best.set").read_text()


def test_a_wrong_answer_in_a_later_evaluation_ends_the_runs_deployment(run):
    evaluate(scripted(run, winner="best_fixed"), run)
    evaluate(scripted(run, winner="best_fixed", fails_on="test-6", options={"test_cases": 7}), run)
    assert every_way_to_load(run) == {("setting", True)}  # a crash may be the machine's fault

    evaluate(scripted(run, winner="best_fixed", wrong_on="test-7", options={"test_cases": 8}), run)
    assert every_way_to_load(run) == {("stock", False)} and not (run / "best.set").read_text()
    again = evaluate(scripted(run, winner="best_fixed", options={"test_cases": 7}), run)
    assert again["verdict"][0].startswith("Deployed: stock SCIP")


def test_a_missing_race_is_named_and_goes_on_from_where_it_was_stopped(run):
    selector, warned = loaded(run)
    assert selector.deploys == "stock" and "race that settles what to deploy is missing" in warned
    content = checkpoint.read(run)
    policy = SavedPolicy.from_checkpoint(content, run).contender()

    def solves_to_tune(state, **script):
        (task := scripted(run, **script)).load_state_dict(state, "resume")
        was_tuned = not task.needs_tuning(state)
        task.prepare()
        task.solves.write_text("")
        task.tune(policy)
        assert not task.needs_tuning(task.state_dict())
        assert task.state_dict()["selection"]["supported"] == "policy"
        return was_tuned, task.solves.stat().st_size, task.state_dict()

    state = content["lit_rl"]["task"]["state"]
    with pytest.raises(InputError, match="stopped"):
        solves_to_tune(state, most_solves=10)
    was_tuned, rest, finished = solves_to_tune(state)
    shutil.rmtree(run / "cache")
    assert not was_tuned and solves_to_tune(finished)[:2] == (True, 0)
    assert 0 < rest <= solves_to_tune(state)[1] - 8


def test_evaluate_finishes_a_run_that_was_stopped_in_its_race(cli, monkeypatch):
    def stop(*args):
        raise InputError("stopped")

    sizes = ["--task.train_cases=1", "--task.validation_cases=1", "--task.test_cases=1"]
    flags = ["--task.instances=auction", "--task.scale=0.2", "--task.fixed_settings=[no_cuts]"]
    with monkeypatch.context() as patch:
        patch.setattr("lit_rl.tasks.cutsel.tuning.selection.select", stop)
        cli("fit", "--config=cutsel", *sizes, *flags, "--trainer.max_steps=0", expect=2)
    run = Path("runs/cutsel/version_0")
    assert "is missing" in loaded(run)[1]

    out = cli("evaluate", run)
    assert "Racing" in out and "The best fixed setting is" in out
    assert not loaded(run)[1] and not loaded(run / "checkpoints/last.ckpt")[1]
    assert "Racing" not in cli("evaluate", run)
