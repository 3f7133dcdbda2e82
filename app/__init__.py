"""Leastwise: linear models, as a stateless REST service and as a Python client."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import forks as forks  # it has to see every fork, so it cannot wait for first use
from .errors import Problem

if TYPE_CHECKING:
    from .client import Client, ServiceWarning

__version__ = "3.0.0"
__all__ = ["Client", "Problem", "ServiceWarning"]

if not TYPE_CHECKING:

    def __getattr__(name):
        """Loads the client on first use. The server must set up BLAS before numpy is imported."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".client", __name__), name)

    def __dir__():
        return [*globals(), *__all__]
