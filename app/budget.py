"""The last estimates of cost, until their callers state limits instead."""

from contextvars import ContextVar

from .limits import enforce_limit, require_worker

Budget = object
current_budget: ContextVar[object] = ContextVar("budget", default=None)


def claim(*, memory: float = 0, work: float = 0) -> None:
    if memory > 2**24:
        require_worker()
    if work and current_budget.get(True) is None:
        enforce_limit("max_work", work, "Multiply-adds (about rows times columns squared)")


def checkpoint() -> None:
    pass
