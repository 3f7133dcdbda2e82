"""The pictures that go term by term: estimates with their intervals, and power."""

import math
from collections.abc import Sequence, Sized

import numpy as np

from ...analyses.fit import Fit
from ...analyses.power import Power
from ...arrays import Floats
from ...design.design import INTERCEPT
from ...errors import Problem, counted, unknown_name
from .chart import BLUE, COLOURS, GREY, GUIDE, Chart, Scale, dots, number, percent, scale_over

_MOST_ESTIMATES = 40
_WIDEST_LINEAR_RATIO = 30


def interval_chart(title: str, names: Sequence[str], table: Floats, key: str) -> Chart:
    """A line for each name, from the top down. `table` has rows of estimates, lows and highs."""
    chart, (_, low, high) = Chart(title), table
    axes = chart.panel(scale_over("Estimate", np.append(table, 0)), Scale.of_names("", names))
    axes.invert_yaxis()
    axes.axvline(0, **GUIDE)
    if not np.isnan(low).all():
        axes.hlines(range(len(names)), low, high, **chart.key(key, {"color": BLUE}))
    return chart


def coefficients_chart(fit: Fit, terms: Sequence[str] | None) -> Chart:
    """Unless asked otherwise, the slopes. Of very many, those with the largest t."""
    if not (names := fit.model.design.names):
        raise Problem("bad_option", "This model has no coefficients to draw. Try `plot` effects.")
    sizes = np.nan_to_num(np.abs(np.array([row.statistic for row in fit.coefficients], float)))
    usual = sorted(sorted(_slopes(names), key=lambda place: -sizes[place])[:_MOST_ESTIMATES])
    rows = [fit.coefficients[place] for place in chosen_terms(names, terms, usual, _MOST_ESTIMATES)]
    table = np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows], float).T
    aliased = set(fit.model.aliased_names)
    labels = [row.term + " (aliased)" * (row.term in aliased) for row in rows]
    key = f"{percent(fit.summary.level)} confidence interval"
    chart = interval_chart(f"Coefficients: {fit.model.design.terms.text}", labels, table, key)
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


def power_chart(power: Power, terms: Sequence[str] | None, level: float, target: float) -> Chart:
    """The curves reach past the number of rows that each term needs."""
    names = [term.term for term in power.terms]
    usual = [place for place in _slopes(names) if not math.isnan(power.curves.effects[place])]
    places = chosen_terms(names, terms, usual or [0], len(COLOURS))
    sizes = [power.n, *filter(None, (power.terms[place].n_for_power for place in places))]
    rows = np.unique(np.geomspace(power.curves.rank + 1, 1.6 * max(sizes), 240).round())
    curves = power.curves.select(places).at(rows[:, None], level).T

    x = Scale("Rows", 0, rows[-1])
    if rows[-1] > _WIDEST_LINEAR_RATIO * min(sizes):
        x = Scale("Rows (log scale)", rows[0], rows[-1], "log")
    note = f"Two-sided t-tests at {percent(1 - level)}, with rows spread as these are."
    chart = Chart("Power against the number of rows", note)
    chart.notes += selection_notes(places, names)
    axes = chart.panel(x, Scale("Power", 0, 1.02))
    axes.axhline(target, **chart.key(f"Target, {percent(target)}", GUIDE))
    now = chart.key(f"This study, {counted(power.n, 'row')}", GUIDE | {"dashes": (1, 2)})
    axes.axvline(power.n, **now)
    for group, (place, curve) in enumerate(zip(places, curves, strict=True)):
        dot, need = dots(COLOURS[group], group=group), power.terms[place].n_for_power
        axes.plot(rows, curve, color=COLOURS[group])
        if need:
            axes.plot(float(need), np.interp(need, rows, curve), **dot)
        text = f"{names[place]}: {counted(need, 'row') if need else 'never'}"
        chart.group_keys.append((text, dot | {"linestyle": "solid"}))
    return chart


def chosen_terms(
    names: Sequence[str], asked: Sequence[str] | None, usual: Sequence[int], most: int
) -> list[int]:
    if not asked:
        return list(usual[:most])
    if len(asked) > most:
        raise Problem("bad_option", f"`terms` has {len(asked)} names. This picture holds {most}.")
    for name in asked:
        if name not in names:
            raise unknown_name("term", name, names)
    return [names.index(name) for name in dict.fromkeys(asked)]


def selection_notes(shown: Sized, names: Sized) -> list[str]:
    note = f"It shows {len(shown)} of the {len(names):,} coefficients."
    return [note] if len(shown) < len(names) else []


def _slopes(names: Sequence[str]) -> range:
    """An intercept is seldom of interest, and its size would swamp the rest."""
    return range(len(names) > 1 and names[0] == INTERCEPT, len(names))
