"""Arithmetic on dates that are held as days since 1970-01-01, in UTC.

It is apart from `dates.py`, which reads columns of text and so has to load polars.
"""

from datetime import UTC, datetime, timedelta

import numpy as np

from ..arrays import Floats

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECONDS_PER_DAY = 86_400_000


def iso_days(text: str) -> float | None:
    """The days since 1970, or None for text that is no ISO date. A month means its first day."""
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-06") else text)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)


def whole_periods(days: Floats, unit: str) -> Floats:
    """How many whole years, months, days or hours (numpy's Y, M, D, h) have passed since 1970."""
    # As a fraction of a day, 13:00 may be stored as a little less, so it is rounded first.
    moments = np.rint(days * MILLISECONDS_PER_DAY).astype("datetime64[ms]")
    periods = moments.astype(f"datetime64[{unit}]").astype(np.int64)
    return np.where(np.isnat(moments), np.nan, periods)
