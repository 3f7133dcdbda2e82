"""How two models of the same rows compare: whether one lies within the other, and its test."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats
from ..design.blocks import design_block, over_blocks
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.random_terms import contains_variances
from ..design.reading import ModelData
from ..numerics.bayes.posterior import log_bayes_factor
from ..numerics.distributions import FTest
from ..numerics.solution import solve
from ..numerics.triangle import Triangle, merge, reduce_rows, scaled_rows
from ..numerics.wald import Restriction, f_test
from .estimators import Estimator, refuse_absorbed_effects
from .inference import LeastSquaresInference
from .model import Model


class NestedTest(NamedTuple):
    """The test of a smaller model against a larger one: by F, or else by the likelihood ratio."""

    f_statistic: float | None = None
    df_denominator: float | None = None
    p_value: float | None = None
    chi_squared: float | None = None


def fit_comparable(data: ModelData, estimator: Estimator) -> Model:
    """A mixed model is fitted by ML, since REML's likelihoods compare only for one design."""
    terms = data.design.terms
    refuse_absorbed_effects(terms, "/compare", "test the slopes together with /test")
    return estimator._replace(method="ml" if terms.random else None).fit(data)


def log_evidence(model: Model, first: Model) -> float:
    """The log Bayes factor against the mean alone. NaN if it cannot be set beside `first`'s."""
    if model.effects is not None or not _have_same_offsets(model, first):
        return math.nan
    return log_bayes_factor(model.solution)


def is_nested(small: Model, large: Model, rows: HeldRows) -> bool:
    """Whether `small` is a special case of `large`, however their formulas are written."""
    return _spans(large, small, rows) and contains_variances(large.design, small.design, rows)


def nested_test(small: Model, large: Model, models: Sequence[Model], rows: Rows) -> NestedTest:
    """The test of `small` within `large`. `models` are all that are being compared."""
    if not isinstance(large.inference, LeastSquaresInference):
        return _likelihood_ratio_test(small, large)
    if large.inference.covariance.root is None:
        test = _classical_f_test(small, large, _largest_containing(large, models, rows))
    else:
        restriction = _restriction_to(small, large, rows)
        test = f_test(large.solution, large.inference.covariance, restriction)
    return NestedTest(
        f_statistic=test.statistic, df_denominator=test.df_denominator, p_value=test.p_value
    )


def _likelihood_ratio_test(small: Model, large: Model) -> NestedTest:
    gain = (large.summary().log_likelihood or 0) - (small.summary().log_likelihood or 0)
    statistic = 2 * max(gain, 0)
    df = large.n_parameters - small.n_parameters
    return NestedTest(p_value=float(chdtrc(df, statistic)), chi_squared=statistic)


def _largest_containing(model: Model, models: Sequence[Model], rows: Rows) -> Model:
    """The largest least-squares model that contains this one, which may be itself."""
    candidates = [other for other in models if not other.n_variances]
    candidates.sort(key=lambda other: -other.n_parameters)
    return next(other for other in candidates if _spans(other, model, rows))


def _classical_f_test(small: Model, large: Model, largest: Model) -> FTest:
    """As in R's anova(), the largest model gives the variance of the noise."""
    df = large.n_parameters - small.n_parameters
    sum_sq = max(small.noise.rss - large.noise.rss, 0)
    noise = largest.noise
    statistic = math.nan if noise.is_perfect else sum_sq / df / noise.sigma**2
    return FTest(statistic=statistic, df=df, df_denominator=noise.df, sum_sq=sum_sq)


def _restriction_to(small: Model, large: Model, rows: Rows) -> Restriction:
    """The hypothesis, in `large`, that makes it `small`.

    It says that the small model's residuals have no part along the directions that it lacks.
    """
    small_projection, large_projection = small.projection, large.projection
    assert small_projection is not None
    assert large_projection is not None

    def step(block: Floats, frame: ModelFrame) -> Floats:
        weights = frame.weighting.weights()
        small_rows = small_projection.whiten(design_block(small.design, frame), frame)
        large_rows = large_projection.whiten(block, frame)[:, :-1]
        return np.asarray(scaled_rows(large_rows, weights).T @ scaled_rows(small_rows, weights))

    # (large rank, small rank + 1): the small model's columns and residuals, in the large one.
    products = sum(over_blocks(large.design, rows, step), np.zeros(()))
    n_added = large.solution.rank - small.solution.rank
    orthogonal, _ = np.linalg.qr(products[:, :-1], mode="complete")
    directions = orthogonal.T[-n_added:]
    return Restriction(directions, directions @ products[:, -1])


def _spans(large: Model, small: Model, rows: Rows) -> bool:
    """Whether the small model's columns, and any change of offset, add nothing to the large one."""
    if small.solution.spans_constant and not large.solution.spans_constant:
        return False
    large_names = set(large.design.names)
    small_columns = enumerate(small.design.names, small.design.coefficient_columns.start)
    added = [column for column, name in small_columns if column and name not in large_names]
    if not added and _have_same_offsets(large, small):
        return True
    joint = _joint_triangle(large, small, added, rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def _have_same_offsets(first: Model, second: Model) -> bool:
    first_offsets = {offset.text for offset in first.design.terms.offsets}
    return first_offsets == {offset.text for offset in second.design.terms.offsets}


def _joint_triangle(large: Model, small: Model, added: list[int], rows: Rows) -> Triangle:
    """The triangle of the large design beside the `added` columns of the small one.

    Those are followed by the difference of the two models' offsets, and by the response.
    """

    def step(block: Floats, frame: ModelFrame) -> Triangle:
        large_columns, small_columns = block.T, design_block(small.design, frame).T
        offset_difference = small_columns[-1] - large_columns[-1]
        columns = [large_columns[:-1], small_columns[added], offset_difference, small_columns[-1]]
        return reduce_rows(np.vstack(columns).T, frame.weighting)

    triangles = iter(over_blocks(large.design, rows, step))
    joint = next(triangles)
    for triangle in triangles:
        joint = merge([joint, triangle])
    large_rounding, small_rounding = _inherited_rounding(large), _inherited_rounding(small)
    offset_rounding = large.solution.rounding[-1] + small.solution.rounding[-1]
    rounding = [large_rounding[:-1], small_rounding[added], offset_rounding, small_rounding[-1]]
    return joint._replace(inherited_rounding=np.hstack(rounding))


def _inherited_rounding(model: Model) -> Floats:
    rounding = model.triangle.inherited_rounding
    return np.zeros(model.design.width) if rounding is None else rounding
