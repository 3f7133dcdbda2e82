"""Bayes factors under Zellner and Siow's prior (Liang and others, 2008; Rouder and Morey, 2012)."""

import math

import numpy as np

from ...arrays import Floats
from .quadrature import integrate

_SCALE = math.sqrt(2) / 4


def log_bayes_factor(n: int, predictors: int, unexplained: float) -> float:
    """Against the model of the mean alone. `unexplained` is 1 - R²."""
    if not predictors:
        return 0.0
    rate = _SCALE**2 * n / 2

    def log_density(log_g: Floats) -> Floats:
        prior = (math.log(rate / math.pi) - log_g) / 2 - rate * np.exp(-log_g)
        shrunk = np.logaddexp(0, log_g + math.log(unexplained))
        return np.asarray(
            prior + ((n - 1 - predictors) * np.logaddexp(0, log_g) - (n - 1) * shrunk) / 2
        )

    low, high = math.log(rate / (predictors + 1)), math.log(2 * n / unexplained)
    return integrate(log_density, low - 1, high + 1).log_integral
