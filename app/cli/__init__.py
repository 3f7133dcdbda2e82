"""The `leastwise` command. Each subcommand loads what it needs, so that help comes at once."""

import gc
import math
import os
import sys
from contextlib import ExitStack
from dataclasses import fields
from inspect import signature
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Exit, Option, Typer

from .. import __version__
from ..errors import Problem
from .flags import FitFlags

main = Typer(
    help="Linear models, as a service or on local files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"leastwise {__version__}")
        raise Exit


@main.callback()
def _global_options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the options that come before a subcommand."""


@main.command()
def serve(
    host: Annotated[
        str | None, Option(help="The address to listen on.  [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="The port.  [default: 8000]")] = None,
    workers: Annotated[int | None, Option(min=1, help="Server processes.  [default: 1]")] = None,
    root_path: Annotated[str, Option(help="The prefix that a proxy strips, such as /stats.")] = "",
) -> None:
    """Run the service. Other settings come from LEASTWISE_* variables."""
    import uvicorn

    from ..logs import CONFIGURATION
    from ..settings import settings, variable

    if workers:  # Each process needs the number, to take its share of the machine.
        os.environ[variable("workers")] = str(workers)
    chosen = settings()
    with ExitStack() as stack:
        if chosen.workers > 1:  # The processes share their metrics through files.
            folder = stack.enter_context(TemporaryDirectory(prefix="leastwise-metrics-"))
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", folder)
        uvicorn.run(
            "leastwise.main:app",
            host=host or chosen.host,
            port=chosen.port if port is None else port,
            workers=chosen.workers,
            root_path=root_path.rstrip("/"),
            http="leastwise.api.connection:Connection",
            log_config=CONFIGURATION,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=math.ceil(chosen.deadline_seconds),
        )


@main.command("fit")
def fit_command(**flags: Any) -> None:
    """Fit a model to local files of any size, with no server."""
    # Loading the engine makes many objects and no garbage. Searching them for garbage, now and on
    # the way out, would add a quarter to a small fit.
    gc.disable()
    from ..settings import use_one_blas_thread

    use_one_blas_thread()  # before numpy is imported
    from ..numerics.floating import compute
    from .fit import report

    gc.freeze()
    gc.enable()
    try:
        sys.stdout.buffer.write(compute(report, FitFlags(**flags)))
    except Problem as problem:
        print(f"leastwise: {_naming_flags(problem.detail)}", file=sys.stderr)
        raise Exit(1) from None


# Typer makes the flags from a command's signature.
fit_command.__signature__ = signature(FitFlags)  # type: ignore[attr-defined]


def _naming_flags(detail: str) -> str:
    """A refusal with each option, such as `date_order`, written as its flag: --date-order."""
    for field in fields(FitFlags):
        detail = detail.replace(f"`{field.name}`", f"--{field.name.replace('_', '-')}")
    return detail
