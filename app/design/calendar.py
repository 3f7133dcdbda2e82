"""Dates, which the engine holds as days since 1970-01-01 in UTC, as text and in parts."""

from datetime import datetime, timedelta

_EPOCH = datetime(1970, 1, 1)


def iso_text(days: float) -> str | None:
    """To the millisecond, and without a time at midnight. None outside the years 1 to 9999."""
    try:
        moment = _EPOCH + timedelta(milliseconds=round(days * 86_400_000))
    except (OverflowError, ValueError):
        return None
    return moment.isoformat().removesuffix("T00:00:00")
