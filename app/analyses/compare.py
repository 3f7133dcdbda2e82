"""Several models of one response, fitted to the rows that all of them can use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import chdtrc

from ..design.frame import HeldRows
from ..design.reading import Specification, kinds_of, model_data, plan_formulas
from ..design.roles import complete_rows
from ..errors import Notice, Problem, quoted
from ..formula.terms import Formula
from ..models.estimation import Estimator
from ..models.kinds import fit_model
from ..models.linear import LinearModel
from ..models.mixed.nesting import contains_variances
from ..models.nesting import contains, nested_test, same_offsets
from ..numerics.bayes.factors import log_bayes_factor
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
    """How many more parameters it has than the model before it. Null for the first."""
    f_statistic: float | None
    """F against the model before it. Null unless they are nested."""
    df_denominator: float | None
    """The denominator degrees of freedom of F, which may be fractional."""
    p_value: float | None
    """The p-value of F, or of `chi_squared`."""
    chi_squared: float | None
    """In place of F if either model is mixed: twice the rise in the log likelihood."""
    log_likelihood: float | None
    """At its maximum. A mixed model is fitted by ML here, so that its fixed terms compare."""
    log_bayes_factor: float | None
    """Natural log of the Bayes factor against the first model, under the Zellner-Siow prior."""


class _Test(NamedTuple):
    df: int | None = None
    f_statistic: float | None = None
    df_denominator: float | None = None
    p_value: float | None = None
    chi_squared: float | None = None


class Comparison(NamedTuple):
    n: int
    models: list[ComparedModel]
    notices: list[Notice]


def compare(
    source: Source, specifications: Sequence[Specification], estimator: Estimator
) -> Comparison:
    """The specifications differ only in their formulas."""
    _, options, levels, drop_missing, _ = specifications[0]
    formulas = [one.formula for one in specifications if isinstance(one.formula, Formula)]
    if others := [other for other in formulas if other.response.text != formulas[0].response.text]:
        responses = f"{quoted(formulas[0].response.text)} and {quoted(others[0].response.text)}"
        raise Problem(
            "different_responses", f"Models of different responses do not compare: {responses}."
        )
    if any(formula.absorbed for formula in formulas):
        detail = "/compare takes no absorbed effects. Test their slopes together with /test,"
        raise Problem("absorbed_model", f"{detail} or write the factors as predictors.")
    plan = plan_formulas(source, formulas, options, levels)
    table = plan.sheet.read(plan.specs)
    rows = complete_rows(table, plan.roles, drop_missing)
    notices, models = rows.omissions.warnings(), []
    for number, (specification, terms) in enumerate(
        zip(specifications, plan.terms, strict=True), 1
    ):
        data = model_data(specification, plan._replace(terms=[terms]), kinds_of(table), rows)
        model = fit_model(data, estimator._replace(method="ml" if terms.random else None))
        models.append(model)
        own = data.notices + model.fitting_warnings() + model.warnings()
        notices += [Notice(notice.code, f"Model {number}: {notice.message}") for notice in own]
    evidence = [
        _evidence(model) if same_offsets(model, models[0]) else math.nan for model in models
    ]
    compared = []
    for index, (formula, model) in enumerate(zip(formulas, models, strict=True)):
        summary = model.summary()
        figures = summary.df_residual, summary.rss, summary.adj_r_squared, summary.aic, summary.bic
        test = _test(models, index, rows, notices) if index else _Test()
        support = summary.log_likelihood, evidence[index] - evidence[0]
        compared.append(ComparedModel(formula.text, *figures, *test, *support))
    if any(map(math.isnan, evidence)):
        message = (
            "A Bayes factor needs models with an intercept, the same offset, no random term"
            " and no perfect fit."
        )
        notices.append(Notice("no_bayes_factor", message))
    return Comparison(models[0].data.inputs.n, compared, notices)


def _test(
    models: Sequence[LinearModel], index: int, rows: HeldRows, notices: list[Notice]
) -> _Test:
    """Of one model against the one before it."""
    pair, names = models[index - 1 : index + 1], f"Models {index} and {index + 1}"
    before, after = (model.solution.rank + model.n_variances for model in pair)
    df = after - before
    small, large = pair if df > 0 else pair[::-1]
    if not (contains(large, small, rows) and contains_variances(large.design, small.design, rows)):
        message = f"{names} are not nested, so no test applies. Compare their AIC."
        notices.append(Notice("not_nested", message))
    elif not df:
        message = f"{names} span the same columns, so there is nothing to test."
        notices.append(Notice("same_model", message))
    elif large.n_variances:
        statistic = 2 * max(
            (large.summary().log_likelihood or 0) - (small.summary().log_likelihood or 0), 0
        )
        return _Test(df, p_value=float(chdtrc(abs(df), statistic)), chi_squared=statistic)
    else:
        with_one_variance = (model for model in models if not model.n_variances)
        by_size = sorted(with_one_variance, key=lambda model: -model.solution.rank)
        largest = next(model for model in by_size if contains(model, large, rows))
        test = nested_test(small, large, largest, rows)
        if math.isnan(test.statistic):
            given = large.warnings()
            notices += [notice for notice in large.warnings(True) if notice not in given]
        return _Test(df, test.statistic, test.df_denominator, test.p_value)
    return _Test(df)


def _evidence(model: LinearModel) -> float:
    solution = model.solution
    if model.n_variances or solution.is_perfect or not solution.spans_constant:
        return math.nan
    unexplained = min((solution.residual_length / solution.spread.item(-1)) ** 2, 1)
    return log_bayes_factor(solution.n, solution.rank - 1, unexplained)
