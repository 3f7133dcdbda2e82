"""The matrix form, which is a table with a trivial design."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..errors import Problem, counted, listing, quoted
from ..formula.terms import Terms, plain_terms
from ..limits import enforce_limit
from .design import Design


class MatrixDesign(NamedTuple):
    terms: Terms
    names: tuple[str, ...]
    intercept_column: str | None


def matrix_design(matrix: Floats, names: Sequence[str] | None, intercept: bool) -> MatrixDesign:
    width = matrix.shape[1]
    enforce_limit("max_columns", width, "Columns in X")
    names = _numbered(width) if names is None else tuple(names)
    if len(names) != width:
        detail = f"`names` has {counted(len(names), 'name')}, but X has {counted(width, 'column')}."
        raise Problem("lengths_differ", detail)
    if len(set(names)) < width:
        twice = next(name for place, name in enumerate(names) if name in names[:place])
        raise Problem("duplicate_name", f"`names` holds {quoted(twice)} twice.")
    response = "y"
    while response in names:
        response += "_"
    if _starts_with_ones(matrix):
        return MatrixDesign(plain_terms(response, names[1:], True), names, names[0])
    return MatrixDesign(plain_terms(response, names, intercept), names, None)


def matrix_names(matrix: Floats, design: Design) -> tuple[str, ...]:
    """What the columns of new rows stand for, once they are seen to suit the design."""
    names = design.matrix_names
    if matrix.shape[1] != len(names):
        detail = f"X has {counted(matrix.shape[1], 'column')}, but the model takes {len(names)}:"
        raise Problem("wrong_width", f"{detail} {listing(names)}. One row is written [[1, 2]].")
    if design.intercept_column is not None and (wrong := _not_one(matrix)).any():
        detail = (
            f"The first column of X is the intercept, but is not 1 on row {wrong.argmax() + 1}."
        )
        raise Problem("bad_intercept", detail)
    return names


@lru_cache(maxsize=16)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"x{place + 1}" for place in range(count))


def _starts_with_ones(matrix: Floats) -> bool:
    if abs(matrix.item(0) - 1) > 0:
        return False
    return not _not_one(matrix).any() and bool((matrix[:, 0] == 1).any())


def _not_one(matrix: Floats) -> Mask:
    return np.asarray(np.abs(matrix[:, 0] - 1) > 0)  # a missing value is no evidence
