"""A model seen along one predictor, which is what its picture shows.

One predictor runs along the x axis, and one factor may divide the rows into coloured groups. The
other predictors are held at typical values. Each row is moved to where the model would then put
it, and keeps its residual. These are conditional partial residuals (Breheny and Burchett's visreg).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers, spaced_indices
from ..design.blocks import design_block, mean_of, over_blocks, response_values
from ..design.design import ByTerm, Design
from ..design.frame import HeldRows, ModelFrame
from ..design.variables import is_factor_call
from ..errors import Problem, quoted, unknown_name
from ..formula.syntax import names_in
from ..tables.labels import as_categories, in_order, level_indices, sorted_levels
from ..tables.table import Column, Numbers
from .fit import Fit
from .predict import Prediction
from .simulate import Simulation

MOST_GROUPS = 8
"""A picture has this many colours."""

_STRAIGHT_STEPS, _CURVED_STEPS = 60, 300
_MOST_POSITIONS = 2_000


class ShownInput(NamedTuple):
    """An input as a picture shows it, along the x axis or as colours."""

    name: str
    values: Floats
    """Each row's value, or for a factor the index of its level."""
    levels: Sequence[str] = ()
    is_date: bool = False


class Predictors(NamedTuple):
    """The part that each predictor has in a picture."""

    x: ShownInput
    groups: Integers
    """The index of each row's group, which is 0 if there are no groups."""
    group_names: Sequence[str]
    hidden: dict[str, Column]
    """The predictors that are not shown, each as one typical row."""

    def rows_by_group(self) -> list[Integers]:
        return [np.flatnonzero(self.groups == group) for group in range(len(self.group_names) or 1)]


class Positions(NamedTuple):
    """The `m` pairs of an x and a group at which a mean is shown."""

    x: Floats
    groups: Integers
    is_curve: bool
    """Whether the means of a group are to be joined."""


class PartialResiduals(NamedTuple):
    """The `n` rows and the model's mean, with the hidden predictors at their typical values."""

    predictors: Predictors
    responses: Floats
    """`(n,)`: each row's mean plus its residual."""
    row_means: Floats
    positions: Positions
    means: Floats
    """`(m,)`: the mean at each position."""


class OtherLine(NamedTuple):
    """Coefficients that the caller sets beside the fitted ones, and their mean at each position."""

    coefficients: Floats
    means: Floats
    rss: float


class LevelMeans(NamedTuple):
    """Each row's mean with the random effects of its level of one grouping added."""

    grouping: str
    codes: Integers
    means: Floats


class PartialFit(NamedTuple):
    partial: PartialResiduals
    confidence: Floats
    """`(2, m)`: the ends of the mean's interval at each position."""
    prediction: Floats
    """`(2, m)`: the same for a new row, whose precision is `median_precision` if there is one."""
    median_precision: float | None
    rss: float | None
    """The residual sum of squares about the mean that is shown."""
    other_lines: list[OtherLine]
    level_means: LevelMeans | None
    """For a mixed model, the means of the levels of the formula's first grouping."""
    has_absorbed_effects: bool
    """If so, each row's absorbed effects have been replaced by their mean."""


def partial_fit(
    fit: Fit, predictor: str | None, group: str | None, lines: Sequence[ByTerm]
) -> PartialFit:
    model, design, rows = fit.model, fit.model.design, fit.require_rows()
    other_coefficients = [design.in_order(line, "lines") for line in lines]
    predictors = _choose_predictors(design, rows.frame, predictor, group)
    coefficients = np.nan_to_num(model.coefficients)
    responses, row_means = _adjusted_rows(design, rows, coefficients, predictors)
    has_absorbed_effects = bool(design.terms.absorbed)
    if has_absorbed_effects:
        row_means += model.mean_effect(coefficients)
        responses = row_means + np.hstack(list(over_blocks(design, rows, model.residuals)))

    positions, block, frame = _positions(design, rows.frame, predictors)
    median_precision = None
    if rows.frame.precision is not None:
        median_precision = float(np.median(rows.frame.precision))
        frame = frame._replace(precision=np.full(len(block), median_precision))
    predicted = model.predict_population(model.made_estimable(block), frame)

    rss, level_means = fit.summary.rss, None
    random_effects = model.first_random_effects(_at_typical_values(rows.frame, predictors))
    if random_effects is not None:
        grouping, codes, effects = random_effects
        rss = model.rss_at(coefficients)
        level_means = LevelMeans(grouping, codes, row_means + effects)
    return PartialFit(
        partial=PartialResiduals(
            predictors=predictors,
            responses=responses,
            row_means=row_means,
            positions=positions,
            means=predicted.mean.value,
        ),
        confidence=np.array(predicted.mean.interval(fit.summary.level)),
        prediction=np.array(predicted.observation.interval(fit.summary.level)),
        median_precision=median_precision,
        rss=rss,
        other_lines=[
            OtherLine(line, mean_of(block, line) + model.mean_effect(line), model.rss_at(line))
            for line in other_coefficients
        ],
        level_means=level_means,
        has_absorbed_effects=has_absorbed_effects,
    )


def partial_simulation(
    simulation: Simulation, predictor: str | None, group: str | None
) -> PartialResiduals:
    design, rows = simulation.scenario.design, simulation.scenario.rows
    is_drawn = ~np.isnan(simulation.mean)
    drawn = Numbers(simulation.responses[0][is_drawn], complete=True)
    frame = rows.frame._replace(columns=rows.frame.columns | {design.terms.response_column: drawn})
    predictors = _choose_predictors(design, frame, predictor, group)
    coefficients, rows = np.nan_to_num(simulation.coefficients), rows._replace(frame=frame)
    responses, row_means = _adjusted_rows(design, rows, coefficients, predictors)
    positions, block, _ = _positions(design, frame, predictors)
    mean_effect = 0.0
    if design.terms.absorbed:  # As in the picture of a fit, their mean replaces each row's effects.
        slopes_part = mean_of(design_block(design, frame, with_response=False), coefficients)
        effects = simulation.mean[is_drawn] - slopes_part
        mean_effect = float(effects.mean())
        responses, row_means = responses - effects + mean_effect, row_means + mean_effect
    return PartialResiduals(
        predictors=predictors,
        responses=responses,
        row_means=row_means,
        positions=positions,
        means=mean_of(block, coefficients) + mean_effect,
    )


def predictors_of_new_rows(
    prediction: Prediction, rows: Integers, predictor: str | None, group: str | None
) -> Predictors:
    """The predictors of some predicted rows. A grouping counts too, since it moves the mean."""
    model, table = prediction.model, prediction.table
    columns = {name: table.columns[name].take(rows) for name in model.design.inputs}
    frame = ModelFrame(columns, rows, table.locate, table.from_file)
    predictors = _choose_predictors(model.design, frame, predictor, group)
    for name in model.input_specs:
        if name in table.columns and name not in columns:
            predictors = _with_grouping(predictors, name, table.columns[name].take(rows))
    return predictors


def _with_grouping(predictors: Predictors, name: str, column: Column) -> Predictors:
    """A grouping is coloured if no predictor is and its levels are few, and is otherwise hidden."""
    categories = in_order(as_categories(column))
    codes, groups = np.unique(categories.codes, return_inverse=True)
    if len(codes) == 1:
        return predictors
    has_missing = codes[0] < 0
    if predictors.group_names or len(codes) > MOST_GROUPS or has_missing:
        return predictors._replace(hidden=predictors.hidden | {name: column})
    names = [f"{name} = {categories.labels[code]}" for code in codes.tolist()]
    return predictors._replace(groups=groups, group_names=names)


def _choose_predictors(
    design: Design, frame: ModelFrame, predictor: str | None, group: str | None
) -> Predictors:
    """Gives each input its part. `predictor` and `group` are the caller's choices, if any."""
    inputs, factors = design.inputs, _factor_inputs(design)
    for name in (predictor, group):
        if name is not None and name not in inputs:
            raise unknown_name("predictor", name, inputs)
    # By default the axis takes the first numeric input, and the chosen group only as a last resort.
    along = predictor or min(
        inputs, key=lambda name: (name == group, name in factors), default=None
    )
    if along is None:
        x = ShownInput("Row", np.arange(1.0, frame.n + 1))
    elif along in factors:
        x = _factor(design, frame, along)
    else:
        values = np.asarray(frame.columns[along][0], float)
        x = ShownInput(along, values, is_date=design.kinds[along] == "date")

    hidden_names = [name for name in inputs if name != along]
    groups, group_names = np.zeros(frame.n, np.intp), []
    for name in hidden_names:
        if name in factors and group in (None, name):
            factor = _factor(design, frame, name)
            if len(factor.levels) <= MOST_GROUPS:
                groups = factor.values.astype(np.intp)
                group_names = [f"{name} = {level}" for level in factor.levels]
                hidden_names.remove(name)
                break
    if group is not None and not group_names:
        detail = f"`group` cannot be {quoted(group)}. It takes a categorical predictor with"
        raise Problem("bad_option", f"{detail} at most {MOST_GROUPS} levels, not on the axis.")
    hidden = {name: _typical_row(frame, name, is_factor=name in factors) for name in hidden_names}
    return Predictors(x=x, groups=groups, group_names=group_names, hidden=hidden)


def _factor_inputs(design: Design) -> set[str]:
    """The inputs that are categories, or that the formula treats as such."""
    calls = filter(is_factor_call, design.terms.variables)
    categories = {name for name in design.inputs if design.kinds[name] == "category"}
    return categories.union(*map(names_in, calls))


def _factor(design: Design, frame: ModelFrame, name: str) -> ShownInput:
    """An input as a factor, with only the levels that these rows have."""
    column = as_categories(frame.columns[name])
    levels = design.column_levels.get(name) or sorted_levels(column.labels)
    codes = level_indices(column.labels, levels, frame.from_file)[column.codes]
    is_present = np.bincount(codes) > 0
    new_codes = np.cumsum(is_present, dtype=float) - 1
    return ShownInput(name, new_codes[codes], [levels[code] for code in np.flatnonzero(is_present)])


def _typical_row(frame: ModelFrame, name: str, *, is_factor: bool) -> Column:
    """A column of one row, which holds the input's mean or its commonest level."""
    column = frame.columns[name]
    if isinstance(column, Numbers) and not is_factor:
        mean = np.average(column.values, weights=frame.frequencies)
        return column._replace(values=np.array([mean]))
    codes = as_categories(column).codes
    commonest = np.bincount(codes, frame.frequencies).argmax()
    row = int((codes == commonest).argmax())
    return column.take(slice(row, row + 1))


def _adjusted_rows(
    design: Design, rows: HeldRows, coefficients: Floats, predictors: Predictors
) -> Floats:
    """`(2, n)`: the rows' responses and means, with the hidden predictors at typical values."""

    def step(block: Floats, frame: ModelFrame) -> Floats:
        responses = response_values(design, frame)
        # `mean_of` subtracts the block's last column, so here it gives minus the residuals.
        residuals = -mean_of(block, coefficients)
        if not predictors.hidden:
            return np.array([responses, responses - residuals])
        typical = _made_up_block(design, _at_typical_values(frame, predictors), predictors)
        means = mean_of(typical, coefficients)
        return np.array([means + residuals, means])

    return np.hstack(list(over_blocks(design, rows, step)))


def _positions(
    design: Design, frame: ModelFrame, predictors: Predictors
) -> tuple[Positions, Floats, ModelFrame]:
    """Where to show the mean, with the block and the frame of a row at each position."""
    x, groups = predictors.x.values, predictors.groups
    is_curve = not predictors.x.levels and bool(np.ptp(x))
    if is_curve:
        # Each group's curve takes even steps over the range of that group's rows.
        n_steps = _CURVED_STEPS if design.derived_terms else _STRAIGHT_STEPS
        by_group = predictors.rows_by_group()
        steps = np.hstack([np.linspace(x[rows].min(), x[rows].max(), n_steps) for rows in by_group])
        rows = np.repeat([rows[0] for rows in by_group], n_steps)
        grid = _at_typical_values(_inputs_at(design, frame, rows), predictors)
        grid.columns[predictors.x.name] = Numbers(steps, complete=True)
        try:
            return (
                Positions(steps, groups[rows], is_curve),
                _made_up_block(design, grid, predictors),
                grid,
            )
        except Problem as problem:
            # A formula such as sqrt(x^2 - 1) may have no value between the rows, so try theirs.
            if problem.code != "no_picture":
                raise
    order = np.lexsort((x, groups))
    is_new = (np.diff(x[order]) != 0) | (np.diff(groups[order]) != 0)
    distinct = order[np.append(True, is_new)]
    rows = distinct[spaced_indices(len(distinct), _MOST_POSITIONS)]
    grid = _at_typical_values(_inputs_at(design, frame, rows), predictors)
    return (
        Positions(x[rows], groups[rows], is_curve),
        _made_up_block(design, grid, predictors),
        grid,
    )


def _inputs_at(design: Design, frame: ModelFrame, rows: Integers) -> ModelFrame:
    columns = {name: frame.columns[name].take(rows) for name in design.inputs}
    return ModelFrame(columns, rows, frame.locate, frame.from_file)


def _at_typical_values(frame: ModelFrame, predictors: Predictors) -> ModelFrame:
    first_row = np.zeros(frame.n, np.intp)
    typical = {name: column.take(first_row) for name, column in predictors.hidden.items()}
    return frame._replace(columns=frame.columns | typical)


def _made_up_block(design: Design, frame: ModelFrame, predictors: Predictors) -> Floats:
    """The block of rows that were made up for the picture. A refusal must not blame the data."""
    try:
        return design_block(design, frame, with_response=False)
    except Problem as problem:
        if problem.code not in ("out_of_domain", "unknown_level"):
            raise
        detail = f"The formula has no value along {quoted(predictors.x.name)} with the other"
        raise Problem(
            "no_picture", f"{detail} predictors held. Choose another `predictor` or picture."
        ) from None
