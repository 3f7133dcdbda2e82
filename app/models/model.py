"""What every kind of model offers, so that a question to a model need not know its kind.

A question is a matrix of contrasts. A contrast is laid out as a row of a block: a weight for the
constant, a weight for each design column, and last a number to subtract. So the design of new
rows, with zeros for their response, is already a matrix of contrasts.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ..arrays import Floats
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.grouping import Grouping
from ..design.inputs import InputSummary
from ..design.reading import Specification
from ..design.roles import RoleOptions
from ..errors import Notice, unknown_name
from ..formula.syntax import label
from ..numerics.distributions import Estimates, FTest
from ..tables.table import ColumnSpec
from .stored import Stored


class DataSummary(NamedTuple):
    """What a model remembers of the rows that it was fitted to."""

    inputs: InputSummary
    n_dropped: int
    weighted: bool
    weights: str | None
    """The weights' column or expression, unless they came as a list."""


class Predicted(NamedTuple):
    mean: Estimates
    response: Estimates
    """Of one new observation."""
    remarks: Mapping[tuple[str, str], int] = {}
    """For a warning's code and the words that follow "3 rows", how many rows it applies to."""
    outside: Floats | None = None
    """1 for each row that is extrapolated, if the ranges of all the fitted rows do not tell."""
    noise: Floats | None = None
    """The sd of a new observation about its mean, if it is known without the mean's error."""

    def deviation(self) -> Floats:
        """The sd of a new observation about its mean."""
        if self.noise is not None:
            return self.noise
        whole, part = self.response.std_error, self.mean.std_error
        return np.sqrt((whole - part) * (whole + part))


class Draws(NamedTuple):
    """The parameters of some simulated responses."""

    mean: Floats
    coefficients: Floats
    sigma: float
    each_mean: Floats
    """A row for each response, or one for all. They differ if the model draws parameters too."""
    each_sigma: Floats | float


class GroupEffects(NamedTuple):
    """The effects of one term at each level of its group, by the effects' names."""

    group: str
    levels: list[str]
    estimate: dict[str, Floats]
    std_error: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Model(ABC):
    kind: ClassVar[str]
    has_intervals: ClassVar[bool] = True
    """Whether its predictions have any."""

    design: Design
    data: DataSummary

    @property
    @abstractmethod
    def coefficients(self) -> Floats:
        """With NaN for an aliased column."""

    @abstractmethod
    def estimate(self, contrasts: Floats) -> Estimates:
        """With NaN for a contrast that the data do not determine."""

    @abstractmethod
    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        """For each group of independent contrasts, the test of what it adds to all before it."""

    def joint_test(self, contrasts: Floats) -> FTest:
        """That these independent contrasts are all zero."""
        return self.nested_tests(contrasts, [slice(0, len(contrasts))])[0]

    @abstractmethod
    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        """For new rows, whose design is `block`."""

    @abstractmethod
    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> Draws:
        """For `count` responses at new rows. `sigma` replaces the model's."""

    def aliasing_warnings(self) -> list[Notice]:
        return []

    def fitting_warnings(self) -> list[Notice]:
        """Those that go with the report of the fit, and not with every later answer."""
        return self.aliasing_warnings()

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        """Those that go with any answer, and if one of its errors or tests is null, the reason."""
        return []

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares, for a kind that has one."""
        return math.nan

    @property
    def aliased_names(self) -> list[str]:
        return [self.design.names[place] for place in np.flatnonzero(np.isnan(self.coefficients))]

    @property
    def input_specs(self) -> dict[str, ColumnSpec]:
        """How to read the columns of new rows."""
        groups = dict.fromkeys(self.design.terms.group_names, ColumnSpec("category"))
        return self.design.input_specs | groups | self.design.input_specs

    @property
    def optional_inputs(self) -> list[str]:
        """Those of them that a row may lack, and still be predicted."""
        return []

    @property
    def groupings(self) -> list[Grouping]:
        """Those of its absorbed effects, its random effects or its fits."""
        return []

    @property
    def responses(self) -> list[str]:
        return [label(self.design.terms.response)]

    @property
    def row_width(self) -> int:
        """About how many numbers predicting one row takes."""
        return self.design.width

    def for_response(self, response: str | None) -> Self:
        """The model of this response. Only one of many fits can have several."""
        if response is not None and not self.design.has_response(response):
            raise unknown_name("response", response, self.responses)
        return self

    def specification(self, roles: RoleOptions, drop_missing: bool = True) -> Specification:
        """For more rows of this design, with the model's weights unless `roles` has its own."""
        roles = roles._replace(weights=roles.weights or self.data.weights)
        return Specification(self.design, roles, {}, drop_missing)

    def new_precision(self, frame: ModelFrame) -> Floats | float:
        """The weights of new rows. In a weighted model, no default would have a meaning."""
        if frame.precision is None:
            return math.nan if self.data.weighted else 1.0
        return frame.precision

    @abstractmethod
    def store(self, stored: Stored) -> None:
        """Adds the kind's own fields and arrays to what the model string will hold."""

    @classmethod
    @abstractmethod
    def restore(cls, design: Design, data: DataSummary, stored: Stored) -> Self:
        """`stored` is untrusted. Raises `ValueError` if its parts do not agree."""
