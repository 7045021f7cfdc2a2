"""What `solve` exits with, and what it leaves on the disk."""

import os
import re
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING

from lit_rl.commands.solve_file import solve_file
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.reading import new_model
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.host import Solution
from tests.processes import PATIENCE_S, command, is_gone, started, wait_until
from tests.tasks.cutsel import problems

YESTERDAY = "objective value: 7\nx 1\n"
MODELS = {
    "good": problems.PRESOLVED,
    "infeasible": problems.INFEASIBLE,
    "unbounded": problems.UNBOUNDED,
}


def market_split(slack):
    """Five equations in 40 binaries take hours. With slack, any choice is a solution."""
    weights = np.random.default_rng(0).integers(1, 100, (5, 40))
    lines = ["Minimize", " + ".join(f"over{n} + under{n}" for n in range(5)), "Subject To"]
    for n, row in enumerate(weights):
        terms = " ".join(f"+ {weight} x{at}" for at, weight in enumerate(row))
        lines.append(f"{terms} {f'- over{n} + under{n}' * slack} = {row.sum() // 2}")
    return "\n".join([*lines, "Binary", *(f"x{at}" for at in range(40)), "End", ""])


def long_lp(size=12_000):
    """Its first LP takes minutes, in which SCIP heeds no interrupt. All ones is a solution."""
    rng = np.random.default_rng(0)
    lines = ["Minimize", *(f"+ {rng.integers(1, 99)} x{at}" for at in range(size)), "Subject To"]
    for columns in rng.integers(size, size=(size, 12)):
        lines.append(" ".join(f"+ {rng.integers(1, 99)} x{at}" for at in columns) + " >= 12")
    return "\n".join([*lines, "Binary", *(f"x{at}" for at in range(size)), "End", ""])


def is_solution(solution, file):
    (model := new_model({})).readProblem(str(file))
    is_feasible = model.checkSol(model.readSolFile(str(solution)), original=True)
    return is_feasible and solution.read_text() != YESTERDAY


def stock(model):
    return Attachment(model)


@pytest.mark.parametrize(
    ("names", "status"),
    [
        (["good"], 0),
        (["infeasible"], 4),
        (["unbounded"], 4),
        (["slow"], 3),
        (["slow", "good"], 3),
        (["infeasible", "slow", "good"], 4),
    ],
)
def test_the_status_tells_and_only_a_solution_replaces_a_file(cli, tmp_path, names, status):
    for name in names:
        (tmp_path / f"{name}.lp").write_text(MODELS.get(name) or market_split(slack=False))
        (tmp_path / f"{name}.sol").write_text(YESTERDAY)

    cli("solve", *(f"{name}.lp" for name in names), "--time_limit_s=0.3", expect=status)

    for name in names:
        assert ((tmp_path / f"{name}.sol").read_text() == YESTERDAY) == (name != "good")


@pytest.mark.parametrize("has_older", [False, True])
def test_an_unbounded_model_gets_no_file_and_an_older_one_is_named(tmp_path, capsys, has_older):
    (file := tmp_path / "a.lp").write_text(problems.UNBOUNDED)
    if has_older:
        (tmp_path / "a.sol").write_text(YESTERDAY)
    (model := new_model({})).readProblem(str(file))

    assert solve_file(model, stock, file, tmp_path / "a.sol") == 4

    said = capsys.readouterr().out
    assert "no solution" in said
    assert ("a.sol stays" in said) == (tmp_path / "a.sol").exists() == has_older


@pytest.mark.parametrize(
    ("text", "number", "status"),
    [
        (lambda: market_split(slack=True), signal.SIGINT, 130),
        (lambda: market_split(slack=True), signal.SIGHUP, -1),  # which a shell shows as 129
        (long_lp, signal.SIGTERM, 143),
    ],
    ids=["in_the_tree", "at_a_hangup", "in_an_lp"],
)
def test_a_signal_writes_the_incumbent_and_starts_no_other_file(tmp_path, text, number, status):
    (tmp_path / "first.lp").write_text(problems.INFEASIBLE)
    (tmp_path / "hard.lp").write_text(text())
    (tmp_path / "hard.sol").write_text(YESTERDAY)
    (tmp_path / "last.lp").write_text(problems.PRESOLVED)
    (tmp_path / "quick.set").write_text("presolving/maxrounds = 0\nmisc/usesymmetry = 0\n")
    files = "first.lp", "hard.lp", "last.lp"
    words = command("solve", "days.npz", *files, "--task.settings=quick.set", "--remember")

    with started(words, tmp_path) as process:
        next(line for line in process.stdout if line.startswith("first.lp"))
        begun = process.cpu_times().user
        wait_until(lambda: process.cpu_times().user > begun + 2, process)
        process.send_signal(number)
        said, errors = process.communicate(timeout=PATIENCE_S)

    assert process.returncode == status and "Traceback" not in errors
    assert "hard.lp: userinterrupt, objective" in said
    assert is_solution(tmp_path / "hard.sol", tmp_path / "hard.lp")
    assert not (tmp_path / "last.sol").exists()
    assert CutSelector.load(tmp_path / "days.npz").remembered == 1


def test_the_search_takes_names_that_are_not_utf8(cli, tmp_path):
    (tmp_path / "a.lp").write_text(market_split(slack=True))
    (model := new_model({})).readProblem(str(tmp_path / "a.lp"))
    model.writeProblem(str(file := tmp_path / "a.mps"), genericnames=True, verbose=False)
    file.write_bytes(re.sub(rb"\b([xc]\d+) ", b"\\1\xe4", file.read_bytes()))

    assert "a.mps: timelimit, objective" in cli("solve", "a.mps", "--time_limit_s=0.3")
    assert b"\xe4" in (tmp_path / "a.sol").read_bytes()


def test_a_hangup_that_is_ignored_does_not_stop_the_solve(tmp_path, capsys):
    def attach(model):
        signal.raise_signal(signal.SIGHUP)
        return stock(model)

    (file := tmp_path / "a.lp").write_text(market_split(slack=True))
    (model := new_model({"limits/time": 0.5})).readProblem(str(file))
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        solve_file(model, attach, file, tmp_path / "a.sol")
    finally:
        signal.signal(signal.SIGHUP, earlier)

    assert "timelimit" in capsys.readouterr().out


def test_a_solution_that_does_not_fit_on_the_disk_replaces_nothing(tmp_path, capsys):
    (solution := tmp_path / "a.sol").write_text(YESTERDAY)
    model, limits = problems.generated(scale=0.3), resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        status = solve_file(model, stock, Path("a.lp"), solution)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert status == 1 and "cannot write" in capsys.readouterr().err
    assert solution.read_text() == YESTERDAY and list(tmp_path.iterdir()) == [solution]


def test_a_solution_goes_elsewhere_if_its_folder_is_lost_in_the_solve(tmp_path, capsys):
    (file := tmp_path / "a.lp").write_text(problems.PRESOLVED)
    (tmp_path / "out").write_text("A file has taken the folder's place.")
    (model := new_model({})).readProblem(str(file))

    assert solve_file(model, stock, file, tmp_path / "out/a.sol") == 1

    spare = Path(capsys.readouterr().err.split("the solution is in ")[1].strip())
    assert is_solution(spare, file)
    shutil.rmtree(spare.parent)


def test_what_could_not_be_written_is_refused_before_any_solve(cli, tmp_path):
    (tmp_path / "a.lp").write_text(problems.PRESOLVED)
    (tmp_path / "taken/a.sol").mkdir(parents=True)
    many = [f"{number}.lp" for number in range(50_000)]

    assert "0.lp and b/0.mps.gz would both write" in cli("solve", *many, "b/0.mps.gz", expect=2)
    assert "a folder is in the solution's place" in cli("solve", "a.lp", "--out=taken", expect=2)
    assert "cannot write here" in cli("solve", "a.lp", "--out=a.lp/out", expect=2)


def test_it_goes_on_after_a_file_on_which_scip_fails(cli, tmp_path):
    (tmp_path / "a.lp").write_text(market_split(slack=True))
    (tmp_path / "a.sol").write_text(YESTERDAY)
    (tmp_path / "b.lp").write_text(market_split(slack=False))
    (tmp_path / "my.set").write_text('visual/vbcfilename = "no/such/folder"')

    said = cli("solve", "a.lp", "b.lp", "--task.settings=my.set", expect=1)

    assert "a.lp: SCIP failed" in said and "b.lp: SCIP failed" in said
    assert (tmp_path / "a.sol").read_text() == YESTERDAY


def test_no_process_of_it_imports_a_library_of_training(tmp_path):
    (tmp_path / "a.lp").write_text(problems.PRESOLVED)

    with started(command("solve", "a.lp"), tmp_path, PYTHONPROFILEIMPORTTIME="1") as process:
        said, imports = process.communicate(timeout=PATIENCE_S)

    assert "a.lp: optimal" in said and "pyscipopt" in imports
    assert not re.findall(r"\| +(torch|lightning|numba|scipy|yaml|tqdm)$", imports, re.M)


def test_a_file_that_crashes_scips_reader_is_named_and_nothing_is_solved(tmp_path):
    row = f"[nonlinear] <c>: {'(' * 10**6}1{')' * 10**6} <= 1;"  # too deep for its stack
    (tmp_path / "b.cip").write_text(f"STATISTICS\nOBJECTIVE\nCONSTRAINTS\n{row}\nEND\n")
    (tmp_path / "a.lp").write_text(problems.PRESOLVED)

    with started(command("solve", "a.lp", "b.cip"), tmp_path) as process:
        _, errors = process.communicate(timeout=PATIENCE_S)

    assert process.returncode == 2 and not (tmp_path / "a.sol").exists()
    assert re.fullmatch(r"error: b.cip: (malformed: .* crashed|SCIP cannot read it).*\n", errors)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_check_of_the_files_quietly(tmp_path, number):
    os.mkfifo(tmp_path / "a.lp")  # reading it never ends

    with started(command("solve", "a.lp"), tmp_path) as process, (tmp_path / "a.lp").open("w"):
        (child,) = process.children()
        os.killpg(process.pid, number)
        _, errors = process.communicate(timeout=PATIENCE_S)

    assert (process.returncode, errors) == (128 + number, "Stopped.\n") and is_gone(child)


@pytest.mark.parametrize(("unseen", "written"), [([1, 0], 3), ([1, 1], 5)])
def test_a_stopped_solve_writes_a_threads_solution_if_that_is_better(tmp_path, unseen, written):
    model = new_model({"presolving/maxrounds": 0})
    model.setHeuristics(SCIP_PARAMSETTING.OFF)
    x, y = model.addVar("x", "B", obj=3), model.addVar("y", "B", obj=5)
    model.addCons(x + y >= 1)
    (start := model.createSol())[y] = 1
    model.addSol(start)
    model.attachEventHandlerCallback(
        lambda *_: model.interruptSolve(), [SCIP_EVENTTYPE.NODEFOCUSED]
    )
    host = Attachment(model)
    host.unseen = Solution(np.dot([3, 5], unseen).item(), ["x", "y"], np.array(unseen))

    assert solve_file(model, lambda _: host, tmp_path / "a.lp", tmp_path / "a.sol") == 0

    model.freeTransform()
    assert model.getSolObjVal(model.readSolFile(str(tmp_path / "a.sol"))) == written
