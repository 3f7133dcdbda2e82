"""The passes that turn rows into a mixed model."""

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
from ..numerics.mixed.estimates import Optimum, estimate
from ..numerics.mixed.products import (
    Bases,
    Crossings,
    assemble,
    choose_bases,
    cross_rows,
    plan_stages,
)
from ..numerics.mixed.search import no_residual
from ..numerics.mixed.stages import Factor, Products
from ..numerics.solution import checked, solve
from ..numerics.stack import Stack, merge_stacks, reduce_levels
from ..numerics.summary import Method
from ..numerics.triangle import Triangle, select_columns
from . import least_squares
from .model import Model
from .random_effects import RandomEffects, RandomFactor, by_group
from .satterthwaite import SatterthwaiteInference

T = TypeVar("T")

_MOST_VARIANCES = 250
_UNEVEN = 1e6
"""The weights' mean over their geometric mean, past which a failure is put down to them."""
_ROWS_PER_LEVEL = 12
"""In a block. Each makes a triangle for every level, so short blocks would multiply the work."""


class _Layout(NamedTuple):
    """A block has the constant, each factor's slopes, the design columns and the response."""

    design: Design
    groupings: list[Grouping]
    """The one with the most effects comes first."""
    factors: list[Factor]
    slopes: list[Design]

    def widened(self, block: Floats, frame: ModelFrame) -> Floats:
        if not self.slopes:
            return block
        slopes = (design_block(design, frame, False).T[1:-1] for design in self.slopes)
        return np.vstack([block.T[:1], *slopes, block.T[1:]]).T

    def over_blocks(self, rows: Rows, step: Callable[[Self, Floats, ModelFrame], T]) -> Iterable[T]:
        width = width_for_levels(self.design, self.factors[0].n_levels, _ROWS_PER_LEVEL)
        return over_blocks(self.design, rows, partial(step, self), width=width)


def fit_mixed(data: ModelData, method: Method) -> Model:
    require_worker()
    design, rows = data.design, data.rows
    random = random_designs(design)
    if (variances := sum(term.n_variances for term in random)) > _MOST_VARIANCES:
        detail = f"The random terms have {variances:,} variances and covariances, and the limit is"
        raise Problem("over_limit", f"{detail} {_MOST_VARIANCES}. Use fewer slopes, or || for |.")
    terms = by_group(random)
    groupings = {group: learn_grouping(group, rows, data.specification.levels) for group in terms}
    layout = _lay_out(design, groupings, terms)
    stack, inputs, is_rounded = _reduce(layout, rows)
    _check_levels(layout.factors, inputs.n)
    if inputs.n < len(design.names):
        raise least_squares.too_few_rows(design, inputs.n, rows.omissions.n_dropped)
    pooled = stack.pooled()
    if is_rounded:  # the rank depends on that rounding, which only this pass measures
        triangle = least_squares.reduce(design, rows).triangle
    else:
        width = len(pooled.centre)
        triangle = select_columns(pooled, [0, *range(width - design.width + 1, width)])
    solution = checked(solve(triangle, design.terms.intercept))
    if solution.is_perfect:
        raise no_residual()
    products = _products(layout, rows, stack, choose_bases(stack, pooled, layout.factors, solution))
    found = _optimum(products, method == "reml", triangle)
    log_likelihood = (triangle.log_precision - found.deviance) / 2
    if method == "reml":  # the determinant of X'X, which orthonormal columns left out
        log_likelihood += np.log(np.abs(solution.transform[solution.kept].diagonal())).sum()
    factors = [
        RandomFactor(groupings[factor.group], terms[factor.group], effects)
        for factor, effects in zip(products.factors, found.effects, strict=True)
    ]
    inference = SatterthwaiteInference(
        design=design,
        ordinary=solution,
        fixed=found.fixed,
        method=method,
        log_likelihood=float(log_likelihood),
    )
    random_effects = RandomEffects(
        population=inference,
        factors=factors,
        shared=found.shared,
        mean_variance=(found.random_length / triangle.r.item(0)) ** 2,
        is_identified=found.is_identified,
    )
    return random_effects.model(least_squares.summarise_data(data, inputs), triangle)


def _lay_out(
    design: Design,
    groupings: Mapping[Combination, Grouping],
    terms: Mapping[Combination, Sequence[RandomDesign]],
) -> _Layout:
    def n_effects(group: Combination) -> int:
        return groupings[group].size * sum(len(term.names) for term in terms[group])

    layout, free = _Layout(design, [], [], []), count(1)
    for group in sorted(groupings, key=n_effects, reverse=True):
        sets: list[list[int]] = []
        for term in terms[group]:
            slopes = [next(free) for _ in range(term.design.width - 2)]
            columns = [0, *slopes] if term.design.terms.intercept else slopes
            sets += [columns] if term.is_correlated else [[column] for column in columns]
            if slopes:
                layout.slopes.append(term.design)
        layout.groupings.append(groupings[group])
        layout.factors.append(Factor(group, groupings[group].size, sets))
    return layout


def _reduce(layout: _Layout, rows: Rows) -> tuple[Stack, InputSummary, bool]:
    """Also says whether any column is computed, or came as 32-bit floats."""
    inputs, rounded = [], []

    def stacks() -> Iterator[Stack]:
        for stack, summary, is_rounded in layout.over_blocks(rows, _reduce_block):
            inputs.append(summary)
            rounded.append(is_rounded)
            yield stack

    return merge_stacks(stacks()), merge_inputs(inputs), any(rounded)


def _reduce_block(
    layout: _Layout, block: Floats, frame: ModelFrame
) -> tuple[Stack, InputSummary, bool]:
    inputs, codes = summarise_inputs(layout.design, block, frame), layout.groupings[0].codes(frame)
    depth = 1 + max(map(max, layout.factors[0].terms))
    stack = reduce_levels(layout.widened(block, frame), codes, frame.weighting, depth)
    return stack, inputs, inherits_rounding(layout.design, frame)


def _optimum(products: Products, reml: bool, triangle: Triangle) -> Optimum:
    """A very heavy row's rounding hides the other rows, which then looks like some other fault."""
    try:
        return estimate(products, reml)
    except (Problem, np.linalg.LinAlgError):
        mean = triangle.r.item(0) ** 2 / triangle.n
        if mean < _UNEVEN * math.exp(triangle.log_precision / triangle.n):
            raise
        detail = "Some rows so outweigh the rest that 64 bits cannot fit these random terms."
        raise Problem("out_of_range", f"{detail} Bring the `weights` closer together.") from None


def _check_levels(factors: Sequence[Factor], n: int) -> None:
    for factor in factors:
        if factor.n_levels == 1:
            detail = "has only one level in these rows, so nothing can vary between its levels."
        elif factor.n_levels == n:
            detail = "has a level for each row, so its variance cannot be told from the residual."
        else:
            continue
        raise Problem("bad_random_effects", f"{quoted(factor.name)} {detail} Leave its term out.")


def _products(layout: _Layout, rows: Rows, stack: Stack, bases: Bases) -> Products:
    """Further factors take a second pass, for their cross-products."""
    factors, crossings = layout.factors, Crossings({}, {})
    if len(factors) > 1:
        crossings = reduce(Crossings.plus, layout.over_blocks(rows, partial(_cross_block, bases)))
    chain, crossed = plan_stages(factors, crossings.meetings)
    what = f"Random effects that are crossed with those of {quoted(factors[0].name)}"
    enforce_limit("max_crossed_effects", sum(factors[place].n_effects for place in crossed), what)
    return assemble(stack, factors, bases, crossings, chain, crossed)


def _cross_block(bases: Bases, layout: _Layout, block: Floats, frame: ModelFrame) -> Crossings:
    codes = [grouping.codes(frame) for grouping in layout.groupings]
    block, mass = layout.widened(block, frame), frame.weighting.weights()
    return cross_rows(block, codes, mass, layout.factors, bases)
