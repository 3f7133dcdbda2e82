"""How the engine tells whoever runs it what a step will cost, and learns that it should stop.

Work is counted in multiply-adds: reducing n rows of p columns takes about n p^2.
"""

from contextvars import ContextVar
from typing import Protocol


class Budget(Protocol):
    def claim(self, memory: float, work: float) -> None: ...


current_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


def claim(*, memory: float = 0, work: float = 0) -> None:
    """Ask before taking memory or time. Raises if the request may not go on."""
    if (budget := current_budget.get()) is not None:
        budget.claim(memory, work)


def checkpoint() -> None:
    """A place between blocks where work stops if its client has left or its time is up."""
    claim()
