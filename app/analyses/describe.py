"""What a model holds: enough to ask it for predictions."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple

from ..design.roles import RoleOptions
from ..design.variables import PI
from ..errors import Notice
from ..formula.syntax import label
from ..models.model import Predictor
from ..tables.json_table import as_json_values
from ..tables.table import ColumnSpec, Kind, Numbers
from .fit import report_stored
from .posterior import summarise_posterior

_MOST_LEVELS = 10_000
"""A grouping with more levels is no use in a form, and would make the answer large."""


@dataclass
class Input:
    """A column that new rows have."""

    name: str
    """The column's name."""
    kind: Kind
    """How it is read."""
    role: Literal["predictor", "group"]
    """A group names a row's absorbed effect, its random effect or its fit among many."""
    low: float | None = None
    """The least fitted value of a number, or of a date as days since 1970."""
    high: float | None = None
    """The greatest."""
    mean: float | None = None
    """The mean of the fitted values."""
    low_date: str | None = None
    """For a date: `low` as ISO text."""
    high_date: str | None = None
    """For a date: `high` as ISO text."""
    levels: list[str] | None = None
    """For categories: their labels in order. Null for a group of over 10,000, or if unknown."""


@dataclass
class ResponseColumn:
    """What the model predicts."""

    label: str
    """The left side of the formula, such as `log(y)`."""
    name: str
    """The column that it is made from, such as `y`."""
    kind: Kind
    """How that column is read."""


@dataclass
class WeightColumns:
    """The weights that a prediction interval needs."""

    expression: str | None
    """The column or expression that the model remembers. Null if they came as a list."""
    columns: list[str]
    """The columns that it uses, besides the `inputs`."""


class Description(NamedTuple):
    fields: dict[str, Any]
    """The answer's fields by name, without those that this model does not have."""
    notices: list[Notice]


def describe(model: Predictor, level: float) -> Description:
    design, name = model.design, model.design.response_inputs[0]
    fields: dict[str, Any] = {
        "kind": model.kind,
        "formula": design.terms.text,
        "response": ResponseColumn(label(design.terms.response), name, design.kinds[name]),
        "responses": model.responses,
        "inputs": [_input(model, name, spec) for name, spec in model.input_specs.items()],
        "weights": _weights(model),
    }
    # The results are those of the report that made the model. Many fits have no single one.
    single = model.single_fit
    if single is None:
        return Description(fields, [])
    if single.is_bayesian:
        posterior = summarise_posterior(single, (), level)
        fields["coefficients"] = posterior.coefficients
        if posterior.random:
            fields["random"] = posterior.random
        return Description(fields, posterior.notices)
    fit = report_stored(single, level)
    fields |= {"coefficients": fit.coefficients, "summary": fit.summary}
    return Description(fields | single.description() | fit.extras, fit.notices)


def _input(model: Predictor, name: str, spec: ColumnSpec) -> Input:
    design, fitted = model.design, model.data.inputs
    described = Input(
        name=name,
        kind=spec.kind or "category",
        role="predictor" if name in design.inputs else "group",
        levels=list(spec.levels) or None,
    )
    if described.role == "group":
        for column in chain.from_iterable(grouping.columns for grouping in model.groupings):
            if column.name == name:
                is_listed = len(column.levels) <= _MOST_LEVELS
                described.levels = list(column.levels) if is_listed else None
    if name in design.ranged_inputs:
        index = design.ranged_inputs.index(name)
        ends = fitted.ranges[:, index]
        described.low, described.high = ends.tolist()
        described.mean = None if fitted.means is None else fitted.means.item(index)
        if spec.kind == "date":
            dates = Numbers(ends, complete=True, kind="date")
            described.low_date, described.high_date = as_json_values(dates)
    return described


def _weights(model: Predictor) -> WeightColumns | None:
    if not model.data.weighted:
        return None
    certain, possible = RoleOptions(model.data.weights).column_names()
    # The first possible name is the expression's whole text, in case a column is called that.
    names = dict.fromkeys(certain + [name for name in possible[1:] if name != PI])
    columns = [name for name in names if name not in model.input_specs]
    return WeightColumns(model.data.weights, columns)
