"""The stated limits, and the far lower ones that tell a small request from a large one.

A request is first tried on the event loop or in the worker for brief requests, under an allowance
of lower limits. If it outgrows that, it starts again in an ordinary worker, which is ended if it
takes too much time or memory.
"""

import math
from collections.abc import Mapping
from contextvars import ContextVar

from .errors import Problem
from .settings import settings, variable

Allowance = Mapping[str, float]
"""Lower limits, by their settings' names. `open_ended` is `max_work` for an iterative fit."""

NO_LOWER_LIMITS: Allowance = {}

# What may run in the worker that is kept for brief requests. It takes about a tenth of a second.
BRIEF: Allowance = {
    "max_body_bytes": 2**22,
    "max_cells": 1e6,
    "max_columns": 500,
    "max_crossed_effects": 200,
    "max_formula_length": 10_000,
    "max_formula_work": 1e8,
    "max_generated_values": 1e6,
    "max_levels": 1_000,
    "max_work": 2e9,
    "open_ended": 2e5,
}

# An allowance counts these over the whole request: all its formulas, all its passes over the rows.
_SUMMED = ("max_formula_length", "max_formula_work", "max_generated_values", "max_work")

_request: ContextVar[tuple[Allowance, dict[str, float]]] = ContextVar("request")


class PastAllowance(Exception):
    """The request is too large for where it runs, and must start again elsewhere."""


def inline_allowance(body_bytes: int) -> Allowance:
    """What may run on the server's event loop. It takes some milliseconds."""
    return {
        "max_columns": 32,
        "max_formula_length": 2_000,
        "max_formula_work": 1e7,
        # Each value may be a label that is nearly as long as the body.
        "max_generated_values": 2e7 / max(body_bytes, 1_000),
        "max_work": 4e6,
        "open_ended": 0,
    }


def begin_request(allowance: Allowance) -> None:
    """Starts the count for one request, which must run in a `contextvars` context of its own."""
    _request.set((allowance, dict.fromkeys(_SUMMED, 0)))


def require_worker() -> None:
    """Call before work whose cost no limit bounds, such as an iterative fit.

    It never runs on the event loop. The worker for brief requests takes it if the data are tiny.
    """
    allowance, totals = _request.get((NO_LOWER_LIMITS, {}))
    if "open_ended" in allowance:
        if totals["max_work"] >= allowance["open_ended"]:
            raise PastAllowance
        _request.set(({**allowance, "max_work": allowance["open_ended"]}, totals))


def count_formula_work(operations: float) -> None:
    """Call before reading, expanding or computing some part of a formula or expression.

    An operation is about a nanosecond of work, such as the addition of two numbers in arrays.
    """
    enforce_limit("max_formula_work", operations, "Operations to expand and compute formulas")


def enforce_limit(
    setting: str, amount: float, what: str, status: int = 422, advice: str = ""
) -> None:
    """Refuses an `amount` that is over a stated limit. `what` names it in the refusal.

    Call as soon as a size is known, and before the work that it measures. It raises
    `PastAllowance` if the amount is within the limit, but over the request's allowance.
    """
    allowance, totals = _request.get((NO_LOWER_LIMITS, {}))
    total = amount
    if setting in totals:
        total = totals[setting] = totals[setting] + amount
    if setting in ("max_work", "max_formula_work"):  # These two limit the whole request.
        amount = total
    limit = getattr(settings(), setting)
    if amount > limit:
        size = f"{amount:,.0f}" if amount < 1e15 else "over 10^15"
        detail = f"{what}: {size}, and the limit is {limit:,.0f} ({variable(setting)})."
        detail = f"{detail} {advice}".rstrip()
        raise Problem("body_too_large" if status == 413 else "over_limit", detail, status)
    if total > allowance.get(setting, math.inf):
        raise PastAllowance
