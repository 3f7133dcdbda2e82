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
from ..design.transforms import transform_of
from ..errors import OutOfRange
from ..limits import enforce_limit
from ..models.linear import LinearModel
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


def anova(model: LinearModel, anova_type: int) -> list[AnovaRow]:
    design, solution = model.design, model.solution
    work = 20 * len(design.layout) * design.width**2
    enforce_limit("max_work", work, "Multiply-adds for the analysis of variance")
    if anova_type == 1:
        tests = _after_earlier(model)
    else:
        tests = [
            (_after_others if anova_type == 2 else _on_average)(model, term)
            for term in design.layout
        ]
    table = []
    for term, test in zip(design.layout, tests, strict=True):
        if math.isinf(test.sum_sq):
            raise OutOfRange("The terms' sums of squares")
        share = (
            math.nan
            if solution.is_constant
            else test.sum_sq / (test.sum_sq + solution.rss or math.nan)
        )
        figures = test.statistic, test.df_denominator, test.p_value, share
        table.append(AnovaRow(term.label, test.df, test.sum_sq, *figures))
    return [*table, AnovaRow("Residuals", solution.residual_df, solution.rss)]


def _after_earlier(model: Model) -> list[FTest]:
    """Type I: each term is dropped from the model that has already lost every later one."""
    design, last = model.design, model.design.width - 1
    groups = [slice(last - term.places.stop, last - term.places.start) for term in design.layout]
    return model.nested_tests(_unit_rows(design, range(last - 1, 0, -1)), groups)


def _after_others(model: Model, term: TermColumns) -> FTest:
    """Type II: the term is dropped from the model that has lost the terms which contain it."""
    own = _variables(term)
    lost = [
        place for other in model.design.layout if own < _variables(other) for place in other.places
    ]
    contrasts = _unit_rows(model.design, [*lost, *term.places])
    return model.nested_tests(contrasts, [slice(len(lost), len(contrasts))])[0]


def _on_average(model: Model, term: TermColumns) -> FTest:
    """Type III: the term's effect, averaged evenly over the levels of the other factors."""
    # A factor with a column for every level also stands for the term without that factor.
    choices = [
        (True, False) if part.levels is not None and not part.first_level else (True,)
        for part in term.parts
    ]
    effects = [
        {part.variable.text for part, is_in in zip(term.parts, choice, strict=True) if is_in}
        for choice in product(*choices)
    ]
    design = model.design
    rows = np.vstack([_effect(design, own) for own in effects if own or not design.terms.intercept])
    return model.joint_test(rows[independent_rows(rows, 1e-9)])


def _effect(design: Design, variables: set[str]) -> Floats:
    """The contrasts that are zero when these variables have no joint effect, on average."""
    found = []
    for term in design.layout:
        others = (part for part in term.parts if part.variable.text not in variables)
        if variables <= _variables(term) and all(part.levels is not None for part in others):
            # The first variable's columns vary fastest.
            factors: list[Any] = [_weights(part, variables) for part in term.parts[::-1]]
            weights = reduce(np.kron, factors)
            found.append(
                np.pad(weights, ((0, 0), (term.places.start, design.width - term.places.stop)))
            )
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
