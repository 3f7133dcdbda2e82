"""The table of estimates: each with its standard error, t-test and confidence interval.

Coefficients, hypotheses, means, their differences and t-tests all report this one table. They
differ only in the contrasts that they estimate, and in the columns that they put beside it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats
from ..numerics.distributions import Alternative, Estimates

Record = TypeVar("Record")
Column = Floats | Sequence[Any] | float | None
"""A value for each row, or one number or None that stands for every row."""


class EstimateTable(NamedTuple):
    """Each column has an entry for each estimate. NaN is a figure that does not exist."""

    estimate: Floats
    std_error: Floats
    statistic: Floats
    df: Floats | float
    """One for each estimate, or one for all."""
    p_value: Floats
    conf_low: Floats
    conf_high: Floats

    def records(self, record_type: Callable[..., Record], **columns: Column) -> list[Record]:
        """A record for each estimate. `columns` add to the table's, or replace those so named."""
        return records(record_type, self._asdict() | columns)


def estimate_table(
    estimates: Estimates,
    level: float,
    alternative: Alternative = "two-sided",
    tested: Estimates | None = None,
) -> EstimateTable:
    """The tests are that `tested` is zero, or without `tested` that each estimate is zero."""
    statistic, p_value = (tested or estimates).test(alternative)
    conf_low, conf_high = estimates.interval(level, alternative)
    return EstimateTable(
        estimate=estimates.value,
        std_error=estimates.std_error,
        statistic=statistic,
        df=estimates.df,
        p_value=p_value,
        conf_low=conf_low,
        conf_high=conf_high,
    )


def records(record_type: Any, columns: Mapping[str, Column]) -> list[Any]:
    """A dataclass for each row. Each of its fields is filled from the column of the same name."""
    values: list[Iterable[Any]] = []
    for name in record_type.__dataclass_fields__:
        column = columns[name]
        if isinstance(column, np.ndarray):
            values.append(column.tolist())
        else:
            values.append(column if isinstance(column, (list, tuple)) else repeat(column))
    return list(map(record_type, *values))
