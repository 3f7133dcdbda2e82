"""A cache that is bounded in bytes, for pure functions of text that callers send again."""

from collections.abc import Callable, Hashable
from functools import wraps
from threading import Lock
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

CAPACITY_BYTES = 16 * 2**20


def cached(weigh: Callable[[Any], int]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Remember results by positional arguments. `weigh` bounds an entry's bytes, key included."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        entries: dict[Hashable, T] = {}
        lock = Lock()
        held = 0

        @wraps(function)
        def lookup(*args: P.args, **kwargs: P.kwargs) -> T:
            nonlocal held
            if (found := entries.get(args)) is not None:
                return found
            value = function(*args, **kwargs)
            if (size := weigh(value)) <= CAPACITY_BYTES:
                with lock:
                    # Starting afresh keeps a hit free of bookkeeping, and refilling is cheap.
                    if held + size > CAPACITY_BYTES:
                        entries.clear()
                        held = 0
                    entries[args] = value
                    held += size
            return value

        return lookup

    return decorate
