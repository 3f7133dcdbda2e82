"""The passes that turn rows into a model with absorbed effects.

The first pass sums each column by level, and tabulates how the factors cross. The second sweeps the
effects out and reduces what is left to a triangle, and it is repeated if the effects need
correcting. `numerics/absorption.py` has the method.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from ..design.blocks import over_blocks, width_for_levels
from ..design.design import Design
from ..design.frame import ModelFrame
from ..design.grouping import Grouping, learn_grouping
from ..design.inputs import InputSummary
from ..design.instruments import refuse_measurement
from ..design.inversion import is_transformed
from ..design.reading import ModelData
from ..errors import Problem
from ..limits import enforce_limit, require_worker
from ..numerics import absorption
from ..numerics.absorption import ColumnEffects, ColumnSums, DummyBasis
from ..numerics.covariance import Covariance, CovarianceType
from ..numerics.rank import column_rounding, without_spare_rows
from ..numerics.refinement import Rebased, loses_digits, rebase, refine
from ..numerics.schur import Crossing, Schur
from ..numerics.solution import ESTIMABLE_MARGIN, Solution, checked, solve, with_refinement
from ..numerics.stack import LevelSums
from ..numerics.triangle import Triangle, merge, norms, reduce_rows, select_columns
from .absorbed_effects import (
    MOST_DUMMIES,
    AbsorbedEffects,
    FactorEffects,
    Sweep,
    SweptProjection,
    too_many_dummies,
)
from .clustered import AbsorbedFactors, panel_covariance
from .estimators import Estimator
from .inference import LeastSquaresInference
from .least_squares import Reduction, combine, reduce_block, summarise_data
from .model import Model
from .parts import Projection
from .robust import estimate_covariance

_MOST_INLINE_LEVELS = 100
"""With more levels outside the largest factor, the fit is too slow for the event loop."""
_MOST_WEIGHT_RATIO = 1e18
"""Beyond this ratio of weights, the rounding of the heaviest rows can hide the lightest."""
_RELATION_TOLERANCE = 1e-7
"""A new row may break an aliased column's relation by this share of the columns' scatter."""
_ZERO_RELATION_TOLERANCE = 1e-12
"""The tolerance of a relation among columns of zeros, which have no scale of their own."""


class _FirstPass(NamedTuple):
    """What is learned from the rows before they are swept."""

    sums: ColumnSums
    inputs: InputSummary
    schur: Schur


class Absorption(NamedTuple):
    """The columns of some rows, with the effects swept out."""

    factors: AbsorbedFactors
    sweep: Sweep
    inputs: InputSummary
    unswept: Triangle
    """The columns before the sweep, with their `rounding`."""
    triangle: Triangle
    solution: Solution

    def of_columns(self, columns: list[int]) -> "Absorption":
        """The sweep of only some columns, of which the constant is the first."""
        assert self.unswept.rounding is not None
        unswept = select_columns(self.unswept, columns)
        swept = np.subtract(columns[1:], 1)
        rounds: list[ColumnEffects] = [
            [effects[swept] for effects in factors] for factors in self.sweep.rounds
        ]
        return self._replace(
            sweep=self.sweep._replace(rounds=rounds),
            unswept=unswept._replace(rounding=self.unswept.rounding[columns]),
        )

    def projection(self, design: Design, solution: Solution) -> SweptProjection:
        """The projection for these slopes. Its effects have the classical covariance."""
        unswept, schur = self.unswept, self.factors.schur
        centred_norms = norms(unswept.r[1:])
        rounding = column_rounding(unswept, centred_norms)
        root_total_weight = abs(unswept.r[0, 0])
        column_tolerances = _RELATION_TOLERANCE * centred_norms + ESTIMABLE_MARGIN * rounding
        relation = _relation(solution, column_tolerances / root_total_weight)
        factors = _factor_effects(self.sweep, schur, unswept.centre, solution, relation)
        if is_transformed(design):
            level_weights = schur.crossing.level_weights
            factors = _with_error_variances(factors, level_weights, solution.absorbed_rank)
        effects = AbsorbedEffects(
            slopes=LeastSquaresInference.classical(design, solution),
            factors=factors,
            column_means=unswept.centre,
            column_root=_column_root(unswept, rounding),
            total_norm=centred_norms.item(-1) if centred_norms[-1] > rounding[-1] else 0.0,
            relation=relation,
        )
        has_basis = _n_dummies(self.factors.groupings) <= MOST_DUMMIES
        return SweptProjection(
            design=design,
            solution=solution,
            sweep=self.sweep,
            effects=effects,
            basis=DummyBasis(schur, [schur.largest]) if has_basis else None,
        )

    def covariance(
        self, projection: Projection, data: ModelData, estimator: Estimator
    ) -> Covariance:
        if estimator.may_cluster_by_absorbed:
            clustered = panel_covariance(projection, data.rows, self.factors)
            if clustered is not None:
                return clustered
        kind, lags = estimator.covariance, estimator.lags
        return estimate_covariance(projection, data, kind, lags, self.factors)


def fit_absorbed(data: ModelData, estimator: Estimator) -> Model:
    absorbed = absorb_effects(data, estimator.covariance)
    projection = absorbed.projection(data.design, absorbed.solution)
    covariance = absorbed.covariance(projection, data, estimator)
    slopes = LeastSquaresInference(data.design, absorbed.solution, covariance)
    effects = replace(projection.effects, slopes=slopes)
    return effects.model(summarise_data(data, absorbed.inputs), absorbed.triangle, projection)


def absorb_effects(data: ModelData, covariance_type: CovarianceType) -> Absorption:
    """Refuses at once a covariance that would be out of reach."""
    design, listed_levels = data.design, data.specification.levels
    enforce_limit("max_columns", len(design.terms.absorbed) ** 2, "Pairs of absorbed factors")
    groupings = [learn_grouping(names, data.rows, listed_levels) for names in design.terms.absorbed]
    for grouping in groupings:
        refuse_measurement(design.terms, grouping, data.rows)
    if _n_dummies(groupings) > MOST_DUMMIES and covariance_type in ("HC2", "HC3"):
        raise too_many_dummies(covariance_type)
    if _n_dummies(groupings) > _MOST_INLINE_LEVELS:
        require_worker()

    first_pass = _first_pass(data, groupings)
    unswept = first_pass.sums.triangle
    rounding = column_rounding(unswept, norms(unswept.r[1:]))
    sweep, triangle, solution = _fit_swept(data, groupings, first_pass, rounding)
    has_precision = data.roles.weights is not None
    return Absorption(
        factors=AbsorbedFactors(groupings, first_pass.schur, has_precision),
        sweep=sweep,
        inputs=first_pass.inputs,
        unswept=unswept._replace(rounding=rounding),
        triangle=triangle,
        solution=solution,
    )


def _n_dummies(groupings: list[Grouping]) -> int:
    """The levels of the factors after the largest."""
    sizes = [grouping.size for grouping in groupings]
    return sum(sizes) - max(sizes)


def _first_pass(data: ModelData, groupings: list[Grouping]) -> _FirstPass:
    design, sizes = data.design, [grouping.size for grouping in groupings]
    crossing, level_sums = Crossing(sizes), LevelSums(design.width - 1, sizes)
    # The rank of three factors or more is judged by pivots, which uneven weights would distort.
    needs_unweighted = len(sizes) > 2 and (data.roles.weights or data.roles.frequencies)
    unweighted = Crossing(sizes) if needs_unweighted else None
    extreme_weights: list[float] = []

    def step(
        block: Floats, frame: ModelFrame
    ) -> tuple[LevelSums.Part, list[Integers], Floats | None, Reduction]:
        codes = [grouping.codes(frame) for grouping in groupings]
        weights = frame.weighting.weights()
        block_sums = LevelSums.part(block.T[1:], codes, weights, sizes)
        return block_sums, codes, weights, reduce_block(design, block, frame)

    def reductions() -> Iterator[Reduction]:
        """Each block's reduction. On the way, its rows are added to the sums and the crossings."""
        results = over_blocks(design, data.rows, step, width=width_for_levels(design, max(sizes)))
        for block_sums, codes, weights, reduction in results:
            level_sums.add(block_sums)
            crossing.add(codes, weights)
            if unweighted is not None:
                unweighted.add(codes, weights=None)
            extreme_weights.extend([1] if weights is None else [weights.min(), weights.max()])
            yield reduction

    reduction = combine(reductions())
    assert reduction is not None
    if max(extreme_weights) > _MOST_WEIGHT_RATIO * min(extreme_weights):
        raise Problem(
            "bad_weight",
            "With absorbed effects, the weights may differ by a factor of 1e18 at most. "
            "Write the factors as predictors, or cap the weights.",
        )
    crossing.flush()
    if unweighted is not None:
        unweighted.flush()
    return _FirstPass(
        sums=ColumnSums(level_sums.totals, reduction.triangle),
        inputs=reduction.inputs,
        schur=Schur(crossing, crossing.by_size(), unweighted),
    )


def _fit_swept(
    data: ModelData, groupings: list[Grouping], first_pass: _FirstPass, rounding: Floats
) -> tuple[Sweep, Triangle, Solution]:
    """The sweep, and least squares on the swept rows. `rounding` is that of the raw columns."""
    schur, measure = first_pass.schur, partial(_sum_swept, data, groupings)
    rounds, correction, triangle = absorption.absorb(schur, first_pass.sums, rounding[1:], measure)
    # A swept column is only as exact as the column that it came from.
    triangle = triangle._replace(rounding=rounding)
    solution = checked(solve(triangle, intercept=False))
    solution = solution._replace(absorbed_rank=min(schur.rank, triangle.n - solution.rank))
    if not loses_digits(solution, triangle):
        return Sweep(groupings, rounds), triangle, solution

    precise_sweep = Sweep(groupings, [*rounds, correction])

    def step(block: Floats, frame: ModelFrame) -> Rebased:
        rounded_off = precise_sweep.apply(block, frame)
        return rebase(solution, triangle.centre.item(-1), block, frame.weighting, rounded_off)

    refinement = refine(solution, over_blocks(data.design, data.rows, step))
    return precise_sweep, triangle, with_refinement(solution, refinement)


def _sum_swept(
    data: ModelData, groupings: list[Grouping], rounds: list[ColumnEffects]
) -> ColumnSums:
    """A pass that sweeps these rounds of effects out of the rows, and sums what is left."""
    design, sizes = data.design, [grouping.size for grouping in groupings]

    def step(block: Floats, frame: ModelFrame) -> tuple[LevelSums.Part, Triangle]:
        codes = [grouping.codes(frame) for grouping in groupings]
        absorption.sweep(block.T[1:], codes, rounds)
        block_sums = LevelSums.part(block.T[1:], codes, frame.weighting.weights(), sizes)
        return block_sums, reduce_rows(block, frame.weighting)

    level_sums, triangle = LevelSums(design.width - 1, sizes), None
    results = over_blocks(design, data.rows, step, width=width_for_levels(design, max(sizes)))
    for block_sums, block_triangle in results:
        level_sums.add(block_sums)
        triangle = block_triangle if triangle is None else merge([triangle, block_triangle])
    assert triangle is not None
    return ColumnSums(level_sums.totals, triangle)


def _column_root(unswept: Triangle, rounding: Floats) -> Floats:
    """A root of the design columns' covariance, which shows no row of the data."""
    r = without_spare_rows(unswept, range(1, len(unswept.r) - 1), rounding)
    root = r[:-1, :-1] / r[0, 0]
    root[0] = 0
    return np.asarray(root)


def _relation(solution: Solution, tolerances: Floats) -> Floats | None:
    """A combination of columns, `(width,)`, that the effects explain fully, if any is aliased.

    Each aliased column less its regression on the kept ones is such a combination. They are scaled
    by their `tolerances` and added, so that each level needs to keep only one number.
    """
    aliased = solution.aliased
    if not aliased:
        return None
    relations = np.eye(len(tolerances))[:, aliased]
    relations -= solution.loadings[:, :-1] @ solution.projections[:, aliased]
    allowed = tolerances @ np.abs(relations)
    allowed = np.where(allowed > 0, allowed, _ZERO_RELATION_TOLERANCE)
    # Arbitrary multiples keep the departures from two relations from cancelling.
    multiples = np.random.default_rng(0).uniform(0.5, 1, len(aliased))
    return np.asarray(relations @ (multiples / allowed))


def _with_error_variances(
    factors: list[FactorEffects], level_weights: list[Floats], rank: int
) -> list[FactorEffects]:
    """Each effect is taken as the mean of its rows, scaled so that the leverages sum to `rank`."""
    share = rank / sum(map(len, level_weights))
    return [
        factor._replace(error_variances=share / weights)
        for factor, weights in zip(factors, level_weights, strict=True)
    ]


def _factor_effects(
    sweep: Sweep, schur: Schur, column_means: Floats, solution: Solution, relation: Floats | None
) -> list[FactorEffects]:
    """The model's effects, from those that the sweep found for each column.

    They are the effects on y - Xb, so they are the same combination of the columns' effects.
    """
    to_residual = solution.loadings[:, -1]
    combinations = np.array([to_residual] if relation is None else [to_residual, relation])[:, 1:]
    combined = []
    for factor, (first_round, *corrections) in enumerate(zip(*sweep.rounds, strict=True)):
        if factor == schur.largest:
            first_round = first_round - column_means[1:, None]  # the model keeps the means apart
        combined.append(combinations @ sum(corrections, first_round))
    anchored, links = absorption.anchored(schur, combined), absorption.null_effects(schur)
    return [
        FactorEffects(
            grouping=grouping,
            effects=anchored[factor][0],
            links=links[factor] if links[factor].any() else None,
            implied=None if relation is None else anchored[factor][1],
        )
        for factor, grouping in enumerate(sweep.groupings)
    ]
