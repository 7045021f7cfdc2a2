"""What a selector remembers of earlier solves. Shapes: D days, V integer variables, K buckets."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from pyscipopt import Model

from lit_rl.errors import require
from lit_rl.tasks.cutsel.runtime.layers import Arrays
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.problem import name_of

FORMAT_VERSION = 1
MOST_DAYS, MOST_VALUES = 100, 5_000_000
_SKETCH = 5, 64  # kinds of data, K
_LEAST_SHARED = 0.5  # of today's integer variables, for a day to be of the same model
_ANY_BYTES = "surrogateescape"


@dataclass(frozen=True, eq=False)
class Days:
    """Solutions by variables' names, oldest first, each with a sketch of its model's data."""

    names: Sequence[str] = ()  # [V]
    values: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), "f"))  # [D, V] NaN: absent
    sketches: np.ndarray = field(default_factory=lambda: np.zeros((0, *_SKETCH)))
    costs: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [D] as if minimised
    times: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [D] they only give the order

    def __len__(self) -> int:
        return len(self.times)

    @classmethod
    def of(cls, model: Model, time: float) -> "Days":
        """Take a model's best solution. There is no day unless it is a linear MILP."""
        if (matrix := Matrix.of(model)) is None:
            return cls()
        variables, best = model.getVars(transformed=False), model.getBestSol()
        names, point = list(map(name_of, variables)), np.array([best[one] for one in variables])
        integers = np.flatnonzero(matrix.is_integer)
        return cls(
            [names[place] for place in integers.tolist()],
            point[integers].round().astype("f")[None],
            sketch(matrix, names)[None],
            np.array([matrix.cost @ point]),
            np.array([time], float),
        )

    @classmethod
    def joined(cls, parts: Sequence["Days"]) -> "Days":
        """Keep the best solution of each day's data, for the latest days that fit the limits."""
        best: dict[bytes, tuple[Days, int]] = {}
        firsts: dict[bytes, float] = {}  # a day that is solved again keeps its place
        days = [(part, day) for part in parts for day in range(len(part))]
        for part, day in sorted(days, key=lambda one: one[0].costs[one[1]]):
            best.setdefault(key := part.sketches[day].tobytes(), (part, day))
            firsts[key] = min(firsts.get(key, np.inf), part.times[day])
        keys = sorted(best, key=firsts.__getitem__)[-MOST_DAYS:]
        days = [best[key] for key in keys]
        if not days:
            return cls()
        used = dict.fromkeys(part for part, _ in days)
        names = list(dict.fromkeys(chain.from_iterable(part.names for part in used)))
        aligned = {part: part._aligned(names) for part in used}
        values = np.stack([aligned[part][day] for part, day in days])
        is_known = np.logical_or.accumulate(~np.isnan(values[::-1]))  # [D, V] from the latest back
        count = max((is_known.sum(1) * np.arange(1, len(days) + 1) <= MOST_VALUES).sum(), 1)
        columns, days = np.flatnonzero(is_known[count - 1]), days[-count:]
        return cls(
            [names[column] for column in columns.tolist()],
            values[-count:, columns],
            np.array([part.sketches[day] for part, day in days]),
            np.array([part.costs[day] for part, day in days]),
            np.array([firsts[key] for key in keys[-count:]]),
        )

    def before(self, time: float, today: np.ndarray) -> "Days":
        """Keep those before this time, and before any day that has this sketch."""
        is_today = (self.sketches == today).all((1, 2))
        kept = self.times < self.times[is_today].min(initial=time)
        arrays = self.values, self.sketches, self.costs, self.times
        return Days(self.names, *(array[kept] for array in arrays))

    def like(self, names: Sequence[str], today: np.ndarray) -> np.ndarray:  # [days, names]
        """Return the named variables' values on the days of this model, the most similar first."""
        values = self._aligned(names)
        is_shared = (~np.isnan(values)).sum(1) > _LEAST_SHARED * len(names)
        if not is_shared.any():
            return values[:0]
        squares = ((self.sketches[is_shared] - today) ** 2).sum(2)  # [days, kinds]
        distances = (squares / (squares.mean(0) + 1e-9)).sum(1)  # each kind of data counts alike
        return values[is_shared][np.lexsort([-self.times[is_shared], distances])]

    def arrays(self) -> Arrays:
        """Return what is stored."""
        text = "".join(f"{name}\0" for name in self.names).encode(errors=_ANY_BYTES)
        stored = {"format": np.array(FORMAT_VERSION), "names": np.frombuffer(text, np.uint8)}
        return vars(self) | stored

    @classmethod
    def from_arrays(cls, arrays: Arrays, origin: object) -> "Days":
        """Undo `arrays`."""
        damaged, keys = f"{origin}: its memory is damaged", cls().arrays().keys()
        version = arrays.get("format", np.zeros(0))
        require(version.shape == () and version.dtype.kind == "i", f"{damaged}: it has no format")
        require(
            version <= FORMAT_VERSION,
            f"{origin}: its memory was written in format {version} by a newer lit_rl; upgrade",
        )
        require(arrays.keys() == keys, f"{damaged}: it must have {', '.join(keys)}, and no more")
        names = arrays["names"].tobytes().decode(errors=_ANY_BYTES).split("\0")[:-1]
        count = arrays["times"].size
        shapes = {"values": (count, len(names)), "sketches": (count, *_SKETCH)}
        for key, shape in (shapes := shapes | {"costs": (count,), "times": (count,)}).items():
            array = arrays[key]
            require(array.shape == shape, f"{damaged}: {key} is {array.shape}, not {shape}")
            is_sound = array.dtype.kind == "f" and (key == "values" or np.isfinite(array).all())
            require(is_sound, f"{damaged}: {key} holds what is no number")
        return cls(names, *(arrays[key] for key in shapes))

    def _aligned(self, names: Sequence[str]) -> np.ndarray:  # [D, names]
        places = {name: place for place, name in enumerate(self.names)}
        columns = np.array([places.get(name, -1) for name in names], int)
        return np.pad(self.values, [(0, 0), (0, 1)], constant_values=np.nan)[:, columns]


def sketch(matrix: Matrix, names: Sequence[str]) -> np.ndarray:  # [kinds, K]
    """Project costs, bounds, sides and coefficients onto a few numbers that keep distances.

    It is a count sketch (Charikar et al., 2002), hashed by names, so that variables may come and
    go. A row is known by its variables, since modelling libraries often only number the rows.
    """
    hashes = np.array([zlib.crc32(name.encode(errors=_ANY_BYTES)) for name in names], np.int64)
    row_hashes = np.bincount(matrix.rows, hashes[matrix.columns], len(matrix.lhs)).astype(np.int64)

    def project(keys: np.ndarray, *values: np.ndarray) -> np.ndarray:
        mixed = (keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(57)).astype(
            int
        )
        finite = np.nan_to_num(values, posinf=0, neginf=0).sum(0)
        return np.bincount(mixed // 2, finite * (mixed % 2 * 2 - 1), _SKETCH[1])

    by_column = [project(hashes, one) for one in (matrix.cost, matrix.lower, matrix.upper)]
    entries = project(row_hashes[matrix.rows] ^ hashes[matrix.columns] << 7, matrix.values)
    return np.array([*by_column, project(row_hashes, matrix.lhs, matrix.rhs), entries])
