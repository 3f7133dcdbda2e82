"""The bases of every request and answer, and their plainest fields."""

import secrets
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ...errors import Notice


class Request(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Answer(BaseModel):
    """A field with a default is sent only when it is set."""

    model_config = ConfigDict(use_attribute_docstrings=True)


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


def chosen_seed(seed: int | None) -> int:
    """Below 2^53, so that JavaScript holds it exactly."""
    return secrets.randbits(53) if seed is None else seed
