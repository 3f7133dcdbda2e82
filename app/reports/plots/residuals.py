"""What the residuals show: their trend, their distribution, and the rows that pull hardest."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...analyses.diagnostics import row_measures
from ...analyses.fit import Fit
from ...arrays import Floats
from ...errors import Problem
from ...numerics.triangle import Weighting
from .lines import fitted_rows

COOKS_CONTOURS = (0.5, 1.0)

_STEPS = 100
_FEWEST_FOR_TREND = 20
_BANDWIDTH = 0.1
_MOST_BINS = 80
_LABELLED_ROWS = 3


class Curve(NamedTuple):
    x: Floats
    y: Floats


class Residuals(NamedTuple):
    """One entry for each fitted row."""

    fitted: Floats
    weighted: Floats
    leverage: Floats
    standardized: Floats
    cooks_distance: Floats
    counts: Floats


class Histogram(NamedTuple):
    edges: Floats
    counts: Floats
    normal: Curve
    """The counts that the fitted normal density gives a bin."""


def residuals_of(fit: Fit) -> Residuals:
    rows = fitted_rows(fit)
    fitted, residual, leverage, standardized, _, cooks = row_measures(fit.model, rows)
    counts = np.ones(len(fitted)) if rows.frame.frequencies is None else rows.frame.frequencies
    weighted = Weighting(rows.frame.precision).whitened(residual)
    return Residuals(fitted, weighted, leverage, standardized, cooks, counts)


def noisy_residuals(fit: Fit) -> Residuals:
    """For the pictures that measure residuals against their own spread."""
    if fit.model.solution.is_perfect:
        detail = "The fit is perfect, so its residuals are only rounding and have no spread."
        raise Problem("no_picture", f"{detail} Set `plot` to fit, residuals or coefficients.")
    return residuals_of(fit)


def trend(residuals: Residuals) -> Curve | None:
    """A local linear smooth with a normal kernel, from binned sums (Fan and Marron)."""
    fitted = residuals.fitted
    low, span = fitted.min(), np.ptp(fitted)
    if len(fitted) < _FEWEST_FOR_TREND or span <= 1e-12 * abs(low):
        return None
    bins = np.rint((fitted - low) / span * _STEPS).astype(np.intp)
    counts = np.bincount(bins, residuals.counts)
    sums = np.bincount(bins, residuals.counts * residuals.weighted)
    grid = np.linspace(0, 1, _STEPS + 1)
    offsets = (grid - grid[:, None]) / _BANDWIDTH
    kernel = np.exp(-(offsets**2) / 2)
    mass, first, second = (kernel * offsets**power @ counts for power in range(3))
    second += 0.1 * mass  # a ridge, which keeps the slope finite across a gap in the rows
    smooth = (second * (kernel @ sums) - first * (kernel * offsets @ sums)) / (
        mass * second - first**2
    )
    return Curve(low + span * grid[counts > 0], smooth[counts > 0])


def histogram(fit: Fit) -> Histogram:
    residuals, sigma, n = noisy_residuals(fit), fit.summary.sigma, fit.summary.n
    assert sigma is not None
    values = residuals.weighted
    low, high = min(values.min(), -3.5 * sigma), max(values.max(), 3.5 * sigma)
    width = max(2.5 * sigma / n ** (1 / 3), (high - low) / _MOST_BINS)  # near Scott's rule
    first, last = math.floor(low / width), math.floor(high / width) + 1
    bins = np.floor(values / width).astype(np.intp) - first
    x = np.linspace(-4, 4, _STEPS + 1)
    expected = n * (width / sigma) * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)
    return Histogram(
        width * np.arange(first, last + 1.0),
        np.asarray(np.bincount(bins, residuals.counts, last - first), float),
        Curve(sigma * x, expected),
    )


def normal_quantiles(fit: Fit) -> Curve:
    """The standardized residuals in order, against the normal quantile of each one's mid-rank."""
    residuals = noisy_residuals(fit)
    known = ~np.isnan(residuals.standardized)
    values, counts = residuals.standardized[known], residuals.counts[known]
    if counts.max() > 1:
        counts = counts[values.argsort()]
    return Curve(ndtri((np.cumsum(counts) - counts / 2) / counts.sum()), np.sort(values))


def most_influential(fit: Fit, residuals: Residuals) -> dict[int, str]:
    """The rows of greatest Cook's distance, each named as its author sees it."""
    distances = np.nan_to_num(residuals.cooks_distance)
    count = min(_LABELLED_ROWS, len(distances))
    worst = np.argpartition(-distances, count - 1)[:count].tolist()
    worst.sort(key=lambda row: -distances[row])
    return {row: fitted_rows(fit).frame.place(row) for row in worst if distances[row]}


def cooks_contour(distance: float, rank: int, greatest_leverage: float) -> Curve:
    """The standardized residual that gives the distance at each leverage."""
    leverage = np.linspace(0, min(greatest_leverage, 1), _STEPS + 1)[1:]
    return Curve(leverage, np.sqrt(distance * rank * (1 - leverage) / leverage))
