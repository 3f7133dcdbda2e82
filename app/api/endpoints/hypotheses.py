"""POST /test"""

from pydantic import Field

from ...analyses.hypotheses import HypothesisTest, JointTest, Tests, check_hypotheses
from ...models.strings import decode
from ...numerics.distributions import Adjustment, Alternative
from ...reports.answers import tests_text
from ..endpoint import Endpoint
from ..examples import MODEL
from ..fields.base import Answer, Level, ModelString, Request, Warnings
from ..media import TEXT


class HypothesesRequest(Request):
    """A model, and claims about its coefficients."""

    model: ModelString
    hypotheses: list[str] = Field(min_length=1, fail_fast=True)
    """Linear equations over term names, such as `x = 0.5`, `2*a - b = 0` or `arm[b] = arm[c]`."""
    alternative: Alternative = "two-sided"
    """For each t-test: whether the left side differs from the right, is less, or is greater."""
    level: Level = 0.95
    adjust: Adjustment = "none"
    """How `adjusted_p_value` allows for testing several hypotheses. `fdr` is Benjamini-Hochberg."""


class HypothesesAnswer(Answer):
    """The hypotheses tested singly and together."""

    tests: list[HypothesisTest]
    """A t-test of each hypothesis, in order."""
    joint: JointTest
    """The F test of them all."""
    warnings: Warnings


def compute(request: HypothesesRequest, _: bytes | None) -> Tests:
    """Tests linear hypotheses about the coefficients, under the model's own covariance.

    Fixing every coefficient gives the residual sum of squares of any line.
    """
    options = request.alternative, request.level, request.adjust
    return check_hypotheses(decode(request.model), request.hypotheses, *options)


def answer(_: HypothesesRequest, result: Tests) -> HypothesesAnswer:
    return HypothesesAnswer(tests=result.tests, joint=result.joint, warnings=result.notices)


def _as_text(request: HypothesesRequest, result: Tests) -> bytes:
    return tests_text(result, request.alternative, request.level, request.adjust != "none").encode()


ENDPOINT = Endpoint(
    "/test",
    "Test linear hypotheses",
    HypothesesRequest,
    compute,
    answer,
    {TEXT: _as_text},
    examples={"Two hypotheses": {"model": MODEL, "hypotheses": ["flipper = 50", "sex[male] = 0"]}},
)
