"""Decides which columns a formula needs from a source, and as what kinds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..errors import unknown_name
from ..formula.terms import Formula, Terms, expand
from ..formula.variables import FACTORS, PI, is_call, names_in, unwrapped
from ..tables.table import ColumnSpec, Kind, Sheet, Source, Table
from .design import Design, Levels, source_column
from .frame import Roles

_ANY, _NUMERIC, _LABELS = ColumnSpec(), ColumnSpec("numeric"), ColumnSpec("category")


class Reading(NamedTuple):
    sheet: Sheet
    terms: Sequence[Terms]
    specs: dict[str, ColumnSpec]


def plan_reading(
    source: Source,
    formulas: Sequence[Formula],
    roles: Roles,
    levels: Mapping[str, Levels],
    with_response: bool = True,
) -> Reading:
    """Without the response, as for simulation, the table need not hold its column."""
    special = [name for name in roles if name is not None]
    mentioned = [name for formula in formulas for name in formula.mentioned]
    drawn = () if with_response else formulas[0].response_names[:1]
    constants = () if formulas[0].response.text == PI else (PI,)
    needed = [name for name in mentioned if name not in constants and name not in drawn] + special
    sheet = source.open(needed, [PI, *drawn, *levels])
    expanded = [expand(formula, _dot(formula, sheet, special)) for formula in formulas]
    specs: dict[str, ColumnSpec] = {}
    for terms in expanded:
        specs |= dict.fromkeys(terms.column_names[len(drawn) :], _ANY)
    if PI in specs and PI not in sheet.names:
        del specs[PI]
    if levels or not all(terms.is_plain for terms in expanded):
        _check_levels(levels, sheet, expanded)
        labelled = specs.keys() - _used_as_values(expanded, levels)
        specs |= {
            name: ColumnSpec("category" if name in labelled else None, levels.get(name, ()))
            for name in specs
        }
    return Reading(sheet, expanded, with_roles(specs, roles))


def replay_reading(source: Source, design: Design, roles: Roles, with_response: bool) -> Reading:
    """For more rows of a design that is already frozen."""
    specs = with_roles(design.specs if with_response else design.input_specs, roles)
    return Reading(source.open(list(specs), design.response_inputs), [design.terms], specs)


def with_roles(specs: dict[str, ColumnSpec], roles: Roles) -> dict[str, ColumnSpec]:
    if not any(roles):
        return specs
    wanted = zip(roles, (_NUMERIC, _NUMERIC, _LABELS), strict=True)
    return specs | {name: spec for name, spec in wanted if name is not None and name not in specs}


def kinds_of(terms: Terms, table: Table) -> dict[str, Kind]:
    columns = table.columns
    return {name: columns[name].kind for name in terms.column_names if name in columns}


def _dot(formula: Formula, sheet: Sheet, special: Sequence[str]) -> tuple[str, ...]:
    if not formula.has_dot:
        return ()
    left_out = {*formula.response_names, *special}
    return tuple(name for name in sheet.names if name not in left_out)


def _used_as_values(expanded: Iterable[Terms], levels: Mapping[str, Levels]) -> set[str]:
    """The columns that are used other than as the labels of a factor."""
    names: set[str] = set()
    for terms in expanded:
        names.update(terms.response_names)
        for variable in terms.variables:
            name = source_column(variable)
            if name is None or not (name in levels or is_call(unwrapped(variable), *FACTORS)):
                names.update(names_in(variable))
    return names


def _check_levels(levels: Mapping[str, Levels], sheet: Sheet, expanded: Iterable[Terms]) -> None:
    known = {*sheet.names, *(variable.text for terms in expanded for variable in terms.variables)}
    for name in levels:
        if name not in known:
            raise unknown_name("column", name, sheet.names)
