"""The effects of a group's levels, in order of size."""

from collections.abc import Sequence

import numpy as np

from ...analyses.fit import Fit, level_effects
from ...errors import counted, quoted, unknown_name
from ...numerics.distributions import critical_value
from .chart import BLUE, GUIDE, Chart, Scale, Style, darker, dots, percent, scale_over
from .predictors import evenly
from .terms import chosen_terms

_MOST_NAMED = 40
_MOST_LEVELS = 200
_MOST_PANELS = 4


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
        y = scale_over("Rank", heights)
        if is_named:
            y = Scale.of_names("", [levels[one] for one in shown.tolist()])
        x = scale_over("Effect", np.r_[values, values - margins, values + margins, 0])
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
