"""Gives jobs their turn in the workers, and ends those that pass a deadline or the budget.

Jobs work in order of arrival, two to four at a time, and each such place is a lane. While any lane
is taken, one more worker is kept for brief requests. It tries small bodies under the low limits in
`limits.py`, so that they need not wait for long work. A server at rest keeps a single worker.

Each job at work has a thread, which talks to its worker. One more thread watches them all. Nothing
here belongs to an event loop, since a host application may have several.
"""

import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event, RLock, Thread

from prometheus_client import Gauge

from ..errors import Problem
from ..limits import PastAllowance
from ..settings import settings, usable_cores, variable
from .jobs import (
    MOST_FOR_ALL_JOBS,
    MOST_FOR_ONE_JOB,
    MOST_LEFT_IN_A_WORKER,
    NEGLIGIBLE,
    SMALL_BYTES,
    Buffer,
    Job,
    Stage,
    exceeds,
    has_room_to_upload,
    over_budget,
)
from .pool import Pool
from .worker import Headers, Worker, WorkerLost

_FEWEST_LANES, _MOST_LANES = 2, 4
_QUICK_SECONDS = 0.1  # A lone job that ends sooner than this is no reason to start more workers.
_REST_SECONDS = 30  # After so long without a job, the server is at rest.
_RESTART_SECONDS = 3  # A job waits so long to see whether workers can start again.

# The watch looks often only when little memory is left, as each look costs time.
_SHORTEST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS, _IDLE_LOOK_SECONDS = 0.005, 0.05, 1
_FASTEST_GROWTH_BYTES_PER_SECOND = 20e9

_RESERVED = Gauge(
    "leastwise_reserved_bytes",
    "Memory held by the requests in flight.",
    multiprocess_mode="livesum",
)


class Scheduler:
    """The queue for workers that run the module `program`."""

    def __init__(self, program: str) -> None:
        self._lock = RLock()
        self._jobs: list[Job] = []  # in order of arrival
        self._pool = Pool(program, self._lock)
        self._cores = usable_cores()
        self._threads = ThreadPoolExecutor(thread_name_prefix="job", max_workers=2 * _MOST_LANES)
        self._is_needed = Event()
        self._last_needed = time.monotonic()
        self._watcher: Thread | None = None

    def start(self) -> None:
        """Returns at once. The first worker starts in the background."""
        with self._lock:
            self._is_needed.set()
            if self._watcher is None:
                self._watcher = Thread(target=self._watch, name="scheduler", daemon=True)
                self._watcher.start()

    def stop(self) -> None:
        with self._lock:
            self._watcher = None
            for job in self._jobs:
                job.refuse(_busy())
            self._pool.stop()

    def check_health(self) -> None:
        """Raises `Problem` if there is no worker and none can start, and then tries again."""
        with self._lock:
            if self._has_no_workers():
                self._pool.top_up(1)
                raise _no_workers()

    def admit(self, job: Job) -> None:
        """Counts a job's memory against the budget, from now until `release`."""
        with self._lock:
            if job not in self._jobs:
                job.finished = Future()
                self._jobs.append(job)
                self._last_needed = time.monotonic()
                self.start()

    def release(self, job: Job) -> None:
        if job not in self._jobs:  # Most small requests are never admitted.
            return
        with self._lock:
            self._jobs = [admitted for admitted in self._jobs if admitted is not job]
            job.refuse(_busy())
            job.body, job.answer = Buffer(), Buffer()  # A traceback may keep the job alive.

    def may_receive(self, job: Job) -> bool:
        """Whether to read more of a job's body now. Raises `Problem` if the job is refused."""
        if exceeds(job.expected_bytes, MOST_FOR_ONE_JOB):
            raise over_budget()
        with self._lock:
            self.admit(job)
            if job.finished.done():
                job.finished.result()
            if self._is_worth_streaming(job):
                job.is_streamed = True
                self._assign_worker(job)
            return has_room_to_upload(job, self._jobs)

    def submit(self, job: Job) -> None:
        """Queues a job whose body has arrived. It is `finished` when the work ends."""
        with self._lock:
            self.admit(job)
            if job.is_streamed and job.body.bytes_written != job.stated_bytes:
                raise Problem("bad_http", "The body is not as long as Content-Length says.", 400)
            job.may_be_brief = job.body.bytes_written <= SMALL_BYTES
            job.enter("work" if job.worker else "queue")
            self._dispatch()

    def _in_stage(self, *stages: Stage) -> list[Job]:
        return [job for job in self._jobs if job.stage in stages and not job.finished.done()]

    def _lanes(self) -> int:
        return min(max(self._cores // settings().workers, _FEWEST_LANES), _MOST_LANES)

    def _has_no_workers(self) -> bool:
        is_any_working = any(job.worker for job in self._jobs)
        return self._pool.has_given_up and not is_any_working and not self._pool.idle()

    def _is_worth_streaming(self, job: Job) -> bool:
        """Whether to pass a body on while it arrives, which saves a large fit a third of its time.

        Only one job at a time does so, and it takes no lane until its body has arrived. So a sender
        that slows down shuts nobody out.
        """
        is_long = SMALL_BYTES < job.body.bytes_written < job.stated_bytes
        if not is_long or job.is_streamed or job.has_slow_sender():
            return False
        is_any_ahead = any(admitted.worker or admitted.stage == "queue" for admitted in self._jobs)
        return not is_any_ahead and bool(self._usable_workers())

    def _usable_workers(self) -> list[Worker]:
        """The idle workers, after ending any that earlier jobs have left too full for another."""
        for worker in self._pool.idle():
            if exceeds(worker.memory(), MOST_LEFT_IN_A_WORKER):
                worker.kill()
        return self._pool.idle()

    def _dispatch(self) -> list[Job]:
        """Starts the queued jobs whose turn has come, and returns those that lack a lane."""
        queued = self._in_stage("queue")
        if not queued:
            return []
        working = [job for job in self._jobs if job.stage == "work" and job.worker]
        lanes_taken = len([job for job in working if not job.is_brief])
        is_brief_working = lanes_taken < len(working)
        idle_count = len(self._usable_workers())
        without_lane = []
        for job in queued:
            has_lane = lanes_taken < self._lanes()
            kept_for_brief = 1 if lanes_taken and not is_brief_working else 0
            if has_lane and idle_count > kept_for_brief:
                job.is_brief = False
                lanes_taken += 1
            elif job.may_be_brief and idle_count and not is_brief_working:
                job.is_brief = is_brief_working = True
            elif has_lane:  # It keeps the lane while a worker starts for it.
                lanes_taken += 1
                continue
            else:
                without_lane.append(job)
                continue
            idle_count -= 1
            job.enter("work")
            self._assign_worker(job)
        return without_lane

    def _assign_worker(self, job: Job) -> None:
        job.worker = self._pool.take()
        job.leftover_bytes = job.worker.memory()
        self._threads.submit(self._run, job, job.worker)

    def _run(self, job: Job, worker: Worker) -> None:
        headers, failure = None, None
        try:
            headers = _work_on(job, worker)
        except Exception as error:
            failure = _as_refusal(error, job)
        with self._lock:
            self._pool.put_back(worker)
            job.worker, job.worker_bytes, job.leftover_bytes = None, 0, 0
            if failure:
                job.refuse(failure)
            elif headers is None:
                if job.stage == "work":
                    job.enter("queue")
            elif not job.finished.done():
                job.finished.set_result(headers)
            self._dispatch()

    def _watch(self) -> None:
        watcher, used = self._watcher, 0
        while True:
            self._is_needed.wait(_IDLE_LOOK_SECONDS)
            time.sleep(_seconds_until_next_look(used))
            with self._lock:
                if self._watcher is not watcher:
                    return
                self._enforce_deadlines()
                used = self._enforce_budget()
                without_lane = self._dispatch()
                self._resize_pool()
                self._limit_queue(without_lane)
                if self._jobs:
                    self._last_needed = time.monotonic()
                elif not self._pool.starting:
                    self._is_needed.clear()

    def _enforce_deadlines(self) -> None:
        seconds = settings().deadline_seconds
        for job in self._jobs:
            if job.stage == "reply" and job.seconds_in_stage > seconds + 1:
                self.release(job)  # A host application never sent the answer.
            elif job.stage in ("queue", "work") and job.seconds_in_stage > seconds:
                limit = f"{seconds:g} s ({variable('deadline_seconds')})"
                detail = f"The work passed its deadline of {limit}."
                job.refuse(Problem("deadline_passed", detail, 503))

    def _enforce_budget(self) -> int:
        """Measures the workers, makes room if need be, and returns the bytes in use."""
        working = [job for job in self._jobs if job.worker]
        for job in working:
            job.worker_bytes = job.worker.memory() if job.worker else 0
            if exceeds(job.memory - job.leftover_bytes, MOST_FOR_ONE_JOB):
                job.refuse(over_budget())
        reserved = sum(job.memory for job in self._jobs)
        _RESERVED.set(reserved)
        # An idle worker's allocator may keep what its last job freed.
        leftovers = {worker: worker.memory() for worker in self._usable_workers()}
        used = reserved + sum(leftovers.values())
        is_any_ending = any(job.finished.done() for job in working)
        if exceeds(used, MOST_FOR_ALL_JOBS) and not is_any_ending:
            bloated = [worker for worker, size in leftovers.items() if exceeds(size, NEGLIGIBLE)]
            large = [job for job in working if exceeds(job.memory, NEGLIGIBLE)]
            if bloated:
                bloated[0].kill()
            elif large and exceeds(reserved - large[-1].memory, NEGLIGIBLE):
                large[-1].refuse(_busy())
        return used

    def _resize_pool(self) -> None:
        """Keeps a worker for each job that could have a lane, and one more."""
        if time.monotonic() - self._last_needed > _REST_SECONDS:
            lightest_first = sorted(self._pool.idle(), key=Worker.memory)
            for index, worker in enumerate(lightest_first):
                if index > 0 or exceeds(worker.memory(), NEGLIGIBLE):
                    worker.kill()
        jobs = self._in_stage("queue", "work")
        if self._pool.has_given_up and not jobs:
            return
        is_quick = len(jobs) == 1 and jobs[0].seconds_in_stage < _QUICK_SECONDS
        wanted = 1 if is_quick else min(len(jobs), self._lanes()) + 1
        self._pool.top_up(wanted - len(self._in_stage("work")))

    def _limit_queue(self, without_lane: list[Job]) -> None:
        if self._has_no_workers():
            for job in self._in_stage("queue"):
                if not self._pool.starting or job.seconds_in_stage > _RESTART_SECONDS:
                    job.refuse(_no_workers())
        limits, large_count = settings(), 0
        for job in self._in_stage("paused", "queue"):
            if job.stage == "queue" and job not in without_lane:
                continue
            if not job.may_be_brief:
                large_count += 1
            has_no_place = large_count > limits.queue_length and not job.may_be_brief
            if has_no_place or job.seconds_in_stage > limits.queue_seconds:
                job.refuse(_busy())


def _work_on(job: Job, worker: Worker) -> Headers | None:
    """The headers of a job's answer, or None if the job must go back to the queue."""
    body = job.body
    size = job.stated_bytes if job.is_streamed else body.size
    if not worker.offer(job.envelope._asdict(), size, is_brief=job.is_brief):
        return None
    if not job.is_brief:
        return worker.exchange(body.take(size), job.answer.write)
    content = body.take_all()
    try:
        return worker.exchange([content], job.answer.write)
    except PastAllowance:
        job.may_be_brief = False
        body.put_back(content)
        return None


def _seconds_until_next_look(used: int) -> float:
    room = MOST_FOR_ONE_JOB * settings().memory_budget_bytes - used
    seconds = room / _FASTEST_GROWTH_BYTES_PER_SECOND
    return min(max(seconds, _SHORTEST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)


def _busy() -> Problem:
    return Problem("busy", "The service is at capacity. Send the request again shortly.", 503)


def _no_workers() -> Problem:
    return Problem("no_worker", "No worker process can start. The server's log says why.", 503)


def _as_refusal(error: Exception, job: Job) -> Exception:
    if isinstance(error, MemoryError):
        return over_budget()
    if not isinstance(error, WorkerLost):
        return error
    has_file = job.envelope.body_type != "application/json"
    if has_file and -error.exit_code in (signal.SIGABRT, signal.SIGSEGV):
        return Problem("unreadable_file", "The file is damaged, or too large to read.", 400)
    detail = f"The process that worked on this request ended with code {error.exit_code}."
    return Problem("worker_lost", f"{detail} If it happens again, report it.", 500)
