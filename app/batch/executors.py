"""Where the tasks of a pass are run: in this process, or on a Dask cluster."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any
from uuid import uuid4

from ..errors import Problem, printable

Job = Callable[[Any], Any]
Executor = Callable[[Job, Sequence[Any]], Iterable[Any]]
"""Runs a job on each task and gives the results in order, as the built-in `map` does."""

_CONNECT_SECONDS = 10
# Enough pending tasks to keep a cluster busy, and so few that their results do not pile up on it.
_TASKS_PER_THREAD = 4
_FEWEST_THREADS = 2  # assumed of a cluster whose workers have yet to start


@contextmanager
def executor_for(scheduler: str | None) -> Iterator[Executor]:
    """The executor for a Dask scheduler, or without one for this process."""
    with ExitStack() as stack:
        # One part at a time keeps memory flat. Its blocks still run on several threads.
        executor: Executor = map
        if scheduler is not None:
            executor = stack.enter_context(_on_cluster(scheduler))
        if sys.stderr.isatty():
            executor = stack.enter_context(_with_progress(executor))
        yield executor


@contextmanager
def _on_cluster(scheduler: str) -> Iterator[Executor]:
    """An executor on Dask, which reruns a lost worker's tasks. "local" starts a cluster here."""
    try:
        dask = import_module("distributed")
    except ModuleNotFoundError:
        detail = "--scheduler needs the extra leastwise[dask]."
        raise Problem("no_dask", f"{detail} In a clone, run: pip install '.[dask]'") from None
    with ExitStack() as stack:
        if scheduler == "local":
            cluster = dask.LocalCluster(
                host="127.0.0.1",
                dashboard_address=None,
                threads_per_worker=1,
                silence_logs=logging.CRITICAL,
            )
            scheduler = stack.enter_context(cluster).scheduler_address
        try:
            client = stack.enter_context(dask.Client(scheduler, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError):
            detail = f"No Dask scheduler answers at {printable(scheduler)}."
            raise Problem("no_scheduler", detail) from None
        try:
            yield partial(_map_on_cluster, client)
        except (dask.KilledWorker, CancelledError, OSError) as error:
            raise Problem("cluster_failed", f"Dask gave up: {error}") from None


def _map_on_cluster(client: Any, job: Job, tasks: Sequence[Any]) -> Iterator[Any]:
    most_pending = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), _FEWEST_THREADS)
    pending: deque[Any] = deque()
    for task in tasks:
        pending.append(client.submit(partial(job, task), key=f"leastwise-{uuid4().hex}"))
        if len(pending) > most_pending:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextmanager
def _with_progress(executor: Executor) -> Iterator[Executor]:
    """The same executor, showing a bar for each pass on standard error."""
    from rich.console import Console
    from rich.progress import Progress

    pass_numbers = count(1)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Opening", total=None)

        def run(job: Job, tasks: Sequence[Any]) -> Iterator[Any]:
            progress.reset(bar, total=len(tasks), description=f"Pass {next(pass_numbers)}")
            for result in executor(job, tasks):
                progress.advance(bar)
                yield result

        yield run
