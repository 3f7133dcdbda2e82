"""Several models of one response, fitted to the rows that all of them can use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..design.frame import HeldRows
from ..design.reading import Specification, kinds_of, model_data, plan_formulas
from ..design.roles import complete_rows
from ..errors import Notice, Problem, quoted
from ..formula.terms import Formula
from ..models.estimation import Estimator
from ..models.kinds import fit_model
from ..models.linear import LinearModel
from ..models.nesting import contains, nested_test
from ..numerics.bayes.factors import log_bayes_factor
from ..numerics.solution import Solution
from ..tables.table import Source


@dataclass
class ComparedModel:
    """One model, and its test against the one before it."""

    formula: str
    """As it was written."""
    df_residual: int
    """Residual degrees of freedom."""
    rss: float
    """Weighted residual sum of squares."""
    adj_r_squared: float | None
    """R² adjusted for the number of coefficients."""
    aic: float | None
    """Akaike's criterion. Lower is better."""
    bic: float | None
    """Schwarz's criterion. Lower is better."""
    df: int | None
    """How many more coefficients it has than the model before it. Null for the first."""
    f_statistic: float | None
    """F against the model before it. Null unless they are nested."""
    df_denominator: float | None
    """The denominator degrees of freedom of F, which may be fractional."""
    p_value: float | None
    """The p-value of F."""
    log_bayes_factor: float | None
    """Natural log of the Bayes factor against the first model, under the Zellner-Siow prior."""


_Test = tuple[int | None, float | None, float | None, float | None]
"""The df, F, its denominator df and its p-value."""


class Comparison(NamedTuple):
    n: int
    models: list[ComparedModel]
    notices: list[Notice]


def compare(
    source: Source, specifications: Sequence[Specification], estimator: Estimator
) -> Comparison:
    """The specifications differ only in their formulas."""
    _, options, levels, drop_missing = specifications[0]
    formulas = [one.formula for one in specifications if isinstance(one.formula, Formula)]
    if others := [other for other in formulas if other.response.text != formulas[0].response.text]:
        responses = f"{quoted(formulas[0].response.text)} and {quoted(others[0].response.text)}"
        raise Problem(
            "different_responses", f"Models of different responses do not compare: {responses}."
        )
    plan = plan_formulas(source, formulas, options, levels)
    table = plan.sheet.read(plan.specs)
    rows = complete_rows(table, plan.roles, drop_missing)
    notices, models = rows.omissions.warnings(), []
    for number, (specification, terms) in enumerate(
        zip(specifications, plan.terms, strict=True), 1
    ):
        data = model_data(specification, plan._replace(terms=[terms]), kinds_of(table), rows)
        models.append(model := fit_model(data, estimator))
        own = data.notices + model.aliasing_warnings() + model.warnings()
        notices += [Notice(notice.code, f"Model {number}: {notice.message}") for notice in own]
    evidence = [_evidence(model.solution) for model in models]
    compared = []
    for index, (formula, model) in enumerate(zip(formulas, models, strict=True)):
        summary = model.summary()
        figures = summary.df_residual, summary.rss, summary.adj_r_squared, summary.aic, summary.bic
        test: _Test = _test(models, index, rows, notices) if index else (None, None, None, None)
        compared.append(ComparedModel(formula.text, *figures, *test, evidence[index] - evidence[0]))
    if any(map(math.isnan, evidence)):
        message = "A Bayes factor needs two models that have an intercept and do not fit perfectly."
        notices.append(Notice("no_bayes_factor", message))
    return Comparison(models[0].data.inputs.n, compared, notices)


def _test(
    models: Sequence[LinearModel], index: int, rows: HeldRows, notices: list[Notice]
) -> _Test:
    """Of one model against the one before it."""
    pair, names = models[index - 1 : index + 1], f"Models {index} and {index + 1}"
    df = pair[1].solution.rank - pair[0].solution.rank
    small, large = pair if df > 0 else pair[::-1]
    if not contains(large, small, rows):
        message = f"{names} are not nested, so no F applies. Compare their AIC."
        notices.append(Notice("not_nested", message))
    elif not df:
        message = f"{names} span the same columns, so there is nothing to test."
        notices.append(Notice("same_model", message))
    else:
        by_size = sorted(models, key=lambda model: -model.solution.rank)
        largest = next(model for model in by_size if contains(model, large, rows))
        test = nested_test(small, large, largest, rows)
        if math.isnan(test.statistic):
            notices += [notice for notice in large.warnings(True) if notice not in large.warnings()]
        return df, test.statistic, test.df_denominator, test.p_value
    return df, None, None, None


def _evidence(solution: Solution) -> float:
    if solution.is_perfect or not solution.spans_constant:
        return math.nan
    unexplained = min((solution.residual_length / solution.spread.item(-1)) ** 2, 1)
    return log_bayes_factor(solution.n, solution.rank - 1, unexplained)
