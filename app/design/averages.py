"""The contrasts of means that are averages over the fitted rows, as in Stata's `margins`.

A cell's mean is the average prediction for the rows of its segment, with the cell's values set in
all of them. A prediction is linear in the design row, so the contrast is the average design row.

A variable is *fixed* if the cell sets all its inputs, and *free* if the cell changes none of them.
A design column is then the product of a fixed part, which the grid gives, and a free part, whose
average depends only on the segment. That average comes from the rows if they are at hand, and
otherwise from the model's sums. A variable that is neither, as `I(x * z)` is when only x is set,
needs the rows, and a pass over them for each cell.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ..arrays import Floats, Integers
from ..errors import Problem, listing
from ..formula.syntax import Name, Node, is_offset, label, names_in
from ..tables.labels import level_indices
from ..tables.table import Numbers
from .blocks import count_pass, design_block
from .design import Coding, Design
from .frame import ModelFrame, Rows, rows_where
from .grid import ReferenceGrid, Selector, design_rows
from .sums import LEAST_SHARE, NotInSums, RowSums
from .variables import categories


def average_contrasts(
    grid: ReferenceGrid, sums: RowSums, rows: Rows | None, slope: str | None
) -> Floats:
    """`(n_fits * n_cells, width)`: each cell's mean or slope. NaN if its segment has no rows."""
    variables = _used_variables(grid.design)
    fixed = [variable for variable in variables if _is_fixed(grid, variable)]
    free = [variable for variable in variables if variable not in fixed]
    changed = grid.frame.columns.keys() - grid.selectors.keys()
    mixed = [variable for variable in free if not changed.isdisjoint(names_in(variable))]
    if mixed and rows is None:
        raise _needs_rows(
            sums, f"{listing(list(map(label, mixed)))} with only some of its inputs set"
        )
    if mixed and rows is not None:
        return _cell_by_cell(grid, rows, slope)

    fixed_parts = _fixed_parts(grid, free, slope)
    if rows is not None:
        free_parts = _free_parts_from_rows(grid, fixed, rows)
    else:
        is_needed = np.asarray(fixed_parts.any(axis=0))
        is_needed[-1] = slope is None
        try:
            free_parts = _free_parts_from_sums(grid, free, sums, np.flatnonzero(is_needed))
        except NotInSums as error:
            raise _needs_rows(sums, _in_words(grid, error.variables)) from None
    free_parts = free_parts[:, grid.segments()].reshape(fixed_parts.shape)
    contrasts = fixed_parts * free_parts
    # The last column holds the offsets, which add up. A free offset has no slope.
    contrasts[:, -1] = fixed_parts[:, -1] + (free_parts[:, -1] if slope is None else 0)
    return contrasts


def _used_variables(design: Design) -> list[Node]:
    """The variables of the design columns and the offsets, without those of random terms alone."""
    in_terms = (coding.variable for term in design.layout for coding in term.codings)
    return [*dict.fromkeys(in_terms), *design.terms.offsets]


def _is_fixed(grid: ReferenceGrid, variable: Node) -> bool:
    inputs = set(names_in(variable)).intersection(grid.design.kinds)
    return variable.text in grid.factor_columns or inputs <= grid.frame.columns.keys()


def _left_out(design: Design, variables: Sequence[Node], n_rows: int) -> dict[str, Floats]:
    """The values that give these variables no effect on a block: ones, or zeros for an offset."""
    values = {}
    for variable in variables:
        n_columns = Coding(variable, design.levels.get(variable.text)).n_columns
        value = 0.0 if is_offset(variable) else 1.0
        values[variable.text] = np.full((n_columns, n_rows), value)
    return values


def _plain_names(design: Design, variables: Sequence[Node]) -> list[str]:
    """The variables that a block copies from its frame, whatever is given for them."""
    names = [variable.name for variable in variables if isinstance(variable, Name)]
    return [name for name in names if name in design.plain_columns]


def _fixed_parts(grid: ReferenceGrid, free: Sequence[Node], slope: str | None) -> Floats:
    """`(n_fits * n_cells, width)`."""
    design, frame = grid.design, grid.frame
    ones = dict.fromkeys(_plain_names(design, free), Numbers(np.ones(frame.n), complete=True))
    given = grid.factor_columns | _left_out(design, free, frame.n)
    return design_rows(design, frame._replace(columns=frame.columns | ones), given, slope)


def _free_parts_from_sums(
    grid: ReferenceGrid, free: Sequence[Node], sums: RowSums, needed_columns: Integers
) -> Floats:
    """`(n_fits, n_segments, width)`. A term that has none of the `needed_columns` is left at 0."""
    design, selectors = grid.design, list(grid.selectors.values())
    shares = _segment_totals(sums, selectors, [])
    shares = np.where(shares > LEAST_SHARE, shares, np.nan)
    totals = np.zeros((*shares.shape, design.width))
    totals[..., 0] = shares
    needed, free_texts = set(needed_columns.tolist()), {variable.text for variable in free}
    for term in design.layout:
        if needed.isdisjoint(term.columns):
            continue
        # The first variable's columns vary fastest, so its axis goes last.
        codings = term.codings[::-1]
        is_free = [coding.variable.text in free_texts for coding in codings]
        free_codings = [coding for coding in codings if coding.variable.text in free_texts]
        columns = slice(term.columns.start, term.columns.stop)
        if all(is_free) and not selectors:
            totals[:, 0, columns] = sums.moments.means[:, columns]
            continue
        term_totals = _segment_totals(sums, selectors, free_codings)
        fixed_axes = tuple(2 + np.flatnonzero(np.logical_not(is_free)))
        shape = (*shares.shape, *(coding.n_columns for coding in codings))
        repeated = np.broadcast_to(np.expand_dims(term_totals, fixed_axes), shape)
        totals[..., columns] = repeated.reshape(*shares.shape, -1)
    if design.width - 1 in needed:
        for offset in filter(is_offset, free):
            totals[..., -1] -= _segment_totals(sums, selectors, [Coding(offset)])[..., 0]
    return np.asarray(totals / shares[..., None])


def _segment_totals(
    sums: RowSums, selectors: Sequence[Selector], codings: Sequence[Coding]
) -> Floats:
    """The averages of the codings' products, each times the indicator of each segment.

    The shape is `(n_fits, n_segments, n_columns of the first coding, ...)`.
    """
    indicators = []
    for variable, _ in selectors:
        if variable.text not in sums.design.levels:
            raise NotInSums([variable])
        indicators.append(Coding(variable, sums.design.levels[variable.text]))
    totals = sums.average([*indicators, *codings])
    for axis, (selector, coding) in enumerate(zip(selectors, indicators, strict=True), 1):
        totals = totals.take(level_indices(selector.labels, coding.levels or (), False), axis)
    return totals.reshape(sums.n_fits, -1, *(coding.n_columns for coding in codings))


def _free_parts_from_rows(grid: ReferenceGrid, fixed: Sequence[Node], rows: Rows) -> Floats:
    """`(1, n_segments, width)`."""
    design = grid.design
    n_segments = math.prod(len(selector.labels) for selector in grid.selectors.values())
    fixed_columns = [design.plain_columns[name] for name in _plain_names(design, fixed)]

    def step(frame: ModelFrame) -> Floats:
        given = _left_out(design, fixed, frame.n)
        block = design_block(design, frame, with_response=False, given=given)
        block[:, fixed_columns] = 1
        bins, weights = _segment_of_rows(grid, frame) + 1, _weights(frame)
        totals = [np.bincount(bins, weights * column, 1 + n_segments) for column in block.T]
        return np.array(totals, float).T[1:]  # the first bin has the rows of no segment

    count_pass(design, rows)
    totals = np.sum(list(rows.map(step, design.width)), axis=0)
    return np.asarray(totals / totals[:, :1])[None]


def _cell_by_cell(grid: ReferenceGrid, rows: Rows, slope: str | None) -> Floats:
    design, segments = grid.design, grid.segments()

    def step(cell: int, frame: ModelFrame) -> Floats:
        """The weighted totals of the cell's design rows, followed by their weight."""
        frame = rows_where(frame, _segment_of_rows(grid, frame) == segments[cell])
        if not frame.n:
            return np.zeros(design.width + 1)
        copies = np.full(frame.n, cell)
        columns = frame.columns | grid.frame.take(copies).columns
        given = {text: indicators[:, copies] for text, indicators in grid.factor_columns.items()}
        weights = _weights(frame)
        block = design_rows(design, frame._replace(columns=columns), given, slope)
        return np.append(weights @ block, weights.sum())

    count_pass(design, rows, times=len(segments))
    totals = np.zeros((len(segments), design.width + 1))
    for cell in range(len(segments)):
        totals[cell] = np.sum(list(rows.map(partial(step, cell), design.width)), axis=0)
    return totals[:, :-1] / totals[:, -1:]


def _segment_of_rows(grid: ReferenceGrid, frame: ModelFrame) -> Integers:
    """The index of each row's segment, or -1 if `at` leaves out one of the row's levels."""
    segments = np.zeros(frame.n, np.intp)
    for variable, labels in grid.selectors.values():
        column = categories(variable, frame, grid.design.learned)
        indices = level_indices(column.labels, labels, frame.from_file)[column.codes]
        segments = np.where((segments < 0) | (indices < 0), -1, segments * len(labels) + indices)
    return segments


def _weights(frame: ModelFrame) -> Floats:
    weights = frame.weighting.weights()
    return np.ones(frame.n) if weights is None else weights


def _in_words(grid: ReferenceGrid, variables: Sequence[Node]) -> str:
    """What was to be averaged, such as `'x' within each 'g'`."""
    selecting = [selector.variable for selector in grid.selectors.values()]
    averaged = [variable for variable in variables if variable not in selecting]
    subject = listing([":".join(map(label, averaged))]) if averaged else "anything"
    return f"{subject} within each {listing(grid.selectors)}" if selecting else subject


def _needs_rows(sums: RowSums, subject: str) -> Problem:
    which_rows = "the rows" if sums.n_fits == 1 else "the rows of one fit"
    return Problem(
        "needs_rows",
        f"The model holds only sums, which do not give the average of {subject}. Send {which_rows}"
        " with the `formula` in place of `model`, or set more predictors with `at`.",
    )
