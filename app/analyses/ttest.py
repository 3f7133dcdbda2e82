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


class _MeanTest(NamedTuple):
    estimate: float
    distance: float
    """The estimate less its value under the null."""
    std_error: float
    df: float
    deviation: float
    """The standard deviation that the effect size is measured in."""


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
    _check_sizes(method, [len(sample) for sample in samples])
    moments = [_differences(*samples)] if method == "paired" else list(map(_moments, samples))
    if not any(one.deviation for one in moments):
        what = "differences are" if method == "paired" else "data are"
        raise Problem(
            "constant_data", f"The {what} constant, so there is no variance to test against."
        )
    if len(moments) == 1:
        found = _one_sample(moments[0], null)
    else:
        found = _two_samples(moments[0], moments[1], null, pooled=method == "pooled")
    both = Estimates(
        np.array([found.estimate, found.distance]), np.full(2, found.std_error), found.df
    )
    low, high = (ends.item(0) for ends in both.interval(level, alternative))
    statistic, p_value = (figures.item(1) for figures in both.test(alternative))
    if not np.isfinite([found.estimate, found.std_error, statistic]).all():
        raise OutOfRange("The samples and `mu`")
    dropped = sum(int((~mask).sum()) for mask in masks[: len(moments)])
    noun = "pair" if method == "paired" else "value"
    notices = (
        [Notice("rows_dropped", f"Dropped {counted(dropped, noun)} with a null.")]
        if dropped
        else []
    )
    test = found.estimate, found.std_error, statistic, found.df, p_value, low, high
    return MeanComparison(method, *test, found.distance / found.deviation, notices)


def _check_sizes(method: Method, sizes: list[int]) -> None:
    is_enough = min(sizes) >= 2 or (method == "pooled" and min(sizes) == 1 and sum(sizes) > 2)
    if not is_enough:
        name = "xy"[sizes.index(min(sizes))]
        raise Problem(
            "too_few_rows",
            f"`{name}` has {counted(min(sizes), 'usable value')}, and needs at least 2.",
        )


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


def _one_sample(sample: _Moments, null: float) -> _MeanTest:
    n, centre, remainder, deviation = sample
    return _MeanTest(
        centre + remainder, centre - null + remainder, deviation / math.sqrt(n), n - 1, deviation
    )


def _two_samples(first: _Moments, second: _Moments, null: float, pooled: bool) -> _MeanTest:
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
    return _MeanTest(estimate, estimate - null, std_error, df, deviation)
