"""The Λ of least deviance, by Newton's method in a trust region, with the boundary included.

Each term's block of Λ is held as QS: its principal axes Q, times their standard deviations S,
largest first. A step moves it to Q(S + Δ), with Δ lower triangular. A variance of zero is then an
ordinary point. The gradient always vanishes there, but the curvature is negative unless it is an
optimum, so following the curvature leaves a false one. Choosing the axes anew at each step avoids
the further false optima of a fixed Cholesky root.

Every standard deviation here is a multiple of the residual's, for an effect on a column whose norm
is 1 in the average level. So the constants below hold in any units.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Mask
from ...errors import Problem
from .criterion import Criterion
from .products import Products, parameter_positions, runs

ZERO = 1e-30
"""Stands for a standard deviation of zero, so that derivatives can still be divided by it."""

_FIRST_SD = 2.0
_LEAST_SCORED_VARIANCE = 0.01
"""Fisher's scoring may overshoot to a negative variance, which is raised to this."""
_NEARLY_ZERO_SD = 0.01
"""A smaller standard deviation is tried at exactly zero."""
_MOST_STEPS = 300
_FIRST_RADIUS, _LARGEST_RADIUS = 0.5, 2.0
_SHORT_STEP = 1e-3
"""A step that is longer than this, and yet promises no fall, would only follow rounding."""
_LAST_RADIUS, _LAST_FALL = 0.01, 1e-5
"""A search has failed if, at its end, a step within this radius still promises this fall."""
_CLOSE_FALL = 0.1
"""A promised fall below this is close enough to the truth to show where a search will end."""

# Past any of these three, the residual is only rounding.
_LARGEST_SD = 1e11
_MOST_ROUNDING = 0.02
_LEAST_RESIDUAL_DF = 1e-4

_WEAK_CURVATURE = 12
"""Below this, a standard deviation is known to no better than 40%, and may have other minima."""
_WEAK_ON_BOUNDARY = 4 * _WEAK_CURVATURE
_ALMOST_FLAT = 0.5
"""Below this curvature, another minimum may have quite other axes."""
_LEAST_WEAK_SHARE = 0.1
"""A standard deviation is weak if it has more than this share in the weakly curved directions."""
_QUICK_EFFECTS = 500
"""A model with no more effects than this is cheap to search again from other starts."""
_FEW_LEVELS = 50
"""In a larger model, only a grouping with no more levels than this gets other starts."""
_SMALL_START, _LARGE_START = 0.05, 20
_MOST_RAISED = 6
"""Up to this many weak standard deviations each get a start in which they alone are large."""
_FAR_REACH = 30
"""Past this `Products.reach`, a few far values of a slope set the scale of its column."""
_FAR_STARTS = (0.3, 1, 3, 10, 30)
"""Times the reach. A search from too far above its minimum could step over it, onto the plateau."""
_PLATEAU_DF = 3
"""Effects that use fewer df than this may be fitting only those far values."""
_DISTINCT_FALL = 1e-7
"""Another start's minimum replaces the best only if it is lower by more than this."""


class Space:
    """The parameters of a search: all the groupings' blocks of Λ, as one `(size, size)` matrix."""

    def __init__(self, products: Products, *, reml: bool) -> None:
        self.products, self.reml = products, reml
        terms = [term for grouping in products.groupings for term in grouping.terms]
        self.grouping_spans = runs(grouping.q for grouping in products.groupings)
        self.term_spans = runs(map(len, terms))
        self.rows, self.columns = np.array(parameter_positions(terms)).T
        """The position of each parameter in that matrix."""
        self.size = self.term_spans[-1].stop
        self.tolerance = 1e-13 * max(products.n, 100)
        """A fall in the deviance that is barely more than its rounding."""

    def lower_triangle(self, parameters: Floats) -> Floats:
        matrix = np.zeros((self.size, self.size))
        matrix[self.rows, self.columns] = parameters
        return matrix

    def start(self) -> "Point":
        point = Point(self, np.eye(self.size), np.full(self.size, _FIRST_SD))
        if point.deviance == math.inf:
            raise no_residual()
        return point

    def at(self, root: Floats) -> "Point":
        """The point whose covariance is `root @ root.T`."""
        axes, sds = np.zeros_like(root), np.empty(self.size)
        for span in self.term_spans:
            axes[span, span], sds[span], _ = np.linalg.svd(root[span, span])
        return Point(self, axes, sds)


class Quadratic(NamedTuple):
    """The deviance near a point, along the eigenvectors of its Hessian, the least curved first."""

    slopes: Floats
    curvatures: Floats
    directions: Floats
    """Each column has the entries of Δ for one eigenvector: `(n_parameters, n_parameters)`."""


class Point:
    """One Λ, as `axes * sds`. Its deviance is infinite where it cannot be computed."""

    def __init__(self, space: Space, axes: Floats, sds: Floats) -> None:
        self.space, self.axes, self.sds = space, axes, np.maximum(sds, ZERO)
        root = axes * self.sds
        self.roots = [root[span, span] for span in space.grouping_spans]
        try:
            self.criterion = Criterion(space.products, self.roots, reml=space.reml)
            self.deviance = self.criterion.deviance
        except np.linalg.LinAlgError:
            self.deviance = math.inf

    @cached_property
    def quadratic(self) -> Quadratic:
        criterion, rows, columns = self.criterion, self.space.rows, self.space.columns
        derivatives, precision = criterion.derivatives, criterion.df / criterion.rss
        quadratics = derivatives.quadratics
        gradient = derivatives.traces - precision * quadratics
        profiling = np.outer(quadratics, quadratics / criterion.rss)
        hessian = precision * (2 * derivatives.pair_quadratics - profiling)
        hessian -= derivatives.pair_traces
        # The covariance is quadratic in Δ, so the gradient by the covariance adds to the Hessian.
        by_covariance = self.space.lower_triangle(gradient / (self.sds[rows] * self.sds[columns]))
        by_covariance[columns, rows] = by_covariance[rows, columns]
        from_gradient = np.where(columns[:, None] == columns, by_covariance[rows[:, None], rows], 0)
        # A step is relative to a large standard deviation, and absolute for a small one.
        units = np.hypot(1, self.sds[rows])
        rates = units / self.sds[rows]
        hessian = hessian * np.outer(rates, rates) + from_gradient * np.outer(units, units)
        curvatures, vectors = np.linalg.eigh(hessian)
        return Quadratic((gradient * rates) @ vectors, curvatures, units[:, None] * vectors)

    @cached_property
    def information(self) -> Floats:
        """Twice Fisher's information, for log σ² and then for each parameter."""
        derivatives = self.criterion.derivatives
        size = len(derivatives.traces) + 1
        information = np.empty((size, size))
        information[0, 0], information[1:, 1:] = self.criterion.df, derivatives.pair_traces
        information[0, 1:] = information[1:, 0] = derivatives.traces
        return information


def minimise(start: Point) -> Point:
    """The lowest minimum that is found from `start`, which it uses up, and any other starts."""
    best = _on_boundary(_descend(_scoring_step(start)))
    if start.space.products.reach > _FAR_REACH:
        best = _beyond_plateau(best)
    for restart in _restarts(best):
        # A search that runs off towards a residual variance of zero has found no optimum.
        with suppress(Problem):
            minimum = _descend(restart, known_minimum=best.deviance)
            if minimum.deviance < best.deviance - _DISTINCT_FALL:
                best = _on_boundary(minimum)
    return best


def _beyond_plateau(best: Point) -> Point:
    """The better of this minimum and one on the scale of a slope's typical values.

    Those tell nothing until the standard deviation is huge, and below that the deviance is too flat
    to follow. If that search fails, no fit can be trusted, so its refusal stands.
    """
    space = best.space
    effects_df = best.criterion.derivatives.traces[space.rows == space.columns] / 2
    is_raised = effects_df < _PLATEAU_DF
    for span in space.term_spans:  # A term's axes may be wrong too.
        is_raised[span] = is_raised[span].any()
    starts = [
        Point(space, best.axes, np.where(is_raised, sd * space.products.reach, best.sds))
        for sd in _FAR_STARTS
    ]
    minimum = _descend(min(starts, key=lambda start: start.deviance), known_minimum=best.deviance)
    return _on_boundary(minimum) if minimum.deviance < best.deviance - _DISTINCT_FALL else best


def _scoring_step(point: Point) -> Point:
    """A step of Fisher's scoring. It comes close from afar, and is exact in a balanced design."""
    space, criterion = point.space, point.criterion
    observed = np.append(criterion.rss, criterion.derivatives.quadratics)
    solved = np.linalg.lstsq(point.information, observed, rcond=1e-10)[0]
    residual_variance = solved[0]
    if not residual_variance > 0:
        return point
    change = space.lower_triangle(solved[1:] / residual_variance)
    root = point.axes * point.sds
    covariance = root @ (np.eye(space.size) + change + change.T) @ root.T
    axes, sds = np.zeros_like(root), np.empty(space.size)
    for span in space.term_spans:
        variances, vectors = np.linalg.eigh(covariance[span, span])
        axes[span, span] = vectors[:, ::-1]
        sds[span] = np.sqrt(variances[::-1].clip(_LEAST_SCORED_VARIANCE))
    trial = Point(space, axes, sds)
    if not trial.deviance < point.deviance:
        return point
    del point.criterion  # The callers still hold the start, and crossed effects make this large.
    return trial


def _descend(point: Point, known_minimum: float = math.inf) -> Point:
    """The end of Newton's steps, each within a trust region that grows when they go as promised.

    The search stops early once it is heading for a deviance of `known_minimum`.
    """
    if point.deviance == math.inf:
        raise no_residual()
    radius, space = _FIRST_RADIUS, point.space
    for _ in range(_MOST_STEPS):
        step, promised = _best_step(point, radius)
        rounding = point.criterion.rounding
        if promised < space.tolerance + rounding**2:
            break
        destination = point.deviance - promised
        if promised < _CLOSE_FALL and abs(destination - known_minimum) < promised / 10:
            return point
        delta = space.lower_triangle(point.quadratic.directions @ step)
        trial = space.at(point.axes @ (np.diag(point.sds) + delta))
        fall, length = point.deviance - trial.deviance + rounding, float(np.abs(step).max())
        if fall < promised / 4:
            radius = length / 3
        elif fall > promised * 3 / 4:
            radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
        if fall > 0:
            point = trial
        if point.sds.max() > _LARGEST_SD or point.criterion.rounding > _MOST_ROUNDING:
            raise no_residual()
    _check_is_optimum(point)
    return point


def _best_step(point: Point, radius: float) -> tuple[Floats, float]:
    """The step along each of the quadratic's directions, and the fall that it promises.

    The trust region is a box along those directions, so each is solved by itself.
    """
    quadratic = point.quadratic
    slopes, curvatures = np.abs(quadratic.slopes), quadratic.curvatures
    lengths = np.full(len(slopes), radius)
    np.divide(slopes, curvatures, out=lengths, where=slopes < radius * curvatures)
    falls = lengths * (slopes - curvatures * lengths / 2)
    lengths[(falls < point.space.tolerance) & (lengths > _SHORT_STEP)] = 0
    return np.copysign(lengths, -quadratic.slopes), float(falls[lengths > 0].sum())


def _check_is_optimum(point: Point) -> None:
    """Refuses a search that stalled, or that ended where the effects use up all the df."""
    space, criterion = point.space, point.criterion
    effects_df = criterion.derivatives.traces[space.rows == space.columns].sum() / 2
    _, promised = _best_step(point, _LAST_RADIUS)
    if promised > _LAST_FALL + space.tolerance or criterion.df - effects_df < _LEAST_RESIDUAL_DF:
        raise no_residual()


def _on_boundary(point: Point) -> Point:
    """The point with as many small variances at zero as fit no worse. Newton never quite does."""
    small = point.sds[(point.sds > ZERO) & (point.sds < _NEARLY_ZERO_SD)]
    for cutoff in np.sort(small)[::-1]:
        trial = Point(point.space, point.axes, np.where(point.sds > cutoff, point.sds, 0))
        if trial.deviance <= point.deviance + point.space.tolerance + point.criterion.rounding:
            return trial
    return point


def _restarts(best: Point) -> Iterator[Point]:
    """Starts with the weak standard deviations all small, all large, and large one at a time."""
    space, is_weak = best.space, _weak_sds(best)
    if not is_weak.any():
        return
    large = _LARGE_START * np.maximum(best.sds, 1)
    yield Point(space, best.axes, np.where(is_weak, _SMALL_START, best.sds))
    yield Point(space, best.axes, np.where(is_weak, large, best.sds))
    if not 1 < is_weak.sum() <= _MOST_RAISED:
        return
    orientations = [best.axes]
    has_correlations = space.size > len(space.term_spans)
    if has_correlations and best.quadratic.curvatures[0] < _ALMOST_FLAT:
        orientations.append(np.eye(space.size))
    for axes in orientations:
        for is_raised in np.diag(is_weak)[is_weak]:
            yield Point(space, axes, np.where(is_raised, large, best.sds))


def _weak_sds(point: Point) -> Mask:
    """Which standard deviations are in a term that the data say little about: `(size,)`."""
    space, quadratic, groupings = point.space, point.quadratic, point.space.products.groupings
    threshold = _WEAK_CURVATURE if point.sds.min() > ZERO else _WEAK_ON_BOUNDARY
    is_flat = quadratic.curvatures < threshold
    if not is_flat.any():
        return np.zeros(space.size, bool)
    vectors = quadratic.directions[:, is_flat] / np.hypot(1, point.sds[space.rows, None])
    is_weak = np.bincount(space.rows, np.square(vectors).sum(axis=1)) > _LEAST_WEAK_SHARE
    for span in space.term_spans:
        is_weak[span] = is_weak[span].any()
    if sum(grouping.n_effects for grouping in groupings) > _QUICK_EFFECTS:
        # With many levels, a small curvature is chance and no sign of a second minimum.
        for grouping, span in zip(groupings, space.grouping_spans, strict=True):
            is_weak[span] &= grouping.n_levels <= _FEW_LEVELS
    return is_weak


def no_residual() -> Problem:
    return Problem(
        "no_residual_variance",
        "The fixed and random effects fit the response exactly, or too nearly so for 64 bits: with "
        "several grouping factors, the residual's standard deviation must be over about 1/100,000 "
        "of theirs. Use fewer effects, or make the largest a fixed factor.",
    )
