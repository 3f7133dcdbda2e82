"""Settings, from LEASTWISE_* variables."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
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
_CGROUP_MEMBERSHIPS = Path("/proc/self/cgroup")

_IDLE_BYTES = 500 * 2**20  # A server process and all its workers take this before any request.
_USABLE_SHARE = 0.9  # The rest of the memory is left to the system.
_LEAST_BUDGET_BYTES, _MOST_BUDGET_BYTES = 64 * 2**20, 4 * 2**30


def use_one_blas_thread() -> None:
    """Call before numpy is imported, and only in the server or the command line."""
    for name, value in ONE_BLAS_THREAD.items():
        os.environ.setdefault(name, value)


def _cgroup_folders(controller: str) -> list[Path]:
    """The folders of this process's control group, and of every group above it, on Linux.

    The limits of all of them apply. Version 1 has a tree for each controller, such as `memory`.
    Version 2 has a single tree, whose line in the list of memberships names no controller.
    """
    lines = _CGROUP_MEMBERSHIPS.read_text().splitlines() if _CGROUP_MEMBERSHIPS.exists() else []
    folders = []
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            tree = _CGROUP / controller if controllers else _CGROUP
            path = Path(group.lstrip("/"))
            folders += [tree / ancestor for ancestor in (path, *path.parents)]
    return folders


def _read_numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in those of the files that exist. "max" and -1 mean no limit, and are skipped."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroup_folders("cpu"):
        numbers = _read_numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:
            quota, period = numbers
            limits.append(math.ceil(quota / period))
    return min(limits)


def _default_budget(earlier_settings: dict[str, Any]) -> int:
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        limits += _read_numbers(folder, "memory.max", "memory.limit_in_bytes")
    share = int(_USABLE_SHARE * min(limits) / earlier_settings.get("workers", 1))
    return max(min(share - _IDLE_BYTES, _MOST_BUDGET_BYTES), _LEAST_BUDGET_BYTES)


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
    max_crossed_effects: PositiveInt = 6_000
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
        chosen = Settings()
    except ValidationError as error:
        faults += [
            f"{variable(str(fault['loc'][0]))}: {fault['msg']}"
            for fault in error.errors()
            if fault["type"] != "default_factory_not_called"  # It only follows from another fault.
        ]
    if faults:
        raise SystemExit("Leastwise cannot start. " + "; ".join(faults))
    return chosen


def variable(setting: str) -> str:
    """The name of a setting's environment variable."""
    return PREFIX + setting.upper()


def _misspellings() -> Iterator[str]:
    """Messages for slips such as LEASTWISE_APIKEY, which would leave the service open."""
    for name in os.environ:
        setting = name.removeprefix(PREFIX).lower()
        if name.startswith(PREFIX) and setting not in Settings.model_fields:
            for meant in get_close_matches(setting, Settings.model_fields, n=1, cutoff=0.8):
                yield f"{name} is not a setting. Did you mean {variable(meant)}?"
