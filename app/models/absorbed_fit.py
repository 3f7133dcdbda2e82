"""The passes that turn rows into a model with absorbed effects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from ..design.blocks import over_blocks, width_for_levels
from ..design.frame import ModelFrame, Rows
from ..design.grouping import Grouping, learn_grouping
from ..design.inputs import InputSummary
from ..design.reading import ModelData
from ..errors import Problem
from ..limits import enforce_limit, require_worker
from ..numerics import absorption
from ..numerics.absorption import ColumnEffects, ColumnSums, DummyBasis
from ..numerics.covariance import CovarianceType
from ..numerics.rank import column_rounding
from ..numerics.refinement import Rebased, loses_digits, rebase, refine
from ..numerics.schur import Crossing, Schur
from ..numerics.solution import Solution, checked, solve, with_refinement
from ..numerics.stack import LevelSums
from ..numerics.triangle import Triangle, merge, norms, reduce_rows
from .absorbed_effects import (
    MOST_DUMMIES,
    AbsorbedEffects,
    FactorEffects,
    Sweep,
    SweptProjection,
    too_many_dummies,
)
from .inference import LeastSquaresInference
from .least_squares import Reduction, combine, reduce_block, summarise_data
from .model import Model
from .robust import UnnestedEffects, estimate_covariance

_MOST_INLINE_LEVELS = 100
_MOST_WEIGHT_RATIO = 1e18
"""Beyond it, the rounding of the heaviest rows can hide the lightest."""
_RELATION_TOLERANCE = 1e-7


class _Survey(NamedTuple):
    """What the first pass learns."""

    sums: ColumnSums
    inputs: InputSummary
    schur: Schur


def fit_absorbed(data: ModelData, covariance_type: CovarianceType, lags: int) -> Model:
    design, listed_levels = data.design, data.specification.levels
    enforce_limit("max_columns", len(design.terms.absorbed) ** 2, "Pairs of absorbed factors")
    groupings = [learn_grouping(names, data.rows, listed_levels) for names in design.terms.absorbed]
    sizes = [grouping.size for grouping in groupings]
    n_dummies = sum(sizes) - max(sizes)
    if n_dummies > MOST_DUMMIES and covariance_type in ("HC2", "HC3"):
        raise too_many_dummies(covariance_type)
    if n_dummies > _MOST_INLINE_LEVELS or covariance_type == "cluster":
        require_worker()

    survey = _survey(data, groupings)
    unswept, schur = survey.sums.triangle, survey.schur
    centred_norms = norms(unswept.r[1:])
    rounding = column_rounding(unswept, centred_norms)
    sweep, triangle, solution = _least_squares(data, groupings, survey, rounding)

    root_total_weight = abs(unswept.r[0, 0])
    tolerances = (_RELATION_TOLERANCE * centred_norms + 4 * rounding) / root_total_weight
    relation = _relation(solution, tolerances)
    effects = AbsorbedEffects(
        slopes=LeastSquaresInference.classical(design, solution),
        factors=_factors(sweep, schur, unswept.centre, solution.loadings[:, -1], relation),
        column_means=unswept.centre,
        total_norm=centred_norms.item(-1) if centred_norms[-1] > rounding[-1] else 0.0,
        relation=relation,
    )
    projection = SweptProjection(
        design=design,
        solution=solution,
        sweep=sweep,
        effects=effects,
        basis=DummyBasis(schur, [schur.largest]) if n_dummies <= MOST_DUMMIES else None,
    )
    find_unnested = partial(_unnested, groupings, solution, schur, data.rows)
    covariance = estimate_covariance(projection, data, covariance_type, lags, find_unnested)
    effects = replace(effects, slopes=LeastSquaresInference(design, solution, covariance))
    return effects.model(summarise_data(data, survey.inputs), triangle, projection)


def _survey(data: ModelData, groupings: list[Grouping]) -> _Survey:
    design, sizes = data.design, [grouping.size for grouping in groupings]
    crossing, total = Crossing(sizes), LevelSums(design.width - 1, sizes)
    # The rank of three factors or more is judged by size, which uneven weights would distort.
    needs_counts = len(sizes) > 2 and (data.roles.weights or data.roles.frequencies)
    unweighted = Crossing(sizes) if needs_counts else None
    extremes: list[float] = []

    def step(
        block: Floats, frame: ModelFrame
    ) -> tuple[LevelSums.Part, list[Integers], Floats | None, Reduction]:
        codes, mass = [grouping.codes(frame) for grouping in groupings], frame.weighting.weights()
        sums = LevelSums.part(block.T[1:], codes, mass, sizes)
        return sums, codes, mass, reduce_block(design, block, frame)

    def reductions() -> Iterator[Reduction]:
        width = width_for_levels(design, max(sizes))
        for sums, codes, mass, reduction in over_blocks(design, data.rows, step, width=width):
            total.add(sums)
            crossing.add(codes, mass)
            if unweighted is not None:
                unweighted.add(codes, None)
            extremes.extend((1, 1) if mass is None else (mass.min(), mass.max()))
            yield reduction

    reduction = combine(reductions())
    assert reduction is not None
    if max(extremes) > _MOST_WEIGHT_RATIO * min(extremes):
        detail = "With absorbed effects, the weights may differ by a factor of 1e18 at most."
        raise Problem(
            "bad_weight", f"{detail} Write the factors as predictors, or cap the weights."
        )
    for counted in filter(None, (crossing, unweighted)):
        counted.flush()
    schur = Schur(crossing, crossing.by_size(), unweighted)
    return _Survey(ColumnSums(total.totals, reduction.triangle), reduction.inputs, schur)


def _least_squares(
    data: ModelData, groupings: list[Grouping], survey: _Survey, noise: Floats
) -> tuple[Sweep, Triangle, Solution]:
    design, schur, sizes = data.design, survey.schur, survey.schur.crossing.sizes

    def measure(rounds: list[ColumnEffects]) -> ColumnSums:
        def step(block: Floats, frame: ModelFrame) -> tuple[LevelSums.Part, Triangle]:
            codes = [grouping.codes(frame) for grouping in groupings]
            absorption.sweep(block.T[1:], codes, rounds)
            sums = LevelSums.part(block.T[1:], codes, frame.weighting.weights(), sizes)
            return sums, reduce_rows(block, frame.weighting)

        total, width = LevelSums(design.width - 1, sizes), width_for_levels(design, max(sizes))
        triangle = None
        for sums, part in over_blocks(design, data.rows, step, width=width):
            total.add(sums)
            triangle = part if triangle is None else merge([triangle, part])
        assert triangle is not None
        return ColumnSums(total.totals, triangle)

    rounds, correction, triangle = absorption.absorb(schur, survey.sums, noise[1:], measure)
    # A swept column is only as exact as the column that it came from.
    triangle = triangle._replace(rounding=noise)
    solution = checked(solve(triangle, intercept=False))
    solution = solution._replace(absorbed_rank=min(schur.rank, triangle.n - solution.rank))
    if not loses_digits(solution, triangle):
        return Sweep(groupings, rounds), triangle, solution
    swept, rough = Sweep(groupings, [*rounds, correction]), solution

    def rebased(block: Floats, frame: ModelFrame) -> Rebased:
        lost = swept.apply(block, frame)
        return rebase(rough, triangle.centre.item(-1), block, frame.weighting, lost)

    refinement = refine(rough, over_blocks(design, data.rows, rebased))
    return swept, triangle, with_refinement(rough, refinement)


def _relation(solution: Solution, tolerances: Floats) -> Floats | None:
    """The relations of all the aliased columns as one, so that a level needs only one number."""
    if not (aliased := solution.aliased):
        return None
    relations = np.eye(len(tolerances))[:, aliased]
    relations -= solution.loadings[:, :-1] @ solution.projections[:, aliased]
    allowed = tolerances @ np.abs(relations)
    # Arbitrary weights keep the departures from two relations from cancelling.
    weights = np.random.default_rng(0).uniform(0.5, 1, len(aliased))
    return np.asarray(relations @ (weights / np.where(allowed > 0, allowed, 1e-12)))


def _factors(
    swept: Sweep, schur: Schur, means: Floats, residual: Floats, relation: Floats | None
) -> list[FactorEffects]:
    """The sweep found each column's effects. The model's are the residual's combination of them."""
    combinations = np.array([residual] if relation is None else [residual, relation])[:, 1:]
    totals = []
    for factor, (first, *later) in enumerate(zip(*swept.rounds, strict=True)):
        centred = first - means[1:, None] if factor == schur.largest else first
        totals.append(combinations @ sum(later, centred))
    anchored, links = absorption.anchored(schur, totals), absorption.null_effects(schur)
    factors = []
    for grouping, found, link in zip(swept.groupings, anchored, links, strict=True):
        implied = None if relation is None else found[1]
        factors.append(FactorEffects(grouping, found[0], link if link.any() else None, implied))
    return factors


def _unnested(
    groupings: list[Grouping],
    solution: Solution,
    schur: Schur,
    rows: Rows,
    ways: Sequence[Grouping],
) -> UnnestedEffects:
    """An effect that lies within one cluster plays no part in a clustered covariance."""
    nested = [
        factor
        for factor in schur.order
        if any(_is_nested(groupings[factor], way, rows) for way in ways[:2])
    ]
    others = [factor for factor in schur.order if factor not in nested]
    # CR1 counts the parameters of the model without the nested factors, which keeps its constant.
    count = min(schur.of(others).rank if others else 1, solution.absorbed_rank)
    dummies = sum(groupings[factor].size for factor in others)
    if dummies > MOST_DUMMIES:
        return UnnestedEffects(count, allow_cr2=False)
    basis = DummyBasis(schur, nested or [schur.largest])
    own = np.zeros((0, 0)) if nested else np.diag(schur.largest_weights**-0.5)
    largest = schur.largest

    def columns(frame: ModelFrame) -> list[Floats]:
        codes = [grouping.codes(frame) for grouping in groupings]
        return [basis.rows(codes), *([] if nested else [own[codes[largest]]])]

    return UnnestedEffects(count, columns, basis.width + len(own))


def _is_nested(factor: Grouping, clusters: Grouping, rows: Rows) -> bool:
    """Whether each level of the factor lies within one cluster."""
    if factor.size < clusters.size:
        return False
    if set(clusters.names) <= set(factor.names):
        return True
    owners = np.full(factor.size, -1)
    for levels, codes in rows.map(lambda frame: (factor.codes(frame), clusters.codes(frame)), 2):
        is_new = owners[levels] < 0
        owners[levels[is_new]] = codes[is_new]
        if (owners[levels] != codes).any():
            return False
    return True
