"""The bases of every request and answer, and the fields that several of them have."""

import reprlib
from textwrap import indent
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ...errors import Notice, Problem

_ABRIDGED = reprlib.Repr()
_ABRIDGED.maxlist = _ABRIDGED.maxdict = 30
_ABRIDGED.maxstring, _ABRIDGED.maxother = 100, 100_000


class Request(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def refuse_fields(self, names: tuple[str, ...], reason: str) -> None:
        """A field at its default counts as absent, since generated clients send every default."""
        if (given := self.model_fields_set).isdisjoint(names):
            return
        for name in names:
            if name in given and getattr(self, name) is not type(self).model_fields[name].default:
                raise Problem("bad_form", f"`{name}` {reason}.", fields=[(f"/{name}", reason)])


class Answer(BaseModel):
    """A field with a default is sent only when it is set."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    def __repr__(self) -> str:
        """A field to a line, with long lists and model strings cut short for a prompt."""
        sent = (
            f"\n{name}={_ABRIDGED.repr(value)},"
            for name, value in self
            if name in self.model_fields_set
        )
        return f"{type(self).__name__}({indent(''.join(sent), '    ')}\n)"

    def __str__(self) -> str:
        return repr(self)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = BeforeValidator(_whole)
"""JSON does not tell 4 from 4.0."""

Level = Annotated[
    float,
    Field(gt=0, lt=1, description="The level of every interval, and 1 less that of every test."),
]

ModelString = Annotated[
    str, Field(description="The `model` string of an earlier answer, exactly as it came.")
]

Seed = Annotated[
    Annotated[int, Field(ge=0, lt=2**63), Whole] | None,
    Field(
        description="One seed gives one result. Without it, the service chooses one and says which."
    ),
]

UsedSeed = Annotated[int, Field(description="The seed that gives this result again.")]

Warnings = Annotated[
    list[Notice],
    Field(description="Such things as why a value is null. Empty for clean data."),
]

NumberPerTerm = Annotated[list[float], Field(fail_fast=True)] | dict[str, float]

Width = Annotated[
    int,
    Field(ge=300, le=1_000),
    Whole,
    Field(description="For a picture: its width in points. A PNG has two pixels to the point."),
]

ShownPredictor = Annotated[
    str | None,
    Field(
        description="For a picture: the column along its x axis. The first numeric predictor"
        " unless given."
    ),
]

ShownGroup = Annotated[
    str | None,
    Field(
        description="For a picture: the categorical column to colour by. The first that fits"
        " unless given."
    ),
]

ShownTerms = Annotated[
    Annotated[list[str], Field(fail_fast=True)] | None,
    Field(
        description="For a picture that goes term by term: the names of the coefficients to show."
    ),
]
