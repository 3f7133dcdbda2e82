"""Inverse prediction: the value of one predictor at which a model's mean meets a reading.

The band is the prediction or confidence interval around the mean, as that predictor varies. The
estimate is where the mean crosses the reading, and its interval ends where the band's edges do,
which for a straight line is Fieller's interval. All three are found by a search for roots.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple, cast

import numpy as np
from pydantic import Field

from ..arrays import Floats, Integers, Mask
from ..design.blocks import design_block, response_values
from ..design.frame import HeldRows, ModelFrame
from ..design.generators import check_generated
from ..design.grid import Value, check_continuous
from ..design.reading import open_sheet, with_roles
from ..design.roles import RoleOptions, rows_with
from ..design.variables import OutOfDomain, has_value, inner_values, numeric
from ..errors import Notice, Problem, counted, listing, quoted, unknown_name
from ..formula.syntax import Node, is_condition, names_in, unwrapped
from ..limits import enforce_limit
from ..models.model import Predictor
from ..numerics.distributions import Alternative
from ..numerics.root_search import Roots, crossings, refined, sample_points
from ..parallel import block_rows, spans
from ..tables.json_table import JsonTable, Values
from ..tables.table import Numbers
from .options import Level, Options, PositiveCount
from .predict import NO_INTERVALS

_N_CURVES = 3
"""The curves are the mean, the band's lower edge and its upper edge."""
_MEAN, _LOWER_EDGE, _UPPER_EDGE = 0, 1, 2
_LARGEST_DESIGN_ENTRY = 1e140
"""Beyond this, as exp(x) soon is, the squares in the model's own arithmetic would overflow."""
_FEWEST_READINGS_TO_SHARE = 11
"""For fewer, looking for the points that they have in common costs more than it saves."""
_REPLICATES = "(replicates)"
"""The name under which each reading's number of replicates travels with its row."""
_RANGE_TOLERANCE = 1e-10
"""A reading at the very end of the fitted range may be solved this share of the range beyond it."""
_ONLY_BOUNDED = (
    "met the band but not the curve in that direction, so there is a bound and no estimate."
    " The slope is too uncertain to say which way the curve goes."
)


class InvertOptions(Options):
    solve_for: str
    """The numeric predictor to find."""
    at: dict[str, Value] | None = None
    """The value of each other predictor, and of any column that the weights use."""
    replicates: PositiveCount | Annotated[list[PositiveCount], Field(fail_fast=True)] = 1
    """How many readings each one is the mean of: one count for all, or a count for each."""
    interval: Literal["prediction", "confidence"] = "prediction"
    """`prediction` for a noisy reading, and `confidence` for where the mean reaches a limit."""
    alternative: Alternative = "two-sided"
    """`greater` gives a lower bound alone, as for a shelf life, and `less` an upper bound."""
    level: Level = 0.95


class Readings(NamedTuple):
    y: Values
    """In the units of the response's own column."""
    weights: str | None
    """The column or expression of their weights, if not the model's own."""
    role_columns: Mapping[str, Values]
    """The column of the weights, if they came as a list."""


class SolvedFigures(NamedTuple):
    """Each has an entry for each reading, which is NaN if there is no such figure."""

    estimate: Floats
    conf_low: Floats
    conf_high: Floats
    extrapolated: Floats
    """1 where the estimate lies outside the fitted range, and otherwise 0."""


class Solutions(NamedTuple):
    figures: SolvedFigures
    is_date: bool
    notices: list[Notice]


class _Band:
    """How far the mean, and each edge of its band, lie above the readings.

    `x` holds values of the unknown predictor, as `(n, n_points)`. `readings` holds the index of the
    reading that each row of `x` is for. Curves come back as `(3, n, n_points)`.
    """

    def __init__(
        self,
        model: Predictor,
        options: InvertOptions,
        readings: Readings,
        frame: ModelFrame,
        weights: Node | None,
    ) -> None:
        self.model, self.options, self.frame, self.weights = model, options, frame, weights
        terms, unknown = model.design.terms, options.solve_for
        nodes = map(unwrapped, (terms.response, *terms.variables))
        self.functions = [node for node in nodes if node.children and unknown in names_in(node)]
        """The functions of the unknown predictor. Without any, the mean is a straight line."""
        self.targets: Floats | None = None
        """The readings on the model's scale, unless that depends on the unknown, as y / x does."""
        if unknown not in terms.response_names:
            self.targets = response_values(model.design, frame)
        weight_columns = set(names_in(weights) if weights else ())
        varying_columns = terms.response_column, *readings.role_columns
        self.is_shared = self.targets is not None and weight_columns.isdisjoint(varying_columns)
        """Whether every reading meets the same band."""
        self.is_shared &= len(np.unique(options.replicates)) == 1
        self.remarks: dict[str, str] = {}
        """The model's warnings about any point so far, by their codes."""
        self.has_mean = False
        """Whether the model has given a mean anywhere. It does not for an unknown group."""
        self.extrapolated: Floats | None = None
        """Which of the latest points are extrapolated, if the model has its own ranges for them."""

    def __call__(self, x: Floats, readings: Integers) -> Floats:
        """The three curves, less the readings."""
        targets = 0 if self.targets is None else self.targets[readings, None]
        distinct_row: Integers | slice = slice(None)
        if self.is_shared and len(x) >= _FEWEST_READINGS_TO_SHARE:
            # Most readings are searched at the same points, where one evaluation serves them all.
            row_bytes = np.ascontiguousarray(x).view(f"V{x[0].nbytes}").ravel()
            _, first, distinct_row = np.unique(row_bytes, return_index=True, return_inverse=True)
            x, readings = x[first], readings[first]
        batches = spans(len(x), block_rows(self.model.row_width) // x.shape[1] + 1)
        curves = np.hstack([self.curves(x[batch], readings[batch]) for batch in batches])
        return curves[:, distinct_row] - targets

    def curves(self, x: Floats, readings: Integers) -> Floats:
        """The three curves. If there are no `targets`, the response is already subtracted."""
        frame = self._frame_at(self.frame, x, readings)
        curves = np.full((_N_CURVES, x.size), np.nan)
        try:
            curves[:] = self._predicted(frame)
        except OutOfDomain:  # The mean has no value at some points, as log(x) has none below zero.
            in_domain = np.ones(frame.n, bool)
            for node in self.functions:
                in_domain &= has_value(node, frame, self.model.design.learned)
            if in_domain.any():
                curves[:, in_domain] = self._predicted(frame.take(np.flatnonzero(in_domain)))
        return curves.reshape(_N_CURVES, *x.shape)

    def search_points(self, low: float, high: float) -> Floats:
        """Where to sample the curves, for a predictor that was fitted from `low` to `high`."""
        is_curved = bool(self.functions) or self.weights is not None
        points = sample_points(low, high, is_curved=is_curved)
        if not self.functions:
            return points
        points = refined(self._inner_values, points, low, high)
        if points[0] > low or points[-1] < high:
            raise Problem(
                "over_limit",
                f"The curve has too many waves or jumps along {quoted(self.options.solve_for)}"
                " to be searched. Use /predict on a grid.",
            )
        return points

    def _inner_values(self, x: Floats) -> Iterator[Floats]:
        """The values at a flat `x` of each function inside the variables that use the unknown."""
        names = {name for node in self.functions for name in names_in(node)}
        # With many fits, center(x) depends on the row's group.
        names.update(name for grouping in self.model.groupings for name in grouping.names)
        columns = {name: column for name, column in self.frame.columns.items() if name in names}
        first_reading = np.zeros(1, np.intp)
        frame = self._frame_at(self.frame._replace(columns=columns), x[None], first_reading)
        yield x[None]  # This gives a row even for -x, which has no function in it.
        for node in self.functions:
            for values in inner_values(node, frame, self.model.design.learned):
                check_generated(values.size)
                yield values

    def _frame_at(self, frame: ModelFrame, x: Floats, readings: Integers) -> ModelFrame:
        """A row for each entry of `x`: its reading's row, with the unknown set to that entry."""
        frame = frame.take(readings.repeat(x.shape[1]))
        frame.columns[self.options.solve_for] = Numbers(x.ravel(), complete=True)
        return frame

    def _predicted(self, frame: ModelFrame) -> Floats:
        """The three curves at each row of a frame, as `(3, n_rows)`."""
        model, options = self.model, self.options
        block = design_block(model.design, frame, with_response=False)
        is_too_large = (np.abs(block) > _LARGEST_DESIGN_ENTRY).any(axis=1)
        block[is_too_large, 1:] = 0
        if self.weights is not None:
            weights = numeric(self.weights, frame, {}, strict=False)
            frame = frame._replace(precision=np.where(weights > 0, weights, np.nan))
        precision = cast(Numbers, frame.columns[_REPLICATES]).values * model.new_precision(frame)
        predicted = model.predict(block, frame._replace(precision=precision))
        self.extrapolated = predicted.is_extrapolated
        self.remarks |= {code: words for (code, words), count in predicted.remarks.items() if count}
        self.has_mean |= not np.isnan(predicted.mean.value).all()
        # A bound on one side is an edge of the two-sided band that leaves out twice as much.
        level = options.level if options.alternative == "two-sided" else 2 * options.level - 1
        banded = predicted.observation if options.interval == "prediction" else predicted.mean
        curves = np.array([predicted.mean.value, *banded.interval(level)])
        if self.targets is None:
            curves -= response_values(model.design, frame)
        return np.where(is_too_large, np.nan, curves)


def invert(model: Predictor, readings: Readings, options: InvertOptions) -> Solutions:
    design, unknown = model.design, options.solve_for
    _check(model, readings, options)
    low, high = model.data.inputs.ranges[:, design.ranged_inputs.index(unknown)].tolist()
    rows, weights = _reading_rows(model, readings, options, placeholder=low)
    band = _Band(model, options, readings, rows.frame, weights)
    points = band.search_points(low, high)
    figures, has_several = _solve(band, points, low, high)

    solved = np.flatnonzero(~np.isnan(figures.estimate))
    if band.extrapolated is not None and len(solved):  # Ask the model about the estimates.
        band.curves(figures.estimate[solved, None], solved)
        figures.extrapolated[solved] = band.extrapolated
    if options.alternative != "two-sided":
        open_end = figures.conf_low if options.alternative == "less" else figures.conf_high
        open_end.fill(np.nan)
    notices = _notices(band, figures, has_several, points)
    if rows.omissions.n_dropped:
        message = f"{counted(rows.omissions.n_dropped, 'reading')} with no value gave nulls."
        notices.append(Notice("missing_input", message))
    figures = SolvedFigures._make(rows.on_input_rows(np.array(figures)))
    return Solutions(figures, is_date=design.kinds[unknown] == "date", notices=notices)


def _check(model: Predictor, readings: Readings, options: InvertOptions) -> None:
    """Refuses options that do not go together, or do not suit the model."""
    design, unknown, at = model.design, options.solve_for, options.at or {}
    check_continuous(design, unknown, "solve_for")
    for factor in design.factors:
        if unknown in names_in(factor) and not is_condition(unwrapped(factor)):
            detail = f"{quoted(factor.text)} gives categories, so there is no curve to follow."
            raise Problem("bad_option", detail)
    if unknown in at or design.terms.response_column in at:
        detail = "`at` is for the other predictors, not for `solve_for` or the response."
        raise Problem("bad_option", detail)
    if options.alternative != "two-sided" and options.level <= 0.5:
        raise Problem("bad_option", "A bound on one side needs a `level` above 0.5.")
    if isinstance(options.replicates, list) and len(options.replicates) != len(readings.y):
        detail = f"`replicates` has {len(options.replicates):,} values, but `y` has"
        raise Problem("lengths_differ", f"{detail} {len(readings.y):,}.")
    is_replicated = np.any(np.greater(options.replicates, 1))
    if options.interval == "confidence" and (is_replicated or readings.weights):
        detail = "`replicates` and `weights` apply only to a prediction interval."
        raise Problem("bad_option", detail)


def _reading_rows(
    model: Predictor, readings: Readings, options: InvertOptions, placeholder: float
) -> tuple[HeldRows, Node | None]:
    """A row for each reading, and the expression of the weights if the rows have its columns.

    The rows have the values of `at`, and `placeholder` for the unknown predictor.
    """
    design, at, n = model.design, options.at or {}, len(readings.y)
    check_generated(n * len(at))
    columns: dict[str, Values] = {
        design.terms.response_column: readings.y,
        options.solve_for: np.full(n, placeholder),
        **{name: [value] * n for name, value in at.items()},
    }
    specs, optional = design.specs | model.input_specs, model.optional_inputs
    specs = {name: spec for name, spec in specs.items() if name in at or name not in optional}
    absent = [name for name in specs if name not in columns]
    if absent:
        raise Problem("value_needed", f"`at` must give a value for {listing(absent)}.")
    role_options = RoleOptions(readings.weights or model.data.weights)
    source = JsonTable({**columns, **readings.role_columns})
    sheet, roles = open_sheet(source, role_options, list(specs), (), readings.weights is None)
    specs = with_roles(specs, roles, sheet)
    for name in at:
        if name not in specs:
            raise unknown_name("predictor", name, model.input_specs)
    rows = rows_with(sheet.read(specs), list(specs))
    if not rows.frame.n:
        raise Problem("no_rows", "`y` holds no reading.")
    replicates = np.full(n, options.replicates, float)[rows.frame.positions]
    rows.frame.columns[_REPLICATES] = Numbers(replicates, complete=True)
    return rows, roles.weights


def _solve(band: _Band, points: Floats, low: float, high: float) -> tuple[SolvedFigures, Mask]:
    """Each reading's figures, and whether it has several solutions from `low` to `high`."""
    model, n = band.model, band.frame.n
    check_generated(_N_CURVES * n * len(points))
    enforce_limit("max_work", 2 * n * len(points) * model.design.width**2, "Multiply-adds")
    figures, has_several = np.full((len(SolvedFigures._fields), n), np.nan), np.zeros(n, bool)
    # A shared band is evaluated once at the points, and at only a few more for each reading.
    numbers_per_point = 2 + model.row_width // 8 if band.is_shared else model.row_width
    for batch in spans(n, block_rows(numbers_per_point) // len(points) + 1):
        readings = np.arange(n)[batch]
        roots = crossings(band, readings, points)
        roots = roots._replace(case=roots.case - readings[0])
        solved, has_several[batch] = _from_roots(roots, len(readings), low, high)
        if band.options.alternative != "two-sided":
            _bound_open_bands(band, readings, roots, solved, low, high)
        figures[:, batch] = solved
    figures[:, has_several] = np.nan
    return SolvedFigures._make(figures), has_several


def _from_roots(roots: Roots, n: int, low: float, high: float) -> tuple[SolvedFigures, Mask]:
    """The estimate is the mean's root within the fitted range, or else the one nearest to it."""
    figures = SolvedFigures._make(np.full((len(SolvedFigures._fields), n), np.nan))
    is_solution = (roots.curve == _MEAN) & ~roots.is_jump
    reading, x = roots.case[is_solution], roots.x[is_solution]
    beyond_range = np.maximum(low - x, x - high) - _RANGE_TOLERANCE * (high - low)
    has_several = np.bincount(reading[beyond_range <= 0], minlength=n) > 1
    order = np.lexsort((beyond_range, reading))
    _, first_of_reading = np.unique(reading[order], return_index=True)
    nearest = order[first_of_reading]
    figures.estimate[reading[nearest]] = x[nearest]
    figures.extrapolated[reading[nearest]] = beyond_range[nearest] > 0
    figures.estimate[has_several] = figures.extrapolated[has_several] = np.nan

    # The interval runs from the estimate to the nearest edge of the band on either side.
    is_edge = roots.curve != _MEAN
    reading, x = roots.case[is_edge], roots.x[is_edge]
    is_below, is_above = x <= figures.estimate[reading], x >= figures.estimate[reading]
    np.fmax.at(figures.conf_low, reading[is_below], x[is_below])
    np.fmin.at(figures.conf_high, reading[is_above], x[is_above])
    return figures, has_several


def _bound_open_bands(
    band: _Band, readings: Integers, roots: Roots, figures: SolvedFigures, low: float, high: float
) -> None:
    """Fills in the one-sided bounds that no edge beside the estimate gives.

    A slope that could be zero may have either sign by chance, as in a stable product. The bound is
    then where the band first meets the reading, going up from the start of the fitted range, or
    for `less` down from its end. An estimate that lies the other way means nothing, and is null.
    """
    is_upward = band.options.alternative == "greater"
    bounds, start, sign = (figures.conf_low, low, 1) if is_upward else (figures.conf_high, high, -1)
    if not np.isnan(bounds).any():
        return
    is_ahead = (roots.curve != _MEAN) & (sign * roots.x >= sign * start)
    first_edges = np.full(len(readings), np.nan)
    np.fmin.at(first_edges, roots.case[is_ahead], sign * roots.x[is_ahead])
    at_start = band(np.full((len(readings), 1), start), readings)[..., 0]
    starts_outside = (at_start[_LOWER_EDGE] > 0) | (at_start[_UPPER_EDGE] < 0)
    is_filled = np.isnan(bounds) & starts_outside & ~np.isnan(first_edges)
    bounds[is_filled] = sign * first_edges[is_filled]
    figures.estimate[is_filled] = figures.extrapolated[is_filled] = np.nan


def _count_null_ends(band: _Band, figures: SolvedFigures) -> tuple[int, int]:
    """Of the readings that lack an end: how many never leave the band, and how many have none."""
    lacks_end = np.zeros(len(figures.estimate), bool)
    if band.options.alternative != "less":
        lacks_end |= np.isnan(figures.conf_low)
    if band.options.alternative != "greater":
        lacks_end |= np.isnan(figures.conf_high)
    readings = np.flatnonzero(lacks_end & ~np.isnan(figures.estimate))
    if not len(readings):
        return 0, 0
    edge = band.curves(figures.estimate[readings, None], readings)[_LOWER_EDGE]
    n_without_band = int(np.isnan(edge).sum())
    return len(readings) - n_without_band, n_without_band


def _notices(
    band: _Band, figures: SolvedFigures, has_several: Mask, points: Floats
) -> list[Notice]:
    model, options = band.model, band.options
    n_unbounded, n_without_band = _count_null_ends(band, figures)
    has_bound = ~np.isnan(np.fmax(figures.conf_low, figures.conf_high))
    n_only_bounded = (np.isnan(figures.estimate) & has_bound).sum()
    n_unsolved = (np.isnan(figures.estimate) & ~has_several & ~has_bound).sum()
    if band.remarks and not band.has_mean:  # The model's own warnings give the reason.
        n_unsolved = 0
    searched = f"from {points[0]:.3g} to {points[-1]:.3g}"
    if model.design.kinds[options.solve_for] == "date":
        searched += " days since 1970"
    fitted = f"the fitted range of {quoted(options.solve_for)}"
    counts = [
        ("extrapolation", np.nansum(figures.extrapolated), f"met the curve only outside {fitted}."),
        ("several_solutions", has_several.sum(), f"met the curve more than once in {fitted}."),
        ("no_solution", n_unsolved, f"never met the curve, which was searched {searched}."),
        ("bound_only", n_only_bounded, _ONLY_BOUNDED),
        ("unbounded", n_unbounded, "stayed inside the band on one side, so that end is null."),
    ]
    notices = [
        Notice(code, f"{counted(int(count), 'reading')} {words}")
        for code, count, words in counts
        if count
    ]
    if options.interval == "confidence":
        band.remarks.pop("constant_variance_assumed", None)
    notices += [Notice(code, f"The readings {words}") for code, words in band.remarks.items()]
    if not model.has_intervals:
        return [*notices, NO_INTERVALS]
    if n_without_band and model.data.weighted and options.interval == "prediction":
        message = "A prediction interval needs `weights` above zero, or their columns in `at`."
        notices.append(Notice("weights_needed", message))
    return notices + model.warnings(has_null_error=n_without_band > 0)
