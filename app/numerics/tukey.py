"""Tukey's studentized range, on the scale of t: the largest |t| among all pairs of some means.

It is the range of that many standard normals, over root 2 times an independent estimate of their
sd. The range's tail is tabulated once for each count, and then averaged over that estimate. Tails
are computed directly, so a p-value of 1e-100 keeps its digits.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr, ndtr, stdtrit

from ..arrays import Floats
from .distributions import at_each_df, find_quantile

_STEP = 0.025
_WIDEST_INTEGRATED = 18
_WIDEST = 56
_LARGEST_DF = 1e11
_CHUNK = 512
# Nodes that are dense near the peak of an integrand, and thin out along its long left tail.
_EVEN_NODES, _NODE_STEP = np.linspace(-6, 4.5, 106, retstep=True)
_NODES, _WEIGHTS = np.sinh(_EVEN_NODES), np.cosh(_EVEN_NODES) * _NODE_STEP


def tukey_tail(statistic: Floats, count: int, df: Floats | float) -> Floats:
    """The chance that the largest |t| among the pairs of `count` means is above each statistic."""
    ranges, dfs = math.sqrt(2) * np.abs(statistic), np.atleast_1d(df)
    parts = (slice(start, start + _CHUNK) for start in range(0, len(ranges), _CHUNK))
    tails = [_tail(ranges[part], count, dfs[part] if len(dfs) > 1 else dfs)[0] for part in parts]
    return np.hstack(tails).clip(max=1)


def tukey_quantile(tail: float, count: int, df: Floats | float) -> Floats | float:
    """The statistic that has this `tukey_tail`."""
    if not isinstance(df, np.ndarray):
        return _one_quantile(tail, count, df)

    def in_chunks(some: Floats) -> Floats:
        parts = np.array_split(some, len(some) // _CHUNK + 1)
        return np.hstack([_quantiles(tail, count, part) for part in parts])

    return at_each_df(in_chunks, df, 1e-8)


@lru_cache(maxsize=256)
def _one_quantile(tail: float, count: int, df: float) -> float:
    return _quantiles(tail, count, np.array([df], float)).item()


def _quantiles(tail: float, count: int, df: Floats) -> Floats:
    """Solved in logs, between the quantile of one pair and Bonferroni's for them all."""
    low, high = (np.log(-stdtrit(df, tail / 2 / pairs)) for pairs in (1, math.comb(count, 2)))
    slopes = []

    def surprise(logs: Floats) -> Floats:
        tails, rates = _tail(math.sqrt(2) * np.exp(logs), count, df)
        slopes.append(-rates / tails)
        return -np.log(tails)

    logs = find_quantile(surprise, lambda _: slopes.pop(), -math.log(tail), low, high, high)
    return np.exp(logs)


def _tail(ranges: Floats, count: int, df: Floats) -> tuple[Floats, Floats]:
    """Also its derivative by the log of the range. The integral runs over the log of the sd."""
    ranges, df = ranges[:, None], np.minimum(df, _LARGEST_DF)[:, None]
    # The range's tail falls as a normal's does, once past a knee that moves out with the count.
    knee = 2 * math.log(count)
    peak = (np.log(df + 2 * knee) - 2 * np.log(np.hypot(np.sqrt(df), ranges / math.sqrt(2)))) / 2
    width = 1 / np.sqrt(2 * df + 4 * knee**2)
    logs = np.minimum(peak, 0.6 / df) + width * _NODES
    excess = np.expm1(2 * logs)
    exponent = _log_range_tail(ranges * np.exp(logs), count) + df * (logs - excess / 2)
    # The density's constant, by the same rule on the same kind of nodes.
    plain = width * _NODES
    total = np.exp(df * (plain - np.expm1(2 * plain) / 2)) @ _WEIGHTS
    terms = np.exp(exponent)
    return terms @ _WEIGHTS / total, (terms * excess) @ _WEIGHTS * df[:, 0] / total


def _log_range_tail(ranges: Floats, count: int) -> Floats:
    places = np.fmin(ranges, _WIDEST) / _STEP
    cells = places.astype(np.intp)
    places -= cells
    cubic, *others = (coefficients.take(cells) for coefficients in _table(count))
    for coefficient in others:
        cubic *= places
        cubic += coefficient
    return np.asarray(cubic)


@lru_cache(maxsize=64)
def _table(count: int) -> Floats:
    """For each step of the range: the cubic through four values of the log of its tail."""
    ranges = np.arange(round(_WIDEST / _STEP) + 4) * _STEP
    # Far out, two pairs are hardly ever both that wide, so their chances simply add.
    logs = math.log(count * (count - 1)) + log_ndtr(-ranges / math.sqrt(2))
    near = ranges[ranges < _WIDEST_INTEGRATED, None]
    # Given the largest of the normals: the chance that some other is more than the range below.
    largest = np.linspace(-6, 14, 101)
    below = ndtr(largest)
    some = -np.expm1((count - 1) * np.log1p(-ndtr(largest - near) / below))
    density = np.exp(-(largest**2) / 2) * below ** (count - 1)
    logs[: len(near)] = np.log(some @ density / density.sum())
    fours = np.lib.stride_tricks.sliding_window_view(logs, 4)
    return np.asarray(np.linalg.inv(np.vander(np.arange(4))) @ fours.T)
