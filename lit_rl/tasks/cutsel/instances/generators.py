"""Seeded MILP generators. The same name, size and seed always give the same problem."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np
from numpy.random import Generator
from pyscipopt import Model, quicksum

from lit_rl.tasks.cutsel.instances import assorted


def set_cover(rng: Generator, scale: float, *, rows: int, columns: int) -> Model:
    """Cover every row at least cost; 5% of the matrix is filled (Balas and Ho, 1980)."""
    rows, columns = _scaled(rows, scale), _scaled(columns, scale)
    covers = rng.random((rows, columns)) < 0.05
    covers[rng.integers(rows, size=columns), np.arange(columns)] |= ~covers.any(0)
    for row in np.flatnonzero(covers.sum(1) < 2):
        covers[row, rng.choice(columns, 2, replace=False)] = True
    model = Model("set_cover")
    costs = rng.integers(1, 101, columns).tolist()
    x = [model.addVar(f"x{j}", vtype="B", obj=cost) for j, cost in enumerate(costs)]
    for row in covers:
        model.addCons(quicksum(x[j] for j in np.flatnonzero(row)) >= 1)
    return model


def independent_set(rng: Generator, scale: float, *, nodes: int) -> Model:
    """Find the largest independent set of a Barabási-Albert graph (m = 4), with clique rows."""
    neighbours = _preferential_attachment(rng, _scaled(nodes, scale, least=6), links=4)
    model = Model("independent_set")
    x = [model.addVar(f"x{i}", vtype="B", obj=1) for i in range(len(neighbours))]
    edges = {(i, j) for i, others in enumerate(neighbours) for j in others if i < j}
    for clique in _clique_partition(neighbours):
        if len(clique) > 2:
            edges -= set(combinations(sorted(clique), 2))
            model.addCons(quicksum(x[i] for i in clique) <= 1)
    for i, j in sorted(edges):
        model.addCons(x[i] + x[j] <= 1)
    model.setMaximize()
    return model


def multiple_knapsack(rng: Generator, scale: float, *, items: int, knapsacks: int) -> Model:
    """Pack items, each worth its weight, into knapsacks that hold about half of them."""
    items, knapsacks = _scaled(items, scale), _scaled(knapsacks, scale)
    weights = rng.integers(10, 21, items).tolist()
    capacities = (rng.uniform(0.4, 0.6, knapsacks) * sum(weights) / knapsacks).astype(int)
    model = Model("multiple_knapsack")
    x = [
        [model.addVar(f"x{i}_{k}", vtype="B", obj=weight) for k in range(knapsacks)]
        for i, weight in enumerate(weights)
    ]
    for k, capacity in enumerate(capacities.tolist()):
        model.addCons(quicksum(w * item[k] for w, item in zip(weights, x, strict=True)) <= capacity)
    for item in x:
        model.addCons(quicksum(item) <= 1)
    model.setMaximize()
    return model


def auction(rng: Generator, scale: float, *, items: int, bids: int) -> Model:
    """Choose the winners of a combinatorial auction: bundles of related items, none sold twice."""
    items, bids = _scaled(items, scale), _scaled(bids, scale)
    values = rng.uniform(1, 100, items)
    affinity = rng.random((items, items))
    affinity = affinity + affinity.T
    model = Model("auction")
    bids_on: list[list[object]] = [[] for _ in range(items)]
    for bid in range(bids):
        interest = rng.random(items)
        bundle = [int(rng.choice(items, p=interest / interest.sum()))]
        for _ in range(min(int(rng.geometric(0.35)), items - 1)):
            appeal = interest * affinity[bundle].mean(0)
            appeal[bundle] = 0
            bundle.append(int(rng.choice(items, p=appeal / appeal.sum())))
        private_values = values[bundle] + 50 * (2 * interest[bundle] - 1)
        price = max(private_values.sum(), 1) + len(bundle) ** 1.2
        accepted = model.addVar(f"x{bid}", vtype="B", obj=round(float(price), 2))
        for item in bundle:
            bids_on[item].append(accepted)
    for rivals in bids_on:
        if len(rivals) > 1:
            model.addCons(quicksum(rivals) <= 1)
    model.setMaximize()
    return model


def lot_sizing(rng: Generator, scale: float, *, products: int, periods: int) -> Model:
    """Plan production on one machine at 85% load, with set-up times and paid overtime."""
    products = _scaled(products, scale)
    demand = rng.integers(20, 181, (products, periods))
    setup_time = rng.integers(10, 51, products)
    setup_cost = rng.integers(200, 1001, products)
    holding_cost = rng.integers(1, 6, products)
    capacity = float(demand.sum() / periods + setup_time.sum() / 2) / 0.85
    model = Model("lot_sizing")
    load: list[list[object]] = [[] for _ in range(periods)]
    for p in range(products):
        stock_before = 0
        for t in range(periods):
            made = model.addVar(f"make{p}_{t}")
            set_up = model.addVar(f"setup{p}_{t}", vtype="B", obj=int(setup_cost[p]))
            stock = model.addVar(f"stock{p}_{t}", obj=int(holding_cost[p]))
            model.addCons(stock_before + made - stock == int(demand[p, t]))
            model.addCons(made <= int(demand[p, t:].sum()) * set_up)
            load[t].append(made + int(setup_time[p]) * set_up)
            stock_before = stock
    for t in range(periods):
        model.addCons(quicksum(load[t]) - model.addVar(f"overtime{t}", obj=50) <= capacity)
    return model


def _scaled(count: int, scale: float, least: int = 2) -> int:
    return max(least, round(count * scale))


def _preferential_attachment(rng: Generator, nodes: int, links: int) -> list[set[int]]:
    neighbours: list[set[int]] = [set() for _ in range(nodes)]
    degree = np.zeros(nodes)
    for new in range(links, nodes):
        odds = degree[:new] / degree.sum() if new > links else None
        for old in rng.choice(new, links, replace=False, p=odds).tolist():
            neighbours[new].add(old)
            neighbours[old].add(new)
            degree[[new, old]] += 1
    return neighbours


def _clique_partition(neighbours: list[set[int]]) -> list[list[int]]:
    def busiest_first(node: int) -> tuple[int, int]:
        return -len(neighbours[node]), node

    free = set(range(len(neighbours)))
    cliques = []
    for centre in sorted(free, key=busiest_first):
        if centre in free:
            clique = [centre]
            for node in sorted(neighbours[centre] & free, key=busiest_first):
                if neighbours[node].issuperset(clique):
                    clique.append(node)
            free -= set(clique)
            cliques.append(clique)
    return cliques


FAMILIES: dict[str, Callable[[Generator, float], Model]] = {
    "lot_sizing": partial(lot_sizing, products=6, periods=12),
    "auction": partial(auction, items=40, bids=160),
    "independent_set": partial(independent_set, nodes=190),
    "set_cover": partial(set_cover, rows=180, columns=300),
    "multiple_knapsack": partial(multiple_knapsack, items=24, knapsacks=3),
    "facility_location": assorted.facility_location,
    "network_design": assorted.network_design,
    "fixed_charge_flow": assorted.fixed_charge_flow,
    "assignment": assorted.assignment,
    "multidimensional_knapsack": assorted.multidimensional_knapsack,
    "job_shop": assorted.job_shop,
    "unit_commitment": assorted.unit_commitment,
    "set_partition": assorted.set_partition,
    "paper_set_cover": partial(set_cover, rows=500, columns=1000),
    "paper_independent_set": partial(independent_set, nodes=500),
    "paper_multiple_knapsack": partial(multiple_knapsack, items=60, knapsacks=12),
}
MIX = ("lot_sizing", "auction", "independent_set", "set_cover")
ASSORTED = tuple(name for name in FAMILIES if not name.startswith("paper_"))
