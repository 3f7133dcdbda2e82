"""The line of a fit with its bands and rivals, and the true line of a simulation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...analyses.fit import Fit
from ...analyses.predict import figures_of
from ...analyses.simulate import Simulation
from ...arrays import Floats
from ...design.blocks import mean_of
from ...design.design import ByTerm
from ...design.frame import HeldRows, ModelFrame
from ...models.linear import LinearModel
from ...numerics.solution import coordinates, departures
from ...tables.table import Numbers
from .aspect import Choice
from .section import Section, section


class Rival(NamedTuple):
    """A line with other coefficients than the fit's."""

    coefficients: Floats
    means: Floats
    rss: float


class FittedLine(NamedTuple):
    section: Section
    figures: Floats
    """A row for each of a prediction's `FIGURES`, and a column for each place of the trace."""
    weight: float | None
    """In a weighted fit, that of the row which the prediction band is for."""
    rivals: list[Rival]


def fitted_line(fit: Fit, choice: Choice, lines: Sequence[ByTerm]) -> FittedLine:
    model, rows = fit.model, fitted_rows(fit)
    stated = [model.design.in_order(line, "lines") for line in lines]
    cut = section(model.design, rows, model.solution.coefficients, choice)
    rivals = [Rival(line, mean_of(cut.block, line), _rss(model, line)) for line in stated]
    weight = None if rows.frame.precision is None else float(np.median(rows.frame.precision))
    precision = None if weight is None else np.full(len(cut.block), weight)
    frame = ModelFrame({}, range(len(cut.block)), rows.frame.locate, False, precision)
    figures = figures_of(model.predict(_made_estimable(model, cut.block), frame), fit.summary.level)
    return FittedLine(cut, np.array(figures), weight, rivals)


def true_line(simulation: Simulation, choice: Choice) -> tuple[Section, Floats]:
    """The drawn rows, and the true mean at the places of their trace."""
    design, rows = simulation.scenario.design, simulation.scenario.rows
    drawn = Numbers(simulation.responses[0][~np.isnan(simulation.mean)], True)
    frame = rows.frame._replace(columns=rows.frame.columns | {design.terms.drawn_name: drawn})
    coefficients = np.nan_to_num(simulation.coefficients)
    cut = section(design, rows._replace(frame=frame), coefficients, choice)
    return cut, mean_of(cut.block, coefficients)


def fitted_rows(fit: Fit) -> HeldRows:
    assert isinstance(fit.rows, HeldRows)
    return fit.rows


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
    combination[model.solution.design], combination[-1] = -coefficients, 1
    combination[0] += model.triangle.centre @ combination
    residuals = model.triangle.factor @ combination
    if not np.isfinite(rss := float(residuals @ residuals)):
        raise OverflowError
    return rss
