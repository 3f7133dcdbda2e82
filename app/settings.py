"""Settings, from LEASTWISE_* variables."""

import math
import os
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import psutil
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

# numpy and scipy each bring a BLAS, and their thread pools fight: a 0.3 ms fit can take 47 ms.
# Blocks and requests run in parallel instead.
ONE_BLAS_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

_CGROUP = Path("/sys/fs/cgroup")
_IDLE_BYTES = 500 * 2**20  # a server process and its workers, with no request


def use_one_blas_thread() -> None:
    """For a program of ours, not a library's caller. It must come before numpy is imported."""
    for name, value in ONE_BLAS_THREAD.items():
        os.environ.setdefault(name, value)


def _cgroup(*files: str) -> list[int]:
    """The numbers in those of a Linux container's files that exist. "max" and -1 set no limit."""
    paths = (_CGROUP / file for file in files)
    words = [word for path in paths if path.exists() for word in path.read_text().split()]
    return [int(word) for word in words if word.isdigit()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _cgroup("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores or 1, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores or 1


def _default_budget(chosen: dict[str, Any]) -> int:
    memory = min(
        [psutil.virtual_memory().total, *_cgroup("memory.max", "memory/memory.limit_in_bytes")]
    )
    share = int(0.9 * memory / chosen.get("workers", 1)) - _IDLE_BYTES
    return max(min(share, 4 * 2**30), 64 * 2**20)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, allow_inf_nan=False)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: PositiveInt = 1
    threads: PositiveInt = Field(default_factory=lambda: min(usable_cores(), 4))

    max_body_bytes: PositiveInt = 512 * 2**20
    max_cells: PositiveInt = 200_000_000
    max_columns: PositiveInt = 2_000
    max_levels: PositiveInt = 10_000_000
    max_fits: PositiveInt = 2_000_000
    max_crossed_effects: PositiveInt = 4_000
    max_generated_values: PositiveInt = 50_000_000
    max_formula_length: PositiveInt = 20_000
    max_formula_depth: int = Field(50, ge=1, le=100)
    max_formula_work: PositiveFloat = 1e11
    max_work: PositiveFloat = 1e12

    memory_budget_bytes: PositiveInt = Field(default_factory=_default_budget)
    queue_length: int = Field(16, ge=0)
    queue_seconds: PositiveFloat = 10
    stall_seconds: PositiveFloat = 15
    deadline_seconds: PositiveFloat = 300

    api_key: SecretStr | None = Field(None, min_length=1)
    cors_origins: Annotated[list[Origin], NoDecode] = []
    access_log: bool = False
    slow_seconds: PositiveFloat = 5

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: Any) -> Any:
        """Kubernetes sets LEASTWISE_PORT=tcp://... beside a Service that is named leastwise."""
        return cls.model_fields["port"].default if str(value).startswith("tcp://") else value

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
        faults += [
            f"{variable(str(fault['loc'][0]))}: {fault['msg']}"
            for fault in error.errors()
            if fault["type"] != "default_factory_not_called"  # it only follows from another
        ]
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
