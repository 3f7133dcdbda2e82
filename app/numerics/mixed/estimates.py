"""The optimum of a mixed model, and what is read from it: effects, and Satterthwaite's tests."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers, Mask
from ...errors import Problem, quoted
from ..distributions import FTest
from ..solution import Solution
from ..triangle import norms
from ..wald import Restriction
from .blocks import entries, sandwich
from .criterion import Criterion
from .search import ZERO, Point, Space, minimise, no_residual
from .stages import Products, runs

_FLAT = 1e-8
"""A curvature below this is taken for none, as in lmerTest."""
_NO_SIZE = 1e-18
"""A level's sum of squares that could be rounding alone, where the average level's is 1."""
_MOST_SHARED = 2**22
"""The numbers that are kept of the covariances between two factors."""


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


class Effects(NamedTuple):
    """A factor's random effects, as `root` times independent effects of the residual's variance."""

    root: Floats
    """A column of zeros marks an optimum on the boundary."""
    modes: Floats
    """By independent effect and level."""
    variances: Floats
    """Their covariance matrix at each level given the coefficients, over the residual variance."""
    shifts: Floats
    """By whitened coefficient, effect and level: how the modes fall as the coefficient rises."""


class Shared(NamedTuple):
    """How the errors of two factors' effects go together, at the levels that share rows."""

    pairs: Integers
    """In order, each as the first factor's level times the second's count, plus the second's."""
    covariances: Floats
    """By independent effect of each and by pair, on the scale of `Effects.variances`."""


class Optimum(NamedTuple):
    deviance: float
    """With weights of 1, and under REML for design columns that are orthonormal."""
    fixed: FixedEffects
    effects: list[Effects]
    shared: dict[tuple[int, int], Shared]
    random_length: float
    """The root of the variance that the random effects add to all the weighted rows together."""
    is_identified: bool
    """False if other variances would fit exactly as well."""


def estimate(products: Products, reml: bool) -> Optimum:
    space = Space(products, reml)
    start = Point(space, np.eye(space.size), np.full(space.size, 2.0))
    if start.value == math.inf:
        raise no_residual()
    _check_not_fixed(start.criterion)
    confounded = _confounded(start)
    if confounded[0]:
        raise Problem(
            "bad_random_effects",
            f"The random effects of {quoted(products.factors[0].name)} cannot be told from the "
            "residual: each level has a row for each effect and no more. Use fewer effects.",
        )
    best = minimise(start)
    criterion = best.criterion
    unit = 1 / products.to_ordinary.item(-1)
    correction = products.to_ordinary @ criterion.whitening
    correction[:, -1] /= correction[-1, -1]
    sigma = math.sqrt(criterion.rss / criterion.df) * unit
    deviance = criterion.value - criterion.df * math.log(criterion.rss)
    sizes = zip(products.factors, best.roots, strict=True)
    return Optimum(
        deviance + criterion.df * (math.log(2 * math.pi) + 1 + 2 * math.log(sigma)),
        FixedEffects(sigma, criterion.df, correction, _wobbles(best)),
        _effects(best, unit),
        dict(_shared(criterion, products)),
        sigma * math.sqrt(sum(factor.n_levels * np.square(root).sum() for factor, root in sizes)),
        not confounded.any(),
    )


def corrected(ordinary: Solution, fixed: FixedEffects) -> Solution:
    """The solution by generalised least squares."""
    projections = ordinary.projections.copy()
    projections[:, -1] -= fixed.correction[:-1, -1]
    return ordinary._replace(
        transform=ordinary.transform @ fixed.correction,
        loadings=ordinary.loadings @ fixed.correction,
        projections=np.asarray(np.linalg.solve(fixed.correction[:-1, :-1], projections)),
        residual_norm=fixed.sigma * math.sqrt(ordinary.residual_df),
    )


def satterthwaite(fixed: FixedEffects, whitened: Floats) -> Floats:
    """The df of each row. One of zeros, which is known exactly, gets those of the residual."""
    sizes = norms(whitened, 1)[:, None]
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


def _check_not_fixed(criterion: Criterion) -> None:
    """The data reveal nothing of an effect that the fixed columns can imitate at every level."""
    inherited = criterion.derivatives.inherited
    for index, (stage, share) in enumerate(zip(criterion.stages, criterion.shares, strict=True)):
        net_share = share - sum(part for (own, _), part in inherited.items() if own == index)
        for place, factor in enumerate(stage.factors):
            # Each level is judged by its own size, so that a heavy one does not speak for all.
            left = stage.own(net_share, place) @ (1 / (stage.own(share, place).trace() + _NO_SIZE))
            least = min(
                np.linalg.eigvalsh(left[run, run])[0] for run in runs(map(len, factor.terms))
            )
            if least < 1e-9 * factor.n_levels:
                raise Problem(
                    "bad_random_effects",
                    f"The fixed terms already give each level of {quoted(factor.name)} an effect "
                    "of its own, which leaves no variance to estimate. Keep only one of the two.",
                )


def _confounded(point: Point) -> Mask:
    """Which parameters take part in a change that leaves the response's covariance as it is."""
    scales = np.sqrt(point.information.diagonal())
    values, vectors = np.linalg.eigh(point.information / np.outer(scales, scales))
    return np.asarray((np.abs(vectors[:, values < 1e-11]) > 1e-4).any(axis=1))


def _wobbles(point: Point) -> Floats:
    """By the delta method, with twice the inverse of the deviance's curvature as the covariance."""
    criterion, shape = point.criterion, point.shape
    found, root = criterion.derivatives, criterion.whitening[:-1, :-1]
    changes = np.linalg.inv(root) @ found.precisions[:, :-1, :-1] @ root
    changes -= found.squares[:, None, None] / criterion.rss * np.eye(len(root))
    curved = shape.curvatures > _FLAT
    steps = shape.directions[:, curved] * np.sqrt(2 / shape.curvatures[curved])
    rates = steps.T / point.scales[point.space.rows]
    return np.tensordot(rates, changes, 1)


def _effects(point: Point, unit: float) -> list[Effects]:
    criterion, space, found = point.criterion, point.space, list[Effects]()
    for index, stage in enumerate(criterion.stages):
        variances = criterion.inverses[index]
        for later in range(index + 1, criterion.last):
            variances = variances + criterion.derivatives.inherited[index, later]
        solved = criterion.whitening.T @ criterion.links[index, criterion.last].T
        for place, rows in enumerate(stage.rows):
            factor = len(found)
            root = space.products.to_effects[factor] @ point.roots[factor]
            root[:, point.scales[space.factors[factor]] == ZERO] = 0
            own = solved[:, rows].reshape(len(solved), len(root), -1)
            found.append(Effects(root, own[-1] * unit, stage.own(variances, place), own[:-1]))
    return found


def _shared(criterion: Criterion, products: Products) -> Iterator[tuple[tuple[int, int], Shared]]:
    links, inverses = criterion.links, criterion.inverses
    homes = [
        (index, np.arange(rows.start, rows.stop, factor.n_levels)[:, None])
        for index, stage in enumerate(products.stages)
        for factor, rows in zip(stage.factors, stage.rows, strict=True)
    ]
    for (first, second), meetings in products.meetings.items():
        (early, starts), (late, other_starts) = homes[first], homes[second]
        shape = len(starts), len(other_starts), meetings.nnz
        if math.prod(shape) > _MOST_SHARED:
            continue
        levels, others = meetings.tocoo().coords
        places = np.broadcast_arrays((starts + levels)[:, None], other_starts + others)
        left, right = map(np.ravel, places)
        if early == late:
            found = inverses[late][left, right, 0]
        else:
            found = -entries(links[early, late], inverses[late], left, right)
        for later in range(late + 1, criterion.last):
            one, other = links[early, later][left], links[late, later][right]
            found += sandwich(one, inverses[later], other, len(left)).ravel()
        pairs = np.ravel_multi_index((levels, others), meetings.shape)
        yield (first, second), Shared(pairs, found.reshape(shape))
