"""No failure helps the policy, and a run stops when it is told to."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import psycopg2
import pytest

from lit_rl.tasks.joinorder.db.session import Session, connect
from lit_rl.tasks.joinorder.evaluation import scoring, verdict
from lit_rl.tasks.joinorder.evaluation.scoring import Timing
from lit_rl.tasks.joinorder.planning.search import at_random
from lit_rl.tasks.joinorder.training.guard_tuning import try_both
from lit_rl.tasks.joinorder.training.measuring import PlanMeasurer
from lit_rl.verdict import Measure, Side, Summary
from tests.processes import PATIENCE_S, command, started, wait_until
from tests.tasks.joinorder.shop import AGES, SCALE, start_of, training_query_of, vetted

ENDLESS = "SELECT count(*) + {} FROM val, val AS y, val AS z"
RUNNING = (
    "SELECT {} FROM pg_stat_activity WHERE application_name = 'lit_rl' AND state = 'active' "
    "AND query LIKE '%EXPLAIN (ANALYZE%'"
)


@pytest.fixture
def running(shop):
    """List the queries that are being timed, and apply a function to each one's backend."""
    with closing(psycopg2.connect(shop.access.dsn)) as connection:
        connection.autocommit = True

        def ask(function=""):
            (cursor := connection.cursor()).execute(RUNNING.format(f"{function}(pid)"))
            return cursor.fetchall()

        yield ask
        ask("pg_terminate_backend")


def test_a_plan_that_raises_is_punished_in_training(shop):
    training_query, entry, _ = training_query_of(shop, AGES[0], postgres_ms=10_000)
    measurer, returns = PlanMeasurer(shop.session, SCALE), {True: [], False: []}
    for seed in range(12):
        forest = at_random(start_of(entry), np.random.default_rng(seed))
        rewards, figures = measurer.measure_plan(training_query, [forest], timed=True)
        returns[bool(figures["cut_off"])].append(sum(rewards))
    assert max(returns[True]) < min(returns[False])


def test_and_counts_against_the_guard(shop, planners):
    entry, timing = vetted(shop, AGES[0]), Timing(True, 0, 20)
    trials = [try_both(shop.session, scoring.by_planner(one), entry, timing) for one in planners]
    assert (
        20_000 in [trial.learned for trial in trials] and max(t.postgres for t in trials) < 20_000
    )


@pytest.mark.parametrize(
    "failure",
    ["RAISE serialization_failure", "PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(9)"],
)
@pytest.mark.parametrize(("times", "status"), [(2, "ok"), (3, "failed")])
def test_an_interrupted_baseline_is_retried_and_never_given_a_time(shop, failure, times, status):
    left = iter(range(times, 0, -1))

    class Interfering(psycopg2.extensions.cursor):
        def execute(self, sql):
            is_hit = "EXPLAIN" in sql and next(left, 0)
            super().execute(f"DO $$BEGIN {failure}; END$$" if is_hit else sql)

    connection = connect(shop.access.dsn)
    connection.cursor_factory = Interfering
    with closing(Session(shop.access, connection)) as session:
        row = scoring.score(session, scoring.with_settings({}), "SELECT 1", Timing(True, 0, 20))
    assert row["status"].startswith(status) and ("time_ms" in row) == (status == "ok")


@pytest.mark.parametrize(("time_ms", "advice"), [(14, "too quick to gain"), (99, "max_time")])
def test_the_advice_follows_where_the_time_went(time_ms, advice):
    learned = {"policy": "learned", "parsing_ms": 4, "inference_ms": 6}
    rows = [
        {"case": "q", "policy": "postgres", "weight": 2, "time_ms": 5},
        {"case": "q", "weight": 2, "time_ms": time_ms} | learned,
        {"case": "r", "policy": "postgres", "weight": 1},
        {"case": "r", "weight": 1, "time_ms": 900} | learned,
    ]
    assert advice in verdict.advice(rows)[0]


@pytest.mark.parametrize(("cut_off", "has_verdict"), [(1, True), (3, False)])
def test_there_is_no_verdict_if_both_sides_mostly_time_out(cut_off, has_verdict):
    policies = {
        "postgres": {"statuses": {"timeout": 4}},
        "learned": {"statuses": {"timeout": cut_off, "ok": 4 - cut_off}},
    }
    sides = {name: Side(name, None, **one) for name, one in policies.items()}
    summary = Summary([], Measure("time_ms", "time", "ratio"), sides, [])
    assert (verdict.why_none(summary) is None) == has_verdict


def endless_run(shop, folder):
    (folder / "q.sql").write_text(";".join(map(ENDLESS.format, range(3))))
    options = [f"--task.dsn={shop.access.dsn}", "--task.queries=q.sql", "--task.timeout_s=200"]
    return "fit", "--config=joinorder", *options


def test_ctrl_c_ends_the_query_that_is_executing(shop, running, cli, tmp_path, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
    request.addfinalizer(partial(signal.signal, signal.SIGINT, handler))

    def interrupt():
        try:
            wait_until(running)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            wait_until(lambda: not running())
        finally:
            running("pg_terminate_backend")

    with ThreadPoolExecutor(1) as thread:
        interrupted = thread.submit(interrupt)
        assert cli(*endless_run(shop, tmp_path), expect=130) == "Stopped.\n"
        interrupted.result()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_so_does_killing_the_run(shop, connection, running, tmp_path, number):
    if number == signal.SIGKILL and connection.server_version < 140000:
        pytest.skip("this PostgreSQL does not notice a lost client in mid-query")
    (scratch := tmp_path / "scratch").mkdir()
    with started(command(*endless_run(shop, tmp_path)), tmp_path, TMPDIR=str(scratch)) as fit:
        wait_until(running, fit)
        assert list(scratch.glob("lit_rl-run-*"))
        os.kill(fit.pid, number)
        fit.communicate(timeout=PATIENCE_S)
    wait_until(lambda: not running() and not list(scratch.glob("lit_rl-run-*")))
