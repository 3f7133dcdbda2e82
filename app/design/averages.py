"""The contrasts of means that are averages over the fitted rows, as in Stata's `margins`.

A cell's mean is the average prediction for the rows of its segment, with the cell's values set in
all of them. A prediction is linear in the design row, so the contrast is the average design row.

A variable is *set* if the cell gives all its inputs, and *free* if the cell changes none of them.
A design column is then the product of a set part, which the grid gives, and a free part, whose
average in a segment the model's sums usually hold. If they do not, the rows are needed. So they
are for a variable that is partly set, as `I(x * z)` is when only x is given.
"""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Integers
from ..errors import Problem, listing
from ..formula.syntax import Node, is_offset, label, names_in
from ..numerics.stack import summing_matrix
from ..tables.labels import level_indices
from .blocks import count_pass
from .design import Coding
from .frame import ModelFrame, Rows, rows_where
from .grid import ReferenceGrid, design_rows
from .sums import LEAST_SHARE, NotInSums
from .variables import categories


def observed_contrasts(grid: ReferenceGrid, rows: Rows | None) -> Floats:
    """`(n_fits * n_cells, width)`: each cell's mean or slope. NaN if its segment has no rows."""
    try:
        return _from_sums(grid)
    except NotInSums as error:
        if rows is None:
            raise _needs_rows(grid, error.variables) from None
        return _from_rows(grid, rows)


def _from_sums(grid: ReferenceGrid) -> Floats:
    design, free = grid.design, _free_variables(grid)
    contrasts = _set_parts(grid, free).reshape(grid.sums.n_fits, -1, design.width)
    shares = _segment_totals(grid, [])[..., None]
    shares = np.where(shares > LEAST_SHARE, shares, np.nan)
    for term in design.layout:
        set_parts = contrasts[..., term.columns.start : term.columns.stop]
        # The first variable's columns vary fastest, so its axis goes last.
        codings = term.codings[::-1]
        is_free = [coding.variable in free for coding in codings]
        if not any(is_free) or not set_parts.any():
            continue
        if all(is_free) and not grid.selectors:
            set_parts *= grid.sums.roots[:, :1, term.columns]  # the columns' own means
            continue
        totals = _segment_totals(grid, [coding for coding in codings if coding.variable in free])
        set_axes = [2 + index for index in range(len(codings)) if not is_free[index]]
        shape = (*totals.shape[:2], *(coding.n_columns for coding in codings))
        by_column = np.broadcast_to(np.expand_dims(totals, set_axes), shape)
        set_parts *= by_column.reshape(set_parts.shape) / shares
    if grid.slope is None:  # a free offset has no slope
        for offset in filter(is_offset, free):
            contrasts[..., -1:] -= _segment_totals(grid, [Coding(offset)]) / shares
    return np.where(np.isnan(shares), np.nan, contrasts).reshape(-1, design.width)


def _free_variables(grid: ReferenceGrid) -> set[Node]:
    """Those of the design columns and the offsets. One that is partly set is `NotInSums`."""
    design, set_inputs = grid.design, grid.frame.columns.keys()
    changed_inputs = set_inputs - grid.selectors.keys()
    in_terms = [coding.variable for term in design.layout for coding in term.codings]
    free = set()
    for variable in (*in_terms, *design.terms.offsets):
        inputs = set(names_in(variable)).intersection(design.kinds)
        if variable.text not in grid.indicators and not inputs <= set_inputs:
            if not inputs.isdisjoint(changed_inputs):
                raise NotInSums([variable])
            free.add(variable)
    return free


def _set_parts(grid: ReferenceGrid, free: set[Node]) -> Floats:
    """`(n_fits * n_cells, width)`: the design rows with each free variable at 1, or offset at 0."""
    design, frame, given = grid.design, grid.frame, dict(grid.indicators)
    for variable in free:
        n_columns = Coding(variable, design.levels.get(variable.text)).n_columns
        given[variable.text] = np.full((n_columns, frame.n), 0.0 if is_offset(variable) else 1.0)
    return design_rows(design, frame, given, grid.slope)


def _segment_totals(grid: ReferenceGrid, codings: Sequence[Coding]) -> Floats:
    """The averages of the codings' products, each times the indicator of each cell's segment.

    The shape is `(n_fits, n_cells, n_columns of the first coding, ...)`.
    """
    indicators, cell_levels = [], []
    for name, variable in grid.selectors.items():
        levels = grid.design.levels.get(variable.text)
        if levels is None:  # it is used only inside I()
            raise NotInSums([variable])
        indicators.append(Coding(variable, levels))
        cell_levels.append(level_indices(grid.axes[name].labels, levels, False)[grid.indices(name)])
    totals = grid.sums.average([*indicators, *codings])
    if not indicators:
        return totals[:, None].repeat(grid.n_cells, axis=1)
    every_fit = np.arange(len(totals))[:, None]
    return np.asarray(totals[every_fit, *cell_levels])


def _from_rows(grid: ReferenceGrid, rows: Rows) -> Floats:
    """Sets each row to each cell of its segment in turn."""
    design, cells_by_segment = grid.design, grid.cells_by_segment()

    def step(frame: ModelFrame) -> Floats:
        """For each cell, the weighted totals of its design rows, followed by their weight."""
        totals = np.zeros((grid.n_cells, design.width + 1))
        segments = _segment_of_rows(grid, frame)
        frame, segments = rows_where(frame, segments >= 0), segments[segments >= 0]
        if not frame.n:
            return totals
        ones, weights = np.ones(frame.n), frame.weighting.weights()
        for cell_of_segment in cells_by_segment.T:
            cells = cell_of_segment[segments]
            columns = frame.columns | grid.frame.take(cells).columns
            given = {text: indicators[:, cells] for text, indicators in grid.indicators.items()}
            block = design_rows(design, frame._replace(columns=columns), given, grid.slope)
            by_cell = summing_matrix(cells, ones if weights is None else weights, grid.n_cells)
            totals += by_cell @ np.column_stack([block, ones])
        return totals

    count_pass(design, rows, times=cells_by_segment.shape[1])
    totals: Floats = np.asarray(sum(rows.map(step, design.width)))
    return totals[:, :-1] / totals[:, -1:]


def _segment_of_rows(grid: ReferenceGrid, frame: ModelFrame) -> Integers:
    """The index of each row's segment, or -1 if `at` leaves out one of the row's levels."""
    segments = np.zeros(frame.n, np.intp)
    for name, variable in grid.selectors.items():
        column, labels = categories(variable, frame, grid.design.learned), grid.axes[name].labels
        indices = level_indices(column.labels, labels, frame.from_file)[column.codes]
        segments = np.where((segments < 0) | (indices < 0), -1, segments * len(labels) + indices)
    return segments


def _needs_rows(grid: ReferenceGrid, variables: Sequence[Node]) -> Problem:
    averaged = [variable for variable in variables if variable not in grid.selectors.values()]
    subject = listing([":".join(map(label, averaged))]) if averaged else "anything"
    if grid.selectors:
        subject += f" within each {listing(grid.selectors)}"
    return Problem(
        "needs_rows",
        f"The model holds only sums, which do not give this average of {subject}. Send the rows of"
        " one fit with the `formula` in place of `model`, or set more predictors with `at`.",
    )
