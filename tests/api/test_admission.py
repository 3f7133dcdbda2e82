"""One caller cannot take the service down for the rest."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import orjson

from tests.samples import study
from tests.service import Client, answer, refusal, running_server, wait_until

JSON = {"content-type": "application/json"}
MEDIUM = b'{"X": [1, 2, 3], "y": [1, 2, 4]}'.ljust(20 * 2**20)
SLOW = {
    "formula": "y ~ factor(g)",
    "data": {"g": {"levels": list(range(400))}},
    "n": 100_000,
    "coefficients": [0] * 400,
    "sigma": 1,
}


def reserved(api):
    return float(re.search(r"^leastwise_reserved_bytes (\S+)", api.get("/metrics").text, re.M)[1])


@contextmanager
def begun(url, length, sent=b"", path="/fit"):
    """A connection that has sent its headers and only some of its body."""
    with socket.create_connection(("127.0.0.1", urlsplit(str(url)).port), timeout=30) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + sent)
        yield connection


def test_past_capacity_a_client_that_is_still_uploading_gets_its_503(api, configure):
    configure(memory_budget_bytes=100 * 2**20, queue_length=0)
    with begun(api.base_url, len(MEDIUM), MEDIUM[:-1]) as first:
        wait_until(lambda: reserved(api) > 2 * len(MEDIUM))
        second = api.post("/fit", content=MEDIUM, headers=JSON | {"connection": "close"})
        assert "capacity" in refusal(second, 503)
        assert int(second.headers["retry-after"]) > 0
        assert api.fit(X=[1, 2, 3], y=[1, 2, 4])["summary"]["n"] == 3
        first.sendall(b" ")
        assert first.recv(12) == b"HTTP/1.1 200"
    wait_until(lambda: not reserved(api))


def test_a_short_queue_waits_its_turn(api, configure):
    configure(memory_budget_bytes=100 * 2**20)
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda _: api.post("/fit", content=MEDIUM, headers=JSON), range(4))
        assert [response.status_code for response in responses] == [200] * 4


def test_a_promise_of_a_large_body_holds_no_share(api, configure):
    configure(memory_budget_bytes=100 * 2**20)
    with ExitStack() as stack:
        for _ in range(30):
            stack.enter_context(begun(api.base_url, 500 * 2**20, b"{"))
        wait_until(lambda: reserved(api) == 30)
        assert answer(api.post("/fit", content=MEDIUM, headers=JSON))["summary"]["n"] == 3


def test_a_stalled_upload_times_out_and_frees_its_share(api, configure):
    configure(stall_seconds=0.3)
    for length, sent in ((100, b""), (len(MEDIUM), MEDIUM[: 2**21])):
        with begun(api.base_url, length, sent) as connection:
            assert connection.recv(12) == b"HTTP/1.1 408"
    assert reserved(api) == 0


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(api):
    with begun(api.base_url, 2**40) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_work_stops_when_its_client_leaves(api):
    def abandoned():
        return api.get("/metrics").text.count('_count{path="/power",status="499"}')

    body = orjson.dumps(SLOW)
    with begun(api.base_url, len(body), body, "/power"):
        wait_until(lambda: reserved(api) > 2**28)
    wait_until(abandoned)
    assert reserved(api) == 0


def test_work_stops_at_its_deadline(api, configure):
    configure(deadline_seconds=0.05)
    assert "LEASTWISE_DEADLINE_SECONDS" in refusal(api.send_json("/power", **SLOW), 503)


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
            wait_until(lambda: reserved(client))
        server.process.terminate()
        wait_until(lambda: "Waiting for connections" in server.log.read_text())
        connection.sendall(body[-1:])
        assert connection.recv(12) == b"HTTP/1.1 200"
