"""The pictures along a predictor: a fit, a simulation, predictions and means."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...analyses.fit import Fit
from ...analyses.means import Difference, Mean, Means
from ...analyses.partial import (
    MOST_GROUPS,
    LevelMeans,
    PartialFit,
    PartialResiduals,
    Positions,
    Predictors,
    ShownInput,
    partial_fit,
    partial_simulation,
    predictors_of_new_rows,
)
from ...analyses.predict import Prediction
from ...analyses.simulate import Simulation
from ...arrays import Floats, Integers, spaced_indices
from ...design.design import ByTerm, Design
from ...errors import Problem, counted, listing
from ...formula.syntax import label
from ...numerics.summary import Summary
from ...tables.labels import sorted_levels, spell
from ...tables.table import Numbers
from .chart import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    GUIDE,
    OVER_LINES,
    UNDER_BANDS,
    UNDER_POINTS,
    VERMILION,
    AxisRange,
    Chart,
    Style,
    darker,
    dots,
    number,
    percent,
    share_decimals,
)

LINE_DASHES = ((7, 3), (2, 2), (8, 3, 2, 3), (12, 4), (4, 4), (8, 2, 2, 2, 2, 2))
"""The dashes of each of the other lines that a caller may set beside the fit."""

_LEVEL_WIDTH = 0.7  # A level's marks take this share of the distance to the next level.
_SECOND = 1 / 86_400  # In days.

# Beyond these counts, marks would only hide each other and swell the file.
_MOST_SEGMENTS, _MOST_INTERVALS, _MOST_THICK_BARS = 500, 200, 40
_MOST_LEVEL_LINES, _MOST_VERTICES, _MOST_NAMED_MEANS = 100, 40, 100
# With fewer values of x than these, intervals are drawn as bars and not joined into a band.
_FEWEST_ROWS_FOR_BAND, _FEWEST_MEANS_FOR_BAND = 25, 12


class PredictorChart(Chart):
    """A chart of one panel, with a predictor along its x axis and a colour for each group."""

    def __init__(self, title: str, predictors: Predictors, y: AxisRange, *notes: str) -> None:
        super().__init__(title, *notes)
        self.predictors, self.n_groups = predictors, len(predictors.group_names)
        self.key_colour = GREY if self.n_groups else BLUE
        """The legend's colour for a mark that every group has."""
        self.axes = self.panel(_x_range(predictors.x), y)
        for group, name in enumerate(predictors.group_names):
            self.group_keys.append((name, dots(COLOURS[group], group=group)))

    def dodged(self, x: Floats, groups: Integers) -> Floats:
        """The x values, shifted so that at each level of a factor the groups stand side by side."""
        if not (self.predictors.x.levels and self.n_groups):
            return x
        return x + _LEVEL_WIDTH * ((groups + 0.5) / self.n_groups - 0.5)

    def jittered(self) -> Floats:
        """The x of each row's point. A level's rows are spread out, the same way each time."""
        x = self.dodged(self.predictors.x.values, self.predictors.groups)
        if not self.predictors.x.levels:
            return x
        offsets = np.random.default_rng(0).random(len(x)) - 0.5
        return x + offsets * 0.6 * _LEVEL_WIDTH / (self.n_groups or 1)

    def means(self, name: str, positions: Positions, means: Floats, **style: Any) -> None:
        """Draws a curve, or a dash at each level, in each group's colour unless one is given."""
        line = self.key(name, {"color": BLACK, "linewidth": 2, "zorder": OVER_LINES} | style)
        n_slots = (len(self.predictors.x.levels) or 4) * (self.n_groups or 1)
        half_dash = 0.4 * _LEVEL_WIDTH * np.ptp(self.axes.get_xlim()) / n_slots
        for group, x, y in self.by_group(positions, means):
            if self.n_groups and "color" not in style:
                line = line | {"color": darker(COLOURS[group])}
            if positions.is_curve:
                self.axes.plot(x, y, **line)
            else:
                self.segments((x - half_dash, x + half_dash), (y, y), line)

    def intervals(
        self, name: str, positions: Positions, ends: Floats, *, is_wide: bool = False
    ) -> None:
        """Draws the `(2, m)` ends as bands or bars. Wide ones, as for a new row, are fainter."""
        if np.isnan(ends).all():
            return
        if positions.is_curve:
            self._bands(f"{name} band", positions, ends, is_wide=is_wide)
        else:
            self._bars(f"{name} interval", positions, ends, is_wide=is_wide)

    def segments(self, x: tuple[Floats, Floats], y: tuple[Floats, Floats], style: Style) -> None:
        """Joins starts to ends as one broken line. `vlines` would add an SVG element for each."""
        gaps = np.full(len(x[0]), np.nan)
        self.axes.plot(np.c_[*x, gaps].ravel(), np.c_[*y, gaps].ravel(), **style)

    def by_group(self, positions: Positions, y: Floats) -> Iterator[tuple[int, Floats, Floats]]:
        """Each group, with its dodged x values and its share of `y`, which is `(..., m)`."""
        x = self.dodged(positions.x, positions.groups)
        for group in np.unique(positions.groups).tolist():
            in_group = positions.groups == group
            yield group, x[in_group], y[..., in_group]

    def _bands(self, name: str, positions: Positions, ends: Floats, *, is_wide: bool) -> None:
        is_filled = not (is_wide and self.n_groups)  # Several wide fills would blend into mud.
        alpha = 0.08 if is_wide else 0.27
        edge: Style = {"linewidth": 0.8, "linestyle": (0, (4, 3))}
        key = self.key(name, {"facecolor": (self.key_colour, alpha) if is_filled else "none"})
        if is_wide:
            key.update(edge, edgecolor=darker(self.key_colour))
        for group, x, (low, high) in self.by_group(positions, ends):
            if is_filled:
                self.axes.fill_between(x, low, high, facecolor=(COLOURS[group], alpha))
            if is_wide:
                self.axes.plot(x, low, x, high, color=(darker(COLOURS[group]), 0.8), **edge)

    def _bars(self, name: str, positions: Positions, ends: Floats, *, is_wide: bool) -> None:
        thick, thin = (8, 1.2) if len(positions.x) <= _MOST_THICK_BARS else (3.5, 0.5)
        alpha, width = (0.8, thin) if is_wide else (0.4, thick)
        upright = {"marker": "|", "markersize": 10, "markeredgewidth": width, "linestyle": "none"}
        self.key(name, {"color": darker(self.key_colour), "alpha": alpha} | upright)
        for group, x, (low, high) in self.by_group(positions, ends):
            bar = {"color": darker(COLOURS[group]), "alpha": alpha, "linewidth": width}
            self.segments((x, x), (low, high), bar)


def _x_range(x: ShownInput) -> AxisRange:
    if x.levels:
        return AxisRange.of_names(x.name, x.levels)
    if not x.is_date:
        return AxisRange.around(x.name, x.values)
    margin = 2 * _SECOND if np.ptp(x.values) else 1  # No tick is finer than a second.
    ends = [x.values.min() - margin, x.values.max() + margin]
    return AxisRange.around(x.name, ends)._replace(kind="date")


def _interval_names(level: float, *, is_bayesian: bool) -> tuple[str, str]:
    """What to call the interval of a mean, and that of a new row."""
    if is_bayesian:
        return f"{percent(level)} credible", f"{percent(level)} predictive"
    return f"{percent(level)} confidence", f"{percent(level)} prediction"


def fit_chart(
    fit: Fit, predictor: str | None, group: str | None, lines: Sequence[ByTerm], segments: bool
) -> PredictorChart:
    result = partial_fit(fit, predictor, group, lines)
    partial, positions = result.partial, result.partial.positions
    extras = result.confidence, result.prediction, *(line.means for line in result.other_lines)
    chart = _rows_chart("", fit.model.design, partial, _size_and_r_squared(fit.summary), *extras)
    chart.notes += _fit_notes(fit, result)
    if segments:
        _draw_residuals(chart, partial)
    name = "Fit"
    if result.level_means is not None:
        name = "Population"
        _draw_levels(chart, result.level_means)
    chart.means(f"{name}: RSS {number(result.rss)}" if lines else name, positions, partial.means)
    for index, line in enumerate(result.other_lines):
        name = f"[{', '.join(map(number, line.coefficients))}]"
        if len(line.coefficients) > 4:
            name = f"Line {index + 1}"
        colour = BLACK if chart.n_groups else COLOURS[1 + index]
        style = {"color": colour, "linewidth": 1.6, "linestyle": (0, LINE_DASHES[index])}
        chart.means(f"{name}: RSS {number(line.rss)}", positions, line.means, **style)
    mean_name, row_name = _interval_names(fit.summary.level, is_bayesian=False)
    chart.intervals(mean_name, positions, result.confidence)
    chart.intervals(row_name, positions, result.prediction, is_wide=True)
    return chart


def _size_and_r_squared(summary: Summary) -> str:
    rows, r_squared = counted(summary.n, "row"), summary.r_squared
    if r_squared is None or math.isnan(r_squared):
        return f"{rows}."
    name = "marginal R²" if summary.method else "R²"
    if summary.baseline != "mean":
        name += " about zero"
    return f"{rows}, {name} = {r_squared:z.{share_decimals(r_squared)}f}."


def _fit_notes(fit: Fit, result: PartialFit) -> list[str]:
    notes = []
    if result.median_precision is not None:
        weight = number(result.median_precision)
        notes.append(f"Prediction is for a row of the median weight, {weight}.")
    if fit.model.aliased_names:
        notes.append(f"Aliased, and so left out: {listing(fit.model.aliased_names, 3)}.")
    if fit.summary.df_residual == 0:
        notes.append("With as many coefficients as rows, there are no intervals.")
    elif result.has_absorbed_effects:
        notes.append("Each row's absorbed effects are replaced by their mean.")
    elif np.isnan(result.confidence).any():
        notes.append("There is no interval where the robust standard error is undefined.")
    return notes


def _draw_residuals(chart: PredictorChart, partial: PartialResiduals) -> None:
    shown = spaced_indices(len(partial.responses), _MOST_SEGMENTS)
    x = chart.jittered()[shown]
    style = {"color": GREY, "alpha": 0.7, "linewidth": 0.8, "zorder": UNDER_POINTS}
    chart.segments((x, x), (partial.row_means[shown], partial.responses[shown]), style)
    if len(shown) < len(partial.responses):
        chart.notes.append(f"Residuals are drawn for {len(shown)} of the rows.")


def _draw_levels(chart: PredictorChart, levels: LevelMeans) -> None:
    """Draws a faint line for each level of a random effect, over the range of the level's rows."""
    predictors, codes = chart.predictors, levels.codes
    x, n_levels = chart.dodged(predictors.x.values, predictors.groups), int(codes.max()) + 1
    is_shown = np.isin(codes, spaced_indices(n_levels, _MOST_LEVEL_LINES))
    style: Style = {"linewidth": 0.8, "alpha": 0.45, "zorder": UNDER_BANDS}
    chart.key(f"Each {levels.grouping}", style | {"color": chart.key_colour})
    gap = np.full((1, 2), np.nan)
    for colour, rows in zip(COLOURS, predictors.rows_by_group(), strict=False):
        rows = rows[is_shown[rows]]
        rows = rows[np.lexsort((x[rows], codes[rows]))]
        level_starts = np.flatnonzero(np.diff(codes[rows])) + 1
        lines = np.split(np.c_[x[rows], levels.means[rows]], level_starts)
        pieces = [np.r_[line[spaced_indices(len(line), _MOST_VERTICES)], gap] for line in lines]
        chart.axes.plot(*np.concatenate(pieces).T, color=colour, **style)
    if n_levels > _MOST_LEVEL_LINES:
        chart.notes.append(f"Lines are drawn for {_MOST_LEVEL_LINES} of the {n_levels:,} levels.")


def simulation_chart(
    simulation: Simulation, predictor: str | None, group: str | None
) -> PredictorChart:
    scenario, partial = simulation.scenario, partial_simulation(simulation, predictor, group)
    rows = counted(len(partial.responses), "row")
    note = f"{rows} drawn with σ = {number(simulation.sigma)}"
    if scenario.options.error_mean:
        note += f", error mean {number(scenario.options.error_mean)}"
    note += f" and seed {scenario.seed}."
    chart = _rows_chart("Simulated: ", scenario.design, partial, note)
    name = "Posterior mean" if simulation.is_from_posterior else "True mean"
    chart.means(name, partial.positions, partial.means)
    return chart


def _rows_chart(
    prefix: str, design: Design, partial: PartialResiduals, note: str, *extras: Floats
) -> PredictorChart:
    """A chart of the rows' points, with room on its y axis for the means and any extras."""
    predictors, name = partial.predictors, label(design.terms.response)
    if predictors.hidden:
        name += ", adjusted"
        hidden = listing(predictors.hidden, 4)
        note += f" Adjusted for {hidden}, held at the mean or the commonest level."
    y = AxisRange.around(name, partial.responses, partial.means, *extras).for_response(design)
    chart = PredictorChart(prefix + design.terms.text, predictors, y, note)
    chart.scatter(chart.jittered(), partial.responses, predictors.groups)
    return chart


def prediction_chart(
    prediction: Prediction, predictor: str | None, group: str | None, level: float
) -> PredictorChart:
    model, design = prediction.model, prediction.model.design
    figures = prediction.figures
    rows = np.flatnonzero(~np.isnan(figures.fit))
    if not len(rows):
        raise _nothing_to_draw("No row has a prediction")
    predictors = predictors_of_new_rows(prediction, rows, predictor, group)
    shown, positions = _rows_with_intervals(predictors, is_weighted=model.data.weighted)
    predicted, is_extrapolated = figures.fit[rows], prediction.extrapolated[rows] > 0
    mean_ends = np.array([figures.conf_low[rows[shown]], figures.conf_high[rows[shown]]])
    row_ends = np.array([figures.pred_low[rows[shown]], figures.pred_high[rows[shown]]])
    observed = np.empty(0) if prediction.observed is None else prediction.observed[rows]

    heights = np.concatenate([mean_ends, row_ends, predicted, observed], axis=None)
    y = AxisRange.around(prediction.response, heights).for_response(design)
    chart = PredictorChart(f"Predicted: {design.terms.text}", predictors, y)
    chart.notes.append(f"{counted(len(rows), 'row')}.")
    x = chart.dodged(predictors.x.values, predictors.groups)
    if len(observed) and positions.is_curve:
        chart.scatter(chart.jittered(), observed, predictors.groups)
        chart.key("Observed", dots(chart.key_colour, 5.5) | {"alpha": 0.7})
    elif len(observed):  # The predictions are dots too, so only grey sets the observed apart.
        chart.scatter(chart.jittered(), observed, colours=[GREY])
        chart.key("Observed", dots(GREY, 5.5) | {"alpha": 0.7})
    if positions.is_curve:
        chart.means("Predicted", positions, predicted[shown])
    else:
        chart.scatter(x, predicted, predictors.groups, list(map(darker, COLOURS)), OVER_LINES)
        if not chart.n_groups:
            chart.key("Predicted", dots(darker(BLUE), 5.5))
        if len(shown) < len(rows):
            chart.notes.append(f"Intervals are drawn for {len(shown)} of them.")
    mean_name, row_name = _interval_names(level, is_bayesian=model.is_bayesian)
    chart.intervals(mean_name, positions, mean_ends)
    chart.intervals(row_name, positions, row_ends, is_wide=True)
    outside = shown[is_extrapolated[shown]]
    if len(outside):
        ring = dots(BLACK if chart.n_groups else VERMILION, 6, is_hollow=True)
        chart.key("Extrapolated", ring)
        chart.axes.plot(x[outside], predicted[outside], zorder=OVER_LINES + 1, **ring)
    if predictors.hidden:
        chart.notes.append(f"Each row has its own value of {listing(predictors.hidden, 4)}.")
    coverage = None if prediction.score is None else prediction.score.coverage
    if coverage is not None:
        share = percent(round(coverage, share_decimals(coverage)))
        chart.notes.append(f"{share} of the observed values lie inside the wider interval.")
    return chart


def _rows_with_intervals(
    predictors: Predictors, *, is_weighted: bool
) -> tuple[Integers, Positions]:
    """The rows whose intervals are drawn, and their positions.

    Of very many rows, half of those chosen are evenly spaced by rank, and half along the axis.
    """
    x = predictors.x.values
    by_group = [rows[x[rows].argsort()] for rows in predictors.rows_by_group()]
    # Rows lie on one curve only if nothing but the shown predictor tells them apart.
    is_curve = not (predictors.hidden or predictors.x.levels or is_weighted) and all(
        np.count_nonzero(np.diff(x[rows])) >= _FEWEST_ROWS_FOR_BAND for rows in by_group
    )
    most = _MOST_INTERVALS if is_curve else _MOST_INTERVALS // len(by_group)
    for group, rows in enumerate(by_group):
        if len(rows) > most:
            steps = np.linspace(x[rows[0]], x[rows[-1]], most // 2)
            along_axis = np.searchsorted(x[rows[:-1]], steps)
            by_group[group] = rows[np.union1d(along_axis, spaced_indices(len(rows), most // 2))]
    shown = np.concatenate(by_group)
    return shown, Positions(x[shown], predictors.groups[shown], is_curve)


def means_chart(result: Means) -> PredictorChart:
    """Means or slopes with their intervals, joined as in an interaction plot.

    If they are all null, their differences from a reference are drawn, as in an event study.
    """
    question, design = result.question, result.model.design
    if result.response is None or result.model.single_fit is None:
        raise Problem("no_picture", "A picture shows the means of one fit. Ask for text or CSV.")
    figures, predictors = _figures(result.means), _predictors_of_means(result)
    noun = result.estimand.capitalize().removesuffix("s")
    title = f"{result.response} per {question.slope}" if question.slope else result.response
    shows_differences = question.compare == "reference" and np.isnan(figures[0]).all()
    if shows_differences and result.comparisons:
        figures = _with_references(_figures(result.comparisons), len(result.means))
        predictors = predictors._replace(x=_with_reference_in_order(predictors.x))
        reference = ", ".join(spell(result.means[0].at[name]) for name in question.of_names)
        noun, title = "Difference", f"{title}, less that at {reference}"
    estimates, ends = figures[0], figures[1:]
    if np.isnan(estimates).all():
        raise _nothing_to_draw("The fit estimates none of these means")
    y, is_about_zero = AxisRange.around(title, figures), question.slope or shows_differences
    y = y if is_about_zero else y.for_response(design)
    chart = PredictorChart(f"{noun}s: {design.terms.text}", predictors, y)

    x = predictors.x.values
    is_curve = not predictors.x.levels and len(np.unique(x)) >= _FEWEST_MEANS_FOR_BAND
    order = x.argsort(kind="stable")
    positions = Positions(x[order], predictors.groups[order], is_curve)
    mean_name, _ = _interval_names(question.level, is_bayesian=result.model.is_bayesian)
    chart.intervals(mean_name, positions, ends[:, order])
    if is_about_zero:
        chart.axes.axhline(0, **GUIDE)
    for group, x, heights in chart.by_group(positions, estimates[order]):
        colour = darker(COLOURS[group])
        style: Style = {"color": colour} if is_curve else dots(colour, group=group)
        style |= {"linestyle": "-", "linewidth": 1.4}
        chart.axes.plot(x, heights, **style)
    if not chart.n_groups:
        chart.key(noun, dots(darker(BLUE)))

    averaged = result.grid.averaged
    fixed = [name for name in result.grid.held if name not in averaged]
    if averaged:
        chart.notes.append(f"Averaged over {listing(averaged, 4)}.")
    if fixed:
        chart.notes.append(f"With {listing(fixed, 4)} held.")
    if np.isnan(estimates).any():
        chart.notes.append("What the fit cannot estimate is left out.")
    if shows_differences and question.adjustment != "none":
        chart.notes.append("The intervals hold for all the differences at once.")
    elif result.comparisons and not shows_differences:
        chart.notes.append(f"{noun}s may differ though their intervals overlap.")
    return chart


def _figures(rows: Sequence[Mean | Difference]) -> Floats:
    """`(3, n_rows)`: the estimates, and the two ends of their intervals."""
    return np.array([(row.estimate, row.conf_low, row.conf_high) for row in rows], float).T


def _with_references(differences: Floats, n_means: int) -> Floats:
    """The differences' figures, with a zero for the reference that starts each run of means."""
    by_run = differences.reshape(3, n_means - differences.shape[1], -1)
    references = np.full((*by_run.shape[:2], 1), np.nan)
    references[0, ~np.isnan(by_run[0]).all(axis=1)] = 0
    return np.concatenate([references, by_run], axis=2).reshape(3, -1)


def _with_reference_in_order(x: ShownInput) -> ShownInput:
    """A reference is the first level. If the others are sorted, it goes back among them."""
    if not x.levels or tuple(x.levels[1:]) != sorted_levels(x.levels[1:]):
        return x
    levels = sorted_levels(x.levels)
    positions = np.array([levels.index(level) for level in x.levels], float)
    return x._replace(values=positions[x.values.astype(np.intp)], levels=levels)


def _predictors_of_means(result: Means) -> Predictors:
    """The grid's last predictor goes along the x axis, and the rest give the colours.

    If the rest have too many combinations for that, they all go along the axis together.
    """
    axes = result.grid.axes
    if not axes:
        x = ShownInput("", np.zeros(1), ["All rows"])
        return Predictors(x=x, groups=np.zeros(1, np.intp), group_names=(), hidden={})
    coloured, along = list(axes)[:-1], list(axes)[-1:]
    if math.prod(len(axes[name].values) for name in coloured) > MOST_GROUPS:
        coloured, along = [], list(axes)
    n_along = math.prod(len(axes[name].values) for name in along)
    groups, indices = np.divmod(np.arange(len(result.means)), n_along)
    column = axes[along[0]].column
    if len(along) == 1 and isinstance(column, Numbers):
        x = ShownInput(along[0], column.values[indices], is_date=column.kind == "date")
    elif n_along <= _MOST_NAMED_MEANS:
        names = [", ".join(spell(row.at[name]) for name in along) for row in result.means[:n_along]]
        x = ShownInput(", ".join(along), indices.astype(float), names)
    else:
        detail = f"A picture names at most {_MOST_NAMED_MEANS} means along its axis"
        raise Problem("no_picture", f"{detail}, not {n_along:,}. Choose some with `at`.")
    group_names = []
    if coloured:
        for row in result.means[::n_along]:
            group_names.append(", ".join(f"{name} = {spell(row.at[name])}" for name in coloured))
    return Predictors(x=x, groups=groups, group_names=group_names, hidden={})


def _nothing_to_draw(reason: str) -> Problem:
    advice = "The JSON answer's warnings say why."
    return Problem("no_picture", f"{reason}, so there is nothing to draw. {advice}")
