"""`solve`: solve MILP files with a run or the shipped policy, and write SCIP's .sol files."""

import argparse
import re
import signal
from functools import partial
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError, WorkerError, require
from lit_rl.task import Row
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.reading import (
    instance_format,
    new_model,
    read_instance,
    read_settings,
)
from lit_rl.tasks.cutsel.instances.sources import inspect_all, printable
from lit_rl.tasks.cutsel.solver.parameters import named_by_user
from lit_rl.tasks.cutsel.solver.solving import attempt
from lit_rl.utils.files import replacing, require_writable


def run(argv: list[str]) -> None:
    """Run the command."""
    options = _parser().parse_intermixed_args(argv)
    files, source = [file.expanduser() for file in options.files], options.run
    if instance_format(Path(source)) and not Path(source).is_dir():
        files, source = [Path(source).expanduser(), *files], None
    if not files:
        raise InputError(
            f"{source}: not an .mps, .lp or .cip file; if it is a run, name one after it"
        )
    solutions = [options.out.expanduser() / _solution_name(file) for file in files]
    for number, solution in enumerate(solutions):
        first = solutions.index(solution)
        require(first == number, f"{files[first]} and {files[number]} would both write {solution}")
    fallback = None if options.fallback is None else options.fallback == "true"
    selector = CutSelector.load(source, fallback=fallback, trust=options.trust)
    parameters = selector.parameters if selector.deploys == "setting" else selector.settings
    if options.settings is not None:
        parameters = read_settings(options.settings.expanduser())
    if options.time_limit_s is not None:
        require(0 < options.time_limit_s <= 1e20, "--time_limit_s must be above 0")
        parameters = parameters | {"limits/time": options.time_limit_s}
    inspect_all(files)
    require_writable(solutions[0].parent)
    if selector.falls_back:
        print("Validation supports no change, so this run leaves SCIP as it is.")
    elif selector.deploys == "setting":
        print("Validation supports the run's best fixed setting, so that is used.")
    elif source is None:
        print("No run was named, so the shipped policy is used.")
    elif not selector.validated:
        print("These weights were never validated, so they may be slower than SCIP alone.")
    failed = []
    for file, solution in zip(files, solutions, strict=True):
        row = _solve_file(selector, parameters, file, solution)
        if row["status"] == "error":
            failed.append(printable(file))
            continue
        found = "no solution"
        if row["objective"] is not None:
            found = f"objective {row['objective']:.12g}, gap {row['gap']:.2%}"
        outcome = f"{row['status']}, {found}, {row['time']:.2f} s"
        print(f"{printable(file)}: {outcome} -> {printable(solution)}", flush=True)
        if row["status"] == "userinterrupt":
            raise KeyboardInterrupt
    if failed:
        raise WorkerError(f"SCIP failed on {', '.join(failed)}, for the reason that it gave above")


def _solve_file(
    selector: CutSelector, parameters: dict[str, Any], file: Path, solution: Path
) -> Row:
    model = new_model(parameters)
    model.setParam("misc/catchctrlc", True)  # so that Ctrl-C still writes the best solution found
    # Python's handler could not run until the solve returned.
    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        read_instance(model, file)
        row = attempt(model, partial(selector.attach, keep=named_by_user(parameters)), None).row
        if row["status"] != "error":
            with replacing(solution) as scratch:
                model.writeBestSol(str(scratch))
    finally:
        signal.signal(signal.SIGTERM, handler)
        model.free()
    return row


def _solution_name(file: Path) -> str:
    return re.sub(r"(\.(mps|lp|cip))?(\.gz)?$", "", file.name, count=1, flags=re.I) + ".sol"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lit-rl solve", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", metavar="[RUN]", help="a run folder or checkpoint file (the shipped policy)")
    add("files", nargs="*", type=Path, metavar="FILE", help=".mps, .lp or .cip, gzipped or not")
    add("--out", type=Path, default=Path(), help="the folder for the .sol files (this one)")
    add("--time_limit_s", type=float, help="the limit on each solve (none)")
    add("--task.settings", dest="settings", type=Path, help="a .set file, in place of the run's")
    add(
        "--task.fallback",
        dest="fallback",
        type=str.lower,
        choices=("true", "false"),
        help="whether to use what validation supports, or else the policy (as the run was set)",
    )
    add("--trust", action="append", metavar="MODULE", help="a module that RUN may import")
    return parser
