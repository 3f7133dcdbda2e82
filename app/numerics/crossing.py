"""How the levels of several factors meet in the rows, and which of their effects are redundant.

The dummies are never built. Their cross-product is a mass for each level and a table for each
pair of factors, so it takes memory for the distinct pairs of levels and none for the rows.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from ..arrays import Floats, Integers, Mask
from ..parallel import map_parts

Table = Any
"""The mass of the rows in each pair of levels: an array, or a sparse one if most are empty."""

_LEAST_BATCH = 2**20
_CELLS_PER_ROW = 4
_WIDEST_DENSE_GRAPH = 500


class Crossing:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.masses = [np.zeros(size) for size in sizes]
        self._tables: dict[tuple[int, int], Table] = {}
        self._sets: dict[tuple[int, int], tuple[Integers, Integers]] = {}
        self._pending: list[tuple[Sequence[Integers], Floats | None]] = []
        self._room = _LEAST_BATCH

    def add(self, codes: Sequence[Integers], mass: Floats | None) -> None:
        """Rows wait until there are enough to be worth a pass over the tables."""
        self._pending.append((codes, mass))
        self._room -= len(codes[0])
        if self._room < 0:
            self.settle()

    def settle(self) -> None:
        if not self._pending:
            return
        parts, masses = zip(*self._pending, strict=True)
        codes = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        mass = None if masses[0] is None else np.concatenate(masses)
        for total, places in zip(self.masses, codes, strict=True):
            total += np.bincount(places, mass, len(total))

        def tabulate(pair: tuple[int, int]) -> None:
            first, second = pair
            table = _table(codes[first], codes[second], mass, self.sizes[first], self.sizes[second])
            self._tables[pair] = self._tables[pair] + table if pair in self._tables else table

        map_parts(tabulate, list(combinations(self.by_size(), 2)), len(codes[0]))
        self._pending = []
        self._room = max(_LEAST_BATCH, *self.sizes, *(one.size for one in self._tables.values()))

    def by_size(self, factors: Sequence[int] | None = None) -> list[int]:
        """The factors, or some of them, from the most levels to the fewest."""
        chosen = range(len(self.sizes)) if factors is None else sorted(factors)
        return sorted(chosen, key=lambda factor: -self.sizes[factor])

    def table(self, first: int, second: int) -> Table:
        tables = self._tables
        return tables[first, second] if (first, second) in tables else tables[second, first].T

    def connected_sets(self, first: int, second: int) -> tuple[Integers, Integers]:
        """For the levels of each factor, the number of the set that chains of rows join it to."""
        if (first, second) not in self._tables:
            return self.connected_sets(second, first)[::-1]
        if (first, second) not in self._sets:
            self._sets[first, second] = _connected_sets(self._tables[first, second])
        return self._sets[first, second]

    def free_levels(self, factor: int, earlier: Sequence[int]) -> Mask:
        """All but one level of each set that the factor forms with an earlier one.

        A set's effects can rise in one factor and fall in the other without changing any row.
        The level that is held at zero is the heaviest, which conditions the rest best.
        """
        sets = max((self.connected_sets(other, factor)[1] for other in earlier), key=np.max)
        heavy_first = np.argsort(-self.masses[factor], kind="stable")
        free = np.ones(len(sets), bool)
        free[heavy_first[np.unique(sets[heavy_first], return_index=True)[1]]] = False
        return free


def _table(rows: Integers, columns: Integers, mass: Floats | None, *shape: int) -> Table:
    cells = shape[0] * shape[1]
    if cells <= _CELLS_PER_ROW * len(rows) + 2**12:
        flat = np.bincount(rows * shape[1] + columns, mass, cells)
        return flat.astype(float, copy=False).reshape(shape)
    places = (rows.astype(np.int32), columns.astype(np.int32))
    return coo_array((np.ones(len(rows)) if mass is None else mass, places), shape).tocsr()


def _connected_sets(table: Table) -> tuple[Integers, Integers]:
    height, width = table.shape
    if isinstance(table, np.ndarray) and width <= _WIDEST_DENSE_GRAPH:
        met = (table > 0).astype(np.float32)
        sets = connected_components(met.T @ met, directed=False)[1]
        return (sets[met.argmax(axis=1)] if sets.any() else np.zeros(height, np.intp)), sets
    table = csr_array(table)
    starts = np.pad(table.indptr, (0, width), "edge")
    graph = csr_array((table.data, table.indices + height, starts), (height + width,) * 2)
    sets = connected_components(graph, directed=False)[1]
    return sets[:height], sets[height:]
