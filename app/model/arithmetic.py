"""The terms on which the engine computes."""

from collections.abc import Callable
from contextvars import Context
from typing import TypeVar, TypeVarTuple

import numpy as np

from ..budget import Budget, current_budget
from ..errors import OutOfRange, Problem

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")

# NaN stands for a value that does not exist, so numpy need not warn of it.
_QUIET = Context()
_QUIET.run(np.seterr, "ignore")


def compute(
    function: Callable[[*Arguments], T], *arguments: *Arguments, budget: Budget | None = None
) -> T:
    context = _QUIET.copy()
    context.run(current_budget.set, budget)
    try:
        return context.run(function, *arguments)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        what = error.subject if isinstance(error, OutOfRange) else "The numbers"
        detail = f"{what} are too large or too small for 64 bits. Bring their units closer to 1."
        raise Problem("out_of_range", detail) from None
