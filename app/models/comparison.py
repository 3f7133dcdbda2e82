"""How two models of the same rows compare: whether one lies within the other, and its test."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..arrays import Floats
from ..design.blocks import design_block, over_blocks
from ..design.frame import HeldRows, ModelFrame, Rows
from ..design.grouping import Grouping
from ..design.random_terms import contains_variances
from ..design.reading import ModelData, Specification
from ..design.responses import with_response
from ..design.roles import Roles
from ..formula.syntax import column, is_offset
from ..numerics.bayes.posterior import log_bayes_factor
from ..numerics.distributions import FTest
from ..numerics.solution import solve
from ..numerics.triangle import Triangle, merge, norms, reduce_rows, scaled_rows
from ..numerics.wald import Restriction, f_test
from ..tables.table import Numbers
from .estimators import Estimator
from .inference import LeastSquaresInference
from .model import Model
from .parts import Projection
from .satterthwaite import SatterthwaiteInference

_PROBE = "(probe)"
"""The name of the made-up response by which `_fits_exactly` tries a model."""
_PROBE_TOLERANCE = 1e-6
"""A probe is a sum of vectors whose norms are near 1, so a residual below this is rounding."""


class NestedTest(NamedTuple):
    """The test of a smaller model against a larger one: by F, or else by the likelihood ratio."""

    f_statistic: float | None = None
    df_denominator: float | None = None
    p_value: float | None = None
    chi_squared: float | None = None


def fit_comparable(data: ModelData, estimator: Estimator) -> Model:
    """A mixed model is fitted by ML, since REML's likelihoods compare only for one design."""
    return estimator._replace(method="ml" if data.design.terms.random else None).fit(data)


def log_evidence(model: Model, first: Model) -> float:
    """The log Bayes factor against the mean alone. NaN if it cannot be set beside `first`'s."""
    if model.effects is not None or not _have_same_offsets(model, first):
        return math.nan
    return log_bayes_factor(model.solution)


def is_nested(small: Model, large: Model, rows: HeldRows) -> bool:
    """Whether `small` is a special case of `large`, however their formulas are written."""
    return _spans(large, small, rows) and contains_variances(large.design, small.design, rows)


def adds_effects(small: Model, large: Model, rows: HeldRows) -> bool:
    """Whether `large` absorbs effects that `small` has neither absorbed nor as columns."""
    added = _absorbed_only_in(large, small)
    if not added:
        return False
    probe = _arbitrary_effects(added, rows.frame, np.random.default_rng(0))
    return not _fits_exactly(small, probe, rows)


def nested_test(
    small: Model, large: Model, large_data: ModelData, models: Sequence[Model], *, of_effects: bool
) -> NestedTest:
    """The test of `small` within `large`. `models` are all that are being compared.

    Absorbed effects have no robust covariance, so a test `of_effects` is the classical F. With few
    levels a likelihood ratio's p-value is too small, so mixed models get an F too where they can.
    """
    rows, chi_squared = large_data.rows, None
    assert isinstance(rows, HeldRows)
    if not isinstance(large.inference, LeastSquaresInference):
        gain = (large.summary().log_likelihood or 0) - (small.summary().log_likelihood or 0)
        chi_squared = 2 * max(gain, 0)
        if not _differ_only_in_fixed_terms(small, large, rows):
            df = large.n_parameters - small.n_parameters
            return NestedTest(p_value=float(chdtrc(df, chi_squared)), chi_squared=chi_squared)
        test = _satterthwaite_f_test(small, large, large_data)
    elif of_effects or large.inference.covariance.root is None:
        test = _classical_f_test(small, large, _largest_containing(large, models, rows))
    else:
        restriction = _restriction_to(small, large, rows)
        test = f_test(large.solution, large.inference.covariance, restriction)
    return NestedTest(
        f_statistic=test.statistic,
        df_denominator=test.df_denominator,
        p_value=test.p_value,
        chi_squared=chi_squared,
    )


def _differ_only_in_fixed_terms(small: Model, large: Model, rows: HeldRows) -> bool:
    if not small.n_variances or small.solution.rank == large.solution.rank:
        return False
    return contains_variances(small.design, large.design, rows)


def _satterthwaite_f_test(small: Model, large: Model, large_data: ModelData) -> FTest:
    """The F is from a fit by REML."""
    inference = Estimator(method="reml").fit(large_data).inference
    assert isinstance(inference, SatterthwaiteInference)
    is_added = np.isin(large.design.names, small.design.names, invert=True)
    keeps_columns = set(small.design.names) < set(large.design.names)
    n_added = large.solution.rank - small.solution.rank
    only_adds_columns = keeps_columns and is_added.sum() == n_added
    if only_adds_columns and _have_same_offsets(small, large) and not large.aliased_names:
        # The df depend on how the hypothesis is written, and this is how /test would get it.
        return inference.joint_test(large.design.contrasts()[is_added])
    restriction = _restriction_to(_as_ordinary(small), _as_ordinary(large), large_data.rows)
    return inference.restriction_test(restriction)


def _as_ordinary(mixed: Model) -> Model:
    """The ordinary least-squares fit of a mixed model's fixed terms."""
    assert isinstance(mixed.inference, SatterthwaiteInference)
    design, solution = mixed.design, mixed.inference.ordinary
    inference = LeastSquaresInference.classical(design, solution)
    return replace(
        mixed, inference=inference, effects=None, projection=Projection(design, solution)
    )


def _largest_containing(model: Model, models: Sequence[Model], rows: HeldRows) -> Model:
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
    small_effects = _absorbed_only_in(small, large)  # the large model has columns for these

    def step(block: Floats, frame: ModelFrame) -> Floats:
        weights = frame.weighting.weights()
        small_rows = small_projection.whiten(design_block(small.design, frame), frame)
        large_rows = large_projection.whiten(block, frame)[:, :-1]
        weighted = scaled_rows(scaled_rows(large_rows, weights), weights)
        by_level = [_level_sums(weighted, grouping, frame) for grouping in small_effects]
        return np.hstack([*by_level, weighted.T @ small_rows])

    # The small model's dummies, columns and residuals, with a row for each column of the large.
    products = sum(over_blocks(large.design, rows, step), np.zeros(()))
    spanned = np.linalg.qr(products[:, :-1].T, mode="r")
    n_added = large.n_parameters - large.n_variances - small.n_parameters + small.n_variances
    directions = np.linalg.svd(spanned).Vh[-n_added:]
    return Restriction(directions, directions @ products[:, -1])


def _level_sums(columns: Floats, grouping: Grouping, frame: ModelFrame) -> Floats:
    """`(k, n_levels)`: the sums of k columns at each level."""
    codes = grouping.codes(frame)
    return np.array([np.bincount(codes, values, grouping.size) for values in columns.T])


def _spans(large: Model, small: Model, rows: HeldRows) -> bool:
    """Whether the small model's columns, effects and offset add nothing to the large one."""
    if _spans_constant(small) and not _spans_constant(large):
        return False
    large_names = set(large.design.names)
    small_columns = enumerate(small.design.names, small.design.coefficient_columns.start)
    added = [column for column, name in small_columns if column and name not in large_names]
    if not added and not _absorbed_only_in(small, large) and _have_same_offsets(large, small):
        return True
    if small.design.terms.absorbed or large.design.terms.absorbed:
        return _fits_exactly(large, _arbitrary_mean(small, large, rows), rows)
    joint = _joint_triangle(large, small, added, rows)
    return solve(joint, large.solution.spans_constant).rank <= large.solution.rank


def _spans_constant(model: Model) -> bool:
    return model.solution.spans_constant or bool(model.design.terms.absorbed)


def _absorbed_only_in(first: Model, second: Model) -> list[Grouping]:
    """The groupings that the first model absorbs, and the second does not."""
    if not first.design.terms.absorbed:
        return []
    shared = [set(names) for names in second.design.terms.absorbed]
    return [grouping for grouping in first.groupings if set(grouping.names) not in shared]


def _arbitrary_mean(small: Model, large: Model, rows: HeldRows) -> Floats:
    """`(n,)`: a mean that the small model allows, drawn at random, less the large model's offset.

    If some such mean lay outside the large model's span, then almost every one would.
    """
    projection, random = small.projection, np.random.default_rng(0)
    assert projection is not None
    coefficients = random.standard_normal(small.solution.rank)

    def step(block: Floats, frame: ModelFrame) -> Floats:
        offset_difference = design_block(large.design, frame)[:, -1] - block[:, -1]
        return np.array([projection.whiten(block, frame)[:, :-1] @ coefficients, offset_difference])

    mean, offset = np.hstack(list(over_blocks(small.design, rows, step)))
    mean += _arbitrary_effects(_absorbed_only_in(small, large), rows.frame, random)
    if not _have_same_offsets(small, large):
        mean += _with_unit_norm(offset, rows.frame)
    return np.asarray(mean)


def _arbitrary_effects(
    groupings: Sequence[Grouping], frame: ModelFrame, random: np.random.Generator
) -> Floats:
    """`(n,)`: for each row, the sum of a random number for each of its levels."""
    effects = np.zeros(frame.n)
    for grouping in groupings:
        effects += random.standard_normal(grouping.size)[grouping.codes(frame)]
    return _with_unit_norm(effects, frame)


def _with_unit_norm(values: Floats, frame: ModelFrame) -> Floats:
    norm = norms(scaled_rows(values, frame.weighting.weights())[:, None]).item()
    return np.asarray(values / (norm or 1))


def _fits_exactly(model: Model, probe: Floats, rows: HeldRows) -> bool:
    """Whether the model's columns and absorbed effects leave no residual of this response."""
    # An offset becomes a variable that no term uses, so that it is not taken from the probe.
    terms = model.design.terms
    variables = tuple(node.children[0] if is_offset(node) else node for node in terms.variables)
    terms = replace(terms, variables=variables, random=())
    design = with_response(
        replace(model.design, terms=terms), column(_PROBE), {_PROBE: "numeric"}, {}
    )
    columns = rows.frame.columns | {_PROBE: Numbers(probe, complete=True)}
    data = ModelData(
        design=design,
        rows=rows._replace(frame=rows.frame._replace(columns=columns)),
        roles=Roles(),
        specification=Specification(design),
        kinds=design.kinds,
        notices=[],
    )
    return Estimator("classical").fit(data).solution.residual_norm < _PROBE_TOLERANCE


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
