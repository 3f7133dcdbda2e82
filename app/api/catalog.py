"""Every endpoint that computes, by its path, in the order in which the reference lists them."""

from typing import Any

from .endpoint import Endpoint
from .endpoints import fits, inference, inspection, papers, predictions, studies

_IN_ORDER: tuple[Endpoint[Any, Any], ...] = (
    fits.FIT,
    predictions.PREDICT,
    studies.SIMULATE,
    fits.FIT_MANY,
    inference.MEANS,
    predictions.INVERT,
    inference.TEST,
    inference.TTEST,
    fits.COMPARE,
    studies.POWER,
    inference.POSTERIOR,
    papers.TABULATE,
    fits.MERGE,
    inspection.DESCRIBE,
    inspection.COLUMNS,
    inspection.FORMULA,
)

ENDPOINTS = {endpoint.path: endpoint for endpoint in _IN_ORDER}
