"""The one-sample, paired, pooled and Welch t-tests."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Notice, OutOfRange, Problem, counted
from ..numerics.distributions import Alternative, Estimates
from ..numerics.rank import INPUT_ROUNDING
from ..numerics.solution import solve
from ..numerics.triangle import Weighting, reduce_rows
from ..tables.json_table import Values

Method = Literal["one-sample", "paired", "pooled", "welch"]


class MeanComparison(NamedTuple):
    method: Method
    estimate: float
    std_error: float
    statistic: float
    df: float
    p_value: float
    conf_low: float
    conf_high: float
    cohens_d: float
    notices: list[Notice]


class _Moments(NamedTuple):
    n: int
    centre: float
    remainder: float
    """The mean less `centre`, which keeps a difference of two large means exact."""
    deviation: float
    """Zero if the values differ by no more than rounding."""


def compare_means(
    method: Method, x: Values, y: Values | None, null: float, alternative: Alternative, level: float
) -> MeanComparison:
    given = [np.asarray(values, float) for values in (x, y) if values is not None]
    masks = [~np.isnan(values) for values in given]
    if method == "paired":
        if len(masks[0]) != len(masks[1]):
            detail = f"Pairs need equal lengths, but x has {len(x)} values and y {len(masks[1])}."
            raise Problem("lengths_differ", detail)
        masks = [masks[0] & masks[1]] * 2
    samples = [values[mask] for values, mask in zip(given, masks, strict=True)]
    sizes = list(map(len, samples))
    if min(sizes) < (1 if method == "pooled" and sum(sizes) > 2 else 2):
        detail = f"`{'xy'[np.argmin(sizes)]}` has {counted(min(sizes), 'usable value')}"
        raise Problem("too_few_rows", f"{detail}, and needs at least 2.")
    moments = [_differences(*samples)] if method == "paired" else list(map(_moments, samples))
    if not any(one.deviation for one in moments):
        detail = f"The {'differences' if method == 'paired' else 'data'} are constant,"
        raise Problem("constant_data", f"{detail} so there is no variance to test against.")
    centre = moments[0].centre - sum(one.centre for one in moments[1:])
    remainder = moments[0].remainder - sum(one.remainder for one in moments[1:])
    estimate, distance = centre + remainder, centre - null + remainder
    std_error, df, deviation = _welch(*moments) if method == "welch" else _pooled(moments)
    both = Estimates(np.array([estimate, distance]), np.full(2, std_error), df)
    low, high = (ends.item(0) for ends in both.interval(level, alternative))
    statistic, p_value = (figures.item(1) for figures in both.test(alternative))
    if not np.isfinite([estimate, std_error, statistic]).all():
        raise OutOfRange("The samples and `mu`")
    notices = []
    if dropped := sum(int((~mask).sum()) for mask in masks[: len(moments)]):
        what = counted(dropped, "pair" if method == "paired" else "value")
        notices.append(Notice("rows_dropped", f"Dropped {what} with a null."))
    test = estimate, std_error, statistic, df, p_value, low, high
    return MeanComparison(method, *test, distance / deviation, notices)


def _moments(values: Floats) -> _Moments:
    """The fit of y ~ 1."""
    triangle = reduce_rows(np.array([np.ones(len(values)), values]).T, Weighting())
    solution = solve(triangle, intercept=True)
    deviation = 0.0 if solution.is_constant or len(values) == 1 else solution.sigma
    return _Moments(len(values), triangle.centre.item(1), -solution.transform.item(0, 1), deviation)


def _differences(first: Floats, second: Floats) -> _Moments:
    found = _moments(first - second)
    is_whole = not (first % 1).any() and not (second % 1).any()
    # A constant shift leaves differences that vary with the rounding of the values themselves.
    noise = 0 if is_whole else INPUT_ROUNDING * float(np.abs(first).mean())
    return found._replace(deviation=0.0) if found.deviation <= noise else found


def _pooled(samples: list[_Moments]) -> tuple[float, float, float]:
    """For one sample or two: the standard error, its df, and the sd that Cohen's d is in."""
    df = sum(one.n - 1 for one in samples)
    deviation = math.hypot(*(one.deviation * math.sqrt((one.n - 1) / df) for one in samples))
    return deviation * math.sqrt(sum(1 / one.n for one in samples)), df, deviation


def _welch(*samples: _Moments) -> tuple[float, float, float]:
    """The same for unequal variances, with Satterthwaite's df."""
    std_error = math.hypot(*(one.deviation / math.sqrt(one.n) for one in samples))
    df = 1 / sum((one.deviation / std_error) ** 4 / one.n**2 / (one.n - 1) for one in samples)
    return std_error, df, math.hypot(*(one.deviation for one in samples)) / math.sqrt(2)
