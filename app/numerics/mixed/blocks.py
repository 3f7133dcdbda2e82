"""Block-diagonal matrices, with one small block for each level of a grouping factor.

The blocks are held by row, column and level, so that numpy's loops are long. As a matrix, row `a`
of level `l` is row `a * levels + l`. One large dense matrix is a single block. The matrices that
they multiply may be dense or sparse.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.sparse import coo_array, csc_array, csr_array

from ...arrays import Floats, Integers
from ...parallel import ordered_map, spans

T = TypeVar("T")

Matrix = Any
"""A numpy array or a scipy sparse array. Both have `@`, `.T` and an elementwise `*`."""

_PART_CELLS = 2**23
_COPIED_CELLS = 2**25


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def as_matrix(blocks: Floats) -> Matrix:
    rows, columns, levels = blocks.shape
    if levels == 1:
        return blocks[:, :, 0]
    places = np.tile((np.arange(levels)[:, None] + levels * np.arange(columns)).ravel(), rows)
    starts = np.arange(0, blocks.size + 1, columns)
    values = blocks.transpose(0, 2, 1).ravel()
    return csr_array((values, places, starts), (rows * levels, columns * levels))


def diagonal_blocks(matrix: Matrix, levels: int) -> Floats:
    """The inverse of `as_matrix`."""
    if levels == 1:
        return dense(matrix)[:, :, None]
    runs = spans(matrix.shape[0], levels)
    return np.array([[matrix[rows, columns].diagonal() for columns in runs] for rows in runs])


def times(blocks: Floats, matrix: Matrix) -> Matrix:
    rows, columns, levels = blocks.shape
    if levels == 1:
        return blocks[:, :, 0] @ matrix
    if not isinstance(matrix, np.ndarray):  # scipy would convert the larger of the two
        return as_matrix(blocks).asformat(matrix.format) @ matrix
    by_level = matrix.T.reshape(-1, columns, levels)
    return np.einsum("abl,cbl->cal", blocks, by_level).reshape(-1, rows * levels).T


def in_parts(left: Matrix, middle: Floats, step: Callable[[Matrix, slice], T]) -> Iterable[T]:
    """The step's result for each run of columns of left @ middle, where `middle` is symmetric.

    A sparse matrix times one dense block is dense, and may be too large to hold all at once.
    """
    if isinstance(left, np.ndarray):
        return [step(times(middle, left.T).T, slice(None))]
    if middle.shape[2] > 1:
        return [step(left @ as_matrix(middle), slice(None))]
    left, width = csr_array(left), min(max(_PART_CELLS // left.shape[0], 8), 64)
    return ordered_map(lambda run: step(left @ middle[:, run, 0], run), spans(len(middle), width))


def by_column(matrix: Matrix) -> Matrix:
    """In a form whose columns are quick to take."""
    return matrix if isinstance(matrix, np.ndarray) else csc_array(matrix)


def outer_blocks(left: Matrix, right: Matrix, levels: int) -> Floats:
    """The diagonal blocks of left @ right.T, without the rest of that product."""
    size = left.shape[0] // levels
    if levels == 1:
        return dense(left @ right.T)[:, :, None]
    if isinstance(right, np.ndarray):
        by_level = (dense(one).T.reshape(-1, size, levels) for one in (left, right))
        return np.asarray(np.einsum("cal,cbl->abl", *by_level))
    right = coo_array(right)
    rows, columns = right.coords
    firsts = rows % levels  # for each entry, the first row of its level
    found = [
        np.bincount(rows, left[firsts + start, columns] * right.data, size * levels)
        for start in range(0, size * levels, levels)
    ]
    return np.array(found, float).reshape(size, size, levels)


def sandwich(left: Matrix, middle: Floats, right: Matrix, levels: int) -> Floats:
    """The diagonal blocks of left @ middle @ right.T."""
    right = by_column(right)
    parts = in_parts(left, middle, lambda part, run: outer_blocks(part, right[:, run], levels))
    return np.asarray(sum(parts))


def entries(left: Matrix, middle: Floats, rows: Integers, columns: Integers) -> Floats:
    """Some entries of left @ middle."""

    def step(part: Matrix, run: slice) -> tuple[Integers, Floats]:
        start = run.start or 0
        own = np.flatnonzero((start <= columns) & (columns < start + part.shape[1]))
        return own, part[rows[own], columns[own] - start]

    found = np.empty(len(rows))
    for own, values in in_parts(left, middle, step):
        found[own] = values
    return found


def inner(left: Matrix, right: Matrix) -> float:
    """The sum of the elementwise product."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return float(np.einsum("ij,ij->", left, right))
    return float((left * right).sum())


def product_traces(lefts: Sequence[Matrix], rights: Sequence[Matrix]) -> Floats:
    """The trace of each left times each right."""
    count = len(lefts)
    if isinstance(lefts[0], np.ndarray) and 1 < count < _COPIED_CELLS / lefts[0].size:
        flat = np.array([dense(right).T for right in rights]).reshape(count, -1)
        return np.asarray(np.array(lefts).reshape(count, -1) @ flat.T)
    return np.array([[inner(left, right.T) for right in rights] for left in lefts])


def invert(blocks: Floats) -> tuple[Floats, float]:
    """The inverse and the log determinant of positive definite blocks, which it overwrites."""
    size, _, levels = blocks.shape
    if levels == 1:
        root, failed = dpotrf(blocks[:, :, 0].T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        log_determinant = 2 * float(np.log(root.diagonal()).sum())
        upper = dpotri(root, overwrite_c=True)[0]
        inverse = upper.T + upper
        inverse.flat[:: size + 1] = upper.diagonal()
        return inverse[:, :, None], log_determinant
    # Gauss-Jordan elimination, of all the levels at once.
    pivots = np.empty((size, levels))
    for place, pivot in enumerate(pivots):
        column = blocks[:, place].copy()
        pivot[:] = column[place]
        blocks[:, place], blocks[place, place], column[place] = 0, 1, 0
        blocks[place] /= pivot
        blocks -= column[:, None] * blocks[place]
    if not pivots.min() > 0:
        raise np.linalg.LinAlgError
    return blocks, float(np.log(pivots).sum())
