"""Where the parts of a pass are run: in this process, or on a Dask cluster."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import count
from typing import Any

from ..errors import Problem
from .scanning import Executor, Task


@contextmanager
def executor_for(scheduler: str | None) -> Iterator[Executor]:
    with ExitStack() as stack:
        # One part at a time keeps memory flat. Its blocks still run on several threads.
        executor: Executor = map
        if scheduler is not None:
            if find_spec("distributed") is None:
                detail = "--scheduler needs the extra leastwise[dask]."
                raise Problem("no_dask", f"{detail} In a clone, run: pip install '.[dask]'")
            from .cluster import on_cluster

            executor = stack.enter_context(on_cluster(scheduler))
        yield stack.enter_context(_with_progress(executor)) if sys.stderr.isatty() else executor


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
