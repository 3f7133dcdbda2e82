"""From a source of rows and a description of the design to rows that are ready to fit."""

from collections.abc import Mapping
from typing import NamedTuple

from app.design.blueprint import Blueprint, Levels
from app.design.learning import learn
from app.design.matrix import MatrixDesign
from app.design.reading import Reading, kinds_of, plan_reading, replay_reading, with_roles
from app.design.sample import Roles, Rows, complete_rows
from app.errors import Notice
from app.formula.terms import Formula
from app.tables.table import Kind, Source, Wish

Design = Formula | MatrixDesign | Blueprint
"""Written as a formula, implied by a matrix, or frozen in an earlier model."""

_NUMERIC = Wish("numeric")


class Specification(NamedTuple):
    design: Design
    roles: Roles
    levels: Mapping[str, Levels]
    drop_missing: bool = True


class Training(NamedTuple):
    blueprint: Blueprint
    rows: Rows
    weighted: bool
    notices: list[Notice]
    is_shard: bool = False
    """A shard reuses a frozen design, so it may have fewer rows than columns."""


def plan(source: Source, specification: Specification, with_response: bool = True) -> Reading:
    design, roles, levels, _ = specification
    if isinstance(design, Formula):
        return plan_reading(source, [design], roles, levels, with_response)
    if isinstance(design, Blueprint):
        return replay_reading(source, design, roles, with_response)
    names = design.names + design.terms.response_names if with_response else design.names
    return Reading(
        source.open(()), [design.terms], with_roles(dict.fromkeys(names, _NUMERIC), roles)
    )


def prepare(source: Source, specification: Specification) -> Training:
    sheet, _, wishes = reading = plan(source, specification)
    table = sheet.read(wishes)
    rows = complete_rows(table, specification.roles, specification.drop_missing)
    return train(specification, reading, kinds_of(reading.terms[0], table), rows)


def train(
    specification: Specification, reading: Reading, kinds: Mapping[str, Kind], rows: Rows
) -> Training:
    design, roles, levels, _ = specification
    weighted = roles.weights is not None
    if isinstance(design, Blueprint):
        return Training(design, rows, weighted, [], is_shard=True)
    ones = design.ones if isinstance(design, MatrixDesign) else None
    blueprint, notices = learn(reading.terms[0], kinds, levels, rows, ones)
    return Training(blueprint, rows, weighted, notices)
