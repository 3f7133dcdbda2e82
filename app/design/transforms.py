"""The functions that a formula may use. Each has one entry in `TRANSFORMS`, at the end.

Slopes are found by the complex step: for a tiny h, f(x + ih) is f(x) + ih f'(x), and no digits
cancel. So every transform must also take complex values. Plain arithmetic does that by itself.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Floats
from ..errors import OutOfRange, Problem, counted, quoted
from ..formula.syntax import FunctionCall, Misplaced, Node, Number, walk
from ..limits import require_worker
from ..numerics.splines import natural_spline, thinned
from ..numerics.summary import even_quantiles
from ..tables.days import whole_periods
from ..tables.table import Numbers
from .frame import ModelFrame

COMPLEX_STEP = 2.0**-300

MAX_DEGREE = 30
_MAX_SPLINE_COLUMNS = 200
_MOST_STREAMED_VALUES = 1_000_000  # from more rows of a file, a sample places a spline's knots
_BOOLEAN_WORDS = dict.fromkeys(("TRUE", "T", "True", "true"), True)
_BOOLEAN_WORDS |= dict.fromkeys(("FALSE", "F", "False", "false"), False)

# A polynomial whose norm is below these shares of x's mean and of x's sd is only rounding.
_ROUNDING_OF_MEAN = 1e-15
_ROUNDING_OF_RECURRENCE = 1e-10


class Argument(NamedTuple):
    """The values that a function is applied to, over all the fitted rows."""

    call: FunctionCall
    map: Callable[[Callable[[Floats, Floats], Any]], Iterable[Any]]
    """Makes a pass, in which a step is given each block's values and their frequencies."""
    is_held: bool
    """Whether the rows are in memory, so that all the values fit there too."""


@dataclass(frozen=True)
class Transform:
    """A function of one column, with its options as fields. This base class is the identity."""

    is_categorical = False

    @classmethod
    def from_call(cls, call: FunctionCall) -> "Transform":
        """The transform with the call's options. Raises `Misplaced` if they are wrong."""
        _check_no_options(call)
        return cls()

    @property
    def width(self) -> int:
        """How many design columns the transform makes."""
        return 1

    def for_rows(self, frame: ModelFrame) -> "Transform":
        """The transform of these rows. Only many fits have one that differs from row to row."""
        return self

    def apply(self, values: Floats) -> Floats:
        """The function of `(n,)` values: `(n,)`, or `(width, n)` if it makes several columns."""
        return values

    def invert(self, values: Floats) -> Floats | None:
        """The arguments that give these values, or None if the function has no inverse."""
        return None


@dataclass(frozen=True, kw_only=True)
class Learner(Transform, ABC):
    """A transform with further fields that it learns from the fitted rows.

    A model string stores the fields by name, so no field of a learner can be renamed.
    """

    count: float = 0
    """The number of observations that it learned from."""
    scales_with_count = False
    """Whether the values shrink as `count` grows, so that their coefficients grow."""

    @abstractmethod
    def learn(self, argument: Argument) -> Self:
        """A copy with the learned fields filled in."""

    def could_become(self, learned: Self) -> bool:
        """Whether `learn` could have given these fields, which came in a model string."""
        return learned.count >= 1

    def constants(self) -> str:
        """The single numbers that were learned, as text for a message."""
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, float)}
        numbers.pop("remainder", None)
        return ", ".join(f"{name} {value:.10g}" for name, value in numbers.items())


Learned = Mapping[str, Learner]
"""The transforms that learned from the fitted rows, by the text of their call."""


@dataclass(frozen=True)
class AsFactor(Transform):
    """factor(x), which makes categories even of numbers."""

    is_categorical = True

    @classmethod
    def from_call(cls, call: FunctionCall) -> Self:
        _check_no_options(call, hint=" Choose the first level with `reference`.")
        return cls()


@dataclass(frozen=True)
class Elementwise(Transform):
    """A function such as log(x), which has no options and learns nothing."""

    function: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats] | None = None

    def __call__(self, call: FunctionCall) -> Self:
        """Takes the place of `from_call`, since one instance serves every call."""
        _check_no_options(call)
        return self

    def apply(self, values: Floats) -> Floats:
        return self.function(values)

    def invert(self, values: Floats) -> Floats | None:
        return None if self.inverse is None else self.inverse(values)


@dataclass(frozen=True)
class DatePart(Elementwise):
    """A function such as month(day). A part that repeats in a cycle gives categories."""

    is_categorical: bool = True

    def apply(self, values: Floats) -> Floats:
        return self.function(values.real)  # a step function has the slope 0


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
class Standardise(Center):
    """scale(x), which centres x and divides by its sample standard deviation."""

    deviation: float = 1

    def learn(self, argument: Argument) -> Self:
        basis = Poly(degree=1).learn(argument)
        sd = basis.norms[1] * math.sqrt(basis.count / (basis.count - 1))
        return replace(
            self, count=basis.count, mean=basis.mean, remainder=basis.centres[0], deviation=sd
        )

    def apply(self, values: Floats) -> Floats:
        return super().apply(values) / self.deviation

    def invert(self, values: Floats) -> Floats:
        return super().invert(values * self.deviation)


@dataclass(frozen=True)
class Powers(Transform):
    """poly(x, k, raw = TRUE)."""

    degree: int

    @property
    def width(self) -> int:
        return self.degree

    def apply(self, values: Floats) -> Floats:
        return _stacked([values**power for power in range(1, self.degree + 1)])


@dataclass(frozen=True)
class Poly(Powers, Learner):
    """R's orthogonal polynomials, by the three-term recurrence (Stieltjes' procedure).

    With u = x - mean, and q[k] the polynomial of degree k with a mean square of 1,

        norms[k + 1] q[k + 1] = (u - centres[k]) q[k] - norms[k] q[k - 1].

    Each degree takes one pass over the rows.
    """

    scales_with_count = True

    mean: float = 0
    norms: tuple[float, ...] = ()
    """For each degree from 0, the root mean square of its polynomial before it is normalised."""
    centres: tuple[float, ...] = ()
    """For each degree from 0, the mean of u, weighted by the square of its polynomial."""

    @classmethod
    def from_call(cls, call: FunctionCall) -> Transform:
        options = dict(zip(call.keywords[1:], call.children[1:], strict=True))
        has_repeats = len(options) < len(call.children) - 1
        degree = options.pop(None, None) or options.pop("degree", None)
        raw = options.pop("raw", None)
        is_raw = False if raw is None else _BOOLEAN_WORDS.get(raw.text)
        if options or has_repeats or call.keywords[0] or is_raw is None:
            raise Misplaced(call.position, "write poly(x, 2) or poly(x, 2, raw = TRUE).")
        n_columns = 1 if degree is None else _integer_option(degree, "degree", MAX_DEGREE)
        return Powers(n_columns) if is_raw else cls(n_columns)

    def learn(self, argument: Argument) -> Self:
        count, total = _summed(argument, _count_and_total)
        basis = replace(self, count=count, mean=total / count)
        for degree in range(self.degree + 1):
            sum_of_squares, first_moment = _summed(argument, basis._next_moments)
            norm = math.sqrt(sum_of_squares / count)
            rounding = _ROUNDING_OF_MEAN * abs(basis.mean)
            if degree > 1:
                rounding += _ROUNDING_OF_RECURRENCE * basis.norms[1]
            if degree > 0 and norm <= rounding:
                raise _too_few_values(argument.call, degree)
            centre = first_moment / sum_of_squares
            basis = replace(basis, norms=(*basis.norms, norm), centres=(*basis.centres, centre))
        return basis

    def could_become(self, learned: Self) -> bool:
        has_each_degree = len(learned.norms) == len(learned.centres) == self.degree + 1
        return learned.degree == self.degree and has_each_degree and super().could_become(learned)

    def apply(self, values: Floats) -> Floats:
        # R gives each column a sum of squares of 1, where the recurrence has a mean square of 1.
        return _stacked(self._polynomials(values)[1:-1]) / math.sqrt(self.count)

    def _polynomials(self, values: Floats) -> list[Floats]:
        """The polynomials learned so far, and then the next one, which is not yet normalised."""
        centred, polynomials = values - self.mean, [np.ones_like(values)]
        for norm, centre in zip(self.norms, self.centres, strict=True):
            polynomials[-1] = polynomials[-1] / norm
            previous = polynomials[-2] if len(polynomials) > 1 else 0
            polynomials.append((centred - centre) * polynomials[-1] - norm * previous)
        return polynomials

    def _next_moments(self, values: Floats, frequencies: Floats) -> list[float]:
        """The sums of q² and of u q², for the polynomial q of the next degree."""
        squares = frequencies * self._polynomials(values)[-1] ** 2
        return [squares.sum(), float(squares @ (values - self.mean))]


@dataclass(frozen=True)
class NaturalSpline(Learner):
    """R's ns(): cubic between knots at the quantiles, and straight beyond the fitted range."""

    columns: int = 1
    knots: tuple[float, ...] = ()
    """The knots in order, from the least fitted value to the greatest."""

    @classmethod
    def from_call(cls, call: FunctionCall) -> Self:
        if call.keywords not in ((None, None), (None, "df")):
            raise Misplaced(call.position, "write ns(x, 4), with the number of columns.")
        return cls(_integer_option(call.children[1], "number of columns", _MAX_SPLINE_COLUMNS))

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
        if not learned.columns == len(gaps) == self.columns:
            return False
        return bool(gaps.min() >= 0 and gaps.max() > 0) and super().could_become(learned)

    def constants(self) -> str:
        return "the knots " + ", ".join(f"{knot:.10g}" for knot in self.knots)

    def apply(self, values: Floats) -> Floats:
        require_worker()  # scipy's splines take long to import
        if math.isinf(self.knots[-1] - self.knots[0]):
            raise OutOfRange("A spline's values")
        columns = natural_spline(values, self.knots)
        return columns if self.columns > 1 else columns[0]


def _check_no_options(call: FunctionCall, hint: str = "") -> None:
    if len(call.children) > 1:
        raise Misplaced(call.position, f"{call.function}() takes one argument.{hint}")
    if call.keywords[0]:
        raise Misplaced(call.position, "to test for equality, write == in place of =.")


def _integer_option(node: Node, name: str, maximum: int) -> int:
    if not (isinstance(node, Number) and node.value in range(1, maximum + 1)):
        raise Misplaced(node.position, f"the {name} is a whole number from 1 to {maximum}.")
    return int(node.value)


def _too_few_values(call: FunctionCall, n_distinct: int) -> Problem:
    detail = f"{quoted(call.text)} needs more than the {counted(n_distinct, 'distinct value')}"
    return Problem("too_few_values", f"{detail} that these rows have.")


def _stacked(columns: list[Floats]) -> Floats:
    """`(width, n)`, or `(n,)` for a single column, which may then stand inside other functions."""
    return np.array(columns) if len(columns) > 1 else columns[0]


def _count_and_total(values: Floats, frequencies: Floats) -> list[float]:
    return [frequencies.sum(), float(frequencies @ values)]


def _summed(argument: Argument, step: Callable[[Floats, Floats], list[float]]) -> list[float]:
    """Each of the step's results, summed over the blocks of one pass."""
    sums = np.sum(list(argument.map(step)), axis=0)
    if not np.isfinite(sums).all():
        raise Problem("out_of_range", f"The values in {quoted(argument.call.text)} are too large.")
    return list(sums.tolist())


TRANSFORMS: dict[str, Callable[[FunctionCall], Transform]] = {
    "I": Transform.from_call,
    "log": Elementwise(np.log, np.exp),
    "log2": Elementwise(np.log2, np.exp2),
    "log10": Elementwise(np.log10, partial(np.power, 10.0)),
    "log1p": Elementwise(np.log1p, np.expm1),
    "exp": Elementwise(np.exp, np.log),
    "sqrt": Elementwise(np.sqrt, lambda roots: np.where(roots < 0, np.nan, roots**2)),
    # np.abs would take a complex value's modulus, and so lose the slope.
    "abs": Elementwise(lambda values: values * np.sign(values.real)),
    "sin": Elementwise(np.sin),
    "cos": Elementwise(np.cos),
    "factor": AsFactor.from_call,
    "C": AsFactor.from_call,
    "center": Center.from_call,
    "scale": Standardise.from_call,
    "poly": Poly.from_call,
    "ns": NaturalSpline.from_call,
    "offset": Transform.from_call,
    "year": DatePart(lambda days: whole_periods(days, "Y") + 1970, is_categorical=False),
    "month": DatePart(lambda days: whole_periods(days, "M") % 12 + 1),
    # Monday is 1, and day 0 was a Thursday.
    "weekday": DatePart(lambda days: (whole_periods(days, "D") + 3) % 7 + 1),
    "hour": DatePart(lambda days: whole_periods(days, "h") % 24),
}


_IDENTITY = Transform()
# A fit asks for each call's transform dozens of times, so its options are read only once.
_transform_of_call: WeakKeyDictionary[FunctionCall, Transform] = WeakKeyDictionary()


def transform_of(node: Node, learned: Learned | None = None) -> Transform:
    """The function that a node applies, which is the identity unless the node is a call."""
    if not isinstance(node, FunctionCall):
        return _IDENTITY
    if learned and node.text in learned:
        return learned[node.text]
    if node.function not in TRANSFORMS:
        reason = f"{quoted(node.function)} is not one of the functions: {', '.join(TRANSFORMS)}."
        raise Misplaced(node.position, reason)
    transform = _transform_of_call.get(node)
    if transform is None:
        transform = _transform_of_call[node] = TRANSFORMS[node.function](node)
    return transform


def learners(*variables: Node) -> dict[FunctionCall, Learner]:
    """The distinct calls that must learn from the rows, inner ones first, with their transforms."""
    nodes = (node for variable in variables for node in walk(variable))
    calls = {node.text: node for node in nodes if isinstance(node, FunctionCall)}
    transforms = ((call, transform_of(call)) for call in calls.values())
    return {call: transform for call, transform in transforms if isinstance(transform, Learner)}


def with_complex_step(values: Any, step: float = COMPLEX_STEP) -> Numbers:
    """The column x + ih. A variable computed from it has h times its slope as imaginary part."""
    return Numbers(values + step * 1j, complete=True)
