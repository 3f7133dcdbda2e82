"""Newton's method over the covariance matrices of the random effects, their boundary included.

Each matrix is held as its principal axes Q and their standard deviations D, largest first, and a
step moves its root to Q(D + Δ) with Δ lower triangular. A variance of zero is then an ordinary
point. The gradient always vanishes there, but the curvature is negative unless it is an optimum,
so following the curvature leaves a false one. Choosing the axes anew at each step avoids the
further false optima of a fixed Cholesky factor.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...errors import Problem
from .criterion import Criterion
from .stages import Products, lower_places, runs

ZERO = 1e-30
"""Stands for a standard deviation of zero, so that derivatives can still be divided by it."""

_MOST_STEPS = 300
_WEAK = 12
"""A curvature at which a standard deviation is known to no better than about 40%."""
_ALMOST_FLAT = 0.5
_QUICK_EFFECTS = 500
"""A model with no more effects than this is cheap to search again from other starts."""
_FEW_LEVELS = 50
"""In a larger model, only a factor with no more levels than this gets other starts."""
_MOST_RAISED = 6
"""Up to this many weak standard deviations each get a start in which they alone are large."""
_LARGEST = 1e11
"""Of a standard deviation, over the residual's. Beyond it the residual is rounding."""


class Space:
    """The covariance matrices of all the factors, as the blocks of one."""

    def __init__(self, products: Products, reml: bool) -> None:
        self.products, self.reml = products, reml
        terms = [term for factor in products.factors for term in factor.terms]
        self.factors = runs(factor.width for factor in products.factors)
        self.terms = runs(map(len, terms))
        self.rows, self.columns = np.array(lower_places(terms)).T
        self.size = self.terms[-1].stop
        self.tolerance = 1e-13 * max(products.n, 100)
        """A fall in the deviance that is barely more than its rounding."""

    def lower(self, values: Floats) -> Floats:
        matrix = np.zeros((self.size, self.size))
        matrix[self.rows, self.columns] = values
        return matrix

    def at(self, root: Floats) -> "Point":
        axes, scales = np.zeros_like(root), np.empty(self.size)
        for term in self.terms:
            axes[term, term], scales[term], _ = np.linalg.svd(root[term, term])
        return Point(self, axes, scales)


class Shape(NamedTuple):
    """The deviance near a point, along the principal directions of its curvature."""

    slopes: Floats
    curvatures: Floats
    directions: Floats
    """Each column is a Δ."""


class Point:
    """One value of the covariance matrices, with the deviance there."""

    def __init__(self, space: Space, axes: Floats, scales: Floats) -> None:
        self.space, self.axes, self.scales = space, axes, np.maximum(scales, ZERO)
        root = axes * self.scales
        self.roots = [root[span, span] for span in space.factors]
        try:
            self.criterion = Criterion(space.products, self.roots, space.reml)
            self.value = self.criterion.value
        except np.linalg.LinAlgError:
            self.value = math.inf

    @cached_property
    def shape(self) -> Shape:
        criterion, rows, columns = self.criterion, self.space.rows, self.space.columns
        found, precision = criterion.derivatives, criterion.df / criterion.rss
        gradient = found.traces - precision * found.squares
        hessian = precision * (
            2 * found.pair_squares - np.outer(found.squares, found.squares / criterion.rss)
        )
        hessian -= found.pair_traces
        # The covariance is quadratic in Δ, which adds its own gradient to the curvature.
        by_covariance = self.space.lower(gradient / (self.scales[rows] * self.scales[columns]))
        by_covariance[columns, rows] = by_covariance[rows, columns]
        bend = by_covariance[rows[:, None], rows] * (columns[:, None] == columns)
        # A step is relative to a large standard deviation, and absolute for a small one.
        units = np.hypot(1, self.scales[rows])
        rates = units / self.scales[rows]
        hessian = hessian * np.outer(rates, rates) + bend * np.outer(units, units)
        curvatures, directions = np.linalg.eigh(hessian)
        return Shape((gradient * rates) @ directions, curvatures, units[:, None] * directions)

    @cached_property
    def information(self) -> Floats:
        """Fisher's, for a common multiple of all the variances and then for each parameter."""
        found = self.criterion.derivatives
        information = np.empty((len(found.traces) + 1,) * 2)
        information[0, 0], information[1:, 1:] = self.criterion.df, found.pair_traces
        information[0, 1:] = information[1:, 0] = found.traces
        return information


def minimise(start: Point) -> Point:
    """The lowest minimum that is found from `start`, and from any other starts that it needs."""
    best = _on_boundary(_descend(_scored(start)))
    for other_start in _other_starts(best):
        # A search that runs off towards a residual variance of zero has found no optimum.
        with suppress(Problem):
            other = _descend(other_start, best.value)
            best = _on_boundary(other) if other.value < best.value - 1e-7 else best
    return best


def _other_starts(best: Point) -> Iterator[Point]:
    """Where the data say little about a term, the deviance can have several minima."""
    space, shape = best.space, best.shape
    weak = shape.curvatures < (_WEAK if best.scales.min() > ZERO else 4 * _WEAK)
    if not weak.any():
        return
    shares = np.square(shape.directions[:, weak] / np.hypot(1, best.scales[space.rows, None]))
    loose = np.bincount(space.rows, shares.sum(axis=1)) > 0.1
    for term in space.terms:
        loose[term] = loose[term].any()
    if sum(factor.n_effects for factor in space.products.factors) > _QUICK_EFFECTS:
        # With many levels, a small curvature is chance and no sign of a second minimum.
        for factor, span in zip(space.products.factors, space.factors, strict=True):
            loose[span] &= factor.n_levels <= _FEW_LEVELS
    if not loose.any():
        return
    large = 20 * np.maximum(best.scales, 1)
    yield Point(space, best.axes, np.where(loose, 0.05, best.scales))
    yield Point(space, best.axes, np.where(loose, large, best.scales))
    if 1 < loose.sum() <= _MOST_RAISED:
        # Where the deviance is all but flat, another minimum may have quite other axes.
        may_turn = shape.curvatures[0] < _ALMOST_FLAT and space.size > len(space.terms)
        for axes in [best.axes, np.eye(space.size)] if may_turn else [best.axes]:
            for raised in np.diag(loose)[loose]:
                yield Point(space, axes, np.where(raised, large, best.scales))


def _scored(point: Point) -> Point:
    """A step of Fisher's scoring. It comes close from afar, and is exact in a balanced design."""
    space, criterion = point.space, point.criterion
    observed = np.append(criterion.rss, criterion.derivatives.squares)
    solved = np.linalg.lstsq(point.information, observed, rcond=1e-10)[0]
    if not solved[0] > 0:
        return point
    change = space.lower(solved[1:] / solved[0])
    root = point.axes * point.scales
    covariance = root @ (np.eye(space.size) + change + change.T) @ root.T
    axes, scales = np.zeros_like(root), np.empty(space.size)
    for term in space.terms:
        variances, vectors = np.linalg.eigh(covariance[term, term])
        axes[term, term], scales[term] = vectors[:, ::-1], np.sqrt(variances[::-1].clip(0.01))
    trial = Point(space, axes, scales)
    return trial if trial.value < point.value else point


def _descend(point: Point, known: float = math.inf) -> Point:
    """Newton's steps, each held within a trust region that grows when they go as predicted.

    The region is a box along the principal directions, so each direction is solved by itself.
    The search stops early once it is heading for a minimum whose value is already `known`.
    """
    if point.value == math.inf:
        raise no_residual()
    radius, tolerance = 0.5, point.space.tolerance
    for _ in range(_MOST_STEPS):
        step, gain = _best_step(point, radius)
        rounding = point.criterion.rounding
        if gain < tolerance + rounding**2:
            break
        if gain < 0.1 and abs(point.value - gain - known) < gain / 10:
            return point
        delta = point.space.lower(point.shape.directions @ step)
        trial = point.space.at(point.axes @ (np.diag(point.scales) + delta))
        fall, length = point.value - trial.value + rounding, float(np.abs(step).max())
        if fall < gain / 4:
            radius = length / 3
        elif fall > gain * 3 / 4:
            radius = min(max(radius, 2 * length), 2.0)
        if fall > 0:
            point = trial
        if point.scales.max() > _LARGEST or point.criterion.rounding > 0.02:
            raise no_residual()
    # If the effects use up all the degrees of freedom, the search ended at a perfect fit.
    diagonal = point.space.rows == point.space.columns
    left = point.criterion.df - point.criterion.derivatives.traces[diagonal].sum() / 2
    if _best_step(point, 0.01)[1] > 1e-5 + tolerance or left < 1e-4:
        raise no_residual()
    return point


def _best_step(point: Point, radius: float) -> tuple[Floats, float]:
    """The step, and the fall that it promises."""
    shape = point.shape
    slopes, curvatures = np.abs(shape.slopes), shape.curvatures
    lengths = np.full(len(slopes), radius)
    np.divide(slopes, curvatures, out=lengths, where=slopes < radius * curvatures)
    gains = lengths * (slopes - curvatures * lengths / 2)
    # Where the deviance is flat, a long step would only follow rounding.
    lengths[(gains < point.space.tolerance) & (lengths > 1e-3)] = 0
    return np.copysign(lengths, -shape.slopes), float(gains[lengths > 0].sum())


def _on_boundary(point: Point) -> Point:
    """Newton's steps come ever closer to a variance of zero. This takes the last one."""
    small = point.scales[(point.scales > ZERO) & (point.scales < 0.01)]
    for largest in np.sort(small)[::-1]:
        trial = Point(point.space, point.axes, point.scales * (point.scales > largest))
        if trial.value <= point.value + point.space.tolerance + point.criterion.rounding:
            return trial
    return point


def no_residual() -> Problem:
    return Problem(
        "no_residual_variance",
        "The fixed and random effects fit the response exactly, or too nearly so for 64 bits: with "
        "several grouping factors, the residual's standard deviation must be over about 1/100,000 "
        "of theirs. Use fewer effects, or make the largest a fixed factor.",
    )
