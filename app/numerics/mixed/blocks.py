"""Block-diagonal matrices, with one small block for each level of a grouping.

The blocks are held as `(height, width, n_blocks)`, so that numpy's inner loops are long. In the
matrix that they stand for, row `a` of block `l` is row `a * n_blocks + l`, and the columns are in
the same order. One large dense matrix is the case of a single block. The matrices that the blocks
multiply may be dense or sparse.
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

_STRIP_NUMBERS = 2**23
"""About how many numbers a strip of a large product holds."""
_NARROWEST_STRIP, _WIDEST_STRIP = 8, 64
"""The widths between which scipy's product of a sparse and a dense matrix is quickest."""
_MOST_COPIED_NUMBERS = 2**25
"""Matrices are copied into one array, to save calls, only if they hold fewer numbers than this."""


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def by_column(matrix: Matrix) -> Matrix:
    """The same matrix, in a form whose columns are quick to take."""
    return matrix if isinstance(matrix, np.ndarray) else csc_array(matrix)


def transposed(matrix: Matrix) -> Matrix:
    """The transpose, in a form whose products come out row by row."""
    return matrix.T if isinstance(matrix, np.ndarray) else csr_array(matrix.T)


def as_matrix(blocks: Floats) -> Matrix:
    """The matrix that the blocks stand for. It is sparse unless there is only one block."""
    height, width, n_blocks = blocks.shape
    if n_blocks == 1:
        return blocks[:, :, 0]
    columns = np.tile((np.arange(n_blocks)[:, None] + n_blocks * np.arange(width)).ravel(), height)
    row_starts = np.arange(0, blocks.size + 1, width)
    values = blocks.transpose(0, 2, 1).ravel()
    return csr_array((values, columns, row_starts), (height * n_blocks, width * n_blocks))


def diagonal_blocks(matrix: Matrix, n_blocks: int) -> Floats:
    """The blocks of a square matrix, which undoes `as_matrix`."""
    if n_blocks == 1:
        return dense(matrix)[:, :, None]
    bands = spans(matrix.shape[0], n_blocks)
    entries = [matrix[rows, columns].diagonal() for rows in bands for columns in bands]
    return np.reshape(entries, (len(bands), len(bands), n_blocks))


def times(blocks: Floats, matrix: Matrix) -> Matrix:
    """The product `as_matrix(blocks) @ matrix`."""
    height, width, n_blocks = blocks.shape
    if n_blocks == 1:
        return blocks[:, :, 0] @ matrix
    if not isinstance(matrix, np.ndarray):
        # If the formats differed, scipy would convert the larger of the two.
        return as_matrix(blocks).asformat(matrix.format) @ matrix
    by_block = matrix.T.reshape(-1, width, n_blocks)
    return np.einsum("abl,cbl->cal", blocks, by_block).reshape(-1, height * n_blocks).T


def map_strips(
    left: Matrix, middle: Floats, step: Callable[[Matrix, slice], T], needed: Integers | None = None
) -> Iterable[T]:
    """The results of `step(strip, columns)` for each strip of the columns of `left @ middle`.

    `middle` holds symmetric blocks. A sparse matrix times one dense block is dense, and may be too
    large to hold at once. Any other product is a single strip. If only some columns are `needed`,
    the strips before and after them are left out.
    """
    if isinstance(left, np.ndarray):
        return [step(times(middle, left.T).T, slice(None))]
    if middle.shape[2] > 1:
        return [step(left @ as_matrix(middle), slice(None))]
    left = csr_array(left)
    width = min(max(_STRIP_NUMBERS // left.shape[0], _NARROWEST_STRIP), _WIDEST_STRIP)
    strips = spans(len(middle), width)
    if needed is not None:
        first, last = needed.min(), needed.max()
        strips = [strip for strip in strips if first < strip.stop and strip.start <= last]
    return ordered_map(lambda columns: step(left @ middle[:, columns, 0], columns), strips)


def outer_blocks(left: Matrix, right: Matrix, n_blocks: int) -> Floats:
    """The diagonal blocks of `left @ right.T`, without the rest of that product."""
    size = left.shape[0] // n_blocks
    if n_blocks == 1:
        return dense(left @ right.T)[:, :, None]
    if isinstance(right, np.ndarray):
        shape = -1, size, n_blocks
        left, right = dense(left).T.reshape(shape), right.T.reshape(shape)
        return np.asarray(np.einsum("cal,cbl->abl", left, right))
    right = coo_array(right)
    rows, columns = right.coords
    block_of_entry = rows % n_blocks
    block_rows = [
        np.bincount(rows, left[start + block_of_entry, columns] * right.data, size * n_blocks)
        for start in range(0, size * n_blocks, n_blocks)
    ]
    return np.array(block_rows, float).reshape(size, size, n_blocks)


def sandwich(left: Matrix, middle: Floats, right: Matrix, n_blocks: int) -> Floats:
    """The diagonal blocks of `left @ middle @ right.T`."""
    right = by_column(right)

    def step(strip: Matrix, columns: slice) -> Floats:
        return outer_blocks(strip, right[:, columns], n_blocks)

    return np.asarray(sum(map_strips(left, middle, step)))


def product_entries(left: Matrix, middle: Floats, rows: Integers, columns: Integers) -> Floats:
    """The entries `(left @ middle)[rows, columns]`."""

    def step(strip: Matrix, strip_columns: slice) -> tuple[Integers, Floats]:
        start = strip_columns.start or 0
        in_strip = np.flatnonzero((start <= columns) & (columns < start + strip.shape[1]))
        return in_strip, strip[rows[in_strip], columns[in_strip] - start]

    entries = np.empty(len(rows))
    for in_strip, values in map_strips(left, middle, step, needed=columns):
        entries[in_strip] = values
    return entries


def inner(left: Matrix, right: Matrix) -> float:
    """The sum of the elementwise product, which is tr(left' right)."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return float(np.einsum("ij,ij->", left, right))
    return float((left * right).sum())


def product_traces(lefts: Sequence[Matrix], rights: Sequence[Matrix]) -> Floats:
    """The matrix of tr(lefts[i] @ rights[j]), for two lists of the same length."""
    count = len(lefts)
    if isinstance(lefts[0], np.ndarray) and 1 < count < _MOST_COPIED_NUMBERS / lefts[0].size:
        flat_rights = np.array([dense(right).T for right in rights]).reshape(count, -1)
        return np.asarray(np.array(lefts).reshape(count, -1) @ flat_rights.T)
    traces = [inner(left, right.T) for left in lefts for right in rights]
    return np.array(traces).reshape(count, count)


def invert(blocks: Floats, ridge: float) -> tuple[Floats, float]:
    """The inverse and the log determinant of cross-products, with `ridge` added to the diagonal."""
    size, _, n_blocks = blocks.shape
    blocks = blocks.copy()
    blocks.reshape(size * size, n_blocks)[:: size + 1] += ridge
    if n_blocks == 1:
        root, failed = dpotrf(blocks[:, :, 0].T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        log_determinant = 2 * float(np.log(root.diagonal()).sum())
        upper, _ = dpotri(root, overwrite_c=True)
        inverse = upper.T + upper
        inverse.flat[:: size + 1] = upper.diagonal()
        return inverse[:, :, None], log_determinant
    # This is Gauss-Jordan elimination in place, of all the blocks at once.
    pivots = np.empty((size, n_blocks))
    for index in range(size):
        multipliers = blocks[:, index].copy()
        pivots[index] = multipliers[index]
        multipliers[index] = 0
        blocks[:, index] = 0
        blocks[index, index] = 1
        blocks[index] /= pivots[index]
        blocks -= multipliers[:, None] * blocks[index]
    if not pivots.min() > 0:
        raise np.linalg.LinAlgError
    return blocks, float(np.log(pivots).sum())
