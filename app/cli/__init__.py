"""The `leastwise` command. Each subcommand loads what it needs, so that help comes at once."""

import math
import os
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Exit, Option, Typer

from .. import __version__
from .fit import fit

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
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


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

    if workers:  # each process needs it, to take its share of the machine
        os.environ[variable("workers")] = str(workers)
    chosen = settings()
    with ExitStack() as stack:
        if chosen.workers > 1:  # they share their counts through files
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


main.command()(fit)
