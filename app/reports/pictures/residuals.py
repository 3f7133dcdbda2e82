"""The pictures that check a fit's assumptions."""

import numpy as np

from ...analyses.fit import Fit
from ...errors import counted
from ..plots import residuals as checks
from ..plots.lines import fitted_rows
from .chart import BLUE, GUIDE, VERMILION, Chart, Scale, dots, number, scale_over

_STANDARDIZED = "Standardized residual"


def residuals_chart(fit: Fit) -> Chart:
    residuals, is_perfect = checks.residuals_of(fit), fit.model.solution.is_perfect
    note = "Look for a level band of even width."
    if is_perfect:
        note = "The fit is perfect: these residuals are only rounding."
    chart = Chart("Residuals against fitted values", note)
    y = scale_over(_residual_title(fit), residuals.weighted, 0)
    axes = chart.panel(scale_over("Fitted value", residuals.fitted), y)
    chart.scatter(residuals.fitted, residuals.weighted)
    axes.axhline(0, **GUIDE)
    if not is_perfect and (trend := checks.trend(residuals)):
        axes.plot(*trend, **chart.key("Local mean", {"color": VERMILION}))
    return chart


def histogram_chart(fit: Fit) -> Chart:
    edges, counts, normal = checks.histogram(fit)
    chart = Chart("Distribution of the residuals", "Look for bars that follow the curve.")
    y = Scale("Rows", 0, 1.05 * max(counts.max(), normal.y.max()))
    axes = chart.panel(Scale(_residual_title(fit), edges[0], edges[-1]), y)
    axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.55)
    axes.vlines(edges[1:], 0, counts, color="white", linewidth=1)
    name = f"Normal with σ = {number(fit.summary.sigma)}"  # noqa: RUF001
    axes.plot(*normal, **chart.key(name, {"color": VERMILION}))
    return chart


def qq_chart(fit: Fit) -> Chart:
    expected, found = checks.normal_quantiles(fit)
    chart = Chart("Normal Q-Q plot of the residuals", "Normal errors lie along the line.")
    chart.notes += _unscaled_notes(fit, len(found))
    x = scale_over("Normal quantile", expected)
    axes = chart.panel(x, scale_over(_STANDARDIZED, found, expected[[0, -1]]))
    axes.plot([x.low, x.high], [x.low, x.high], zorder=0.7, **GUIDE)
    chart.scatter(expected, found)
    return chart


def leverage_chart(fit: Fit) -> Chart:
    residuals = checks.noisy_residuals(fit)
    leverage, standardized = residuals.leverage, residuals.standardized
    x = Scale("Leverage", 0, 1.08 * leverage.max() or 1)
    y = scale_over(_STANDARDIZED, 1.1 * standardized, 0)
    chart = Chart("Residuals against leverage")
    axes = chart.panel(x, y)
    chart.scatter(leverage, standardized)
    axes.axhline(0, **GUIDE)
    for distance, dashes in zip(checks.COOKS_CONTOURS, ((2, 2), (7, 3)), strict=True):
        at, size = checks.cooks_contour(distance, fit.summary.rank, x.high)
        if size[-1] < max(-y.low, y.high):
            style = GUIDE | {"color": VERMILION, "linewidth": 1.2, "dashes": dashes}
            axes.plot(at, size, at, -size, **chart.key(f"Cook’s distance {distance:g}", style))
    if worst := checks.most_influential(fit, residuals):
        rows, dot = list(worst), chart.key("Most influential", dots(VERMILION, 6.5))
        axes.plot(leverage[rows], standardized[rows], **dot)
        chart.labels = [(name, leverage[row], standardized[row]) for row, name in worst.items()]
        distances = (
            f"{number(residuals.cooks_distance[row], 2)} ({name})" for row, name in worst.items()
        )
        chart.notes.append(f"Greatest Cook’s distances: {', '.join(distances)}.")
    chart.notes += _unscaled_notes(fit, int(np.isfinite(standardized).sum()))
    return chart


def _residual_title(fit: Fit) -> str:
    return "Weighted residual" if fit.model.data.weighted else "Residual"


def _unscaled_notes(fit: Fit, shown: int) -> list[str]:
    hidden = len(fitted_rows(fit).frame.positions) - shown
    return [f"Not shown: {counted(hidden, 'row')} of leverage 1."] if hidden else []
