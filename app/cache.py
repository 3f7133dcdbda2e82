"""A cache that is bounded in bytes, for pure functions of text that callers send again."""

from collections.abc import Callable
from threading import Lock
from typing import Any, ParamSpec, TypeVar

import cachetools

P = ParamSpec("P")
T = TypeVar("T")

CAPACITY_BYTES = 16 * 2**20


def cached(weigh: Callable[[Any], int]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """A decorator that remembers a function's results by its positional arguments.

    `weigh` takes a result, and returns at least the bytes that it and its arguments hold.
    """
    # First in, first out keeps a hit free of bookkeeping, and refilling is cheap.
    entries: cachetools.Cache[Any, Any] = cachetools.FIFOCache(CAPACITY_BYTES, weigh)
    return cachetools.cached(entries, key=lambda *arguments: arguments, lock=Lock())
