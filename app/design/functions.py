"""The functions that a formula may use. Each has one entry in `TRANSFORMS`.

Slopes are found by the complex step: f(x + ih) is f(x) + ih f'(x) for a tiny h, and nothing
cancels. So a function must also take complex values. Arithmetic does that by itself.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Floats
from ..errors import quoted
from ..formula.syntax import Call, Misplaced, Node, walk
from ..tables.table import Numbers
from .transforms import (
    Center,
    DatePart,
    Elementwise,
    Factor,
    Learned,
    Learner,
    NaturalSpline,
    Poly,
    Scale,
    Transform,
)

COMPLEX_STEP = 2.0**-300

_EPOCH = datetime(1970, 1, 1)
_MILLISECONDS = 86_400_000


TRANSFORMS: dict[str, Callable[[Call], Transform]] = {
    "I": Transform.from_call,
    "log": Elementwise(np.log, np.exp),
    "log2": Elementwise(np.log2, np.exp2),
    "log10": Elementwise(np.log10, partial(np.power, 10.0)),
    "log1p": Elementwise(np.log1p, np.expm1),
    "exp": Elementwise(np.exp, np.log),
    "sqrt": Elementwise(np.sqrt, lambda roots: np.where(roots < 0, np.nan, roots**2)),
    "abs": Elementwise(lambda values: values * np.sign(values.real)),
    "sin": Elementwise(np.sin),
    "cos": Elementwise(np.cos),
    "factor": Factor.from_call,
    "C": Factor.from_call,
    "center": Center.from_call,
    "scale": Scale.from_call,
    "poly": Poly.from_call,
    "ns": NaturalSpline.from_call,
    "offset": Transform.from_call,
    "year": DatePart(lambda days: _periods(days, "Y") + 1970, is_categorical=False),
    "month": DatePart(lambda days: _periods(days, "M") % 12 + 1),
    "weekday": DatePart(lambda days: (_periods(days, "D") + 3) % 7 + 1),  # day 0 was a Thursday
    "hour": DatePart(lambda days: _periods(days, "h") % 24),
}


def stepped(values: Any, step: float = COMPLEX_STEP) -> Numbers:
    """A column at which the imaginary part of any variable is its slope times the step."""
    return Numbers(values + step * 1j, True)


def transform_of(node: Node, learned: Learned | None = None) -> Transform:
    """The function that a node applies: the identity, unless it is a call."""
    if not isinstance(node, Call):
        return Transform()
    if learned and node.text in learned:
        return learned[node.text]
    if node.function not in TRANSFORMS:
        reason = f"{quoted(node.function)} is not one of the functions: {', '.join(TRANSFORMS)}."
        raise Misplaced(node.position, reason)
    return TRANSFORMS[node.function](node)


def learners(*roots: Node) -> dict[Call, Learner]:
    """The calls that learn from the rows, inner ones first, with their transforms."""
    calls = {node.text: node for root in roots for node in walk(root) if isinstance(node, Call)}
    found = {call: transform_of(call) for call in calls.values()}
    return {call: one for call, one in found.items() if isinstance(one, Learner)}


def iso_days(text: str) -> float | None:
    """Days since 1970 in UTC, or None for text that is no ISO date. A month is its first day."""
    try:
        moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2024-06") else text)
    except ValueError:
        return None
    return (moment - _EPOCH.replace(tzinfo=moment.tzinfo and UTC)) / timedelta(days=1)


def _periods(days: Floats, unit: str) -> Floats:
    """How many whole ones have passed since 1970."""
    # As a fraction of a day, 13:00 may be stored as a little less, so it is rounded first.
    moments = np.rint(days * _MILLISECONDS).astype("datetime64[ms]")
    periods = moments.astype(f"datetime64[{unit}]").astype(np.int64)
    return np.where(np.isnat(moments), np.nan, periods)
