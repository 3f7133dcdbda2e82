"""Gives requests their turn in the workers, and ends those that pass a deadline or the budget.

Requests work in order of arrival, in two to four lanes. One more worker is kept for when the lanes
are full. It tries small bodies under low limits, so that brief requests never wait for long ones.
"""

import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event, RLock, Thread

from prometheus_client import Gauge

from ..errors import Problem
from ..limits import BRIEF, NO_LOWER_LIMITS, PastAllowance
from ..settings import settings, usable_cores, variable
from . import budget, media
from .pool import Pool
from .tickets import SMALL_BYTES, Spool, Stage, Ticket
from .worker import Worker, WorkerLost

_FEWEST_LANES, _MOST_LANES = 2, 4
_REST_SECONDS = 10  # after so long without a request, a worker that holds much memory is replaced

_RESERVED = Gauge(
    "leastwise_reserved_bytes",
    "Memory held by the requests in flight.",
    multiprocess_mode="livesum",
)


class Scheduler:
    """Each request at work has a thread, which talks to its worker. One more thread watches."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._tickets: list[Ticket] = []  # in order of arrival
        self._pool = Pool(self._lock, self._fail_queue)
        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(_MOST_LANES + 2, "request")
        self._in_use = Event()
        self._watcher: Thread | None = None

    def start(self) -> None:
        """Returns at once. The workers warm up in the background."""
        with self._lock:
            self._in_use.set()
            if self._watcher is None:
                self._watcher = Thread(target=self._watch, name="scheduler", daemon=True)
                self._watcher.start()

    def stop(self) -> None:
        with self._lock:
            self._watcher = None
            for ticket in self._tickets:
                ticket.refuse(_busy())
            self._pool.stop()

    def admit(self, ticket: Ticket) -> None:
        """From now until `release`, its memory counts against the budget."""
        with self._lock:
            if ticket not in self._tickets:
                ticket.outcome = Future()
                self._tickets.append(ticket)
                self.start()

    def release(self, ticket: Ticket) -> None:
        if ticket not in self._tickets:  # most small requests are never admitted
            return
        with self._lock:
            self._tickets = [other for other in self._tickets if other is not ticket]
            ticket.refuse(_busy())
            if ticket.worker and ticket.stage != "work":
                self._pool.put_back(ticket.worker)
        ticket.body.clear()  # a traceback may keep the ticket alive
        ticket.answer.clear()

    def may_receive(self, ticket: Ticket) -> bool:
        """Whether to read more of its body now. Raises `Problem` if it is refused."""
        if budget.is_too_large(ticket.expected_bytes):
            raise budget.over_budget()
        with self._lock:
            if ticket.outcome.done():
                ticket.outcome.result()
            return budget.has_room_to_upload(ticket, self._tickets)

    def pass_on_early(self, ticket: Ticket) -> Future[None] | None:
        """Sends what has arrived of a large body to a worker, while the upload goes on.

        That saves a copy and a wait. It is done for a prompt sender when no other large request is
        under way, and it takes no lane, so a sender that then slows down shuts nobody out.
        """
        with self._lock:
            if not ticket.worker:
                has_spare = len(self._pool.idle()) > 1
                if not (has_spare and ticket.is_worth_waiting_for()) or self._has_rivals(ticket):
                    return None
            worker = ticket.worker or self._assign(ticket)
            part, ticket.body, ticket.worker_bytes = ticket.body, Spool(), ticket.memory
        return self._threads.submit(worker.send_ahead, ticket.envelope, ticket.stated_bytes, part)

    def submit(self, ticket: Ticket) -> None:
        """Queues a request whose body has arrived. Its `outcome` is set when the work ends."""
        with self._lock:
            ticket.may_be_brief = ticket.memory <= SMALL_BYTES
            ticket.enter("queue")
            self.admit(ticket)
            self._dispatch()

    def _at(self, *stages: Stage) -> list[Ticket]:
        return [one for one in self._tickets if one.stage in stages and not one.outcome.done()]

    def _lanes(self) -> int:
        return min(max(self._cores // settings().workers, _FEWEST_LANES), _MOST_LANES)

    def _has_rivals(self, ticket: Ticket) -> bool:
        """Whether other large requests are under way."""
        others = (other for other in self._tickets if other is not ticket)
        return any(
            budget.will_free_memory(other) or (other.worker and other.stage != "work")
            for other in others
        )

    def _dispatch(self) -> list[Ticket]:
        """Starts those whose turn has come, and returns those that still lack a lane."""
        waiting: list[Ticket] = []
        working = [ticket for ticket in self._tickets if ticket.stage == "work"]
        ahead = [ticket for ticket in working if not ticket.is_brief]
        is_brief_running = len(ahead) < len(working)
        for ticket in self._at("queue"):
            if waiting or len(ahead) >= self._lanes():
                has_lane = False
            elif any(one.must_run_alone for one in (ticket, *ahead)):
                has_lane = not (ahead or any(map(budget.will_free_memory, self._tickets)))
            else:
                has_lane = True
            idle = len(self._pool.idle())
            kept_for_brief = 0 if is_brief_running else 1
            if has_lane and (ticket.worker or idle > kept_for_brief):
                self._begin(ticket, is_brief=False)
            elif ticket.may_be_brief and idle and not is_brief_running:
                self._begin(ticket, is_brief=True)
                is_brief_running = True
                continue
            (ahead if has_lane else waiting).append(ticket)
        return waiting

    def _assign(self, ticket: Ticket) -> Worker:
        worker = ticket.worker = self._pool.take()
        ticket.inherited_bytes = worker.memory()
        return worker

    def _begin(self, ticket: Ticket, is_brief: bool) -> None:
        # To start again a request must keep its body, which doubles it. So a large one is kept only
        # if memory could run short through others: rivals, or what they left in the worker.
        is_passed_on = ticket.worker is not None
        worker = ticket.worker or self._assign(ticket)
        is_shared = ticket.memory <= SMALL_BYTES or self._has_rivals(ticket)
        is_cluttered = not budget.is_slight(ticket.inherited_bytes)
        may_run_short = is_cluttered or (is_shared and not ticket.must_run_alone)
        ticket.is_brief, ticket.can_restart = is_brief, may_run_short and not is_passed_on
        ticket.enter("work")
        self._threads.submit(self._work, ticket, worker)

    def _work(self, ticket: Ticket, worker: Worker) -> None:
        allowance = BRIEF if ticket.is_brief else NO_LOWER_LIMITS
        result: dict[str, str] | Exception
        try:
            result = worker.ask(
                ticket.envelope, allowance, ticket.body, ticket.can_restart, ticket.answer
            )
        except Exception as error:
            result = error
        with self._lock:
            self._pool.put_back(worker)
            ticket.worker, ticket.worker_bytes = None, 0
            was_made_to_wait = isinstance(result, WorkerLost) and ticket.must_run_alone
            if isinstance(result, PastAllowance) or (was_made_to_wait and ticket.can_restart):
                ticket.may_be_brief = False
                ticket.answer.clear()
                ticket.enter("queue")
            else:
                ticket.enter("reply")
                if isinstance(result, Exception):
                    ticket.refuse(_explained(result, ticket))
                elif not ticket.outcome.done():
                    ticket.outcome.set_result(result)
            self._dispatch()

    def _fail_queue(self) -> None:
        for ticket in self._at("queue"):
            ticket.refuse(Problem("worker_lost", "No worker can be started.", 500))

    def _watch(self) -> None:
        watcher, used = self._watcher, 0
        while True:
            is_at_rest = not self._in_use.wait(_REST_SECONDS)
            time.sleep(budget.seconds_until_next_look(used))
            with self._lock:
                if self._watcher is not watcher:
                    return
                self._keep_deadlines()
                used = self._keep_budget(is_at_rest)
                self._limit_queue(self._dispatch())
                self._keep_workers()
                if not (self._tickets or self._pool.starting):
                    self._in_use.clear()

    def _keep_deadlines(self) -> None:
        seconds = settings().deadline_seconds
        for ticket in self._tickets:
            overdue = time.monotonic() - ticket.since - seconds
            if ticket.stage == "reply" and overdue > 1:  # a host application never sent the answer
                self.release(ticket)
            elif ticket.stage in ("queue", "work") and overdue > 0:
                limit = f"{seconds:g} s ({variable('deadline_seconds')})"
                detail = f"The work passed its deadline of {limit}."
                ticket.refuse(Problem("deadline_passed", detail, 503))

    def _keep_budget(self, is_at_rest: bool) -> int:
        """Measures, makes room if need be, and returns the bytes in use."""
        working = [ticket for ticket in self._tickets if ticket.stage == "work"]
        for ticket in working:
            ticket.worker_bytes = ticket.worker.memory() if ticket.worker else 0
            if budget.is_too_large(ticket.own_bytes):
                ticket.refuse(budget.over_budget())
        _RESERVED.set(used := sum(ticket.memory for ticket in self._tickets))
        # An idle worker's allocator may keep what its last request freed.
        kept = {worker: worker.memory() for worker in self._pool.idle()}
        is_full = budget.is_full(total := used + sum(kept.values()))
        is_freeing = not all(ticket.worker and ticket.worker.is_alive() for ticket in working)
        if kept and not budget.is_slight(max(kept.values())):
            if is_full or (is_at_rest and not self._pool.starting):
                max(kept, key=kept.__getitem__).kill()
        elif is_full and not is_freeing and (latest := budget.first_to_give_way(working)):
            if latest.can_restart and latest.worker:
                latest.must_run_alone = True
                latest.worker.kill()
            else:  # the bodies and answers of others hold the room that it needs
                latest.refuse(_busy())
        return total

    def _limit_queue(self, without_lane: list[Ticket]) -> None:
        limits, place = settings(), 0
        for ticket in self._at("paused", "queue"):
            if ticket.stage == "paused" or (ticket in without_lane and not ticket.must_run_alone):
                place += not ticket.may_be_brief
                has_place = ticket.may_be_brief or place <= limits.queue_length
                if not has_place or time.monotonic() - ticket.since > limits.queue_seconds:
                    ticket.refuse(_busy())

    def _keep_workers(self) -> None:
        """One for each request that has a lane or could have one, and one for brief requests."""
        lanes = min(max(len(self._at("queue", "work")), _FEWEST_LANES), self._lanes())
        # One that a slow sender holds is not counted, so another takes its place.
        in_use = sum(bool(one.worker and one.is_worth_waiting_for()) for one in self._tickets)
        self._pool.top_up(lanes + 1 - in_use)


def _busy() -> Problem:
    return Problem("busy", "The service is at capacity. Send the request again shortly.", 503)


def _explained(error: Exception, ticket: Ticket) -> Exception:
    if isinstance(error, MemoryError):
        return budget.over_budget()
    if not isinstance(error, WorkerLost):
        return error
    (exit_code,) = error.args
    if ticket.envelope.body_type != media.JSON and -exit_code in (signal.SIGABRT, signal.SIGSEGV):
        return Problem("unreadable_file", "The file is damaged, or too large to read.", 400)
    detail = f"The process that worked on this request ended with code {exit_code}."
    return Problem("worker_lost", f"{detail} If it happens again, report it.", 500)


scheduler = Scheduler()
