"""Every endpoint that computes. A new one is a module in `endpoints/`, and its name here."""

from importlib import import_module
from typing import Any

from .endpoint import Endpoint

_MODULES = (
    "fit",
    "predict",
    "simulate",
    "fit_many",
    "means",
    "invert",
    "hypotheses",
    "ttest",
    "compare",
    "power",
    "posterior",
    "merge",
    "describe",
    "columns",
    "formula",
)

ENDPOINTS: dict[str, Endpoint[Any, Any]] = {
    module.ENDPOINT.path: module.ENDPOINT
    for module in (import_module(f".endpoints.{name}", __package__) for name in _MODULES)
}
