"""The posterior of one quantity: a Student's t, or a mixture of normals over values of sigma."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, poch, stdtr

from ...arrays import Floats
from ..distributions import critical_value, find_quantile

_ROOT_2_PI = math.sqrt(2 * math.pi)


class Marginals(NamedTuple):
    """Several quantities, a row each, with a column for each component of the mixture."""

    locations: Floats
    scales: Floats
    weights: Floats
    df: float
    """Infinite for normal components."""

    def mean(self) -> Floats:
        return self.locations @ self.weights * (1 if self.df > 1 else np.nan)

    def sd(self) -> Floats:
        inflation = 1 / (1 - 2 / self.df) if self.df > 2 else np.nan
        between = (self.locations - self.mean()[:, None]) ** 2
        return np.asarray(np.sqrt((self.scales**2 * inflation + between) @ self.weights))

    def between(self, low: Floats | float, high: Floats | float) -> Floats:
        start, stop = (
            (np.reshape(end, (-1, 1)) - self.locations) / self.scales for end in (low, high)
        )
        # Mirrored into the lower tail, where a small probability keeps its digits.
        mirror = np.where(start > 0, -1, 1)
        inside = mirror * (self._standard_cdf(mirror * stop) - self._standard_cdf(mirror * start))
        return np.clip(inside @ self.weights, 0, 1)

    def pdf(self, points: Floats) -> Floats:
        """At points whose last axis runs over the quantities."""
        z, df = (points[..., None] - self.locations) / self.scales, self.df
        if math.isinf(df):
            density = np.exp(-(z**2) / 2) / _ROOT_2_PI
        else:
            peak = poch(df / 2, 0.5) / math.sqrt(df * math.pi)
            density = peak * np.exp(-(df + 1) / 2 * np.log1p(z**2 / df))
        return np.asarray(density / self.scales @ self.weights)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """With equal tails."""
        if len(self.weights) == 1:
            margin = critical_value(self.df, level) * self.scales[:, 0]
            return self.locations[:, 0] - margin, self.locations[:, 0] + margin
        mirrored = self._replace(locations=-self.locations)
        return self._lower_quantile((1 - level) / 2), -mirrored._lower_quantile((1 - level) / 2)

    def _lower_quantile(self, tail: float) -> Floats:
        def cdf(points: Floats) -> Floats:
            return np.asarray(ndtr((points[:, None] - self.locations) / self.scales) @ self.weights)

        each = self.locations + self.scales * ndtri(tail)
        return find_quantile(cdf, self.pdf, tail, each.min(1), each.max(1), each @ self.weights)

    def _standard_cdf(self, z: Floats) -> Floats:
        return np.asarray(ndtr(z) if math.isinf(self.df) else stdtr(self.df, z))
