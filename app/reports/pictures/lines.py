"""The pictures along a predictor: a fit, a simulation and predictions."""

from collections.abc import Sequence

import numpy as np

from ...analyses.fit import Fit
from ...analyses.predict import Prediction
from ...analyses.simulate import Simulation
from ...design.design import ByTerm
from ...errors import counted, listing
from ...formula.syntax import label
from ...models.bayesian import BayesianModel
from ..plots.aspect import Aspect, Choice, evenly
from ..plots.forecast import forecast
from ..plots.lines import FittedLine, Rival, fitted_line, true_line
from ..plots.section import Section
from .bands import dodged, draw_intervals, draw_means, jittered, predictor_chart
from .chart import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    VERMILION,
    Chart,
    darker,
    dots,
    number,
    percent,
    scale_over,
)

MOST_RIVALS = 6

_RIVAL_DASHES = ((7, 3), (2, 2), (8, 3, 2, 3), (12, 4), (4, 4), (8, 2, 2, 2, 2, 2))
_MOST_SEGMENTS = 500
_MOST_WRITTEN_COEFFICIENTS = 4


def fit_chart(fit: Fit, choice: Choice, lines: Sequence[ByTerm], segments: bool) -> Chart:
    line = fitted_line(fit, choice, lines)
    cut, figures, terms = line.section, line.figures, fit.model.design.terms
    aspect, trace = cut.aspect, cut.trace
    extras = [figures[0], figures[2:], *(rival.means for rival in line.rivals)]
    y = scale_over(_response_title(label(terms.response), cut), cut.response, *extras)
    chart, x = predictor_chart(terms.text, aspect, y), jittered(aspect)
    chart.notes += _fit_notes(fit, line)
    chart.scatter(x, cut.response, aspect.groups)
    if segments:
        rows = evenly(len(x), _MOST_SEGMENTS)
        ends = x[rows], cut.means[rows], cut.response[rows]
        chart.panels[0].axes.vlines(*ends, color=GREY, alpha=0.7, linewidth=0.8, zorder=0.7)
        if len(rows) < len(x):
            chart.notes.append(f"Residuals are drawn for {len(rows)} of the rows.")
    name = f"Least squares: RSS {number(fit.summary.rss)}" if lines else "Fit"
    draw_means(chart, aspect, trace, figures[0], name)
    for place, rival in enumerate(line.rivals):
        colour = BLACK if aspect.group_names else COLOURS[1 + place]
        style = {"color": colour, "linewidth": 1.6, "linestyle": (0, _RIVAL_DASHES[place])}
        draw_means(chart, aspect, trace, rival.means, _rival_name(place, rival), **style)
    draw_intervals(chart, aspect, trace, figures[2:6], fit.summary.level, is_posterior=False)
    return chart


def simulation_chart(simulation: Simulation, choice: Choice) -> Chart:
    cut, means = true_line(simulation, choice)
    scenario, aspect = simulation.scenario, cut.aspect
    shift = f", error mean {number(scenario.error_mean)}" if scenario.error_mean else ""
    drawn = f"{counted(len(cut.response), 'row')} drawn with σ = {number(simulation.sigma)}"  # noqa: RUF001
    notes = [f"{drawn}{shift} and seed {simulation.scenario.seed}.", *_adjustment_notes(aspect)]
    is_posterior = isinstance(scenario.truth, BayesianModel)
    terms = scenario.design.terms
    y = scale_over(_response_title(label(terms.response), cut), cut.response, means)
    chart = predictor_chart(f"Simulated: {terms.text}", aspect, y)
    chart.notes += notes
    chart.scatter(jittered(aspect), cut.response, aspect.groups)
    draw_means(chart, aspect, cut.trace, means, "Posterior mean" if is_posterior else "True mean")
    return chart


def prediction_chart(prediction: Prediction, choice: Choice, level: float) -> Chart:
    aspect, figures, observed, extrapolated, traced, trace = forecast(prediction, choice)
    x, shown = dodged(aspect, aspect.along.values, aspect.groups), figures[:, traced]
    terms = prediction.model.design.terms
    values = np.append(shown[2:], figures[0] if observed is None else [figures[0], observed])
    y = scale_over(label(terms.response), values)
    chart = predictor_chart(f"Predicted: {terms.text}", aspect, y)
    chart.notes.append(f"{counted(len(x), 'row')}.")
    if observed is not None:
        # Beside predictions that are dots too, only grey tells the observed values apart.
        groups, colours = (aspect.groups, COLOURS) if trace.is_curve else (None, (GREY,))
        chart.scatter(jittered(aspect), observed, groups, colours)
        key = dots(GREY if aspect.group_names else colours[0], 5.5)
        chart.key("Observed", key | {"alpha": 0.7})
    if trace.is_curve:
        draw_means(chart, aspect, trace, shown[0], "Predicted")
    else:
        chart.scatter(x, figures[0], aspect.groups, list(map(darker, COLOURS)), zorder=2.1)
        if not aspect.group_names:
            chart.key("Predicted", dots(darker(BLUE), 5.5))
        if len(traced) < len(x):
            chart.notes.append(f"Intervals are drawn for {len(traced)} of them.")
    is_posterior = isinstance(prediction.model, BayesianModel)
    draw_intervals(chart, aspect, trace, shown[2:6], level, is_posterior)
    if (outside := traced[extrapolated[traced]]).size:
        ring = dots(BLACK if aspect.group_names else VERMILION, 6, is_hollow=True)
        chart.key("Extrapolated", ring)
        chart.panels[0].axes.plot(x[outside], figures[0, outside], zorder=3, **ring)
    if aspect.others:
        chart.notes.append(f"Each row has its own value of {listing(aspect.others, 4)}.")
    if prediction.score is not None and prediction.score.coverage is not None:
        share = percent(round(prediction.score.coverage, 3))
        chart.notes.append(f"{share} of the observed values lie inside the wider interval.")
    return chart


def _fit_notes(fit: Fit, line: FittedLine) -> list[str]:
    summary = fit.summary
    share = np.array(summary.r_squared, float)
    quality = "" if np.isnan(share) else f", R² = {abs(share):.3f}"
    notes = [f"{counted(summary.n, 'row')}{quality}.", *_adjustment_notes(line.section.aspect)]
    if line.weight is not None:
        notes.append(f"Prediction is for a row of the median weight, {number(line.weight)}.")
    if aliased := fit.model.aliased_names:
        notes.append(f"Aliased, and so left out: {listing(aliased, 3)}.")
    if not fit.model.solution.residual_df:
        notes.append("With as many coefficients as rows, there are no intervals.")
    elif np.isnan(line.figures[1]).any():
        notes.append("There is no interval where the robust standard error is undefined.")
    return notes


def _adjustment_notes(aspect: Aspect) -> list[str]:
    if not aspect.others:
        return []
    return [f"Adjusted for {listing(aspect.others, 4)}, held at the mean or the commonest level."]


def _response_title(name: str, cut: Section) -> str:
    return f"{name}, adjusted" if cut.aspect.others else name


def _rival_name(place: int, rival: Rival) -> str:
    if len(rival.coefficients) > _MOST_WRITTEN_COEFFICIENTS:
        return f"Line {place + 1}: RSS {number(rival.rss)}"
    return f"[{', '.join(map(number, rival.coefficients))}]: RSS {number(rival.rss)}"
