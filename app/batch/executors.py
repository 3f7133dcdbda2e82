"""Where the parts of a pass are run: in this process, or on a Dask cluster."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any
from uuid import uuid4

from app.batch.file_rows import Executor
from app.batch.parts import Part
from app.errors import Problem, printable

_CONNECT_SECONDS = 10
_TASKS_PER_THREAD = 4


@contextmanager
def executor_for(scheduler: str | None) -> Iterator[Executor]:
    with ExitStack() as stack:
        # One part at a time keeps memory flat. Its blocks still run on several threads.
        executor: Executor = map if scheduler is None else stack.enter_context(_dask(scheduler))
        yield stack.enter_context(_with_progress(executor)) if sys.stderr.isatty() else executor


@contextmanager
def _dask(scheduler: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        detail = (
            "--scheduler needs the extra leastwise[dask]. In a clone, run: pip install '.[dask]'"
        )
        raise Problem("no_dask", detail) from None
    dask: Any = distributed
    with ExitStack() as stack:
        address = scheduler
        if scheduler == "local":
            options = {
                "host": "127.0.0.1",
                "dashboard_address": None,
                "silence_logs": logging.ERROR,
            }
            address = stack.enter_context(dask.LocalCluster(threads_per_worker=1, **options))
        try:
            client = stack.enter_context(dask.Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError):
            raise Problem(
                "no_scheduler", f"No Dask scheduler answers at {printable(scheduler)}."
            ) from None

        def run(job: Callable[[Part], Any], parts: Sequence[Part]) -> Iterator[Any]:
            # A window of tasks, so that finished results do not pile up on the cluster.
            window = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 2)
            pending: deque[Any] = deque()
            for part in parts:
                pending.append(client.submit(partial(job, part), key=f"leastwise-{uuid4().hex}"))
                if len(pending) > window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

        yield run


@contextmanager
def _with_progress(executor: Executor) -> Iterator[Executor]:
    from rich.console import Console
    from rich.progress import Progress

    passes = count(1)
    with Progress(console=Console(stderr=True), transient=True) as progress:

        def run(job: Callable[[Part], Any], parts: Sequence[Part]) -> Iterator[Any]:
            yield from progress.track(
                executor(job, parts), len(parts), description=f"Pass {next(passes)}"
            )

        yield run
