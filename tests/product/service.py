"""A user's program, for an environment that has only lit-rl-runtime: service.py SERVED DSN SQL"""

import json
import sys
from importlib.util import find_spec

import psycopg2
from pyscipopt import Model

import lit_rl
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.joinorder import PlanStore

served, dsn, sql = sys.argv[1:]


def optimum(selector):
    (model := Model()).hideOutput()
    model.readProblem(f"{served}/lot_sizing.lp")
    if selector is not None:
        selector.attach(model, use_settings=False)
    model.optimize()
    return model.getObjVal()


class Recording(psycopg2.extensions.cursor):
    def execute(self, sql, params=None):
        sent.append(sql)
        return super().execute(sql, params)


sent, connection = [], psycopg2.connect(dsn, cursor_factory=Recording)
selectors = None, CutSelector.load(), CutSelector.load(served, fallback=False)
found = {
    "version": lit_rl.__version__,
    "optima": list(map(optimum, selectors)),
    "rows": PlanStore.load(f"{served}/plans.json").execute(connection, sql),
    "sent": sent,
    "heavy": list(filter(find_spec, ["torch", "lightning", "numba"])),
}
print(json.dumps(found))
