"""Where the parts of a pass are run: in this process, or on a Dask cluster."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any
from uuid import uuid4

from ..errors import Problem, printable
from .scanning import Executor, Task

_CONNECT_SECONDS = 10
_TASKS_PER_THREAD = 4


@contextmanager
def executor_for(scheduler: str | None) -> Iterator[Executor]:
    with ExitStack() as stack:
        # One part at a time keeps memory flat. Its blocks still run on several threads.
        executor: Executor = map
        if scheduler is not None:
            executor = stack.enter_context(_on_cluster(scheduler))
        yield stack.enter_context(_with_progress(executor)) if sys.stderr.isatty() else executor


@contextmanager
def _on_cluster(scheduler: str) -> Iterator[Executor]:
    """Dask schedules the parts, and reruns those of a lost worker."""
    try:
        dask = import_module("distributed")
    except ModuleNotFoundError:
        detail = "--scheduler needs the extra leastwise[dask]."
        raise Problem("no_dask", f"{detail} In a clone, run: pip install '.[dask]'") from None
    with ExitStack() as stack:
        if scheduler == "local":
            private = {"host": "127.0.0.1", "dashboard_address": None}
            local = dask.LocalCluster(
                threads_per_worker=1, silence_logs=logging.CRITICAL, **private
            )
            scheduler = stack.enter_context(local).scheduler_address
        try:
            client = stack.enter_context(dask.Client(scheduler, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError):
            detail = f"No Dask scheduler answers at {printable(scheduler)}."
            raise Problem("no_scheduler", detail) from None
        try:
            yield partial(_run, client)
        except (dask.KilledWorker, CancelledError, OSError) as error:
            raise Problem("cluster_failed", f"Dask gave up: {error}") from None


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


@contextmanager
def _with_progress(executor: Executor) -> Iterator[Executor]:
    from rich.console import Console
    from rich.progress import Progress

    passes = count(1)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Opening", total=None)

        def run(job: Callable[[Task], Any], parts: Sequence[Task]) -> Iterator[Any]:
            progress.reset(bar, total=len(parts), description=f"Pass {next(passes)}")
            for result in executor(job, parts):
                progress.advance(bar)
                yield result

        yield run
