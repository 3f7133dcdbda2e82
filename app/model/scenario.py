"""A stated truth and the rows that it applies to, which /simulate and /power share."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..design.design import Design
from ..design.frame import HeldRows, complete_rows
from ..design.learning import no_rows
from ..design.reading import kinds_of
from ..errors import Notice, Problem, counted, listing, quoted
from ..formula.variables import names_in
from ..tables.table import Kind, Sheet, Source, Table
from .by_term import ByTerm, in_design_order
from .model import Model
from .training import Specification, Training, plan, train


class Truth(NamedTuple):
    """Either a model, or coefficients and sigma. With a model, sigma may be changed."""

    model: Model | None
    coefficients: ByTerm | None
    sigma: float | None
    error_mean: float


class Scenario(NamedTuple):
    design: Design
    sheet: Sheet
    table: Table
    rows: HeldRows
    model: Model | None
    coefficients: Floats
    sigma: float
    error_mean: float
    notices: list[Notice]

    def training(self) -> Training:
        return Training(self.design, self.rows, self.rows.frame.precision is not None, [])


def set_up(source: Source, specification: Specification, truth: Truth) -> Scenario:
    model, weights = truth.model, specification.roles.weights
    if model is not None and model.weighted and weights is None:
        detail = "The model has precision weights, so its sigma is that of a row of weight 1."
        raise Problem("weights_needed", f"{detail} Send the new rows' `weights`.")
    sheet, (terms,), specs = reading = plan(source, specification, with_response=False)
    drawn = terms.drawn_name
    if drawn in specs:
        raise Problem("bad_formula", f"{quoted(drawn)} is drawn, so it cannot be an input too.")
    if model is None and (
        calls := [call for call in terms.learning_calls if drawn in names_in(call)]
    ):
        detail = (
            f"{quoted(calls[0].text)} has no inverse until it is fitted. Simulate a plain column."
        )
        raise Problem("no_inverse", detail)
    table = sheet.read(specs)
    rows = complete_rows(table, specification.roles)
    if not len(rows.frame.positions):
        raise no_rows(rows)
    kinds: dict[str, Kind] = {drawn: "numeric", **kinds_of(terms, table)}
    design, _, _, notices, _ = train(specification, reading, kinds, rows)
    notices += rows.omissions.notices
    if skipped := table.n - len(rows.frame.positions):
        lacking = (
            f" (no value in {listing(rows.omissions.columns)})" if rows.omissions.columns else ""
        )
        message = (
            f"Nothing was drawn for {counted(skipped, 'row')}, incomplete or of weight 0{lacking}."
        )
        notices.append(Notice("missing_input", message))
    coefficients, sigma = _parameters(truth, design)
    return Scenario(
        design, sheet, table, rows, model, coefficients, sigma, truth.error_mean, notices
    )


def _parameters(truth: Truth, design: Design) -> tuple[Floats, float]:
    if truth.model is None:
        assert truth.coefficients is not None
        assert truth.sigma is not None
        return in_design_order(truth.coefficients, design.names, "coefficients"), truth.sigma
    solution = truth.model.solution
    sigma = solution.sigma if truth.sigma is None else truth.sigma
    if np.isnan(sigma) and truth.model.posterior is None:
        detail = "The model has as many coefficients as rows, so it has no sigma. Send `sigma`."
        raise Problem("no_residual_df", detail)
    return solution.coefficients, sigma
