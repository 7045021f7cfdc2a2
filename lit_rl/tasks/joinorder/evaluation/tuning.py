"""Finding PostgreSQL's best settings for a workload: the baseline that a policy must beat."""

from collections.abc import Callable, Mapping, Sequence
from statistics import geometric_mean

from lit_rl.tasks.joinorder.sql.settings import Settings

_MUST_WIN_BY = 0.03  # or noise alone would add settings
# The likeliest wins come first, so that the later trials are cheaper.
_TRIALS: tuple[Settings, ...] = (
    {"geqo_threshold": "7", "geqo_effort": "1"},
    {"enable_mergejoin": "off"},
    {"jit": "off"},
    {"random_page_cost": "1.1"},
    {"max_parallel_workers_per_gather": "0"},
    *({"geqo_threshold": str(n), "geqo_effort": "1"} for n in (2, 9, 12)),
    *({"geqo_threshold": str(n), "geqo_effort": "5"} for n in (6, 12, 20)),
    {"enable_nestloop": "off", "jit": "off"},
    {"enable_hashjoin": "off"},
    {"enable_seqscan": "off", "jit": "off"},
    {"enable_bitmapscan": "off"},
    {"enable_material": "off"},
    {"enable_memoize": "off"},
    *({"join_collapse_limit": n, "from_collapse_limit": n} for n in ("1", "4", "20")),
)
# For prepared statements, whose planning is free: a shorter search could only win by luck.
EXECUTION_TRIALS: tuple[Settings, ...] = (
    {"jit": "off", "enable_mergejoin": "off"},
    {"random_page_cost": "1.1"},
    {"max_parallel_workers_per_gather": "0"},
    {"enable_nestloop": "off", "jit": "off"},
    {"enable_hashjoin": "off", "jit": "off"},
)


def best_settings(
    costs: Sequence[float],
    measure: Callable[[int, Settings, float], float | None],
    present: Mapping[str, str],
    may_go_on: Callable[[], bool],
    trials: Sequence[Settings] = _TRIALS,
) -> Settings:
    """Try each change on top of the best so far. Return the settings that win.

    Args:
        costs: Of each query under the present settings.
        measure: Returns the cost of query n under some settings, or None once it passes a limit.
        present: The server's own values. A setting that it lacks is not tried.
    """
    best: Settings = {}
    for trial in trials:
        settings = {k: v for k, v in (best | trial).items() if present.get(k, v) != v}
        if settings == best or not may_go_on():
            continue
        left, measured = (1 - _MUST_WIN_BY) * sum(costs), [0.0] * len(costs)
        for number in sorted(range(len(costs)), key=lambda n: -costs[n]):  # so losers leave early
            cost = measure(number, settings, left)
            if cost is None or (left := left - cost) <= 0:
                break
            measured[number] = cost
        else:
            best, costs = settings, measured
    return best


def holds_up(stock: Sequence[float], tuned: Sequence[float]) -> bool:
    """Whether settings also win on other queries: in sum, and on the typical one."""
    ratios = [after / before for before, after in zip(stock, tuned, strict=True)]
    return bool(ratios) and sum(tuned) < sum(stock) and geometric_mean(ratios) < 1
