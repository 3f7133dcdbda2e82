"""The parts that a model is made of, as the interfaces that each estimator fills in.

- `Inference` has the coefficients, and says how uncertain any contrast of them is.
- `Noise` is the scatter of an observation about its mean.
- `Effects` are those of the levels of groupings, absorbed or random. A plain model has none.
- `Projection` reads the fitted rows again, for their residuals and leverage.

A matrix of contrasts has the shape (k, width). Each row is laid out as a row of a block: a weight
for the constant, a weight for each design column, and last a number to subtract. So the block of
some new rows, with zeros for their response, is already a matrix of contrasts.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from ..design.blocks import response_values
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..design.inputs import InputSummary
from ..errors import Notice, quoted
from ..numerics import diagnostics
from ..numerics.distributions import Estimates, FTest
from ..numerics.solution import Solution, residuals, whiten
from ..numerics.summary import Summary
from ..numerics.triangle import Triangle
from ..tables.table import ColumnSpec


class Remark(NamedTuple):
    """A warning about some new rows, before they have been counted over all the blocks."""

    code: str
    words: str
    """What follows "3 rows" in the warning's message."""


Remarks = Mapping[Remark, int]
"""The number of rows to which each remark applies."""


class PredictedMean(NamedTuple):
    """The means of some new rows."""

    estimates: Estimates
    remarks: Remarks
    new_level_variance: Floats | float = 0.0
    """The variance, over σ², of the random effects of each row's levels that were not fitted.

    It is (n,), or in a posterior (n_components, n).
    """
    effect_variance: Floats | float = 0.0
    """What the error of fitted effects adds to the variance of an observation, over σ².

    It is negative for absorbed effects, which already carry some of their rows' noise.
    """
    observation_df: Floats | None = None
    """The df of each row's prediction interval, if they are not those of its mean."""


class TrueParameters(NamedTuple):
    """What some simulated responses are drawn about."""

    mean: Floats
    """(n,): each row's mean, as it is reported."""
    coefficients: Floats
    sigma: float
    each_mean: Floats
    """(n_responses, n) if the responses differ in their parameters or effects, or else (n,)."""
    each_sigma: Floats | float
    """(n_responses, 1) if the responses differ in their sigma."""
    components: Integers | None = None
    """(n_responses,): in a mixed model's posterior, the component that each was drawn from."""


class EffectsTable(NamedTuple):
    """The effects of one term at each level of its grouping."""

    group: str
    levels: list[str]
    estimate: dict[str, Floats]
    """For the name of each effect, such as the intercept or a slope: (n_levels,)."""
    std_error: dict[str, Floats]


class RowEffects(NamedTuple):
    """What one grouping's effects add to some fitted rows."""

    group: str
    codes: Integers
    values: Floats


@dataclass(eq=False)
class Noise:
    """The scatter of an observation about its mean, as the residuals show it."""

    sigma: float
    """The sd of a row whose precision is 1. It is NaN if the residuals have no df."""
    df: float
    rss: float
    """The weighted residual sum of squares. A mixed model's includes the penalty on its effects."""
    is_perfect: bool = False
    """Whether the residuals are no more than rounding, so that nothing can be tested."""
    is_constant: bool = False
    """Whether the response itself does not vary."""

    @classmethod
    def of(cls, solution: Solution) -> "Noise":
        return cls(
            sigma=solution.sigma,
            df=solution.residual_df,
            rss=solution.rss,
            is_perfect=solution.is_perfect,
            is_constant=solution.is_constant,
        )

    def add_to(self, means: Estimates, relative_sd: Floats) -> Estimates:
        """A new observation at each of the means. `relative_sd` is its noise's sd over σ."""
        return means.plus_noise(self.sd(relative_sd))

    def sd(self, relative_sd: Floats) -> Floats:
        """The sd of that noise."""
        return self.sigma * relative_sd

    def warnings(self, design: Design, n: int) -> list[Notice]:
        """Why a fit to `n` rows has no estimate of its own noise, if it has none."""
        if not self.is_perfect:
            return []
        notices = []
        if not self.df:
            message = "There are as many coefficients as rows, so nothing measures the noise."
            for factor, levels in design.levels.items():
                if len(levels) == n:
                    message += f" {quoted(factor)} is a category with a level for every row."
            notices.append(Notice("no_residual_df", message))
        if self.is_constant:
            message = "The response is constant, so there is nothing to explain or test."
            notices.append(Notice("constant_response", message))
        elif self.df:
            message = "The residuals are no more than rounding, so nothing can be tested."
            notices.append(Notice("perfect_fit", message))
        return notices


class Inference(ABC):
    """The coefficients, and the uncertainty of any contrast of them."""

    solution: Solution
    """The least squares, ordinary or generalised, on which it rests."""

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """(p,), with NaN for an aliased column."""

    @abstractmethod
    def estimate(self, contrasts: Floats) -> Estimates:
        """Each contrast's value, error and df. NaN where the data do not determine a contrast."""

    @abstractmethod
    def predict(self, block: Floats) -> PredictedMean:
        """The means of new rows, from the coefficients alone."""

    @abstractmethod
    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> TrueParameters:
        """The parameters of `count` responses at new rows. A `sigma` replaces the model's."""

    @abstractmethod
    def aliasing_warnings(self, inputs: InputSummary) -> list[Notice]:
        """Which coefficients could not be estimated, and why."""

    @abstractmethod
    def warnings(self, *, has_null_error: bool) -> list[Notice]:
        """What goes with every answer and, if one of its errors or tests is null, the reason."""

    @property
    def n_components(self) -> int:
        """How many distributions are mixed in each estimate."""
        return 1

    @property
    def robust_kind(self) -> str | None:
        """The kind of its covariance, unless that takes the noise to be as the model states it."""
        return None

    def remarks_on_noise(self, observations: Estimates) -> Remarks:
        """Any doubt about the intervals of these new observations."""
        return {}


class SamplingInference(Inference):
    """Inference from the sampling distribution of the coefficients, which also gives tests."""

    @abstractmethod
    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        """For each group of independent contrasts, the test of what it adds to all before it."""

    @abstractmethod
    def joint_test(self, contrasts: Floats) -> FTest:
        """The test that these independent contrasts are all zero."""

    @abstractmethod
    def covariance_matrix(self) -> Floats:
        """(p, p): the coefficients' covariance, with NaN for those that have no standard error."""

    @abstractmethod
    def summary(
        self, triangle: Triangle, n_dropped: int, quantiles: list[float] | None, level: float
    ) -> Summary:
        """The statistics of the fit as a whole. `quantiles` are those of its residuals."""

    @abstractmethod
    def collinearity(self, triangle: Triangle) -> tuple[Floats, float]:
        """The variance inflation of each column but the intercept, and the condition number."""

    @property
    @abstractmethod
    def common_error_df(self) -> int | None:
        """The df of the error that all terms are tested against. None if each term has its own."""


class Effects(ABC):
    """The effects of the levels of some groupings, which have no design columns."""

    kind: ClassVar[str]
    """What a model with such effects is called."""
    have_errors: ClassVar[bool]
    """Whether the effects have standard errors. If not, no prediction has an interval."""

    @property
    @abstractmethod
    def groupings(self) -> list[Grouping]: ...

    @property
    @abstractmethod
    def group_specs(self) -> dict[str, ColumnSpec]:
        """How to read the columns that name a new row's levels."""

    @property
    def n_variances(self) -> int:
        """How many variances and covariances of the effects were estimated."""
        return 0

    @property
    def effects_per_level(self) -> int:
        """The most effects that one level has, such as 2 for an intercept and a slope."""
        return 1

    def mean_effect(self, coefficients: Floats) -> float:
        """What the effects would add to the average row, if these were the coefficients."""
        return 0.0

    def add_average(self, estimates: Estimates, contrasts: Floats) -> Estimates:
        """The estimates of contrasts, with the mean effect added for each one's constant."""
        return estimates

    @abstractmethod
    def predict(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        """The means of new rows, each at its own levels."""

    @abstractmethod
    def predict_population(self, block: Floats, frame: ModelFrame) -> PredictedMean:
        """The means of new rows, at no particular level."""

    def unswept_moment_root(self) -> Floats | None:
        """A root as in `RowSums`, if the effects were swept out of the model's triangle."""
        return None

    @abstractmethod
    def add_draws(
        self, truth: TrueParameters, rows: HeldRows, count: int, random: np.random.Generator
    ) -> TrueParameters:
        """The parameters of `count` simulated responses, with the effects added to their means."""

    def of_first_grouping(self, frame: ModelFrame) -> RowEffects | None:
        """What the formula's first grouping adds to some fitted rows, if its effects are random."""
        return None

    @abstractmethod
    def tables(self) -> list[EffectsTable]:
        """One for each term, in the formula's order."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """The fields that these effects add to the report of a fit."""

    @abstractmethod
    def complete_summary(self, summary: Summary, triangle: Triangle) -> Summary:
        """The coefficients' summary, with the shares of variance that take in the effects."""

    def warnings(self) -> list[Notice]:
        """What is doubtful about the effects as they were fitted."""
        return []


@dataclass(eq=False)
class Projection:
    """Splits fitted rows into their whitened coordinates and their residuals.

    This is the one for a model without effects. Each method overwrites the block that it is given.
    """

    design: Design
    solution: Solution

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        """(n,): the residuals, unweighted."""
        return residuals(self.solution, block)

    def whiten(self, block: Floats, frame: ModelFrame) -> Floats:
        """(n, rank + 1): the rows in whitened coordinates and last their residuals, unweighted."""
        return whiten(self.solution, block)

    def effects_leverage(
        self, whitened: Floats, frame: ModelFrame, *, exactly: bool
    ) -> Floats | float:
        """The leverage that absorbed effects add to each row.

        Unless it is wanted `exactly`, it need only show which rows have a leverage of 1 in all.
        """
        return 0.0

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """(len(MEASURES), n): each row's fitted value, residual, leverage and so on."""
        response = response_values(self.design, frame)
        whitened = self.whiten(block, frame)
        leverage = self.effects_leverage(whitened, frame, exactly=True)
        return diagnostics.influence(self.solution, whitened, response, frame.weighting, leverage)
