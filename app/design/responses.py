"""One design for several responses and groups, learned once from all the rows."""

from collections.abc import Mapping, Sequence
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
from .design import Design, assemble
from .frame import ModelFrame, Omissions, Rows
from .learning import learn_transforms
from .reading import ModelData, ReadingPlan, Specification, model_data
from .subsets import Subset, has_values, subset


class ManyData(NamedTuple):
    common: ModelData
    """Its rows have every predictor, and at least one response."""
    designs: Sequence[Design]
    """One for each response."""
    keyed: Rows
    """Every row that names its group, so that a group with no complete row is known too."""


def many_data(
    specification: Specification, plan: ReadingPlan, kinds: Mapping[str, Kind], keyed: Rows
) -> ManyData:
    terms = plan.terms[0]
    responses = responses_of(terms.response)
    enforce_limit("max_columns", len(responses), "Responses")
    own = [[name for name in names_in(response) if name in kinds] for response in responses]
    shared = kinds.keys() - terms.response_names
    shared |= {*terms.predictor_names, *terms.group_names, *plan.roles.specs}
    is_usable = partial(_is_usable, shared & kinds.keys(), own)
    rows = subset(keyed, is_usable, _omissions(keyed, list(kinds), is_usable))
    if len(responses) == 1 and responses[0] is terms.response:
        common = model_data(specification, plan, kinds, rows)
        return ManyData(common, [common.design], keyed)
    # The predictors are learned beside a response that has nothing to learn.
    plain = replace(terms, response=column(own[0][0]))
    common = model_data(specification, plan._replace(terms=[plain]), kinds, rows)
    designs = [
        _with_response(common, response, Subset(rows, partial(has_values, names), rows.omissions))
        for response, names in zip(responses, own, strict=True)
    ]
    return ManyData(common._replace(design=designs[0]), designs, keyed)


def _is_usable(shared: set[str], responses: list[list[str]], frame: ModelFrame) -> Mask:
    has_response = np.zeros(frame.n, bool)
    for names in responses:
        has_response |= has_values(names, frame)
    return has_response & has_values(shared, frame)


def _omissions(keyed: Rows, names: list[str], is_usable: partial[Mask]) -> Omissions:
    """A row counts as dropped if any fit has to leave it out."""

    def step(frame: ModelFrame) -> tuple[int, list[str], bool]:
        lacking = [name for name in names if not frame.columns[name].complete]
        lacking = [name for name in lacking if frame.columns[name].missing().any()]
        if not lacking:
            return 0, [], True
        dropped = ~has_values(lacking, frame)
        counts = dropped if frame.frequencies is None else frame.frequencies[dropped]
        return int(np.nan_to_num(counts, nan=1).sum()), lacking, bool(is_usable(frame).any())

    parts = list(keyed.map(step, 1))
    before = keyed.omissions
    lacking = {*before.columns, *(name for _, found, _ in parts for name in found)}
    omissions = before._replace(
        n_dropped=before.n_dropped + sum(count for count, _, _ in parts),
        columns=tuple(name for name in names if name in lacking),
    )
    if not any(has_rows for _, _, has_rows in parts):
        raise omissions.no_rows()
    return omissions


def _with_response(common: ModelData, response: Node, rows: Rows) -> Design:
    design = common.design
    terms = replace(design.terms, response=response)
    if any(terms.variables[term[0]].text == response.text for term in terms.terms if not term[1:]):
        detail = f"The response {quoted(response.text)} cannot be a predictor too."
        raise Problem("bad_formula", detail)
    kinds = {name: common.kinds[name] for name in terms.column_names if name in common.kinds}
    learned = learn_transforms([response], rows, design.learned)
    pairs = tuple(kinds.items()), tuple(design.levels.items()), tuple(learned.items())
    return assemble(terms, *pairs, None)
