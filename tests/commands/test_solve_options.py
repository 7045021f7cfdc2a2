"""`solve` as a scheduler calls it: a gap, a start, SCIP's log, JSON and progress."""

import json
import os
import pty
import subprocess

import pytest

from lit_rl.commands.solve_start import Start
from tests.commands.test_solve import market_split
from tests.processes import PATIENCE_S, command
from tests.tasks.cutsel import problems

PLANTS = """Minimize
 obj: 10 a + 12 b + 30 c + x + 2 y + z
Subject To
 demand: x + y + z >= 8
 at_a: x - 5 a <= 0
 at_b: y - 5 b <= 0
 at_c: z - 9 c <= 0
Binary
 a b c
End
"""  # a and b cost 33, and c alone 38


@pytest.fixture
def solve(cli, tmp_path):
    """Return the objective that a start gives, where SCIP stops before it could find another."""
    (tmp_path / "plants.lp").write_text(PLANTS)
    (tmp_path / "stop.set").write_text("limits/solutions = 0\n")

    def call(start, expect=0):
        (tmp_path / "start.sol").write_bytes(start if isinstance(start, bytes) else start.encode())
        words = "plants.lp", "--start=start.sol", "--task.settings=stop.set", "--json"
        said = cli("solve", *words, expect=expect)
        return said if expect else json.loads(said)["objective"]

    return call


def test_json_has_a_line_for_each_file_and_nothing_else(cli, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.lp").write_text(PLANTS)

    first, last = map(json.loads, cli("solve", "a.lp", "b.lp", "--json").splitlines())

    assert first["file"] == "a.lp" and last.pop("seconds") > 0
    figures = {"objective": 33, "bound": 33, "gap": 0}
    assert last == {"file": "b.lp", "status": "optimal", **figures, "solution": "b.sol"}


@pytest.mark.parametrize(
    ("text", "status", "bound"),
    [(problems.INFEASIBLE, "infeasible", None), (market_split(slack=False), "timelimit", 0)],
    ids=["infeasible", "timelimit"],
)
def test_json_has_nulls_where_there_is_no_solution(tmp_path, text, status, bound):
    (tmp_path / "a.lp").write_text(text)
    words = command("solve", "a.lp", "--json", "--log", "--time_limit_s=0.3")

    *log, last = subprocess.run(words, cwd=tmp_path, capture_output=True).stdout.splitlines()

    result = json.loads(last)
    assert any(line.startswith(b"SCIP Status") for line in log)
    assert (result["status"], result["bound"]) == (status, bound)
    assert result["objective"] is result["gap"] is result["solution"] is None


def test_a_gap_ends_the_solve(cli, tmp_path):
    problems.generated(scale=0.5).writeProblem(str(tmp_path / "a.mps"), verbose=False)
    capture = cli("solve", "a.mps", "--gap=0.5", "--json")

    result = json.loads(capture.splitlines()[-1])

    assert result["status"] == "gaplimit" and 0 < result["gap"] <= 0.5


@pytest.mark.parametrize("gap", ["-0.1", "1", "nan"])
def test_a_gap_that_is_no_share_is_refused(cli, gap):
    assert "--gap must be" in cli("solve", "a.lp", f"--gap={gap}", expect=2)


@pytest.mark.parametrize(
    ("start", "objective"),
    [
        ("objective value: 39\nc   1 \t(obj:30)\nz   9 \t(obj:1)\n", 39),  # as SCIP writes it
        ("=obj= 39\r\nc 1\r\nz 9.0e0\r\n".encode("utf-16"), 39),
        ("# Objective value = 39\na 0\nb 0\nc 1\nx 0\ny 0\nz 9\n", 39),  # as Gurobi does
        ("objective value: 37\nc 1\nz 7\n", 38),  # yesterday's demand was lower
        ("a 0\n", 38),
        ("objective value: 0\na 1\nb unknown\nx unknown\ny unknown\n", 33),
        ("c 1\nz 9\nclosed_plant 1\n", 39),
    ],
)
def test_a_start_is_used_and_completed(solve, start, objective):
    assert solve(start) == pytest.approx(objective)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("", "start.sol: holds no solution"),
        ("no solution available\n", "start.sol: holds no solution"),
        ("a 1\nb 0,5\n", "start.sol, line 2: expected a name and a number"),
        ("a 1e999\n", "start.sol, line 1: expected a name and a number"),
        ("a 1\nb\n", "start.sol, line 2: expected a name and a number"),
        ("a 1\na 0\n", "start.sol, line 2: a has a value already"),
        ("truck 1\nvan 2\na 1\n", "start.sol: for another model: plants.lp lacks 2 of its"),
    ],
)
def test_a_broken_start_is_refused(solve, start, cause):
    assert cause in solve(start, expect=2)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (
            "objective value: 15\na 1\nx 5\n",
            "it breaks the constraint demand. What it leaves out is 0",
        ),
        ("a 2\n", "a cannot be 2"),
        ("a 0.5\n", "a cannot be 0.5"),
        ("a 0\nc 0\n", "no values of the other variables make it feasible"),
    ],
)
def test_an_infeasible_start_is_left_out_with_its_cause(solve, start, cause):
    said = solve(start, expect=3)

    assert "start.sol is not used" in said and cause in said


def test_a_name_may_hold_spaces_and_any_bytes(tmp_path):
    (path := tmp_path / "a.sol").write_bytes(b"k\xe4se 1 2 \t(obj:0)\n")

    assert Start.read(path).values == {"k\udce4se 1": 2}


def test_a_terminal_that_is_closed_costs_no_solution(tmp_path):
    (tmp_path / "a.lp").write_text(market_split(slack=True))
    words, (ours, theirs) = command("solve", "a.lp", "--time_limit_s=1"), pty.openpty()

    with subprocess.Popen(words, cwd=tmp_path, stderr=theirs) as process:
        os.read(ours, 1)
        os.close(ours), os.close(theirs)
        process.wait(PATIENCE_S)

    assert (tmp_path / "a.sol").exists()


def test_a_terminal_sees_progress_and_a_pipe_does_not(tmp_path):
    (tmp_path / "a.lp").write_text(market_split(slack=True))
    words, (ours, theirs) = command("solve", "a.lp", "--time_limit_s=0.5"), pty.openpty()

    subprocess.run(words, cwd=tmp_path, stderr=theirs, timeout=PATIENCE_S, check=True)
    piped = subprocess.run(words, cwd=tmp_path, capture_output=True, timeout=PATIENCE_S)

    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert "objective" in shown and "gap" in shown and shown.endswith("\r\x1b[K")
    assert not piped.stderr
