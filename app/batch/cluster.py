"""Runs the parts of a pass on Dask, which schedules them and reruns those of a lost worker."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

import distributed

from ..errors import Problem, printable
from .scanning import Executor, Task

_CONNECT_SECONDS = 10
_TASKS_PER_THREAD = 4

_dask: Any = distributed  # its functions have no annotations


@contextmanager
def on_cluster(scheduler: str) -> Iterator[Executor]:
    with ExitStack() as stack:
        address = stack.enter_context(_local_cluster()) if scheduler == "local" else scheduler
        try:
            client = stack.enter_context(_dask.Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError):
            detail = f"No Dask scheduler answers at {printable(scheduler)}."
            raise Problem("no_scheduler", detail) from None
        try:
            yield partial(_run, client)
        except (distributed.KilledWorker, CancelledError, OSError) as error:
            raise Problem("cluster_failed", f"Dask gave up: {error}") from None


def _local_cluster() -> Any:
    return _dask.LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )


def _run(client: Any, job: Callable[[Task], Any], parts: Sequence[Task]) -> Iterator[Any]:
    # A window of tasks, so that finished results do not pile up on the cluster.
    window = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 2)
    pending: deque[Any] = deque()
    for part in parts:
        pending.append(client.submit(partial(job, part), key=f"leastwise-{uuid4().hex}"))
        if len(pending) > window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
