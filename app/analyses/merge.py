"""Fits of separate rows, combined into the fit of them all."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..design.design import Design
from ..design.frame import Omissions
from ..errors import Notice, Problem, listing, quoted
from ..limits import enforce_limit
from ..models.estimation import Reduction, combine
from ..models.linear import LinearModel, ordinary
from ..models.model import Model
from ..models.strings import decode
from ..numerics.covariance import Covariance
from ..numerics.refinement import loses_digits, refine_merged
from ..numerics.solution import Solution, checked, solve, with_refinement
from ..numerics.triangle import Triangle, norms
from .fit import Fit, ReportOptions, report


def merge_models(strings: Sequence[str], options: ReportOptions) -> Fit:
    first = _shard(strings[0], 1)
    design, dropped, weights, is_uneven = first.design, [], set(), []
    enforce_limit("max_work", len(strings) * (design.width**3 + 1e5), "Multiply-adds in the merge")

    def reductions() -> Iterator[Reduction]:
        for number, string in enumerate(strings, 1):
            model = _shard(string, number)
            if difference := _difference(first, model):
                detail = f"Models 1 and {number} differ in {difference}."
                raise Problem("different_designs", f"{detail} Fit each shard with `like`.")
            dropped.append(model.data.n_dropped)
            weights.add(model.data.weights)
            is_uneven.append(model.triangle.rounding is not None)
            yield Reduction(model.triangle, model.data.inputs)

    def solved() -> Iterator[tuple[Triangle, Solution]]:
        """Decodes them again, since to hold them all would take too much memory."""
        for number, string in enumerate(strings, 1):
            model = _shard(string, number)
            yield model.triangle, model.solution

    reduction = combine(reductions())
    assert reduction is not None
    triangle, inputs = reduction
    if max(triangle.n, sum(dropped)) >= 2**53:
        raise Problem("over_limit", "The models hold more than 2^53 rows between them.")
    if any(is_uneven):  # the merged weights would overstate the rounding, as they did in a shard
        triangle = triangle._replace(
            rounding=norms(np.array([own.rounding for _, own in solved()]))
        )
    solution = checked(solve(triangle, design.terms.intercept))
    if any(is_uneven) or loses_digits(solution, triangle):
        solution = with_refinement(solution, refine_merged(solution, triangle.centre, solved()))
    covariance = Covariance("classical", solution.residual_df)
    data = first.data._replace(
        inputs=inputs, n_dropped=sum(dropped), weights=weights.pop() if len(weights) == 1 else None
    )
    notices = Omissions(data.n_dropped).warnings() + _frozen_transforms(design, triangle.n)
    if len(set(strings)) < len(strings):
        message = "A model was given twice, so its rows count twice."
        notices.append(Notice("duplicate_model", message))
    return report(LinearModel(design, data, triangle, solution, covariance), options, notices)


def _frozen_transforms(design: Design, n: int) -> list[Notice]:
    others = [(text, one) for text, one in design.learned.items() if one.count != n]
    if not others:
        return []
    constants = "; ".join(f"{quoted(text)} has {one.constants()}" for text, one in others[:10])
    message = "Some transforms learned from other rows, which changes the coefficients' meaning:"
    return [Notice("frozen_transform", f"{message} {constants}.")]


def _shard(string: str, number: int) -> LinearModel:
    try:
        return ordinary(decode(string), "/merge")
    except Problem as problem:
        raise Problem(problem.code, f"Model {number}: {problem.detail}", problem.status) from None


def _difference(first: Model, second: Model) -> str | None:
    one, other = first.design, second.design
    if _structure(one) != _structure(other):
        return f"their formulas, {quoted(one.terms.text)} and {quoted(other.terms.text)}"
    for name, kind in one.kinds.items():
        if other.kinds.get(name) != kind:
            return f"the kind of {quoted(name)}, {kind} and {other.kinds.get(name)}"
    if one.kinds.keys() != other.kinds.keys():
        return "the columns that they use"
    for name, levels in one.levels.items():
        if other.levels[name] != levels:
            both = f"{listing(levels, 6)} against {listing(other.levels[name], 6)}"
            return f"the levels of {quoted(name)}: {both}"
    for name, constants in one.learned.items():
        if other.learned[name] != constants:
            return f"what {quoted(name)} learned from their rows"
    return None if first.data.weighted == second.data.weighted else "whether they have weights"


def _structure(design: Design) -> object:
    terms = design.terms
    variables = [variable.text for variable in terms.variables]
    return (
        terms.response.text,
        variables,
        terms.terms,
        terms.intercept,
        design.intercept_column is None,
    )
