"""Block-diagonal matrices, with one small block for each level of a grouping factor.

The blocks are held by row, column and level, so that numpy's loops are long. As a matrix, row `a`
of level `l` is row `a * levels + l`. One large dense matrix is a single block. The matrices that
they multiply may be dense or sparse.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.sparse import csr_array, issparse

from ...arrays import Floats, Integers

Matrix = Any
"""A numpy array or a scipy sparse array. Both have `@`, `.T` and an elementwise `*`."""

_CACHED_CELLS = 2**17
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
    spans = [slice(start, start + levels) for start in range(0, matrix.shape[0], levels)]
    return np.array([[matrix[row, column].diagonal() for column in spans] for row in spans])


def times(blocks: Floats, matrix: Matrix) -> Matrix:
    rows, columns, levels = blocks.shape
    if levels == 1 or not isinstance(matrix, np.ndarray):
        return as_matrix(blocks) @ matrix
    by_level = matrix.T.reshape(-1, columns, levels)
    return np.einsum("abl,cbl->cal", blocks, by_level).reshape(-1, rows * levels).T


def sandwich(left: Matrix, middle: Floats, right: Matrix, levels: int) -> Floats:
    """The diagonal blocks of left @ middle @ right.T, without the rest of that product."""
    size = left.shape[0] // levels
    if levels == 1:
        return dense(left @ times(middle, right.T))[:, :, None]
    if isinstance(left, np.ndarray):
        first = dense(times(middle.transpose(1, 0, 2), left.T)).reshape(-1, size, levels)
        return np.asarray(np.einsum("cal,cbl->abl", first, dense(right).T.reshape(first.shape)))
    found, inner = np.empty((size, size, levels)), as_matrix(middle)
    left, right = csr_array(left), csr_array(right)
    # A dense middle makes the product dense, so it is taken for a few levels at a time.
    step = levels if issparse(inner) else max(_CACHED_CELLS // left.shape[1], 64)
    for start in range(0, levels, step):
        stop = min(start + step, levels)
        spans = [slice(row * levels + start, row * levels + stop) for row in range(size)]
        others = [right[span].tocoo() for span in spans]
        for row, span in enumerate(spans):
            product = left[span] @ inner
            for column, other in enumerate(others):
                products = product[other.row, other.col] * other.data
                found[row, column, start:stop] = np.bincount(other.row, products, stop - start)
    return found


def entries(left: Matrix, middle: Floats, rows: Integers, columns: Integers) -> Floats:
    """Some entries of left @ middle."""
    found, right = np.empty(len(rows)), as_matrix(middle)
    right, columns = right[:, columns.min() : columns.max() + 1].copy(), columns - columns.min()
    step = left.shape[0] if issparse(right) else max(_CACHED_CELLS // right.shape[1], 64)
    left, order = csr_array(left) if issparse(left) else left, rows.argsort(kind="stable")
    starts = range(0, left.shape[0], step)
    for start, own in zip(
        starts, np.split(order, rows[order].searchsorted(starts[1:])), strict=True
    ):
        found[own] = (left[start : start + step] @ right)[rows[own] - start, columns[own]]
    return found


def inner(left: Matrix, right: Matrix) -> float:
    """The sum of the elementwise product."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return float(np.einsum("ij,ij->", left, right))
    return float((left * right).sum())


def product_traces(lefts: Sequence[Matrix], rights: Sequence[Matrix]) -> Floats:
    """The trace of each left times each right."""
    is_dense = all(isinstance(left, np.ndarray) for left in lefts)
    if is_dense and lefts[0].size < (_COPIED_CELLS // len(lefts) if lefts[1:] else _CACHED_CELLS):
        flat = np.array([dense(right).T for right in rights]).reshape(len(rights), -1)
        return np.asarray(np.array(lefts).reshape(len(lefts), -1) @ flat.T)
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
