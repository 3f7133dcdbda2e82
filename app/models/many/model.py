"""Many fits as one model, which sends each new row to its group's fit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import orjson

from ...arrays import Floats, Integers, upper_mask
from ...design.design import Design
from ...design.frame import HeldRows, ModelFrame
from ...design.grouping import Grouping
from ...design.inputs import input_values
from ...design.reading import Specification
from ...design.roles import RoleOptions
from ...errors import Notice, Problem, listing, unknown_name
from ...formula.syntax import label
from ...limits import enforce_limit
from ...numerics.distributions import Estimates, FTest
from ...numerics.fits import Batch, Fits, solve_each
from ...numerics.sandwiches import WIDEST_CR2, contrast_df, quartic_size
from ...tables.table import ColumnSpec, Kind
from ..linear import LinearModel
from ..model import DataSummary, Draws, Model, Predicted
from ..stored import Stored, design_json, expect, restore_design
from .singles import StoredSingles, store_singles

_RESPONSE_FIELDS = ("formula", "response", "kinds", "learned")


@dataclass(frozen=True, eq=False)
class ManyModel(Model):
    """A fit's number is its group's times the number of responses, plus its response's."""

    kind = "many"

    designs: Sequence[Design]
    """One for each response."""
    grouping: Grouping | None
    key_specs: Mapping[str, ColumnSpec]
    counts: Floats
    """The rows of each fit."""
    ranges: Floats
    """By end, ranged input and fit."""
    batch: Batch
    singles: Mapping[int, LinearModel]
    """The fits that went through the code for one fit. Any others were refused."""

    @cached_property
    def fits(self) -> Fits:
        return solve_each(self.batch, self.counts, self.design.terms.intercept)

    @property
    def responses(self) -> list[str]:
        return [label(design.terms.response) for design in self.designs]

    def for_response(self, response: str | None) -> Self:
        if response is None and len(self.designs) > 1:
            detail = f"The model has several responses: {listing(self.responses)}."
            raise Problem("response_needed", f"{detail} Choose one with `response`.")
        if response is None:
            return self
        for design in self.designs:
            if design.has_response(response):
                return replace(self, design=design)
        raise unknown_name("response", response, self.responses)

    @property
    def input_specs(self) -> dict[str, ColumnSpec]:
        return {**self.key_specs, **super().input_specs}

    @property
    def optional_inputs(self) -> list[str]:
        groups = self.design.terms.group_names if self.design.terms.random else ()
        return [name for name in groups if name not in (*self.design.inputs, *self.key_specs)]

    @property
    def groupings(self) -> list[Grouping]:
        return [] if self.grouping is None else [self.grouping]

    @property
    def row_width(self) -> int:
        width, quartics = self.design.width, self.batch.quartics
        if self.batch.robust is None:
            return width
        return width**2 + (0 if quartics is None else len(quartics))

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        groups = np.zeros(frame.n, np.intp) if self.grouping is None else self.grouping.codes(frame)
        response = self.designs.index(self.design)
        numbers = np.where(groups < 0, -1, groups * len(self.designs) + response)
        # The fit, its error and df, and then the error and df of a new row.
        figures, remarks = np.full((5, frame.n), np.nan), Counter[tuple[str, str]]()
        is_batched = self._places[numbers] >= 0
        if len(rows := np.flatnonzero(is_batched)):
            precision = self.new_precision(frame.take(rows))
            figures[:, rows] = self._of_batch(block[rows], self._places[numbers[rows]], precision)
            remarks[_NOT_ESTIMABLE] = int(np.isnan(figures[0, rows]).sum())
            if self.batch.robust is not None:
                remarks[_ONE_SIGMA] = int((figures[3] > 0).sum())
        has_fit = is_batched.copy()
        others = np.flatnonzero(~is_batched & (groups >= 0))
        others = others[numbers[others].argsort(kind="stable")]
        for rows in np.split(others, np.flatnonzero(np.diff(numbers[others])) + 1):
            if len(rows) and (number := int(numbers[rows[0]])) in self.singles:
                found = self.singles[number].predict(block[rows], frame.take(rows))
                mean, new = found.mean, found.response
                both = mean.value, mean.std_error, mean.df, new.std_error, new.df
                figures[:, rows], has_fit[rows] = np.broadcast_arrays(*both), True
                remarks.update(found.remarks)
        remarks["unknown_group", "gave nulls: the group was not fitted."] = int((groups < 0).sum())
        refused = int((~has_fit & (groups >= 0)).sum())
        remarks["not_estimable", "gave nulls: the group's fit was refused."] = refused
        values, (low, high) = input_values(self.design, block, frame), self.ranges[..., numbers]
        outside = np.where(has_fit, ((values < low) | (values > high)).any(axis=0), np.nan)
        fit, error, df, new_error, new_df = figures
        mean, new = Estimates(fit, error, df), Estimates(fit, new_error, new_df)
        return Predicted(mean, new, remarks, outside)

    def _of_batch(self, block: Floats, places: Integers, precision: Floats | float) -> list[Floats]:
        fits = self.fits
        whitened = fits.whiten(block, places)
        error, is_estimable = fits.errors(whitened[:-1], places)
        fit = np.where(is_estimable, 0.0 - whitened[-1], np.nan)
        df = contrast_df(fits, whitened[:-1], places, error)
        return [fit, error, df, np.hypot(error, fits.sigma[places] / np.sqrt(precision)), df]

    @cached_property
    def _places(self) -> Integers:
        return self.batch.places(len(self.counts))

    def warnings(self, has_null_error: bool = False) -> list[Notice]:
        message = "Some intervals are null, because their groups' fits cannot give them."
        return [Notice("some_fits_degenerate", message)] if has_null_error else []

    @property
    def coefficients(self) -> Floats:
        _refuse()

    def estimate(self, contrasts: Floats) -> Estimates:
        _refuse()

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        _refuse()

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> Draws:
        _refuse()

    def specification(self, roles: RoleOptions, drop_missing: bool = True) -> Specification:
        _refuse()

    def store(self, stored: Stored) -> None:
        numbers, factors, centres, bases, refined, robust, clusters, quartics = self.batch
        others = [orjson.loads(design_json(design)) for design in self.designs[1:]]
        stored.fields["responses"] = [{key: one[key] for key in _RESPONSE_FIELDS} for one in others]
        stored.fields["key_kinds"] = [spec.kind for spec in self.key_specs.values()]
        if self.grouping is not None:
            stored.put_grouping("by", self.grouping)
        stored.put(counts=self.counts, fit_ranges=self.ranges, centres=centres[1:])
        stored.put(batch=numbers.astype(float) if len(numbers) < len(self.counts) else None)
        stored.put_triangles(factors=factors, bases=bases, refined=refined, robust=robust)
        stored.put(clusters=clusters, quartics=quartics)
        store_singles(stored, self.singles)

    @classmethod
    def restore(cls, design: Design, data: DataSummary, stored: Stored) -> Self:
        changes = stored.field("responses", list[dict[str, Any]])
        enforce_limit("max_columns", len(changes), "Responses")
        expect(all(set(change) == set(_RESPONSE_FIELDS) for change in changes), "a response is cut")
        designs = [design, *(restore_design(stored.fields["design"] | one) for one in changes)]
        inputs = design.names, design.input_specs
        expect(all((one.names, one.input_specs) == inputs for one in designs), "its designs differ")
        grouping = stored.grouping("by") if "by" in stored.fields else None
        kinds = stored.field("key_kinds", list[Kind])
        names = () if grouping is None else grouping.names
        keys = {name: ColumnSpec(kind) for name, kind in zip(names, kinds, strict=True)}
        size = len(designs) * (1 if grouping is None else grouping.size)
        enforce_limit("max_fits", size, "Fits")
        counts = np.array(stored.counts("counts", size), float)
        ranges = stored.array("fit_ranges", 2, len(design.ranged_inputs), size)
        batch = _restore_batch(stored, design, counts)
        singles = StoredSingles(stored, designs, data, counts, ranges)
        model = cls(design, data, designs, grouping, keys, counts, ranges, batch, singles)
        expect(np.isfinite(model.fits.loadings).all(), "a factor is singular")
        return model


_NOT_ESTIMABLE = ("not_estimable", "gave nulls: the group's fit could not estimate a column.")
_ONE_SIGMA = (
    "constant_variance_assumed",
    "got a prediction interval from one sigma for the whole group. A robust covariance allows for"
    " uneven noise only in the interval for the mean.",
)


def _restore_batch(stored: Stored, design: Design, counts: Floats) -> Batch:
    numbers, rank = np.arange(len(counts)), len(design.names)
    if "batch" in stored.arrays:
        numbers = (
            stored.places("batch", len(counts)) if stored.arrays["batch"].size else numbers[:0]
        )
    expect((counts[numbers] >= rank).all(), "a fit has too few rows")
    size = len(numbers)

    def triangles(name: str, width: int) -> Floats:
        packed = stored.array(name, width * (width + 1) // 2, size)
        factors = np.zeros((width, width, size))
        factors[upper_mask(width)] = packed
        return factors

    centres = np.pad(stored.array("centres", design.width - 1, size), ((1, 0), (0, 0)))
    batch = Batch(numbers, triangles("factors", design.width), centres)
    if "bases" in stored.arrays:
        bases, refined = triangles("bases", rank + 1), triangles("refined", rank + 1)
        batch = batch._replace(bases=bases, refined=refined)
    if "robust" in stored.arrays:
        expect(rank <= WIDEST_CR2 or "quartics" not in stored.arrays, "its df are too wide")
        batch = batch._replace(
            robust=triangles("robust", rank),
            clusters=stored.optional("clusters", size),
            quartics=stored.optional("quartics", quartic_size(rank), size),
        )
    return batch


def _refuse() -> NoReturn:
    detail = "This model holds many fits, and only /predict, /invert and /describe take it."
    raise Problem("many_model", f"{detail} For anything else, /fit the rows of one group.")
