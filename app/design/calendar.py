"""Dates, which the engine holds as days since 1970-01-01 in UTC: from text, and in parts."""

from datetime import UTC, datetime, timedelta

import numpy as np

from ..arrays import Floats

_EPOCH = datetime(1970, 1, 1)
_MILLISECONDS = 86_400_000


def iso_days(text: str) -> float | None:
    """None for text that is not an ISO date. A month stands for its first day."""
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-06") else text)
    except ValueError:
        return None
    return (moment - _EPOCH.replace(tzinfo=moment.tzinfo and UTC)) / timedelta(days=1)


def year(days: Floats) -> Floats:
    return _periods(days, "Y") + 1970


def month(days: Floats) -> Floats:
    return _periods(days, "M") % 12 + 1


def weekday(days: Floats) -> Floats:
    """Monday is 1. The count of days starts on a Thursday."""
    return (_periods(days, "D") + 3) % 7 + 1


def hour(days: Floats) -> Floats:
    return _periods(days, "h") % 24


def _periods(days: Floats, unit: str) -> Floats:
    """How many whole ones have passed since 1970."""
    # As a fraction of a day, 13:00 may be stored as a little less, so it is rounded first.
    moments = np.rint(days * _MILLISECONDS).astype("datetime64[ms]")
    periods = moments.astype(f"datetime64[{unit}]").astype(np.int64)
    return np.where(np.isnat(moments), np.nan, periods)
