"""The analysis of variance. Its three types differ only in the contrasts that they test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from ..arrays import Floats
from ..design.design import Design, Part, TermColumns
from ..design.functions import transform_of
from ..errors import OutOfRange
from ..limits import enforce_limit
from ..models.model import Model
from ..numerics.distributions import FTest
from ..numerics.rank import independent_rows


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
    design, noise = model.design, model.noise
    if [len(term.parts) for term in design.layout] == [1]:
        anova_type = 1  # the types then agree, and lmerTest takes its df from this one
    tests = {1: _after_earlier, 2: _after_others, 3: _on_average}[anova_type](model)
    table = []
    for term, test in zip(design.layout, tests, strict=True):
        if math.isinf(test.sum_sq):
            raise OutOfRange("The terms' sums of squares")
        error_sum_sq = noise.rss
        if model.common_error_df is None:
            error_sum_sq = noise.sigma**2 * test.df_denominator
        total = test.sum_sq + error_sum_sq
        share = math.nan if noise.is_constant or not total else test.sum_sq / total
        figures = test.statistic, test.df_denominator, test.p_value, share
        table.append(AnovaRow(term.label, test.df, test.sum_sq, *figures))
    if model.common_error_df is not None:
        table.append(AnovaRow("Residuals", model.common_error_df, noise.rss))
    return table


def _after_earlier(model: Model) -> list[FTest]:
    """Type I: each term is dropped from the model that has already lost every later one."""
    design, last = model.design, model.design.width - 1
    _check_work(design, design.width)
    groups = [slice(last - term.columns.stop, last - term.columns.start) for term in design.layout]
    return model.nested_tests(_unit_rows(design, range(last - 1, 0, -1)), groups)


def _after_others(model: Model) -> list[FTest]:
    """Type II: each term is dropped from the model that has lost the terms which contain it."""
    design, tests = model.design, []
    terms = [(_variables(term), term.columns) for term in design.layout]
    relatives = [
        [place for theirs, places in terms if own <= theirs for place in places] for own, _ in terms
    ]
    _check_work(design, sum(map(len, relatives)))
    for term, places in zip(design.layout, relatives, strict=True):
        lost = [place for place in places if place not in term.columns]
        contrasts = _unit_rows(design, [*lost, *term.columns[::-1]])
        own = slice(len(lost), len(contrasts))
        tests += model.nested_tests(contrasts, [own]) if lost else [model.joint_test(contrasts)]
    return tests


def _on_average(model: Model) -> list[FTest]:
    """Type III: each term's effect, averaged evenly over the levels of the other factors."""
    design, tests = model.design, []
    _check_work(design, design.width)
    for term in design.layout:
        # A factor with a column for every level also stands for the term without that factor.
        full = [part.variable.text for part in term.parts if part.levels and not part.first_level]
        choices = product(*([(), (text,)] for text in full))
        effects = [_variables(term).difference(*dropped) for dropped in choices]
        effects = [own for own in effects if own or not design.terms.intercept]
        rows = np.vstack([_effect(design, own) for own in effects])
        tests.append(model.joint_test(rows[independent_rows(rows, 1e-9)]))
    return tests


def _check_work(design: Design, contrasts: int) -> None:
    work = 20 * contrasts * design.width**2
    enforce_limit("max_work", work, "Multiply-adds for the analysis of variance")


def _effect(design: Design, variables: set[str]) -> Floats:
    """The contrasts that are zero when these variables have no joint effect, on average."""
    found = []
    for term in design.layout:
        others = (part for part in term.parts if part.variable.text not in variables)
        if variables <= _variables(term) and all(part.levels is not None for part in others):
            # The first variable's columns vary fastest.
            factors: list[Any] = [_weights(part, variables) for part in term.parts[::-1]]
            margins = term.columns.start, design.width - term.columns.stop
            found.append(np.pad(reduce(np.kron, factors), ((0, 0), margins)))
    return np.asarray(np.sum(found, axis=0))


def _weights(part: Part, variables: set[str]) -> Floats:
    """A number as it is, the differences between a factor's levels, or their average."""
    if part.levels is None:
        return np.eye(transform_of(part.variable).width)
    levels = np.eye(len(part.levels))[:, part.first_level :]
    is_tested = part.variable.text in variables
    return np.asarray(levels[1:] - levels[0] if is_tested else levels.mean(axis=0, keepdims=True))


def _variables(term: TermColumns) -> set[str]:
    return {part.variable.text for part in term.parts}


def _unit_rows(design: Design, places: Sequence[int]) -> Floats:
    rows = np.zeros((len(places), design.width))
    rows[range(len(places)), places] = 1
    return rows
