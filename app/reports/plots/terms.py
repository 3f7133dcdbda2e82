"""The pictures that go term by term: estimates, the effects of a group's levels, and power."""

import math
from collections.abc import Sequence, Sized

import numpy as np

from ...analyses.fit import Fit, level_effects
from ...analyses.power import Power
from ...design.design import INTERCEPT
from ...errors import Problem, counted, quoted, unknown_name
from ...numerics.distributions import critical_value
from .chart import (
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    AxisRange,
    Chart,
    Style,
    darker,
    dots,
    evenly,
    number,
    percent,
)

_MOST_NAMED = 40
_MOST_LEVELS = 200
_MOST_PANELS = 4
_WIDEST_LINEAR_RATIO = 30


def coefficients_chart(fit: Fit, terms: Sequence[str] | None) -> Chart:
    """Unless asked otherwise, the slopes. Of very many, those with the largest t."""
    design, every = fit.model.design, fit.coefficients
    if not (names := design.names):
        raise Problem("bad_option", "This model has no coefficients to draw. Try `plot` effects.")
    sizes = np.nan_to_num(np.abs(np.array([row.statistic for row in every], float)))
    usual = sorted(sorted(_slopes(names), key=lambda place: -sizes[place])[:_MOST_NAMED])
    rows = [every[place] for place in chosen_terms(names, terms, usual, _MOST_NAMED)]
    table = np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows], float).T
    estimates, lows, highs = table
    labels = [row.term + " (aliased)" * (row.term in fit.model.aliased_names) for row in rows]

    chart = Chart(f"Coefficients: {design.terms.text}", "Each is in the units of its own term.")
    axes = chart.panel(
        AxisRange.around("Estimate", np.append(table, 0)), AxisRange.of_names("", labels)
    )
    axes.invert_yaxis()
    axes.axvline(0, **GUIDE)
    if not np.isnan(lows).all():
        key = f"{percent(fit.summary.level)} confidence interval"
        axes.hlines(range(len(rows)), lows, highs, **chart.key(key, {"color": BLUE}))
    for verdict, name in ((True, "Significant"), (False, "Not significant"), (None, "Not tested")):
        own = np.array([row.significant is verdict for row in rows]) & ~np.isnan(estimates)
        if own.any():
            style = dots(GREY if verdict is None else BLUE, is_hollow=verdict is False)
            axes.plot(estimates[own], np.flatnonzero(own), **chart.key(name, style))
    if not terms and len(rows) < len(_slopes(names)):
        chart.notes.append(f"These are the {len(rows)} of {len(every):,} with largest t.")
    if not terms and 0 not in _slopes(names):
        chart.notes.append(f"Not shown: (Intercept), {number(every[0].estimate)}.")
    return chart


def effects_chart(fit: Fit, group: str | None, terms: Sequence[str] | None) -> Chart:
    """A panel for each effect of one group: unless asked otherwise, the formula's first."""
    every = level_effects(fit.model)
    group = every[0].group if group is None else group
    if not (own := [one for one in every if one.group == group]):
        raise unknown_name("group", group, dict.fromkeys(one.group for one in every))
    effects = {
        name: (one.estimate[name], one.std_error[name]) for one in own for name in one.estimate
    }
    names, levels, level = list(effects), own[0].levels, fit.summary.level
    places = chosen_terms(names, terms, range(len(names)), _MOST_PANELS)

    note = f"{counted(len(levels), 'level')} of {quoted(group)}."
    chart = Chart(f"Effects: {fit.model.design.terms.text}", note)
    ranks, is_named = evenly(len(levels), _MOST_LEVELS), len(levels) <= _MOST_NAMED
    bar: Style = {"color": (BLUE, 1 if is_named else 0.45), "linewidth": 1.5 if is_named else 1}
    for place in places:
        estimates, errors = effects[names[place]]
        shown = estimates.argsort(kind="stable")[ranks]
        values, margins = estimates[shown], errors[shown] * critical_value(np.inf, level)
        heights = ranks if is_named else ranks + 1
        y = AxisRange.around("Rank", heights)
        if is_named:
            y = AxisRange.of_names("", [levels[one] for one in shown.tolist()])
        x = AxisRange.around("Effect", np.r_[values, values - margins, values + margins, 0])
        axes = chart.panel(x, y, names[place])
        axes.axvline(0, **GUIDE)
        axes.hlines(heights, values - margins, values + margins, **bar)
        axes.plot(values, heights, **dots(darker(BLUE), 5.5 if is_named else 2.5))
    if any(np.isfinite(errors).any() for _, errors in effects.values()):
        chart.key(f"{percent(level)} interval, given the coefficients", bar)
    if len(ranks) < len(levels):
        chart.notes.append(f"{len(ranks)} are drawn, evenly by rank.")
    if len(places) < len(names):
        chart.notes.append(f"It shows {len(places)} of the {len(names)} effects.")
    return chart


def power_chart(power: Power, terms: Sequence[str] | None, level: float, target: float) -> Chart:
    """The curves reach past the number of rows that each term needs."""
    names = [term.term for term in power.terms]
    usual = [place for place in _slopes(names) if not math.isnan(power.curves.effects[place])]
    places = chosen_terms(names, terms, usual or [0], len(COLOURS))
    sizes = [power.n, *filter(None, (power.terms[place].n_for_power for place in places))]
    rows = np.unique(np.geomspace(power.curves.rank + 1, 1.6 * max(sizes), 240).round())
    curves = power.curves.select(places).at(rows[:, None], level).T

    x = AxisRange("Rows", 0, rows[-1])
    if rows[-1] > _WIDEST_LINEAR_RATIO * min(sizes):
        x = AxisRange("Rows (log scale)", rows[0], rows[-1], "log")
    note = f"Two-sided t-tests at {percent(1 - level)}, with rows spread as these are."
    chart = Chart("Power against the number of rows", note)
    chart.notes += selection_notes(places, names)
    axes = chart.panel(x, AxisRange("Power", 0, 1.02))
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
