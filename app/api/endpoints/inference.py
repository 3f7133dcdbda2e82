"""The endpoints that estimate and test: /means, /test, /ttest and /posterior."""

from typing import Any

from ...analyses.families import FamilyAdjustment
from ...analyses.hypotheses import (
    HypothesesOptions,
    HypothesisTest,
    JointTest,
    Tests,
    check_hypotheses,
)
from ...analyses.means import Difference, Estimand, Mean, Means, MeansOptions, marginal_means
from ...analyses.posterior import (
    CoefficientPosterior,
    PosteriorOptions,
    PosteriorSummary,
    Probability,
    SdPosterior,
    VariancePosterior,
    draw_parameters,
    find_posterior,
    posterior_from_rows,
)
from ...analyses.subject import Subject
from ...analyses.ttest import MeanComparison, TTestKind, TTestOptions, compare_means
from ...design.grid import Held
from ...design.reading import ModelData
from ...models.estimators import Estimator
from ...models.strings import encode
from ...reports.plots.chart import Chart
from ...reports.plots.lines import means_chart
from ...reports.plots.terms import posterior_chart
from ...reports.text import means_text, posterior_text, tests_text, ttest_text
from ..endpoint import Endpoint, picture_views, table_views
from ..examples import FIT_REQUEST, MODEL, PENGUINS
from ..fields.arrays import ColumnLists, NumberList, Vector
from ..fields.base import (
    Answer,
    PictureRequest,
    Request,
    TermsPictureRequest,
    Warnings,
)
from ..fields.rows import QuestionRequest
from ..fields.tables import ColumnTable, Entries
from ..media import TEXT


class MeansRequest(PictureRequest, MeansOptions, QuestionRequest):
    """A model or the rows to fit one to, and the predictors whose values to compare."""


class MeansAnswer(Answer):
    """Means and their differences."""

    means: Entries[Mean]
    """Fit by fit. The first of `by` changes slowest, and the last of `of` fastest."""
    comparisons: Entries[Difference]
    """Within each `by`, in the order b - a, c - a, c - b."""
    held: dict[str, Held]
    """The other predictors that have one value, or one share of each level, in every mean."""
    averaged: list[str]
    """The predictors that were averaged over."""
    estimand: Estimand
    """What the entries of `means` are. On the original scale they are medians."""
    response: str | None
    """The scale of the estimates, such as `log(y)`. Null if there are several responses."""
    relative_of: str | None
    """With `relative`: what is compared, such as `geometric means` for a log response."""
    adjust: FamilyAdjustment
    """The adjustment that was made."""
    warnings: Warnings


def _means(request: MeansRequest, file: bytes | None) -> Means:
    """Gives the model's mean at chosen values of the predictors, and the differences between them.

    A mean is the average prediction for the fitted rows, with the chosen values set in all of them.
    Send a `model`, of one fit or many, or else the rows and options that `/fit` takes.
    """
    return marginal_means(request.subject(file), request)


def _means_fields(request: MeansRequest, result: Means) -> dict[str, Any]:
    grid = result.grid
    return {"held": grid.held, "averaged": grid.averaged, "adjust": request.adjustment}


def _means_table(request: MeansRequest, result: Means) -> dict[str, list[Any]]:
    """The means and then the comparisons. A predictor `x` gets the columns `at.x`, `versus.x`."""
    rows = [vars(row) for row in (*result.means, *result.comparisons)]
    # These fields are dicts, and each name in them gets a column.
    names_by_field = {
        "key": list(result.means[0].key or ()),
        "at": list(result.grid.axes),
        "versus": request.of_names,
    }
    columns: dict[str, list[Any]] = {
        "row": ["mean"] * len(result.means) + ["comparison"] * len(result.comparisons)
    }
    # The last row has all the fields, since a comparison has every field that a mean has.
    for field in dict.fromkeys(["key", "response", *rows[-1]]):
        if field in names_by_field:
            for name in names_by_field[field]:
                columns[f"{field}.{name}"] = [row.get(field, {}).get(name) for row in rows]
        elif any(row.get(field) is not None for row in rows):
            columns[field] = [row.get(field) for row in rows]
    return columns


MEANS = Endpoint(
    path="/means",
    summary="Estimate and compare means",
    request=MeansRequest,
    compute=_means,
    answer=MeansAnswer,
    answer_fields=_means_fields,
    views={
        TEXT: lambda _, result: means_text(result),
        **table_views(_means_table),
        **picture_views(lambda _, result: means_chart(result)),
    },
    examples={
        "Adjusted means and a lift": FIT_REQUEST | {"of": ["sex"], "relative": True},
        "A slope, from a model": {"model": MODEL, "slope": "flipper"},
    },
)


class HypothesesRequest(HypothesesOptions, QuestionRequest):
    """A model or the rows to fit one to, and claims about its coefficients."""


class HypothesesAnswer(Answer):
    """The hypotheses tested singly and together."""

    tests: Entries[HypothesisTest]
    """A t-test of each hypothesis, in order, and fit by fit."""
    joint: JointTest | None
    """The F test of them all. Null for many fits."""
    warnings: Warnings


def _test(request: HypothesesRequest, file: bytes | None) -> Tests:
    """Tests linear hypotheses about the coefficients, under the model's own covariance.

    Send a `model`, of one fit or many, or else the rows and options that `/fit` takes.
    Fixing every coefficient gives the residual sum of squares of any line.
    """
    return check_hypotheses(request.subject(file), request)


def _test_text(request: HypothesesRequest, result: Tests) -> str:
    is_adjusted = request.adjust != "none"
    return tests_text(result, request.alternative, request.level, is_adjusted=is_adjusted)


TEST = Endpoint(
    path="/test",
    summary="Test linear hypotheses",
    request=HypothesesRequest,
    compute=_test,
    answer=HypothesesAnswer,
    views={TEXT: _test_text},
    examples={
        "From rows": FIT_REQUEST | {"hypotheses": ["flipper = 50"]},
        "Two hypotheses": {"model": MODEL, "hypotheses": ["flipper = 50", "sex[male] = 0"]},
    },
)


class TTestRequest(TTestOptions, Request):
    """One sample, or two."""

    x: Vector
    """The first sample. Nulls are dropped."""
    y: Vector | None = None
    """The second sample, if there is one."""


class TTestAnswer(Answer):
    """A t-test."""

    method: TTestKind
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


def _ttest(request: TTestRequest, _: bytes | None) -> MeanComparison:
    """Tests one mean, or the difference of two: paired, pooled or by Welch's method."""
    return compare_means(request.x, request.y, request)


def _ttest_text(request: TTestRequest, result: MeanComparison) -> str:
    return ttest_text(result, request.mu, request.alternative, request.level)


TTEST = Endpoint(
    path="/ttest",
    summary="Compare means with a t-test",
    request=TTestRequest,
    compute=_ttest,
    answer=TTestAnswer,
    views={TEXT: _ttest_text},
    examples={
        "Welch's test": {"x": PENGUINS["mass"][5:], "y": PENGUINS["mass"][:5]},
        "One sample": {"x": PENGUINS["mass"], "mu": 4000},
    },
)


class PosteriorRequest(TermsPictureRequest, PosteriorOptions, QuestionRequest):
    """A model with the classical covariance or the rows to fit one to, and the prior."""

    @property
    def variance_method(self) -> None:
        """Here `method` says how the posterior is found, and so is never REML or ML."""
        return None

    def fitted(self, data: ModelData, estimator: Estimator) -> Subject:
        return posterior_from_rows(data, estimator, self)


class Draws(ColumnTable):
    """Independent draws from the joint posterior."""

    coefficients: ColumnLists
    """The draws of each coefficient, by term name."""
    sigma: NumberList
    """The draws of sigma that go with them."""


class PosteriorAnswer(Answer):
    """What to believe, given the prior and the data."""

    coefficients: Entries[CoefficientPosterior]
    """One entry for each design column, in order."""
    sigma: SdPosterior
    """The posterior of the errors' standard deviation."""
    random: Entries[VariancePosterior] | None = None
    """For a mixed model: one entry for each random term, in the formula's order."""
    probabilities: Entries[Probability]
    """One entry for each question, in order."""
    log_evidence: float | None
    """The log marginal likelihood, or else the free energy. Null for the reference prior."""
    iterations: int | None = None
    """For variational_laplace: the steps of its ascent."""
    converged: bool | None = None
    """For variational_laplace: whether the ascent settled."""
    draws: Draws | None = None
    """If asked for: draws from the posterior."""
    seed: int | None = None
    """With `draws`: the seed that gives them again."""
    warnings: Warnings
    model: str
    """The posterior, as a string that `/predict`, `/means` and `/simulate` take."""


def _posterior(request: PosteriorRequest, file: bytes | None) -> PosteriorSummary:
    """Gives the Bayesian posterior of a fitted model, and the probability of any linear claim.

    From a model string, its cost does not depend on the number of rows. A formula with random
    terms needs the rows, and gives intervals for its variances too.
    """
    return find_posterior(request.subject(file), request)


def _posterior_fields(request: PosteriorRequest, result: PosteriorSummary) -> dict[str, Any]:
    ascent = result.inference.posterior.ascent
    fields: dict[str, Any] = {"model": encode(result.model)}
    if result.random:
        fields["random"] = result.random
    if ascent is not None:
        fields["iterations"] = ascent.iterations
        fields["converged"] = ascent.converged
    if request.draws:
        draws = draw_parameters(result.inference, request)
        fields["draws"] = Draws(coefficients=draws.coefficients, sigma=draws.sigma)
        fields["seed"] = draws.seed
    return fields


def _posterior_chart(request: PosteriorRequest, result: PosteriorSummary) -> Chart:
    return posterior_chart(result, request.terms, request.level)


POSTERIOR = Endpoint(
    path="/posterior",
    summary="Find the Bayesian posterior",
    request=PosteriorRequest,
    compute=_posterior,
    answer=PosteriorAnswer,
    answer_fields=_posterior_fields,
    views={
        TEXT: lambda request, result: posterior_text(result, request.level),
        **picture_views(_posterior_chart),
    },
    examples={
        "The reference prior": FIT_REQUEST | {"questions": ["flipper > 40"]},
        "Repeated measures": {
            "formula": "score ~ week + (week | subject)",
            "data": {
                "subject": [name for name in "abcd" for _ in range(4)],
                "week": [0, 1, 2, 3] * 4,
                "score": [11, 14, 14, 18, 20, 20, 23, 22, 8, 12, 13, 17, 15, 14, 18, 19],
            },
            "questions": ["week > 1"],
        },
        "A normal prior": {
            "model": MODEL,
            "prior": {
                "kind": "normal",
                "mean": 0,
                "sd": [10_000, 50, 500],
                "log_sigma_mean": 5,
                "log_sigma_sd": 1,
            },
            "questions": ["0 < sex[male] < 500"],
        },
    },
)
