"""Tukey's studentized range, on the scale of t: the largest |t| among all pairs of some means.

That statistic is R / (s √2), where R is the range of `n_means` standard normals, and s is an
independent estimate of their sd, with df s² a chi-squared. So its tail beyond t is the average over
s of P(R > t s √2). The log of R's tail is tabulated once for each number of means, and the average
is a trapezoid rule in log s. Tails are computed directly, so a p-value of 1e-100 keeps its digits.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr, ndtr, stdtrit

from ..arrays import Floats
from ..parallel import spans
from .distributions import at_each_df, find_quantile

_TABLE_STEP = 0.025
_WIDEST_INTEGRATED = 18
"""Beyond this range, two pairs are hardly ever both that wide, so their chances simply add."""
_WIDEST_RANGE = 56
"""Beyond this range, the tail is less than the least float64."""
_LARGEST_DF = 1e11
"""Stands for any larger df, infinity included."""
_CHUNK = 512
"""The number of statistics that are integrated together, which bounds the memory."""
# The nodes are dense near the peak of an integrand, and thin out along its long left tail.
_EVEN_NODES, _NODE_STEP = np.linspace(-6, 4.5, 106, retstep=True)
_NODES, _WEIGHTS = np.sinh(_EVEN_NODES), np.cosh(_EVEN_NODES) * _NODE_STEP
_MAXIMA = np.linspace(-6, 14, 101)
"""The nodes for an average over the largest of the normals."""


def tukey_tail(statistic: Floats, n_means: int, df: Floats | float) -> Floats:
    """The chance that the largest |t| among the pairs of means is above each statistic."""
    ranges, dfs = math.sqrt(2) * np.abs(statistic), np.atleast_1d(df)
    tails = np.empty(len(ranges))
    for chunk in spans(len(ranges), _CHUNK):
        chunk_dfs = dfs[chunk] if len(dfs) > 1 else dfs
        tails[chunk], _ = _studentized_tail(ranges[chunk], n_means, chunk_dfs)
    return tails.clip(max=1)


def tukey_quantile(tail: float, n_means: int, df: Floats | float) -> Floats | float:
    """The statistic that has this `tukey_tail`."""
    if not isinstance(df, np.ndarray):
        return _cached_quantile(tail, n_means, df)

    def in_chunks(dfs: Floats) -> Floats:
        chunks = np.array_split(dfs, len(dfs) // _CHUNK + 1)
        return np.hstack([_quantiles(tail, n_means, chunk) for chunk in chunks])

    return at_each_df(in_chunks, df, tolerance=1e-8)


@lru_cache(maxsize=256)
def _cached_quantile(tail: float, n_means: int, df: float) -> float:
    return _quantiles(tail, n_means, np.array([df], float)).item()


def _quantiles(tail: float, n_means: int, df: Floats) -> Floats:
    """The quantile at each df. It lies between that of one pair and Bonferroni's for all pairs."""
    low = np.log(-stdtrit(df, tail / 2))
    high = np.log(-stdtrit(df, tail / 2 / math.comb(n_means, 2)))
    slopes = np.empty(len(df))

    def minus_log_tail(log_t: Floats) -> Floats:
        tails, derivatives = _studentized_tail(math.sqrt(2) * np.exp(log_t), n_means, df)
        slopes[:] = -derivatives / tails  # Newton's method asks for these next.
        return -np.log(tails)

    return np.exp(find_quantile(minus_log_tail, lambda _: slopes, -math.log(tail), low, high, high))


def _studentized_tail(ranges: Floats, n_means: int, df: Floats) -> tuple[Floats, Floats]:
    """P(R / s > range) for each range, and its derivative by the log of the range."""
    ranges, df = ranges[:, None], np.minimum(df, _LARGEST_DF)[:, None]
    # R's tail falls as a normal's does, once past a knee that moves out with the number of means.
    # That gives roughly the log s at which the integrand peaks, and the width of the peak.
    knee = 2 * math.log(n_means)
    peak = (np.log(df + 2 * knee) - 2 * np.log(np.hypot(np.sqrt(df), ranges / math.sqrt(2)))) / 2
    offsets = _NODES / np.sqrt(2 * df + 4 * knee**2)
    log_s = np.minimum(peak, 0.6 / df) + offsets  # (n_ranges, n_nodes)
    excess = np.expm1(2 * log_s)  # s² - 1
    log_density = df * (log_s - excess / 2)
    integrand = np.exp(_log_range_tail(ranges * np.exp(log_s), n_means) + log_density)
    # The density's constant comes from the same rule, so that much of the rule's error cancels.
    total = np.exp(df * (offsets - np.expm1(2 * offsets) / 2)) @ _WEIGHTS
    return integrand @ _WEIGHTS / total, (integrand * excess) @ _WEIGHTS * df[:, 0] / total


def _log_range_tail(ranges: Floats, n_means: int) -> Floats:
    """log P(R > range), from the tabulated cubics by Horner's rule."""
    positions = np.fmin(ranges, _WIDEST_RANGE) / _TABLE_STEP
    cells = positions.astype(np.intp)
    positions -= cells
    cubics = _range_tail_cubics(n_means)
    log_tails: Floats = cubics[0].take(cells)
    for coefficients in cubics[1:]:
        log_tails *= positions
        log_tails += coefficients.take(cells)
    return log_tails


@lru_cache(maxsize=64)
def _range_tail_cubics(n_means: int) -> Floats:
    """The cubic through each four tabulated values of log P(R > range): `(4, n_cells)`."""
    ranges = np.arange(round(_WIDEST_RANGE / _TABLE_STEP) + 4) * _TABLE_STEP
    log_tails = math.log(n_means * (n_means - 1)) + log_ndtr(-ranges / math.sqrt(2))
    integrated = ranges[ranges < _WIDEST_INTEGRATED, None]
    # Given the largest normal, R exceeds a range if any other normal lies that far below it.
    below = ndtr(_MAXIMA)
    exceeds = -np.expm1((n_means - 1) * np.log1p(-ndtr(_MAXIMA - integrated) / below))
    density = np.exp(-(_MAXIMA**2) / 2) * below ** (n_means - 1)
    log_tails[: len(integrated)] = np.log(exceeds @ density / density.sum())
    windows = np.lib.stride_tricks.sliding_window_view(log_tails, 4)
    return np.asarray(np.linalg.inv(np.vander(np.arange(4))) @ windows.T)
