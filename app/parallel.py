"""Runs the blocks of one computation on several threads, in order and with bounded memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import current_thread
from typing import TypeVar

import numpy as np

from .settings import settings

A = TypeVar("A")
T = TypeVar("T")

_BLOCK_SIZE = 2**18  # 2 MiB of numbers, which fit in a core's cache
_LEAST_ROWS_PER_COLUMN = 3  # With fewer, merging the blocks' triangles would be most of the work.
_SHORT_BYTES = 4096  # Below this, `bytes.count` beats numpy.
_BYTES_PER_THREAD = 2**23
_THREAD_NAME = "block"


def block_rows(width: float) -> int:
    """The number of rows for a block of `width` columns."""
    return int(max(_BLOCK_SIZE // width, _LEAST_ROWS_PER_COLUMN * width))


def spans(count: int, size: int) -> list[slice]:
    """Slices of nearly equal length that cover `count` rows, none longer than `size`."""
    if count <= size:
        return [slice(0, count)]
    n_spans = math.ceil(count / size)
    return [slice(count * k // n_spans, count * (k + 1) // n_spans) for k in range(n_spans)]


def ordered_map(step: Callable[[A], T], items: Sequence[A]) -> Iterator[T]:
    """The result of `step` for each item, in order. Only a few are computed ahead of their use."""
    # A step that waited for steps of its own could wait for ever, with every thread taken.
    if len(items) == 1 or current_thread().name.startswith(_THREAD_NAME):
        yield from map(step, items)
        return
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(_pool().submit(copy_context().run, step, item))
            if len(pending) > 2 * settings().threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_parts(step: Callable[[A], T], parts: Sequence[A], size: int) -> list[T]:
    """The result of `step` for each part of an array of `size` numbers, on threads if large."""
    if size > _BLOCK_SIZE:
        return list(ordered_map(step, parts))
    return list(map(step, parts))


def count_byte(content: bytes, byte: bytes) -> int:
    """The same as `content.count(byte)`, and many times faster on a large body."""
    if len(content) < _SHORT_BYTES:
        return content.count(byte)
    all_bytes = np.frombuffer(content, np.uint8)

    def count_in(span: slice) -> int:
        section = all_bytes[span]
        pieces = spans(len(section), _BLOCK_SIZE)  # Each piece then stays in cache.
        return sum(int(np.count_nonzero(section[piece] == byte[0])) for piece in pieces)

    return sum(ordered_map(count_in, spans(len(all_bytes), _BYTES_PER_THREAD)))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(settings().threads, thread_name_prefix=_THREAD_NAME)


if hasattr(os, "register_at_fork"):  # A forked child has the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
