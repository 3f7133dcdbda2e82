"""The estimator that merges the fits of separate rows, or shards, into the fit of them all."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..design.design import Design
from ..errors import Problem, listing, quoted
from ..limits import enforce_limit
from ..numerics.refinement import loses_digits, merge_may_lose_digits, refine_merged
from ..numerics.solution import checked, solve, with_refinement
from ..numerics.triangle import norms
from .inference import LeastSquaresInference
from .least_squares import Reduction, combine
from .model import Model
from .strings import decode

_WORK_PER_SHARD = 1e5
"""Opening a string costs about as much as this many multiply-adds."""
_MOST_ROWS = 2**53
"""A string keeps its counts as floats, which hold no larger whole number exactly."""


def merge_shards(strings: Sequence[str]) -> Model:
    """The fit of all the shards' rows, from their model strings.

    The shards are decoded again for each pass, since all at once could fill the memory.
    """
    first = _decode_shard(strings[0], 1)
    design = first.design
    work = len(strings) * (design.width**3 + _WORK_PER_SHARD)
    enforce_limit("max_work", work, "Multiply-adds in the merge")
    n_dropped = 0
    weight_expressions = set()
    has_extreme_weights = False

    def reductions() -> Iterator[Reduction]:
        nonlocal n_dropped, has_extreme_weights
        for shard in _shards(strings, first):
            n_dropped += shard.data.n_dropped
            weight_expressions.add(shard.data.weights)
            # A triangle records its rounding only if a very heavy row made `r` overstate it.
            has_extreme_weights |= shard.triangle.rounding is not None
            yield Reduction(shard.triangle, shard.data.inputs)

    reduction = combine(reductions())
    assert reduction is not None
    triangle = reduction.triangle
    if max(triangle.n, n_dropped) >= _MOST_ROWS:
        raise Problem("over_limit", "The models hold more than 2^53 rows between them.")
    if has_extreme_weights:
        # The merged `r` would overstate the rounding too, so the shards' own are combined.
        roundings = np.array([shard.solution.rounding for shard in _shards(strings, first)])
        triangle = triangle._replace(rounding=norms(roundings))
    solution = checked(solve(triangle, design.terms.intercept))
    if (
        has_extreme_weights
        or loses_digits(solution, triangle)
        or merge_may_lose_digits(solution, triangle, is_shard=True)
    ):
        solved = ((shard.triangle, shard.solution) for shard in _shards(strings, first))
        solution = with_refinement(solution, refine_merged(solution, triangle.centre, solved))
    data = first.data._replace(
        inputs=reduction.inputs,
        n_dropped=n_dropped,
        weights=first.data.weights if len(weight_expressions) == 1 else None,
    )
    return Model.without_effects(LeastSquaresInference.classical(design, solution), data, triangle)


def _shards(strings: Sequence[str], first: Model) -> Iterator[Model]:
    for number, string in enumerate(strings, 1):
        shard = _decode_shard(string, number)
        difference = _difference(first.design, shard.design)
        if difference is None and first.data.weighted != shard.data.weighted:
            difference = "whether they have weights"
        if difference is not None:
            detail = f"Models 1 and {number} differ in {difference}."
            raise Problem("different_designs", f"{detail} Fit each shard with `like`.")
        yield shard


def _decode_shard(string: str, number: int) -> Model:
    try:
        return decode(string).require_ordinary("/merge", "Send all the rows to /fit at once.")
    except Problem as problem:
        raise Problem(problem.code, f"Model {number}: {problem.detail}", problem.status) from None


def _difference(first: Design, second: Design) -> str | None:
    """Words for the first thing in which two designs differ, if there is one."""
    if _structure(first) != _structure(second):
        return f"their formulas, {quoted(first.terms.text)} and {quoted(second.terms.text)}"
    for name, kind in first.kinds.items():
        if second.kinds.get(name) != kind:
            return f"the kind of {quoted(name)}, {kind} and {second.kinds.get(name)}"
    if first.kinds.keys() != second.kinds.keys():
        return "the columns that they use"
    for name, levels in first.levels.items():
        if second.levels[name] != levels:
            both = f"{listing(levels, 6)} against {listing(second.levels[name], 6)}"
            return f"the levels of {quoted(name)}: {both}"
    for name, constants in first.learned.items():
        if second.learned[name] != constants:
            return f"what {quoted(name)} learned from their rows"
    return None


def _structure(design: Design) -> object:
    """What two formulas must share to mean the same, however they were written."""
    terms = design.terms
    variables = [variable.text for variable in terms.variables]
    has_intercept_column = design.intercept_column is not None
    return terms.response.text, variables, terms.terms, terms.intercept, has_intercept_column
