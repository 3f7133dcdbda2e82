"""Runs the blocks of one computation on several threads, in order and with bounded memory."""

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

_BLOCK_CELLS = 2**18
_THREAD_NAME = "block"


def block_rows(width: float) -> int:
    """Enough rows to outweigh a block's overhead and its triangle, few enough to stay in cache."""
    return int(max(_BLOCK_CELLS // width, 3 * width))


def spans(count: int, size: int) -> list[slice]:
    """`count` rows as blocks of equal length, none longer than `size`."""
    if count <= size:
        return [slice(0, count)]
    blocks = -(-count // size)
    return [slice(count * k // blocks, count * (k + 1) // blocks) for k in range(blocks)]


def ordered_map(step: Callable[[A], T], items: Sequence[A]) -> Iterator[T]:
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


def map_parts(step: Callable[[A], T], parts: Sequence[A], cells: int) -> list[T]:
    """For the parts of an array of so many cells. Only one longer than a block is worth threads."""
    return list((ordered_map if cells > _BLOCK_CELLS else map)(step, parts))


def count_byte(content: bytes, byte: bytes) -> int:
    """`bytes.count`, many times faster on a large body."""
    if len(content) < 4096:
        return content.count(byte)
    view = np.frombuffer(content, np.uint8)

    def count(part: slice) -> int:
        own = view[part]
        runs = spans(len(own), _BLOCK_CELLS)  # so that each stays in cache
        return sum(int(np.count_nonzero(own[run] == byte[0])) for run in runs)

    return sum(ordered_map(count, spans(len(view), 2**23)))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(settings().threads, thread_name_prefix=_THREAD_NAME)
