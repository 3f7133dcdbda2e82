"""The types of transform that a formula's functions are made of. Each has its learned state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Floats
from ..errors import OutOfRange, Problem, counted, quoted
from ..formula.syntax import Call, Misplaced, Node, Number
from ..limits import require_worker
from ..numerics.splines import natural_spline, thinned
from ..numerics.summary import even_quantiles

_MAX_DEGREE = 30
_MAX_SPLINE_COLUMNS = 200
_MOST_STREAMED_VALUES = 1_000_000
_FLAGS = {"TRUE": True, "T": True, "True": True, "true": True}
_FLAGS |= {"FALSE": False, "F": False, "False": False, "false": False}


class Argument(NamedTuple):
    """The values that a function is applied to, over all the fitted rows."""

    call: Call
    map: Callable[[Callable[[Floats, Floats], Any]], Iterable[Any]]
    """Applies a step to each block's values and their frequencies."""
    is_held: bool
    """Whether the rows are in memory, so that all the values fit there too."""


@dataclass(frozen=True)
class Transform:
    """A function of one column. Its fields hold its options."""

    is_categorical = False

    @classmethod
    def from_call(cls, call: Call) -> "Transform":
        _check_no_options(call)
        return cls()

    @property
    def width(self) -> int:
        """How many design columns it makes."""
        return 1

    def apply(self, values: Floats) -> Floats:
        """One value for each, or a row of them for each of several design columns."""
        return values

    def invert(self, values: Floats) -> Floats | None:
        """The arguments that give these values, or None if the function has no inverse."""
        return None


@dataclass(frozen=True, kw_only=True)
class Learner(Transform, ABC):
    """A transform with further fields that it learns from the fitted rows. A model keeps them."""

    count: float = 0
    """The rows that it learned from."""
    scales_with_count = False
    """Whether its values shrink as `count` grows, so that its coefficients grow."""

    @abstractmethod
    def learn(self, argument: Argument) -> Self: ...

    def could_become(self, learned: Self) -> bool:
        """Whether fields that came in a model string are possible for this call."""
        return learned.count >= 1

    def constants(self) -> str:
        """The plain numbers that it learned, in words."""
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, float)}
        numbers.pop("remainder", None)
        return ", ".join(f"{name} {value:.10g}" for name, value in numbers.items())


Learned = Mapping[str, Learner]
"""The transforms that learned from the fitted rows, by the text of their call."""


@dataclass(frozen=True)
class Factor(Transform):
    """Makes categories, even of numbers."""

    is_categorical = True

    @classmethod
    def from_call(cls, call: Call) -> Self:
        _check_no_options(call, " Choose the reference level with `levels`.")
        return cls()


@dataclass(frozen=True)
class Elementwise(Transform):
    function: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats] | None = None

    def __call__(self, call: Call) -> Self:
        """It has no options and learns nothing, so one instance serves every call."""
        _check_no_options(call)
        return self

    def apply(self, values: Floats) -> Floats:
        return self.function(values)

    def invert(self, values: Floats) -> Floats | None:
        return None if self.inverse is None else self.inverse(values)


@dataclass(frozen=True)
class DatePart(Elementwise):
    """Such as the month. One that goes round in a cycle gives categories."""

    is_categorical: bool = True

    def apply(self, values: Floats) -> Floats:
        return self.function(values.real)


@dataclass(frozen=True)
class Center(Learner):
    mean: float = 0
    remainder: float = 0
    """What rounding left out of `mean`. It matters for values as large as timestamps."""

    def learn(self, argument: Argument) -> Self:
        basis = Poly(degree=0).learn(argument)
        return replace(self, count=basis.count, mean=basis.mean, remainder=basis.centres[0])

    def apply(self, values: Floats) -> Floats:
        return values - self.mean - self.remainder

    def invert(self, values: Floats) -> Floats:
        return values + self.remainder + self.mean


@dataclass(frozen=True)
class Scale(Center):
    deviation: float = 1

    def learn(self, argument: Argument) -> Self:
        basis = Poly(degree=1).learn(argument)
        deviation = basis.norms[1] * math.sqrt(basis.count / (basis.count - 1))
        return type(self)(basis.mean, basis.centres[0], deviation, count=basis.count)

    def apply(self, values: Floats) -> Floats:
        return super().apply(values) / self.deviation

    def invert(self, values: Floats) -> Floats:
        return super().invert(values * self.deviation)


@dataclass(frozen=True)
class Powers(Transform):
    degree: int

    @property
    def width(self) -> int:
        return self.degree

    def apply(self, values: Floats) -> Floats:
        return _as_columns([values**power for power in range(1, self.degree + 1)])


@dataclass(frozen=True)
class Poly(Powers, Learner):
    """R's orthogonal polynomials, by the three-term recurrence (Stieltjes' procedure)."""

    scales_with_count = True

    mean: float = 0
    norms: tuple[float, ...] = ()
    """For each degree from 0, the root mean square of its polynomial."""
    centres: tuple[float, ...] = ()
    """For each degree from 0, the mean of x - `mean`, weighted by its polynomial's square."""

    @classmethod
    def from_call(cls, call: Call) -> Transform:
        given = dict(zip(call.keywords[1:], call.children[1:], strict=True))
        repeated = len(given) < len(call.children) - 1
        degree = given.pop(None, None) or given.pop("degree", None)
        raw = given.pop("raw", None)
        if given or repeated or call.keywords[0] or (raw is not None and raw.text not in _FLAGS):
            raise Misplaced(call.position, "write poly(x, 2) or poly(x, 2, raw = TRUE).")
        size = 1 if degree is None else _whole_option(degree, "degree", _MAX_DEGREE)
        return Powers(size) if raw is not None and _FLAGS[raw.text] else cls(size)

    def learn(self, argument: Argument) -> Self:
        count, total = _summed(argument, _count_and_total)
        basis = replace(self, count=count, mean=total / count)
        for degree in range(self.degree + 1):
            square, moment = _summed(argument, basis._next_moments)
            norm = math.sqrt(square / count)
            noise = 1e-15 * abs(basis.mean) + (1e-10 * basis.norms[1] if degree > 1 else 0)
            if degree and norm <= noise:
                raise _too_few_values(argument.call, degree)
            norms, centres = (*basis.norms, norm), (*basis.centres, moment / square)
            basis = replace(basis, norms=norms, centres=centres)
        return basis

    def could_become(self, learned: Self) -> bool:
        sizes = {learned.degree + 1, len(learned.norms), len(learned.centres)}
        return sizes == {self.degree + 1} and super().could_become(learned)

    def apply(self, values: Floats) -> Floats:
        return _as_columns(self._polynomials(values)[1:-1]) / math.sqrt(self.count)

    def _polynomials(self, values: Floats) -> list[Floats]:
        """Those learned so far, normalised, and then the next one, not yet normalised."""
        shifted, found = values - self.mean, [np.ones_like(values)]
        for norm, centre in zip(self.norms, self.centres, strict=True):
            found[-1] = found[-1] / norm
            below = found[-2] if len(found) > 1 else 0
            found.append((shifted - centre) * found[-1] - norm * below)
        return found

    def _next_moments(self, values: Floats, frequencies: Floats) -> list[float]:
        squares = frequencies * self._polynomials(values)[-1] ** 2
        return [squares.sum(), float(squares @ (values - self.mean))]


@dataclass(frozen=True)
class NaturalSpline(Learner):
    """R's ns(): cubic between knots at the quantiles, and straight beyond the fitted range."""

    columns: int = 1
    knots: tuple[float, ...] = ()
    """In order, with both ends."""

    @classmethod
    def from_call(cls, call: Call) -> Self:
        if call.keywords not in ((None, None), (None, "df")):
            raise Misplaced(call.position, "write ns(x, 4), with the number of columns.")
        return cls(_whole_option(call.children[1], "number of columns", _MAX_SPLINE_COLUMNS))

    @property
    def width(self) -> int:
        return self.columns

    def learn(self, argument: Argument) -> Self:
        count, _ = _summed(argument, _count_and_total)
        stride = 1 if argument.is_held else math.ceil(count / _MOST_STREAMED_VALUES)
        knots = even_quantiles(list(argument.map(partial(thinned, stride))), self.columns)
        if knots[0] == knots[-1]:
            raise _too_few_values(argument.call, 1)
        return replace(self, count=count, knots=tuple(knots))

    def could_become(self, learned: Self) -> bool:
        gaps = np.diff(learned.knots)
        sizes = {learned.columns, len(gaps)}
        is_ordered = sizes == {self.columns} and gaps.min() >= 0 and gaps.max() > 0
        return bool(is_ordered) and super().could_become(learned)

    def constants(self) -> str:
        return "the knots " + ", ".join(f"{knot:.10g}" for knot in self.knots)

    def apply(self, values: Floats) -> Floats:
        require_worker()  # scipy's splines take long to import
        if math.isinf(self.knots[-1] - self.knots[0]):
            raise OutOfRange("A spline's values")
        columns = natural_spline(values, self.knots)
        return columns if self.columns > 1 else columns[0]


def _check_no_options(call: Call, hint: str = "") -> None:
    if len(call.children) > 1:
        raise Misplaced(call.position, f"{call.function}() takes one argument.{hint}")
    if call.keywords[0]:
        raise Misplaced(call.position, "to test for equality, write == in place of =.")


def _too_few_values(call: Call, count: int) -> Problem:
    detail = f"{quoted(call.text)} needs more than the {counted(count, 'distinct value')}"
    return Problem("too_few_values", f"{detail} that these rows have.")


def _whole_option(node: Node, name: str, most: int) -> int:
    if not (isinstance(node, Number) and node.value in range(1, most + 1)):
        raise Misplaced(node.position, f"the {name} is a whole number from 1 to {most}.")
    return int(node.value)


def _as_columns(columns: list[Floats]) -> Floats:
    """A single one is a plain column, which may stand inside other functions."""
    return np.array(columns) if len(columns) > 1 else columns[0]


def _count_and_total(values: Floats, frequencies: Floats) -> list[float]:
    return [frequencies.sum(), float(frequencies @ values)]


def _summed(argument: Argument, step: Callable[[Floats, Floats], list[float]]) -> list[float]:
    sums = np.sum(list(argument.map(step)), axis=0)
    if not np.isfinite(sums).all():
        raise Problem("out_of_range", f"The values in {quoted(argument.call.text)} are too large.")
    return list(sums.tolist())
