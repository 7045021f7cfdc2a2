"""What is harmless in a plain solve, but not with a pricer, Benders or reoptimisation."""

from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.parameters import Parameters, defaults


def reoptimises(model: Model) -> bool:
    """Such a solve is left to SCIP: a mere change to strong branching gives it wrong optima."""
    return model.getParam("reoptimization/enable")


def suited(model: Model, parameters: Parameters) -> Parameters:
    """Keep those of the parameters that are safe in this model."""
    if reoptimises(model):
        return {}
    # Some heuristics that are off by default, such as DINS, crash on a decomposition.
    dormant = {n for n in parameters if n.endswith("/freq") and defaults().get(n) == -1}
    if dormant and _is_decomposed(model):
        return {name: value for name, value in parameters.items() if name not in dormant}
    return parameters


def is_restartable(model: Model) -> bool:
    """Whether the search may be restarted in the tree.

    Where SCIP itself would not, it keeps the request, and carries it out unchecked when a paused
    solve goes on. With a pricer, that gives a wrong optimum.
    """
    return not (model.isExact() or model.isNLPConstructed() or _is_decomposed(model))


def takes_solutions(model: Model) -> bool:
    """Whether the model as written is the whole problem, and its best solution the whole aim."""
    is_counting = model.getParam("constraints/countsols/active")
    return not (is_counting or model.isExact() or reoptimises(model) or _is_decomposed(model))


def _is_decomposed(model: Model) -> bool:
    # PySCIPOpt cannot count pricers. Each has a parameter, and SCIP brings none of its own.
    has_pricer = any(name.startswith("pricers/") for name in model.getParams())
    return has_pricer or model.getParam("constraints/benders/active")
