"""Posteriors of one quantity, as mixtures, and the quadrature that gives a mixture its weights.

Given sigma, a combination of the coefficients is normal. Its posterior is therefore a Student's t
if sigma² is an inverse gamma, and otherwise a mixture of normals over the nodes of a quadrature in
log sigma. That quadrature is the trapezoid rule, whose error on a smooth density falls
geometrically with its step. The nodes lie around each mode, however narrow and however many.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, poch, sici, stdtr

from ...arrays import Floats
from ..distributions import critical_value, find_quantile

LogDensity = Callable[[Floats], Floats]

# The log densities are sums of terms in e^(2t), so none has two modes much less than 1 apart.
_SCAN_STEP = 0.05
_LONGEST_STEP = 0.15
_NEGLIGIBLE = 40
"""Where the log density is this far below its peak, it adds less than rounding."""
_FARTHEST = 340
"""Beyond this, e^(2t) nearly overflows."""
_MOST_MODES = 20
_FEWEST_NODES, _MOST_NODES = 10, 2_000
_ZOOM = 8
_ZOOM_POINTS = np.linspace(-1, 1, 2 * _ZOOM + 1)
_SHORTEST_STEP = 1e-13
_OUTWARD = np.outer([-1, 1], 1.5 ** np.arange(60))
"""Distances to each side of a mode, as multiples of its width, at which to look for its end."""
_DRAW_POINTS_PER_NODE = 16


class Marginals(NamedTuple):
    """The posteriors of `n` quantities, each a mixture of `k` t distributions or normals."""

    locations: Floats
    """The centre of each component: `(n, k)`."""
    scales: Floats
    """The scale of each component: `(n, k)`."""
    weights: Floats
    """The components' probabilities, which all the quantities share: `(k,)`."""
    df: float
    """The components' df, which are infinite for normals. With finite df, k is 1."""

    def mean(self) -> Floats:
        """The means, which are NaN if the tails are too heavy to have any."""
        return self.locations @ self.weights * (1 if self.df > 1 else np.nan)

    def sd(self) -> Floats:
        """The standard deviations, which are NaN if the tails are too heavy to have any."""
        inflation = 1 / (1 - 2 / self.df) if self.df > 2 else np.nan
        between = (self.locations - self.mean()[:, None]) ** 2
        return np.asarray(np.sqrt((self.scales**2 * inflation + between) @ self.weights))

    def between(self, low: Floats | float, high: Floats | float) -> Floats:
        """The probability that each quantity lies from `low` to `high`."""
        start = (np.reshape(low, (-1, 1)) - self.locations) / self.scales
        stop = (np.reshape(high, (-1, 1)) - self.locations) / self.scales
        # An upper tail is mirrored into the lower one, where a small probability keeps its digits.
        mirror = np.where(start > 0, -1, 1)
        inside = mirror * (self._standard_cdf(mirror * stop) - self._standard_cdf(mirror * start))
        return np.clip(inside @ self.weights, 0, 1)

    def pdf(self, points: Floats) -> Floats:
        """The densities at some points. Both are `(..., n)`."""
        z, df = (points[..., None] - self.locations) / self.scales, self.df
        if math.isinf(df):
            density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        else:
            peak = poch(df / 2, 0.5) / math.sqrt(df * math.pi)
            density = peak * np.exp(-(df + 1) / 2 * np.log1p(z**2 / df))
        return np.asarray(density / self.scales @ self.weights)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """The lower and upper ends of the credible intervals that have equal tails."""
        if len(self.weights) == 1:
            margin = critical_value(self.df, level) * self.scales[:, 0]
            return self.locations[:, 0] - margin, self.locations[:, 0] + margin
        mirrored, tail = self._replace(locations=-self.locations), (1 - level) / 2
        return self._lower_quantile(tail), -mirrored._lower_quantile(tail)

    def _lower_quantile(self, tail: float) -> Floats:
        """A quantile of a mixture of normals, which lies among those of its components."""

        def cdf(points: Floats) -> Floats:
            return np.asarray(ndtr((points[:, None] - self.locations) / self.scales) @ self.weights)

        quantiles = self.locations + self.scales * ndtri(tail)
        low, high = quantiles.min(axis=1), quantiles.max(axis=1)
        found = find_quantile(cdf, self.pdf, tail, low, high, start=quantiles @ self.weights)
        return np.where(low == high, low, found)  # A quantity that is certain has no density.

    def _standard_cdf(self, z: Floats) -> Floats:
        return np.asarray(ndtr(z) if math.isinf(self.df) else stdtr(self.df, z))


class Quadrature(NamedTuple):
    """A density on the line, at runs of evenly spaced nodes. Every array is `(n_nodes,)`."""

    nodes: Floats
    steps: Floats
    """The spacing of the run that each node is in."""
    weights: Floats
    """The probability that each node stands for."""
    log_integral: float
    """The log of the density's integral, before it was scaled to 1."""

    def pdf(self, points: Floats) -> Floats:
        """The density between the nodes, by sinc interpolation."""
        kernels = np.sinc((points[..., None] - self.nodes) / self.steps)
        return np.asarray(kernels @ (self.weights / self.steps))

    def cdf(self, points: Floats) -> Floats:
        """The exact integral of `pdf`."""
        sine_integrals, _ = sici(np.pi * (points[..., None] - self.nodes) / self.steps)
        return np.asarray((0.5 + sine_integrals / np.pi) @ self.weights)

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """Random values, by inverting the distribution function on a finer grid."""
        coarse = np.arange(len(self.nodes))
        fine = np.linspace(0, coarse[-1], _DRAW_POINTS_PER_NODE * len(coarse))
        points = np.interp(fine, coarse, self.nodes)
        density = np.exp(np.interp(fine, coarse, np.log(self.weights / self.steps)))
        areas = np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(points)))
        return np.asarray(np.interp(random.random(count) * areas[-1], areas, points))


class _Mode(NamedTuple):
    location: float
    height: float
    """The log density there."""
    width: float
    """The standard deviation of the normal that has the same curvature."""


class _Run(NamedTuple):
    """An interval to fill with nodes, and their longest spacing."""

    start: float
    stop: float
    step: float


def integrate(log_density: LogDensity, low: float, high: float) -> Quadrature:
    """The quadrature of a density whose modes all lie from `low` to `high`.

    The tails may reach beyond. It raises OverflowError if float64 cannot show the density's shape.
    """
    modes, floor = _find_modes(log_density, low, high)
    node_runs, step_runs = [], []
    for run in _merged(_run_around(log_density, mode, floor) for mode in modes):
        count = 2 + int(min((run.stop - run.start) / run.step, _MOST_NODES))
        nodes, step = np.linspace(run.start, run.stop, count, retstep=True)
        node_runs.append(nodes)
        step_runs.append(np.full(count, step))
    nodes, steps = np.concatenate(node_runs), np.concatenate(step_runs)
    heights = log_density(nodes)
    peak = heights.max()
    areas = np.exp(heights - peak) * steps
    is_kept = heights >= peak - _NEGLIGIBLE
    if is_kept.sum() < _FEWEST_NODES:  # The heights are so large that rounding hides their shape.
        raise OverflowError
    total = float(areas.sum())
    return Quadrature(
        nodes=nodes[is_kept],
        steps=steps[is_kept],
        weights=areas[is_kept] / total,
        log_integral=float(peak + np.log(total)),
    )


def _find_modes(log_density: LogDensity, low: float, high: float) -> tuple[list[_Mode], float]:
    """The modes that matter, and the log density below which nothing does."""
    low, high = min(max(low, -_FARTHEST), _FARTHEST), min(max(high, -_FARTHEST), _FARTHEST)
    scan = np.arange(low - 2 * _SCAN_STEP, high + 3 * _SCAN_STEP, _SCAN_STEP)
    chunks = np.array_split(scan, len(scan) // _MOST_NODES + 1)
    heights = np.hstack([log_density(chunk) for chunk in chunks])
    peaks = scan[1:-1][(heights[1:-1] >= heights[:-2]) & (heights[1:-1] > heights[2:])]
    modes = [_resolved(log_density, peak) for peak in peaks[:_MOST_MODES].tolist()]
    if not modes:
        raise OverflowError
    floor = max(mode.height for mode in modes) - _NEGLIGIBLE
    if (low == -_FARTHEST and heights[0] > floor) or (high == _FARTHEST and heights[-1] > floor):
        raise OverflowError
    return [mode for mode in modes if mode.height >= floor], floor


def _resolved(log_density: LogDensity, location: float) -> _Mode:
    """The mode near a peak of the scan, found by zooming in until a step is within its width."""
    step = _SCAN_STEP
    while True:
        points = location + step * _ZOOM_POINTS
        heights = log_density(points)
        best = int(heights[1:-1].argmax()) + 1
        location, step = float(points[best]), step / _ZOOM
        second_difference = float(2 * heights[best] - heights[best - 1] - heights[best + 1])
        if second_difference < 1 or step < _SHORTEST_STEP:
            # The width is held between one step and 1.
            width = step / math.sqrt(min(max(step**2, second_difference), 1))
            return _Mode(location, float(heights[best]), width)


def _run_around(log_density: LogDensity, mode: _Mode, floor: float) -> _Run:
    """The run that reaches from a mode to where the log density is below `floor` on both sides."""
    points = np.clip(mode.location + mode.width * _OUTWARD, -_FARTHEST, _FARTHEST)
    is_below = ~(log_density(points.ravel()) >= floor).reshape(points.shape)
    if not is_below.any(axis=1).all():
        raise OverflowError
    start, stop = points[[0, 1], is_below.argmax(axis=1)]
    return _Run(start, stop, min(mode.width / 2, _LONGEST_STEP))


def _merged(runs: Iterable[_Run]) -> list[_Run]:
    """The runs in order, with any that overlap joined at the shorter of their steps."""
    merged: list[_Run] = []
    for run in sorted(runs):
        if merged and run.start <= merged[-1].stop:
            last = merged[-1]
            merged[-1] = _Run(last.start, max(last.stop, run.stop), min(last.step, run.step))
        else:
            merged.append(run)
    return merged
