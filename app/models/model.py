"""A fitted model: a design, with the parts that `parts.py` describes.

Every question goes through the methods here, so none needs to know how its model was estimated.
When a question needs a part that the model lacks, it is refused here too.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Floats
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..design.inputs import InputSummary
from ..design.reading import Specification
from ..design.roles import RoleOptions
from ..design.sums import RowSums, moment_roots
from ..errors import Notice, OutOfRange, Problem, listing, unknown_name
from ..formula.syntax import label
from ..numerics.distributions import Estimates, FTest
from ..numerics.solution import Solution, coordinates, departures
from ..numerics.summary import Summary
from ..numerics.triangle import Triangle
from ..tables.table import ColumnSpec
from .inference import LeastSquaresInference
from .instruments import InstrumentedInference, Instruments
from .parts import (
    Effects,
    EffectsTable,
    Inference,
    Noise,
    PredictedMean,
    Projection,
    Remarks,
    RowEffects,
    SamplingInference,
    TrueParameters,
)


class DataSummary(NamedTuple):
    """What a model remembers of the rows that it was fitted to."""

    inputs: InputSummary
    n_dropped: int
    weighted: bool
    weights: str | None
    """The weights' column or expression, unless they came as a list."""


class Predicted(NamedTuple):
    """The predictions for a block of new rows."""

    mean: Estimates
    observation: Estimates
    """One new observation of each row, whose error takes in the noise."""
    noise_sd: Floats
    """The sd that takes `mean` to a transformed response's own scale: (n,), or one for all."""
    remarks: Remarks
    is_extrapolated: Floats | None = None
    """1 or 0 for each row of many fits, which have their own ranges. None for a single fit."""


@dataclass(eq=False)
class Predictor(ABC):
    """What predicts new rows and estimates contrasts: one `Model`, or the many in a `Grouped`."""

    design: Design
    data: DataSummary

    @property
    @abstractmethod
    def kind(self) -> str:
        """The name by which a model string and /describe call it."""

    @property
    @abstractmethod
    def single_fit(self) -> "Model | None":
        """Itself, unless it holds many fits."""

    @property
    @abstractmethod
    def is_bayesian(self) -> bool:
        """Whether it is a posterior, whose intervals are credible ones and which has no tests."""

    @abstractmethod
    def for_response(self, response: str | None) -> Self:
        """The predictor of this response, which need not be named if there is only one."""

    @property
    @abstractmethod
    def input_specs(self) -> dict[str, ColumnSpec]:
        """How to read the columns of new rows."""

    @property
    @abstractmethod
    def optional_inputs(self) -> list[str]:
        """The inputs that a new row may lack: the groupings of random effects."""

    @property
    @abstractmethod
    def groupings(self) -> list[Grouping]:
        """The groupings of its absorbed effects, its random effects or its fits."""

    @property
    @abstractmethod
    def has_intervals(self) -> bool:
        """Whether its predictions can have any."""

    @property
    @abstractmethod
    def row_width(self) -> int:
        """About how many numbers are held while one row is predicted."""

    @abstractmethod
    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        """The predictions for new rows, whose design is `block`."""

    @abstractmethod
    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        """What goes with every answer and, if one of its errors or tests is null, the reason."""

    @abstractmethod
    def estimate(self, contrasts: Floats) -> Estimates:
        """The estimates of `(n_fits * k, width)` contrasts, of which each fit in turn takes k."""

    @property
    @abstractmethod
    def why_not_estimable(self) -> str:
        """The reason that a warning gives for an estimate of NaN."""

    @abstractmethod
    def row_sums(self) -> RowSums:
        """What it knows of each fit's rows."""

    @property
    def n_fits(self) -> int:
        return 1

    def fit_columns(self, entries_per_fit: int) -> dict[str, Any]:
        """The `key` and `response` of an answer's entries, which come fit by fit."""
        return {"key": None, "response": None}

    @property
    def response_designs(self) -> Sequence[Design]:
        return [self.design]

    @property
    def responses(self) -> list[str]:
        """The label of each response that it can predict."""
        return [label(design.terms.response) for design in self.response_designs]

    def design_by_fit(self, response: int) -> Design:
        """The design of the response with this index, for rows whose position is their fit's."""
        return self.design

    def new_precision(self, frame: ModelFrame) -> Floats | float:
        """The precision of new rows. In a weighted model, no default would have a meaning."""
        if frame.precision is None:
            return math.nan if self.data.weighted else 1.0
        return frame.precision

    def require_single_fit(self) -> "Model":
        model = self.single_fit
        if model is None:
            detail = (
                "This model of many fits serves /predict, /invert, /means, /test and /describe."
            )
            raise Problem("many_model", f"{detail} For anything else, /fit the rows of one group.")
        return model


@dataclass(eq=False)
class Model(Predictor):
    """One fit. Models are cached and shared between requests, so none is changed once made."""

    triangle: Triangle
    """The fitted rows, reduced. Absorbed effects have been swept out of them."""
    inference: Inference
    noise: Noise
    effects: Effects | None = None
    projection: Projection | None = None
    """None for a model that came from a string, and so has no rows."""

    @classmethod
    def without_effects(
        cls,
        inference: LeastSquaresInference,
        data: DataSummary,
        triangle: Triangle,
        projection: Projection | None = None,
    ) -> Self:
        return cls(
            design=inference.design,
            data=data,
            triangle=triangle,
            inference=inference,
            noise=Noise.of(inference.solution),
            projection=projection,
        )

    # What it is, and what it takes.

    @property
    def kind(self) -> str:
        if self.is_bayesian:
            return "posterior"
        if self.design.terms.n_instrumented:
            return "instrumented"
        return "linear" if self.effects is None else self.effects.kind

    @property
    def single_fit(self) -> "Model":
        return self

    @property
    def is_bayesian(self) -> bool:
        return not isinstance(self.inference, SamplingInference)

    def for_response(self, response: str | None) -> Self:
        if response is not None and not self.design.has_response(response):
            raise unknown_name("response", response, self.responses)
        return self

    @cached_property
    def input_specs(self) -> dict[str, ColumnSpec]:
        specs = self.design.input_specs
        if self.effects is None:
            return specs
        # A column that is both a predictor and a grouping is read as the predictor.
        groups = {
            name: spec for name, spec in self.effects.group_specs.items() if name not in specs
        }
        return specs | groups

    @property
    def optional_inputs(self) -> list[str]:
        return random_group_inputs(self.design)

    @property
    def groupings(self) -> list[Grouping]:
        return [] if self.effects is None else self.effects.groupings

    @property
    def has_intervals(self) -> bool:
        return self.effects is None or self.effects.have_errors

    @property
    def row_width(self) -> int:
        per_column = 1 if self.effects is None else self.effects.effects_per_level
        return self.design.width * per_column + self.inference.n_components - 1

    @property
    def n_variances(self) -> int:
        """How many variances and covariances were estimated, besides σ²."""
        return 0 if self.effects is None else self.effects.n_variances

    @property
    def n_parameters(self) -> int:
        """The estimated coefficients, absorbed effects and variances, without σ²."""
        return self.solution.rank + self.solution.absorbed_rank + self.n_variances

    @property
    def solution(self) -> Solution:
        """For this package alone. A question uses the methods below."""
        return self.inference.solution

    def specification(self, roles: RoleOptions, drop_missing: bool = True) -> Specification:
        """How to fit more rows of this design, with the model's weights unless `roles` has some."""
        roles = roles._replace(weights=roles.weights or self.data.weights)
        return Specification(self.design, roles, drop_missing=drop_missing)

    # Estimates and tests.

    @property
    def coefficients(self) -> Floats:
        """(p,), with NaN for an aliased column."""
        return self.inference.coefficients

    @property
    def aliased_names(self) -> list[str]:
        return [self.design.names[index] for index in np.flatnonzero(np.isnan(self.coefficients))]

    def estimate(self, contrasts: Floats) -> Estimates:
        """Each contrast's value, error and df. NaN where the data do not determine a contrast."""
        estimates = self.inference.estimate(contrasts)
        return estimates if self.effects is None else self.effects.add_average(estimates, contrasts)

    @property
    def why_not_estimable(self) -> str:
        return f"the rows do not determine {listing(self.aliased_names)}"

    def estimate_coefficients(self) -> Estimates:
        """The estimate of each coefficient. One that depends on which column was aliased is NaN."""
        estimates = self.estimate(self.design.contrasts())
        errors = estimates.std_error.tolist()
        if math.inf in errors or (estimates.is_testable and 0 in errors):
            raise OutOfRange("The standard errors")
        return estimates

    def joint_test(self, contrasts: Floats) -> FTest:
        """The test that these independent contrasts are all zero."""
        return self._sampling.joint_test(contrasts)

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        """For each group of independent contrasts, the test of what it adds to all before it."""
        return self._sampling.nested_tests(contrasts, groups)

    @property
    def common_error_df(self) -> int | None:
        """The df of the error that all terms are tested against. None if each term has its own."""
        return self._sampling.common_error_df

    def covariance_matrix(self) -> Floats:
        """(p, p): the coefficients' covariance, with NaN for those that have no standard error."""
        return self._sampling.covariance_matrix()

    def collinearity(self) -> tuple[Floats, float]:
        """The variance inflation of each column but the intercept, and the condition number."""
        return self._sampling.collinearity(self.triangle)

    def summary(self, level: float = 0.95, quantiles: list[float] | None = None) -> Summary:
        """The statistics of the fit as a whole. `quantiles` are those of its residuals."""
        summary = self._sampling.summary(self.triangle, self.data.n_dropped, quantiles, level)
        if self.effects is None:
            return summary
        return self.effects.complete_summary(summary, self.triangle)

    def description(self) -> dict[str, Any]:
        """The fields that its effects add to the report of a fit."""
        return {} if self.effects is None else self.effects.description()

    def instruments(self, level: float, notices: list[Notice]) -> Instruments | None:
        """The tests of its instruments, if it has any. Adds to `notices` the reason for a null."""
        if not isinstance(self.inference, InstrumentedInference):
            return None
        return self.inference.instruments(level, notices)

    def effects_tables(self) -> list[EffectsTable]:
        if self.effects is None:
            detail = "Only a model with random terms or absorbed effects has `effects`."
            raise Problem("bad_option", f"{detail} Here every level's effect is a coefficient.")
        return self.effects.tables()

    # New rows.

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        if self.effects is None:
            return self._with_noise(self.inference.predict(block), frame)
        return self._with_noise(self.effects.predict(block, frame), frame)

    def predict_population(self, block: Floats, frame: ModelFrame) -> Predicted:
        """The predictions for new rows of no particular level."""
        if self.effects is None:
            return self.predict(block, frame)
        return self._with_noise(self.effects.predict_population(block, frame), frame)

    def _with_noise(self, mean: PredictedMean, frame: ModelFrame) -> Predicted:
        relative_variance = 1 / self.new_precision(frame) + mean.new_level_variance
        observation = self.noise.add_to(mean.estimates, np.sqrt(relative_variance))
        if mean.observation_df is not None:
            observation.df = mean.observation_df
        variance_about_fit = np.maximum(relative_variance + mean.effect_variance, 0)
        return Predicted(
            mean=mean.estimates,
            observation=observation,
            noise_sd=self.noise.sd(np.sqrt(variance_about_fit)),
            remarks={**mean.remarks, **self.inference.remarks_on_noise(observation)},
        )

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> TrueParameters:
        """The parameters of `count` responses at new rows. A `sigma` replaces the model's."""
        truth = self.inference.draw(rows, count, random, sigma)
        if self.effects is None:
            return truth
        return self.effects.add_draws(truth, rows, count, random)

    def made_estimable(self, block: Floats) -> Floats:
        """A copy of the block in which each aliased column is what the kept columns imply."""
        solution = self.solution
        block = block.copy()
        if solution.aliased:
            whitened = coordinates(solution, block) @ solution.transform[:, :-1]
            block[:, solution.aliased] -= departures(solution, block, whitened)
        return block

    # The fitted rows.

    def row_sums(self) -> RowSums:
        design, inputs, triangle = self.design, self.data.inputs, self.triangle
        roots = None if self.effects is None else self.effects.unswept_moment_root()
        if roots is None:
            roots = moment_roots(triangle.r[None], triangle.centre[None])[0]
        means = None if self.data.weighted else inputs.means
        if inputs.weighted is not None:
            means = inputs.weighted[1:]
        # Before format 3, a string kept no means of offsets.
        names = [*design.ranged_inputs, *map(label, design.terms.offsets)]
        return RowSums(
            design=design,
            roots=roots[None],
            input_means={} if means is None else dict(zip(names, means[:, None], strict=False)),
            inputs=inputs,
            is_weighted=self.data.weighted,
        )

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        """(n,): the unweighted residuals of fitted rows. Overwrites `block`."""
        assert self.projection is not None
        return self.projection.residuals(block, frame)

    @property
    def has_deletion_measures(self) -> bool:
        """Whether `influence` tells what deleting a row would do."""
        return not self.design.terms.n_instrumented

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """(len(MEASURES), n): the residuals and influence of fitted rows. Overwrites `block`."""
        assert self.projection is not None
        return self.projection.influence(block, frame)

    def mean_effect(self, coefficients: Floats) -> float:
        """What the effects would add to the average row, if these were the coefficients."""
        return 0.0 if self.effects is None else self.effects.mean_effect(coefficients)

    def first_random_effects(self, frame: ModelFrame) -> RowEffects | None:
        """What the first grouping of a mixed model adds to some fitted rows."""
        return None if self.effects is None else self.effects.of_first_grouping(frame)

    def rss_at(self, coefficients: Floats) -> float:
        """The weighted sum of squares of y - X b, for any coefficients b."""
        combination = np.zeros(self.design.width)
        combination[self.design.coefficient_columns] = -coefficients
        combination[-1] = 1
        # The triangle is of centred columns, so the constant takes up what centring removed.
        combination[0] += self.triangle.centre @ combination
        residuals = self.triangle.r @ combination
        rss = float(residuals @ residuals)
        if not math.isfinite(rss):
            raise OverflowError
        return rss

    # Warnings.

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        notices = self.noise.warnings(self.design, self.data.inputs.n)
        return notices + self.inference.warnings(has_null_error=has_null_error)

    def aliasing_warnings(self) -> list[Notice]:
        return self.inference.aliasing_warnings(self.data.inputs)

    def fitting_warnings(self) -> list[Notice]:
        """What goes with the report of the fit, and not with every later answer."""
        notices = self.aliasing_warnings()
        return notices if self.effects is None else notices + self.effects.warnings()

    def warnings_as_truth(self) -> list[Notice]:
        """What a study that takes its parameters from this model does not take with them."""
        if self.inference.robust_kind is None:
            return []
        message = (
            "The model's covariance is robust, but this study's errors are independent, with one"
            " sigma. If its rows will come in groups, plan with a random term such as (1 | g)."
        )
        return [Notice("independent_errors", message)]

    # Refusals for a part that it lacks.

    @property
    def _sampling(self) -> SamplingInference:
        if not isinstance(self.inference, SamplingInference):
            detail = "This model is a posterior, which has no tests."
            raise Problem("posterior_model", f"{detail} Ask /posterior with `questions`.")
        return self.inference

    def require_truth(self, purpose: str) -> Self:
        """Itself, if it has one value for each parameter that a study needs."""
        if self.kind not in ("linear", "mixed"):
            detail = f"{purpose} takes a linear or mixed model from /fit or /merge,"
            raise Problem(f"{self.kind}_model", f"{detail} but this one's kind is '{self.kind}'.")
        return self

    def require_ordinary(self, purpose: str, remedy: str) -> Self:
        """Itself, if it is ordinary least squares with the classical covariance."""
        if self.kind != "linear":
            detail = f"{purpose} cannot take a model whose kind is '{self.kind}'."
            raise Problem(f"{self.kind}_model", f"{detail} {remedy}")
        covariance = self.inference.robust_kind
        if covariance is not None:
            detail = f"The model's covariance is {covariance}, but {purpose} needs the classical"
            advice = "Fit it again without `covariance` or `cluster`."
            raise Problem("robust_model", f"{detail} one. {advice}")
        return self


def random_group_inputs(design: Design) -> list[str]:
    """The columns that only name the levels of random effects."""
    if not design.terms.random:
        return []
    return [name for name in design.terms.group_names if name not in design.inputs]
