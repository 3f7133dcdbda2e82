"""The `leastwise` command. Each subcommand loads what it needs, so that help comes at once."""

import atexit
import gc

import typer

from ..settings import use_one_blas_thread
from .fit import fit
from .serve import serve

# Collecting the libraries' objects on the way out would add a sixth to the time of a small fit.
atexit.register(gc.freeze)

main = typer.Typer(
    help="Linear models, as a service or on local files.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
main.callback()(use_one_blas_thread)
main.command()(serve)
main.command()(fit)
