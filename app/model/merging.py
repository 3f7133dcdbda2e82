"""Fits of separate rows, combined into the fit of them all."""

from collections.abc import Iterator, Sequence

from ..budget import claim
from ..design.design import Design
from ..design.frame import Omissions
from ..errors import Notice, Problem, listing, quoted
from ..numerics.covariance import Covariance
from ..numerics.solution import solve
from .codec import decode
from .estimation import Reduction, checked, combine
from .fitting import Fit, FitOptions, report
from .model import Model, require_classical, require_least_squares


def merge_models(strings: Sequence[str], options: FitOptions) -> Fit:
    first = _shard(strings[0], 1)
    design, dropped = first.design, []

    def reductions() -> Iterator[Reduction]:
        for number, string in enumerate(strings, 1):
            claim(work=3 * design.width**3 + 1e5)
            model = _shard(string, number)
            if difference := _difference(first, model):
                detail = (
                    f"Models 1 and {number} differ in {difference}. Fit each shard with `like`."
                )
                raise Problem("different_designs", detail)
            dropped.append(model.n_dropped)
            yield Reduction(model.triangle, model.ranges)

    reduction = combine(reductions(), design.width)
    assert reduction is not None
    triangle, ranges = reduction
    if max(triangle.n, sum(dropped)) >= 2**53:
        raise Problem("over_limit", "The models hold more than 2^53 rows between them.")
    solution = checked(solve(triangle, design.terms.intercept))
    covariance = Covariance("classical", solution.residual_df)
    model = Model(design, triangle, ranges, sum(dropped), first.weighted, solution, covariance)
    notices = []
    if len(set(strings)) < len(strings):
        notices.append(
            Notice("duplicate_model", "A model was given twice, so its rows count twice.")
        )
    return report(model, options, Omissions(model.n_dropped), notices)


def _shard(string: str, number: int) -> Model:
    try:
        model = decode(string)
        require_least_squares(model, "/merge")
        require_classical(model, "/merge")
    except Problem as problem:
        raise Problem(problem.code, f"Model {number}: {problem.detail}", problem.status) from None
    return model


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
    return None if first.weighted == second.weighted else "whether they have weights"


def _structure(design: Design) -> object:
    terms = design.terms
    variables = [variable.text for variable in terms.variables]
    return terms.response.text, variables, terms.terms, terms.intercept, design.ones is None
