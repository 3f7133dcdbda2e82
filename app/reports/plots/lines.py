"""The pictures along a predictor: a fit, a simulation and predictions."""

from collections.abc import Sequence

import numpy as np

from ...analyses.fit import Fit
from ...analyses.predict import Prediction, figures_of
from ...analyses.simulate import Simulation
from ...arrays import Floats, Integers
from ...design.blocks import mean_of, over_blocks
from ...design.design import ByTerm, Design
from ...design.frame import ModelFrame
from ...errors import Problem, counted, listing
from ...formula.syntax import label
from ...models.bayesian import BayesianModel
from ...models.linear import LinearModel
from ...models.model import Model
from ...numerics.solution import coordinates, departures
from ...numerics.summary import Summary
from ...tables.table import Numbers
from .bands import PredictorChart
from .chart import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    UNDER_BANDS,
    VERMILION,
    AxisRange,
    Style,
    darker,
    dots,
    evenly,
    number,
    percent,
    share_decimals,
)
from .predictors import (
    Positions,
    Predictors,
    adjusted_rows,
    choose_predictors,
    grid_along,
    held_rows,
    with_groups,
)
from .residuals import fitted_rows

LINE_DASHES = ((7, 3), (2, 2), (8, 3, 2, 3), (12, 4), (4, 4), (8, 2, 2, 2, 2, 2))
"""One for each of the other lines that a caller may set beside the fit."""

_MOST_SEGMENTS = 500
_MOST_INTERVALS = 200
_FEWEST_FOR_BANDS = 25
_MOST_LEVELS = 100
_MOST_CORNERS = 40


def fit_chart(
    fit: Fit, predictor: str | None, group: str | None, lines: Sequence[ByTerm], segments: bool
) -> PredictorChart:
    model, design, rows, summary = fit.model, fit.model.design, fitted_rows(fit), fit.summary
    others = [design.in_order(line, "lines") for line in lines]
    predictors = choose_predictors(design, rows.frame, predictor, group)
    coefficients = np.nan_to_num(model.coefficients)
    response, means = adjusted_rows(design, rows, coefficients, predictors)
    if model.solution.absorbed_rank:
        means += model.mean_effect(coefficients)
        response = means + np.hstack(list(over_blocks(design, rows, model.residuals)))
    grid, (block, new_rows) = grid_along(design, rows.frame, predictors)
    weight = None if rows.frame.precision is None else float(np.median(rows.frame.precision))
    precision = None if weight is None else np.full(len(block), weight)
    new_rows = new_rows._replace(precision=precision)
    predicted = model.predict_overall(_made_estimable(model, block), new_rows)
    figures = np.array(figures_of(predicted, summary.level))
    other_means = [mean_of(block, line) + model.mean_effect(line) for line in others]

    extras = figures[0], figures[2:], *other_means
    chart = _rows_chart("", design, predictors, _size_and_share(summary), response, *extras)
    chart.notes += _fit_notes(model, weight, figures[1])
    if segments:
        shown = evenly(len(response), _MOST_SEGMENTS)
        x = chart.jittered()[shown]
        ends = (x, means[shown]), (x, response[shown])
        chart.segments(*ends, color=GREY, alpha=0.7, linewidth=0.8, zorder=0.7)
        if len(shown) < len(response):
            chart.notes.append(f"Residuals are drawn for {len(shown)} of the rows.")
    name = "Least squares" if lines else "Fit"
    if model.n_variances:
        name = "Population"
        _draw_levels(chart, model, rows.frame, means)
    rss = _rss(model, coefficients) if model.n_variances else summary.rss
    chart.means(f"{name}: RSS {number(rss)}" if lines else name, grid, figures[0])
    for place, line in enumerate(others):
        name = f"[{', '.join(map(number, line))}]" if len(line) <= 4 else f"Line {place + 1}"
        colour = BLACK if predictors.group_names else COLOURS[1 + place]
        style = {"color": colour, "linewidth": 1.6, "linestyle": (0, LINE_DASHES[place])}
        chart.means(f"{name}: RSS {number(_rss(model, line))}", grid, other_means[place], **style)
    _draw_intervals(chart, model, grid, figures, summary.level)
    return chart


def simulation_chart(
    simulation: Simulation, predictor: str | None, group: str | None
) -> PredictorChart:
    scenario, coefficients = simulation.scenario, np.nan_to_num(simulation.coefficients)
    design, rows = scenario.design, scenario.rows
    drawn = Numbers(simulation.responses[0][~np.isnan(simulation.mean)], True)
    frame = rows.frame._replace(columns=rows.frame.columns | {design.terms.drawn_name: drawn})
    predictors = choose_predictors(design, frame, predictor, group)
    response, _ = adjusted_rows(design, rows._replace(frame=frame), coefficients, predictors)
    grid, (block, _) = grid_along(design, frame, predictors)
    means = mean_of(block, coefficients)

    note = f"{counted(len(response), 'row')} drawn with σ = {number(simulation.sigma)}"  # noqa: RUF001
    note += f", error mean {number(scenario.error_mean)}" if scenario.error_mean else ""
    note += f" and seed {scenario.seed}."
    chart = _rows_chart("Simulated: ", design, predictors, note, response, means)
    is_posterior = isinstance(scenario.truth, BayesianModel)
    chart.means("Posterior mean" if is_posterior else "True mean", grid, means)
    return chart


def prediction_chart(
    prediction: Prediction, predictor: str | None, group: str | None, level: float
) -> PredictorChart:
    model, table, terms = prediction.model, prediction.table, prediction.model.design.terms
    known = np.flatnonzero(~np.isnan(prediction.figures[0]))
    if not len(known):
        detail = "No row has a prediction, so there is nothing to draw."
        raise Problem("no_picture", f"{detail} The JSON answer's warnings say why.")
    columns = {name: table.columns[name].take(known) for name in model.design.inputs}
    frame = ModelFrame(columns, known, table.locate, table.from_file)
    predictors = choose_predictors(model.design, frame, predictor, group)
    keys = (name for name in model.input_specs if name in table.columns.keys() - columns)
    predictors = with_groups(predictors, {name: table.columns[name].take(known) for name in keys})
    shown, grid = _rows_with_intervals(predictors, model.data.weighted)
    figures = prediction.figures[:, known]
    observed = np.empty(0) if prediction.observed is None else prediction.observed[known]

    heights = np.r_[figures[2:6, shown].ravel(), figures[0], observed]
    y = AxisRange.around(prediction.response, heights).for_response(model.design)
    chart = PredictorChart(f"Predicted: {terms.text}", predictors, y)
    chart.notes.append(f"{counted(len(known), 'row')}.")
    x = chart.dodged(predictors.x.values, predictors.groups)
    if len(observed):
        # Beside predictions that are dots too, only grey tells the observed values apart.
        groups, colours = (predictors.groups, COLOURS) if grid.is_joined else (None, (GREY,))
        chart.scatter(chart.jittered(), observed, groups, colours)
        chart.key("Observed", dots(GREY if chart.group_count else colours[0], 5.5) | {"alpha": 0.7})
    if grid.is_joined:
        chart.means("Predicted", grid, figures[0, shown])
    else:
        chart.scatter(x, figures[0], predictors.groups, list(map(darker, COLOURS)), zorder=2.1)
        if not chart.group_count:
            chart.key("Predicted", dots(darker(BLUE), 5.5))
        if len(shown) < len(known):
            chart.notes.append(f"Intervals are drawn for {len(shown)} of them.")
    _draw_intervals(chart, model, grid, figures[:, shown], level)
    if (outside := shown[figures[-1, shown] > 0]).size:
        ring = dots(BLACK if chart.group_count else VERMILION, 6, is_hollow=True)
        chart.key("Extrapolated", ring)
        chart.axes.plot(x[outside], figures[0, outside], zorder=3, **ring)
    if predictors.hidden:
        chart.notes.append(f"Each row has its own value of {listing(predictors.hidden, 4)}.")
    if prediction.score is not None and prediction.score.coverage is not None:
        share = percent(round(prediction.score.coverage, share_decimals(prediction.score.coverage)))
        chart.notes.append(f"{share} of the observed values lie inside the wider interval.")
    return chart


def _rows_chart(
    prefix: str, design: Design, predictors: Predictors, note: str, response: Floats, *more: Floats
) -> PredictorChart:
    """With the adjusted rows drawn, and room on the y axis for more."""
    name = label(design.terms.response)
    if predictors.hidden:
        name += ", adjusted"
        held = listing(predictors.hidden, 4)
        note += f" Adjusted for {held}, held at the mean or the commonest level."
    y = AxisRange.around(name, response, *more).for_response(design)
    chart = PredictorChart(prefix + design.terms.text, predictors, y, note)
    chart.scatter(chart.jittered(), response, predictors.groups)
    return chart


def _draw_levels(
    chart: PredictorChart, model: LinearModel, frame: ModelFrame, means: Floats
) -> None:
    """A faint line for each level of the formula's first group, over that level's own rows."""
    predictors = chart.predictors
    group, codes, effects = model.own_effects(held_rows(model.design, frame, predictors).frame)
    x, count = chart.dodged(predictors.x.values, predictors.groups), int(codes.max()) + 1
    is_shown = np.isin(codes, evenly(count, _MOST_LEVELS))
    style: Style = {"linewidth": 0.8, "alpha": 0.45, "zorder": UNDER_BANDS}
    chart.key(f"Each {group}", style | {"color": GREY if chart.group_count else BLUE})
    for colour, rows in zip(COLOURS, predictors.members(), strict=False):
        rows = rows[is_shown[rows]]
        rows = rows[np.lexsort((x[rows], codes[rows]))]
        points = np.c_[x[rows], means[rows] + effects[rows]]
        lines = np.split(points, np.flatnonzero(np.diff(codes[rows])) + 1)
        gap = np.full((1, 2), np.nan)
        broken = [np.r_[line[evenly(len(line), _MOST_CORNERS)], gap] for line in lines]
        chart.axes.plot(*np.concatenate(broken).T, color=colour, **style)
    if count > _MOST_LEVELS:
        chart.notes.append(f"Lines are drawn for {_MOST_LEVELS} of the {count:,} levels.")


def _draw_intervals(
    chart: PredictorChart, model: Model, grid: Positions, figures: Floats, level: float
) -> None:
    is_posterior = isinstance(model, BayesianModel)
    of_mean, of_row = ("credible", "predictive") if is_posterior else ("confidence", "prediction")
    chart.intervals(f"{percent(level)} {of_mean}", grid, figures[2:4])
    chart.intervals(f"{percent(level)} {of_row}", grid, figures[4:6], is_wide=True)


def _rows_with_intervals(predictors: Predictors, is_weighted: bool) -> tuple[Integers, Positions]:
    """Of very many rows, some are chosen by rank and as many by their place on the axis."""
    x = predictors.x.values
    members = [rows[x[rows].argsort()] for rows in predictors.members()]
    # Rows lie on one curve only if nothing but the shown predictor tells them apart.
    is_joined = not (predictors.hidden or predictors.x.levels or is_weighted) and all(
        np.count_nonzero(np.diff(x[rows])) >= _FEWEST_FOR_BANDS for rows in members
    )
    most = _MOST_INTERVALS // (1 if is_joined else len(members))
    for group, rows in enumerate(members):
        if len(rows) > most:
            places = np.linspace(x[rows[0]], x[rows[-1]], most // 2)
            by_place = np.searchsorted(x[rows[:-1]], places)
            members[group] = rows[np.union1d(by_place, evenly(len(rows), most // 2))]
    shown = np.concatenate(members)
    return shown, Positions(x[shown], predictors.groups[shown], is_joined)


def _size_and_share(summary: Summary) -> str:
    rows, share = counted(summary.n, "row"), np.array(summary.r_squared, float)
    decimals = share_decimals(float(share))
    name = "marginal R²" if summary.method else "R²"
    name += "" if summary.baseline == "mean" else " about zero"
    return f"{rows}." if np.isnan(share) else f"{rows}, {name} = {abs(share):.{decimals}f}."


def _fit_notes(model: LinearModel, weight: float | None, std_errors: Floats) -> list[str]:
    notes = []
    if weight is not None:
        notes.append(f"Prediction is for a row of the median weight, {number(weight)}.")
    if aliased := model.aliased_names:
        notes.append(f"Aliased, and so left out: {listing(aliased, 3)}.")
    if not model.solution.residual_df:
        notes.append("With as many coefficients as rows, there are no intervals.")
    elif model.solution.absorbed_rank:
        notes.append("Each row's absorbed effects are replaced by their mean.")
    elif np.isnan(std_errors).any():
        notes.append("There is no interval where the robust standard error is undefined.")
    return notes


def _made_estimable(model: LinearModel, block: Floats) -> Floats:
    """An aliased column cannot be held while the columns that fix it move, so it follows them."""
    solution, block = model.solution, block.copy()
    if solution.aliased:
        whitened = coordinates(solution, block) @ solution.transform[:, :-1]
        block[:, solution.aliased] -= departures(solution, block, whitened)
    return block


def _rss(model: LinearModel, coefficients: Floats) -> float:
    """The squared length of y - X b, read from the triangle of the shifted columns."""
    combination = np.zeros(model.design.width)
    combination[model.solution.coefficient_columns], combination[-1] = -coefficients, 1
    combination[0] += model.triangle.centre @ combination
    residuals = model.triangle.r @ combination
    if not np.isfinite(rss := float(residuals @ residuals)):
        raise OverflowError
    return rss
