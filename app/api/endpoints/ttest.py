"""POST /ttest"""

from ...analyses.ttest import MeanComparison, Method, compare_means
from ...errors import Problem
from ...numerics.distributions import Alternative
from ...reports.answers import ttest_text
from ..endpoint import Endpoint
from ..examples import PENGUINS
from ..fields.arrays import Vector
from ..fields.base import Answer, Level, Request, Warnings
from ..media import TEXT


class TTestRequest(Request):
    """One sample, or two."""

    x: Vector
    """The first sample. Nulls are dropped."""
    y: Vector | None = None
    """The second sample, if there is one."""
    mu: float = 0
    """The mean of x, less that of y, under the null hypothesis."""
    paired: bool = False
    """Whether x and y are measurements of the same units, in the same order."""
    equal_variance: bool = False
    """Whether to pool the two variances. Otherwise the test is Welch's."""
    alternative: Alternative = "two-sided"
    """Whether the estimate differs from `mu`, is less, or is greater."""
    level: Level = 0.95

    def method(self) -> Method:
        if self.y is None and self.paired:
            raise Problem("bad_option", "`paired` needs a second sample, `y`.")
        if self.equal_variance and (self.y is None or self.paired):
            raise Problem("bad_option", "`equal_variance` applies only to two unpaired samples.")
        if self.y is None:
            return "one-sample"
        return "paired" if self.paired else "pooled" if self.equal_variance else "welch"


class TTestAnswer(Answer):
    """A t-test."""

    method: Method
    """Which test was made."""
    estimate: float
    """The mean of x, less that of y."""
    std_error: float
    """Its standard error."""
    statistic: float
    """The t statistic."""
    df: float
    """Its degrees of freedom."""
    p_value: float
    """Under the chosen alternative."""
    conf_low: float | None
    """The lower end of the estimate's confidence interval. Null if it is open."""
    conf_high: float | None
    """The upper end of that interval. Null if it is open."""
    cohens_d: float
    """`estimate - mu` over the sd: of x, of the differences, pooled, or of the mean variance."""
    warnings: Warnings


def compute(request: TTestRequest, _: bytes | None) -> MeanComparison:
    """Tests one mean, or the difference of two: paired, pooled or by Welch's method."""
    return compare_means(
        request.method(), request.x, request.y, request.mu, request.alternative, request.level
    )


def answer(_: TTestRequest, result: MeanComparison) -> TTestAnswer:
    figures = result._asdict()
    return TTestAnswer(warnings=figures.pop("notices"), **figures)


def _as_text(request: TTestRequest, result: MeanComparison) -> bytes:
    return ttest_text(result, request.mu, request.alternative, request.level).encode()


ENDPOINT = Endpoint(
    "/ttest",
    "Compare means with a t-test",
    TTestRequest,
    compute,
    answer,
    {TEXT: _as_text},
    examples={
        "Welch's test": {"x": PENGUINS["mass"][5:], "y": PENGUINS["mass"][:5]},
        "One sample": {"x": PENGUINS["mass"], "mu": 4000},
    },
)
