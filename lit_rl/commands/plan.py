"""`plan`: print SQL that runs with the learned join plan, for psql or any other client."""

import argparse
import sys
import warnings
from contextlib import closing, redirect_stdout
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lit_rl import checkpoint
from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.database import Database, Limits
from lit_rl.tasks.joinorder.db.explain import explain, outline
from lit_rl.tasks.joinorder.db.session import Session, explaining_errors
from lit_rl.tasks.joinorder.serving.plan import Plan
from lit_rl.tasks.joinorder.serving.planner import TASK_CLASS, JoinPlanner
from lit_rl.tasks.joinorder.sql.forcing import Forced
from lit_rl.tasks.joinorder.sql.query import Refused
from lit_rl.tasks.joinorder.sql.statement import parse
from lit_rl.tasks.joinorder.training.workload import Entry, read_statements, vet
from lit_rl.utils.logs import printed_warnings

_NEEDS_TRANSACTION = (
    "A plan's settings last for one transaction, so send this SQL within one, or as one message. "
    "For psql, add --psql."
)


def run(argv: list[str]) -> None:
    """Run the command. Only SQL goes to the standard output, and none unless all is well."""
    options = _parser().parse_args(argv)
    statements = _read(options.file.expanduser())
    with printed_warnings():
        planner = JoinPlanner.load(
            options.run, beam=options.beam, guard=not options.no_guard, trust=options.trust
        )
    if not planner.guarded and not options.no_guard:
        print(
            "These weights have no guard, so their plan is forced wherever it can be.",
            file=sys.stderr,
        )
    sources = checkpoint.read(options.run, TASK_CLASS)["lit_rl"]["task"]["state"]["sources"]
    dsn = sources["dsn"] if options.dsn is None else options.dsn
    csv = CsvFormat(**sources.get("csv", {}))
    with redirect_stdout(sys.stderr):
        database = Database(dsn, sources["load"], sources["scale"], Limits(), csv)
    with closing(database), explaining_errors():
        plans = [_plan(database.session, planner, name, sql) for name, sql in statements]
        for (name, sql), plan in zip(statements, plans, strict=True):
            if plan._why_kept:
                print(f"{name} keeps PostgreSQL's own plan: {plan._why_kept}", file=sys.stderr)
            if options.explain:
                print(_side_by_side(database.session, sql, plan))
            print(plan._script(for_psql=options.psql))
    if not options.psql and not all(plan._why_kept for plan in plans):
        print(_NEEDS_TRANSACTION, file=sys.stderr)


def _read(path: Path) -> list[tuple[str, str]]:
    require(path.is_file(), f"{path}: no such file")
    statements = []
    for name, sql in read_statements(path):
        try:
            if isinstance(sql, InputError):
                raise sql
            parse(sql)
        except InputError as error:
            raise InputError(f"{path.parent / name}: {error}") from None
        statements.append((str(path.parent / name), sql))
    require(statements, f"{path}: holds no statement")
    return statements


def _plan(session: Session, planner: JoinPlanner, name: str, sql: str) -> Plan:
    def checked(cursor: Any) -> Plan:
        vet(cursor, Entry(name, sql, "", ""))
        with warnings.catch_warnings(action="ignore"):  # the reason is printed instead
            return planner.plan(cursor.connection, sql)

    try:
        return session.with_retry(checked)
    except Refused as error:
        raise InputError(f"{name}: {error}") from None


def _side_by_side(session: Session, sql: str, plan: Plan) -> str:
    """Draw both trees as comments, so that the output stays SQL."""

    def tree(title: str, forced: Forced) -> list[str]:
        lines = outline(session.with_retry(lambda cursor: explain(cursor, forced, "estimate")))
        # A quoted name may hold a line break, which would end the comment.
        return [title, *(" ".join(line.splitlines()) for line in lines)]

    left = tree("PostgreSQL's plan", Forced(sql))
    right = (
        ["The plan kept", *left[1:]] if plan._why_kept else tree("The learned plan", plan._forced)
    )
    width = max(map(len, left))
    rows = zip_longest(left, right, fillvalue="")
    return "\n".join(f"-- {first:{width}} | {second}".rstrip() for first, second in rows)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lit-rl plan", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", metavar="RUN", help="a run folder or checkpoint file")
    add("file", type=Path, metavar="FILE.sql", help="one or more SELECTs; none is run")
    add("--explain", action="store_true", help="also show both plan trees, side by side")
    add(
        "--task.beam",
        dest="beam",
        type=int,
        help="partial plans that the search keeps (as the run was set)",
    )
    add("--no_guard", action="store_true", help="force the plan even if no gain is predicted")
    add(
        "--psql",
        action="store_true",
        help="a script for psql alone, which forces its plans outside a transaction too",
    )
    add("--task.dsn", dest="dsn", help="a libpq connection string (the run's own database)")
    add("--trust", action="append", metavar="MODULE", help="a module that RUN may import")
    return parser
