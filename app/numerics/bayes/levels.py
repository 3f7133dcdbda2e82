"""The posterior of the effects of a mixed model's fitted levels.

Given a component of the mixture, the effects b are normal, with a mean that is linear in β. To keep
that for every component would give away each level's means of the predictors. So a level keeps only
the posterior's first two moments, in the form that a fit has: modes, variances given β, and shifts.

Those fix a prediction's mean and sd. Its shape, which is skewed where the variances are uncertain,
is taken from the typical level, whose figures in each component are averages over all the levels.

With t = [δ 1], where δ is β whitened by its posterior, b is H_k t plus independent error in
component k. The regression of b on t is then the mean of H_k t t' over the mixture.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Integers
from ..mixed.bounds import bound_shifts, covariance_block, level_reliabilities, stage_rows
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
from .joint import JointDensity
from .mixed import Components

_NO_SPREAD = 1e-6
"""Along a direction with this share of the modes' greatest spread, the levels count as alike."""


class TypicalLevel(NamedTuple):
    """The effects of a level in each of `k` components. All the groupings together have Q effects.

    They are effects on the columns of `Products`.
    """

    roots: Floats
    """The block of Λ of each grouping, along the diagonal, which gives a new level: `(k, Q, Q)`."""
    moves: Floats
    """Takes a row's levels' modes, and 1, to their change in each component: `(k, Q, Q + 1)`."""
    loadings: Floats
    """How its effects move with the standard normals that give the axes: `(k, Q, rank)`."""
    covariances: Floats
    """Their covariance given the axes: `(k, Q, Q)`."""


class LevelMoments(NamedTuple):
    """The fit that has the posterior's means and covariances, in the fields of an `Optimum`."""

    fixed: FixedEffects
    conditional_modes: list[ConditionalModes]
    cross_covariances: dict[tuple[int, int], CrossCovariances]
    correlation_ranges: dict[tuple[int, int], Floats]
    effects_df: float
    """The sum of the leverages that the effects give the rows, at known coefficients."""


class _GivenComponent(NamedTuple):
    """The effects in one component. Each list has an entry for each grouping."""

    regressions: list[Floats]
    """H: `(rank + 1, q, n_levels)`."""
    reliabilities: list[Floats]
    """As in `ShiftBounds`."""
    covariances: ByPair
    """Over σ², for a grouping with itself or a later one: `(q, q, n_pairs)`."""
    effects_dfs: list[float]


def level_posterior(
    joint: JointDensity, components: Components, points: Floats
) -> tuple[LevelMoments, TypicalLevel]:
    """`points` has the variances of each component."""
    products, rank, weights = joint.products, joint.rank, components.weights
    sigma = math.sqrt(weights @ components.sigmas**2)
    mean, root, spreads = _whitened(components, rank)
    # A row's residual is linear in t, and so are the effects, which are its penalised regression.
    to_residual = np.block([[-root, -mean[:, None]], [np.zeros(rank), 1]])
    to_products = joint.from_axes @ to_residual
    roots = joint.variances.roots(points[:, :-1], joint.variances.to_bases)
    sums = _Sums(products, len(weights))
    for index, (weight, spread) in enumerate(zip(weights, spreads, strict=True)):
        given = _given_component(products, [root[index] for root in roots], to_products)
        sums.add(index, given, weight, spread, components.sigmas[index] ** 2)

    correction = products.to_ordinary @ to_products
    correction[:-1, :-1] /= -sigma
    correction[-1] = np.eye(rank + 1)[-1]
    fixed = FixedEffects(
        sigma=sigma,
        df=products.n - rank,
        correction=correction,
        vcov_jacobian=np.empty((0, rank, rank)),
    )
    return sums.moments(fixed), sums.typical_level(roots, weights)


def _whitened(components: Components, rank: int) -> tuple[Floats, Floats, Floats]:
    """The mixture's mean, the root of its covariance, and a root of E[t t'] in each component."""
    means, weights = components.means[:, :rank], components.weights
    mean = weights @ means
    spreads = np.dstack([components.roots[:, :rank, :rank], means - mean])
    weighted = spreads.mT * np.sqrt(weights)[:, None, None]
    root = np.asarray(np.linalg.qr(weighted.reshape(-1, rank), mode="r")).T
    constant = np.broadcast_to(np.eye(rank + 1)[-1], (len(weights), 1, rank + 1))
    return mean, root, np.hstack([np.linalg.solve(root, spreads), constant])


def _has_all_pairs(products: Products, first: int, second: int) -> bool:
    """Whether two groupings are small enough to cover all pairs of levels, and not just some."""
    groupings = products.groupings
    return groupings[first].n_effects * groupings[second].n_effects <= MOST_CORRELATIONS


def _enclosing_levels(products: Products, inner: int) -> Iterator[tuple[int, Integers]]:
    """A grouping and each that it is nested in, with the level there of each of its own levels."""
    n_levels = products.groupings[inner].n_levels
    yield inner, np.arange(n_levels)
    for pair, shared in products.shared_rows.items():
        if inner in pair and shared.nnz == n_levels:
            side, codes = pair.index(inner), shared.tocoo().coords
            yield pair[1 - side], codes[1 - side][np.argsort(codes[side])]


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
            given.reliabilities.append(_transformed(inverse.T, reliabilities, root))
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
    for (first, second), spherical in given.covariances.items():
        given.covariances[first, second] = _transformed(roots[first], spherical, roots[second])
    return given


def _transformed(left: Floats, matrices: Floats, right: Floats) -> Floats:
    """left M right' for each matrix M of `(a, b, n)`."""
    return np.asarray(right @ (left @ matrices.reshape(len(left), -1)).reshape(matrices.shape))


class _Sums:
    """Running sums over the components. Each H is taken less the first, to keep its digits."""

    def __init__(self, products: Products, n_components: int) -> None:
        self.products = products
        groupings, rank = products.groupings, len(products.remainder) - 1
        self.spans = runs(grouping.q for grouping in groupings)
        size = self.spans[-1].stop
        self.origins: list[Floats] = []
        self.regressions = [np.zeros((rank + 1, g.q, g.n_levels)) for g in groupings]
        self.reliabilities = [np.zeros((g.q, g.q, g.n_levels)) for g in groupings]
        self.second_moments: ByPair = {}
        self.effects_df = 0.0
        self.modes = [np.empty((n_components, g.q, g.n_levels)) for g in groupings]
        self.typical_loadings = np.empty((n_components, size, rank))
        self.typical_covariances = np.zeros((n_components, size, size))
        self.shared_pairs = {
            pair: np.ravel_multi_index(shared.tocoo().coords, shared.shape)
            for pair, shared in products.shared_rows.items()
        }

    def add(
        self, index: int, given: _GivenComponent, weight: float, spread: Floats, variance: float
    ) -> None:
        """`spread` is the root of the component's E[t t'], and `variance` is its σ²."""
        self.origins = self.origins or given.regressions
        self.effects_df += weight * sum(given.effects_dfs)
        changes = []
        for grouping, regression in enumerate(given.regressions):
            flat = regression.reshape(len(spread), -1)
            change = spread.T @ (flat - self.origins[grouping].reshape(flat.shape))
            changes.append(change.reshape(regression.shape))
            self.regressions[grouping] += (weight * spread @ change).reshape(regression.shape)
            self.reliabilities[grouping] += weight * given.reliabilities[grouping]
            self.modes[grouping][index] = (spread[:, -1] @ flat).reshape(regression.shape[1:])
            average = regression.sum(axis=2).T / regression.shape[2]
            self.typical_loadings[index, self.spans[grouping]] = average @ spread[:, :-1]
        for (first, second), covariances in given.covariances.items():
            moments = variance * covariances + self._products(changes, first, second)
            earlier = self.second_moments.get((first, second), 0)
            self.second_moments[first, second] = earlier + weight * moments
            shared = self._at_shared_pairs(covariances, first, second)
            average = shared.sum(axis=2) * (variance / shared.shape[2])
            self.typical_covariances[index, self.spans[first], self.spans[second]] = average
            self.typical_covariances[index, self.spans[second], self.spans[first]] = average.T

    def _products(self, regressions: Sequence[Floats], first: int, second: int) -> Floats:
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

    def moments(self, fixed: FixedEffects) -> LevelMoments:
        covariances = {
            pair: (moments - self._products(self.regressions, *pair)) / fixed.sigma**2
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
            regression = self.origins[grouping] + self.regressions[grouping]
            shifts = -regression[:-1] / fixed.sigma
            effects = ConditionalModes(
                root=root,
                modes=regression[-1],
                variances=covariances.pop((grouping, grouping)),
                shifts=shifts,
                shift_bounds=bound_shifts(shifts, self.reliabilities[grouping]),
            )
            moments.conditional_modes.append(effects)
        sds = [np.sqrt(effects.variances.diagonal().T) for effects in moments.conditional_modes]
        for (first, second), between in covariances.items():
            shared = self._at_shared_pairs(between, first, second)
            pairs = self.shared_pairs[first, second]
            moments.cross_covariances[first, second] = CrossCovariances(pairs, shared)
            if _has_all_pairs(self.products, first, second):
                scales = np.einsum("al,bm->ablm", sds[first], sds[second]).reshape(between.shape)
                correlations = between / scales
                ends = [correlations.min(axis=2), correlations.max(axis=2)]
                moments.correlation_ranges[first, second] = np.array(ends)
        return moments

    def typical_level(self, roots: Sequence[Floats], weights: Floats) -> TypicalLevel:
        count, size, _ = self.typical_covariances.shape
        all_roots, moves = np.zeros((count, size, size)), np.zeros((count, size, size + 1))
        mean_modes = [np.tensordot(weights, modes, 1) for modes in self.modes]
        for grouping, (span, modes) in enumerate(zip(self.spans, self.modes, strict=True)):
            all_roots[:, span, span] = roots[grouping]
            # A level shares its rows' residuals with the levels that it is nested in.
            predictors = np.zeros((size, modes.shape[2]))
            for outer, codes in _enclosing_levels(self.products, grouping):
                predictors[self.spans[outer]] = mean_modes[outer][:, codes]
            centre, changes = predictors.mean(axis=1), modes - mean_modes[grouping]
            slopes = changes @ np.linalg.pinv(predictors - centre[:, None], _NO_SPREAD)
            moves[:, span] = np.dstack([slopes, changes.mean(axis=2) - slopes @ centre])
        return TypicalLevel(
            roots=all_roots,
            moves=moves,
            loadings=self.typical_loadings,
            covariances=self.typical_covariances,
        )
