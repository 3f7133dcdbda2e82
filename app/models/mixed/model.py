"""A linear mixed model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...arrays import Floats, Integers
from ...design.blocks import response_values
from ...design.design import Design
from ...design.frame import HeldRows, ModelFrame
from ...design.grouping import Grouping
from ...design.random_terms import draw_effects, random_designs
from ...errors import Notice, listing, quoted
from ...numerics.covariance import Covariance
from ...numerics.diagnostics import influence
from ...numerics.distributions import Estimates, FTest
from ...numerics.mixed.estimates import FixedEffects, corrected, f_test, satterthwaite
from ...numerics.solution import coordinates, residuals
from ...numerics.summary import Method, Summary
from ...numerics.wald import nested_restrictions, overall_restriction
from ...tables.table import ColumnSpec
from ..linear import LinearModel
from ..linear_parts import restore_solution, store_solution
from ..model import DataSummary, Draws, GroupEffects, Predicted
from ..stored import Stored, expect
from .factors import (
    FittedTerm,
    RandomFactor,
    SharedErrors,
    level_means,
    restore_factors,
    store_factors,
)


@dataclass(frozen=True, eq=False)
class MixedModel(LinearModel):
    """Its `solution` is the ordinary fit of the fixed terms, which settles rank and hypotheses."""

    kind = "mixed"

    method: Method
    fixed: FixedEffects
    factors: Sequence[RandomFactor]
    shared: SharedErrors
    log_likelihood: float
    random_variance: float
    """What the random effects add to the variance of an average row."""
    is_identified: bool

    @cached_property
    def population(self) -> LinearModel:
        """The fixed effects by generalised least squares, as if the variances were known."""
        solution = corrected(self.solution, self.fixed)
        return LinearModel(self.design, self.data, self.triangle, solution, self.covariance)

    @cached_property
    def coefficients(self) -> Floats:
        return self.population.coefficients

    @property
    def rss(self) -> float:
        """With the penalty on the random effects."""
        return self.fixed.sigma**2 * self.fixed.df

    @property
    def n_variances(self) -> int:
        return sum(term.design.n_variances for term in self._terms)

    @cached_property
    def input_specs(self) -> dict[str, ColumnSpec]:
        columns = (column for grouping in self.groupings for column in grouping.columns)
        groups = {column.name: ColumnSpec("category", tuple(column.levels)) for column in columns}
        return self.design.input_specs | {name: groups[name] for name in self.optional_inputs}

    @property
    def optional_inputs(self) -> list[str]:
        return [name for name in self.design.terms.group_names if name not in self.design.inputs]

    @property
    def groupings(self) -> list[Grouping]:
        return [factor.grouping for factor in self.factors]

    @property
    def row_width(self) -> int:
        return self.design.width * max(len(factor.effects.root) for factor in self.factors)

    def estimate(self, contrasts: Floats) -> Estimates:
        estimates = self.population.estimate(contrasts)
        df = satterthwaite(self.fixed, self._whitened(contrasts))
        return replace(estimates, df=np.where(np.isnan(estimates.value), np.nan, df))

    def nested_tests(self, contrasts: Floats, groups: Sequence[slice]) -> list[FTest]:
        return self._tests(contrasts, groups, in_turn=True)

    def joint_test(self, contrasts: Floats) -> FTest:
        return self._tests(contrasts, [slice(0, len(contrasts))], in_turn=False)[0]

    def residual_row(self) -> None:
        return None

    def error_sum_sq(self, test: FTest) -> float:
        return self.fixed.sigma**2 * test.df_denominator

    def predict(self, block: Floats, frame: ModelFrame) -> Predicted:
        return self._predict(block, frame, frame.columns.keys())

    def predict_overall(self, block: Floats, frame: ModelFrame) -> Predicted:
        return self._predict(block, frame, ())

    def own_effects(self, frame: ModelFrame) -> tuple[str, Integers, Floats]:
        factor = self._terms[0].factor
        return factor.grouping.name, factor.grouping.codes(frame), factor.fitted(frame)

    def _predict(self, block: Floats, frame: ModelFrame, given: Collection[str]) -> Predicted:
        population, _, remarks, *_ = self.population.predict(block, frame)
        sigma, whitened = self.fixed.sigma, self._whitened(block)
        levels = level_means(self.factors, self.shared, frame, given, whitened)
        errors = np.where(np.isnan(population.value), np.nan, sigma * levels.error)
        df = satterthwaite(self.fixed, whitened)
        mean = Estimates(population.value + levels.effect, errors, df)
        noise = sigma * np.sqrt(1 / self.new_precision(frame) + levels.new_variance)
        words = "had no fitted level of {}, and got the mean of its population."
        new_groups = {
            ("new_group", words.format(quoted(factor.grouping.name))): count
            for factor, count in zip(self.factors, levels.n_new, strict=True)
        }
        return Predicted(mean, mean.plus_noise(noise), {**remarks, **new_groups})

    def draw(
        self, rows: HeldRows, count: int, random: np.random.Generator, sigma: float | None
    ) -> Draws:
        draws = self.population.draw(rows, count, random, sigma)
        roots = [term.root * self.fixed.sigma for term in self._terms]
        effects = draw_effects([term.design for term in self._terms], roots, rows, count, random)
        return draws._replace(each_mean=draws.mean + effects)

    def fitting_warnings(self) -> list[Notice]:
        notices = self.aliasing_warnings()
        if singular := [one.design.text for one in self._terms if not one.root.any(axis=0).all()]:
            message = (
                f"The best fit of {listing(singular)} is on the boundary: an effect, or a"
                " combination of effects, has a variance of 0. The tests are valid."
            )
            notices.append(Notice("singular_fit", message))
        if not self.is_identified:
            message = (
                "Other variances of the random effects would fit exactly as well, as when an effect"
                " is in two terms or a slope never varies within a level. The coefficients and"
                " their tests would be the same."
            )
            notices.append(Notice("unidentified_variances", message))
        return notices

    def summary(self, level: float = 0.95, quantiles: list[float] | None = None) -> Summary:
        solution, triangle, sigma = self.solution, self.triangle, self.fixed.sigma
        n, root_mass = solution.n, abs(triangle.r.item(0))
        overall = overall_restriction(solution, triangle.centre.item(-1))
        # `f_test` takes gaps as hypothesis less fit, and these are fit less hypothesis.
        test = f_test(self.fixed, overall._replace(gaps=-overall.gaps))
        fitted = (
            triangle.r[1:, solution.coefficient_columns] @ np.nan_to_num(self.coefficients) / sigma
        )
        explained = float(fitted @ fitted) / root_mass**2 * n / (n - 1)
        random = self.random_variance / sigma**2
        total = explained + random + n / root_mass**2
        count = solution.rank + self.n_variances + 1
        return replace(
            super().summary(level, quantiles),
            sigma=sigma,
            rss=self.rss,
            r_squared=explained / total,
            adj_r_squared=None,
            f_statistic=test.statistic,
            f_df=[test.df, test.df_denominator] if test.df else None,
            f_p_value=test.p_value,
            log_likelihood=self.log_likelihood,
            aic=2 * count - 2 * self.log_likelihood,
            bic=math.log(n) * count - 2 * self.log_likelihood,
            method=self.method,
            conditional_r_squared=(explained + random) / total,
        )

    def description(self) -> dict[str, Any]:
        return {"random": [term.component(self.fixed.sigma) for term in self._terms]}

    def effects(self) -> list[GroupEffects]:
        return [term.level_effects(self.fixed.sigma) for term in self._terms]

    def covariance_matrix(self) -> Floats:
        return self.population.covariance_matrix()

    def residuals(self, block: Floats, frame: ModelFrame) -> Floats:
        """From each row's own levels."""
        found = residuals(self.population.solution, block)
        for factor in self.factors:
            found -= factor.fitted(frame)
        return found

    def influence(self, block: Floats, frame: ModelFrame) -> Floats:
        """With the variance ratios held. A leverage is the variance of the row's fitted mean."""
        levels = level_means(self.factors, self.shared, frame, frame.columns, self._whitened(block))
        response = response_values(self.design, frame)
        errors = np.where(levels.is_exact, levels.error, np.nan)
        whitened = np.column_stack([errors, self.residuals(block, frame)])
        return influence(self.population.solution, whitened, response, frame.weighting)

    def store(self, stored: Stored) -> None:
        store_solution(stored, self.triangle, self.solution)
        stored.fields |= {"method": self.method, "identified": self.is_identified}
        figures = np.array([self.fixed.sigma, self.log_likelihood, self.random_variance])
        stored.put(figures=figures, correction=self.fixed.correction, wobbles=self.fixed.wobbles)
        store_factors(stored, self.factors, self.shared)

    @classmethod
    def restore(cls, design: Design, data: DataSummary, stored: Stored) -> Self:
        triangle, solution = restore_solution(stored, design, data.inputs.n)
        rank, (sigma, likelihood, variance) = solution.rank, stored.array("figures", 3).tolist()
        correction = stored.array("correction", rank + 1, rank + 1)
        method, is_identified = stored.field("method", Method), stored.field("identified", bool)
        df = solution.residual_df if method == "reml" else solution.n
        fixed = FixedEffects(sigma, df, correction, stored.array("wobbles", None, rank, rank))
        factors = restore_factors(stored, random_designs(design), rank)
        expect(sigma > 0 and variance >= 0 and solution.residual_df, "a variance is not positive")
        expect((correction[-1] == np.eye(rank + 1)[-1]).all(), "its residual is not one")
        ordinary = design, data, triangle, solution, Covariance("classical", solution.residual_df)
        model = cls(*ordinary, method, fixed, *factors, likelihood, variance, is_identified)
        expect(np.isfinite(model.population.solution.loadings).all(), "a number is not finite")
        return model

    @cached_property
    def _terms(self) -> list[FittedTerm]:
        """In the formula's order."""
        remaining = {one.grouping.names: iter(one.placed_terms()) for one in self.factors}
        return [next(remaining[term.group]) for term in self.design.terms.random]

    def _whitened(self, contrasts: Floats) -> Floats:
        solution = self.population.solution
        return coordinates(solution, contrasts) @ solution.transform[:, :-1]

    def _tests(self, contrasts: Floats, groups: Sequence[slice], in_turn: bool) -> list[FTest]:
        """The df depend on how a hypothesis is written, so they are had for the rows as given.

        Rows that are taken `in_turn` first lose what the earlier ones hold, as in lmerTest's ANOVA.
        """
        whitened = coordinates(self.solution, contrasts) @ self.solution.transform[:, :-1]
        tests = []
        for group, part in zip(
            groups, nested_restrictions(self.solution, contrasts, groups), strict=True
        ):
            rows = whitened[group] @ part.directions.T
            rows = np.diag(rows.diagonal()) if in_turn else rows
            is_whole = len(part.gaps) == len(whitened[group])
            tests.append(f_test(self.fixed, part, rows if is_whole else None))
        return tests
