import csv
import os
import signal
import subprocess
import sys

import pytest

from lit_rl import checkpoint
from lit_rl.task import Case
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.reading import new_model
from lit_rl.tasks.cutsel.instances.sources import generate
from lit_rl.tasks.cutsel.training.solving import score_case
from tests.processes import ROOT
from tests.tasks.cutsel import problems


def results(folder):
    return list(csv.DictReader((folder / "results.csv").open()))


def test_evaluate_takes_the_runs_own_test_cases_from_anywhere(finished, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LIT_RL_CACHE", str(finished[0].parents[2] / "cache"))
    output = cli("evaluate", finished[0], "--out=again")
    assert sorted(map(str, results(tmp_path / "again"))) == sorted(map(str, results(finished[0])))
    assert "15 of 15 rows came from the cache" in output


def test_evaluate_other_cases_seeds_baselines_and_mean_weights(finished, cli, tmp_path):
    problems.write_instances(tmp_path / "new", 3, first=50)
    runs = [finished[0], finished[0] / "checkpoints/last.ckpt", "--average"]
    options = [
        "--task.instances",
        "new",
        "--task.scip_seeds=[0,1]",
        "--baselines=no_cuts,random_0.5",
    ]

    cli("evaluate", *runs, *options, "--out=out")

    rows = results(tmp_path / "out")
    assert len({(row["case"], row["seed"], row["policy"]) for row in rows}) == 3 * 2 * 4
    assert all(float(row["selector_time"]) > 0 for row in rows if row["policy"] == "learned")


def test_solve_writes_solutions_that_scip_accepts(finished, cli, tmp_path):
    file = problems.write_instances(tmp_path, 1, first=60) / "lot_sizing60.mps"

    cli("solve", finished[0], "--task.fallback=false", file)

    (model := new_model({})).readProblem(str(file))
    solution = model.readSolFile("lot_sizing60.sol")
    value = model.getSolObjVal(solution)
    assert model.checkSol(solution, original=True)
    model.optimize()
    assert value == pytest.approx(model.getObjVal())


def test_a_selector_with_no_gain_falls_back_unless_told_not_to(finished):
    stock = problems.generated()
    stock.optimize()
    for fallback in (None, False):
        selector, model = CutSelector.load(finished[0], fallback=fallback), problems.generated()
        attachment = selector.attach(model, use_settings=False)
        model.optimize()
        assert model.getObjVal() == pytest.approx(stock.getObjVal())
        assert selector.falls_back == (fallback is None) == (attachment.seconds == 0)
    assert selector.settings == {"limits/gap": 1e-9}


def test_a_users_program_needs_neither_torch_nor_numba_and_decides_as_the_checkpoint(finished):
    program = (
        "import sys; from lit_rl.tasks.cutsel import CutSelector; CutSelector.load()\n"
        "from tests.tasks.cutsel.problems import generated\n"
        "selector = CutSelector.load(sys.argv[1], fallback=False)\n"
        "selector.attach(model := generated()); model.optimize()\n"
        "print({'torch', 'numba'} & set(sys.modules), model.getNLPIterations())"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", program, finished[0]], cwd=ROOT, text=True
    )
    bare = CutSelector.load(finished[0] / "checkpoints/best.ckpt", fallback=False)
    bare.attach(model := problems.generated(), use_settings=False)
    model.optimize()
    assert said == f"set() {model.getNLPIterations()}\n"
    assert bare.parameters == CutSelector.load(finished[0]).parameters


def test_solve_with_no_run_uses_the_shipped_policy(cli, tmp_path):
    (tmp_path / (latin_1 := os.fsdecode(b"caf\xe9.lp"))).write_text(problems.PRESOLVED)
    said = cli("solve", latin_1)
    assert "the shipped policy is used" in said and "caf\\xe9.lp: optimal, objective 3," in said
    assert "objective value" in (tmp_path / latin_1).with_suffix(".sol").read_text()
    assert "name one after it" in cli("solve", tmp_path, expect=2)


def test_ctrl_c_within_a_solve_does_not_cut_it_short_to_be_scored():
    class Interrupting(problems.Script):
        def plan(self, context, at_start):
            os.kill(os.getpid(), signal.SIGINT)
            return super().plan(context, at_start)

    received, case = [], Case("", 0, "", generate(["lot_sizing"], 0.4, 0, "train", 1)[0], 60)
    before = signal.signal(signal.SIGINT, lambda *args: received.append(1))
    try:
        row = score_case(
            case, {"misc/catchctrlc": True}, lambda m: problems.attach(m, Interrupting())
        )
    finally:
        signal.signal(signal.SIGINT, before)
    assert received and row["status"] == "optimal"  # the signal went to Python, which ends the run


def test_wrong_runs_and_files_are_named(finished, cli, tmp_path):
    content = checkpoint.read(finished[0])
    content["lit_rl"]["task"]["class_path"] = "lit_rl.tasks.other.Other"
    checkpoint.write(content, tmp_path / "other.ckpt")
    (tmp_path / "a.lp").write_text(problems.PURE_LP)

    for args, words in [
        (["solve", "other.ckpt", "a.lp"], "other.ckpt: a checkpoint of another task"),
        (["fit", "--config=cutsel", "--init_from=other.ckpt"], "another task"),
        (["solve", finished[0], "a.lp", "absent.mps"], "absent.mps"),
        (["solve", finished[0], "a.lp", "b/a.mps"], "would both write"),
        (["evaluate", finished[0].parent], "did you mean"),
        (["evaluate", finished[0], "--task.sacle=2"], "sacle"),
        (["evaluate", finished[0], finished[0]], "--average"),
    ]:
        assert words in cli(*args, expect=2)
    assert not list(tmp_path.glob("*.sol"))
