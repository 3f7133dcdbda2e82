"""The terms on which the engine computes."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from app.errors import Problem

P = ParamSpec("P")
T = TypeVar("T")


def compute(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """NaN stands for a value that does not exist, so numpy need not warn of it."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except (ArithmeticError, np.linalg.LinAlgError):
        detail = "The numbers are too large or too small to compute with in 64 bits."
        raise Problem("out_of_range", f"{detail} Bring their units closer to 1.") from None
