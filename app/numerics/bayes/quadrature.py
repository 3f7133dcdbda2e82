"""Integrates a smooth density on the line, however narrow its modes and however many."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import sici

from ...arrays import Floats

LogDensity = Callable[[Floats], Floats]

# Our densities are sums of terms in e^(2t), so none bends on a scale much below 1.
_SCAN_STEP = 0.05
_LONGEST_STEP = 0.15
_NEGLIGIBLE = 40
_FEWEST_NODES, _MOST_NODES = 10, 2_000
_FARTHEST = 340

_ZOOM = np.linspace(-1, 1, 17)
_OUTWARD = np.outer([-1, 1], 1.5 ** np.arange(60))


class Grid(NamedTuple):
    """Evenly spaced runs of nodes. On those the trapezoid rule converges geometrically."""

    nodes: Floats
    steps: Floats
    weights: Floats
    log_integral: float

    def cdf(self, points: Floats) -> Floats:
        """The integral of the nodes' sinc interpolant."""
        turns = np.pi * (points[..., None] - self.nodes) / self.steps
        return np.asarray((0.5 + sici(turns)[0] / np.pi) @ self.weights)

    def pdf(self, points: Floats) -> Floats:
        kernels = np.sinc((points[..., None] - self.nodes) / self.steps)
        return np.asarray(kernels @ (self.weights / self.steps))

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """By inverting the distribution function on a grid 16 times as fine."""
        coarse = np.arange(len(self.nodes))
        fine = np.linspace(0, coarse[-1], 16 * len(coarse))
        points = np.interp(fine, coarse, self.nodes)
        density = np.exp(np.interp(fine, coarse, np.log(self.weights / self.steps)))
        shares = np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(points)))
        return np.asarray(np.interp(random.random(count) * shares[-1], shares, points))


class _Mode(NamedTuple):
    place: float
    height: float
    width: float


def integrate(log_density: LogDensity, low: float, high: float) -> Grid:
    """Every mode lies from `low` to `high`. The tails may reach beyond."""
    low, high = (min(max(end, -_FARTHEST), _FARTHEST) for end in (low, high))
    scan = np.arange(low - 2 * _SCAN_STEP, high + 3 * _SCAN_STEP, _SCAN_STEP)
    heights = np.hstack(list(map(log_density, np.array_split(scan, len(scan) // _MOST_NODES + 1))))
    peaks = scan[1:-1][(heights[1:-1] >= heights[:-2]) & (heights[1:-1] > heights[2:])]
    modes = [_sharpened(log_density, place) for place in peaks.tolist()[:20]]
    if not modes:
        raise OverflowError
    floor = max(mode.height for mode in modes) - _NEGLIGIBLE
    if (low == -_FARTHEST and heights[0] > floor) or (high == _FARTHEST and heights[-1] > floor):
        raise OverflowError
    extents = (_extent(log_density, mode, floor) for mode in modes if mode.height >= floor)
    runs: list[tuple[float, float, float]] = []
    for start, stop, step in sorted(extents):
        if runs and start <= runs[-1][1]:
            earlier = runs.pop()
            start, stop, step = earlier[0], max(earlier[1], stop), min(earlier[2], step)
        runs.append((start, stop, step))
    parts = [
        np.linspace(start, stop, 2 + int(min((stop - start) / step, _MOST_NODES)), retstep=True)
        for start, stop, step in runs
    ]
    nodes = np.concatenate([run for run, _ in parts])
    steps = np.concatenate([np.full(len(run), step) for run, step in parts])
    heights = log_density(nodes)
    top = heights.max()
    masses = np.exp(heights - top) * steps
    kept = heights >= top - _NEGLIGIBLE
    if kept.sum() < _FEWEST_NODES:  # the heights are so large that their rounding hides the shape
        raise OverflowError
    total = float(masses.sum())
    return Grid(nodes[kept], steps[kept], masses[kept] / total, float(top + np.log(total)))


def _sharpened(log_density: LogDensity, place: float) -> _Mode:
    """Zooms in on a peak until it is resolved, and reads its width from its curvature."""
    step = _SCAN_STEP
    while True:
        points = place + step * _ZOOM
        heights = log_density(points)
        best = int(heights[1:-1].argmax()) + 1
        place, step = float(points[best]), step / 8
        bend = float(2 * heights[best] - heights[best - 1] - heights[best + 1])
        if bend < 1 or step < 1e-13:
            return _Mode(place, float(heights[best]), step / math.sqrt(min(max(step**2, bend), 1)))


def _extent(log_density: LogDensity, mode: _Mode, floor: float) -> tuple[float, float, float]:
    points = np.clip(mode.place + mode.width * _OUTWARD, -_FARTHEST, _FARTHEST)
    beyond = ~(log_density(points.ravel()) >= floor).reshape(points.shape)
    if not beyond.any(axis=1).all():
        raise OverflowError
    start, stop = points[[0, 1], beyond.argmax(axis=1)]
    return start, stop, min(mode.width / 2, _LONGEST_STEP)
