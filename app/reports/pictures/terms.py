"""The pictures that go term by term: coefficients, posterior densities and power."""

from collections.abc import Sequence

import numpy as np

from ...analyses.fit import Fit
from ...analyses.posterior import PosteriorSummary
from ...analyses.power import Power
from ...arrays import Floats
from ...errors import counted
from ..plots.terms import densities, power_curves, shown_estimates
from .chart import (
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    Chart,
    Scale,
    dots,
    number,
    percent,
    scale_of_names,
    scale_over,
)

_WIDEST_LINEAR_RATIO = 30


def interval_chart(title: str, names: Sequence[str], table: Floats, key: str) -> Chart:
    """A line for each name, from the top down. `table` has rows of estimates, lows and highs."""
    chart, (_, low, high) = Chart(title), table
    axes = chart.panel(scale_over("Estimate", np.append(table, 0)), scale_of_names("", names))
    axes.invert_yaxis()
    axes.axvline(0, **GUIDE)
    if not np.isnan(low).all():
        axes.hlines(range(len(names)), low, high, **chart.key(key, {"color": BLUE}))
    return chart


def coefficients_chart(fit: Fit, terms: Sequence[str] | None) -> Chart:
    rows = shown_estimates(fit, terms)
    table = np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows], float).T
    aliased = set(fit.model.aliased_names)
    names = [row.term + " (aliased)" * (row.term in aliased) for row in rows]
    key = f"{percent(fit.summary.level)} confidence interval"
    chart = interval_chart(f"Coefficients: {fit.model.design.terms.text}", names, table, key)
    for verdict, name in ((True, "Significant"), (False, "Not significant"), (None, "Not tested")):
        own = np.array([row.significant is verdict for row in rows]) & ~np.isnan(table[0])
        if own.any():
            style = dots(GREY if verdict is None else BLUE, is_hollow=verdict is False)
            chart.panels[0].axes.plot(table[0, own], np.flatnonzero(own), **chart.key(name, style))
    notes = chart.notes = ["Each is in the units of its own term."]
    if not terms and len(rows) < len(fit.coefficients):
        intercept = fit.model.design.terms.intercept
        if len(rows) + intercept < len(fit.coefficients):
            notes.append(f"These are the {len(rows)} of {len(fit.coefficients):,} with largest t.")
        if intercept:
            notes.append(f"Not shown: (Intercept), {number(fit.coefficients[0].estimate)}.")
    return chart


def posterior_chart(beliefs: PosteriorSummary, terms: Sequence[str] | None, level: float) -> Chart:
    found = densities(beliefs, terms, level)
    notes = _selection_notes(len(found) - 1, len(beliefs.coefficients))
    chart = Chart(f"Posterior: {beliefs.model.design.terms.text}", *notes)
    shading = chart.key(f"{percent(level)} credible interval", {"facecolor": (BLUE, 0.25)})
    for name, (x, heights), low, high in found:
        axes = chart.panel(scale_over(_ends(low, high), x), Scale("", 0, 1.05, "bare"), name)
        inside = np.concatenate([[low], x[(low < x) & (x < high)], [high]])
        axes.fill_between(inside, np.interp(inside, x, heights), **shading)
        axes.axvline(0, **GUIDE)
        axes.plot(x, heights, color=BLUE)
    return chart


def power_chart(power: Power, terms: Sequence[str] | None, level: float, target: float) -> Chart:
    rows, curves = power_curves(power, terms, level)
    least = min([power.n, *(term.n_for_power for term, _ in curves if term.n_for_power)])
    x = Scale("Rows", 0, rows[-1])
    if rows[-1] > _WIDEST_LINEAR_RATIO * least:
        x = Scale("Rows (log scale)", rows[0], rows[-1], "log")
    note = f"Two-sided t-tests at {percent(1 - level)}, with rows spread as these are."
    chart = Chart("Power against the number of rows", note)
    chart.notes += _selection_notes(len(curves), len(power.terms))
    axes = chart.panel(x, Scale("Power", 0, 1.02))
    axes.axhline(target, **chart.key(f"Target, {percent(target)}", GUIDE))
    now = chart.key(f"This study, {counted(power.n, 'row')}", GUIDE | {"dashes": (1, 2)})
    axes.axvline(power.n, **now)
    for place, (term, curve) in enumerate(curves):
        dot, need = dots(COLOURS[place], group=place), term.n_for_power
        axes.plot(rows, curve, color=COLOURS[place])
        if need:
            axes.plot(float(need), np.interp(need, rows, curve), **dot)
        text = f"{term.term}: {counted(need, 'row') if need else 'never'}"
        chart.group_keys.append((text, dot | {"linestyle": "solid"}))
    return chart


def _ends(low: float, high: float) -> str:
    """With enough digits to tell them apart."""
    digits = next((count for count in range(2, 16) if number(low, count) != number(high, count)), 2)
    return f"{number(low, digits + 1)} to {number(high, digits + 1)}"


def _selection_notes(shown: int, count: int) -> list[str]:
    return [f"It shows {shown} of the {count:,} coefficients."] if shown < count else []
