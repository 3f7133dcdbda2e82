"""One design for several responses and groups, learned once from all the rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Mask
from ..errors import Problem, quoted
from ..formula.syntax import Node, column, names_in
from ..formula.terms import responses_of
from ..limits import enforce_limit
from ..tables.table import Kind
from .design import Design, learn_transforms
from .frame import ModelFrame, Omissions, Rows, Subset, has_values, subset
from .reading import ModelData, ReadingPlan, Specification, model_data
from .transforms import Learned
from .variables import check_dates


class ManyData(NamedTuple):
    """The rows and designs of many fits."""

    common: ModelData
    """The design of the first response, and the rows that have every predictor and a response."""
    designs: Sequence[Design]
    """One for each response."""
    keyed: Rows
    """Every row that names its group, so that a group with no complete row is known too."""


def many_data(
    specification: Specification, plan: ReadingPlan, kinds: Mapping[str, Kind], keyed: Rows
) -> ManyData:
    terms = plan.terms[0]
    responses = responses_of(terms.response)
    enforce_limit("max_fits", len(responses), "Responses")
    response_inputs = [
        [name for name in names_in(response) if name in kinds] for response in responses
    ]
    # Every fit needs each column that is not only part of a response.
    shared_inputs = kinds.keys() - terms.response_names
    shared_inputs |= kinds.keys() & {*terms.predictor_names, *terms.group_names, *plan.roles.specs}
    is_usable = partial(_is_usable, shared_inputs, response_inputs)
    rows = subset(keyed, is_usable, _omissions(keyed, list(kinds), is_usable))
    if responses[0] is terms.response:  # there is no cbind()
        common = model_data(specification, plan, kinds, rows)
        return ManyData(common, [common.design], keyed)

    # The predictors are learned once, beside a bare column that stands in for the responses.
    stand_in = replace(terms, response=column(response_inputs[0][0]))
    common = model_data(specification, plan._replace(terms=[stand_in]), kinds, rows)
    designs = []
    for response, inputs in zip(responses, response_inputs, strict=True):
        rows_with_response = Subset(rows, partial(has_values, inputs), rows.omissions)
        learned = learn_transforms([response], rows_with_response, common.design.learned)
        response_kinds = {name: kinds[name] for name in inputs}
        designs.append(with_response(common.design, response, response_kinds, learned))
    return ManyData(common._replace(design=designs[0]), designs, keyed)


def with_response(
    design: Design, response: Node, kinds: Mapping[str, Kind], learned: Learned
) -> Design:
    """The same design columns for another response, given its columns' kinds and transforms."""
    terms = design.terms
    main_effects = [terms.variables[term[0]].text for term in terms.terms if len(term) == 1]
    if response.text in main_effects:
        detail = f"The response {quoted(response.text)} cannot be a predictor too."
        raise Problem("bad_formula", detail)
    all_kinds = {**kinds, **{name: design.kinds[name] for name in design.inputs}}
    check_dates(response, all_kinds)
    return replace(
        design,
        terms=replace(terms, response=response),
        kinds=all_kinds,
        learned={**design.learned, **learned},
    )


def _is_usable(
    shared_inputs: Collection[str], response_inputs: list[list[str]], frame: ModelFrame
) -> Mask:
    """Whether each row has all the shared inputs, and all those of at least one response."""
    has_response = np.zeros(frame.n, bool)
    for inputs in response_inputs:
        has_response |= has_values(inputs, frame)
    return has_response & has_values(shared_inputs, frame)


class _Gaps(NamedTuple):
    """The missing values in one block."""

    n_dropped: int
    columns: list[str]
    has_usable_row: bool


def _omissions(keyed: Rows, names: list[str], is_usable: Callable[[ModelFrame], Mask]) -> Omissions:
    """What is left out of the fits. A row counts as dropped if any fit has to leave it out."""

    def step(frame: ModelFrame) -> _Gaps:
        incomplete = [name for name in names if not frame.columns[name].complete]
        lacking = [name for name in incomplete if frame.columns[name].missing().any()]
        if not lacking:
            return _Gaps(n_dropped=0, columns=[], has_usable_row=True)
        is_dropped = ~has_values(lacking, frame)
        counts = is_dropped if frame.frequencies is None else frame.frequencies[is_dropped]
        n_dropped = int(np.nan_to_num(counts, nan=1).sum())
        return _Gaps(n_dropped, lacking, has_usable_row=bool(is_usable(frame).any()))

    blocks = list(keyed.map(step, 1))
    lacking = set(keyed.omissions.columns).union(*(gaps.columns for gaps in blocks))
    omissions = keyed.omissions._replace(
        n_dropped=keyed.omissions.n_dropped + sum(gaps.n_dropped for gaps in blocks),
        columns=tuple(name for name in names if name in lacking),
    )
    if not any(gaps.has_usable_row for gaps in blocks):
        raise omissions.no_rows()
    return omissions
