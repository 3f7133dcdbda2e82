"""The pictures that go term by term: coefficients, posterior densities and power."""

from collections.abc import Sequence

import numpy as np

from ...errors import counted
from ...model.fitting import Fit
from ...model.plots.terms import Density, densities, power_curves, shown_estimates
from ...model.posterior import Beliefs
from ...model.power import Power
from .chart import (
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    Area,
    Chart,
    Dots,
    Ink,
    Key,
    Line,
    Mark,
    Panel,
    area_key,
    dot_key,
    ends,
    line_key,
    number,
    percent,
    strokes,
)
from .scales import Axis, axis_of_names, axis_over

_LINE = Ink(BLUE)
_ESTIMATE = Ink(BLUE, width=7)
_CREDIBLE = Ink(BLUE, 0.25)
_WIDEST_LINEAR_RATIO = 30


def coefficients_chart(fit: Fit, terms: Sequence[str] | None) -> Chart:
    rows = shown_estimates(fit, terms)[::-1]  # the axis runs upwards
    table = np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows], float)
    (estimates, low, high), places = table.T, np.arange(len(rows))
    aliased = set(fit.model.aliased_names)
    y = axis_of_names("", [row.term + " (aliased)" * (row.term in aliased) for row in rows])
    marks: list[Mark] = [
        Line(0, [y.low, y.high], GUIDE),
        strokes((low, places), (high, places), _LINE),
    ]
    keys = []
    if not np.isnan(low).all():
        keys.append(line_key(f"{percent(fit.summary.level)} confidence interval", _LINE))
    for verdict, name in ((True, "Significant"), (False, "Not significant"), (None, "Not tested")):
        own = np.array([row.significant is verdict for row in rows]) & ~np.isnan(estimates)
        if own.any():
            ink = _ESTIMATE._replace(colour=GREY if verdict is None else BLUE)
            marks.append(Dots(estimates[own], places[own], ink, is_hollow=verdict is False))
            keys.append(dot_key(name, ink, is_hollow=verdict is False))
    notes = ["Each is in the units of its own term."]
    if not terms and len(rows) < len(fit.coefficients):
        intercept = fit.model.design.terms.intercept
        if len(rows) + intercept < len(fit.coefficients):
            notes.append(f"These are the {len(rows)} of {len(fit.coefficients):,} with largest t.")
        if intercept:
            notes.append(f"Not shown: (Intercept), {number(fit.coefficients[0].estimate)}.")
    panel = Panel(axis_over("Estimate", np.append(table, 0)), y, marks)
    return Chart(f"Coefficients: {fit.model.design.terms.text}", notes, keys, [panel])


def posterior_chart(beliefs: Beliefs, terms: Sequence[str] | None, level: float) -> Chart:
    found = densities(beliefs, terms, level)
    key = area_key(f"{percent(level)} credible interval", _CREDIBLE)
    notes = _selection_notes(len(found) - 1, len(beliefs.coefficients))
    title = f"Posterior: {beliefs.model.design.terms.text}"
    return Chart(title, notes, [key], list(map(_density_panel, found)))


def power_chart(power: Power, terms: Sequence[str] | None, level: float, target: float) -> Chart:
    rows, curves = power_curves(power, terms, level)
    least = min([power.n, *(term.n_for_power for term, _ in curves if term.n_for_power)])
    is_log = rows[-1] > _WIDEST_LINEAR_RATIO * least
    placed = np.log10 if is_log else np.asarray
    x = Axis("Rows", 0, rows[-1])
    if is_log:
        x = Axis("Rows (log scale)", np.log10(rows[0]), np.log10(rows[-1]), "log")
    now, y = Ink(GREY, width=1, dashes=(1, 2)), Axis("Power", 0, 1.02)
    marks: list[Mark] = [
        Line([x.low, x.high], target, GUIDE),
        Line(placed(power.n), [y.low, y.high], now),
    ]
    keys = []
    for place, (term, curve) in enumerate(curves):
        ink, need = Ink(COLOURS[place]), term.n_for_power
        dot = ink._replace(width=7)
        marks.append(Line(placed(rows), curve, ink))
        marks += [Dots(placed(need), np.interp(need, rows, curve), dot, place)] if need else []
        text = f"{term.term}: {counted(need, 'row') if need else 'never'}"
        keys.append(Key(text, [*line_key("", ink).marks, *dot_key("", dot, place).marks]))
    guides = [
        line_key(f"Target, {percent(target)}", GUIDE),
        line_key(f"This study, {counted(power.n, 'row')}", now),
    ]
    notes = [
        f"Two-sided t-tests at {percent(1 - level)}, with rows spread as these are.",
        *_selection_notes(len(curves), len(power.terms)),
    ]
    return Chart("Power against the number of rows", notes, guides, [Panel(x, y, marks)], keys)


def _density_panel(density: Density) -> Panel:
    name, (x, heights), low, high = density
    inside = np.concatenate([[low], x[(low < x) & (x < high)], [high]])
    marks: list[Mark] = [
        Area(inside, 0, np.interp(inside, x, heights), _CREDIBLE),
        Line(0, [0, 1], GUIDE),
        Line(x, heights, _LINE),
    ]
    axis = axis_over(ends(low, high), x)
    return Panel(axis, Axis("", 0, 1.05, "bare"), marks, name)


def _selection_notes(shown: int, count: int) -> list[str]:
    return [f"It shows {shown} of the {count:,} coefficients."] if shown < count else []
