"""Each level's rows reduced to a small triangle, for all the levels of a grouping at once.

A block is laid out as for a single triangle (`triangle.py`), with the constant first. Each level
keeps the first `depth` rows of its own R. What those leave unexplained of the later columns is
pooled over the levels, as one more R called the remainder. Many fits keep every row, and a mixed
model keeps the rows of the columns that have random effects.

The levels lie along the last axis, so that numpy's loops are long. Each level has its own centre,
so an offset costs no digits, even one that differs from level to level.

In this file, `columns` is a transposed block, `(n_columns, n_rows)`, and `level_of_row` is
`(n_rows,)`. It holds each row's index among the `n_levels` levels that are present.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ..arrays import Floats, Integers
from ..parallel import map_parts
from .triangle import Triangle, Weighting, find_integer_columns, positive_diagonal, qr_triangle

_DEEPEST_GRAM_SCHMIDT = 6
"""For a greater depth, one call of LAPACK for each level is quicker than Gram-Schmidt."""
_CACHED_NUMBERS = 2**16
"""About as many numbers as the processor's cache holds."""
_MERGE_RATIO = 4
"""Stacks wait until they are this many times the size of those merged, so the work stays linear."""
_MOST_CODES_PER_ROW = 8
"""With a wider range of codes, sorting them is quicker than counting them."""
_SIZE_CLASSES_PER_DOUBLING = 3
"""Levels are batched by size. With classes this fine, padding adds at most about a quarter."""
_SAFE_SQUARES = (1e-20, 1e20)
"""A column whose sum of squares is outside this range is rescaled before it is squared by level."""


class Stack(NamedTuple):
    """A triangle for each level that has rows."""

    levels: Integers
    """`(n_levels,)`: the levels' codes, in rising order."""
    r: Floats
    """`(depth, width, n_levels)`: the first rows of each level's R. No pivot is negative."""
    centre: Floats
    """`(width, n_levels)`: 0 for the constant, and about the level's mean for another column."""
    counts: Floats
    """`(n_levels,)`: the number of observations, counting frequencies."""
    remainder: Floats
    """`(width - depth, width - depth)`: one R for what all the levels leave of later columns."""
    log_precision: float = 0.0
    integer_columns: frozenset[int] = frozenset()

    def about(self, centre: Floats) -> Floats:
        """What `r` would be, had every level been shifted by this one centre, `(width,)`."""
        r = self.r.copy()
        r[0] += r[0, 0] * (self.centre - centre[:, None])
        return r

    def pooled(self) -> Triangle:
        """The triangle of all the rows, whatever their level."""
        level_weights = np.square(self.r[0, 0])
        centre = self.centre @ (level_weights / level_weights.sum())
        remainder_columns = np.zeros((len(centre), len(self.remainder)))
        remainder_columns[len(self.r) :] = self.remainder.T
        return Triangle(
            r=_tall_triangle(np.hstack([*self.about(centre), remainder_columns])),
            centre=centre,
            n=int(self.counts.sum()),
            log_precision=self.log_precision,
            integer_columns=self.integer_columns,
        )


def reduce_levels(block: Floats, codes: Integers, weighting: Weighting, depth: int) -> Stack:
    """The stack of a block, which is in Fortran order and is overwritten."""
    levels, level_of_row = present_levels(codes)
    integer_columns = find_integer_columns(block, block[0])
    columns = block.T[1:]
    origins = _subtract_origins(columns, level_of_row, len(levels))
    weights = weighting.weights()
    counts = np.bincount(level_of_row, weighting.frequencies).astype(float)
    level_weights = counts
    if weighting.precision is not None:
        level_weights = np.bincount(level_of_row, weights).astype(float)
    first_row, centre = _subtract_means(columns, level_of_row, weights, level_weights, origins)
    if weights is not None:
        columns *= np.sqrt(weights)
    r, remainder = _triangularise(first_row, columns, level_of_row, depth)
    return Stack(
        levels=levels,
        r=r,
        centre=centre,
        counts=counts,
        remainder=remainder,
        log_precision=weighting.log_precision(),
        integer_columns=integer_columns,
    )


def merge_stacks(stacks: Iterable[Stack]) -> Stack:
    """The stack of all the rows of one or more stacks."""
    pending: list[Stack] = []
    pending_numbers = 0
    for stack in stacks:
        pending.append(stack)
        pending_numbers += stack.r.size
        if pending_numbers > _MERGE_RATIO * max(pending[0].r.size, _CACHED_NUMBERS):
            pending = [_merge_at_once(pending)]
            pending_numbers = pending[0].r.size
    return _merge_at_once(pending)


def merge_any(stacks: Iterator[Stack]) -> Stack | None:
    """As `merge_stacks`, but None if there are no stacks."""
    first = next(stacks, None)
    return None if first is None else merge_stacks(chain([first], stacks))


def present_levels(codes: Integers) -> tuple[Integers, Integers]:
    """The distinct codes in rising order, and each row's index among them, as by `np.unique`."""
    highest = codes.max()
    if highest == codes[0] == codes.min():
        return codes[:1], np.zeros_like(codes)
    if highest > _MOST_CODES_PER_ROW * len(codes):
        return np.unique(codes, return_inverse=True)
    is_present = np.bincount(codes) > 0
    level_of_row = codes if is_present.all() else (is_present.cumsum() - 1)[codes]
    return np.flatnonzero(is_present), level_of_row


def summing_matrix(level_of_row: Integers, weights: Floats, n_levels: int) -> csc_array:
    """The matrix, `(n_levels, n_rows)`, that takes a column to its weighted sum in each level."""
    n_rows = len(level_of_row)
    # scipy does not check the indices, and would write outside its arrays.
    assert not n_rows or 0 <= level_of_row.min() <= level_of_row.max() < n_levels
    return csc_array((weights, level_of_row, np.arange(n_rows + 1)), (n_levels, n_rows))


def padded_batches(
    level_of_row: Integers, n_levels: int, width: int
) -> Iterator[tuple[Integers, Integers]]:
    """Batches of levels that have about as many rows as each other, each of `width` numbers.

    A batch is k levels, `(k,)`, and the indices of their rows, `(k, most_rows)`, padded with -1.
    """
    by_level = summing_matrix(level_of_row, np.ones(len(level_of_row)), n_levels).tocsr()
    sorted_rows, starts = by_level.indices, by_level.indptr
    sizes = np.diff(starts)
    if n_levels * int(sizes.max()) * width < _CACHED_NUMBERS // 4:
        size_classes = np.zeros(n_levels)  # so little padding costs less than a second batch
    else:
        size_classes = np.ceil(_SIZE_CLASSES_PER_DOUBLING * np.log2(sizes))
    for size_class in np.unique(size_classes):
        class_levels = np.flatnonzero(size_classes == size_class)
        offsets = np.arange(sizes[class_levels].max())
        per_batch = max(4 * _CACHED_NUMBERS // (len(offsets) * width), 1)
        for start in range(0, len(class_levels), per_batch):
            levels = class_levels[start : start + per_batch]
            row_indices = sorted_rows.take(starts[levels, None] + offsets, mode="clip")
            yield levels, np.where(offsets < sizes[levels, None], row_indices, -1)


class LevelSums:
    """Running sums of some columns, by level, for each of several groupings."""

    Part = list[tuple[Integers | slice, Floats]]
    """One block's sums. For each grouping: k levels, and their sums, `(n_columns, k)`."""

    def __init__(self, n_columns: int, sizes: Sequence[int]) -> None:
        """`sizes` has the number of levels of each grouping."""
        self.totals = [np.zeros((n_columns, n_levels)) for n_levels in sizes]

    @staticmethod
    def part(
        columns: Floats, codes: Sequence[Integers], weights: Floats | None, sizes: Sequence[int]
    ) -> Part:
        """One block's sums, which are no larger than the block, however many levels there are."""
        weights = np.ones(columns.shape[1]) if weights is None else weights
        block_sums: LevelSums.Part = []
        for level_of_row, n_levels in zip(codes, sizes, strict=True):
            levels: Integers | slice = slice(None)
            if n_levels > len(level_of_row):
                levels, level_of_row = present_levels(level_of_row)
                n_levels = len(levels)
            matrix = summing_matrix(level_of_row, weights, n_levels)
            block_sums.append((levels, np.array([matrix @ column for column in columns])))
        return block_sums

    def add(self, block_sums: Part) -> None:
        for total, (levels, sums) in zip(self.totals, block_sums, strict=True):
            total[:, levels] += sums


def _merge_at_once(stacks: Sequence[Stack]) -> Stack:
    """Reduces the rows of the stacks' triangles as if they were rows of data.

    A triangle's first row stands for its level's mean, with all the level's weight. Its other
    rows are centred and weighted already.
    """
    if len(stacks) == 1:
        return stacks[0]
    levels, level_of_row = present_levels(np.concatenate([stack.levels for stack in stacks]))
    triangles = np.concatenate([stack.r for stack in stacks], axis=2)
    depth, root_weights = len(triangles), triangles[0, 0]
    weights = root_weights**2

    means = np.concatenate([stack.centre[1:] for stack in stacks], axis=1)
    origins = _subtract_origins(means, level_of_row, len(levels))
    means += triangles[0, 1:] / root_weights  # how far the true mean is from the centre
    level_weights = _sum_by_level(weights, level_of_row, len(levels))
    first_row, centre = _subtract_means(means, level_of_row, weights, level_weights, origins)
    means *= root_weights

    columns = np.hstack([means, *triangles[1:, 1:]]) if depth > 1 else means
    r, remainder = _triangularise(first_row, columns, np.tile(level_of_row, depth), depth)
    counts = np.concatenate([stack.counts for stack in stacks])
    remainders = [remainder.T] + [stack.remainder.T for stack in stacks]
    return Stack(
        levels=levels,
        r=r,
        centre=centre,
        counts=np.bincount(level_of_row, counts).astype(float),
        remainder=_tall_triangle(np.hstack(remainders)),
        log_precision=math.fsum(stack.log_precision for stack in stacks),
        integer_columns=frozenset.intersection(*[stack.integer_columns for stack in stacks]),
    )


def _subtract_origins(columns: Floats, level_of_row: Integers, n_levels: int) -> Floats:
    """Subtracts one of each level's own rows from the level. Returns them, `(n_columns, n_levels)`.

    Unlike a mean, such an origin is free of rounding, so a constant column becomes exactly zero.
    """
    origin_rows = np.empty(n_levels, np.intp)
    origin_rows[level_of_row] = np.arange(len(level_of_row))

    def subtract_origin(index: int) -> Floats:
        origins: Floats = columns[index].take(origin_rows)
        columns[index] -= origins.take(level_of_row)
        return origins

    return np.array(map_parts(subtract_origin, range(len(columns)), columns.size))


def _subtract_means(
    columns: Floats,
    level_of_row: Integers,
    weights: Floats | None,
    level_weights: Floats,
    origins: Floats,
) -> tuple[Floats, Floats]:
    """Subtracts each level's mean from columns that have already lost their `origins`.

    Returns the first row of each level's R, and each level's centre, both `(width, n_levels)`.
    """
    width, n_levels = len(columns) + 1, len(level_weights)
    first_row, centre = np.ones((width, n_levels)), np.zeros((width, n_levels))

    def subtract_mean(index: int) -> None:
        column, origin = columns[index], origins[index]
        weighted = column if weights is None else column * weights
        mean = _sum_by_level(weighted, level_of_row, n_levels) / level_weights
        column -= mean.take(level_of_row)
        centre[index + 1] = origin + mean
        first_row[index + 1] = (origin - centre[index + 1]) + mean  # what that sum rounded off

    map_parts(subtract_mean, range(len(columns)), columns.size)
    first_row *= np.sqrt(level_weights)
    return first_row, centre


def _sum_by_level(values: Floats, level_of_row: Integers, n_levels: int) -> Floats:
    if n_levels == 1:  # as for many responses without groups
        return np.asarray(values.sum(keepdims=True))
    sums = np.zeros(n_levels)
    np.add.at(sums, level_of_row, values)  # quicker than np.bincount
    return sums


def _triangularise(
    first_row: Floats, columns: Floats, level_of_row: Integers, depth: int
) -> tuple[Floats, Floats]:
    """A stack's `r` and `remainder`, from its first row and the centred, weighted columns."""
    width, n_levels = first_row.shape
    r = np.zeros((depth, width, n_levels))
    r[0] = first_row
    if n_levels == 1:
        triangle = positive_diagonal(_tall_triangle(columns))
        r[1:, 1:, 0] = triangle[: depth - 1]
        return r, triangle[depth - 1 :, depth - 1 :]
    fill = _fill_by_gram_schmidt if depth <= _DEEPEST_GRAM_SCHMIDT else _fill_by_householder
    unexplained = fill(r[1:, 1:], columns, level_of_row)
    return r, _tall_triangle(unexplained)


def _fill_by_gram_schmidt(r: Floats, columns: Floats, level_of_row: Integers) -> Floats:
    """Fills in `r`, and returns what it leaves unexplained of the later columns.

    This is modified Gram-Schmidt, whose R is as accurate as Householder's. Overwrites `columns`.
    """
    n_levels = r.shape[2]
    least, most = _SAFE_SQUARES
    for pivot, row in enumerate(r):
        scale, column = 1.0, columns[pivot]
        if not least < column @ column < most:
            scale = np.abs(column).max() or 1.0
            column = column / scale
        level_norms = np.sqrt(_sum_by_level(column * column, level_of_row, n_levels))
        row[pivot] = level_norms * scale
        level_norms[level_norms == 0] = np.inf  # a column of zeros explains nothing
        for later in range(pivot + 1, len(columns)):
            products = _sum_by_level(column * columns[later], level_of_row, n_levels)
            row[later] = products / level_norms
            explained = (row[later] / level_norms).take(level_of_row)
            explained *= column
            columns[later] -= explained
    return columns[len(r) :]


def _fill_by_householder(r: Floats, columns: Floats, level_of_row: Integers) -> Floats:
    """Does the work of `_fill_by_gram_schmidt` by one QR for each level."""
    depth, width, n_levels = r.shape
    rows = np.vstack([columns.T, np.zeros(width)])  # the padding's index of -1 picks the zeros
    unexplained = [np.zeros((width - depth, 0))]
    for levels, row_indices in padded_batches(level_of_row, n_levels, width):
        triangles = np.asarray(np.linalg.qr(rows[row_indices], mode="r"))
        triangles *= np.where(triangles.diagonal(axis1=1, axis2=2) < 0, -1.0, 1.0)[:, :, None]
        r[: triangles.shape[1], :, levels] = triangles[:, :depth].transpose(1, 2, 0)
        if depth < width:
            unexplained.append(triangles[:, depth:, depth:].reshape(-1, width - depth).T)
    return np.hstack(unexplained)


def _tall_triangle(columns: Floats) -> Floats:
    """The R of long columns, found from pieces that fit in the cache. Overwrites `columns`."""
    width, n_rows = columns.shape
    if not width or not n_rows:
        return np.zeros((width, width))
    piece_rows = max(_CACHED_NUMBERS // width, 8 * width)  # each round leaves an eighth at most
    if n_rows <= piece_rows:
        return qr_triangle(columns.T)

    def reduce_piece(start: int) -> Floats:
        return qr_triangle(columns[:, start : start + piece_rows].copy().T).T

    pieces = map_parts(reduce_piece, range(0, n_rows, piece_rows), columns.size)
    return _tall_triangle(np.hstack(pieces))
