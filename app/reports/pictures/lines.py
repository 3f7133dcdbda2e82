"""The pictures along a predictor: a fit, a simulation and predictions."""

from collections.abc import Sequence

import numpy as np

from ...errors import counted, listing
from ...formula.syntax import label
from ...model.by_term import ByTerm
from ...model.fitting import Fit
from ...model.plots.aspect import Aspect, Choice, evenly
from ...model.plots.forecast import forecast
from ...model.plots.lines import FittedLine, Rival, fitted_line, true_line
from ...model.plots.section import Section
from ...model.prediction import Prediction
from ...model.simulation import Simulation
from . import bands
from .chart import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    VERMILION,
    Chart,
    Cloud,
    Dots,
    Ink,
    Key,
    Panel,
    dot_key,
    line_key,
    number,
    percent,
    strokes,
)
from .scales import axis_over

MOST_RIVALS = 6

_MEAN = Ink("", width=2)
_RESIDUAL = Ink(GREY, 0.7, 0.8)
_RIVAL_DASHES = ((7, 3), (2, 2), (8, 3, 2, 3), (12, 4), (4, 4), (8, 2, 2, 2, 2, 2))
_MOST_SEGMENTS = 500
_MOST_WRITTEN_COEFFICIENTS = 4


def fit_chart(fit: Fit, choice: Choice, lines: Sequence[ByTerm], segments: bool) -> Chart:
    line = fitted_line(fit, choice, lines)
    cut, figures, terms = line.section, line.figures, fit.model.design.terms
    aspect, trace = cut.aspect, cut.trace
    x, notes = bands.scattered(aspect), _fit_notes(fit, line)
    marks = [Cloud(x, cut.response, aspect.groups), *bands.interval_marks(aspect, trace, figures)]
    name = f"Least squares: RSS {number(fit.summary.rss)}" if lines else "Fit"
    keys = [line_key(name, _MEAN._replace(colour=BLACK))]
    if segments:
        rows = evenly(len(x), _MOST_SEGMENTS)
        residuals = strokes((x[rows], cut.means[rows]), (x[rows], cut.response[rows]), _RESIDUAL)
        marks.insert(0, residuals)
        notes += [f"Residuals are drawn for {len(rows)} of the rows."] * (len(rows) < len(x))
    for place, rival in enumerate(line.rivals):
        colour = BLACK if aspect.group_names else COLOURS[1 + place]
        ink = Ink(colour, width=1.6, dashes=_RIVAL_DASHES[place])
        marks += bands.mean_marks(aspect, trace, rival.means, ink)
        keys.append(line_key(_rival_name(place, rival), ink))
    marks += bands.mean_marks(aspect, trace, figures[0], _MEAN)
    keys += bands.interval_keys(aspect, trace, figures, fit.summary.level)
    extras = [figures[0], figures[2:], *(rival.means for rival in line.rivals)]
    y = axis_over(_response_title(label(terms.response), cut), cut.response, *extras)
    panel = Panel(bands.predictor_axis(aspect), y, marks)
    return Chart(terms.text, notes, keys, [panel], bands.group_keys(aspect))


def simulation_chart(simulation: Simulation, choice: Choice) -> Chart:
    cut, means = true_line(simulation, choice)
    scenario, aspect = simulation.scenario, cut.aspect
    shift = f", error mean {number(scenario.error_mean)}" if scenario.error_mean else ""
    drawn = f"{counted(len(cut.response), 'row')} drawn with σ = {number(simulation.sigma)}"  # noqa: RUF001
    notes = [f"{drawn}{shift} and seed {simulation.seed}.", *_adjustment_notes(aspect)]
    is_posterior = scenario.model is not None and scenario.model.posterior is not None
    key = line_key("Posterior mean" if is_posterior else "True mean", _MEAN._replace(colour=BLACK))
    marks = [
        Cloud(bands.scattered(aspect), cut.response, aspect.groups),
        *bands.mean_marks(aspect, cut.trace, means, _MEAN),
    ]
    terms = scenario.design.terms
    y = axis_over(_response_title(label(terms.response), cut), cut.response, means)
    panel = Panel(bands.predictor_axis(aspect), y, marks)
    return Chart(f"Simulated: {terms.text}", notes, [key], [panel], bands.group_keys(aspect))


def prediction_chart(prediction: Prediction, choice: Choice, level: float) -> Chart:
    aspect, figures, observed, extrapolated, traced, trace = forecast(prediction, choice)
    x, shown = bands.dodged(aspect, aspect.along.values, aspect.groups), figures[:, traced]
    marks = bands.interval_marks(aspect, trace, shown)
    keys: list[Key] = []
    notes = [f"{counted(len(x), 'row')}."]
    if observed is not None:
        # Beside predictions that are dots too, only grey tells the observed values apart.
        groups, colours = (aspect.groups, COLOURS) if trace.is_curve else (None, (GREY,))
        marks.insert(0, Cloud(bands.scattered(aspect), observed, groups, colours))
        keys.append(dot_key("Observed", Ink(GREY if aspect.group_names else colours[0], 0.7, 5.5)))
    if trace.is_curve:
        marks += bands.mean_marks(aspect, trace, shown[0], _MEAN)
        keys.append(line_key("Predicted", _MEAN._replace(colour=BLACK)))
    else:
        marks.append(Cloud(x, figures[0], aspect.groups, list(map(bands.darker, COLOURS))))
        keys += (
            [] if aspect.group_names else [dot_key("Predicted", Ink(bands.darker(BLUE), width=5.5))]
        )
        notes += [f"Intervals are drawn for {len(traced)} of them."] * (len(traced) < len(x))
    is_posterior = prediction.model.posterior is not None
    keys += bands.interval_keys(aspect, trace, shown, level, is_posterior)
    if (outside := traced[extrapolated[traced]]).size:
        ring = Ink(BLACK if aspect.group_names else VERMILION, width=6)
        marks.append(Dots(x[outside], figures[0, outside], ring, is_hollow=True))
        keys.append(dot_key("Extrapolated", ring, is_hollow=True))
    if aspect.others:
        notes.append(f"Each row has its own value of {listing(aspect.others, 4)}.")
    if prediction.score is not None and prediction.score.coverage is not None:
        share = percent(round(prediction.score.coverage, 3))
        notes.append(f"{share} of the observed values lie inside the wider interval.")
    terms = prediction.model.design.terms
    values = np.append(shown[2:], figures[0] if observed is None else [figures[0], observed])
    y = axis_over(label(terms.response), values)
    panel = Panel(bands.predictor_axis(aspect), y, marks)
    return Chart(f"Predicted: {terms.text}", notes, keys, [panel], bands.group_keys(aspect))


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
