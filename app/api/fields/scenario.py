"""The part of a request that /simulate and /power share: rows, and the truth about them."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field

from ...errors import Problem
from ...model.codec import decode
from ...model.passes import claim_generated
from ...model.scenario import Scenario, Truth, set_up
from .base import ModelString, Seed, Whole, chosen_seed
from .generators import Balanced, GeneratedData, generate
from .rows import DesignRequest

NumberPerTerm = Annotated[list[float], Field(fail_fast=True)] | dict[str, float]


class Setting(NamedTuple):
    scenario: Scenario
    seed: int
    generated: int
    """How many values were drawn for the predictors."""


class ScenarioRequest(DesignRequest):
    data: GeneratedData | None = None  # type: ignore[assignment]
    """The predictors: an object of columns, each a list or a generator, or a list of records."""
    n: Annotated[int, Field(ge=1, le=2**53), Whole] | None = None
    """The number of rows for generators to draw."""
    coefficients: NumberPerTerm | None = None
    """The true coefficients: a list in design order, intercept first, or an object by term name."""
    sigma: Annotated[float, Field(ge=0)] | None = None
    """The standard deviation of the errors. With a fitted `model`, it replaces the model's."""
    model: ModelString | None = None
    """A fitted model or a posterior, in place of `formula`, `coefficients` and `sigma`."""
    error_mean: float = 0
    """The mean of the errors."""
    seed: Seed = None

    def setting(self, file: bytes | None) -> Setting:
        model = None if self.model is None else decode(self.model)
        if model is not None:
            fixed = ("coefficients",) if model.posterior is None else ("coefficients", "sigma")
            self.refuse_fields(fixed, "is fixed by the model")
        elif self.coefficients is None or self.sigma is None:
            raise Problem("bad_form", "Send `coefficients` and `sigma`, or a `model`.")
        seed = chosen_seed(self.seed)
        request, generated = self._drawn(seed, has_rows=file is not None or self.X is not None)
        frozen = None if model is None else model.design
        source, specification = request.specification(file, frozen, {"weights": self.weights})
        scenario = set_up(
            source, specification, Truth(model, self.coefficients, self.sigma, self.error_mean)
        )
        if self.n not in (None, scenario.table.n):
            raise Problem(
                "lengths_differ", f"`n` is {self.n}, but there are {scenario.table.n} rows."
            )
        return Setting(scenario, seed, generated)

    def _drawn(self, seed: int, has_rows: bool) -> tuple[Self, int]:
        """The same request with plain columns in place of generators."""
        if self.n is not None and not self.data and not has_rows:  # a model of the mean alone
            claim_generated(self.n)
            return self.model_copy(update={"data": [{}] * self.n}), 0
        if not isinstance(self.data, dict):
            return self, 0
        data, generated = generate(self.data, self.n, seed)
        listed = {
            name: column.labels()
            for name, column in self.data.items()
            if isinstance(column, Balanced)
        }
        if listed and self.model is None:
            return self.model_copy(
                update={"data": data, "levels": listed | (self.levels or {})}
            ), generated
        return self.model_copy(update={"data": data}), generated
