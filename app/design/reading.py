"""From a specification and a source to the rows and design that a model is fitted to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..errors import Notice, Problem, quoted, unknown_name
from ..formula.syntax import Name, names_in
from ..formula.terms import Formula, Terms, expand, is_several, responses_of
from ..tables.table import ColumnSpec, Kind, Sheet, Source, Table
from .design import Design, Levels
from .frame import Rows
from .learning import learn
from .matrix import MatrixDesign
from .roles import RoleOptions, Roles, complete_rows
from .variables import PI, compared_with_text, is_factor_call, source_column

T = TypeVar("T")

_ANY, _NUMERIC, _LABELS = ColumnSpec(), ColumnSpec("numeric"), ColumnSpec("category")
_BARE, _VALUE = ColumnSpec(use="bare"), ColumnSpec(use="value")


class Specification(NamedTuple):
    """What to make of a table. The API and the command line both build one."""

    formula: Formula | MatrixDesign | Design
    """Written out, implied by a matrix, or frozen in an earlier model."""
    roles: RoleOptions = RoleOptions()
    levels: Mapping[str, Levels] = {}
    drop_missing: bool = True
    by: tuple[str, ...] | None = None
    """For many fits: the columns that name the groups, which may be none."""


class ReadingPlan(NamedTuple):
    """What is known once a table's names are, before any cell is read."""

    sheet: Sheet
    terms: Sequence[Terms]
    """Of each formula."""
    roles: Roles
    specs: dict[str, ColumnSpec]


class ModelData(NamedTuple):
    """Rows that are ready to fit, and their design."""

    design: Design
    rows: Rows
    roles: Roles
    specification: Specification
    kinds: Mapping[str, Kind]
    """Of every column that was read."""
    notices: list[Notice]


Learning = Callable[[Specification, ReadingPlan, Mapping[str, Kind], Rows], T]
"""Learns what a fit needs from the rows, as `model_data` does."""


def prepare(source: Source, specification: Specification) -> ModelData:
    return prepare_with(model_data, source, specification)


def prepare_with(learning: Learning[T], source: Source, specification: Specification) -> T:
    """Reads the whole table into memory."""
    plan = plan_reading(source, specification)
    table = plan.sheet.read(plan.specs)
    rows = complete_rows(table, plan.roles, specification.drop_missing)
    return learning(specification, plan, kinds_of(table), rows)


def model_data(
    specification: Specification, plan: ReadingPlan, kinds: Mapping[str, Kind], rows: Rows
) -> ModelData:
    formula = specification.formula
    if isinstance(formula, Design):
        return ModelData(formula, rows, plan.roles, specification, kinds, [])
    ones = formula.intercept_column if isinstance(formula, MatrixDesign) else None
    design, notices = learn(plan.terms[0], kinds, specification.levels, rows, ones)
    return ModelData(design, rows, plan.roles, specification, kinds, notices)


def kinds_of(table: Table) -> dict[str, Kind]:
    return {name: column.kind for name, column in table.columns.items()}


def plan_reading(
    source: Source, specification: Specification, with_response: bool = True
) -> ReadingPlan:
    """Without the response, as for simulation, the table need not hold its column."""
    formula, options, levels, _, by = specification
    if isinstance(formula, Formula):
        return plan_formulas(source, [formula], options, levels, with_response, by)
    if isinstance(formula, Design):
        specs = formula.specs if with_response else formula.input_specs
        specs = dict.fromkeys((*formula.terms.group_names, *(by or ())), _LABELS) | specs
        sheet, roles = open_sheet(source, options, list(specs), formula.response_inputs, True, by)
        if options.weights is not None and roles.weights is None:
            detail = f"The rows lack a column for their weights, {quoted(options.weights)}."
            raise Problem("weights_needed", f"{detail} Add it, or send other `weights`.")
    elif by:
        raise Problem("bad_form", "`by` names columns, so it goes with `data` or a file.")
    else:
        names = formula.names + formula.terms.response_names if with_response else formula.names
        specs = dict.fromkeys(names, _NUMERIC)
        sheet, roles = open_sheet(source, options, (), by=by)
    return ReadingPlan(sheet, [formula.terms], roles, with_roles(specs, roles, sheet))


def plan_formulas(
    source: Source,
    formulas: Sequence[Formula],
    options: RoleOptions,
    levels: Mapping[str, Levels],
    with_response: bool = True,
    by: tuple[str, ...] | None = None,
) -> ReadingPlan:
    if by is None and any(is_several(formula.response) for formula in formulas):
        detail = "cbind() makes a fit for each response, so send it to /fit-many."
        raise Problem("bad_formula", f"{detail} Here a formula has one response.")
    if by and len(set(by)) < len(by):
        raise Problem("bad_option", "`by` names a column twice.")
    mentioned = [name for formula in formulas for name in formula.column_names] + list(by or ())
    drawn = () if with_response else formulas[0].response_names[:1]
    responses = [response.text for response in responses_of(formulas[0].response)]
    groups = [name for formula in formulas for name in formula.group_names] + list(by or ())
    constants = () if PI in responses + groups else (PI,)
    needed = [name for name in mentioned if name not in constants and name not in drawn]
    sheet, roles = open_sheet(source, options, needed, [PI, *drawn, *levels], by=by)
    expanded = [expand(formula, _dot(formula, sheet, roles)) for formula in formulas]
    names = [name for terms in expanded for name in terms.column_names[len(drawn) :]]
    present = [name for name in names if name != PI or PI in sheet.names]
    specs = with_roles(_column_specs(present, expanded, levels, sheet), roles, sheet)
    for name in (*groups, *(name for columns in roles.clusters for name in columns)):
        if name not in specs or specs[name] == _LABELS:
            specs[name] = ColumnSpec("category", levels.get(name, ()))
    return ReadingPlan(sheet, expanded, roles, specs)


def open_sheet(
    source: Source,
    options: RoleOptions,
    needed: Sequence[str],
    optional: Sequence[str] = (),
    may_lack_weights: bool = False,
    by: tuple[str, ...] | None = None,
) -> tuple[Sheet, Roles]:
    if not any(options):
        return source.open(needed, optional), Roles(by=by)
    certain, possible = options.column_names()
    if may_lack_weights and options.weights in certain:
        certain.remove(options.weights)
        possible.append(options.weights)
    sheet = source.open([*needed, *certain], [*optional, *possible])
    if may_lack_weights and not options.has_weights(sheet.names):
        options = options._replace(weights=None)
    return sheet, options.resolved(sheet.names)._replace(by=by)


def with_roles(specs: dict[str, ColumnSpec], roles: Roles, sheet: Sheet) -> dict[str, ColumnSpec]:
    if not any(roles):
        return specs
    absent = {PI}.difference(sheet.names)
    return specs | {
        name: spec for name, spec in roles.specs.items() if name not in specs and name not in absent
    }


def _dot(formula: Formula, sheet: Sheet, roles: Roles) -> tuple[str, ...]:
    """The columns that the dot stands for. One inside an expression of weights stays in."""
    if not formula.has_dot:
        return ()
    if roles.weights is not None and roles.weights.children:
        roles = roles._replace(weights=None)
    left_out = {*formula.response_names, *formula.group_names, *roles.specs}
    return tuple(name for name in sheet.names if name not in left_out)


def _column_specs(
    names: Sequence[str], expanded: Sequence[Terms], levels: Mapping[str, Levels], sheet: Sheet
) -> dict[str, ColumnSpec]:
    """How to read each column, from the way that the formulas use it."""
    responses = {name for terms in expanded for name in terms.response_names}
    if not levels and all(terms.is_plain and not terms.response.children for terms in expanded):
        return {name: _ANY if name in responses else _BARE for name in names}
    values, computed, compared = set(responses), set[str](), set[str]()
    for terms in expanded:
        for variable in (*responses_of(terms.response), *terms.variables):
            source, tested = source_column(variable), compared_with_text(variable)
            is_labels = source is not None and is_factor_call(variable)
            compared.update(tested)
            if not (is_labels or source in levels):
                values.update(names_in(variable))
            # Standing in I() or a function says that a column holds numbers or dates.
            if not (is_labels or isinstance(variable, Name)):
                computed.update(set(names_in(variable)).difference(tested))
    _check_levels(levels, sheet, expanded, values - compared)

    def spec(name: str) -> ColumnSpec:
        if name not in values:
            return _LABELS
        if name in computed:
            return _VALUE
        return _ANY if name in responses or name in compared else _BARE

    return {name: spec(name)._replace(levels=levels.get(name, ())) for name in names}


def _check_levels(
    levels: Mapping[str, Levels], sheet: Sheet, expanded: Iterable[Terms], values: set[str]
) -> None:
    variables = [variable for terms in expanded for variable in terms.variables]
    known = {*sheet.names, *(variable.text for variable in variables)}
    factors = {source_column(variable) for variable in variables if is_factor_call(variable)}
    for name in levels:
        if name not in known:
            raise unknown_name("column", name, sheet.names)
        if name in values - factors:
            detail = f"`levels` lists {quoted(name)}, but the formula uses it as a number."
            raise Problem("bad_option", f"{detail} Write factor() around it, or leave it out.")
