"""Several models of one response, fitted to the rows that all of them can use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from ..design.frame import HeldRows
from ..design.grouping import learn_grouping
from ..design.instruments import refuse_instruments
from ..design.reading import ModelData, Specification, kinds_of, model_data, plan_formulas
from ..design.roles import complete_rows
from ..errors import Notice, Problem, quoted
from ..formula.terms import Formula
from ..models.comparison import (
    NestedTest,
    adds_effects,
    fit_comparable,
    is_nested,
    log_evidence,
    nested_test,
)
from ..models.cross_validation import cv_rmse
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
    cv_rmse: float | None
    """The root mean square error of predicting each row from the others, or with `cluster` from
    the other clusters. Lower is better."""
    df: int | None
    """How many more parameters it has than the model before it. Null for the first."""
    f_statistic: float | None
    """F against the model before it. Null unless they are nested, with the same random terms."""
    df_denominator: float | None
    """The denominator degrees of freedom of F, which may be fractional."""
    p_value: float | None
    """The p-value of F, or of `chi_squared` if there is no F."""
    chi_squared: float | None
    """If either model is mixed: twice the rise in the log likelihood."""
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
    formulas = [cast(Formula, specification.formula) for specification in specifications]
    _require_one_response(formulas)
    shared = specifications[0]
    plan = plan_formulas(source, formulas, shared.roles, shared.levels)
    for terms in plan.terms:
        advice = "It has no likelihood. Test its terms with /test, or list fits with /tabulate."
        refuse_instruments(terms, "/compare", advice)
    table = plan.sheet.read(plan.specs)
    rows = complete_rows(table, plan.roles, shared.drop_missing)

    clusters = learn_grouping(plan.roles.clusters[0], rows) if plan.roles.clusters else None
    is_robust = estimator.covariance != "classical"

    models: list[Model] = []
    datasets, cv_rmses = [], []
    notices = rows.omissions.warnings()
    for specification, terms in zip(specifications, plan.terms, strict=True):
        data = model_data(specification, plan._replace(terms=[terms]), kinds_of(table), rows)
        model = fit_comparable(data, estimator)
        models.append(model)
        datasets.append(data)
        model_notices = data.notices + model.fitting_warnings() + model.warnings()
        cv_rmses.append(cv_rmse(model, rows, clusters, model_notices))
        for notice in model_notices:
            notices.append(Notice(notice.code, f"Model {len(models)}: {notice.message}"))

    log_evidences = [log_evidence(model, models[0]) for model in models]
    compared = []
    for index, model in enumerate(models):
        summary, n_added, test = model.summary(), None, NestedTest()
        if index:
            n_added = model.n_parameters - models[index - 1].n_parameters
            test = _test_against_previous(
                models, datasets, index, rows, notices, is_robust=is_robust
            )
        row = ComparedModel(
            formula=formulas[index].text,
            df_residual=summary.df_residual,
            rss=summary.rss,
            adj_r_squared=summary.adj_r_squared,
            aic=summary.aic,
            bic=summary.bic,
            cv_rmse=cv_rmses[index],
            df=n_added,
            f_statistic=test.f_statistic,
            df_denominator=test.df_denominator,
            p_value=test.p_value,
            chi_squared=test.chi_squared,
            log_likelihood=summary.log_likelihood,
            log_bayes_factor=log_evidences[index] - log_evidences[0],
        )
        compared.append(row)
    if any(map(math.isnan, log_evidences)):
        needs = "an intercept, the same offset, no random or absorbed effects and no perfect fit"
        notices.append(Notice("no_bayes_factor", f"A Bayes factor needs models with {needs}."))
    return Comparison(models[0].data.inputs.n, compared, notices)


def _require_one_response(formulas: Sequence[Formula]) -> None:
    first = formulas[0].response.text
    for formula in formulas:
        if formula.response.text != first:
            responses = f"{quoted(first)} and {quoted(formula.response.text)}"
            detail = f"Models of different responses do not compare: {responses}."
            raise Problem("different_responses", detail)


def _test_against_previous(
    models: Sequence[Model],
    datasets: Sequence[ModelData],
    index: int,
    rows: HeldRows,
    notices: list[Notice],
    *,
    is_robust: bool,
) -> NestedTest:
    """Either model may be the larger. Adds to `notices` the reason for a test that is null.

    `is_robust` says whether the request itself chose a robust covariance.
    """
    small, large = models[index - 1], models[index]
    if large.n_parameters <= small.n_parameters:
        small, large = large, small
    names = f"Models {index} and {index + 1}"
    if not is_nested(small, large, rows):
        message = f"{names} are not nested, so no test applies. Compare their AIC."
        notices.append(Notice("not_nested", message))
        return NestedTest()
    if large.n_parameters == small.n_parameters:
        message = f"{names} span the same columns, so there is nothing to test."
        notices.append(Notice("same_model", message))
        return NestedTest()
    of_effects = adds_effects(small, large, rows)
    if of_effects and is_robust:
        message = f"{names} differ in absorbed effects, which have no robust test. For the"
        advice = "classical F, leave out `covariance` and `cluster`."
        notices.append(Notice("no_robust_test", f"{message} {advice}"))
        return NestedTest()
    test = nested_test(small, large, datasets[models.index(large)], models, of_effects=of_effects)
    if test.f_statistic is not None and math.isnan(test.f_statistic):
        reasons, already_given = large.warnings(has_null_error=True), large.warnings()
        notices += [notice for notice in reasons if notice not in already_given]
    return test
