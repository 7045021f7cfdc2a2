"""The network that scores joins, and the guard that may decline its plan."""
