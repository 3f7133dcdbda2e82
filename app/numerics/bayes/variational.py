"""Variational Laplace: Gaussian factors for the coefficients and for log sigma.

Each step sets one factor to its best given the other, so the free energy never falls.
The expectations are exact, so the free energy is a true lower bound on the log evidence.
"""

import math
from typing import NamedTuple

import numpy as np

from ..solution import Solution
from .axes import Axes, given_sigma, log_sigma_bounds

_MOST_ITERATIONS = 500
_TOLERANCE = 1e-10


class Ascent(NamedTuple):
    free_energy: float
    """Without the constants that every prior's evidence shares."""
    mean: float
    variance: float
    """Of log sigma."""
    iterations: int
    converged: bool

    @property
    def effective_sigma(self) -> float:
        """The sigma whose precision is the expected precision."""
        return math.exp(self.mean - self.variance)


def ascend(solution: Solution, axes: Axes, prior_mean: float, prior_sd: float) -> Ascent:
    """Starts once from the data's side and once from the prior's, in case there are two modes."""
    starts = log_sigma_bounds(solution, axes)
    ascents = [_climb(solution, axes, prior_mean, prior_sd, start) for start in starts]
    return max(ascents, key=lambda ascent: ascent.free_energy)


def _climb(
    solution: Solution, axes: Axes, prior_mean: float, prior_sd: float, log_sigma: float
) -> Ascent:
    n, prior_variance = solution.n, prior_sd**2
    for iterations in range(1, _MOST_ITERATIONS + 1):  # noqa: B007
        (means,), (variances,) = given_sigma(axes, np.exp([log_sigma]))
        expected_rss = solution.rss + float(means @ means + variances.sum())
        mean, variance = _noise_factor(n, expected_rss, prior_mean, prior_variance)
        change, log_sigma = mean - variance - log_sigma, mean - variance
        if converged := abs(change) < _TOLERANCE:
            break
    ratios = np.append(variances / axes.widths**2, variance / prior_variance)
    shifts = np.append((means - axes.offsets) / axes.widths, (mean - prior_mean) / prior_sd)
    divergence = float((ratios - np.log(ratios) - 1 + shifts**2).sum()) / 2
    accuracy = -n * mean - expected_rss * math.exp(-2 * log_sigma) / 2
    return Ascent(accuracy - divergence, mean, variance, iterations, converged)


def _noise_factor(
    n: int, expected_rss: float, prior_mean: float, prior_variance: float
) -> tuple[float, float]:
    """The best Gaussian for log sigma.

    Both of its conditions are in terms of k, the expected RSS times the expected precision:
    mean = prior_mean + prior_variance (k - n), and 1 / variance = 2k + 1 / prior_variance.
    """
    if not 0 < expected_rss < math.inf:
        raise OverflowError
    low, high, log_k, log_rss = -600.0, 600.0, math.log(n), math.log(expected_rss)
    for _ in range(200):
        k = math.exp(log_k)
        variance = 1 / (2 * k + 1 / prior_variance)
        excess = log_k - log_rss + 2 * (prior_mean + prior_variance * (k - n) - variance)
        step = excess / (1 + 2 * k * (prior_variance + 2 * variance * variance))
        if abs(step) < 1e-13:
            break
        low, high = (low, log_k) if excess > 0 else (log_k, high)
        log_k = log_k - step if low < log_k - step < high else (low + high) / 2
    return (log_rss - log_k) / 2 + variance, variance
