"""The power of the coefficients' t-tests: exact, and by refitting simulated responses."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, ncfdtr, stdtrit

from ..arrays import Floats, Integers
from ..parallel import ordered_map, spans
from .distributions import critical_value
from .triangle import norms

_MOST_ROWS = 2.0**50
_BLOCK_VALUES = 2**17
_HUGE_EFFECT = 1e4
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


def exact_power(effects: Floats, df: Floats | int, level: float) -> Floats:
    """Of a two-sided test, for effects in standard errors. t² is a noncentral F."""
    critical = stdtrit(df, (1 - level) / 2) ** 2
    size = np.abs(effects)
    usual = 1 - ncfdtr(1, df, np.clip(size, 1e-100, _HUGE_EFFECT) ** 2, critical)
    # Beside a huge effect the numerator's own noise is nothing, and scipy's series gives up.
    limit = chdtr(df, df * size**2 / critical)
    return np.asarray(np.where((size > _HUGE_EFFECT) | np.isnan(usual), limit, usual))


class PowerCurves(NamedTuple):
    """How each coefficient's power grows with the rows. Every array has an entry for each."""

    effects: Floats
    """In standard errors, per root of a row."""
    rank: int
    lost: Floats
    """The rows' worth of information that chance correlations between predictors cost."""
    variability: Floats
    """The variance of the information that one row brings, which is 1 on average."""

    def select(self, places: list[int]) -> "PowerCurves":
        lost, variability = self.lost[places], self.variability[places]
        return PowerCurves(self.effects[places], self.rank, lost, variability)

    def at(self, rows: Floats, level: float) -> Floats:
        """The last axis of `rows` runs over the coefficients."""
        information = np.maximum(rows - self.lost, 1e-9)
        if not self.variability.any():
            return exact_power(self.effects * np.sqrt(information), rows - self.rank, level)
        # The information is close to a gamma variable, whose cube root is close to normal.
        variance = self.variability / (9 * information)
        roots = 1 - variance + np.multiply.outer(_NODES, np.sqrt(variance))
        effects = self.effects * np.sqrt(information * roots.clip(min=0) ** 3)
        return np.tensordot(_WEIGHTS, exact_power(effects, rows - self.rank, level), 1)

    def rows_for(self, target: float, level: float) -> Floats:
        """The fewest rows that reach the target, or NaN if no number does."""
        # The normal approximation, with room to spare, nearly always gives a narrow bracket.
        guess = ((critical_value(np.inf, level) + 9) / self.effects) ** 2
        guess = np.ceil(np.minimum(guess + self.rank + 50, _MOST_ROWS))
        enough = np.where(self.at(guess, level) >= target, guess, _MOST_ROWS)
        short = np.full(len(guess), float(self.rank))
        reachable = (self.effects != 0) & (self.at(enough, level) >= target)
        short[~reachable] = enough[~reachable]
        while (enough - short > 1).any():
            middle = np.ceil((short + enough) / 2)
            reached = self.at(middle, level) >= target
            short, enough = np.where(reached, short, middle), np.where(reached, middle, enough)
        return np.where(reachable, enough, np.nan)


def chance_in_design(
    whitened: Floats, directions: Floats, strata: Iterable[Integers]
) -> tuple[Floats, Floats]:
    """`lost` and `variability` for rows drawn from these. The shares of `strata` stay fixed."""
    rows = whitened * math.sqrt(len(whitened))
    along = rows @ directions.T
    total = np.einsum("ij,ij->i", rows, rows) @ along**2 / len(rows) - 1
    variability = np.mean(np.square(along**2), axis=0) - 1
    for codes in strata:
        for members in np.split(codes.argsort(), np.bincount(codes).cumsum()[:-1]):
            shift = along[members].T @ rows[members] / max(len(members), 1) - directions
            total -= (shift**2).sum(axis=1) * len(members) / len(rows)
            variability -= (shift * directions).sum(axis=1) ** 2 * len(members) / len(rows)
    return (total - variability).clip(min=0), variability.clip(min=0)


def sample_estimates(
    whitened: Floats,
    loadings: Floats,
    expected: Floats,
    truth: Floats,
    replicates: int,
    level: float,
    seed: int,
) -> list[Floats]:
    """Rejection rates, coverages, means and sds, from refits on the orthonormal `whitened`.

    A refit's error depends on its noise alone, which `loadings` carry to the coefficients.
    """
    n, rank = whitened.shape
    scale = norms(loadings, 1)
    reach = critical_value(n - rank, level) * scale

    def tally(block: slice) -> Floats:
        random = np.random.default_rng([seed, block.start])
        noise = random.standard_normal((block.stop - block.start, n))
        projected = noise @ whitened
        rss = np.einsum("ij,ij->i", noise, noise) - np.einsum("ij,ij->i", projected, projected)
        margins = np.outer(np.sqrt(np.maximum(rss, 0) / (n - rank)), reach)
        errors = projected @ loadings.T
        rejected = np.abs(errors + expected) > margins
        covered = np.abs(errors + (expected - truth)) <= margins
        return np.array([one.sum(0) for one in (rejected, covered, errors, (errors / scale) ** 2)])

    blocks = spans(replicates, max(_BLOCK_VALUES // n, min(rank, 64)))
    rejected, covered, bias, square = sum(ordered_map(tally, blocks), np.zeros(())) / replicates
    variance = (square - (bias / scale) ** 2) * replicates / (replicates - 1 or np.nan)
    return [rejected, covered, expected + bias, scale * np.sqrt(variance)]
