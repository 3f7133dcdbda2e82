"""The pictures that check a fit's assumptions."""

import numpy as np

from ...errors import counted
from ...model.fitting import Fit
from ...model.plots import residuals as checks
from ...model.plots.lines import fitted_rows
from .chart import (
    BLUE,
    GUIDE,
    VERMILION,
    WHITE,
    Area,
    Chart,
    Cloud,
    Dots,
    Ink,
    Label,
    Line,
    Mark,
    Panel,
    dot_key,
    line_key,
    number,
    strokes,
)
from .scales import Axis, axis_over

_CURVE = Ink(VERMILION)
_STANDARDIZED = "Standardized residual"


def residuals_chart(fit: Fit) -> Chart:
    residuals, is_perfect = checks.residuals_of(fit), fit.model.solution.is_perfect
    x = axis_over("Fitted value", residuals.fitted)
    y = axis_over(_residual_title(fit), residuals.weighted, 0)
    marks: list[Mark] = [Cloud(residuals.fitted, residuals.weighted), _zero(x)]
    keys = []
    if not is_perfect and (trend := checks.trend(residuals)):
        marks.append(Line(*trend, _CURVE))
        keys.append(line_key("Local mean", _CURVE))
    note = "Look for a level band of even width."
    if is_perfect:
        note = "The fit is perfect: these residuals are only rounding."
    return Chart("Residuals against fitted values", [note], keys, [Panel(x, y, marks)])


def histogram_chart(fit: Fit) -> Chart:
    edges, counts, normal = checks.histogram(fit)
    marks: list[Mark] = [
        Area(edges.repeat(2)[1:-1], 0, counts.repeat(2), Ink(BLUE, 0.55)),
        strokes((edges[1:], 0), (edges[1:], counts), Ink(WHITE, width=1)),
        Line(*normal, _CURVE),
    ]
    x = Axis(_residual_title(fit), edges[0], edges[-1])
    y = Axis("Rows", 0, 1.05 * max(counts.max(), normal.y.max()))
    key = line_key(f"Normal with σ = {number(fit.summary.sigma)}", _CURVE)  # noqa: RUF001
    note = "Look for bars that follow the curve."
    return Chart("Distribution of the residuals", [note], [key], [Panel(x, y, marks)])


def qq_chart(fit: Fit) -> Chart:
    expected, found = checks.normal_quantiles(fit)
    x, y = (
        axis_over("Normal quantile", expected),
        axis_over(_STANDARDIZED, found, expected[[0, -1]]),
    )
    marks: list[Mark] = [Line([x.low, x.high], [x.low, x.high], GUIDE), Cloud(expected, found)]
    notes = ["Normal errors lie along the line.", *_unscaled_notes(fit, len(found))]
    return Chart("Normal Q-Q plot of the residuals", notes, [], [Panel(x, y, marks)])


def leverage_chart(fit: Fit) -> Chart:
    residuals = checks.noisy_residuals(fit)
    leverage, standardized = residuals.leverage, residuals.standardized
    x = Axis("Leverage", 0, 1.08 * leverage.max() or 1)
    y = axis_over(_STANDARDIZED, 1.1 * standardized, 0)
    marks: list[Mark] = [Cloud(leverage, standardized), _zero(x)]
    keys = []
    for distance, dashes in zip(checks.COOKS_CONTOURS, ((2, 2), (7, 3)), strict=True):
        at, size = checks.cooks_contour(distance, fit.summary.rank, x.high)
        if size[-1] < max(-y.low, y.high):
            ink = Ink(VERMILION, width=1.2, dashes=dashes)
            marks += [Line(at, size, ink), Line(at, -size, ink)]
            keys.append(line_key(f"Cook’s distance {distance:g}", ink))
    notes = _unscaled_notes(fit, int(np.isfinite(standardized).sum()))
    if worst := checks.most_influential(fit, residuals):
        rows, ink = list(worst), Ink(VERMILION, width=6.5)
        marks.append(Dots(leverage[rows], standardized[rows], ink))
        marks += [Label(leverage[row], standardized[row], name) for row, name in worst.items()]
        keys.append(dot_key("Most influential", ink))
        distances = (
            f"{number(residuals.cooks_distance[row], 2)} ({name})" for row, name in worst.items()
        )
        notes.insert(0, f"Greatest Cook’s distances: {', '.join(distances)}.")
    return Chart("Residuals against leverage", notes, keys, [Panel(x, y, marks)])


def _zero(x: Axis) -> Line:
    return Line([x.low, x.high], 0, GUIDE)


def _residual_title(fit: Fit) -> str:
    return "Weighted residual" if fit.model.weighted else "Residual"


def _unscaled_notes(fit: Fit, shown: int) -> list[str]:
    hidden = len(fitted_rows(fit).frame.positions) - shown
    return [f"Not shown: {counted(hidden, 'row')} of leverage 1."] if hidden else []
