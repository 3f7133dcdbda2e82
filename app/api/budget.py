"""The rules that keep the requests in flight within the memory budget.

Memory is measured, never estimated. A request is too large only by what it takes itself, so that
verdict does not depend on the load. Requests that fit, but not together, take turns.
"""

import time

from ..errors import Problem
from ..settings import settings, variable
from .tickets import SMALL_BYTES, Ticket

# Shares of the budget.
_MOST_FOR_ONE = 0.85
_MOST_FOR_ALL = 0.95  # the rest is for what can be taken between two measurements
_KEPT_FOR_WORK = 0.25  # uploads leave this much free, and bodies that wait take no more
_SLIGHT = 0.05  # less than this is not worth waiting for, or ending a worker for

_FASTEST_BYTES_PER_SECOND = 20e9  # at which the workers together can take memory


def is_too_large(size: int) -> bool:
    return size > _MOST_FOR_ONE * settings().memory_budget_bytes


def is_full(size: int) -> bool:
    return size > _MOST_FOR_ALL * settings().memory_budget_bytes


def is_slight(size: int) -> bool:
    return size <= _SLIGHT * settings().memory_budget_bytes


def seconds_until_next_look(used: int) -> float:
    """Each measurement costs time, so they are frequent only when little room is left."""
    room = _MOST_FOR_ONE * settings().memory_budget_bytes - used
    return min(max(room / _FASTEST_BYTES_PER_SECOND, 0.005), 0.05)


def over_budget() -> Problem:
    budget = f"{settings().memory_budget_bytes:,} bytes ({variable('memory_budget_bytes')})"
    return Problem("over_limit", f"The request needs more memory than the budget of {budget}.")


def has_room_to_upload(ticket: Ticket, tickets: list[Ticket]) -> bool:
    """Whether to read more of a body now. What is left unread waits with its sender."""
    budget = settings().memory_budget_bytes
    used = sum(other.memory for other in tickets)
    if ticket.memory <= SMALL_BYTES:
        return used <= budget
    ahead = sum(
        other.body.size if other.stage == "work" else other.expected_bytes
        for other in tickets[: tickets.index(ticket)]
        if other.memory > SMALL_BYTES and other.is_worth_waiting_for()
    )
    if ahead and ahead + ticket.expected_bytes > _KEPT_FOR_WORK * budget:
        return False
    return is_slight(used - ticket.memory) or used < (1 - _KEPT_FOR_WORK) * budget


def will_free_memory(ticket: Ticket) -> bool:
    """Whether it is long work, or a large answer whose reader has not yet proved slow."""
    if ticket.stage == "reply":
        is_recent = time.monotonic() - ticket.since < settings().queue_seconds
        return is_recent and not is_slight(ticket.memory)
    return ticket.stage == "work" and not ticket.is_brief


def first_to_give_way(working: list[Ticket]) -> Ticket | None:
    """When memory is full: the latest of those that can start again, or else the latest of all."""
    large = [ticket for ticket in working if not is_slight(ticket.memory)]
    return max(large, key=lambda ticket: (ticket.can_restart, ticket.since), default=None)
