"""The pictures that go term by term: estimates, the effects of levels, densities and power."""

import math
from collections.abc import Sequence, Sized

import numpy as np

from ...analyses.densities import Density, densities
from ...analyses.fit import Fit
from ...analyses.posterior import PosteriorSummary
from ...analyses.power import Power
from ...arrays import Floats, spaced_indices
from ...design.design import INTERCEPT
from ...errors import Problem, counted, quoted, unknown_name
from ...numerics.distributions import critical_value
from .chart import (
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    VERMILION,
    AxisRange,
    Chart,
    Style,
    darker,
    dots,
    number,
    percent,
)

_MOST_NAMES, _MOST_LEVELS = 40, 200
_MOST_EFFECT_PANELS, _MOST_DENSITIES = 4, 11
_CREDIBLE: Style = {"facecolor": (BLUE, 0.25)}
_PRIOR: Style = {"color": VERMILION, "linewidth": 1.2}
_FAINTEST_PRIOR, _TALLEST_PRIOR = 0.05, 3  # As multiples of the posterior's peak.
_POWER_STEPS = 240
_WIDEST_LINEAR_RATIO = 30  # Numbers of rows that are further apart get a log scale.


def coefficients_chart(fit: Fit, terms: Sequence[str] | None) -> Chart:
    """The estimates of `terms`, or by default those of the slopes with the largest t."""
    design, names = fit.model.design, fit.model.design.names
    if not names:
        raise Problem("bad_option", "This model has no coefficients to draw. Try `plot` effects.")
    slopes = _slopes(names)
    abs_t = np.nan_to_num(np.abs(np.array([row.statistic for row in fit.coefficients], float)))
    strongest = sorted(slopes, key=lambda index: -abs_t[index])[:_MOST_NAMES]
    indices = _chosen_terms(names, terms, sorted(strongest), _MOST_NAMES)
    rows = [fit.coefficients[index] for index in indices]
    table = np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows], float).T
    estimates, lows, highs = table
    aliased = fit.model.aliased_names
    labels = [f"{row.term} (aliased)" if row.term in aliased else row.term for row in rows]

    chart = Chart(f"Coefficients: {design.terms.text}", "Each is in the units of its own term.")
    x = AxisRange.around("Estimate", np.append(table, 0))
    axes = chart.panel(x, AxisRange.of_names("", labels))
    axes.invert_yaxis()
    axes.axvline(0, **GUIDE)
    if not np.isnan(lows).all():
        key = f"{percent(fit.summary.level)} confidence interval"
        axes.hlines(range(len(rows)), lows, highs, **chart.key(key, {"color": BLUE}))
    for verdict, name in ((True, "Significant"), (False, "Not significant"), (None, "Not tested")):
        matches = np.array([row.significant is verdict for row in rows]) & ~np.isnan(estimates)
        if matches.any():
            style = dots(GREY if verdict is None else BLUE, is_hollow=verdict is False)
            axes.plot(estimates[matches], np.flatnonzero(matches), **chart.key(name, style))
    if not terms and len(rows) < len(slopes):
        chart.notes.append(f"These are the {len(rows)} of {len(names):,} with largest t.")
    if not terms and 0 not in slopes:
        chart.notes.append(f"Not shown: (Intercept), {number(fit.coefficients[0].estimate)}.")
    return chart


def effects_chart(fit: Fit, group: str | None, terms: Sequence[str] | None) -> Chart:
    """A panel for each effect of one grouping, which by default is the formula's first."""
    all_terms = fit.model.effects_tables()
    if group is None:
        group = all_terms[0].group
    group_terms = [term for term in all_terms if term.group == group]
    if not group_terms:
        raise unknown_name("group", group, dict.fromkeys(term.group for term in all_terms))
    estimates: dict[str, Floats] = {}
    std_errors: dict[str, Floats] = {}
    for term in group_terms:
        estimates |= term.estimate
        std_errors |= term.std_error
    names, levels, level = list(estimates), group_terms[0].levels, fit.summary.level
    indices = _chosen_terms(names, terms, range(len(names)), _MOST_EFFECT_PANELS)

    note = f"{counted(len(levels), 'level')} of {quoted(group)}."
    chart = Chart(f"Effects: {fit.model.design.terms.text}", note)
    ranks, is_named = spaced_indices(len(levels), _MOST_LEVELS), len(levels) <= _MOST_NAMES
    bar: Style = {"color": (BLUE, 1 if is_named else 0.45), "linewidth": 1.5 if is_named else 1}
    for name in (names[index] for index in indices):
        codes = estimates[name].argsort(kind="stable")[ranks]
        values = estimates[name][codes]
        margins = std_errors[name][codes] * critical_value(np.inf, level)
        if is_named:
            heights, y = ranks, AxisRange.of_names("", [levels[code] for code in codes.tolist()])
        else:
            heights, y = ranks + 1, AxisRange.around("Rank", ranks + 1)
        x = AxisRange.around("Effect", np.r_[values, values - margins, values + margins, 0])
        axes = chart.panel(x, y, name)
        axes.axvline(0, **GUIDE)
        axes.hlines(heights, values - margins, values + margins, **bar)
        axes.plot(values, heights, **dots(darker(BLUE), 5.5 if is_named else 2.5))
    if any(np.isfinite(errors).any() for errors in std_errors.values()):
        chart.key(f"{percent(level)} interval, given the coefficients", bar)
    if len(ranks) < len(levels):
        chart.notes.append(f"{len(ranks)} are drawn, evenly by rank.")
    if len(indices) < len(names):
        chart.notes.append(f"It shows {len(indices)} of the {len(names)} effects.")
    return chart


def posterior_chart(summary: PosteriorSummary, terms: Sequence[str] | None, level: float) -> Chart:
    """A panel for each parameter, with its posterior density in front of any proper prior."""
    design = summary.model.design
    indices = _chosen_terms(design.names, terms, range(len(design.names)), _MOST_DENSITIES)
    chart = Chart(f"Posterior: {design.terms.text}", *_selection_notes(indices, design.names))
    chart.key(f"{percent(level)} credible interval", _CREDIBLE)
    parameters = densities(summary, indices, level)
    if any(density.prior for density in parameters):
        chart.key("Prior", _PRIOR)
    for density in parameters:
        _draw_density(chart, density)
    return chart


def _draw_density(chart: Chart, density: Density) -> None:
    """Adds a panel. Prior and posterior share one scale, so a vague prior lies along the axis."""
    x, low, high, peak = density.x, density.cred_low, density.cred_high, density.posterior.max()
    heights = density.posterior / peak
    prior_x = np.linspace(x[0] - np.ptp(x) / 2, x[-1] + np.ptp(x) / 2, 2 * len(x))
    prior_heights = density.prior(prior_x) / peak if density.prior else np.zeros(len(prior_x))

    # The interval's ends get one digit more than it takes to tell them apart.
    digits = next((count for count in range(2, 16) if number(low, count) != number(high, count)), 2)
    title = f"{number(low, digits + 1)} to {number(high, digits + 1)}"
    top = np.nanmax(np.append(prior_heights, 1)).clip(1, _TALLEST_PRIOR)
    x_range = AxisRange.around(title, x, prior_x[prior_heights > _FAINTEST_PRIOR])
    axes = chart.panel(x_range, AxisRange("", 0, 1.05 * top, kind="unlabelled"), density.name)
    inside = np.concatenate([[low], x[(low < x) & (x < high)], [high]])
    axes.fill_between(inside, np.interp(inside, x, heights), **_CREDIBLE)
    axes.axvline(0, **GUIDE)
    if density.prior:
        axes.plot(prior_x, prior_heights, **_PRIOR)
    axes.plot(x, heights, color=BLUE)


def power_chart(power: Power, terms: Sequence[str] | None, target: float) -> Chart:
    """Each term's power against the rows or groups, up to well past the number that it needs."""
    names, coefficients = [term.term for term in power.terms], power.curves.coefficients
    estimable = [index for index in _slopes(names) if not math.isnan(coefficients[index])]
    indices = _chosen_terms(names, terms, estimable or [0], len(COLOURS))
    if power.grouping is None:
        unit, title, likeness = "row", "rows", "rows spread as these are"
        needed = [power.terms[index].n_for_power for index in indices]
    else:
        unit, title, likeness = "level", f"levels of {power.grouping}", "levels like these"
        needed = [power.terms[index].groups_for_power for index in indices]
    sizes = [power.size, *filter(None, needed)]
    n = np.unique(
        np.geomspace(power.curves.untestable_size + 1, 1.6 * max(sizes), _POWER_STEPS).round()
    )
    curves = power.curves.select(indices).at(n[:, None]).T

    label = title[0].upper() + title[1:]
    x = AxisRange(label, 0, n[-1])
    if n[-1] > _WIDEST_LINEAR_RATIO * min(sizes):
        x = AxisRange(f"{label} (log scale)", n[0], n[-1], kind="log")
    test = power.curves.test
    sides = "Two-sided" if test.alternative == "two-sided" else "One-sided"
    note = f"{sides} t-tests at {percent(1 - test.level)}, with {likeness}."
    chart = Chart(f"Power against the number of {title}", note, *_selection_notes(indices, names))
    axes = chart.panel(x, AxisRange("Power", 0, 1.02))
    axes.axhline(target, **chart.key(f"Target, {percent(target)}", GUIDE))
    dotted = GUIDE | {"dashes": (1, 2)}
    axes.axvline(power.size, **chart.key(f"This study, {counted(power.size, unit)}", dotted))
    for group, (index, curve, n_needed) in enumerate(zip(indices, curves, needed, strict=True)):
        dot = dots(COLOURS[group], group=group)
        axes.plot(n, curve, color=COLOURS[group])
        if n_needed:
            axes.plot(float(n_needed), np.interp(n_needed, n, np.nan_to_num(curve)), **dot)
        text = f"{names[index]}: {counted(n_needed, unit) if n_needed else 'never'}"
        chart.group_keys.append((text, dot | {"linestyle": "solid"}))
    return chart


def _chosen_terms(
    names: Sequence[str], asked: Sequence[str] | None, default: Sequence[int], most: int
) -> list[int]:
    """The indices of the names that the caller asked for, or else the first `most` of `default`."""
    if not asked:
        return list(default[:most])
    if len(asked) > most:
        raise Problem("bad_option", f"`terms` has {len(asked)} names. This picture holds {most}.")
    for name in asked:
        if name not in names:
            raise unknown_name("term", name, names)
    return [names.index(name) for name in dict.fromkeys(asked)]


def _selection_notes(shown: Sized, names: Sized) -> list[str]:
    note = f"It shows {len(shown)} of the {len(names):,} coefficients."
    return [note] if len(shown) < len(names) else []


def _slopes(names: Sequence[str]) -> range:
    """The indices of all but an intercept, whose size would swamp the rest. A lone one is kept."""
    first = 1 if len(names) > 1 and names[0] == INTERCEPT else 0
    return range(first, len(names))
