"""A worker process: the loop that it runs, and the server's handle on it.

They talk over its standard input and output. A message is a short JSON head and then raw bytes.
"""

import gc
import io
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import IO, Any

import orjson
import psutil

from ..errors import Problem
from ..limits import NO_LOWER_LIMITS, Allowance, PastAllowance
from ..logs import WorkerFault, describe_fault
from ..settings import ONE_BLAS_THREAD, Settings, settings
from ..tables.json_text import RUN_BYTES, Runs, read_ahead
from . import examples, media
from .exchange import Envelope, respond
from .tickets import Spool

_SIZES = struct.Struct("!IQ")
_LIMITS = [name for name in Settings.model_fields if name.startswith("max_")]
_BUFFER_BYTES = 2**20
_LONG_BODY_BYTES = 2**23  # a shorter one has all arrived before much of it is parsed


class WorkerLost(Exception):
    """The process ended. Its argument is the exit code."""


class Worker:
    """The server's handle. Its calls block, so they are made on threads."""

    def __init__(self) -> None:
        self._child, self._input, self._output = _launch()
        self._process: psutil.Process | None = None
        self._idle_bytes = 0
        self._is_killed = self._has_head = False

    def wait_until_ready(self) -> int | None:
        """Its exit code, if it ends instead."""
        try:
            head, _ = _receive(self._output)
            self._process = psutil.Process(head["pid"])  # on Windows the child is only a launcher
        except (OSError, EOFError, psutil.Error):
            return self.close()
        self._idle_bytes = self.memory()
        return None

    def send_ahead(self, envelope: Envelope, size: int, part: Spool) -> None:
        """Passes on part of a body of `size` bytes while the rest arrives. `ask` sends the last."""
        with suppress(OSError, ValueError):  # `ask` finds out that it has ended
            self._send(envelope, NO_LOWER_LIMITS, size, part.pieces())

    def ask(
        self, envelope: Envelope, allowance: Allowance, body: Spool, keep: bool, answer: Spool
    ) -> dict[str, str]:
        """Does as `respond`, but fills `answer` and returns the headers."""
        try:
            self._send(envelope, allowance, body.size, body.pieces(keep))
            self._has_head = False
            reply, size = _receive(self._output)
            answer.read_from(self._output, size)
        except (OSError, EOFError):
            raise WorkerLost(self.close()) from None
        if "raised" in reply:
            raise _PASSED_ON[reply["raised"]](*reply["arguments"])
        return dict(reply["headers"])

    def memory(self) -> int:
        """Resident bytes beyond those it began with. The libraries' own files do not count."""
        with suppress(psutil.Error):
            if self._process and not self._is_killed:
                sizes = self._process.memory_info()
                return max(int(sizes.rss) - getattr(sizes, "shared", 0) - self._idle_bytes, 0)
        return 0

    def is_alive(self) -> bool:
        return not self._is_killed and self._child.poll() is None

    def kill(self) -> None:
        self._is_killed = True
        self._child.kill()

    def close(self) -> int:
        with suppress(subprocess.TimeoutExpired):  # one that is already leaving has its own code
            self._child.wait(1)
        self.kill()
        for pipe in (self._input, self._output):
            with suppress(OSError):
                pipe.close()
        return self._child.wait()

    def _send(
        self, envelope: Envelope, allowance: Allowance, size: int, pieces: Iterable[memoryview]
    ) -> None:
        if not self._has_head:
            limits = {name: getattr(settings(), name) for name in _LIMITS}
            head = {"envelope": tuple(envelope), "allowance": allowance, "limits": limits}
            self._input.write(_head(head, size))
            self._has_head = True
        self._input.writelines(pieces)
        self._input.flush()


def _allocator_options() -> dict[str, str]:
    """Has glibc use huge pages, and keep some freed memory for the next request.

    Fresh pages can double the time of a large request. Other systems ignore this.
    """
    kept = min(settings().memory_budget_bytes // 16, 2**28)
    options = {"hugetlb": 1, "trim_threshold": kept, "mmap_threshold": kept // 8}
    tunables = (f"glibc.malloc.{name}={value}" for name, value in options.items())
    return {"GLIBC_TUNABLES": ":".join(tunables)}


def _launch() -> tuple[subprocess.Popen[Any], Any, Any]:
    """The process, and the files that write to it and read from it."""
    search_path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    start = partial(
        subprocess.Popen,
        [sys.executable, "-P", "-m", __name__, str(os.getpid())],
        stderr=subprocess.DEVNULL,  # a native library's last words may quote the data
        env=ONE_BLAS_THREAD | _allocator_options() | dict(os.environ) | search_path,
    )
    if os.name == "nt":
        child = start(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return child, child.stdin, child.stdout
    ours, theirs = socket.socketpair()  # twice as fast as a pipe
    with ours, theirs:
        for end in (ours, theirs):
            end.setblocking(True)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        return start(stdin=theirs, stdout=theirs), ours.makefile("wb"), ours.makefile("rb")


_PASSED_ON = {kind.__name__: kind for kind in (Problem, PastAllowance, MemoryError, WorkerFault)}


def _head(head: Any, size: int) -> bytes:
    text = orjson.dumps(head)
    return _SIZES.pack(len(text), size) + text


def _reply(pipe: IO[bytes], head: Any, body: bytes = b"") -> None:
    pipe.writelines((_head(head, len(body)), body))
    pipe.flush()


def _receive(pipe: IO[bytes]) -> tuple[Any, int]:
    """A message's head, and the number of bytes that follow it."""
    if len(sizes := pipe.read(_SIZES.size)) == _SIZES.size:
        head_size, size = _SIZES.unpack(sizes)
        if len(text := pipe.read(head_size)) == head_size:
            return orjson.loads(text), size
    raise EOFError


def _read_body(pipe: IO[bytes], size: int, envelope: Envelope) -> tuple[bytes, Runs]:
    """JSON takes about as long to parse as to arrive, so the two are done at once."""
    if envelope.body_type != media.JSON or envelope.is_gzipped or size < _LONG_BODY_BYTES:
        return pipe.read(size), {}
    body = io.BytesIO()

    def pieces() -> Iterator[bytes]:
        for start in range(0, size, RUN_BYTES):
            body.write(piece := pipe.read(min(RUN_BYTES, size - start)))
            yield piece

    runs = read_ahead(pieces())
    return body.getvalue(), runs


def _serve_one(requests: IO[bytes], replies: IO[bytes]) -> None:
    head, size = _receive(requests)
    vars(settings()).update(head["limits"])  # a host application may have changed them
    envelope = Envelope(*head["envelope"])
    body, runs = _read_body(requests, size, envelope)
    try:
        reply = respond(envelope, body, head["allowance"], runs)
    except Problem as problem:
        _reply(replies, {"raised": "Problem", "arguments": problem.args})
    except PastAllowance:
        _reply(replies, {"raised": "PastAllowance", "arguments": []})
    except MemoryError:
        _reply(replies, {"raised": "MemoryError", "arguments": []})
    except BaseException as error:  # a Rust panic is no Exception
        _reply(replies, {"raised": "WorkerFault", "arguments": [describe_fault(error)]})
    else:
        del body, runs
        _reply(replies, {"headers": reply.headers}, reply.body)
    if envelope.answer_type in (media.SVG, media.PNG):
        gc.collect()  # a figure refers to itself, so its pixels would stay until a rare collection


def _end_with(server: psutil.Process) -> None:
    """A worker that is busy would not notice that its input has closed."""
    with suppress(psutil.Error):
        while server.is_running() and server.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    os._exit(0)


def _main() -> None:
    # These reach the whole process group, but the server first lets its requests finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    Thread(target=_end_with, args=[psutil.Process(int(sys.argv[1]))], daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    with suppress(Problem):  # a first request loads the readers of files and the drawing library
        respond(
            Envelope("/fit", media.CSV, media.SVG, "formula=mass~flipper"), examples.CSV.encode()
        )
    gc.collect()
    gc.freeze()  # so that later collections skip the libraries' own objects
    _reply(replies, {"pid": os.getpid()})
    while True:
        _serve_one(sys.stdin.buffer, replies)


if __name__ == "__main__":
    _main()
