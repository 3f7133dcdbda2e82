"""A mixed model's grouping factors, with their fitted variances and effects."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Mask
from ...design.frame import ModelFrame
from ...design.grouping import Grouping
from ...design.random_terms import RandomDesign
from ...formula.terms import Combination
from ...numerics.mixed.estimates import Effects, Shared
from ...numerics.mixed.stages import runs
from ...numerics.triangle import norms
from ..model import GroupEffects
from ..stored import Stored, expect

SharedErrors = Mapping[tuple[int, int], Shared]
"""By the places of two factors."""


@dataclass
class VarianceComponent:
    """One random term: how its effects vary between the levels of its group."""

    group: str
    """The grouping column, or the combination of columns."""
    n_levels: int
    """How many levels have rows."""
    terms: list[str]
    """The names of the effects."""
    sd: list[float]
    """The standard deviation of each."""
    correlation: Sequence[Sequence[float | None]]
    """Their correlations. Null for an effect whose standard deviation is 0."""


class RandomFactor(NamedTuple):
    """All the random terms of one grouping, side by side."""

    grouping: Grouping
    terms: Sequence[RandomDesign]
    effects: Effects

    def placed_terms(self) -> list["FittedTerm"]:
        spans = runs(len(term.names) for term in self.terms)
        return [FittedTerm(self, *pair) for pair in zip(self.terms, spans, strict=True)]

    def loadings(self, frame: ModelFrame) -> Floats:
        """What each row takes from each of its level's independent effects."""
        return np.hstack([term.columns(frame) for term in self.terms]) @ self.effects.root

    def fitted(self, frame: ModelFrame) -> Floats:
        """What the effects add to fitted rows."""
        parts = self.effects.root.dot(self.effects.modes.take(self.grouping.codes(frame), axis=1))
        for _, term, span in self.placed_terms():
            if term.design.layout:
                parts[span] *= term.columns(frame).T
        return np.asarray(parts.sum(axis=0))


class FittedTerm(NamedTuple):
    factor: RandomFactor
    design: RandomDesign
    span: slice
    """Its place among the factor's effects."""

    @property
    def root(self) -> Floats:
        return self.factor.effects.root[self.span, self.span]

    def component(self, sigma: float) -> VarianceComponent:
        grouping, sizes = self.factor.grouping, norms(self.root, 1)
        axes = self.root / sizes[:, None]
        correlation = axes @ axes.T if self.design.is_correlated else np.eye(len(axes))
        np.fill_diagonal(correlation, 1)
        figures = (sizes * sigma).tolist(), correlation.clip(-1, 1).tolist()
        return VarianceComponent(grouping.name, grouping.size, list(self.design.names), *figures)

    def level_effects(self, sigma: float) -> GroupEffects:
        grouping, _, (root, modes, variances, _) = self.factor
        root = root[self.span]
        errors = sigma * np.sqrt(np.einsum("ea,abl,eb->el", root, variances, root))
        named = (dict(zip(self.design.names, rows, strict=True)) for rows in (root @ modes, errors))
        return GroupEffects(grouping.name, grouping.labels(), *named)


class LevelMeans(NamedTuple):
    """For some rows. Errors and variances are in units of the residual's."""

    effect: Floats
    """What their levels add to the population's mean."""
    error: Floats
    """Of the two together, as a prediction of the true mean."""
    is_exact: Mask
    """For a row of fitted levels: false if its error is only an upper bound."""
    new_variance: Floats
    """Of the effects of levels that were not fitted."""
    n_new: list[int]
    """For each factor, the rows that have such a level."""


def by_group(terms: Sequence[RandomDesign]) -> dict[Combination, list[RandomDesign]]:
    found: dict[Combination, list[RandomDesign]] = {}
    for term in terms:
        found.setdefault(term.group, []).append(term)
    return found


def level_means(
    factors: Sequence[RandomFactor],
    shared: SharedErrors,
    frame: ModelFrame,
    given: Collection[str],
    whitened: Floats,
) -> LevelMeans:
    """`whitened` is the rows' design, and `given` the grouping columns to heed."""
    effect, variance, unknown = np.zeros((3, frame.n))
    is_exact, n_new, rows = np.ones(frame.n, bool), [], []
    for factor in factors:
        grouping, (_, modes, variances, shifts) = factor.grouping, factor.effects
        is_given = all(name in given for name in grouping.names)
        codes = grouping.codes(frame) if is_given else np.full(frame.n, -1)
        loadings, is_new = factor.loadings(frame).T, codes < 0
        unknown += np.square(loadings).sum(axis=0) * is_new
        loadings = loadings * ~is_new
        effect += (loadings * modes.take(codes, 1)).sum(axis=0)
        whitened = whitened - np.einsum("can,an->nc", shifts.take(codes, 2), loadings)
        own = np.einsum("an,abn,bn->n", loadings, variances.take(codes, 2), loadings)
        variance += own
        n_new.append(int(is_new.sum()))
        rows.append((codes, loadings, own))
    for first, second in combinations(range(len(factors)), 2):
        (codes, loadings, own), (other_codes, other_loadings, other) = rows[first], rows[second]
        # Where a covariance was not kept, the most that it could be stands in.
        covariance, is_kept = np.sqrt(own * other), np.zeros(frame.n, bool)
        if (first, second) in shared:
            kept, covariances = shared[first, second]
            pairs = codes * factors[second].grouping.size + other_codes
            places = kept.searchsorted(pairs).clip(max=len(kept) - 1)
            exact = np.einsum("an,abn,bn->n", loadings, covariances.take(places, 2), other_loadings)
            is_kept = kept[places] == pairs
            covariance[is_kept] = exact[is_kept]
        variance += 2 * covariance
        is_exact &= is_kept
    error = np.hypot(norms(whitened, 1), np.sqrt(variance.clip(0)))
    return LevelMeans(effect, error, is_exact, unknown, n_new)


def store_factors(stored: Stored, factors: Sequence[RandomFactor], shared: SharedErrors) -> None:
    for place, (grouping, _, effects) in enumerate(factors):
        stored.put_grouping(f"factor_{place}", grouping)
        stored.put(**{f"factor_{place}_{part}": array for part, array in effects._asdict().items()})
    for (first, second), (pairs, covariances) in shared.items():
        name = f"shared_{first}_{second}"
        stored.put(**{f"{name}_pairs": pairs.astype(float), name: covariances})


def restore_factors(
    stored: Stored, terms: Sequence[RandomDesign], rank: int
) -> tuple[list[RandomFactor], SharedErrors]:
    groups, shared = by_group(terms), {}
    factors = [_factor(stored, f"factor_{place}", groups, rank) for place in range(len(groups))]
    expect(factors, "it has no random term")
    for (first, one), (second, other) in combinations(enumerate(factors), 2):
        if (name := f"shared_{first}_{second}") in stored.arrays:
            pairs = stored.places(f"{name}_pairs", one.grouping.size * other.grouping.size)
            shape = len(one.effects.root), len(other.effects.root), len(pairs)
            shared[first, second] = Shared(pairs, stored.array(name, *shape))
    return factors, shared


def _factor(
    stored: Stored, name: str, groups: dict[Combination, list[RandomDesign]], rank: int
) -> RandomFactor:
    """Takes its terms out of `groups`."""
    grouping = stored.grouping(name)
    expect(terms := groups.pop(grouping.names, []), "its groups and its formula differ")
    width = sum(len(term.names) for term in terms)
    effects = Effects(
        stored.array(f"{name}_root", width, width),
        stored.array(f"{name}_modes", width, grouping.size),
        stored.array(f"{name}_variances", width, width, grouping.size),
        stored.array(f"{name}_shifts", rank, width, grouping.size),
    )
    expect((effects.variances.diagonal() > 0).all(), "a variance is not positive")
    return RandomFactor(grouping, terms, effects)
