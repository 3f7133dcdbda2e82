"""The base of the options that a question takes, and the options that several questions share.

Each option is declared once, beside the code that reads it. A request to the API inherits the
options, so their docstrings and bounds are also the API's reference and its validation.
"""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ..errors import Problem

LARGEST_COUNT = 2**53
"""Above this, a float no longer holds every whole number."""


class Options(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def refuse_fields(self, names: tuple[str, ...], reason: str) -> None:
        """Refuses the first of these fields that was given. `reason` follows the field's name.

        A field at its default counts as absent, since generated clients send every default.
        """
        given = self.model_fields_set
        if given.isdisjoint(names):
            return
        for name in names:
            if name in given and getattr(self, name) is not type(self).model_fields[name].default:
                raise Problem("bad_form", f"`{name}` {reason}.", fields=[(f"/{name}", reason)])


def _as_int_if_whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = BeforeValidator(_as_int_if_whole)
"""Lets an integer field take 4.0, which JSON does not tell from 4."""

Count = Annotated[int, Field(ge=0, le=LARGEST_COUNT), Whole]
PositiveCount = Annotated[int, Field(ge=1, le=LARGEST_COUNT), Whole]

Level = Annotated[
    float,
    Field(gt=0, lt=1, description="The level of every interval, and 1 less that of every test."),
]
Seed = Annotated[
    Annotated[int, Field(ge=0, lt=2**63), Whole] | None,
    Field(
        description="One seed gives one result. Without it, the service chooses one and says which."
    ),
]
NumberPerTerm = Annotated[list[float], Field(fail_fast=True)] | dict[str, float]
"""A number for each design column: a list in design order, or an object by name."""
