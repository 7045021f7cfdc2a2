"""`JoinPlanner` in someone else's process."""

import sys

from tests.processes import ROOT, output_of

PROGRAM = """
import logging, multiprocessing, os, random, signal, sys, threading, warnings
import numpy, psycopg2, threadpoolctl, torch
from lit_rl.tasks.joinorder import JoinPlanner
from lit_rl.tasks.joinorder.serving import planner as module

def state():
    return (
        list(sys.path), dict(os.environ), os.getcwd(), sys.getrecursionlimit(),
        list(warnings.filters), list(logging.root.handlers), signal.getsignal(signal.SIGINT),
        multiprocessing.get_start_method(allow_none=True), psycopg2.extensions.get_wait_callback(),
        random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.get_num_threads(), torch.is_grad_enabled(),
        [pool["num_threads"] for pool in pools.info()],
    )

def plan():
    return planner.plan(psycopg2.connect(dsn), sql).sql

def held_search(*args, search=module.search):
    if threading.current_thread() is not threading.main_thread() and os.getpid() == parent:
        searching.set()
        may_go_on.wait()
    return search(*args)

pools = threadpoolctl.ThreadpoolController()  # the program's own: Numba may load SciPy's later
run, dsn, sql = sys.argv[1:]
before, parent = state(), os.getpid()
planner = JoinPlanner.load(run, guard=False)
expected = plan()
changed = [(now, then) for now, then in zip(state(), before) if now != then]
assert not changed, changed
searching, may_go_on, module.search = threading.Event(), threading.Event(), held_search
threading.Thread(target=plan, daemon=True).start()
searching.wait()
during = state()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(plan() != expected)
print(during == before, os.waitpid(child, 0)[1], "set_config" in expected)
"""


def test_it_changes_nothing_global_and_a_fork_in_mid_search_can_plan(films, tmp_path):
    sql = "SELECT 1 FROM film f, rating r, credit c WHERE r.film_id = f.id AND c.film_id = f.id"
    run = ROOT / "tests/compatibility/0.1/joinorder.ckpt"
    words = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM]
    output = output_of([*words, run, films.access.dsn, sql], tmp_path, OMP_NUM_THREADS="2")
    assert output == "True 0 True\n"
