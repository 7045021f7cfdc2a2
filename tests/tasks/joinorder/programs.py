"""Child processes that need only the database or SQL code."""

import sys
from pathlib import Path

from lit_rl.tasks import joinorder

# The package's `__init__` imports torch, which takes longer than the rest of such a program.
_BARE_PACKAGE = f"""
import sys, types
sys.modules["{joinorder.__name__}"] = package = types.ModuleType("{joinorder.__name__}")
package.__path__ = [{str(Path(joinorder.__file__).parent)!r}]
"""


def without_torch(program, *args):
    return [sys.executable, "-c", _BARE_PACKAGE + program, *args]
