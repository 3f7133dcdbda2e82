"""Gives requests their turn in the workers, and keeps all that they hold within the budget.

Memory is measured, never estimated. When it runs short, the request that started last is ended,
and starts again when it can run alone. One worker is always left for brief requests.
"""

import logging
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Condition, Event, Thread

from prometheus_client import Gauge

from ..errors import Problem
from ..limits import BRIEF, NO_LOWER_LIMITS, PastAllowance
from ..settings import settings, usable_cores, variable
from . import media
from .exchange import Envelope
from .tickets import Spool, Ticket, busy, over_budget
from .worker import Worker, WorkerLost

SMALL_BYTES = 2**20

_WARM_WORKERS = 3
_TICK_SECONDS = 0.005

# Shares of the budget.
_FULL = 0.95  # the rest is for what can be taken between two measurements
_MOST_FOR_ONE = 0.85  # a request that fills this much when memory runs out could never fit
_OPEN_TO_UPLOADS = 0.75  # past this, uploads pause
_FOR_WAITING_BODIES = 0.25  # so that they leave room for the work ahead of them
_SLIGHT = 0.05  # ending what holds less would not help

_RESERVED = Gauge(
    "leastwise_reserved_bytes",
    "Memory held by the requests in flight.",
    multiprocess_mode="livesum",
)


class Pool:
    """Requests wait and work on threads of their own. One more thread watches over them all."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._tickets: dict[Ticket, None] = {}  # in the order of their arrival
        self._working: list[Ticket] = []  # in the order in which they started
        self._borrower: Ticket | None = None
        self._idle: list[Worker] = []
        self._starting: list[Worker] = []
        self._cores = usable_cores()
        self._used = 0
        self._next_start = 0.0
        # A request has a thread while it waits for a worker, and while it works.
        self.threads = ThreadPoolExecutor(settings().queue_length + 32, "request")
        self._in_use = Event()
        self._watcher: Thread | None = None

    @property
    def _lanes(self) -> int:
        """How many requests that are not brief may work at once."""
        return min(max(self._cores // settings().workers, 2), 4)

    def start(self) -> None:
        """Returns at once. The workers warm up in the background."""
        self._in_use.set()
        with self._changed:
            if self._watcher is None:
                self._watcher = Thread(target=self._watch, name="pool", daemon=True)
                self._watcher.start()

    def stop(self) -> None:
        with self._changed:
            self._watcher = None
            for ticket in self._tickets:
                self.end(ticket, busy())
            for worker in self._starting + self._idle:
                worker.kill()
            while self._idle:
                self._idle.pop().close()

    def admit(self, ticket: Ticket) -> None:
        with self._changed:
            if ticket not in self._tickets:
                self._tickets[ticket] = None
                self.start()

    def release(self, ticket: Ticket) -> None:
        if ticket in self._tickets:
            with self._changed:
                self._tickets.pop(ticket, None)
                self.end(ticket, busy())
                if ticket is self._borrower and ticket.worker:
                    self._borrower = None
                    self._idle.append(ticket.worker)  # dead, and soon cleared away
                ticket.body = ticket.answer = Spool()  # a traceback may keep the ticket alive

    def end(self, ticket: Ticket, refusal: Problem) -> None:
        with self._changed:
            ticket.refusal = ticket.refusal or refusal
            if ticket.worker:
                ticket.worker.kill()
            if ticket.stage == "queue":
                self._changed.notify_all()

    def may_receive(self, ticket: Ticket) -> bool:
        """Whether to read more of a body. What is left unread waits with its sender."""
        budget = settings().memory_budget_bytes
        if (size := max(ticket.stated_bytes, ticket.memory)) > _MOST_FOR_ONE * budget:
            raise over_budget()
        if ticket.memory <= SMALL_BYTES:
            return self._used <= budget
        with self._changed:
            tickets = list(self._tickets)
        ahead = [
            other.body.size if other.stage == "work" else max(other.memory, other.stated_bytes)
            for other in tickets[: tickets.index(ticket)]
            if other.memory > SMALL_BYTES and other.is_advancing()
        ]
        if ahead and sum(ahead) + size > _FOR_WAITING_BODIES * budget:
            return False
        others = sum(other.memory for other in tickets if other is not ticket)
        return others < _SLIGHT * budget or others + ticket.memory < _OPEN_TO_UPLOADS * budget

    def lend_worker(self, ticket: Ticket) -> Worker | None:
        """A worker to take a body as it arrives, which saves holding it twice. One at a time."""
        with self._changed:
            is_free = len(self._idle) > 1 and not (self._borrower or self._rivals())
            if is_free and ticket.is_advancing() and self._idle[-1].is_alive():
                self._borrower, ticket.worker = ticket, self._idle.pop()
        return ticket.worker

    def check_queue(self, ticket: Ticket, waited: float) -> None:
        """Refuses a request that must wait, if too many are ahead of it or it has waited enough."""
        with self._changed:
            waiting = [
                other
                for other in self._tickets
                if other.stage in ("paused", "queue") and not other.may_be_brief
            ]
        has_place = ticket not in waiting[settings().queue_length :]
        if not has_place or waited > settings().queue_seconds:
            raise busy()

    def run(self, ticket: Ticket, envelope: Envelope) -> dict[str, str]:
        """Blocks until the ticket holds its answer, and returns the answer's headers."""
        while True:
            worker = self._take_turn(ticket)
            allowance = BRIEF if ticket.is_brief else NO_LOWER_LIMITS
            try:
                headers = worker.ask(
                    envelope, allowance, ticket.body, ticket.can_restart, ticket.answer
                )
                ticket.enter("reply")
                return headers
            except PastAllowance:
                ticket.may_be_brief = False
            except MemoryError:
                raise over_budget() from None
            except WorkerLost as loss:
                if ticket.refusal or not (ticket.must_run_alone and ticket.can_restart):
                    raise ticket.refusal or _crash(envelope, *loss.args) from None
                ticket.answer = Spool()
            finally:
                self._hand_back(ticket, worker)
            ticket.enter("queue")

    def _long(self) -> list[Ticket]:
        return [ticket for ticket in self._working if not ticket.is_brief]

    def _rivals(self) -> list[Ticket]:
        """Those that hold much memory, and will soon give it back."""
        recently = time.monotonic() - settings().queue_seconds
        slight = _SLIGHT * settings().memory_budget_bytes
        return self._long() + [
            ticket
            for ticket in self._tickets
            if ticket.stage == "reply" and ticket.since > recently and ticket.memory > slight
        ]

    def _take_turn(self, ticket: Ticket) -> Worker:
        with self._changed:
            while not ticket.refusal:
                self._idle = list(filter(_survives, self._idle))
                queue = [other for other in self._tickets if other.stage == "queue"]
                long = self._long()
                brief = len(self._working) - len(long)
                ahead = long + queue[: queue.index(ticket)]
                if any(one.must_run_alone for one in (ticket, *ahead)):
                    has_lane = not (ahead or self._rivals())
                else:
                    has_lane = len(ahead) < self._lanes
                if has_lane and (ticket.worker or (self._idle and len(self._idle) + brief > 1)):
                    return self._begin(ticket, is_brief=False)
                first_brief = next((other for other in queue if other.may_be_brief), None)
                if ticket is first_brief and self._idle and not brief:
                    return self._begin(ticket, is_brief=True)
                if not (has_lane or ticket.must_run_alone):
                    self.check_queue(ticket, time.monotonic() - ticket.since)
                self._changed.wait(0.1)
            raise ticket.refusal

    def _begin(self, ticket: Ticket, is_brief: bool) -> Worker:
        # With no rival for memory a large body need not be kept. Its request is the last ended.
        may_restart = ticket.memory <= SMALL_BYTES or bool(self._rivals() or self._borrower)
        ticket.is_brief, ticket.can_restart = is_brief, may_restart and not ticket.must_run_alone
        if ticket is self._borrower:
            self._borrower, ticket.can_restart = None, False
        worker = ticket.worker = ticket.worker or self._idle.pop()
        ticket.enter("work")
        self._working.append(ticket)
        self._changed.notify_all()
        return worker

    def _hand_back(self, ticket: Ticket, worker: Worker) -> None:
        with self._changed:
            self._working.remove(ticket)
            ticket.worker, ticket.worker_bytes = None, 0
            if _survives(worker):
                self._idle.append(worker)
            self._changed.notify_all()

    def _watch(self) -> None:
        watcher = self._watcher
        while True:
            is_at_rest = not self._in_use.wait(1)
            time.sleep(_TICK_SECONDS)
            with self._changed:
                if self._watcher is not watcher:
                    return
                self._keep_deadlines()
                self._keep_budget(is_at_rest)
                self._replenish()
                if not (self._tickets or self._starting):
                    self._in_use.clear()

    def _keep_deadlines(self) -> None:
        seconds = settings().deadline_seconds
        overdue = time.monotonic() - seconds
        for ticket in [ticket for ticket in self._tickets if ticket.since < overdue]:
            if ticket.stage == "reply":
                self.release(ticket)
            elif ticket.stage in ("queue", "work"):
                limit = f"{seconds:g} s ({variable('deadline_seconds')})"
                detail = f"The work passed its deadline of {limit}."
                self.end(ticket, Problem("deadline_passed", detail, 503))

    def _keep_budget(self, is_at_rest: bool) -> None:
        budget = settings().memory_budget_bytes
        for ticket in self._working:
            ticket.worker_bytes = ticket.worker.memory() if ticket.worker else 0
        self._used = sum(ticket.memory for ticket in self._tickets)
        _RESERVED.set(self._used)
        # An allocator may keep what the last request freed.
        kept = {worker: worker.memory() for worker in self._idle}
        is_full = self._used + sum(kept.values()) > _FULL * budget
        bloated = [worker for worker, size in kept.items() if size > _SLIGHT * budget]
        if bloated and (is_full or (is_at_rest and not self._starting)):
            max(bloated, key=kept.__getitem__).kill()
        elif is_full and all(one.worker and one.worker.is_alive() for one in self._working):
            large = [ticket for ticket in self._working if ticket.memory > _SLIGHT * budget]
            if large:
                self._make_room(large, budget)

    def _make_room(self, large: list[Ticket], budget: int) -> None:
        ticket = max(large, key=lambda one: (one.can_restart, one.since))
        if ticket.memory - ticket.can_restart * ticket.body.size > _MOST_FOR_ONE * budget:
            self.end(ticket, over_budget())
        elif ticket.can_restart and ticket.worker:
            ticket.must_run_alone, ticket.may_be_brief = True, False
            ticket.worker.kill()
        else:  # the bodies and answers of others hold the room that it needs
            self.end(ticket, busy())

    def _replenish(self) -> None:
        self._idle = list(filter(_survives, self._idle))
        asking = sum(ticket.stage in ("queue", "work") for ticket in self._tickets)
        wanted = min(max(asking + 1, _WARM_WORKERS), self._lanes + 1)
        count = len(self._idle) + len(self._working) + len(self._starting)
        count += bool(self._borrower and self._borrower.is_advancing())  # a slow one is made up for
        if count < wanted and len(self._starting) < 2 and time.monotonic() > self._next_start:
            self._next_start = time.monotonic() + 1
            with suppress(OSError):  # the system has no room for a process just now
                self._starting.append(worker := Worker())
                self._next_start = 0
                Thread(target=self._welcome, args=[worker], daemon=True).start()

    def _welcome(self, worker: Worker) -> None:
        exit_code = worker.wait_until_ready()
        with self._changed:
            if exit_code and exit_code > 0:  # it was not killed, so the next will fail too
                self._next_start = time.monotonic() + 1
                logging.getLogger("leastwise").error("A worker cannot start: code %d", exit_code)
                for ticket in self._tickets:
                    if ticket.stage == "queue":
                        self.end(ticket, Problem("worker_lost", "No worker can be started.", 500))
            self._starting.remove(worker)
            if _survives(worker):
                self._idle.insert(0, worker)
            self._changed.notify_all()


def _survives(worker: Worker) -> bool:
    """If not, this clears up after it."""
    if not (is_alive := worker.is_alive()):
        worker.close()
    return is_alive


def _crash(envelope: Envelope, exit_code: int) -> Problem:
    if envelope.body_type != media.JSON and -exit_code in (signal.SIGABRT, signal.SIGSEGV):
        return Problem("unreadable_file", "The file is damaged, or too large to read.", 400)
    detail = f"The process that worked on this request ended with code {exit_code}."
    return Problem("worker_lost", f"{detail} If it happens again, report it.", 500)


pool = Pool()
