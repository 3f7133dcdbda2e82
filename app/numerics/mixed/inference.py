"""Tests of a mixed model's coefficients, with Satterthwaite's degrees of freedom."""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..distributions import FTest
from ..solution import Solution
from ..triangle import lengths
from ..wald import Restriction


class FixedEffects(NamedTuple):
    sigma: float
    df: int
    """Of sigma: the rows, less the coefficients under REML."""
    correction: Floats
    """From the whitened columns and the residual of the ordinary fit to those of the mixed one."""
    wobbles: Floats
    """How the uncertain variances of the effects could change the coefficients' covariance.

    In whitened coordinates that covariance is the identity. Each of these matrices is the change
    in it for one standard error, along one of the independent directions of that uncertainty.
    """


def corrected(ordinary: Solution, fixed: FixedEffects) -> Solution:
    """The solution by generalised least squares."""
    projections = ordinary.projections.copy()
    projections[:, -1] -= fixed.correction[:-1, -1]
    return ordinary._replace(
        transform=ordinary.transform @ fixed.correction,
        loadings=ordinary.loadings @ fixed.correction,
        projections=np.asarray(np.linalg.solve(fixed.correction[:-1, :-1], projections)),
        residual_length=fixed.sigma * math.sqrt(ordinary.residual_df),
    )


def satterthwaite(fixed: FixedEffects, whitened: Floats) -> Floats:
    """The df of each row. One of zeros, which is known exactly, gets those of the residual."""
    sizes = lengths(whitened, 1)[:, None]
    directions = whitened / np.where(sizes > 0, sizes, 1)
    variance = np.full(len(whitened), 2 / fixed.df)
    for wobble in fixed.wobbles:
        variance += np.square(np.einsum("ij,ij->i", directions @ wobble, directions))
    return np.asarray(2 / variance)


def f_test(fixed: FixedEffects, ordinary: Restriction, rows: Floats | None = None) -> FTest:
    """Wald's F for a restriction of the ordinary fit, with Fai and Cornelius's df.

    `rows` writes the hypothesis as combinations of the restriction's directions.
    """
    directions, gaps = ordinary
    if not (size := len(gaps)):
        return FTest(math.nan, 0, math.nan, 0.0)
    whitened = directions @ fixed.correction[:-1, :-1]
    axes, sizes, _ = np.linalg.svd(whitened, full_matrices=False)
    length = math.hypot(*((gaps + directions @ fixed.correction[:-1, -1]) @ axes / sizes))
    # The hypothesis splits into independent t-tests, and F is the mean of their squares.
    parts = np.linalg.svd(whitened if rows is None else rows @ whitened, full_matrices=False)[2]
    dfs = satterthwaite(fixed, parts)
    if np.ptp(dfs) < 1e-8:
        df = float(dfs.mean())
    else:
        df = 2.0 if dfs.min() <= 2 else 2 + size / float((1 / (dfs - 2)).sum())
    return FTest((length / fixed.sigma) ** 2 / size, size, df, length**2)
