"""Means that average a nested factor within the factor that holds it, as emmeans does.

Each cask belongs to one batch, so an average over every cask in every batch cannot be estimated.
The combinations of levels that can be estimated are those that had rows, and they show the nesting.
Here an array over such combinations has an axis for each factor, and an entry for each level.
"""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import combinations

import numpy as np

from ..arrays import Floats, Mask
from ..design.design import Design
from ..design.grid import Average, GridQuestion, ReferenceGrid, make_grid
from ..design.sums import RowSums
from ..design.variables import source_column
from ..errors import Notice, listing, quoted
from ..limits import enforce_limit
from ..models.model import Model
from ..tables.labels import as_categories

_MOST_CONTRAST_ENTRIES = 2e7
"""Past this, which is 160 MB, nests are not looked for and the means stay null."""


def contrasts_within_nests(
    model: Model,
    sums: RowSums,
    question: GridQuestion,
    grid: ReferenceGrid,
    contrasts_of: Callable[[ReferenceGrid], Floats],
) -> tuple[Floats, list[Notice]] | None:
    """A contrast for each cell of the grid, and a warning that names each nest.

    Returns None if the grid averages over no factor that takes part in a nest.
    """
    design = model.design
    factors = _factors_in_aliased_terms(model)
    averaged = [name for name in factors if name in grid.averaged]
    shape = [len(design.column_levels[name]) for name in factors]
    other_sizes = [len(axis.values) for name, axis in grid.axes.items() if name not in factors]
    n_entries = math.prod(other_sizes) * math.prod(shape) * design.width
    if not averaged or n_entries > _MOST_CONTRAST_ENTRIES:
        return None
    enforce_limit("max_work", n_entries * design.width, "Multiply-adds")

    first_values = {name: values[:1] for name, values in question.at.items() if name not in factors}
    every_level = make_grid(sums, GridQuestion((), (), first_values, "equal", None), factors)
    has_rows = ~np.isnan(model.estimate(every_level.equal_contrasts(None)).value).reshape(shape)
    if question.average == "observed":
        # The rows themselves give the right shares of any factor that no set one constrains.
        changed = [name for name in factors if name not in averaged and name not in grid.selectors]
        averaged = _linked_by_nesting(factors, has_rows, changed, averaged)
        kept_axes = [axis for axis, name in enumerate(factors) if name in averaged + changed]
        factors = [factors[axis] for axis in kept_axes]
        has_rows = _any_over_others(has_rows, *kept_axes).reshape([shape[i] for i in kept_axes])
    shares = {name: _shares(sums, name, question.average) for name in averaged}
    weights, notices = _nested_weights(design, factors, shares, has_rows, question.average)
    if not averaged or not notices:
        return None

    # Each cell of the grid is spelt out at every combination of the averaged factors' levels.
    full_grid = make_grid(sums, question, averaged)
    codes = tuple(as_categories(full_grid.cells().columns[name]).codes for name in factors)
    weights = weights[codes].reshape(grid.cells().n, -1)
    weights[~weights.any(axis=1)] = 1  # The mean of a cask in another cask's batch stays null.
    weights /= weights.sum(axis=1, keepdims=True)
    contrasts = contrasts_of(full_grid).reshape(*weights.shape, -1)
    return np.einsum("ij,ijk->ik", weights, contrasts), notices


def _linked_by_nesting(
    factors: list[str], has_rows: Mask, changed: Collection[str], averaged: list[str]
) -> list[str]:
    """The averaged factors that are nested in a `changed` one, or that hold one."""
    linked = set()
    for outer, inner in combinations(range(len(factors)), 2):
        pair = {factors[outer], factors[inner]}
        if not pair.isdisjoint(changed) and _rows_nest(has_rows, inner, outer):
            linked |= pair
    return [name for name in averaged if name in linked]


def _shares(sums: RowSums, name: str, average: Average) -> Floats:
    """The weight of each of a column's levels, up to a common factor. It is NaN if unknown."""
    design = sums.design
    factor = next(factor for factor in design.factors if source_column(factor) == name)
    n_levels = len(design.levels[factor.text])
    if average == "equal":
        return np.sign(sums.inputs.level_counts(design).get(factor.text, np.ones(n_levels)))
    shares = sums.shares(factor)
    return np.full(n_levels, np.nan) if shares is None else shares


def _factors_in_aliased_terms(model: Model) -> list[str]:
    """The categorical columns in terms that the rows do not determine, by number of levels."""
    design, levels = model.design, model.design.column_levels
    is_undetermined = np.isnan(model.estimate(np.eye(design.width)).value)
    used: set[str | None] = set()
    for term in design.layout:
        if is_undetermined[term.columns].any():
            used.update(source_column(coding.variable) for coding in term.codings)
    names = [name for name in levels if name in used and design.kinds[name] == "category"]
    return sorted(names, key=lambda name: len(levels[name]))


def _nested_weights(
    design: Design,
    factors: list[str],
    shares: Mapping[str, Floats],
    has_rows: Mask,
    average: Average,
) -> tuple[Floats, list[Notice]]:
    """The weight of each combination of levels, and a warning for each nested factor.

    A weight is the product of each level's share among the levels that its nest has rows for.
    """
    weights, notices = np.ones(has_rows.shape), []
    for axis, name in enumerate(factors):
        outer_axes = [outer for outer in range(axis) if _rows_nest(has_rows, axis, outer)]
        # Where labels repeat in each nest, a model does not hold their observed shares within one.
        if name in shares and average == "equal":
            for outer, outer_name in enumerate(factors):
                if _formula_nests(design, name, outer_name):
                    outer_axes.append(outer)
        level_shares = shares.get(name, np.ones(has_rows.shape[axis]))
        later_axes = tuple(range(1, len(factors) - axis))
        in_nest = _any_over_others(has_rows, axis, *outer_axes)
        nest_shares = in_nest * np.expand_dims(level_shares, later_axes)
        weights *= np.nan_to_num(nest_shares / nest_shares.sum(axis, keepdims=True))
        if outer_axes:
            outer_names = dict.fromkeys(factors[outer] for outer in outer_axes)
            message = (
                f"{quoted(name)} is nested in {listing(outer_names)}, so only the combinations"
                " that have rows are averaged."
            )
            notices.append(Notice("nested", message))
    return weights, notices


def _any_over_others(has_rows: Mask, *kept_axes: int) -> Mask:
    """Which combinations of these axes' levels have rows. The other axes get length 1."""
    other_axes = tuple(axis for axis in range(has_rows.ndim) if axis not in kept_axes)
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
