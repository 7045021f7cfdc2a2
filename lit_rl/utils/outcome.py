"""What a run's test found, as its checkpoints hold it. Plain values, and light imports."""

import warnings
from collections.abc import Mapping
from typing import Any


def warn_if_worse(test: Mapping[str, Any] | None, origin: object) -> None:
    """Warn the caller of a `load`, given a checkpoint's `test` entry and where it was read."""
    if test is None:
        return
    if fault := test.get("fault"):
        warnings.warn(f"{origin}: in its test, what it deploys {fault}", stacklevel=3)
    if test["outcome"] == "worse":
        warnings.warn(
            f"{origin} tested worse than {test['baseline']}: {test['measure']} "
            f"{test['estimate']:.4g} over {test['cases']} cases",
            stacklevel=3,
        )
