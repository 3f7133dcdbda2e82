"""The value of one predictor at which a model's mean, and the edges of its band, meet a reading."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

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
from ..models.model import Model
from ..numerics.distributions import Alternative
from ..numerics.root_search import Roots, crossings, refined, sample_points
from ..parallel import block_rows, spans
from ..tables.json_table import JsonTable, Values
from ..tables.table import Numbers
from .predict import no_intervals

Interval = Literal["prediction", "confidence"]

_LARGEST_CELL = 1e140
_MANY_READINGS = 10
_ENDS = {"two-sided": [1, 2], "greater": [1], "less": [2]}
"""The rows of `Solutions.figures` that each kind of interval has."""


class Readings(NamedTuple):
    y: Values
    solve_for: str
    at: Mapping[str, Value]
    weights: str | None
    listed: Mapping[str, Values]
    """The weights, if they came as a list."""
    replicates: int
    interval: Interval
    alternative: Alternative
    level: float


class Solutions(NamedTuple):
    figures: Floats
    """The estimates, the two ends, and 1 where extrapolated. A column for each reading."""
    is_date: bool
    notices: list[Notice]


class _Band:
    """How far the mean, and each edge of its band, lie above the readings."""

    def __init__(
        self, model: Model, asked: Readings, frame: ModelFrame, weights: Node | None
    ) -> None:
        self.model, self.asked, self.frame, self.weights = model, asked, frame, weights
        terms = model.design.terms
        nodes = map(unwrapped, (terms.response, *terms.variables))
        self.moving = [one for one in nodes if one.children and asked.solve_for in names_in(one)]
        """The functions of the unknown predictor. Without any, the mean is a straight line."""
        self.targets: Floats | None = None
        """The readings on the model's scale, unless that depends on the unknown, as y / x does."""
        if asked.solve_for not in terms.response_names:
            self.targets = response_values(model.design, frame)
        weighed_by = set(names_in(weights) if weights else ())
        varying = terms.drawn_name, *asked.listed
        self.is_shared = self.targets is not None and weighed_by.isdisjoint(varying)
        """Whether every reading meets the same band."""
        self.remarks: dict[str, str] = {}
        """The model's warnings about any point so far, by their codes."""
        self.has_curve = False
        """Whether the model has given a mean anywhere. It does not for an unknown group."""
        self.outside: Floats | None = None
        """For the latest points, if the model has ranges of its own for them."""

    def __call__(self, x: Floats, readings: Integers) -> Floats:
        places: Integers | slice = slice(None)
        targets = 0 if self.targets is None else self.targets[readings, None]
        if self.is_shared and len(x) > _MANY_READINGS:
            # Most readings are searched at the same points, where one evaluation serves them all.
            rows = np.ascontiguousarray(x).view(f"V{x[0].nbytes}").ravel()
            _, first, places = np.unique(rows, return_index=True, return_inverse=True)
            x, readings = x[first], readings[first]
        parts = spans(len(x), block_rows(self.model.row_width) // x.shape[1] + 1)
        return np.hstack([self.at(x[part], readings[part]) for part in parts])[:, places] - targets

    def at(self, x: Floats, readings: Integers) -> Floats:
        """The mean and the edges themselves. Without `targets`, less the response."""
        frame = self.rows(self.frame, x, readings)
        curves = np.full((3, x.size), np.nan)
        try:
            curves[:] = self._curves(frame)
        except OutOfDomain:  # the curve has no value at some points, as log(x) has none below zero
            learned = self.model.design.learned
            inside = np.ones(frame.n, bool)
            for node in self.moving:
                inside &= has_value(node, frame, learned)
            if inside.any():
                curves[:, inside] = self._curves(frame.take(np.flatnonzero(inside)))
        return curves.reshape(3, *x.shape)

    def points(self, low: float, high: float) -> Floats:
        """Where to sample it, for a predictor that was fitted between these two."""
        points = sample_points(low, high, bool(self.moving) or self.weights is not None)
        if not self.moving:
            return points
        points = refined(self._inner_values, points, low, high)
        if points[0] > low or points[-1] < high:
            detail = f"The curve has too many waves or jumps along {quoted(self.asked.solve_for)}"
            raise Problem("over_limit", f"{detail} to be searched. Use /predict on a grid.")
        return points

    def _inner_values(self, x: Floats) -> Iterator[Floats]:
        names = {name for node in self.moving for name in names_in(node)}
        used = {name: one for name, one in self.frame.columns.items() if name in names}
        frame = self.rows(self.frame._replace(columns=used), x[None], np.zeros(1, np.intp))
        yield x[None]  # so that there is a row even for -x, which has no function in it
        for node in self.moving:
            for values in inner_values(node, frame, self.model.design.learned):
                check_generated(values.size)
                yield values

    def rows(self, frame: ModelFrame, x: Floats, readings: Integers) -> ModelFrame:
        frame = frame.take(readings.repeat(x.shape[1]))
        frame.columns[self.asked.solve_for] = Numbers(x.ravel(), True)
        return frame

    def _curves(self, frame: ModelFrame) -> Floats:
        model, asked = self.model, self.asked
        block = design_block(model.design, frame, with_response=False)
        # Far out, as in exp(x), the model's own arithmetic would overflow.
        block[too_large := (np.abs(block) > _LARGEST_CELL).any(axis=1), 1:] = 0
        if self.weights is not None:
            weights = numeric(self.weights, frame, {}, strict=False)
            frame = frame._replace(precision=np.where(weights > 0, weights, np.nan))
        precision = np.full(frame.n, float(asked.replicates)) * model.new_precision(frame)
        mean, response, remarks, self.outside, _ = model.predict(
            block, frame._replace(precision=precision)
        )
        self.remarks |= {code: words for (code, words), count in remarks.items() if count}
        self.has_curve |= not np.isnan(mean.value).all()
        level = asked.level if asked.alternative == "two-sided" else 2 * asked.level - 1
        edges = (response if asked.interval == "prediction" else mean).interval(level)
        own = response_values(model.design, frame) if self.targets is None else 0
        return np.where(too_large, np.nan, np.array([mean.value, *edges]) - own)


def invert(model: Model, asked: Readings) -> Solutions:
    design, name = model.design, asked.solve_for
    _check(model, asked)
    low, high = model.data.inputs.ranges[:, design.ranged_inputs.index(name)].tolist()
    rows, weights = _rows(model, asked, low)
    band, count = _Band(model, asked, rows.frame, weights), rows.frame.n
    points = band.points(low, high)
    check_generated(3 * count * len(points))
    enforce_limit("max_work", 2 * count * len(points) * design.width**2, "Multiply-adds")
    figures, several = np.full((4, count), np.nan), np.zeros(count, bool)
    # A shared band is evaluated once at the points, and at only a few more for each reading.
    width = 2 + model.row_width // 8 if band.is_shared else model.row_width
    for part in spans(count, block_rows(width) // len(points) + 1):
        readings = np.arange(count)[part]
        found = crossings(band, readings, points)
        own = found._replace(case=found.case - readings[0])
        figures[:, part], several[part] = _chosen(own, len(readings), low, high)
    if band.outside is not None and len(solved := np.flatnonzero(~np.isnan(figures[0]))):
        band.at(figures[0, solved, None], solved)
        figures[3, solved] = band.outside
    figures[[row for row in (1, 2) if row not in _ENDS[asked.alternative]]] = np.nan
    notices = _notices(band, figures, several, points)
    if rows.omissions.n_dropped:
        message = f"{counted(rows.omissions.n_dropped, 'reading')} with no value gave nulls."
        notices.append(Notice("missing_input", message))
    return Solutions(rows.scattered(figures), design.kinds[name] == "date", notices)


def _check(model: Model, asked: Readings) -> None:
    design, name = model.design, asked.solve_for
    check_continuous(design, name, "solve_for")
    cycles = [one for one in design.factors if not is_condition(unwrapped(one))]
    if steps := [one.text for one in cycles if name in names_in(one)]:
        detail = f"{quoted(steps[0])} gives categories, so there is no curve to follow."
    elif name in asked.at or design.terms.drawn_name in asked.at:
        detail = "`at` is for the other predictors, not for `solve_for` or the response."
    elif asked.alternative != "two-sided" and asked.level <= 0.5:
        detail = "A bound on one side needs a `level` above 0.5."
    elif asked.interval == "confidence" and (asked.replicates > 1 or asked.weights):
        detail = "`replicates` and `weights` apply only to a prediction interval."
    else:
        return
    raise Problem("bad_option", detail)


def _rows(model: Model, asked: Readings, start: float) -> tuple[HeldRows, Node | None]:
    """One for each reading, with the values of `at`. Also the weights, if they can be had."""
    design, count = model.design, len(asked.y)
    check_generated(count * len(asked.at))
    columns = {name: [value] * count for name, value in asked.at.items()}
    own = {design.terms.drawn_name: asked.y, asked.solve_for: np.full(count, start)}
    specs, optional = design.specs | model.input_specs, model.optional_inputs
    specs = {name: spec for name, spec in specs.items() if name in columns or name not in optional}
    if absent := [name for name in specs if name not in columns and name not in own]:
        raise Problem("value_needed", f"`at` must give a value for {listing(absent)}.")
    options = RoleOptions(asked.weights or model.data.weights)
    source = JsonTable({**own, **columns, **asked.listed})
    sheet, roles = open_sheet(source, options, list(specs), (), asked.weights is None)
    specs = with_roles(specs, roles, sheet)
    for name in asked.at:
        if name not in specs:
            raise unknown_name("predictor", name, model.input_specs)
    rows = rows_with(sheet.read(specs), list(specs))
    if not rows.frame.n:
        raise Problem("no_rows", "`y` holds no reading.")
    return rows, roles.weights


def _chosen(found: Roots, count: int, low: float, high: float) -> tuple[Floats, Mask]:
    """For each reading: its figures, and whether the fitted range holds several solutions."""
    is_solution = (found.curve == 0) & ~found.is_jump
    case, x = found.case[is_solution], found.x[is_solution]
    # A reading at the very end of the range may be solved a rounding error beyond it.
    distance = np.maximum(low - x, x - high) - 1e-10 * (high - low)
    several = np.bincount(case[distance <= 0], minlength=count) > 1
    order = np.lexsort((distance, case))
    nearest = order[np.unique(case[order], return_index=True)[1]]
    figures = np.full((4, count), np.nan)
    figures[0, case[nearest]], figures[3, case[nearest]] = x[nearest], distance[nearest] > 0
    figures[:, several] = np.nan
    # The interval runs from the estimate to the nearest edge of the band on either side.
    case, x = found.case[found.curve > 0], found.x[found.curve > 0]
    gap = x - figures[0, case]
    np.fmax.at(figures[1], case[gap <= 0], x[gap <= 0])
    np.fmin.at(figures[2], case[gap >= 0], x[gap >= 0])
    return figures, several


def _notices(band: _Band, figures: Floats, several: Mask, points: Floats) -> list[Notice]:
    model, asked, name = band.model, band.asked, quoted(band.asked.solve_for)
    solved = np.flatnonzero(~np.isnan(figures[0]))
    # An end is null if the reading never leaves the band, or if there is no band at all.
    is_open = np.isnan(figures[_ENDS[asked.alternative]][:, solved]).any(axis=0)
    has_band = np.zeros(len(solved), bool)
    if is_open.any():
        lacking = solved[is_open]
        has_band[is_open] = ~np.isnan(band.at(figures[0, lacking, None], lacking)[1, :, 0])
    is_explained = band.remarks and not band.has_curve
    unsolved = 0 if is_explained else len(several) - len(solved) - several.sum()
    is_date = model.design.kinds[asked.solve_for] == "date"
    searched = f"from {points[0]:.3g} to {points[-1]:.3g}{' days since 1970' * is_date}"
    fitted = f"the fitted range of {name}"
    counts = [
        ("extrapolation", np.nansum(figures[3]), f"met the curve only outside {fitted}."),
        ("several_solutions", several.sum(), f"met the curve more than once in {fitted}."),
        ("no_solution", unsolved, f"never met the curve, which was searched {searched}."),
        ("unbounded", has_band.sum(), "stayed inside the band on one side, so that end is null."),
    ]
    notices = [
        Notice(code, f"{counted(int(count), 'reading')} {words}")
        for code, count, words in counts
        if count
    ]
    if asked.interval == "confidence":
        band.remarks.pop("constant_variance_assumed", None)
    notices += [Notice(code, f"The readings {words}") for code, words in band.remarks.items()]
    if not model.has_intervals:
        return [*notices, no_intervals()]
    lacks_band = bool((is_open & ~has_band).any())
    if lacks_band and model.data.weighted and asked.interval == "prediction":
        message = "A prediction interval needs `weights` above zero, or their columns in `at`."
        notices.append(Notice("weights_needed", message))
    return notices + model.warnings(lacks_band)
