"""leastwise serve"""

import math
import os
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option


def serve(
    host: Annotated[
        str | None, Option(help="The address to listen on.  [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="The port.  [default: 8000]")] = None,
    workers: Annotated[int | None, Option(min=1, help="Worker processes.  [default: 1]")] = None,
) -> None:
    """Run the service. Other settings come from LEASTWISE_* variables."""
    import uvicorn

    from ..logs import CONFIGURATION
    from ..settings import settings

    chosen = settings()
    workers = workers or chosen.workers
    with ExitStack() as stack:
        if workers > 1:  # they share their counts through files
            folder = stack.enter_context(TemporaryDirectory(prefix="leastwise-metrics-"))
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", folder)
        uvicorn.run(
            "leastwise.main:app",
            host=host or chosen.host,
            port=chosen.port if port is None else port,
            workers=workers,
            log_config=CONFIGURATION,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=math.ceil(chosen.deadline_seconds),
            # A large parse holds the interpreter, which must not be taken for a hung worker.
            timeout_worker_healthcheck=60,
        )
