"""A worker process: the server's handle on it, and the loop that it runs.

The two talk over the worker's standard input and output. A message is a short JSON head and then
raw bytes. The worker acknowledges a request's head before the body is sent, so that a worker which
died while idle costs no request.
"""

import gc
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from threading import Thread, Timer
from typing import IO, Any, NoReturn

import orjson
import psutil

from ..errors import Problem
from ..limits import BRIEF, NO_LOWER_LIMITS, Allowance, PastAllowance
from ..logs import WorkerFault, describe_fault
from ..settings import ONE_BLAS_THREAD, Settings, settings

Headers = dict[str, str]
Handler = Callable[[Any, IO[bytes], int, Allowance], tuple[bytes, Headers]]
"""Takes an envelope, a stream, the size of the body on it and an allowance. Returns the answer."""

PIECE_BYTES = 2**20

_SIZES = struct.Struct("!IQ")  # of a message's head, and of the bytes after it
_READY = b"leastwise worker is ready as process "
_START_SECONDS = 60
_LOGGED_OUTPUT_BYTES = 2_000
_LIMIT_NAMES = [name for name in Settings.model_fields if name.startswith("max_")]
_RELAYED = {kind.__name__: kind for kind in (Problem, PastAllowance, MemoryError, WorkerFault)}


class CannotStart(Exception):
    """A worker ended before it was ready. The message says how, and what it printed."""


class WorkerLost(Exception):
    """A worker ended during a request."""

    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class Worker:
    """The server's handle on a process that runs the module `program`, which calls `serve`.

    The calls that talk to the process block, so they are made on threads.
    """

    def __init__(self, program: str) -> None:
        self._child, self._input, self._output = _launch(program)
        self._process: psutil.Process | None = None
        self._bytes_at_start = 0
        self._is_killed = False

    def wait_until_ready(self) -> None:
        """Raises `CannotStart` if the process ends first, or takes too long."""
        alarm = Timer(_START_SECONDS, self.kill)
        alarm.daemon = True
        alarm.start()
        printed = b""
        try:
            with suppress(OSError, psutil.Error):
                for line in self._output:
                    if _READY in line:
                        # On Windows the child is only a launcher, so the worker gives its own id.
                        self._process = psutil.Process(int(line.partition(_READY)[2]))
                        self._bytes_at_start = self.memory()
                        return
                    printed = (printed + line)[-_LOGGED_OUTPUT_BYTES:]
        finally:
            alarm.cancel()
        ending = "It was stopped" if self._is_killed else "It ended"
        output = printed.decode(errors="replace").strip()
        raise CannotStart(f"{ending} with code {self.close()}. {output}".strip())

    def offer(self, envelope: Any, body_bytes: int, *, is_brief: bool) -> bool:
        """Announces a request, and returns whether the worker is there to take it."""
        limits = {name: getattr(settings(), name) for name in _LIMIT_NAMES}
        head = {"envelope": envelope, "is_brief": is_brief, "limits": limits}
        try:
            _send(self._input, head, body_bytes)
            _receive(self._output)
        except (OSError, EOFError):
            self.kill()
            return False
        return True

    def exchange(self, body: Iterable[bytes], write_answer: Callable[[bytes], None]) -> Headers:
        """Sends the body of the request that was offered, and returns the answer's headers.

        Raises what the work raised in the worker, or `WorkerLost`.
        """
        try:
            self._input.writelines(body)
            self._input.flush()
            head, size = _receive(self._output)
            for piece in read_pieces(self._output, size, PIECE_BYTES):
                write_answer(piece)
        except (OSError, EOFError):
            raise WorkerLost(self.close()) from None
        if "raised" in head:
            raise _RELAYED[head["raised"]](*head["arguments"])
        return dict(head["headers"])

    def memory(self) -> int:
        """The resident bytes that it has gained since it started, without mapped files."""
        with suppress(psutil.Error):
            if self._process and not self._is_killed:
                sizes = self._process.memory_info()
                return max(int(sizes.rss) - getattr(sizes, "shared", 0) - self._bytes_at_start, 0)
        return 0

    def is_alive(self) -> bool:
        return not self._is_killed and self._child.poll() is None

    def kill(self) -> None:
        self._is_killed = True
        self._child.kill()

    def close(self) -> int:
        """Ends the process, and returns its exit code."""
        with suppress(subprocess.TimeoutExpired):  # Killing a dying process would hide its code.
            self._child.wait(1)
        self.kill()
        for stream in (self._input, self._output):
            with suppress(OSError):
                stream.close()
        return self._child.wait()


def _launch(program: str) -> tuple[subprocess.Popen[Any], Any, Any]:
    """A new process, a stream that writes to it and a stream that reads from it."""
    search_path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    start = partial(
        subprocess.Popen,
        [sys.executable, "-P", "-m", program, str(os.getpid())],
        stderr=subprocess.STDOUT,
        env=ONE_BLAS_THREAD | _allocator_options() | dict(os.environ) | search_path,
    )
    if os.name == "nt":
        child = start(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return child, child.stdin, child.stdout
    server_end, worker_end = socket.socketpair()  # A socket is twice as fast as a pipe.
    with server_end, worker_end:
        for end in (server_end, worker_end):
            end.setblocking(True)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, PIECE_BYTES)
        child = start(stdin=worker_end, stdout=worker_end)
        return child, server_end.makefile("wb"), server_end.makefile("rb")


def _allocator_options() -> dict[str, str]:
    """The variable that has glibc use huge pages, and keep freed memory for the next request.

    Without it, fresh pages make a large request a third slower. Other systems ignore it.
    """
    kept = min(settings().memory_budget_bytes // 16, 2**28)
    options = {"hugetlb": 1, "trim_threshold": kept, "mmap_threshold": kept // 8}
    tunables = (f"glibc.malloc.{name}={value}" for name, value in options.items())
    return {"GLIBC_TUNABLES": ":".join(tunables)}


def _send(stream: IO[bytes], head: Any, size: int = 0, body: bytes = b"") -> None:
    """Writes a head that announces `size` bytes, and `body` if those bytes are at hand."""
    text = orjson.dumps(head)
    stream.writelines((_SIZES.pack(len(text), size), text, body))
    stream.flush()


def _receive(stream: IO[bytes]) -> tuple[Any, int]:
    """A message's head, and the number of bytes that follow it."""
    head_size, size = _SIZES.unpack(read_exactly(stream, _SIZES.size))
    return orjson.loads(read_exactly(stream, head_size)), size


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError
    return content


def read_pieces(stream: IO[bytes], size: int, piece_size: int) -> Iterator[bytes]:
    for start in range(0, size, piece_size):
        yield read_exactly(stream, min(piece_size, size - start))


def serve(handler: Handler, warm_up: Callable[[], None]) -> NoReturn:
    """The life of a worker process, which answers one request after another."""
    # These signals reach the whole process group, but the server first lets its requests finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    Thread(target=_exit_with, args=[psutil.Process(int(sys.argv[1]))], daemon=True).start()
    warm_up()
    gc.collect()
    gc.freeze()  # Later collections then skip the libraries' objects.
    # From here on, whatever a library prints could quote the data, or be taken for a message.
    replies = os.fdopen(os.dup(1), "wb")
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    replies.write(b"%b%d\n" % (_READY, os.getpid()))
    replies.flush()
    while True:
        _serve_one(handler, sys.stdin.buffer, replies)


def _serve_one(handler: Handler, requests: IO[bytes], replies: IO[bytes]) -> None:
    head, size = _receive(requests)
    _send(replies, "taken")
    vars(settings()).update(head["limits"])  # A host application may have changed them.
    allowance = BRIEF if head["is_brief"] else NO_LOWER_LIMITS
    try:
        answer, headers = handler(head["envelope"], requests, size, allowance)
    except Problem as problem:
        _send(replies, {"raised": "Problem", "arguments": problem.args})
    except PastAllowance:
        _send(replies, {"raised": "PastAllowance", "arguments": []})
    except MemoryError:
        _send(replies, {"raised": "MemoryError", "arguments": []})
    except BaseException as error:  # A panic in a Rust library is no `Exception`.
        _send(replies, {"raised": "WorkerFault", "arguments": [describe_fault(error)]})
    else:
        _send(replies, {"headers": headers}, len(answer), answer)
        if headers["content-type"].startswith("image/"):
            gc.collect()  # A figure refers to itself, so only a collection frees its pixels.


def _exit_with(server: psutil.Process) -> None:
    """Ends this process when the server ends. A busy worker would not see its input close."""
    with suppress(psutil.Error):
        while server.is_running() and server.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    os._exit(0)
