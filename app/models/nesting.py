"""How two models of the same rows compare: whether one lies within the other, and its test."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats
from ..design.blocks import design_block, over_blocks
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.random_terms import contains_variances
from ..design.reading import ModelData
from ..numerics.bayes.update import log_bayes_factor
from ..numerics.distributions import FTest
from ..numerics.solution import solve
from ..numerics.triangle import Triangle, merge, reduce_rows, scaled_rows
from ..numerics.wald import Restriction, f_test
from .estimation import Estimator
from .kinds import fit_model, require_columns
from .linear import LinearModel


class NestedTest(NamedTuple):
    f_statistic: float | None = None
    df_denominator: float | None = None
    p_value: float | None = None
    chi_squared: float | None = None


def fit_comparable(data: ModelData, estimator: Estimator) -> LinearModel:
    """A mixed model is fitted by ML, since REML's likelihoods compare only for one design."""
    require_columns(data.design.terms, "/compare", "test the slopes together with /test")
    return fit_model(data, estimator._replace(method="ml" if data.design.terms.random else None))


def evidence(model: LinearModel, first: LinearModel) -> float:
    """Its log Bayes factor against the mean alone, or NaN if it has none to set beside `first`."""
    has_none = model.n_variances or not _same_offsets(model, first)
    return math.nan if has_none else log_bayes_factor(model.solution)


def is_nested(small: LinearModel, large: LinearModel, rows: HeldRows) -> bool:
    """Whether `small` is a special case of `large`, however their formulas are written."""
    return _spans(large, small, rows) and contains_variances(large.design, small.design, rows)


def nested_test(
    small: LinearModel, large: LinearModel, others: Sequence[LinearModel], rows: Rows
) -> NestedTest:
    """The likelihood ratio if there are variances to estimate, or else F."""
    if large.n_variances:
        before, after = (model.summary().log_likelihood or 0 for model in (small, large))
        df = large.solution.rank + large.n_variances - small.solution.rank - small.n_variances
        statistic = 2 * max(after - before, 0)
        return NestedTest(p_value=float(chdtrc(df, statistic)), chi_squared=statistic)
    by_size = sorted(others, key=lambda model: -model.solution.rank)
    largest = next(one for one in by_size if not one.n_variances and _spans(one, large, rows))
    test = _f_test(small, large, largest, rows)
    return NestedTest(test.statistic, test.df_denominator, test.p_value)


def _spans(large: LinearModel, small: LinearModel, rows: Rows) -> bool:
    """It does if the small model's columns, and any change of offset, add nothing to its rank."""
    if small.solution.spans_constant and not large.solution.spans_constant:
        return False
    known = set(large.design.names)
    named = enumerate(small.design.names, small.solution.coefficient_columns.start)
    added = [place for place, name in named if place and name not in known]
    if not added and _same_offsets(large, small):
        return True
    joint = _side_by_side(large, small, added, rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def _same_offsets(*models: LinearModel) -> bool:
    return len({frozenset(one.text for one in model.design.terms.offsets) for model in models}) == 1


def _f_test(small: LinearModel, large: LinearModel, largest: LinearModel, rows: Rows) -> FTest:
    """R's F, scaled by `largest`. Under a robust covariance, the Wald test in `large`."""
    df = large.solution.rank - small.solution.rank
    if large.covariance.root is None:
        scale, gain = largest.solution, max(small.rss - large.rss, 0)
        statistic = math.nan if scale.is_perfect else gain / df / scale.sigma**2
        return FTest(statistic, df, scale.residual_df, gain)

    def overlap(block: Floats, frame: ModelFrame) -> Floats:
        other = small.whitened(design_block(small.design, frame), frame)
        own, other = (
            scaled_rows(whitened, frame.weighting.weights())
            for whitened in (large.whitened(block, frame)[:, :-1], other)
        )
        return np.asarray(own.T @ other)

    # The hypothesis is that the small model's residuals have no part in the directions it lacks.
    shared = sum(over_blocks(large.design, rows, overlap), np.zeros(()))
    directions = np.linalg.qr(shared[:, :-1], mode="complete")[0].T[-df:]
    gaps = directions @ shared[:, -1]
    return f_test(large.solution, large.covariance, Restriction(directions, gaps))


def _side_by_side(
    large: LinearModel, small: LinearModel, places: list[int], rows: Rows
) -> Triangle:
    """The triangle of the large design, and then of the small model's columns at `places`.

    Those are followed by the difference of the two offsets, and by the response.
    """

    def step(block: Floats, frame: ModelFrame) -> Triangle:
        other = design_block(small.design, frame).T
        columns = np.vstack([block.T[:-1], other[places], other[-1] - block.T[-1], other[-1]])
        return reduce_rows(columns.T, frame.weighting)

    joint = reduce(lambda *pair: merge(pair), over_blocks(large.design, rows, step))
    own, other = (
        np.zeros(one.design.width)
        if one.triangle.inherited_rounding is None
        else one.triangle.inherited_rounding
        for one in (large, small)
    )
    shift = large.solution.rounding[-1] + small.solution.rounding[-1]
    return joint._replace(inherited_rounding=np.r_[own[:-1], other[places], shift, other[-1]])
