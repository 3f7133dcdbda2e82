"""Starts services on loopback and times them from a client that costs next to nothing."""

import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import orjson
import psutil

from tests.service import free_port, is_up, running_server, wait_until

PEERS = Path(__file__).parent / "peers"

_ROUNDS = 5
_ROUND_SECONDS = 0.4
_CONNECTIONS = 8
_content_length = re.compile(rb"content-length: *(\d+)", re.IGNORECASE).search


class Service(NamedTuple):
    url: str
    pid: int

    def connect(self):
        connection = socket.create_connection(("127.0.0.1", urlsplit(self.url).port), timeout=600)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def memory(self):
        """In megabytes, with its workers. Pages that they share count once."""
        server, total = psutil.Process(self.pid), 0
        for place, process in enumerate([server, *server.children()]):
            with suppress(psutil.Error):
                sizes = process.memory_info()
                total += sizes.rss - sizes.shared * bool(place)
        return total / 1e6

    def peak_memory(self, work):
        """The most that `memory` gives while the work runs."""
        with ThreadPoolExecutor(1) as pool:
            running, peak = pool.submit(work), 0
            while not running.done():
                peak = max(peak, self.memory())
                time.sleep(0.005)
        running.result()
        return peak


@contextmanager
def leastwise(*flags, warm_up_seconds=5, **settings):
    """Its workers start in the background, which would disturb a measurement."""
    with running_server(*flags, **settings) as running:
        time.sleep(warm_up_seconds)
        yield Service(running.url, running.process.pid)


@contextmanager
def peer(name):
    port = free_port()
    module = "wide_peer" if name == "wide" else f"peer_{name}"
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        f"{module}:app",
        "--port",
        str(port),
        "--no-access-log",
    ]
    command += ["--app-dir", str(PEERS.parent)] * (name == "wide")
    if name == "plumber":
        command = [
            "Rscript",
            "-e",
            f"plumber::pr_run(plumber::pr('peer_plumber.R'), port = {port})",
        ]
    process = subprocess.Popen(
        command,
        cwd=PEERS,
        env=peer_environment(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    url = f"http://127.0.0.1:{port}"
    try:
        wait_until(lambda: is_up(url))
        yield Service(url, process.pid)
    finally:
        process.kill()
        process.wait()


def peer_environment():
    """Without the thread limits that are set for Leastwise."""
    return {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}


def has_plumber():
    check = ["Rscript", "-e", "library(plumber)"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode
    )


def post(path, body, content_type="application/json", accept="*/*", **options):
    """A request as the bytes to send. A dictionary is sent as JSON."""
    if isinstance(body, dict):
        body = orjson.dumps(body, lambda array: array.copy(), orjson.OPT_SERIALIZE_NUMPY)
    target = f"{path}?{urlencode(options, doseq=True)}" if options else path
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nAccept: {accept}\r\n"
    return (
        f"{head}Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )


def receive(connection):
    """The status and the body of the next answer."""
    received = connection.recv(65536)
    while b"\r\n\r\n" not in received:
        received += connection.recv(65536) or sys.exit("The service closed the connection.")
    head, _, start = received.partition(b"\r\n\r\n")
    body = bytearray(int(_content_length(head)[1]))
    body[: len(start)], filled = start, len(start)
    while filled < len(body):
        filled += connection.recv_into(memoryview(body)[filled:]) or sys.exit(
            "An answer was cut short."
        )
    return int(head[9:12]), body


def succeed(connection):
    status, body = receive(connection)
    assert status == 200, body[:500]
    return body


def call(service, request):
    with service.connect() as connection:
        connection.sendall(request)
        return succeed(connection)


def race(entrants, connections=1):
    """Median seconds per request of each (service, request). They take turns, to share noise."""
    for service, request in entrants:
        call(service, request)
    rounds = [[_round(*entrant, connections) for entrant in entrants] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def throughput_race(entrants):
    return race(entrants, _CONNECTIONS)


def _round(service, request, count):
    connections = [service.connect() for _ in range(count)]
    started, done = time.perf_counter(), 0
    for connection in connections:
        connection.sendall(request)
    for connection in connections:  # the list grows while there is time
        succeed(connection)
        done += 1
        if time.perf_counter() - started < _ROUND_SECONDS:
            connection.sendall(request)
            connections.append(connection)
    seconds = time.perf_counter() - started
    for connection in connections[:count]:
        connection.close()
    return seconds / done


def duration(seconds):
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def is_chosen(title):
    """Words on the command line choose the workloads whose titles hold them."""
    return not sys.argv[1:] or any(word in title for word in sys.argv[1:])
