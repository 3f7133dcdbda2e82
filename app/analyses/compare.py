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
from ..models.comparison import NestedTest, fit_comparable, is_nested, log_evidence, nested_test
from ..models.estimators import Estimator
from ..models.model import Model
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
        detail = f"Models of different responses do not compare: {responses}."
        raise Problem("different_responses", detail)
    plan = plan_formulas(source, formulas, options, levels)
    table = plan.sheet.read(plan.specs)
    rows = complete_rows(table, plan.roles, drop_missing)
    notices, models = rows.omissions.warnings(), []
    for specification, terms in zip(specifications, plan.terms, strict=True):
        data = model_data(specification, plan._replace(terms=[terms]), kinds_of(table), rows)
        models.append(model := fit_comparable(data, estimator))
        own = data.notices + model.fitting_warnings() + model.warnings()
        notices += [Notice(one.code, f"Model {len(models)}: {one.message}") for one in own]
    support = [log_evidence(model, models[0]) for model in models]
    compared = []
    for index, (formula, model) in enumerate(zip(formulas, models, strict=True)):
        summary = model.summary()
        figures = summary.df_residual, summary.rss, summary.adj_r_squared, summary.aic, summary.bic
        df, test = _test(models, index, rows, notices) if index else (None, NestedTest())
        likelihoods = summary.log_likelihood, support[index] - support[0]
        compared.append(ComparedModel(formula.text, *figures, df, *test, *likelihoods))
    if any(map(math.isnan, support)):
        needs = "an intercept, the same offset, no random term and no perfect fit"
        notices.append(Notice("no_bayes_factor", f"A Bayes factor needs models with {needs}."))
    return Comparison(models[0].data.inputs.n, compared, notices)


def _test(
    models: Sequence[Model], index: int, rows: HeldRows, notices: list[Notice]
) -> tuple[int, NestedTest]:
    """How many parameters a model adds to the one before it, and the test of those."""
    pair, names = models[index - 1 : index + 1], f"Models {index} and {index + 1}"
    before, after = (model.n_parameters for model in pair)
    small, large = pair if after > before else pair[::-1]
    test = NestedTest()
    if not is_nested(small, large, rows):
        message = f"{names} are not nested, so no test applies. Compare their AIC."
        notices.append(Notice("not_nested", message))
    elif after == before:
        message = f"{names} span the same columns, so there is nothing to test."
        notices.append(Notice("same_model", message))
    elif math.isnan((test := nested_test(small, large, models, rows)).f_statistic or 0):
        notices += [notice for notice in large.warnings(True) if notice not in large.warnings()]
    return after - before, test
