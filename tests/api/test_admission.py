"""No request can take the service down, or shut out another."""

import gzip
import io
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import orjson
import polars as pl
import psutil
import pytest

from leastwise.server.worker import Worker
from tests.samples import study
from tests.service import Client, answer, connect, held, refusal, running_server, wait_until
from tests.tables.test_hostile_files import with_rows

MIB = 2**20
BUDGET = 200 * MIB
JSON = {"content-type": "application/json"}
MEDIUM = b'{"X": [1, 2, 3], "y": [1, 2, 4]}'.ljust(20 * MIB)
SMALL_FILE = b"y,x\n1,1\n2,3\n4,4\n"
SLOW = orjson.dumps(
    {
        "formula": "y ~ factor(g)",
        "data": {"g": {"levels": list(range(400))}},
        "n": 1_000_000,
        "coefficients": [0] * 400,
        "sigma": 1,
        "replicates": 10,
    }
)


@pytest.fixture(scope="module")
def tight():
    with running_server(memory_budget_bytes=BUDGET, queue_seconds=50) as server:
        yield server


@pytest.fixture
def client(tight):
    with Client(tight.url) as client:
        yield client
        assert answer(client.send_file("/fit", SMALL_FILE, formula="y ~ x"))["summary"]["n"] == 3
        wait_until(lambda: not held(client))


@contextmanager
def begun(url, length, sent=b"", path="/fit"):
    """A connection that has sent its headers and only some of its body."""
    with connect(url) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + sent)
        yield connection


@contextmanager
def slow_work(api):
    before = held(api)
    with begun(api.base_url, len(SLOW), SLOW, "/power") as connection:
        wait_until(lambda: held(api) > before + 30 * MIB)
        yield connection


def labelled(n, length):
    """A request of a few bytes whose answer has about n times length."""
    data = {"g": {"levels": ["a" * length, "b" * length]}}
    return {"formula": "y ~ g", "data": data, "n": n, "coefficients": [0, 1], "sigma": 1}


def test_17_million_numbers_and_a_null_cannot_abort_the_server(client):
    body = b'{"formula": "y ~ 1", "data": {"y": [%bnull]}}' % (b"1," * 17_000_000)
    assert "MEMORY_BUDGET_BYTES" in refusal(client.post("/fit", content=body, headers=JSON))


def test_the_budget_holds_for_an_answer(client):
    assert "MEMORY_BUDGET_BYTES" in client.refused("/simulate", **labelled(8_000_000, 500))
    request = labelled(5_000, 1)
    request["data"]["unused"] = {"levels": ["a" * 100_000]}
    assert "MEMORY_BUDGET_BYTES" in client.refused("/simulate", **request)


def test_the_budget_holds_for_gzipped_records(client):
    body = gzip.compress(b'{"formula": "y ~ x", "data": [%b{}]}' % (b"{}," * 8_000_000), 1)
    response = client.post("/fit", content=body, headers=JSON | {"content-encoding": "gzip"})
    assert "MEMORY_BUDGET_BYTES" in refusal(response)


def test_records_with_many_keys_between_them_get_an_answer(client):
    records = [{"y": row, f"x{row % 1_900}": 1} for row in range(20_000)]
    assert client.refused("/fit", formula="y ~ .", data=records)


def test_requests_that_fit_only_one_at_a_time_are_served_or_told_to_come_back(client):
    def send(_):
        while True:
            response = client.send_json("/simulate", **labelled(75_000, 500))
            if response.status_code != 503:
                return len(answer(response)["dataset"]["data"]["g"])
            assert "capacity" in refusal(response, 503)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(send, range(3))) == [75_000] * 3


def test_a_request_is_not_blamed_for_what_others_left_in_its_worker(api, configure, monkeypatch):
    configure(memory_budget_bytes=2 * BUDGET, queue_seconds=50)
    measure, exchange, used = Worker.memory, Worker.exchange, []

    def cluttered(worker):
        return measure(worker) + 300 * MIB * (worker in used[:1] and worker.is_alive())

    def noted(worker, *arguments):
        headers = exchange(worker, *arguments)
        used.append(worker)
        return headers

    monkeypatch.setattr(Worker, "memory", cluttered)
    monkeypatch.setattr(Worker, "exchange", noted)
    assert api.send_file("/fit", SMALL_FILE, formula="y ~ x").is_success
    assert api.send_json("/simulate", **labelled(100_000, 500)).is_success


def test_a_crowd_of_uploads_is_served(client):
    body = MEDIUM[: MIB // 2]
    with ExitStack() as stack:
        crowd = [
            stack.enter_context(begun(client.base_url, len(body), body[:-1])) for _ in range(80)
        ]
        wait_until(lambda: held(client) > 39 * MIB)
        for connection in reversed(crowd):
            connection.sendall(b" ")
        assert {connection.recv(12) for connection in crowd} == {b"HTTP/1.1 200"}


def test_a_far_cell_in_a_workbook_is_refused_for_its_size(client):
    book = with_rows(b'<row r="1000000"><c r="CV1000000"><v>1</v></c></row>')
    assert "MEMORY_BUDGET_BYTES" in refusal(client.send_file("/columns", book))
    book = with_rows(b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>')
    assert "stray cell" in refusal(client.send_file("/columns", book))


def test_fits_of_records_do_not_wait_for_each_other(client):
    records = [{"y": row % 7, "x": row} for row in range(250_000)]
    with ThreadPoolExecutor(2) as pool:
        fits = pool.map(lambda _: client.fit("y ~ x", records, include=["rows"]), range(2))
        assert [len(fit["rows"]["fitted"]) for fit in fits] == [250_000] * 2


def test_a_slow_sender_or_reader_holds_only_its_own_bytes(client):
    request = orjson.dumps(labelled(60_000, 500))
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(begun(client.base_url, 150 * MIB, b"{"))
        reader = stack.enter_context(begun(client.base_url, len(request), request, "/simulate"))
        assert reader.recv(12) == b"HTTP/1.1 200"
        stack.enter_context(begun(client.base_url, 150 * MIB, MEDIUM))
        wait_until(lambda: 30 * MIB < held(client) < 50 * MIB)
        assert answer(client.post("/fit", content=MEDIUM, headers=JSON))["summary"]["n"] == 3


def test_a_slow_sender_or_reader_holds_them_for_a_bounded_time(api, configure):
    request = orjson.dumps(labelled(60_000, 500))
    with begun(api.base_url, len(request), request, "/simulate") as reader:
        configure(stall_seconds=0.5)
        assert reader.recv(12) == b"HTTP/1.1 200"
        for length, sent in ((100, b""), (len(MEDIUM), MEDIUM[: 2 * MIB])):
            with begun(api.base_url, length, sent) as sender:
                assert sender.recv(12) == b"HTTP/1.1 408"
        wait_until(lambda: not held(api), 10)


def test_a_client_that_ends_its_side_still_gets_a_small_answer(tight):
    body = MEDIUM.rstrip()
    server = psutil.Process(tight.process.pid)
    server.suspend()  # so that the request and its end are both waiting
    with ExitStack() as stack:
        stack.callback(server.resume)
        connection = stack.enter_context(begun(tight.url, len(body), body))
        connection.shutdown(socket.SHUT_WR)
        server.resume()
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_headers_have_a_limit_of_size_and_time(api, configure):
    with Client(str(api.base_url)) as client:
        assert client.get("/health", headers={"x": "a" * 60_000}).is_success
        for length in (70_000, 4 * MIB):
            assert "64 KiB" in refusal(client.get("/health", headers={"x": "a" * length}), 431)
    configure(stall_seconds=0.5)
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(api.base_url)) for _ in range(100)]
        silent[-1].sendall(b"GET /health HTTP/1.1\r\nHost")
        assert [connection.recv(1) for connection in silent] == [b""] * 100


def test_a_damaged_file_leaves_only_our_own_lines_in_the_log(tight, client):
    frame = pl.DataFrame({"y": np.arange(50.0), "x": list("ab") * 25})
    random, statuses = np.random.default_rng(0), set()
    for write in (frame.write_ipc, frame.write_parquet):
        write(file := io.BytesIO())
        for _ in range(40):
            damaged = np.frombuffer(file.getvalue(), np.uint8).copy()
            damaged[random.integers(8, len(damaged) - 8, 3)] = 127
            statuses.add(client.send_file("/fit", damaged.tobytes(), formula="y ~ x").status_code)
    assert {400} <= statuses <= {200, 400, 413, 422}
    assert all("level" in json.loads(line) for line in tight.log.read_text().splitlines())


def test_a_killed_worker_costs_one_request_and_is_replaced(tight, client):
    with slow_work(client) as connection:
        workers = psutil.Process(tight.process.pid).children()
        for worker in workers:
            worker.kill()
        assert b"500 " in connection.recv(13)
        assert b"application/problem+json" in connection.recv(1_000)


@pytest.mark.parametrize("body", [MEDIUM[: MIB // 2], MEDIUM], ids=["queued", "streamed"])
def test_an_idle_worker_that_dies_as_a_request_comes_costs_nothing(tight, client, body):
    assert client.post("/fit", content=body, headers=JSON).is_success
    workers = psutil.Process(tight.process.pid).children()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.suspend()  # so that it still looks alive when the request is given to it
    with begun(tight.url, len(body), body) as connection:
        wait_until(lambda: held(client))
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_workers_that_cannot_start_are_reported_and_tried_again_on_demand(tmp_path, monkeypatch):
    fault = tmp_path / "fault"
    fault.touch()
    (tmp_path / "sitecustomize.py").write_text(f"""
import os, sys
if "-m" in sys.orig_argv:
    print("Welcome to this machine", end="", flush=True)
    if os.path.exists({str(fault)!r}):
        os.kill(os.getpid(), {signal.SIGKILL:d})
""")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with running_server() as server, Client(server.url) as client:
        assert "worker" in refusal(client.send_file("/fit", SMALL_FILE, formula="y ~ x"), 503)
        assert "worker" in refusal(client.get("/health"), 503)
        time.sleep(1.5)
        assert 1 <= server.log.read_text().count("code -9. Welcome to this machine") <= 5
        fault.unlink()
        wait_until(lambda: client.get("/health").is_success)
        assert answer(client.send_file("/fit", SMALL_FILE, formula="y ~ x"))["summary"]["n"] == 3


@pytest.mark.parametrize("processes", [1, 2])
def test_no_worker_outlives_the_server(processes):
    def has_ended(worker):
        with suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    with running_server(workers=processes) as server, Client(server.url) as client:
        with slow_work(client):
            workers = psutil.Process(server.process.pid).children(recursive=True)
            server.process.kill()
        assert workers
        wait_until(lambda: all(map(has_ended, workers)), 30)


def test_past_capacity_only_small_requests_are_served_until_the_clients_leave(api, configure):
    configure(queue_length=0, queue_seconds=50, workers=64)  # two lanes on any machine
    with slow_work(api), slow_work(api):
        late = api.post("/fit", content=MEDIUM, headers=JSON)
        assert "capacity" in refusal(late, 503)
        assert int(late.headers["retry-after"]) > 0
        assert "capacity" in refusal(api.post("/power", content=SLOW, headers=JSON), 503)
        assert api.send_file("/fit", SMALL_FILE, "image/png", formula="y ~ x").is_success
    wait_until(lambda: not held(api), 15)
    assert '_count{path="/power",status="499"} 2' in api.get("/metrics").text


def test_a_client_that_is_still_uploading_gets_its_refusal(api, configure):
    configure(memory_budget_bytes=10 * MIB)
    response = api.post("/fit", content=MEDIUM, headers=JSON | {"connection": "close"})
    assert "MEMORY_BUDGET_BYTES" in refusal(response)
    with begun(api.base_url, 2**40) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_work_stops_at_its_deadline(api, configure):
    with slow_work(api) as connection:
        configure(deadline_seconds=0.05)
        assert connection.recv(12) == b"HTTP/1.1 503"


def test_concurrent_answers_equal_serial_ones(api):
    requests = [
        {"formula": "y ~ g * x + z", "data": study(n, seed), "covariance": "HC3"}
        for seed, n in enumerate([50, 40_000, 500, 90_000] * 2)
    ]
    serial = [api.fit(**request) for request in requests]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda request: api.fit(**request), requests)) == serial


def test_sigterm_lets_a_request_in_flight_finish():
    body = orjson.dumps({"X": np.arange(10**5).tolist(), "y": [1, 2] * 50_000})
    with running_server() as server, begun(server.url, len(body), body[:-1]) as connection:
        with Client(server.url) as client:
            wait_until(lambda: held(client))
        server.process.terminate()
        wait_until(lambda: "Waiting for connections" in server.log.read_text())
        connection.sendall(body[-1:])
        assert connection.recv(12) == b"HTTP/1.1 200"
