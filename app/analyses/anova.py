"""The analysis of variance. Its three types differ only in the contrasts that they test.

A term contains another if it has all of that term's variables, as `a:b` contains `a`. The model
tests groups of contrasts in turn, each for what it adds to those before it. So to test a term in a
model without some others, the others' contrasts go first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress, product
from typing import Any

import numpy as np

from ..arrays import Floats
from ..design.design import Coding, Design, TermColumns
from ..design.transforms import transform_of
from ..errors import OutOfRange
from ..limits import enforce_limit
from ..models.model import Model
from ..numerics.distributions import FTest
from ..numerics.rank import independent_rows

_REDUNDANCY_TOLERANCE = 1e-9
"""The entries of a Type III contrast are simple fractions, so a redundant one is plain to see."""
_WORK_PER_CONTRAST = 20
"""About how many multiply-adds testing one contrast takes, in units of the squared width."""


@dataclass
class AnovaRow:
    """What one term adds to the model."""

    term: str
    """The term, or `Residuals` in the last row."""
    df: int
    """Its degrees of freedom."""
    sum_sq: float
    """The fall in the weighted residual sum of squares that it brings."""
    f_statistic: float | None = None
    """F for the term. With a robust covariance, the Wald test of the same hypothesis."""
    df_denominator: float | None = None
    """The denominator degrees of freedom of F, which may be fractional."""
    p_value: float | None = None
    """The p-value of F."""
    partial_eta_squared: float | None = None
    """`sum_sq` as a share of itself plus the residual sum of squares."""


def anova(model: Model, anova_type: int) -> list[AnovaRow]:
    terms, noise = model.design.layout, model.noise
    if len(terms) == 1 and len(terms[0].codings) == 1:
        anova_type = 1  # The types then agree, and lmerTest takes its df from this one.
    tests = {1: _type_1_tests, 2: _type_2_tests, 3: _type_3_tests}[anova_type](model)
    table = [_row(model, term, test) for term, test in zip(terms, tests, strict=True)]
    if model.common_error_df is not None:
        table.append(AnovaRow("Residuals", df=model.common_error_df, sum_sq=noise.rss))
    return table


def _row(model: Model, term: TermColumns, test: FTest) -> AnovaRow:
    noise = model.noise
    if math.isinf(test.sum_sq):
        raise OutOfRange("The terms' sums of squares")
    error_sum_sq = noise.rss
    if model.common_error_df is None:  # Each term is tested against an error of its own.
        error_sum_sq = noise.sigma**2 * test.df_denominator
    total = test.sum_sq + error_sum_sq
    return AnovaRow(
        term=term.label,
        df=test.df,
        sum_sq=test.sum_sq,
        f_statistic=test.statistic,
        df_denominator=test.df_denominator,
        p_value=test.p_value,
        partial_eta_squared=math.nan if noise.is_constant or not total else test.sum_sq / total,
    )


def _type_1_tests(model: Model) -> list[FTest]:
    """Each term is dropped from the model that has already lost every later term."""
    design = model.design
    _check_work(design, design.width)
    response = design.width - 1
    last_to_first = _unit_contrasts(design, range(response - 1, 0, -1))
    groups = [
        slice(response - term.columns.stop, response - term.columns.start) for term in design.layout
    ]
    return model.nested_tests(last_to_first, groups)


def _type_2_tests(model: Model) -> list[FTest]:
    """Each term is dropped from the model that has already lost the terms which contain it."""
    design = model.design
    containing = _columns_of_containing_terms(design.layout)
    n_own_columns = sum(len(term.columns) for term in design.layout)
    _check_work(design, n_own_columns + sum(map(len, containing)))
    tests = []
    for term, dropped_first in zip(design.layout, containing, strict=True):
        contrasts = _unit_contrasts(design, [*dropped_first, *term.columns[::-1]])
        if dropped_first:
            tests += model.nested_tests(contrasts, [slice(len(dropped_first), len(contrasts))])
        else:
            tests.append(model.joint_test(contrasts))
    return tests


def _columns_of_containing_terms(terms: Sequence[TermColumns]) -> list[list[int]]:
    """For each term, the columns of the other terms that contain it."""
    with_variables = [(term, _variables(term)) for term in terms]
    by_term = []
    for term, variables in with_variables:
        columns: list[int] = []
        for larger, larger_variables in with_variables:
            if variables <= larger_variables and larger is not term:
                columns += larger.columns
        by_term.append(columns)
    return by_term


def _type_3_tests(model: Model) -> list[FTest]:
    """Each term's effect is averaged evenly over the levels of the other factors."""
    design = model.design
    _check_work(design, design.width)
    tests = []
    for term in design.layout:
        effects = _effects_within(design, term)
        contrasts = np.vstack([_effect_contrasts(design, variables) for variables in effects])
        independent = independent_rows(contrasts, _REDUNDANCY_TOLERANCE)
        tests.append(model.joint_test(contrasts[independent]))
    return tests


def _effects_within(design: Design, term: TermColumns) -> list[set[str]]:
    """The effects that a term's columns span, each as a set of variables.

    A factor that has a column for every level also spans the term without that factor.
    """
    fully_coded = [
        coding.variable.text for coding in term.codings if coding.levels and not coding.first_level
    ]
    effects = []
    for is_dropped in product((False, True), repeat=len(fully_coded)):
        variables = _variables(term).difference(compress(fully_coded, is_dropped))
        if variables or not design.terms.intercept:  # The empty set is the intercept's effect.
            effects.append(variables)
    return effects


def _effect_contrasts(design: Design, variables: set[str]) -> Floats:
    """The contrasts that are zero when these variables have no joint effect, on average.

    A term takes part if it has all these variables, and any others that it has are factors.
    """
    by_term = []
    for term in design.layout:
        rest = (coding for coding in term.codings if coding.variable.text not in variables)
        if variables <= _variables(term) and all(coding.levels is not None for coding in rest):
            # The order is reversed because the first variable's columns vary fastest.
            by_variable: list[Any] = [
                _variable_weights(coding, variables) for coding in term.codings
            ]
            weights = reduce(np.kron, by_variable[::-1])
            margins = term.columns.start, design.width - term.columns.stop
            by_term.append(np.pad(weights, ((0, 0), margins)))
    return np.asarray(np.sum(by_term, axis=0))


def _variable_weights(coding: Coding, tested: set[str]) -> Floats:
    """The contrasts among one variable's own columns, as `(n_contrasts, n_columns)`.

    A number keeps its columns. A tested factor gives each level less the first, and any other
    factor gives the average of its levels.
    """
    if coding.levels is None:
        return np.eye(transform_of(coding.variable).width)
    indicators = np.eye(len(coding.levels))[:, coding.first_level :]
    if coding.variable.text in tested:
        return np.asarray(indicators[1:] - indicators[0])
    return np.asarray(indicators.mean(axis=0, keepdims=True))


def _variables(term: TermColumns) -> set[str]:
    return {coding.variable.text for coding in term.codings}


def _unit_contrasts(design: Design, columns: Sequence[int]) -> Floats:
    """For each of these columns of a block, the contrast that is its coefficient."""
    contrasts = np.zeros((len(columns), design.width))
    contrasts[range(len(columns)), columns] = 1
    return contrasts


def _check_work(design: Design, n_contrasts: int) -> None:
    work = _WORK_PER_CONTRAST * n_contrasts * design.width**2
    enforce_limit("max_work", work, "Multiply-adds for the analysis of variance")
