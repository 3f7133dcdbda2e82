"""Log lines as JSON objects, on standard error."""

import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson


class WorkerFault(Exception):
    """An exception in a worker process. Its argument is what `describe_fault` made of it there."""


def describe_fault(error: BaseException) -> dict[str, Any]:
    """An exception's type and stack. Its message is left out, as it may quote data."""
    if isinstance(error, WorkerFault):
        return dict(error.args[0])
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}


class JsonLines(logging.Formatter):
    """Formats a record, whose message is a dictionary of fields or plain text, as a JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        fields = record.msg if isinstance(record.msg, dict) else {"message": record.getMessage()}
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            **fields,
        }
        if record.exc_info and record.exc_info[1]:
            entry |= describe_fault(record.exc_info[1])
        return orjson.dumps(entry).decode()


CONFIGURATION: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"json": {"class": "logging.StreamHandler", "formatter": "json"}},
    "loggers": {
        "leastwise": {"handlers": ["json"], "level": "INFO"},
        "uvicorn": {"handlers": ["json"], "level": "INFO", "propagate": False},
        # Uvicorn's own access log prints the query string, which may hold a formula or a model.
        "uvicorn.access": {"handlers": [], "propagate": False},
        # The form parser's complaints quote bytes of the body.
        "python_multipart": {"level": "CRITICAL"},
    },
}
