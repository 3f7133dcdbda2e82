"""From a source of rows and a description of the design to rows that are ready to fit."""

from collections.abc import Mapping
from typing import NamedTuple

from ..design.design import Design, Levels
from ..design.frame import Roles, Rows, complete_rows
from ..design.learning import learn
from ..design.matrix import MatrixDesign
from ..design.reading import Reading, kinds_of, plan_reading, replay_reading, with_roles
from ..errors import Notice
from ..formula.terms import Formula
from ..tables.table import ColumnSpec, Kind, Source

Predictors = Formula | MatrixDesign | Design
"""Written as a formula, implied by a matrix, or frozen in an earlier model."""

_NUMERIC = ColumnSpec("numeric")


class Specification(NamedTuple):
    given: Predictors
    roles: Roles
    levels: Mapping[str, Levels]
    drop_missing: bool = True


class Training(NamedTuple):
    design: Design
    rows: Rows
    weighted: bool
    notices: list[Notice]
    is_shard: bool = False
    """A shard reuses a frozen design, so it may have fewer rows than columns."""


def plan(source: Source, specification: Specification, with_response: bool = True) -> Reading:
    given, roles, levels, _ = specification
    if isinstance(given, Formula):
        return plan_reading(source, [given], roles, levels, with_response)
    if isinstance(given, Design):
        return replay_reading(source, given, roles, with_response)
    names = given.names + given.terms.response_names if with_response else given.names
    return Reading(
        source.open(()), [given.terms], with_roles(dict.fromkeys(names, _NUMERIC), roles)
    )


def prepare(source: Source, specification: Specification) -> Training:
    sheet, _, specs = reading = plan(source, specification)
    table = sheet.read(specs)
    rows = complete_rows(table, specification.roles, specification.drop_missing)
    return train(specification, reading, kinds_of(reading.terms[0], table), rows)


def train(
    specification: Specification, reading: Reading, kinds: Mapping[str, Kind], rows: Rows
) -> Training:
    given, roles, levels, _ = specification
    weighted = roles.weights is not None
    if isinstance(given, Design):
        return Training(given, rows, weighted, [], is_shard=True)
    ones = given.ones if isinstance(given, MatrixDesign) else None
    design, notices = learn(reading.terms[0], kinds, levels, rows, ones)
    return Training(design, rows, weighted, notices)
