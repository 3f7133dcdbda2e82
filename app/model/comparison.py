"""Several models of one response, fitted to the rows that all of them can use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..budget import claim
from ..design.design import Levels
from ..design.frame import HeldRows, Roles, complete_rows
from ..design.learning import learn
from ..design.reading import kinds_of, plan_reading
from ..errors import Notice, Problem, quoted
from ..formula.terms import read_formula
from ..numerics.bayes.factors import log_bayes_factor
from ..numerics.solution import Solution
from ..numerics.summary import f_tail, summarise
from ..tables.table import Source
from .estimation import estimate
from .model import Model
from .nesting import are_nested
from .notices import aliasing_notices, noise_notices, omission_notices
from .training import Training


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
    """F against the model before it, scaled by the largest model. Null unless they are nested."""
    p_value: float | None
    """The p-value of F."""
    log_bayes_factor: float | None
    """Natural log of the Bayes factor against the first model, under the Zellner-Siow prior."""


class Comparison(NamedTuple):
    n: int
    models: list[ComparedModel]
    notices: list[Notice]


def compare(
    source: Source,
    texts: Sequence[str],
    roles: Roles,
    levels: Mapping[str, Levels],
    drop_missing: bool,
) -> Comparison:
    claim(work=3e6 * len(texts))
    formulas = [read_formula(text) for text in texts]
    if others := [other for other in formulas if other.response.text != formulas[0].response.text]:
        responses = f"{quoted(formulas[0].response.text)} and {quoted(others[0].response.text)}"
        raise Problem(
            "different_responses", f"Models of different responses do not compare: {responses}."
        )
    sheet, expanded, specs = plan_reading(source, formulas, roles, levels)
    table = sheet.read(specs)
    rows = complete_rows(table, roles, drop_missing)
    notices, models = omission_notices(rows.omissions), []
    for number, terms in enumerate(expanded, 1):
        design, own = learn(terms, kinds_of(terms, table), levels, rows)
        models.append(model := estimate(Training(design, rows, roles.weights is not None, [])))
        own += aliasing_notices(model) + noise_notices(model)
        notices += [Notice(notice.code, f"Model {number}: {notice.message}") for notice in own]
    largest = min((model.solution for model in models), key=lambda solution: solution.residual_df)
    evidence = [_evidence(model.solution) for model in models]
    compared = []
    for index, (text, model) in enumerate(zip(texts, models, strict=True)):
        summary = summarise(model.triangle, model.solution, model.covariance, model.n_dropped)
        df, statistic, p_value = None, None, None
        if index:
            df, statistic, p_value = _test(
                models[index - 1], model, largest, rows, index + 1, notices
            )
        compared.append(
            ComparedModel(
                text,
                summary.df_residual,
                summary.rss,
                summary.adj_r_squared,
                summary.aic,
                summary.bic,
                df,
                statistic,
                p_value,
                evidence[index] - evidence[0],
            )
        )
    if any(map(math.isnan, evidence)):
        message = "A Bayes factor needs two models that have an intercept and do not fit perfectly."
        notices.append(Notice("no_bayes_factor", message))
    return Comparison(largest.n, compared, notices)


def _test(
    before: Model,
    model: Model,
    largest: Solution,
    rows: HeldRows,
    number: int,
    notices: list[Notice],
) -> tuple[int, float | None, float | None]:
    df = model.solution.rank - before.solution.rank
    pair = f"Models {number - 1} and {number}"
    if not are_nested(before, model, rows):
        notices.append(
            Notice("not_nested", f"{pair} are not nested, so no F applies. Compare their AIC.")
        )
    elif not df:
        notices.append(
            Notice("same_model", f"{pair} span the same columns, so there is nothing to test.")
        )
    elif not largest.is_perfect:
        statistic = max((before.solution.rss - model.solution.rss) / df, 0) / largest.sigma**2
        return df, statistic, f_tail(statistic, abs(df), largest.residual_df)
    return df, None, None


def _evidence(solution: Solution) -> float:
    if solution.is_perfect or not solution.spans_constant:
        return math.nan
    unexplained = min((solution.residual_length / solution.spread.item(-1)) ** 2, 1)
    return log_bayes_factor(solution.n, solution.rank - 1, unexplained)
