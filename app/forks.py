"""Keeps a forked process from waiting for ever on polars.

A fork copies polars' pool of threads without the threads, and the pool cannot be started again.
So a child whose parent had started that pool is refused whatever would need it.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from .errors import Problem

_polars_was_running = False
_polars_is_stuck = False


def polars_can_run() -> bool:
    return not _polars_is_stuck


def require_polars() -> None:
    """Call before work that polars may hand to its threads."""
    if _polars_is_stuck:
        detail = (
            "This needs polars, which cannot run in a process that was forked after polars had"
            " started. Start processes with `spawn`, as multiprocessing.get_context('spawn') does."
        )
        raise Problem("forked_process", detail)


def _has_polars_threads() -> bool:
    """Importing polars starts no pool, and only Linux's list of threads shows whether one runs."""
    for name_file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # a thread may end at any time
            if name_file.read_bytes().startswith(b"polars-0"):
                return True
    return False


def _before_fork() -> None:
    global _polars_was_running
    _polars_was_running = "polars" in sys.modules and _has_polars_threads()


def _in_child() -> None:
    global _polars_is_stuck
    _polars_is_stuck = _polars_is_stuck or _polars_was_running


if sys.platform == "linux":  # elsewhere, multiprocessing spawns its processes
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
