"""SCIP's own statistics of a solve."""

import json
import tempfile
from pathlib import Path
from typing import Any

from pyscipopt import Model

Statistics = dict[str, Any]

_TABLES = ("cutsel", "root", "separator", "constraint")


def read_statistics(model: Model) -> Statistics:
    """Return some of SCIP's tables. They cover stock runs, which a plugin would slow."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "statistics.json"
        model.writeStatisticsJson(str(path))
        text = path.read_bytes().decode(errors="replace")
    # Tables are parsed one by one: the whole is not valid JSON if the problem's name has a quote.
    tables = {}
    for name in _TABLES:
        if (start := text.rfind(f'"{name}": {{"description"')) >= 0:
            tables[name] = json.JSONDecoder().raw_decode(text, text.index("{", start))[0]
    return tables
