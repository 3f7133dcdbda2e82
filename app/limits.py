"""The stated limits, and the far lower ones that keep a request on the server's event loop.

Nothing here estimates time or memory. Whatever is not plainly small starts again in a worker
process, which is ended if it takes too much of either.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import Problem
from .settings import settings, variable

# Each is some milliseconds of work. They count the whole request: all its formulas, all its passes.
_INLINE_TOTALS = {"max_formula_length": 2_000, "max_generated_values": 20_000, "max_work": 2e7}
_INLINE_COLUMNS = 64

_inline_left: ContextVar[dict[str, float] | None] = ContextVar("inline_left", default=None)


class NeedsWorker(Exception):
    """The request is too much for the event loop."""


@contextmanager
def inline() -> Iterator[None]:
    """Within this, work that is not plainly small raises `NeedsWorker`."""
    token = _inline_left.set(dict(_INLINE_TOTALS))
    try:
        yield
    finally:
        _inline_left.reset(token)


def require_worker() -> None:
    """Call before work whose cost no limit bounds, such as an iterative fit."""
    if _inline_left.get() is not None:
        raise NeedsWorker


def enforce_limit(setting: str, amount: float, what: str, status: int = 422) -> None:
    """Call as soon as a size is known, and before the work that it measures."""
    limit = getattr(settings(), setting)
    if amount > limit:
        size = f"{amount:,.0f}" if amount < 1e15 else "over 10^15"
        detail = f"{what}: {size}, and the limit is {limit:,.0f} ({variable(setting)})."
        raise Problem("body_too_large" if status == 413 else "over_limit", detail, status)
    if (left := _inline_left.get()) is None:
        return
    if setting in left:
        left[setting] -= amount
    if left.get(setting, 0) < 0 or (setting == "max_columns" and amount > _INLINE_COLUMNS):
        raise NeedsWorker
