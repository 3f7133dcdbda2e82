"""Student's t-tests and intervals, on plain floats: a few scalars beat an array call."""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

from scipy.special.cython_special import stdtr, stdtrit

Alternative = Literal["two-sided", "less", "greater"]


class TTest(NamedTuple):
    """NaN stands for a value that does not exist, such as the open end of an interval."""

    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float


@lru_cache(maxsize=256)
def critical_value(df: float, level: float, sides: int = 2) -> float:
    # From the lower tail, which keeps its digits when the level is close to 1.
    return -float(stdtrit(float(df), (1 - level) / sides))


def t_test(
    estimate: float,
    std_error: float,
    distance: float,
    df: float,
    level: float,
    alternative: Alternative = "two-sided",
) -> TTest:
    """`distance` is the estimate less its value under the null, or NaN if there is no test."""
    statistic, df = distance / (std_error or math.nan), float(df)
    margin = std_error * critical_value(df, level, 2 if alternative == "two-sided" else 1)
    low, high = estimate - margin, estimate + margin
    if alternative == "less":
        return TTest(estimate, std_error, statistic, stdtr(df, statistic), math.nan, high)
    if alternative == "greater":
        return TTest(estimate, std_error, statistic, stdtr(df, -statistic), low, math.nan)
    return TTest(estimate, std_error, statistic, 2 * stdtr(df, -abs(statistic)), low, high)
