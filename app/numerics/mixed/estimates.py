"""The optimum of a mixed model, and what is read from it."""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers, Mask
from ...errors import Problem, quoted
from .blocks import diagonal_blocks, entries, sandwich, times
from .criterion import Criterion
from .inference import FixedEffects
from .products import Bases, Factor, Products
from .search import ZERO, Point, Space, minimise

_FLAT = 1e-8
"""A curvature below this is taken for none, as in lmerTest."""
_NO_SIZE = 1e-18
"""A level's sum of squares that could be rounding alone, where the average level's is 1."""
_MOST_SHARED = 2**22
"""The numbers that are kept of the covariances between two factors."""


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


def estimate(products: Products, bases: Bases, reml: bool) -> Optimum:
    if (factor := _absorbed_factor(products)) is not None:
        raise Problem(
            "bad_random_effects",
            f"The fixed terms already give each level of {quoted(factor.name)} an effect of its "
            "own, so a variance between the levels cannot be estimated. Keep only one of the two.",
        )
    space = Space(products, reml)
    start = Point(space, np.eye(space.size), np.full(space.size, 2.0))
    confounded = _confounded(start)
    if confounded[0]:
        raise Problem(
            "bad_random_effects",
            f"The random effects of {quoted(products.factors[0].name)} cannot be told from the "
            "residual: each level has a row for each effect and no more. Use fewer effects.",
        )
    best = minimise(start)
    criterion = best.criterion
    unit = 1 / bases.to_ordinary.item(-1)
    correction = bases.to_ordinary @ criterion.whitening
    correction[:, -1] /= correction[-1, -1]
    sigma = math.sqrt(criterion.rss / criterion.df) * unit
    deviance = criterion.value - criterion.df * math.log(criterion.rss)
    sizes = zip(products.factors, best.roots, strict=True)
    return Optimum(
        deviance + criterion.df * (math.log(2 * math.pi) + 1 + 2 * math.log(sigma)),
        FixedEffects(sigma, criterion.df, correction, _wobbles(best)),
        _effects(best, bases, unit),
        {
            (first, second): _shared(criterion, products, first, second)
            for (first, second), rows in products.meetings.items()
            if rows.nnz * products.factors[first].width * products.factors[second].width
            <= _MOST_SHARED
        },
        sigma * math.sqrt(sum(factor.n_levels * np.square(root).sum() for factor, root in sizes)),
        not confounded.any(),
    )


def _absorbed_factor(products: Products) -> Factor | None:
    """A factor with an effect that the fixed columns can imitate at every level."""
    last = len(products.stages)
    for index, stage in enumerate(products.stages):
        if index:
            squares = diagonal_blocks(products.crossings[index, index], stage.levels)
            shared = products.crossings[index, last]
        else:
            squares = np.einsum("ral,rbl->abl", products.roots, products.roots)
            shared = times(products.roots.transpose(1, 0, 2), products.heads)
        for place, (factor, rows) in enumerate(zip(stage.factors, stage.rows, strict=True)):
            imitated = shared[rows, :-1].reshape(factor.width, factor.n_levels, -1)
            whole = stage.own(squares, place)
            left = whole - np.einsum("alc,blc->abl", imitated, imitated)
            # Each level is judged by its own size, so that a heavy one does not speak for all.
            left = left @ (1 / (whole.trace() + _NO_SIZE))
            for term, end in zip(factor.terms, accumulate(map(len, factor.terms)), strict=True):
                own = slice(end - len(term), end)
                if np.linalg.eigvalsh(left[own, own])[0] < 1e-9 * factor.n_levels:
                    return factor
    return None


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


def _effects(point: Point, bases: Bases, unit: float) -> list[Effects]:
    criterion, found = point.criterion, {}
    for index, stage in enumerate(criterion.stages):
        doubts = (criterion.doubts[index, later] for later in range(index + 1, criterion.last))
        variances = sum(doubts, criterion.inverses[index])
        solved = criterion.whitening.T @ criterion.links[index, criterion.last].T
        for place, (member, rows) in enumerate(zip(stage.members, stage.rows, strict=True)):
            root = bases.to_effects[member] @ point.roots[member]
            root[:, point.scales[point.space.factors[member]] == ZERO] = 0
            own = solved[:, rows].reshape(len(solved), len(root), -1)
            found[member] = Effects(root, own[-1] * unit, stage.own(variances, place), own[:-1])
    return [found[member] for member in range(len(found))]


def _shared(criterion: Criterion, products: Products, first: int, second: int) -> Shared:
    levels = products.meetings[first, second].tocoo().coords
    stages, places = [], []
    for member, own in zip((first, second), levels, strict=True):
        stages.append(next(k for k, one in enumerate(products.stages) if member in one.members))
        stage = products.stages[stages[-1]]
        rows = stage.rows[stage.members.index(member)]
        places.append(
            np.arange(rows.start, rows.stop, products.factors[member].n_levels)[:, None] + own
        )
    places = list(np.broadcast_arrays(places[0][:, None], places[1]))
    (early, left), (late, right) = sorted(
        zip(stages, map(np.ravel, places), strict=True), key=lambda pair: pair[0]
    )
    links, inverses = criterion.links, criterion.inverses
    if early == late:
        found = inverses[late][left, right, 0]
    else:
        found = -entries(links[early, late], inverses[late], left, right)
    for later in range(late + 1, criterion.last):
        one, other = links[early, later][left], links[late, later][right]
        found += sandwich(one, inverses[later], other, len(left)).ravel()
    pairs = levels[0].astype(np.intp) * products.factors[second].n_levels + levels[1]
    return Shared(pairs, found.reshape(places[0].shape))
