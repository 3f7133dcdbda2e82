"""The pictures that check a fit's assumptions."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...analyses.diagnostics import row_measures
from ...analyses.fit import Fit
from ...arrays import Floats
from ...design.instruments import refuse_instruments
from ...errors import Problem, counted
from ...numerics.diagnostics import MEASURES
from ...numerics.triangle import Weighting
from .chart import (
    BLUE,
    GUIDE,
    UNDER_POINTS,
    VERMILION,
    AxisRange,
    Chart,
    dots,
    number,
)

_STANDARDIZED = "Standardized residual"
_STEPS = 100
_FEWEST_FOR_TREND = 20
_BANDWIDTH = 0.1  # The sd of the kernel, as a share of the range of the fitted values.
_RIDGE = 0.1  # This keeps the local slope finite across a gap in the rows.
_MOST_BINS = 80
_NAMED_ROWS = 3


class Residuals(NamedTuple):
    """The measures of the fitted rows, each `(n,)`."""

    fitted: Floats
    weighted: Floats
    """The residual times the square root of the row's precision."""
    leverage: Floats
    standardized: Floats
    cooks_distance: Floats
    frequencies: Floats


def residuals_chart(fit: Fit) -> Chart:
    residuals, is_perfect = _residuals(fit), fit.model.noise.is_perfect
    note = "Look for a level band of even width."
    if is_perfect:
        note = "The fit is perfect: these residuals are only rounding."
    chart = Chart("Residuals against fitted values", note)
    y = AxisRange.around(_residual_title(fit), residuals.weighted, 0)
    x = AxisRange.around("Fitted value", residuals.fitted).for_response(fit.model.design)
    axes = chart.panel(x, y)
    chart.scatter(residuals.fitted, residuals.weighted)
    axes.axhline(0, **GUIDE)
    trend = None if is_perfect else _local_mean(residuals)
    if trend is not None:
        axes.plot(*trend, **chart.key("Local mean", {"color": VERMILION}))
    return chart


def histogram_chart(fit: Fit) -> Chart:
    residuals, sigma, n = _noisy_residuals(fit), fit.summary.sigma, fit.summary.n
    assert sigma is not None
    values = residuals.weighted
    low, high = min(values.min(), -3.5 * sigma), max(values.max(), 3.5 * sigma)
    width = max(2.5 * sigma / n ** (1 / 3), (high - low) / _MOST_BINS)  # This is near Scott's rule.
    edges = width * np.arange(math.floor(low / width), math.floor(high / width) + 2.0)
    counts, _ = np.histogram(
        values, len(edges) - 1, (edges[0], edges[-1]), weights=residuals.frequencies
    )
    z = np.linspace(-4, 4, _STEPS + 1)
    expected = n * (width / sigma) * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)

    chart = Chart("Distribution of the residuals", "Look for bars that follow the curve.")
    y = AxisRange("Rows", 0, 1.05 * max(counts.max(), expected.max()))
    axes = chart.panel(AxisRange(_residual_title(fit), edges[0], edges[-1]), y)
    axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.55)
    axes.vlines(edges[1:], 0, counts, color="white", linewidth=1)
    name = f"Normal with σ = {number(sigma)}"
    axes.plot(sigma * z, expected, **chart.key(name, {"color": VERMILION}))
    return chart


def qq_chart(fit: Fit) -> Chart:
    """The standardized residuals in order, against the normal quantile of each one's mid-rank."""
    residuals = _noisy_residuals(fit)
    is_defined = ~np.isnan(residuals.standardized)
    values, frequencies = residuals.standardized[is_defined], residuals.frequencies[is_defined]
    if frequencies.max() > 1:  # Otherwise their order is of no account, and `argsort` is slow.
        frequencies = frequencies[values.argsort()]
    mid_ranks = np.cumsum(frequencies) - frequencies / 2
    expected, observed = ndtri(mid_ranks / frequencies.sum()), np.sort(values)

    chart = Chart("Normal Q-Q plot of the residuals", "Normal errors lie along the line.")
    chart.notes += _left_out_notes(fit, len(observed))
    x = AxisRange.around("Normal quantile", expected)
    axes = chart.panel(x, AxisRange.around(_STANDARDIZED, observed, expected[[0, -1]]))
    axes.plot([x.low, x.high], [x.low, x.high], zorder=UNDER_POINTS, **GUIDE)
    chart.scatter(expected, observed)
    return chart


def leverage_chart(fit: Fit) -> Chart:
    refuse_instruments(fit.model.design.terms, "Cook's distance", "Draw the `residuals` instead.")
    residuals = _noisy_residuals(fit)
    leverage, standardized = residuals.leverage, residuals.standardized
    x = AxisRange("Leverage", 0, 1.08 * leverage.max() or 1)
    y = AxisRange.around(_STANDARDIZED, 1.1 * standardized, 0)
    chart = Chart("Residuals against leverage")
    axes = chart.panel(x, y)
    chart.scatter(leverage, standardized)
    axes.axhline(0, **GUIDE)
    # Cook's distance is r² h / (rank (1 - h)), for a standardized residual r and a leverage h.
    h = np.linspace(0, min(x.high, 1), _STEPS + 1)[1:]
    for distance, dashes in ((0.5, (2, 2)), (1, (7, 3))):
        contour = np.sqrt(distance * fit.summary.rank * (1 - h) / h)
        if contour[-1] < max(-y.low, y.high):
            style = GUIDE | {"color": VERMILION, "linewidth": 1.2, "dashes": dashes}
            axes.plot(h, contour, h, -contour, **chart.key(f"Cook’s distance {distance:g}", style))
    worst = _most_influential(fit, residuals)
    if worst:
        rows, dot = list(worst), chart.key("Most influential", dots(VERMILION, 6.5))
        axes.plot(leverage[rows], standardized[rows], **dot)
        chart.named_points = [
            (name, leverage[row], standardized[row]) for row, name in worst.items()
        ]
        distances = (
            f"{number(residuals.cooks_distance[row], 2)} ({name})" for row, name in worst.items()
        )
        chart.notes.append(f"Greatest Cook’s distances: {', '.join(distances)}.")
    chart.notes += _left_out_notes(fit, int(np.isfinite(standardized).sum()))
    return chart


def _residuals(fit: Fit) -> Residuals:
    rows = fit.require_rows()
    measures = dict(zip(MEASURES, row_measures(fit.model, rows), strict=True))
    frequencies = rows.frame.frequencies
    return Residuals(
        fitted=measures["fitted"],
        weighted=Weighting(rows.frame.precision).equalised(measures["residual"]),
        leverage=measures["leverage"],
        standardized=measures["standardized_residual"],
        cooks_distance=measures["cooks_distance"],
        frequencies=np.ones(rows.frame.n) if frequencies is None else frequencies,
    )


def _noisy_residuals(fit: Fit) -> Residuals:
    """The residuals, for a picture that scales them by their spread. A perfect fit is refused."""
    if fit.model.noise.is_perfect:
        detail = "The fit is perfect, so its residuals are only rounding and have no spread."
        raise Problem("no_picture", f"{detail} Set `plot` to fit, residuals or coefficients.")
    return _residuals(fit)


def _local_mean(residuals: Residuals) -> tuple[Floats, Floats] | None:
    """The x and y of a smooth of the residuals, if there are enough distinct rows for one.

    It is a local linear regression with a normal kernel, from binned sums (Fan and Marron). `s0`
    to `s2` are the kernel's sums of powers of the offsets, and `t0` and `t1` those times y.
    """
    fitted = residuals.fitted
    low, span = fitted.min(), np.ptp(fitted)
    if len(fitted) < _FEWEST_FOR_TREND or span <= 1e-12 * abs(low):
        return None
    bins = np.rint((fitted - low) / span * _STEPS).astype(np.intp)
    counts = np.bincount(bins, residuals.frequencies)
    sums = np.bincount(bins, residuals.frequencies * residuals.weighted)
    grid = np.linspace(0, 1, _STEPS + 1)
    offsets = (grid - grid[:, None]) / _BANDWIDTH
    kernel = np.exp(-(offsets**2) / 2)
    s0, s1 = kernel @ counts, (kernel * offsets) @ counts
    s2 = (kernel * offsets**2) @ counts + _RIDGE * s0
    t0, t1 = kernel @ sums, (kernel * offsets) @ sums
    smooth = (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)
    return low + span * grid[counts > 0], smooth[counts > 0]


def _most_influential(fit: Fit, residuals: Residuals) -> dict[int, str]:
    """The rows of greatest Cook's distance, each with a name such as "line 7" or "row 6"."""
    distances = np.nan_to_num(residuals.cooks_distance)
    count = min(_NAMED_ROWS, len(distances))
    worst = np.argpartition(-distances, count - 1)[:count].tolist()
    worst.sort(key=lambda row: -distances[row])
    return {row: fit.require_rows().frame.describe_row(row) for row in worst if distances[row]}


def _residual_title(fit: Fit) -> str:
    return "Weighted residual" if fit.model.data.weighted else "Residual"


def _left_out_notes(fit: Fit, n_shown: int) -> list[str]:
    n_left_out = fit.require_rows().frame.n - n_shown
    return [f"Not shown: {counted(n_left_out, 'row')} of leverage 1."] if n_left_out else []
