"""How the engine treats floating-point trouble: NaN is quiet, and overflow is a refusal."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import numpy as np

from ..errors import OutOfRange, Problem

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


@np.errstate(all="ignore")  # NaN stands for a value that does not exist, so it needs no warning
def compute(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Every call into the engine goes through this."""
    try:
        return function(*arguments)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        what = error.subject if isinstance(error, OutOfRange) else "The numbers"
        detail = f"{what} are too large or too small for 64 bits. Bring their units closer to 1."
        raise Problem("out_of_range", detail) from None
