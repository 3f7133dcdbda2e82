"""Settings, from LEASTWISE_* variables."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

PREFIX = "LEASTWISE_"

Origin = Annotated[str, StringConstraints(pattern=r"^(\*|https?://[^/\s]+)$")]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, allow_inf_nan=False)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: PositiveInt = 1
    threads: PositiveInt = min(os.cpu_count() or 1, 4)

    max_body_bytes: PositiveInt = 512 * 2**20
    max_cells: PositiveInt = 200_000_000
    max_columns: PositiveInt = 2_000
    max_generated_values: PositiveInt = 50_000_000
    max_formula_length: PositiveInt = 20_000
    max_formula_depth: int = Field(50, ge=1, le=100)
    max_work: PositiveFloat = 1e12

    memory_budget_bytes: PositiveInt = 2 * 2**30
    queue_length: int = Field(16, ge=0)
    queue_seconds: PositiveFloat = 10
    stall_seconds: PositiveFloat = 15
    deadline_seconds: PositiveFloat = 300

    api_key: SecretStr | None = Field(None, min_length=1)
    cors_origins: Annotated[list[Origin], NoDecode] = []
    access_log: bool = False
    slow_seconds: PositiveFloat = 5

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value


@cache
def settings() -> Settings:
    """The settings of this process. A wrong or misspelt one ends it with a message."""
    faults = list(_misspellings())
    try:
        found = Settings()
    except ValidationError as error:
        faults += [f"{variable(str(fault['loc'][0]))}: {fault['msg']}" for fault in error.errors()]
    if faults:
        raise SystemExit("Leastwise cannot start. " + "; ".join(faults))
    return found


def variable(setting: str) -> str:
    return PREFIX + setting.upper()


def _misspellings() -> Iterator[str]:
    """A slip such as LEASTWISE_APIKEY would otherwise leave the service open in silence."""
    for name in os.environ:
        setting = name.removeprefix(PREFIX).lower()
        if name.startswith(PREFIX) and setting not in Settings.model_fields:
            for meant in get_close_matches(setting, Settings.model_fields, 1, 0.8):
                yield f"{name} is not a setting. Did you mean {variable(meant)}?"
