"""Student's t-tests and intervals."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from app.arrays import Floats

Alternative = Literal["two-sided", "less", "greater"]


class TTests(NamedTuple):
    """NaN stands for a value that does not exist, such as the open end of an interval."""

    estimate: Floats
    std_error: Floats
    statistic: Floats
    p_value: Floats
    conf_low: Floats
    conf_high: Floats


def critical_value(df: float, level: float, sides: int = 2) -> float:
    # From the lower tail, which keeps its digits when the level is close to 1.
    return -float(stdtrit(df, (1 - level) / sides))


def t_tests(
    estimate: Floats,
    std_error: Floats,
    statistic: Floats,
    df: float,
    level: float,
    alternative: Alternative = "two-sided",
) -> TTests:
    if alternative == "two-sided":
        margin = std_error * critical_value(df, level)
        p_value = stdtr(float(df), np.copysign(statistic, -1.0)) * 2.0
        return TTests(estimate, std_error, statistic, p_value, estimate - margin, estimate + margin)
    margin, open_end = std_error * critical_value(df, level, 1), np.full_like(estimate, np.nan)
    if alternative == "less":
        return TTests(
            estimate, std_error, statistic, stdtr(df, statistic), open_end, estimate + margin
        )
    return TTests(
        estimate, std_error, statistic, stdtr(df, -statistic), estimate - margin, open_end
    )
