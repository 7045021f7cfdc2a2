"""`solve`: solve MILP files with a run or the shipped policy, and write SCIP's .sol files."""

import argparse
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.commands.solve_check import check_files
from lit_rl.commands.solve_file import Attach, solve_file
from lit_rl.commands.solve_progress import progress
from lit_rl.commands.solve_result import FAILED
from lit_rl.commands.solve_start import Point, Start
from lit_rl.errors import InputError, require
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.reading import (
    instance_format,
    new_model,
    read_instance,
    read_settings,
)
from lit_rl.tasks.cutsel.runtime.export import FILE_NAME
from lit_rl.tasks.cutsel.runtime.host import Host
from lit_rl.tasks.cutsel.runtime.parameters import Parameters, named_by_user
from lit_rl.tasks.cutsel.runtime.selector import MOST_THREADS
from lit_rl.utils.files import require_writable
from lit_rl.utils.logs import printable, printed_warnings

if TYPE_CHECKING:  # where it is missing, the imports above name the extra
    from pyscipopt import Model


def run(argv: list[str]) -> None:
    """Run the command. It exits with 1 if any file failed, and else with the highest status."""
    options = _parser().parse_intermixed_args(argv)
    files, source = [file.expanduser() for file in options.files], options.run
    if instance_format(Path(source)) and not Path(source).is_dir():
        files, source = [Path(source).expanduser(), *files], None
    if not files:
        raise InputError(
            f"{source}: not an .mps, .lp or .cip file; if it is a run, name one after it"
        )
    require(not options.start or len(files) == 1, "--start is for one model, so name only one")
    require(1 <= options.threads <= MOST_THREADS, f"--threads must be from 1 to {MOST_THREADS}")
    solutions = _solutions(files, options.out.expanduser())
    fallback = None if options.fallback is None else options.fallback == "true"
    memory = _memory_file(source) if options.remember else None
    is_new = memory is not None and not memory.exists()
    with printed_warnings() as caught:
        selector = CutSelector.load(
            None if is_new else source, fallback=fallback, trust=options.trust
        )
        # The reason is printed in any case.
        caught[:] = [one for one in caught if selector.reason not in str(one.message)]
    parameters = _parameters(selector, options)
    start = options.start and Start.read(options.start.expanduser())
    checked = check_files(files)
    require_writable(solutions[0].parent)
    reason = selector.reason
    if is_new:
        reason = f"{printable(source)} is new, so it starts as the shipped policy."
    elif source is None:
        reason = "No run was named, so the shipped policy is used."
    print(reason, file=sys.stderr if options.json else sys.stdout, flush=True)
    keep = named_by_user(parameters)
    attach = partial(selector.attach, keep=keep, use_settings=False, threads=options.threads)
    remember, statuses = partial(_remember, selector, memory) if memory else None, set()
    for file, solution, (_, insertions) in zip(files, solutions, checked, strict=True):
        read_instance(model := new_model(parameters), file, insertions)
        point = start.point(model, file) if start else {}
        prepared = partial(_prepared, attach=attach, start=start, point=point, logs=options.log)
        statuses.add(solve_file(model, prepared, file, solution, options.json, remember))
        model.free()
    if status := FAILED if FAILED in statuses else max(statuses):
        sys.exit(status)


def _remember(selector: CutSelector, memory: Path, model: "Model") -> None:
    with printed_warnings():
        selector.remember(model)
    selector.save(memory, memory_only=True)


def _memory_file(source: str | None) -> Path:
    """Return the file that `--remember` adds to, and refuse now what could not be written later."""
    path = Path(source or "").expanduser()
    is_run = source is not None and (path / FILE_NAME).is_file()
    require(
        is_run or path.suffix == ".npz",
        f"--remember needs a RUN to remember in: a run folder with a {FILE_NAME}, or an .npz file, "
        "which may be new",
    )
    require_writable((path := path / FILE_NAME if is_run else path).resolve().parent)
    return path


def _parameters(selector: CutSelector, options: argparse.Namespace) -> Parameters:
    parameters = selector.parameters if selector.deploys == "setting" else selector.settings
    if options.settings is not None:
        parameters = read_settings(options.settings.expanduser())
    if options.time_limit_s is not None:
        require(0 < options.time_limit_s <= 1e20, "--time_limit_s must be above 0 and at most 1e20")
        parameters = parameters | {"limits/time": options.time_limit_s}
    if options.gap is not None:
        require(0 <= options.gap < 1, "--gap must be at least 0 and under 1: for 1%, write 0.01")
        parameters = parameters | {"limits/gap": options.gap}
    return parameters


@contextmanager
def _prepared(
    model: "Model", attach: Attach, start: Start | None, point: Point, logs: bool
) -> Iterator[Host]:
    if start is not None:
        start.offer(model, point)
    model.hideOutput(not logs)
    shown = progress(model) if sys.stderr.isatty() and not logs else nullcontext()
    with shown, attach(model) as host:
        yield host


def _solutions(files: list[Path], folder: Path) -> list[Path]:
    """Return where each file's solution goes, and refuse now what could not be written later."""
    solutions = [folder / _solution_name(file) for file in files]
    owners: dict[str, Path] = {}
    for file, solution in zip(files, solutions, strict=True):
        # macOS's disks ignore letter case.
        key = solution.name.lower() if sys.platform == "darwin" else solution.name
        require(key not in owners, f"{owners.get(key)} and {file} would both write {solution}")
        require(not solution.is_dir(), f"{solution}: a folder is in the solution's place")
        owners[key] = file
    return solutions


def _solution_name(file: Path) -> str:
    return re.sub(r"(\.(mps|lp|cip))?(\.gz)?$", "", file.name, count=1, flags=re.I) + ".sol"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lit-rl solve", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", metavar="[RUN]", help="a run folder, selector.npz or checkpoint (the shipped one)")
    add("files", nargs="*", type=Path, metavar="FILE", help=".mps, .lp or .cip, gzipped or not")
    add("--out", type=Path, default=Path(), help="the folder for the .sol files (this one)")
    add("--time_limit_s", type=float, help="the limit on each file, once read (the run's, or none)")
    add("--gap", type=float, help="stop at this relative gap: 0.01 is 1%% (the run's, or 0)")
    add("--threads", type=int, default=1, help="one for the tree, and the rest to search (1)")
    add("--start", type=Path, metavar="SOL", help="a solution to start from, whole or in part")
    add("--remember", action="store_true", help="add each solution to the memory in RUN")
    add("--log", action="store_true", help="print SCIP's own log")
    add("--json", action="store_true", help="print each file's result as a line of JSON")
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
