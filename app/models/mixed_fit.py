"""The passes that turn rows into a mixed model.

After the levels are learned, one pass reduces the rows to a stack for the grouping with the most
effects. Pooling that stack gives the ordinary fit of the fixed terms, which settles the rank. Any
further groupings take a second pass, for their cross-products. The search then reads no rows.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from typing import NamedTuple, Self, TypeVar

import numpy as np

from ..arrays import Floats
from ..design.blocks import design_block, over_blocks, width_for_levels
from ..design.design import Design
from ..design.frame import ModelFrame, Rows
from ..design.grouping import Grouping, learn_grouping
from ..design.inputs import InputSummary, merge_inputs, summarise_inputs
from ..design.random_terms import RandomDesign, random_designs
from ..design.reading import ModelData
from ..design.rounding import inherits_rounding
from ..errors import Problem, quoted
from ..formula.terms import Combination
from ..limits import enforce_limit, require_worker
from ..numerics.mixed.between import mundlak_tests
from ..numerics.mixed.bounds import bound_shifts
from ..numerics.mixed.estimates import ConditionalModes, Optimum, estimate
from ..numerics.mixed.products import (
    Bases,
    GroupingLayout,
    GroupingSums,
    Products,
    assemble,
    choose_bases,
    cross_rows,
    plan_stages,
)
from ..numerics.mixed.search import no_residual
from ..numerics.solution import Solution, checked, solve
from ..numerics.stack import Stack, merge_stacks, reduce_levels
from ..numerics.summary import VarianceMethod
from ..numerics.triangle import Triangle, norms, select_columns
from . import least_squares
from .estimators import Estimator
from .model import Model
from .random_effects import FittedGrouping, RandomEffects, by_group
from .satterthwaite import SatterthwaiteInference

T = TypeVar("T")

_MOST_VARIANCES = 250
_UNEVEN_WEIGHTS = 1e6
"""If the weights' mean is this many times their geometric mean, a failure is put down to them."""
_MOST_REACH_OF_ONE_EFFECT, _MOST_REACH_OF_SEVERAL = 1e10, 1e4
"""What 64 bits can fit. A random slope's reach is its predictor's sd over its typical deviation."""
_SUSPECT_REACH = 500
"""Past this reach, a failure is put down to a few values that lie far from the rest."""
_TYPICAL_ROWS = 1_000
"""So many rows of a block show a slope's typical deviation."""
_ROWS_PER_LEVEL = 12
"""The rows that a block has for each level. Shorter blocks would multiply the triangles."""


class _WideBlocks(NamedTuple):
    """Blocks that have the constant, the random slopes, the design columns and the response."""

    design: Design
    groupings: list[Grouping]
    """The groupings in order of their number of effects, with the most first."""
    layouts: list[GroupingLayout]
    """Where the columns of each of `groupings` lie."""
    slope_designs: list[Design]
    """The design of each random term that has slopes, in the order of their columns."""

    def widened(self, block: Floats, frame: ModelFrame) -> Floats:
        """An ordinary block, with the random slopes put in after its constant."""
        if not self.slope_designs:
            return block
        slopes = [
            design_block(design, frame, with_response=False).T[1:-1]
            for design in self.slope_designs
        ]
        return np.vstack([block.T[:1], *slopes, block.T[1:]]).T

    def map(self, rows: Rows, step: Callable[[Self, Floats, ModelFrame], T]) -> Iterable[T]:
        """The step's result for each ordinary block, which it may then widen."""
        width = width_for_levels(self.design, self.layouts[0].n_levels, _ROWS_PER_LEVEL)
        return over_blocks(self.design, rows, partial(step, self), width=width)


class _Stacked(NamedTuple):
    """What the first pass gives, for one block or for all the rows."""

    stack: Stack
    inputs: InputSummary
    is_rounded: bool
    """Whether any design column is computed, or came as 32-bit floats."""
    deviations: Floats
    """(n_slopes,): the typical deviation of each random slope. It is 0 if no block shows one."""


class ReducedRows(NamedTuple):
    """All that is needed of the rows of a mixed model, whatever its variances."""

    products: Products
    groupings: list[Grouping]
    """The groupings, in the order of the stages."""
    terms: list[list[RandomDesign]]
    """The random terms of each grouping."""
    triangle: Triangle
    ordinary: Solution
    """Ordinary least squares on the fixed terms."""
    inputs: InputSummary

    def fitted_groupings(self, all_effects: Sequence[ConditionalModes]) -> list[FittedGrouping]:
        """The groupings with their effects, and with the bounds that a string keeps for them."""
        fitted = []
        for grouping, terms, effects in zip(self.groupings, self.terms, all_effects, strict=True):
            assert effects.shifts is not None
            assert effects.reliabilities is not None
            bounds = bound_shifts(effects.shifts, effects.reliabilities)
            fitted.append(FittedGrouping(grouping, terms, effects, bounds))
        return fitted


def reduce_mixed(design: Design, rows: Rows, levels: Mapping[str, Sequence[str]]) -> ReducedRows:
    """The result of the passes over the rows. `levels` is the request's option of that name."""
    require_worker()
    random_terms = random_designs(design)
    _check_n_variances(random_terms)
    terms = by_group(random_terms)
    groupings = {group: learn_grouping(group, rows, levels) for group in terms}
    wide = _lay_out(design, groupings, terms)
    stack, inputs, is_rounded, deviations = _stack_rows(wide, rows)
    _check_levels(wide.layouts, inputs.n)
    if inputs.n < len(design.names):
        raise least_squares.too_few_rows(design, inputs.n, rows.omissions.n_dropped)

    pooled = stack.pooled()
    reach = _reach(wide, pooled, deviations)
    if is_rounded:  # The rank depends on that rounding, which only the ordinary pass measures.
        triangle = least_squares.reduce(design, rows).triangle
    else:
        width = len(pooled.centre)
        triangle = select_columns(pooled, [0, *range(width - design.width + 1, width)])
    solution = checked(solve(triangle, design.terms.intercept))
    if solution.is_perfect:
        raise no_residual()

    products = _products(wide, rows, stack, choose_bases(stack, pooled, wide.layouts, solution))
    return ReducedRows(
        products=products._replace(reach=reach),
        groupings=[groupings[layout.group] for layout in products.groupings],
        terms=[terms[layout.group] for layout in products.groupings],
        triangle=triangle,
        ordinary=solution,
        inputs=inputs,
    )


def fit_mixed(data: ModelData, estimator: Estimator, *, is_checked: bool) -> Model:
    method = estimator.method or "reml"
    reduced = reduce_mixed(data.design, data.rows, data.specification.levels)
    triangle, solution = reduced.triangle, reduced.ordinary
    optimum = find_optimum(reduced.products, method, triangle)
    fitted_groupings = reduced.fitted_groupings(optimum.conditional_modes)
    inference = SatterthwaiteInference(
        design=data.design,
        ordinary=solution,
        fixed=optimum.fixed,
        method=method,
        log_likelihood=_log_likelihood(optimum, method, triangle, solution),
    )
    checked_groupings = range(len(fitted_groupings) if is_checked else 0)
    random_effects = RandomEffects(
        population=inference,
        fitted_groupings=fitted_groupings,
        cross_covariances=optimum.cross_covariances,
        correlation_ranges=optimum.correlation_ranges,
        mean_variance=(optimum.random_norm / triangle.r.item(0)) ** 2,
        is_identified=optimum.is_identified,
        mean_error_variance=_effects_df(optimum) / triangle.r.item(0) ** 2,
        mundlak=[mundlak_tests(optimum.point, index, solution) for index in checked_groupings],
        keeps_level_means=estimator.keeps_level_means,
    )
    return random_effects.model(least_squares.summarise_data(data, reduced.inputs), triangle)


def _check_n_variances(terms: Sequence[RandomDesign]) -> None:
    n_variances = sum(term.n_variances for term in terms)
    if n_variances > _MOST_VARIANCES:
        raise Problem(
            "over_limit",
            f"The random terms have {n_variances:,} variances and covariances, and the limit is "
            f"{_MOST_VARIANCES}. Use fewer slopes, or || for |.",
        )


def _check_levels(layouts: Sequence[GroupingLayout], n: int) -> None:
    for layout in layouts:
        if layout.n_levels == 1:
            detail = "has only one level in these rows, so nothing can vary between its levels."
        elif layout.n_levels == n:
            detail = "has a level for each row, so its variance cannot be told from the residual."
        else:
            continue
        raise Problem("bad_random_effects", f"{quoted(layout.name)} {detail} Leave its term out.")


def _lay_out(
    design: Design,
    groupings: Mapping[Combination, Grouping],
    terms: Mapping[Combination, Sequence[RandomDesign]],
) -> _WideBlocks:
    """Gives each random slope a column of the wide block. Random intercepts share the constant."""

    def n_effects(group: Combination) -> int:
        return groupings[group].size * sum(len(term.names) for term in terms[group])

    wide = _WideBlocks(design=design, groupings=[], layouts=[], slope_designs=[])
    free_columns = count(1)
    for group in sorted(groupings, key=n_effects, reverse=True):
        correlated_sets: list[list[int]] = []
        for term in terms[group]:
            n_slopes = term.design.width - 2  # Its blocks also have the constant and the response.
            slopes = [next(free_columns) for _ in range(n_slopes)]
            columns = [0, *slopes] if term.design.terms.intercept else slopes
            if term.is_correlated:
                correlated_sets.append(columns)
            else:
                correlated_sets += [[column] for column in columns]
            if slopes:
                wide.slope_designs.append(term.design)
        wide.groupings.append(groupings[group])
        wide.layouts.append(GroupingLayout(group, groupings[group].size, correlated_sets))
    return wide


def _stack_rows(wide: _WideBlocks, rows: Rows) -> _Stacked:
    """The first pass. The blocks' stacks are merged as they come, so that few are held at once."""
    inputs, rounded, deviations = [], [], []

    def stacks() -> Iterator[Stack]:
        for stacked in wide.map(rows, _stack_block):
            inputs.append(stacked.inputs)
            rounded.append(stacked.is_rounded)
            deviations.append(stacked.deviations)
            yield stacked.stack

    return _Stacked(
        stack=merge_stacks(stacks()),
        inputs=merge_inputs(inputs),
        is_rounded=any(rounded),
        deviations=np.max(deviations, axis=0),
    )


def _stack_block(wide: _WideBlocks, block: Floats, frame: ModelFrame) -> _Stacked:
    inputs, codes = summarise_inputs(wide.design, block, frame), wide.groupings[0].codes(frame)
    # Each level's triangle needs rows only as far as the first grouping's last column.
    depth = 1 + max(max(columns) for columns in wide.layouts[0].terms)
    widened = wide.widened(block, frame)
    slopes = widened.T[1 : 1 + widened.shape[1] - block.shape[1]]
    deviations = np.array([_typical_deviation(values) for values in slopes])
    return _Stacked(
        stack=reduce_levels(widened, codes, frame.weighting, depth),
        inputs=inputs,
        is_rounded=inherits_rounding(wide.design, frame),
        deviations=deviations,
    )


def _typical_deviation(values: Floats) -> float:
    """How near the median lie nine in ten of the values that differ from it."""
    sample = np.sort(values[:: math.ceil(len(values) / _TYPICAL_ROWS)])
    distances = np.abs(sample - sample[len(sample) // 2])
    distances = np.sort(distances[distances > 0])
    return distances.item(len(distances) * 9 // 10) if len(distances) else 0.0


def _reach(wide: _WideBlocks, pooled: Triangle, deviations: Floats) -> float:
    """The greatest reach of a random slope. One whose far values hide its others is refused."""
    if not deviations.any():
        return 1.0
    sds = norms(pooled.r[1:, 1 : 1 + len(deviations)]) / abs(pooled.r.item(0))
    reach = float((sds / deviations)[deviations > 0].max())
    has_one_effect = sum(layout.q for layout in wide.layouts) == 1
    if reach > (_MOST_REACH_OF_ONE_EFFECT if has_one_effect else _MOST_REACH_OF_SEVERAL):
        raise _far_values()
    return reach


def _far_values() -> Problem:
    return Problem(
        "out_of_range",
        "A few values of a random slope's predictor lie so far from the rest that 64 bits cannot"
        " fit its variance. Check for a typing error or a code for missing, or take its log.",
    )


def _products(wide: _WideBlocks, rows: Rows, stack: Stack, bases: Bases) -> Products:
    """All that the likelihood needs. With several groupings, this makes the second pass."""
    layouts, sums = wide.layouts, GroupingSums({}, {})
    if len(layouts) > 1:
        sums = reduce(GroupingSums.plus, wide.map(rows, partial(_cross_block, bases)))
    nested, crossed = plan_stages(layouts, sums.shared_rows)
    what = f"Random effects that are crossed with those of {quoted(layouts[0].name)}"
    enforce_limit("max_crossed_effects", sum(layouts[index].n_effects for index in crossed), what)
    return assemble(stack, layouts, bases, sums, nested, crossed)


def _cross_block(bases: Bases, wide: _WideBlocks, block: Floats, frame: ModelFrame) -> GroupingSums:
    codes = [grouping.codes(frame) for grouping in wide.groupings]
    weights = frame.weighting.weights()
    return cross_rows(wide.widened(block, frame), codes, weights, wide.layouts, bases)


def find_optimum(products: Products, method: VarianceMethod, triangle: Triangle) -> Optimum:
    """The best fit. If it fails beside far values or very uneven weights, the refusal names those.

    The rounding of such a row hides the other rows, which would look like some other fault.
    """
    try:
        return estimate(products, reml=method == "reml")
    except (Problem, np.linalg.LinAlgError):
        if products.reach > _SUSPECT_REACH:
            raise _far_values() from None
        mean_weight = triangle.r.item(0) ** 2 / triangle.n
        if mean_weight < _UNEVEN_WEIGHTS * math.exp(triangle.log_precision / triangle.n):
            raise
        detail = "Some rows so outweigh the rest that 64 bits cannot fit these random terms."
        raise Problem("out_of_range", f"{detail} Bring the `weights` closer together.") from None


def _effects_df(optimum: Optimum) -> float:
    """The sum of the leverages that the random effects give the rows, at known coefficients."""
    return sum(float((1 - modes.variances.diagonal()).sum()) for modes in optimum.conditional_modes)


def _log_likelihood(
    optimum: Optimum, method: VarianceMethod, triangle: Triangle, ordinary: Solution
) -> float:
    """The log likelihood, with the terms put back that weighting and whitening took out."""
    log_likelihood = (triangle.log_precision - optimum.deviance) / 2
    if method == "reml":  # This is -log|X'X| / 2.
        log_likelihood += np.log(np.abs(ordinary.transform[ordinary.kept].diagonal())).sum()
    return float(log_likelihood)
