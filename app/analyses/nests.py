"""Averages a nested factor within the one that holds it, as emmeans does.

Each cask belongs to one batch, so an average over every cask in every batch cannot be estimated.
The combinations that can be estimated are those that had rows, and they show the nesting.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..arrays import Floats, Mask
from ..design.design import Design
from ..design.grid import Average, Grid, Value, make_grid
from ..design.variables import source_column
from ..errors import Notice, listing, quoted
from ..limits import enforce_limit
from ..models.model import Model
from ..tables.labels import as_categories

_MOST_CELLS = 2e7


def within_nests(
    model: Model,
    grid: Grid,
    at: Mapping[str, Sequence[Value]],
    average: Average,
    contrasts: Callable[[Grid], Floats],
) -> tuple[Floats, list[Notice]] | None:
    """The grid's contrasts again, with a note of each nest. None if no average involves one."""
    design, inputs, names = model.design, model.data.inputs, _entangled(model)
    shape = [len(design.column_levels[name]) for name in names]
    shares = {name: held for name in names if isinstance(held := grid.held.get(name), dict)}
    others = math.prod(len(axis.values) for name, axis in grid.axes.items() if name not in names)
    if not shares or (cells := others * math.prod(shape) * design.width) > _MOST_CELLS:
        return None
    enforce_limit("max_work", cells * design.width, "Multiply-adds")
    first = {name: values[:1] for name, values in at.items() if name not in names}
    every = make_grid(design, inputs, [], first, average, names).contrasts()
    exists = ~np.isnan(model.estimate(every).value).reshape(shape)

    weights, notices = np.ones(shape), []
    for axis, name in enumerate(names):
        parents = [other for other in range(axis) if _has_one(exists, axis, other)]
        # Where labels repeat in each nest, a model does not hold their shares within one.
        if name in shares and average == "equal":
            parents += [k for k, other in enumerate(names) if _only_with(design, name, other)]
        own = np.array(list(shares[name].values())) if name in shares else np.ones(shape[axis])
        rest = tuple(set(range(len(names))) - {axis, *parents})
        own = exists.any(rest, keepdims=True) * own.reshape(-1, *[1] * (len(names) - axis - 1))
        weights *= np.nan_to_num(own / own.sum(axis, keepdims=True))
        if outer := dict.fromkeys(names[other] for other in parents):
            message = f"{quoted(name)} is nested in {listing(outer)}, so only the combinations"
            notices.append(Notice("nested", f"{message} that have rows are averaged."))
    if not notices:
        return None

    spelt = make_grid(design, inputs, list(grid.axes), at, average, list(shares))
    codes = tuple(as_categories(spelt.cells().columns[name]).codes for name in names)
    weights = weights[codes].reshape(grid.cells().n, -1)
    weights[~weights.any(axis=1)] = 1  # a cask in another's batch stays null
    rows = contrasts(spelt).reshape(*weights.shape, -1)
    return np.einsum("ij,ijk->ik", weights / weights.sum(1, keepdims=True), rows), notices


def _entangled(model: Model) -> list[str]:
    """The factors in terms that the rows do not determine, those with the fewest levels first."""
    design, levels = model.design, model.design.column_levels
    unknown = np.isnan(model.estimate(np.eye(design.width)).value)
    terms = (term for term in design.layout if unknown[term.columns].any())
    used = {source_column(part.variable) for term in terms for part in term.parts}
    names = (name for name in levels if name in used and design.kinds[name] == "category")
    return sorted(names, key=lambda name: len(levels[name]))


def _has_one(exists: Mask, inner: int, outer: int) -> bool:
    """Whether each level along one axis goes with only one level along the other."""
    pairs = exists.any(tuple(set(range(exists.ndim)) - {inner, outer}), keepdims=True)
    return bool(pairs.sum(outer).max() == 1)


def _only_with(design: Design, inner: str, outer: str) -> bool:
    """Whether the formula nests one factor in the other, as batch / cask does."""
    terms = [{source_column(part.variable) for part in term.parts} for term in design.layout]
    with_inner, with_outer = ([term for term in terms if name in term] for name in (inner, outer))
    return all(outer in term for term in with_inner) and len(with_inner) < len(with_outer)
