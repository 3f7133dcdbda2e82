"""The one-sample, paired, pooled and Welch t-tests."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import Notice, OutOfRange, Problem, counted
from ..numerics.distributions import Alternative, Estimates
from ..numerics.rank import INPUT_ROUNDING
from ..numerics.solution import solve
from ..numerics.triangle import Weighting, reduce_rows
from ..tables.json_table import Values
from .estimates import estimate_table
from .options import Level, Options

TTestKind = Literal["one-sample", "paired", "pooled", "welch"]


class TTestOptions(Options):
    mu: float = 0
    """The mean of x, less that of y, under the null hypothesis."""
    paired: bool = False
    """Whether x and y are measurements of the same units, in the same order."""
    equal_variance: bool = False
    """Whether to pool the two variances. Otherwise the test is Welch's."""
    alternative: Alternative = "two-sided"
    """Whether the estimate differs from `mu`, is less, or is greater."""
    level: Level = 0.95


class MeanComparison(NamedTuple):
    method: TTestKind
    estimate: float
    std_error: float
    statistic: float
    df: float
    p_value: float
    conf_low: float
    conf_high: float
    cohens_d: float
    notices: list[Notice]


class _Moments(NamedTuple):
    """A sample's size, mean and standard deviation."""

    n: int
    centre: float
    remainder: float
    """The mean less `centre`. Keeping the two apart keeps a difference of large means exact."""
    sd: float
    """Zero if the values differ by no more than rounding."""


class _Spread(NamedTuple):
    std_error: float
    df: float
    sd: float
    """The standard deviation that is the unit of Cohen's d."""


def compare_means(x: Values, y: Values | None, options: TTestOptions) -> MeanComparison:
    method = _method(options, has_y=y is not None)
    samples, notices = _without_nulls(x, y, method)
    _require_enough_values(samples, method)
    moments = [_paired_moments(*samples)] if method == "paired" else list(map(_moments, samples))
    if not any(sample.sd for sample in moments):
        subject = "differences" if method == "paired" else "data"
        detail = f"The {subject} are constant, so there is no variance to test against."
        raise Problem("constant_data", detail)

    centre, remainder = moments[0].centre, moments[0].remainder
    if len(moments) == 2:
        centre -= moments[1].centre
        remainder -= moments[1].remainder
    departure = centre - options.mu + remainder
    spread = _welch(moments) if method == "welch" else _pooled(moments)
    std_error = np.array([spread.std_error])
    table = estimate_table(
        Estimates(np.array([centre + remainder]), std_error, spread.df),
        options.level,
        options.alternative,
        tested=Estimates(np.array([departure]), std_error, spread.df),
    )
    if not np.isfinite([table.estimate, table.std_error, table.statistic]).all():
        raise OutOfRange("The samples and `mu`")
    figures = {name: np.asarray(column).item() for name, column in table._asdict().items()}
    return MeanComparison(method=method, cohens_d=departure / spread.sd, notices=notices, **figures)


def _method(options: TTestOptions, *, has_y: bool) -> TTestKind:
    if options.paired and not has_y:
        raise Problem("bad_option", "`paired` needs a second sample, `y`.")
    if options.equal_variance and (options.paired or not has_y):
        raise Problem("bad_option", "`equal_variance` applies only to two unpaired samples.")
    if not has_y:
        return "one-sample"
    if options.paired:
        return "paired"
    return "pooled" if options.equal_variance else "welch"


def _without_nulls(
    x: Values, y: Values | None, method: TTestKind
) -> tuple[list[Floats], list[Notice]]:
    """The samples without their nulls, or without the pairs that have one, and a warning of it."""
    given = [np.asarray(values, float) for values in (x, y) if values is not None]
    if method == "paired":
        first, second = given
        if len(first) != len(second):
            detail = f"Pairs need equal lengths, but x has {len(first)} values and y {len(second)}."
            raise Problem("lengths_differ", detail)
        is_complete = ~(np.isnan(first) | np.isnan(second))
        samples = [first[is_complete], second[is_complete]]
        n_dropped, noun = int((~is_complete).sum()), "pair"
    else:
        samples = [values[~np.isnan(values)] for values in given]
        n_dropped, noun = sum(map(len, given)) - sum(map(len, samples)), "value"
    if not n_dropped:
        return samples, []
    return samples, [Notice("rows_dropped", f"Dropped {counted(n_dropped, noun)} with a null.")]


def _require_enough_values(samples: list[Floats], method: TTestKind) -> None:
    sizes = list(map(len, samples))
    # In a pooled test, a sample of one value borrows the other sample's variance.
    fewest = 1 if method == "pooled" and sum(sizes) > 2 else 2
    if min(sizes) < fewest:
        name = "x" if sizes[0] == min(sizes) else "y"
        detail = f"`{name}` has {counted(min(sizes), 'usable value')}, and needs at least 2."
        raise Problem("too_few_rows", detail)


def _moments(values: Floats) -> _Moments:
    """The moments from the fit of y ~ 1, so that they have the accuracy of any other fit."""
    block = np.array([np.ones(len(values)), values]).T
    triangle = reduce_rows(block, Weighting())
    solution = solve(triangle, intercept=True)
    return _Moments(
        n=len(values),
        centre=triangle.centre.item(1),
        remainder=-solution.transform.item(0, 1),
        sd=0.0 if solution.is_constant or len(values) == 1 else solution.sigma,
    )


def _paired_moments(first: Floats, second: Floats) -> _Moments:
    """The moments of the differences within pairs."""
    moments = _moments(first - second)
    are_integers = not (first % 1).any() and not (second % 1).any()
    # A constant shift leaves differences that vary with the rounding of the values themselves.
    rounding = 0 if are_integers else INPUT_ROUNDING * float(np.abs(first).mean())
    return moments._replace(sd=0.0) if moments.sd <= rounding else moments


def _pooled(samples: list[_Moments]) -> _Spread:
    """The spread of one sample's mean, or of the difference of two with a common variance."""
    df = sum(sample.n - 1 for sample in samples)
    sd = math.hypot(*[sample.sd * math.sqrt((sample.n - 1) / df) for sample in samples])
    return _Spread(sd * math.sqrt(sum(1 / sample.n for sample in samples)), df, sd)


def _welch(samples: list[_Moments]) -> _Spread:
    """The spread of the difference of two means with unequal variances, by Satterthwaite's df."""
    x, y = samples
    std_error = math.hypot(x.sd / math.sqrt(x.n), y.sd / math.sqrt(y.n))
    df = 1 / sum((sample.sd / std_error) ** 4 / sample.n**2 / (sample.n - 1) for sample in samples)
    return _Spread(std_error, df, math.hypot(x.sd, y.sd) / math.sqrt(2))
