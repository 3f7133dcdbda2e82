"""t-tests of one mean and of the difference between two."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .rank import INPUT_ROUNDING
from .solution import solve
from .triangle import Weighting, reduce_rows


class Moments(NamedTuple):
    n: int
    centre: float
    remainder: float
    """The mean less `centre`, which keeps a difference of two large means exact."""
    deviation: float
    """Zero if the values differ by no more than rounding."""


class MeanTest(NamedTuple):
    estimate: float
    distance: float
    """The estimate less its value under the null."""
    std_error: float
    df: float
    deviation: float
    """The standard deviation that the effect size is measured in."""


def moments(values: Floats) -> Moments:
    """The fit of y ~ 1."""
    triangle = reduce_rows(np.array([np.ones(len(values)), values]).T, Weighting())
    solution = solve(triangle, intercept=True)
    deviation = 0.0 if solution.is_constant or len(values) == 1 else solution.sigma
    return Moments(len(values), triangle.centre.item(1), -solution.transform.item(0, 1), deviation)


def differences(first: Floats, second: Floats) -> Moments:
    found = moments(first - second)
    is_whole = not (first % 1).any() and not (second % 1).any()
    # A constant shift leaves differences that vary with the rounding of the values themselves.
    noise = 0 if is_whole else INPUT_ROUNDING * float(np.abs(first).mean())
    return found._replace(deviation=0.0) if found.deviation <= noise else found


def one_sample(sample: Moments, null: float) -> MeanTest:
    n, centre, remainder, deviation = sample
    return MeanTest(
        centre + remainder, centre - null + remainder, deviation / math.sqrt(n), n - 1, deviation
    )


def two_samples(first: Moments, second: Moments, null: float, pooled: bool) -> MeanTest:
    estimate = (first.centre - second.centre) + (first.remainder - second.remainder)
    samples = first, second
    if pooled:
        df: float = first.n + second.n - 2
        deviation = math.hypot(*(one.deviation * math.sqrt((one.n - 1) / df) for one in samples))
        std_error = deviation * math.sqrt(1 / first.n + 1 / second.n)
    else:
        errors = [one.deviation / math.sqrt(one.n) for one in samples]
        std_error = math.hypot(*errors)
        # Welch and Satterthwaite's degrees of freedom.
        df = 1 / sum(
            (error / std_error) ** 4 / (one.n - 1)
            for error, one in zip(errors, samples, strict=True)
        )
        deviation = math.hypot(first.deviation, second.deviation) / math.sqrt(2)
    return MeanTest(estimate, estimate - null, std_error, df, deviation)
