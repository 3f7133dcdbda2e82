"""The posterior of the effects of a mixed model's fitted levels.

Given a component of the mixture, the effects b are normal, with a mean that is linear in β. To keep
that for every component would give away each level's means of the predictors. So a level keeps only
the posterior's first two moments, in the form that a fit has: modes, variances given β, and shifts.

Those fix a prediction's mean and sd. Its shape, which is skewed where the variances are uncertain,
is taken from the typical level: a regression, over the levels, of each component's moments on those
that a level keeps, its *covariates*. It is exact in a balanced design.

With t = [δ 1], where δ is β whitened by its posterior, b is H_k t plus independent error in
component k. The regression of b on t is then the mean of H_k t t' over the mixture.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from ...arrays import Floats
from ..mixed.bounds import (
    correlation_range,
    covariance_block,
    enclosing_levels,
    level_reliabilities,
    stage_rows,
)
from ..mixed.criterion import Criterion
from ..mixed.estimates import (
    MOST_CORRELATIONS,
    ConditionalModes,
    CrossCovariances,
    FixedEffects,
    cross_covariances,
    level_variances,
)
from ..mixed.products import ByPair, Products, runs
from ..triangle import positive_diagonal
from .joint import JointDensity
from .mixed import Components

_MOST_EXAMPLES = 512
"""The typical level is fitted to about this many of a grouping's levels, at most."""
_RIDGE = 1e-12
"""A covariate counts as constant if its variance is below this share of its mean square."""


class LevelRegression(NamedTuple):
    """Takes the covariates of a row's levels, `(m, n_covariates)`, to moments in k components.

    All the groupings together have Q effects. In a component each effect has m moments: one mean,
    or `rank` slopes on δ, or Q covariances.
    """

    slopes: Floats
    """These are shared by the m moments: `(k, Q, n_covariates)`."""
    intercepts: Floats
    """`(k, Q, m)`."""

    def at(self, component: int, loadings: Floats, covariates: Floats) -> Floats:
        """The moments, `(n, m)`, of each row's sum of effects.

        `loadings`, `(n, Q)`, has each effect's multiplier in that sum, and `covariates` is
        `(m, n_covariates, n)`.
        """
        varying = np.einsum("nf,mfn->nm", loadings @ self.slopes[component], covariates)
        return np.asarray(varying + loadings @ self.intercepts[component])


class LevelCovariates(NamedTuple):
    """What n rows' levels keep of their Q effects, for each `LevelRegression`."""

    means: Floats
    """The modes, and then the modes times their covariance: `(1, 2Q, n)`."""
    slopes: Floats
    """The slopes on δ: `(rank, Q, n)`."""
    covariances: Floats
    """Each grouping's covariance given δ, along the diagonal: `(Q, Q, n)`."""

    @classmethod
    def of(cls, modes: Floats, slopes: Floats, covariances: Floats) -> Self:
        # The less a level's rows tell, the more its modes depend on the variances.
        uncertain_modes = np.einsum("abn,bn->an", covariances, modes)
        return cls(np.vstack([modes, uncertain_modes])[None], slopes, covariances)


class TypicalLevel(NamedTuple):
    """The effects of a row's levels in each of k components, on the columns of `Products`."""

    roots: Floats
    """The block of Λ of each grouping, along the diagonal, which gives a new level: `(k, Q, Q)`."""
    means: LevelRegression
    slopes: LevelRegression
    covariances: LevelRegression


class LevelMoments(NamedTuple):
    """The fit that has the posterior's means and covariances, in the fields of an `Optimum`."""

    fixed: FixedEffects
    conditional_modes: list[ConditionalModes]
    cross_covariances: dict[tuple[int, int], CrossCovariances]
    correlation_ranges: dict[tuple[int, int], Floats]
    effects_df: float
    """The sum of the leverages that the effects give the rows, at known coefficients."""


class Whitening(NamedTuple):
    """β on the axes of `posterior.py` is `mean + root @ δ`. δ has mean 0 and covariance I."""

    mean: Floats
    root: Floats
    t_roots: Floats
    """A root of E[t t'] in each component, whose last column is E[t]: `(k, rank + 1, rank + 1)`."""

    @classmethod
    def of(cls, components: Components, rank: int) -> Self:
        means, weights = components.means[:, :rank], components.weights
        mean = weights @ means
        roots = np.dstack([components.roots[:, :rank, :rank], means - mean])
        weighted = np.vstack(list(roots.mT * np.sqrt(weights)[:, None, None]))
        root = positive_diagonal(np.asarray(np.linalg.qr(weighted, mode="r"))).T
        constant = np.broadcast_to(np.eye(rank + 1)[-1], (len(weights), 1, rank + 1))
        return cls(mean, root, np.hstack([np.linalg.solve(root, roots), constant]))


class _GivenComponent(NamedTuple):
    """The effects in one component. Each list has an entry for each grouping."""

    regressions: list[Floats]
    """H: `(rank + 1, q, n_levels)`."""
    reliabilities: list[Floats]
    """How each level's effects rise if the true ones all rise by 1: `(q, q, n_levels)`."""
    covariances: ByPair
    """Over σ², for a grouping with itself or a later one: `(q, q, n_pairs)`."""
    effects_dfs: list[float]
    """Each grouping's part of `LevelMoments.effects_df`."""


def level_posterior(
    joint: JointDensity, components: Components, points: Floats
) -> tuple[LevelMoments, TypicalLevel]:
    """The levels' moments and the typical level. `points` has each component's variances."""
    products, rank, weights = joint.products, joint.rank, components.weights
    sigma = math.sqrt(weights @ components.sigmas**2)
    mean, root, t_roots = Whitening.of(components, rank)
    # A row's residual is linear in t, and so are the effects, which are its penalised regression.
    to_residual = np.block([[-root, -mean[:, None]], [np.zeros(rank), 1]])
    to_products = joint.from_axes @ to_residual
    roots = joint.variances.product_roots(points)
    sums = _ComponentSums(products, len(weights))
    for index, weight in enumerate(weights):
        given = _given_component(products, [root[index] for root in roots], to_products)
        sums.add(index, given, weight, t_roots[index], components.sigmas[index] ** 2)

    correction = products.to_ordinary @ to_products
    correction[:-1, :-1] /= -sigma
    correction[-1] = np.eye(rank + 1)[-1]
    fixed = FixedEffects(
        sigma=sigma,
        df=products.n - rank,
        correction=correction,
        vcov_jacobian=np.empty((0, rank, rank)),
    )
    moments = sums.moments(fixed)
    return moments, sums.typical_level(roots, t_roots, moments)


def _has_all_pairs(products: Products, first: int, second: int) -> bool:
    """Whether covariances are found for all pairs of levels, or only for those that share rows."""
    groupings = products.groupings
    return groupings[first].n_effects * groupings[second].n_effects <= MOST_CORRELATIONS


def _given_component(
    products: Products, roots: Sequence[Floats], to_products: Floats
) -> _GivenComponent:
    criterion = Criterion(products, roots, reml=False)
    given = _GivenComponent(regressions=[], reliabilities=[], covariances={}, effects_dfs=[])
    positions = stage_rows(products)
    for index, stage in enumerate(products.stages):
        regressions = (criterion.regressions[index, criterion.xy] @ to_products).T
        variances = level_variances(criterion, index)
        for member, rows in enumerate(stage.grouping_rows):
            grouping = len(given.regressions)
            root = roots[grouping]
            given.regressions.append(
                root @ regressions[:, rows].reshape(len(regressions), len(root), -1)
            )
            reliabilities = level_reliabilities(criterion, index, member)
            inverse = np.asarray(np.linalg.inv(root))
            given.reliabilities.append(_sandwiched(inverse.T, reliabilities, root))
            given.covariances[grouping, grouping] = stage.level_blocks(variances, member)
            given.effects_dfs.append((1 - given.covariances[grouping, grouping].diagonal()).sum())
    pairs = list(combinations(range(len(roots)), 2))
    if not all(_has_all_pairs(products, *pair) for pair in pairs):
        for pair, shared in cross_covariances(criterion, products).items():
            given.covariances[pair] = shared.covariances
    for first, second in pairs:
        if _has_all_pairs(products, first, second):
            block = covariance_block(criterion, *positions[first], *positions[second])
            left, right = products.groupings[first], products.groupings[second]
            block = block.reshape(left.q, left.n_levels, right.q, right.n_levels).swapaxes(1, 2)
            given.covariances[first, second] = block.reshape(left.q, right.q, -1)
    # The criterion's covariances are of u, where b = Λu. Λ differs by component, so b's are kept.
    for (first, second), spherical in given.covariances.items():
        given.covariances[first, second] = _sandwiched(roots[first], spherical, roots[second])
    return given


def _sandwiched(left: Floats, matrices: Floats, right: Floats) -> Floats:
    """left M right' for each matrix M of `(a, b, n)`."""
    return np.asarray(right @ (left @ matrices.reshape(len(left), -1)).reshape(matrices.shape))


class _ComponentSums:
    """Running sums over the components. Each H is taken less the first, to keep its digits."""

    def __init__(self, products: Products, n_components: int) -> None:
        self.products = products
        groupings, width = products.groupings, len(products.remainder)
        self.spans = runs(grouping.q for grouping in groupings)
        size = self.spans[-1].stop
        self.first_regressions: list[Floats] = []
        """Each grouping's H in the first component."""
        self.regressions = [np.zeros((width, g.q, g.n_levels)) for g in groupings]
        """The sums of H t t', less the first H."""
        self.reliabilities = [np.zeros((g.q, g.q, g.n_levels)) for g in groupings]
        self.second_moments: ByPair = {}
        """The sums of b b', less the part of the first H."""
        self.effects_df = 0.0
        self.examples = [slice(None, None, 1 + g.n_levels // _MOST_EXAMPLES) for g in groupings]
        """For each grouping, the evenly spaced levels to which the typical level is fitted."""
        self.example_regressions: list[list[Floats]] = [[] for _ in groupings]
        """For each grouping and component, the H of the levels that are `examples`."""
        self.example_covariances: list[list[Floats]] = [[] for _ in groupings]
        self.typical_covariances = np.zeros((n_components, size, size))
        """Each component's covariances given δ, averaged over the levels that share rows."""
        self.shared_pairs = {
            pair: np.ravel_multi_index(shared.tocoo().coords, shared.shape)
            for pair, shared in products.shared_rows.items()
        }
        """For each two groupings, the pairs of levels that share rows, as in `CrossCovariances`."""

    def add(
        self, index: int, given: _GivenComponent, weight: float, t_root: Floats, variance: float
    ) -> None:
        """`t_root` is as in `Whitening`, and `variance` is the component's σ²."""
        self.first_regressions = self.first_regressions or given.regressions
        self.effects_df += weight * sum(given.effects_dfs)
        changes = []
        for grouping, regression in enumerate(given.regressions):
            difference = regression - self.first_regressions[grouping]
            change = t_root.T @ difference.reshape(len(t_root), -1)
            changes.append(change.reshape(regression.shape))
            self.regressions[grouping] += (weight * t_root @ change).reshape(regression.shape)
            self.reliabilities[grouping] += weight * given.reliabilities[grouping]
            examples = regression[:, :, self.examples[grouping]]
            self.example_regressions[grouping].append(examples.copy())
            own = given.covariances[grouping, grouping][:, :, self.examples[grouping]]
            self.example_covariances[grouping].append(variance * own)
        for (first, second), covariances in given.covariances.items():
            moments = variance * covariances + self._outer_products(changes, first, second)
            earlier = self.second_moments.get((first, second), 0)
            self.second_moments[first, second] = earlier + weight * moments
            shared = self._at_shared_pairs(covariances, first, second)
            average = shared.sum(axis=2) * (variance / shared.shape[2])
            self.typical_covariances[index, self.spans[first], self.spans[second]] = average
            self.typical_covariances[index, self.spans[second], self.spans[first]] = average.T

    def _outer_products(self, regressions: Sequence[Floats], first: int, second: int) -> Floats:
        """H H' for two groupings, at the pairs of levels that `_GivenComponent` has."""
        left, right = regressions[first], regressions[second]
        if first != second:
            if _has_all_pairs(self.products, first, second):
                products = np.tensordot(left, right, (0, 0)).swapaxes(1, 2)
                return products.reshape(left.shape[1], right.shape[1], -1)
            codes = np.divmod(self.shared_pairs[first, second], right.shape[2])
            left, right = left[:, :, codes[0]], right[:, :, codes[1]]
        return np.asarray(np.einsum("cal,cbl->abl", left, right))

    def _at_shared_pairs(self, covariances: Floats, first: int, second: int) -> Floats:
        if first == second or not _has_all_pairs(self.products, first, second):
            return covariances
        return covariances[:, :, self.shared_pairs[first, second]]

    def _mean_regression(self, grouping: int) -> Floats:
        """The regression of a grouping's effects on t, over the whole mixture."""
        return self.first_regressions[grouping] + self.regressions[grouping]

    def moments(self, fixed: FixedEffects) -> LevelMoments:
        covariances = {
            pair: (moments - self._outer_products(self.regressions, *pair)) / fixed.sigma**2
            for pair, moments in self.second_moments.items()
        }
        moments = LevelMoments(
            fixed=fixed,
            conditional_modes=[],
            cross_covariances={},
            correlation_ranges={},
            effects_df=self.effects_df,
        )
        for grouping, root in enumerate(self.products.to_effects):
            regression = self._mean_regression(grouping)
            shifts = -regression[:-1] / fixed.sigma
            effects = ConditionalModes(
                root=root,
                modes=regression[-1],
                variances=covariances.pop((grouping, grouping)),
                shifts=shifts,
                reliabilities=self.reliabilities[grouping],
            )
            moments.conditional_modes.append(effects)
        sds = [np.sqrt(effects.variances.diagonal().T) for effects in moments.conditional_modes]
        for (first, second), between in covariances.items():
            shared = self._at_shared_pairs(between, first, second)
            pairs = self.shared_pairs[first, second]
            moments.cross_covariances[first, second] = CrossCovariances(pairs, shared)
            if _has_all_pairs(self.products, first, second):
                scales = np.einsum("al,bm->ablm", sds[first], sds[second])
                correlations = between.reshape(scales.shape) / scales
                ends = correlation_range(self.products, first, second, correlations)
                moments.correlation_ranges[first, second] = ends
        return moments

    def typical_level(
        self, roots: Sequence[Floats], t_roots: Floats, moments: LevelMoments
    ) -> TypicalLevel:
        count, size, _ = self.typical_covariances.shape
        all_roots, by_grouping = np.zeros((count, size, size)), []
        for grouping, span in enumerate(self.spans):
            all_roots[:, span, span] = roots[grouping]
            covariates = self._level_covariates(grouping, moments)
            regressions = np.array(self.example_regressions[grouping])
            means = np.einsum("kc,kcal->kal", t_roots[:, :, -1], regressions)
            # Between groupings, every level takes the covariances of the average row.
            covariances = self.typical_covariances[:, :, span, None].repeat(means.shape[2], axis=3)
            covariances[:, span] = self.example_covariances[grouping]
            own = np.zeros_like(covariates.covariances)
            own[span, span] = covariates.covariances[span, span]
            # A level whose effects are well known is fitted the more closely.
            weights = own.trace() ** -2
            of_means = _regress(means[:, None], covariates.means, weights)
            of_slopes = _regress(regressions[:, :-1], covariates.slopes, weights)
            by_grouping.append([of_means, of_slopes, _regress(covariances, own, weights)])
        return TypicalLevel(all_roots, *map(_joined, zip(*by_grouping, strict=True)))

    def _level_covariates(self, grouping: int, moments: LevelMoments) -> LevelCovariates:
        """The covariates of a grouping's examples, and of the levels that they are nested in."""
        examples, size = self.examples[grouping], self.spans[-1].stop
        n = self.example_regressions[grouping][0].shape[2]
        regressions = np.zeros((len(self.products.remainder), size, n))
        covariances = np.zeros((size, size, n))
        for outer, codes in enclosing_levels(self.products, grouping).items():
            span, levels = self.spans[outer], codes[examples]
            regressions[:, span] = self._mean_regression(outer)[:, :, levels]
            covariances[span, span] = moments.conditional_modes[outer].variances[:, :, levels]
        return LevelCovariates.of(regressions[-1], regressions[:-1], covariances)


def _regress(responses: Floats, predictors: Floats, weights: Floats) -> LevelRegression:
    """Weighted least squares over n levels, of `(k, m, q, n)` on `(m, n_covariates, n)`."""
    weights = weights / weights.sum()
    centres = predictors @ weights
    centred = predictors - centres[:, :, None]
    mean_squares = (np.square(predictors) @ weights).sum(axis=0)
    ridge = np.diag(np.where(mean_squares > 0, _RIDGE * mean_squares, 1))
    inverse = np.linalg.inv(np.tensordot(centred, centred * weights, ([0, 2], [0, 2])) + ridge)
    slopes = np.tensordot(responses, centred * weights, ([1, 3], [0, 2])) @ inverse
    return LevelRegression(slopes, (responses @ weights).mT - slopes @ centres.T)


def _joined(by_grouping: Sequence[LevelRegression]) -> LevelRegression:
    return LevelRegression(*map(np.hstack, zip(*by_grouping, strict=True)))
