"""The optimum of a mixed model, and what is read from it: the effects, and the tests.

The coefficients are generalised least squares at the best Λ, kept as a correction to the ordinary
fit. Their covariance is itself estimated, which the df of a test allow for. A contrast of variance
v has Satterthwaite's df, 2v² / Var(v), with Var(v) by the delta method from the curvature of the
deviance. An F pools the df of independent t-tests, as Fai and Cornelius do.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers, Mask
from ...errors import Problem, quoted
from ...parallel import ordered_map, spans
from ..distributions import FTest
from ..solution import Solution
from ..triangle import norms
from ..wald import Restriction
from .between import LevelDf, level_df
from .blocks import product_entries, sandwich
from .bounds import correlation_range, covariance_block, level_reliabilities, stage_rows
from .criterion import Criterion
from .products import Products
from .search import ZERO, Point, Space, minimise

_NO_CURVATURE = 1e-8
"""A curvature below this is taken for none, as in lmerTest."""
_SAME_DF = 1e-8
"""Degrees of freedom that differ by less than this are taken as equal, as in lmerTest."""
_NO_SUM_SQ = 1e-18
"""A level's sum of squares that could be rounding alone, where the average level's is 1."""
_NO_RELIABILITY = 1e-9
"""A share of an effect's reliability that could be rounding alone."""
_NO_INFORMATION = 1e-11
"""An eigenvalue of the information, scaled to a unit diagonal, that could be rounding alone."""
_NO_LOADING = 1e-4
"""An entry of such an eigenvector that could be rounding alone."""
_MOST_COVARIANCES = 2**22
"""The covariances between two groupings' effects are kept only if there are no more than this."""
MOST_CORRELATIONS = 2**20
"""The range of their correlations is found from so many pairs of effects at a time."""
_CORRELATIONS_PER_CELL = 8
"""More pairs are read only if they cost little beside the inverse of a crossed stage."""


class FixedEffects(NamedTuple):
    """What turns the ordinary fit's coefficients and tests into those of the mixed model."""

    sigma: float
    df: int
    """The df of sigma: the rows, less the rank under REML."""
    correction: Floats
    """Takes the ordinary fit's whitened columns and residual to the mixed fit's.

    Its shape is `(rank + 1, rank + 1)`.
    """
    vcov_jacobian: Floats
    """The derivatives of the coefficients' covariance by the variances: `(k, rank, rank)`.

    In whitened coordinates that covariance is the identity. The variances are transformed to k
    parameters whose estimates are uncorrelated, each with a standard error of 1.
    """
    sigma_jacobian: Floats | None = None
    """The derivatives of log σ² by the same parameters: `(k,)`. Strings of format 2 lack them."""
    level_dfs: Sequence[LevelDf] = ()
    """A limit on the df for each grouping whose fit is singular."""


class ConditionalModes(NamedTuple):
    """A grouping's fitted random effects. On the user's columns, they are `root @ modes`."""

    root: Floats
    """The block of Λ: `(q, q)`. A column of zeros marks an optimum on the boundary."""
    modes: Floats
    """The conditional modes of the spherical effects u: `(q, n_levels)`."""
    variances: Floats
    """The covariance of each level's u given the coefficients, over σ²: `(q, q, n_levels)`."""
    shifts: Floats | None
    """How far the modes fall as each whitened coefficient rises: `(rank, q, n_levels)`.

    They reveal each level's means of the predictors, so a string seldom keeps them.
    """
    reliabilities: Floats | None = None
    """As in `ShiftBounds`, which is all that a string keeps them for."""
    jacobian: Floats | None = None
    """The derivatives of u's covariance over σ², as in `FixedEffects`: `(k, q, q)`."""


class CrossCovariances(NamedTuple):
    """The covariances between two groupings' effects, at the pairs of levels that share rows."""

    pairs: Integers
    """Each pair as `first_code * second_n_levels + second_code`, in rising order."""
    covariances: Floats
    """The covariances of u given the coefficients, over σ²: `(q_first, q_second, n_pairs)`."""


class Optimum(NamedTuple):
    deviance: float
    """Minus twice the log likelihood, had the weights been 1 and the design orthonormal."""
    fixed: FixedEffects
    conditional_modes: list[ConditionalModes]
    """The effects of each grouping, in the order of the stages."""
    cross_covariances: dict[tuple[int, int], CrossCovariances]
    """The covariances of each two groupings, unless there are too many to keep."""
    correlation_ranges: dict[tuple[int, int], Floats]
    """The least and greatest correlation of two groupings' u at any levels: `(2, q, q)`."""
    random_norm: float
    """The root of the variance that the random effects add to all the weighted rows together."""
    is_identified: bool
    """False if other variances would fit exactly as well."""
    point: Point
    """Where the search ended."""


def estimate(products: Products, *, reml: bool) -> Optimum:
    """The fit by REML or ML. It refuses random effects that the data cannot tell apart."""
    start = Space(products, reml=reml).start()
    is_identified = check_identified(start)
    best = minimise(start)
    criterion, fixed, modes = best.criterion, fixed_effects(best), _conditional_modes(best)
    log_variance = 2 * math.log(fixed.sigma)
    relative_variance = sum(
        grouping.n_levels * np.square(root).sum()
        for grouping, root in zip(products.groupings, best.roots, strict=True)
    )
    return Optimum(
        deviance=criterion.log_determinant + fixed.df * (math.log(2 * math.pi) + 1 + log_variance),
        fixed=fixed,
        conditional_modes=modes,
        cross_covariances=cross_covariances(criterion, products),
        correlation_ranges=_correlation_ranges(criterion, products, modes),
        random_norm=fixed.sigma * math.sqrt(relative_variance),
        is_identified=is_identified,
        point=best,
    )


def check_identified(start: Point) -> bool:
    """False if other variances would fit as well. Refuses if σ² or a fixed term is confounded."""
    _check_not_fixed(start.criterion)
    is_confounded = _confounded(start)
    if is_confounded[0]:
        name = start.space.products.groupings[0].name
        raise Problem(
            "bad_random_effects",
            f"The random effects of {quoted(name)} cannot be told from the residual: each level "
            "has a row for each effect and no more. Use fewer effects.",
        )
    return not is_confounded.any()


def fixed_effects(best: Point) -> FixedEffects:
    criterion, space, products = best.criterion, best.space, best.space.products
    correction = products.to_ordinary @ criterion.whitening
    correction[:, -1] /= correction[-1, -1]
    std_errors = _std_errors(best)
    return FixedEffects(
        sigma=math.sqrt(criterion.rss / criterion.df) * _response_unit(products),
        df=criterion.df,
        correction=correction,
        vcov_jacobian=_vcov_jacobian(criterion, std_errors),
        sigma_jacobian=-std_errors @ criterion.derivatives.quadratics / criterion.rss,
        level_dfs=[
            level_df(products, grouping)
            for grouping, span in enumerate(space.grouping_spans)
            if best.sds[span].min() <= ZERO
        ],
    )


def _response_unit(products: Products) -> float:
    """The search sees the response in units of the norm of the ordinary fit's residuals."""
    return 1 / products.to_ordinary.item(-1)


def corrected(ordinary: Solution, fixed: FixedEffects) -> Solution:
    """The solution by generalised least squares."""
    projections = ordinary.projections.copy()
    projections[:, -1] -= fixed.correction[:-1, -1]
    return ordinary._replace(
        transform=ordinary.transform @ fixed.correction,
        loadings=ordinary.loadings @ fixed.correction,
        projections=np.asarray(np.linalg.solve(fixed.correction[:-1, :-1], projections)),
        residual_norm=fixed.sigma * math.sqrt(ordinary.residual_df),
    )


def satterthwaite(fixed: FixedEffects, whitened: Floats) -> Floats:
    """The df of each whitened contrast, `(n, rank)`. A contrast of zeros gets those of sigma."""
    row_norms = norms(whitened, 1)[:, None]
    directions = whitened / np.where(row_norms > 0, row_norms, 1)
    variance_of_log_v = np.full(len(whitened), 2 / fixed.df)
    for derivative in fixed.vcov_jacobian:
        variance_of_log_v += np.square(np.einsum("ij,ij->i", directions @ derivative, directions))
    df = 2 / variance_of_log_v
    if fixed.level_dfs:
        ordinary = np.asarray(np.linalg.solve(fixed.correction[:-1, :-1].T, directions.T).T)
        ordinary /= np.where(row_norms > 0, norms(ordinary, 1)[:, None], 1)
        for levels in fixed.level_dfs:
            df = np.minimum(df, levels.limit(ordinary))
    return np.asarray(df)


def f_test(fixed: FixedEffects, ordinary: Restriction, rows: Floats | None = None) -> FTest:
    """Wald's F for a restriction of the ordinary fit, with Fai and Cornelius's df.

    The df depend on how the hypothesis is written. `rows` writes it as combinations of the
    restriction's directions, which otherwise stand for themselves.
    """
    directions, gaps = ordinary.directions, ordinary.gaps
    df = len(gaps)
    if df == 0:
        return FTest(statistic=math.nan, df=0, df_denominator=math.nan, sum_sq=0.0)
    whitened = directions @ fixed.correction[:-1, :-1]
    axes, singular_values, _ = np.linalg.svd(whitened, full_matrices=False)
    # The last column corrects the residual, and the fit moves the other way.
    mixed_gaps = gaps - directions @ fixed.correction[:-1, -1]
    distance = math.hypot(*(mixed_gaps @ axes / singular_values))
    # The hypothesis splits into independent t-tests, and F is the mean of their squares.
    written = whitened if rows is None else rows @ whitened
    t_dfs = satterthwaite(fixed, np.linalg.svd(written, full_matrices=False).Vh)
    statistic = (distance / fixed.sigma) ** 2 / df
    return FTest(statistic=statistic, df=df, df_denominator=_pooled_df(t_dfs), sum_sq=distance**2)


def _pooled_df(t_dfs: Floats) -> float:
    """The denominator's df of the F that has the same mean as the average of these t²."""
    if np.ptp(t_dfs) < _SAME_DF:
        return float(t_dfs.mean())
    if t_dfs.min() <= 2:  # Such a t² has no mean.
        return 2.0
    return 2 + len(t_dfs) / float((1 / (t_dfs - 2)).sum())


def _check_not_fixed(criterion: Criterion) -> None:
    """Refuses an effect that the fixed columns imitate at every level, leaving it no variance."""
    added_variances = criterion.derivatives.added_variances
    for index, stage in enumerate(criterion.stages):
        reliability = criterion.reliabilities[index]
        later_stages = range(index + 1, criterion.xy + 1)
        net = reliability - sum(added_variances[index, later] for later in later_stages)
        for member, grouping in enumerate(stage.groupings):
            # Each level is judged by its own size, so that a heavy one does not speak for all.
            level_sizes = stage.level_blocks(reliability, member).trace() + _NO_SUM_SQ
            total = stage.level_blocks(net, member) @ (1 / level_sizes)
            least = min(np.linalg.eigvalsh(total[span, span])[0] for span in grouping.term_spans)
            if least < _NO_RELIABILITY * grouping.n_levels:
                raise Problem(
                    "bad_random_effects",
                    f"The fixed terms already give each level of {quoted(grouping.name)} an effect "
                    "of its own, which leaves no variance to estimate. Keep only one of the two.",
                )


def _confounded(point: Point) -> Mask:
    """Whether σ², and then each parameter, is part of a change that leaves y's covariance alone."""
    scales = np.sqrt(point.information.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(point.information / np.outer(scales, scales))
    null_space = eigenvectors[:, eigenvalues < _NO_INFORMATION]
    return np.asarray((np.abs(null_space) > _NO_LOADING).any(axis=1))


def _std_errors(point: Point) -> Floats:
    """A root, `(k, n_parameters)`, of the parameters' covariance: twice the inverse Hessian."""
    quadratic = point.quadratic
    is_curved = quadratic.curvatures > _NO_CURVATURE
    steps = quadratic.directions[:, is_curved] * np.sqrt(2 / quadratic.curvatures[is_curved])
    return np.asarray(steps.T / point.sds[point.space.rows])


def _vcov_jacobian(criterion: Criterion, std_errors: Floats) -> Floats:
    derivatives, vcov_root = criterion.derivatives, criterion.whitening[:-1, :-1]
    by_parameter = np.linalg.inv(vcov_root) @ derivatives.information_decreases @ vcov_root
    # The profiled σ² moves with each parameter too.
    by_parameter -= derivatives.quadratics[:, None, None] / criterion.rss * np.eye(len(vcov_root))
    return np.tensordot(std_errors, by_parameter, 1)


def level_variances(criterion: Criterion, index: int) -> Floats:
    """The blocks of the covariance of one stage's u, given the coefficients and over σ²."""
    variances = criterion.inverses[index]
    for later in range(index + 1, criterion.xy):
        variances = variances + criterion.derivatives.added_variances[index, later]
    return variances


def _conditional_modes(point: Point) -> list[ConditionalModes]:
    criterion, space, std_errors = point.criterion, point.space, _std_errors(point)
    jacobian = np.zeros((len(std_errors), space.size, space.size))
    jacobian[:, space.rows, space.columns] = std_errors * (point.sds[space.rows] > ZERO)
    jacobian = jacobian + jacobian.mT
    by_grouping: list[ConditionalModes] = []
    for index, stage in enumerate(criterion.stages):
        variances = level_variances(criterion, index)
        # The effects that each whitened design column would have as a response, and last y - Xβ.
        regressions = criterion.whitening.T @ criterion.regressions[index, criterion.xy].T
        for member, rows in enumerate(stage.grouping_rows):
            grouping = len(by_grouping)
            root = space.products.to_effects[grouping] @ point.roots[grouping]
            span = space.grouping_spans[grouping]
            varies = point.sds[span] > ZERO
            root[:, ~varies] = 0
            by_level = regressions[:, rows].reshape(len(regressions), len(root), -1)
            reliabilities = level_reliabilities(criterion, index, member)
            reliabilities = reliabilities * np.outer(varies, varies)[:, :, None]
            effects = ConditionalModes(
                root=root,
                modes=by_level[-1] * _response_unit(space.products),
                variances=stage.level_blocks(variances, member),
                shifts=by_level[:-1] * varies[:, None],
                reliabilities=reliabilities,
                jacobian=jacobian[:, span, span],
            )
            by_grouping.append(effects)
    return by_grouping


def cross_covariances(
    criterion: Criterion, products: Products
) -> dict[tuple[int, int], CrossCovariances]:
    """The covariances of each two groupings' u, unless there are too many to keep."""
    # These have each grouping's stage, and the row there of each effect at its first level.
    stage_of, first_rows = [], []
    for index, stage in enumerate(products.stages):
        for grouping, rows in zip(stage.groupings, stage.grouping_rows, strict=True):
            stage_of.append(index)
            first_rows.append(np.arange(rows.start, rows.stop, grouping.n_levels)[:, None])
    by_pair = {}
    for (first, second), shared_rows in products.shared_rows.items():
        shape = len(first_rows[first]), len(first_rows[second]), shared_rows.nnz
        if math.prod(shape) > _MOST_COVARIANCES:
            continue
        codes = shared_rows.tocoo().coords
        left = np.broadcast_to((first_rows[first] + codes[0])[:, None], shape).ravel()
        right = np.broadcast_to(first_rows[second] + codes[1], shape).ravel()
        entries = _inverse_entries(criterion, stage_of[first], left, stage_of[second], right)
        pairs = np.ravel_multi_index(codes, shared_rows.shape)
        by_pair[first, second] = CrossCovariances(pairs, entries.reshape(shape))
    return by_pair


def _correlation_ranges(
    criterion: Criterion, products: Products, modes: Sequence[ConditionalModes]
) -> dict[tuple[int, int], Floats]:
    positions = stage_rows(products)
    are_two_intercepts = [grouping.terms for grouping in products.groupings] == [[[0]], [[0]]]
    ranges = {}
    for first, second in combinations(range(len(modes)), 2):
        # These are `(q, n_levels)`.
        left, right = (np.sqrt(modes[index].variances.diagonal().T) for index in (first, second))
        stage, _ = positions[second]
        affordable = _CORRELATIONS_PER_CELL * criterion.inverses[stage].size
        if left.size * right.size <= max(MOST_CORRELATIONS, affordable):
            ranges[first, second] = _range_by_strips(
                criterion, products, first, second, left, right
            )
        elif are_two_intercepts:
            # They compete to explain the same rows, so their errors never correlate positively.
            sign = np.sign(modes[first].root * modes[second].root)
            ranges[first, second] = np.sort([-sign, 0 * sign], axis=0)
    return ranges


def _range_by_strips(
    criterion: Criterion, products: Products, first: int, second: int, left: Floats, right: Floats
) -> Floats:
    """`left` and `right` are the sds of the two groupings' u, each `(q, n_levels)`."""
    positions, n_levels = stage_rows(products), right.shape[1]
    stage, rows = positions[second]

    def step(levels: slice) -> Floats:
        by_effect = []
        for start, sds in zip(range(rows.start, rows.stop, n_levels), right, strict=True):
            columns = slice(start + levels.start, start + levels.stop)
            block = covariance_block(criterion, *positions[first], stage, columns)
            by_effect.append((block / np.outer(left, sds[levels])).reshape(*left.shape, -1))
        return correlation_range(products, first, second, np.stack(by_effect, axis=1), levels)

    strips = spans(n_levels, MOST_CORRELATIONS // (left.size * len(right)) + 1)
    ends = np.array(list(ordered_map(step, strips)))
    return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])


def _inverse_entries(
    criterion: Criterion, first: int, rows: Integers, second: int, columns: Integers
) -> Floats:
    """The entries of (F'F + I)⁻¹ at some rows of one stage, and columns of it or a later one."""
    regressions, inverses = criterion.regressions, criterion.inverses
    if first == second:
        entries = inverses[second][rows, columns, 0]
    else:
        entries = -product_entries(regressions[first, second], inverses[second], rows, columns)
    for later in range(second + 1, criterion.xy):
        left, right = regressions[first, later][rows], regressions[second, later][columns]
        entries += sandwich(left, inverses[later], right, len(rows)).ravel()
    return np.asarray(entries)
