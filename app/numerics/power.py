"""The power of the coefficients' t-tests: exact, and by refitting simulated responses."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, ncfdtr, stdtrit

from ..arrays import Floats
from ..parallel import ordered_map, spans
from .student import critical_value
from .triangle import lengths

_MOST_ROWS = 2.0**50
_BLOCK_VALUES = 2**17
_HUGE_EFFECT = 1e4


class Sampling(NamedTuple):
    rejection_rate: Floats
    coverage: Floats
    mean_estimate: Floats
    sd_estimate: Floats


def exact_power(effects: Floats, df: Floats | int, level: float) -> Floats:
    """Of a two-sided test, for effects in standard errors. t² is a noncentral F."""
    critical = stdtrit(df, (1 - level) / 2) ** 2
    size = np.abs(effects)
    usual = 1 - ncfdtr(1, df, np.clip(size, 1e-100, _HUGE_EFFECT) ** 2, critical)
    # Beside a huge effect the numerator's own noise is nothing, and scipy's series gives up.
    limit = chdtr(df, df * size**2 / critical)
    return np.asarray(np.where((size > _HUGE_EFFECT) | np.isnan(usual), limit, usual))


def power_at(effects: Floats, n: int, rank: int, rows: Floats, level: float) -> Floats:
    """With another number of rows, spread as the `n` that gave the effects are."""
    return exact_power(effects * np.sqrt(rows / n), rows - rank, level)


def rows_for_power(effects: Floats, n: int, rank: int, level: float, target: float) -> Floats:
    """The fewest rows that reach the target, or NaN if no number does."""
    # The normal approximation, with room to spare, nearly always gives a narrow bracket.
    guess = n * ((critical_value(np.inf, level) + 9) / effects) ** 2
    guess = np.ceil(np.minimum(guess + rank + 50, _MOST_ROWS))
    enough = np.where(power_at(effects, n, rank, guess, level) >= target, guess, _MOST_ROWS)
    short = np.full(len(effects), float(rank))
    reachable = (effects != 0) & (power_at(effects, n, rank, enough, level) >= target)
    short[~reachable] = enough[~reachable]
    while (enough - short > 1).any():
        middle = np.ceil((short + enough) / 2)
        reached = power_at(effects, n, rank, middle, level) >= target
        short, enough = np.where(reached, short, middle), np.where(reached, middle, enough)
    return np.where(reachable, enough, np.nan)


def sample_estimates(
    whitened: Floats,
    loadings: Floats,
    expected: Floats,
    truth: Floats,
    replicates: int,
    level: float,
    seed: int,
) -> Sampling:
    """Refits simulated responses through the orthonormal design `whitened`.

    A refit's error depends on its noise alone, which `loadings` carry to the coefficients.
    """
    n, rank = whitened.shape
    scale = lengths(loadings, 1)
    reach = critical_value(n - rank, level) * scale

    def tally(block: slice) -> Floats:
        random = np.random.default_rng([seed, block.start])
        noise = random.standard_normal((block.stop - block.start, n))
        projected = noise @ whitened
        rss = np.einsum("ij,ij->i", noise, noise) - np.einsum("ij,ij->i", projected, projected)
        margins = np.outer(np.sqrt(np.maximum(rss, 0) / (n - rank)), reach)
        errors = projected @ loadings.T
        rejected, covered = (
            np.abs(errors + expected) > margins,
            np.abs(errors + (expected - truth)) <= margins,
        )
        return np.array(
            [part.sum(axis=0) for part in (rejected, covered, errors, (errors / scale) ** 2)]
        )

    blocks = spans(replicates, max(_BLOCK_VALUES // n, min(rank, 64)))
    rejection_rate, coverage, bias, square = (
        sum(ordered_map(tally, blocks), np.zeros(())) / replicates
    )
    variance = (square - (bias / scale) ** 2) * replicates / (replicates - 1 or np.nan)
    return Sampling(rejection_rate, coverage, expected + bias, scale * np.sqrt(variance))
