"""More kinds of MILP, in their textbook forms, so that the shipped policy has seen a variety."""

from itertools import combinations, permutations

import numpy as np
from numpy.random import Generator
from pyscipopt import Expr, Model, quicksum


def facility_location(rng: Generator, scale: float) -> Model:
    """Open sites of limited capacity. It may be single-source, and has a strong or weak form."""
    sites, customers = max(3, round(10 * scale)), max(4, round(30 * scale))
    demand, places = rng.integers(5, 36, customers), rng.random((sites + customers, 2))
    capacity = rng.uniform(1, 4, sites)
    capacity = np.ceil(capacity * rng.uniform(2, 4) * demand.sum() / capacity.sum()) + 35
    distance = np.linalg.norm(places[:sites, None] - places[None, sites:], axis=-1)
    model, kind = Model("facility_location"), str(rng.choice(["B", "C"]))
    fixed_cost = (rng.uniform(40, 60, sites) * capacity**0.5).round().tolist()
    opened = [model.addVar(f"open{i}", "B", obj=cost) for i, cost in enumerate(fixed_cost)]
    costs = (10 * distance * demand).round(1).tolist()
    serves = [
        [model.addVar(f"serve{i}_{j}", kind, ub=1, obj=cost) for j, cost in enumerate(row)]
        for i, row in enumerate(costs)
    ]
    for j in range(customers):
        model.addCons(quicksum(row[j] for row in serves) == 1)
    is_strong = rng.random() < 0.5
    for row, is_open, room in zip(serves, opened, capacity.tolist(), strict=True):
        model.addCons(_weighted(demand, row) <= room * is_open)
        if is_strong:
            model.addConss([served <= is_open for served in row])
    return model


def network_design(rng: Generator, scale: float) -> Model:
    """Buy arcs of limited capacity to route several commodities."""
    nodes, arcs = max(4, round(9 * scale**0.5)), round(44 * scale)
    commodities = max(2, round(13 * scale))
    model, demand = Model("network_design"), rng.integers(10, 60, commodities).tolist()
    net: list[list[list[Expr]]] = [[[] for _ in range(nodes)] for _ in demand]
    looseness, dearness = rng.uniform(0.3, 1.2), rng.uniform(10, 80)
    for tail, head in _arcs(rng, nodes, arcs):
        cost = int(rng.integers(10, 100))
        bought = model.addVar(f"buy{tail}_{head}", "B", obj=round(cost * dearness))
        flows = [model.addVar(f"f{tail}_{head}_{k}", obj=cost) for k in range(commodities)]
        # The ring can carry everything, so there is always a solution.
        share = 1 if head == (tail + 1) % nodes else looseness * rng.uniform(0.3, 1)
        model.addCons(quicksum(flows) <= round(share * sum(demand)) * bought)
        for balance, flow in zip(net, flows, strict=True):
            balance[head].append(flow)
            balance[tail].append(-flow)
    for balance, amount in zip(net, demand, strict=True):
        source, sink = rng.choice(nodes, 2, replace=False).tolist()
        for node, flows in enumerate(balance):
            model.addCons(quicksum(flows) == {source: -amount, sink: amount}.get(node, 0))
    return model


def fixed_charge_flow(rng: Generator, scale: float) -> Model:
    """Buy arcs to supply many nodes from one, with big-M links."""
    nodes = max(4, round(22 * scale))
    model, demand = Model("fixed_charge_flow"), rng.integers(0, 30, nodes)
    demand[0] -= demand.sum()
    net: list[list[Expr]] = [[] for _ in range(nodes)]
    for tail, head in _arcs(rng, nodes, 4 * nodes):
        flow = model.addVar(f"flow{tail}_{head}", obj=int(rng.integers(1, 6)))
        bought = model.addVar(f"buy{tail}_{head}", "B", obj=int(rng.integers(100, 600)))
        model.addCons(flow <= int(-demand[0]) * bought)
        net[head].append(flow)
        net[tail].append(-flow)
    for flows, wanted in zip(net, demand.tolist(), strict=True):
        model.addCons(quicksum(flows) == wanted)
    return model


def assignment(rng: Generator, scale: float) -> Model:
    """Give each job to one agent of limited capacity: the generalised assignment problem."""
    agents, jobs = max(2, round(5 * scale**0.5)), max(6, round(36 * scale))
    load = rng.integers(5, 26, (agents, jobs))
    costs = rng.integers(10, 51, (agents, jobs)).tolist()
    model = Model("assignment")
    given = [
        [model.addVar(f"x{i}_{j}", "B", obj=cost) for j, cost in enumerate(row)]
        for i, row in enumerate(costs)
    ]
    for j in range(jobs):
        model.addCons(quicksum(row[j] for row in given) == 1)
    for row, loads in zip(given, load, strict=True):
        model.addCons(_weighted(loads, row) <= int(0.8 * loads.sum() / agents) + 5)
    return model


def multidimensional_knapsack(rng: Generator, scale: float) -> Model:
    """Choose items under several dense budgets. In half of the instances they come in threes."""
    items, most = max(4, round(34 * scale)), int(rng.choice([1, 3]))
    weights = rng.integers(1, 1001, (4, items))
    profits = (weights.mean(0) + 500 * rng.random(items)).round().tolist()
    model, kind = Model("multidimensional_knapsack"), "B" if most == 1 else "I"
    taken = [model.addVar(f"x{j}", kind, ub=most, obj=p) for j, p in enumerate(profits)]
    for row in weights:
        model.addCons(_weighted(row, taken) <= int(0.4 * most * row.sum()))
    model.setMaximize()
    return model


def job_shop(rng: Generator, scale: float) -> Model:
    """Order jobs on machines for the least makespan, with big-M disjunctions."""
    jobs, machines = max(2, round(6 * scale**0.5)), max(2, round(4 * scale**0.5))
    duration = rng.integers(1, 100, (jobs, machines)).tolist()
    model, horizon = Model("job_shop"), sum(map(sum, duration))
    makespan = model.addVar("makespan", obj=1)
    start = [[model.addVar(f"s{j}_{m}") for m in range(machines)] for j in range(jobs)]
    for j in range(jobs):
        route = rng.permutation(machines).tolist()
        for m, after in zip(route, [*(start[j][m] for m in route[1:]), makespan], strict=True):
            model.addCons(start[j][m] + duration[j][m] <= after)
    for m in range(machines):
        for j, k in combinations(range(jobs), 2):
            first = model.addVar(f"first{j}_{k}_{m}", "B")
            model.addCons(start[j][m] + duration[j][m] <= start[k][m] + horizon * (1 - first))
            model.addCons(start[k][m] + duration[k][m] <= start[j][m] + horizon * first)
    return model


def unit_commitment(rng: Generator, scale: float) -> Model:
    """Run generators, in whole numbers of each type, to meet a day's demand and its reserve."""
    types, hours = max(2, round(7 * scale)), 16
    most = rng.integers(50, 400, types)
    count = rng.integers(1, 5, types)
    demand = (0.55 + 0.25 * np.sin(np.arange(hours) / 2.5) + 0.05 * rng.random(hours)) * (
        most @ count
    )
    model = Model("unit_commitment")
    outputs: list[list[Expr]] = [[] for _ in range(hours)]
    reserves: list[list[Expr]] = [[] for _ in range(hours)]
    for g, (size, units) in enumerate(zip(most.tolist(), count.tolist(), strict=True)):
        idle, fuel, start_up = (rng.uniform([3, 10, 5], [9, 25, 30]) * [size, 1, size]).round()
        before = 0
        for t in range(hours):
            running = model.addVar(f"on{g}_{t}", "I", ub=units, obj=float(idle))
            output = model.addVar(f"out{g}_{t}", obj=float(fuel))
            model.addCons(running - before <= model.addVar(f"start{g}_{t}", obj=float(start_up)))
            model.addCons(output <= size * running)
            model.addCons(output >= 0.4 * size * running)
            outputs[t].append(output)
            reserves[t].append(size * running)
            before = running
    for t, wanted in enumerate(demand.round().tolist()):
        model.addCons(quicksum(outputs[t]) == wanted)
        model.addCons(quicksum(reserves[t]) >= 1.1 * wanted)
    return model


def set_partition(rng: Generator, scale: float) -> Model:
    """Cover each task by exactly one duty, as in crew scheduling."""
    tasks, duties = max(8, round(20 * scale)), max(10, round(260 * scale))
    model = Model("set_partition")
    covering = [[model.addVar(f"alone{i}", "B", obj=400)] for i in range(tasks)]
    for duty in range(duties):
        covered = rng.choice(tasks, rng.integers(2, 7), replace=False)
        chosen = model.addVar(f"x{duty}", "B", obj=int(rng.integers(100, 160)) + 20 * len(covered))
        for task in covered:
            covering[task].append(chosen)
    for rivals in covering:
        model.addCons(quicksum(rivals) == 1)
    return model


def _arcs(rng: Generator, nodes: int, count: int) -> list[tuple[int, int]]:
    """Return a ring through all nodes, and random arcs up to the count."""
    ring = [(node, (node + 1) % nodes) for node in range(nodes)]
    others = [arc for arc in permutations(range(nodes), 2) if arc not in ring]
    return ring + [others[i] for i in rng.permutation(len(others))[: max(count - nodes, 0)]]


def _weighted(weights: np.ndarray, variables: list[Expr]) -> Expr:
    return quicksum(w * x for w, x in zip(weights.tolist(), variables, strict=True))
