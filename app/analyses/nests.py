"""Means that average a nested factor within the factor that holds it, as emmeans does.

Each cask belongs to one batch, so an average over every cask in every batch cannot be estimated.
The combinations of levels that can be estimated are those that had rows, and they show the nesting.
Here an array over such combinations has an axis for each factor, and a last one for the fits.
"""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from ..arrays import Floats, Mask
from ..design.design import Design
from ..design.grid import ReferenceGrid, make_grid
from ..design.variables import source_column
from ..errors import Notice, listing, quoted
from ..limits import enforce_limit
from ..models.model import Predictor
from ..tables.labels import as_categories

_MOST_CONTRAST_ENTRIES = 2e7
"""Past this, which is 160 MB, nests are not looked for and the means stay null."""


def contrasts_within_nests(
    model: Predictor, grid: ReferenceGrid, contrasts_of: Callable[[ReferenceGrid], Floats]
) -> tuple[Floats, dict[str, Notice]] | None:
    """A contrast for each fit and cell, and a warning for each nested factor.

    Returns None if the grid averages over no factor that takes part in a nest.
    """
    design, factors = grid.design, _factors_in_aliased_terms(model)
    averaged = [name for name in factors if name in grid.shares]
    shape = [len(design.column_levels[name]) for name in factors]
    other_sizes = [len(axis.values) for name, axis in grid.axes.items() if name not in factors]
    n_entries = model.n_fits * math.prod(other_sizes) * math.prod(shape) * model.row_width
    if not averaged or n_entries > _MOST_CONTRAST_ENTRIES:
        return None
    enforce_limit("max_work", n_entries * design.width, "Multiply-adds")

    has_rows = _estimable_combinations(model, grid, factors)
    if grid.average == "observed":
        # The rows themselves give the right shares of any factor that is in no nest with a set one.
        changed = {*factors} - {*averaged, *grid.selectors}
        pairs = [
            {factors[outer], factors[inner]}
            for outer, inner in combinations(range(len(factors)), 2)
            if _rows_nest(has_rows, inner, outer)
        ]
        linked = changed.union(*(pair for pair in pairs if pair & changed))
        unlinked_axes = tuple(axis for axis, name in enumerate(factors) if name not in linked)
        has_rows = np.asarray(has_rows.any(unlinked_axes))
        factors = [name for name in factors if name in linked]
        averaged = [name for name in averaged if name in linked]
    weights, notices = _nested_weights(grid, factors, averaged, has_rows)
    if not averaged or not notices:
        return None

    crossed = grid.crossed_with(averaged)
    codes = [as_categories(crossed.frame.columns[name]).codes for name in factors]
    weights = weights[*codes, crossed.frame.positions].reshape(grid.frame.n, -1)
    weights[~weights.any(axis=1)] = 1  # The mean of a cask in another cask's batch stays null.
    weights /= weights.sum(axis=1, keepdims=True)
    contrasts = contrasts_of(crossed).reshape(*weights.shape, -1)
    return np.einsum("ij,ijk->ik", weights, contrasts), notices


def _factors_in_aliased_terms(model: Predictor) -> list[str]:
    """The categorical columns in terms that some fit does not determine, by number of levels."""
    design, levels = model.design, model.design.column_levels
    values = model.estimate(np.tile(np.eye(design.width), (model.n_fits, 1))).value
    is_null = np.isnan(values.reshape(-1, design.width))
    is_refused = np.all(is_null, axis=1)
    is_undetermined: Mask = np.any(is_null[~is_refused], axis=0)
    used: set[str | None] = set()
    for term in design.layout:
        if is_undetermined[term.columns].any():
            used.update(source_column(coding.variable) for coding in term.codings)
    names = [name for name in levels if name in used and design.kinds[name] == "category"]
    return sorted(names, key=lambda name: len(levels[name]))


def _estimable_combinations(model: Predictor, grid: ReferenceGrid, factors: list[str]) -> Mask:
    """Which combinations of the factors' levels each fit can estimate, whatever else is set."""
    at = {name: axis.values[:1] for name, axis in grid.axes.items()}
    at |= {name: [value] for name, value in grid.held.items() if not isinstance(value, dict)}
    at = {name: values for name, values in at.items() if name not in factors}
    one_cell = make_grid(grid.sums, by=(), of=(), at=at, average="equal", slope=None)
    every_level = one_cell.crossed_with(factors)
    values = model.estimate(every_level.equal_contrasts()).value
    return ~np.isnan(np.moveaxis(values.reshape(-1, *every_level.shape), 0, -1))


def _nested_weights(
    grid: ReferenceGrid, factors: list[str], averaged: list[str], has_rows: Mask
) -> tuple[Floats, dict[str, Notice]]:
    """The weight of each combination of levels, and a warning for each nested factor.

    A weight is the product of each level's share among the levels that its nest has rows for.
    """
    weights, notices = np.ones(has_rows.shape), {}
    for axis, name in enumerate(factors):
        outer_axes = [outer for outer in range(axis) if _rows_nest(has_rows, axis, outer)]
        # Where labels repeat in each nest, a model does not hold their observed shares within one.
        if name in averaged and grid.average == "equal":
            for outer, outer_name in enumerate(factors):
                if _formula_nests(grid.design, name, outer_name):
                    outer_axes.append(outer)
        shares = 1.0 * _any_over_others(has_rows, axis, *outer_axes)
        if name in averaged:
            later_axes = tuple(range(1, len(factors) - axis))
            shares *= np.expand_dims(grid.shares[name].T, later_axes)
        weights *= np.nan_to_num(shares / shares.sum(axis, keepdims=True))
        if outer_axes:
            outer_names = dict.fromkeys(factors[outer] for outer in outer_axes)
            message = (
                f"{quoted(name)} is nested in {listing(outer_names)}, so only the combinations"
                " that have rows are averaged."
            )
            notices[name] = Notice("nested", message)
    return weights, notices


def _any_over_others(has_rows: Mask, *kept_axes: int) -> Mask:
    """Which combinations of these axes' levels have rows. The other factors' axes get length 1."""
    other_axes = tuple(axis for axis in range(has_rows.ndim - 1) if axis not in kept_axes)
    return np.asarray(has_rows.any(other_axes, keepdims=True))


def _rows_nest(has_rows: Mask, inner: int, outer: int) -> bool:
    """Whether each level along the inner axis has rows with only one level along the outer."""
    return bool(_any_over_others(has_rows, inner, outer).sum(outer).max() == 1)


def _formula_nests(design: Design, inner: str, outer: str) -> bool:
    """Whether the formula nests one factor in the other, as `batch / cask` does."""
    outer_stands_alone = False
    for term in design.layout:
        columns = {source_column(coding.variable) for coding in term.codings}
        if inner in columns and outer not in columns:
            return False
        outer_stands_alone |= outer in columns and inner not in columns
    return outer_stands_alone
