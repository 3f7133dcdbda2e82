"""From a specification and a source to the rows and design that a model is fitted to.

There are three stages. A plan says which columns to read, and as what. The table is read, and its
incomplete rows are dropped. Then the design is learned from the rows that are left.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats, Mask
from ..errors import Notice, Problem, counted, listing, quoted, unknown_name
from ..formula.syntax import Name, names_in
from ..formula.terms import Formula, Terms, expand, is_cbind, plain_terms, responses_of
from ..limits import enforce_limit
from ..tables.table import ColumnSpec, Kind, Sheet, Source, Table
from .design import Design, Levels, ReferenceOnly, first_repeat, learn
from .frame import Rows
from .instruments import check_instrument_count, refuse_instruments, refuse_repeated_term
from .roles import AS_LABELS, AS_NUMBERS, RoleOptions, Roles, complete_rows
from .variables import PI, compared_with_text, is_factor_call, source_column

T = TypeVar("T")

_AS_ANY_KIND = ColumnSpec()
_AS_BARE_PREDICTOR = ColumnSpec(use="bare")
_AS_RESPONSE = ColumnSpec(use="response")
_AS_OPERAND = ColumnSpec(use="value")


class MatrixDesign(NamedTuple):
    """The formula that the matrix form implies, in which each column of X is one term."""

    terms: Terms
    names: tuple[str, ...]
    """The name of each column of X."""
    intercept_column: str | None
    """The name of the first column, if that is all ones and so stands for the intercept."""


class Specification(NamedTuple):
    """What to make of a table. The API and the command line both build one."""

    formula: Formula | MatrixDesign | Design
    """A formula that was written, or implied by a matrix, or the design of an earlier model."""
    roles: RoleOptions = RoleOptions()
    levels: Mapping[str, Levels] = {}
    drop_missing: bool = True
    by: tuple[str, ...] | None = None
    """For many fits, the columns that name the groups, which may be none. None for one fit."""


class ReadingPlan(NamedTuple):
    """What is known once a table's names are, before any cell is read."""

    sheet: Sheet
    terms: Sequence[Terms]
    """The terms of each formula. There are several only when models are compared."""
    roles: Roles
    specs: dict[str, ColumnSpec]
    """The columns to read, and how."""


class ModelData(NamedTuple):
    """Rows that are ready to fit, and their design."""

    design: Design
    rows: Rows
    roles: Roles
    specification: Specification
    kinds: Mapping[str, Kind]
    """The kind of every column that was read."""
    notices: list[Notice]
    first_stage: Design | None = None
    """With instruments: the design of the exogenous terms and then the instruments."""


Learning = Callable[[Specification, ReadingPlan, Mapping[str, Kind], Rows], T]
"""A function that learns what a fit needs from the rows, as `model_data` does."""


def prepare(source: Source, specification: Specification) -> ModelData:
    return prepare_with(model_data, source, specification)


def prepare_with(learning: Learning[T], source: Source, specification: Specification) -> T:
    """Reads the whole table into memory, and learns from its rows."""
    plan = plan_reading(source, specification)
    table = plan.sheet.read(plan.specs)
    rows = complete_rows(table, plan.roles, drop=specification.drop_missing)
    return learning(specification, plan, kinds_of(table), rows)


def model_data(
    specification: Specification, plan: ReadingPlan, kinds: Mapping[str, Kind], rows: Rows
) -> ModelData:
    formula, terms, levels = specification.formula, plan.terms[0], specification.levels
    if isinstance(formula, Design):
        refuse_instruments(terms, "`like`", "Fit all the rows at once, from files if need be.")
        design, notices = formula, list[Notice]()
    else:
        refuse_repeated_term(terms, kinds)
        intercept_column = formula.intercept_column if isinstance(formula, MatrixDesign) else None
        design, notices = learn(terms, kinds, levels, rows, intercept_column)
    first_stage = None
    if terms.first_stage is not None:
        stage_terms = replace(terms.first_stage, response=terms.response)
        first_stage, stage_notices = learn(stage_terms, kinds, levels, rows)
        notices += [notice for notice in stage_notices if notice not in notices]
        check_instrument_count(design, first_stage)
    return ModelData(
        design=design,
        rows=rows,
        roles=plan.roles,
        specification=specification,
        kinds=kinds,
        notices=notices,
        first_stage=first_stage,
    )


def kinds_of(table: Table) -> dict[str, Kind]:
    return {name: column.kind for name, column in table.columns.items()}


def plan_reading(
    source: Source, specification: Specification, with_response: bool = True
) -> ReadingPlan:
    """Opens the source. Unless `with_response`, it need not have the column that is simulated."""
    formula, options, by = specification.formula, specification.roles, specification.by
    if isinstance(formula, Formula):
        levels = specification.levels
        return plan_formulas(source, [formula], options, levels, with_response=with_response, by=by)
    if isinstance(formula, Design):
        specs = dict.fromkeys((*formula.terms.group_names, *(by or ())), AS_LABELS)
        specs |= formula.specs if with_response else formula.input_specs
        sheet, roles = open_sheet(
            source, options, list(specs), formula.response_inputs, may_lack_weights=True, by=by
        )
        if options.weights is not None and roles.weights is None:
            detail = f"The rows lack a column for their weights, {quoted(options.weights)}."
            raise Problem("weights_needed", f"{detail} Add it, or send other `weights`.")
    elif by:
        raise Problem("bad_form", "`by` names columns, so it goes with `data` or a file.")
    else:
        names = formula.names + formula.terms.response_names if with_response else formula.names
        specs = dict.fromkeys(names, AS_NUMBERS)
        sheet, roles = open_sheet(source, options, (), by=by)
    roles = roles.for_terms([formula.terms])
    specs = with_roles(specs, roles, sheet)
    return ReadingPlan(sheet=sheet, terms=[formula.terms], roles=roles, specs=specs)


def plan_formulas(
    source: Source,
    formulas: Sequence[Formula],
    options: RoleOptions,
    levels: Mapping[str, Levels],
    with_response: bool = True,
    by: tuple[str, ...] | None = None,
) -> ReadingPlan:
    """One plan for all the formulas, so that they are fitted to the same rows."""
    if by is None and any(is_cbind(formula.response) for formula in formulas):
        detail = "cbind() makes a fit for each response, so send it to /fit-many."
        raise Problem("bad_formula", f"{detail} Here a formula has one response.")
    if by and len(set(by)) < len(by):
        raise Problem("bad_option", "`by` names a column twice.")
    mentioned = [name for formula in formulas for name in formula.column_names] + list(by or ())
    groupings = [name for formula in formulas for name in formula.group_names] + list(by or ())
    responses = [response.text for response in responses_of(formulas[0].response)]
    simulated = () if with_response else formulas[0].response_names[:1]
    # As a response or a grouping, pi cannot be the constant.
    not_needed = simulated if PI in responses + groupings else (PI, *simulated)
    needed = [name for name in mentioned if name not in not_needed]
    sheet, roles = open_sheet(source, options, needed, [PI, *simulated, *levels], by=by)

    expanded = [expand(formula, _dot_columns(formula, sheet, roles)) for formula in formulas]
    stages = expanded + [terms.first_stage for terms in expanded if terms.first_stage]
    roles = roles.for_terms(stages)
    used = [name for terms in stages for name in terms.column_names[len(simulated) :]]
    present = [name for name in used if name != PI or PI in sheet.names]
    specs = with_roles(_column_specs(present, stages, levels, sheet), roles, sheet)
    groupings += [name for names in roles.clusters for name in names]
    for name in groupings:
        if name not in specs or specs[name] == AS_LABELS:
            specs[name] = ColumnSpec("category", levels.get(name, ()))
    return ReadingPlan(sheet=sheet, terms=expanded, roles=roles, specs=specs)


def open_sheet(
    source: Source,
    options: RoleOptions,
    needed: Sequence[str],
    optional: Sequence[str] = (),
    may_lack_weights: bool = False,
    by: tuple[str, ...] | None = None,
) -> tuple[Sheet, Roles]:
    """Opens the source for these columns and those of the roles, and resolves the roles.

    If it `may_lack_weights` and does, the roles come back without weights.
    """
    if not any(options):
        return source.open(needed, optional), Roles(by=by)
    needed_by_roles, optional_for_roles = options.column_names()
    if may_lack_weights and options.weights in needed_by_roles:
        needed_by_roles.remove(options.weights)
        optional_for_roles.append(options.weights)
    sheet = source.open([*needed, *needed_by_roles], [*optional, *optional_for_roles])
    if may_lack_weights and not options.has_weights(sheet.names):
        options = options._replace(weights=None)
    return sheet, options.resolved(sheet.names)._replace(by=by)


def with_roles(specs: dict[str, ColumnSpec], roles: Roles, sheet: Sheet) -> dict[str, ColumnSpec]:
    """The specs, followed by those of the columns that only the roles use."""
    if not any(roles):
        return specs
    extra = {name: spec for name, spec in roles.specs.items() if name not in specs}
    if PI not in sheet.names:
        extra.pop(PI, None)
    return specs | extra


def _dot_columns(formula: Formula, sheet: Sheet, roles: Roles) -> tuple[str, ...]:
    """The columns that the dot stands for. One that is only in an expression of weights is one."""
    if not formula.has_dot:
        return ()
    if not isinstance(roles.weights, Name):
        roles = roles._replace(weights=None)
    left_out = {*formula.claimed_names, *roles.specs}
    return tuple(name for name in sheet.names if name not in left_out)


def _column_specs(
    names: Sequence[str], expanded: Sequence[Terms], levels: Mapping[str, Levels], sheet: Sheet
) -> dict[str, ColumnSpec]:
    """How to read each column, from the way that the formulas use it."""
    responses = {name for terms in expanded for name in terms.response_names}
    is_plain = all(terms.is_plain and isinstance(terms.response, Name) for terms in expanded)
    if is_plain and not levels:
        return {name: _AS_RESPONSE if name in responses else _AS_BARE_PREDICTOR for name in names}
    not_only_labels = set(responses)  # the columns with a use besides factor() and `levels`
    operands = set[str]()  # the columns in I() or a function, which must be numbers or dates
    compared = set[str]()  # the columns that are tested for equality with text
    for terms in expanded:
        for variable in (*responses_of(terms.response), *terms.variables):
            source, tested = source_column(variable), compared_with_text(variable)
            compared.update(tested)
            if source is not None and is_factor_call(variable):
                continue
            if source not in levels:
                not_only_labels.update(names_in(variable))
            if not isinstance(variable, Name):
                operands.update(set(names_in(variable)).difference(tested))
    _check_stated_levels(levels, sheet, expanded, used_as_numbers=not_only_labels - compared)

    def spec(name: str) -> ColumnSpec:
        if name not in not_only_labels:
            return AS_LABELS
        if name in operands:
            return _AS_OPERAND
        if name in compared:
            return _AS_ANY_KIND
        return _AS_RESPONSE if name in responses else _AS_BARE_PREDICTOR

    return {name: spec(name)._replace(levels=levels.get(name, ())) for name in names}


def _check_stated_levels(
    levels: Mapping[str, Levels], sheet: Sheet, expanded: Iterable[Terms], used_as_numbers: set[str]
) -> None:
    variables = [variable for terms in expanded for variable in terms.variables]
    valid_names = {*sheet.names, *(variable.text for variable in variables)}
    factors = {source_column(variable) for variable in variables if is_factor_call(variable)}
    for name in levels:
        if name not in valid_names:
            raise unknown_name("column", name, sheet.names)
        if name in used_as_numbers and name not in factors:
            option = "reference" if isinstance(levels[name], ReferenceOnly) else "levels"
            detail = f"`{option}` lists {quoted(name)}, but the formula uses it as a number."
            raise Problem("bad_option", f"{detail} Write factor() around it, or leave it out.")


def matrix_design(matrix: Floats, names: Sequence[str] | None, intercept: bool) -> MatrixDesign:
    """The terms of a matrix X. Its columns are x1, x2 and so on, unless they have `names`."""
    n_columns = matrix.shape[1]
    enforce_limit("max_columns", n_columns, "Columns in X")
    names = _numbered_names(n_columns) if names is None else tuple(names)
    if len(names) != n_columns:
        detail = f"`names` has {counted(len(names), 'name')}, but X has"
        raise Problem("lengths_differ", f"{detail} {counted(n_columns, 'column')}.")
    if len(set(names)) < n_columns:
        raise Problem("duplicate_name", f"`names` holds {quoted(first_repeat(names))} twice.")
    response = "y"
    while response in names:
        response += "_"
    if _starts_with_ones(matrix):
        return MatrixDesign(plain_terms(response, names[1:], True), names, names[0])
    return MatrixDesign(plain_terms(response, names, intercept), names, intercept_column=None)


def matrix_names(matrix: Floats, design: Design) -> tuple[str, ...]:
    """What the columns of a matrix of new rows stand for. One that does not suit is refused."""
    names = design.matrix_names
    if matrix.shape[1] != len(names):
        detail = f"X has {counted(matrix.shape[1], 'column')}, but the model takes {len(names)}:"
        raise Problem("wrong_width", f"{detail} {listing(names)}. One row is written [[1, 2]].")
    if design.intercept_column is not None and _differs_from_one(matrix[:, 0]).any():
        row = _differs_from_one(matrix[:, 0]).argmax() + 1
        detail = f"The first column of X is the intercept, but is not 1 on row {row}."
        raise Problem("bad_intercept", detail)
    return names


@lru_cache(maxsize=16)
def _numbered_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(1, count + 1))


def _starts_with_ones(matrix: Floats) -> bool:
    if abs(matrix.item(0) - 1) > 0:  # the first cell settles it for most matrices
        return False
    return not _differs_from_one(matrix[:, 0]).any() and bool((matrix[:, 0] == 1).any())


def _differs_from_one(values: Floats) -> Mask:
    """Whether each value is other than 1. Unlike `!=`, this is false for a missing value."""
    return np.asarray(np.abs(values - 1) > 0)
