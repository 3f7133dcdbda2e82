"""One server under too much load, and under a long load: python -m benchmarks.overload [WORD...]

It ends with an error if a promise is broken. Linux only.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import orjson

from benchmarks import data
from benchmarks.harness import call, is_chosen, leastwise, post, receive

BUDGET_BYTES = 2**30
SECONDS = 30
CLIENTS = 6
MIXED_REQUESTS = 100_000


def exchange(connection, request):
    connection.sendall(request)
    return receive(connection)


def too_much():
    """Six clients send 80 MB fits while a small request is sent every 20 ms."""
    request = post("/fit", data.matrix(200_000, 20))
    probes = [
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
        post("/fit", data.matrix(100, 1)),
        post("/fit", data.csv(data.table(100, 1)), "text/csv", formula=data.formula(1)),
    ]
    with (
        leastwise(memory_budget_bytes=BUDGET_BYTES, queue_length=2, warm_up_seconds=15) as service,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        idle, until = service.memory(), time.monotonic() + SECONDS

        def keep_sending(_):
            statuses = []
            while time.monotonic() < until:
                with service.connect() as connection:
                    statuses.append(exchange(connection, request)[0])
                time.sleep(1 if statuses[-1] == 503 else 0)
            return statuses

        def keep_asking():
            while (started := time.monotonic()) < until:
                call(service, probes[len(waits) % len(probes)])
                waits.append(time.monotonic() - started)
                time.sleep(0.02)

        sending, waits = pool.map(keep_sending, range(CLIENTS)), []
        peak = service.peak_memory(keep_asking)
        statuses = Counter(status for part in sending for status in part)
    first, waits = waits[: len(probes)], waits[len(probes) :]
    print(f"From rest, a small upload waited {max(first):.2f} s for a second worker to start.")
    print(f"Overload: statuses {dict(statuses)}, slowest of {len(waits)} small {max(waits):.2f} s.")
    print(f"Memory in MB: {idle:,.0f} idle, {peak:,.0f} at peak, {BUDGET_BYTES / 1e6:,.0f} budget.")
    assert set(statuses) <= {200, 503}
    assert max(waits) < 0.5
    assert peak - idle < BUDGET_BYTES / 1e6


def mixed_requests(service, number):
    """With the fit here, ten requests with names of their own, so every cache keeps filling."""
    y, x = data.table(50, 1, seed=number).values()
    name, levels = f"x{number}", [f"{level}n{number}" for level in data.labels(50, 3)]
    rows = {"data": {"y": y, name: x, "g": levels}}
    fit = {"formula": f"y ~ center({name}) + g"} | rows
    model = {"model": orjson.loads(call(service, post("/fit", fit)))["model"]}
    return [
        post("/fit", fit | {"covariance": "HC3", "include": ["rows", "anova"]}),
        post("/fit", data.csv(rows["data"]), "text/csv", formula=fit["formula"]),
        post("/fit", fit | {"formula": f"y ~ unknown{number}"}),
        post(
            "/fit",
            data.matrix(20 + number % 50, 1 + number % 9),
            accept="image/svg+xml" if number % 50 == 0 else "text/plain",
        ),
        post("/predict", model | rows),
        post("/simulate", model | rows | {"seed": number}),
        post("/test", model | {"hypotheses": [f"center({name}) = {number}"]}),
        post("/posterior", model | {"draws": 10, "seed": number}),
        post("/merge", {"models": [model["model"]] * 2}),
    ]


def long_load():
    """Each batch is sent from four connections at once. One in ten is then sent again, alone."""
    with leastwise() as service, ThreadPoolExecutor(4) as pool:

        def answers(requests):
            with service.connect() as connection:
                return [exchange(connection, request) for request in requests]

        memory = []
        for start in range(0, MIXED_REQUESTS // 10, 100):
            batches = [mixed_requests(service, number) for number in range(start, start + 100)]
            concurrent = list(pool.map(answers, batches))
            assert {status for batch in concurrent for status, _ in batch} == {200, 422}
            assert concurrent[::10] == list(map(answers, batches[::10]))
            memory.append(service.memory())
    fifths = [f"{value:,.0f}" for value in memory[19::20]]
    print(f"Memory after each fifth of {MIXED_REQUESTS:,} mixed requests: {', '.join(fifths)} MB.")
    print("Concurrent answers equalled serial ones.")
    assert memory[-1] < 1.05 * memory[len(memory) // 2]


if __name__ == "__main__":
    if is_chosen("too much"):
        too_much()
    if is_chosen("long load"):
        long_load()
