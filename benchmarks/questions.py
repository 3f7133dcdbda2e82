"""/means and /invert beside a small fit: python -m benchmarks.questions

It is the CPU time from a request's bytes to its answer's. HTTP would add the same to each.
"""

import time

import numpy as np
import orjson

from benchmarks import data
from benchmarks.harness import duration, print_heading, print_row
from leastwise.api.exchange import Envelope, respond


def post(path, request):
    return Envelope(path), orjson.dumps(request, np.ndarray.tolist)


def cpu_time(request, repeats=20):
    started = time.thread_time()
    for _ in range(repeats):
        respond(*request)
    return (time.thread_time() - started) / repeats


def workloads():
    """Each model has 20 coefficients."""
    columns = data.table(1_000, 15)
    response, *numbers = columns
    rows = columns | {"arm": data.labels(1_000, 5), "site": data.labels(1_000, 20)}

    def model(*terms):
        request = post("/fit", {"formula": f"{response} ~ {' + '.join(terms)}", "data": rows})
        return orjson.loads(respond(*request).body)["model"]

    def inverse(first, others, readings=1):
        at = dict.fromkeys(others, 0.1) | {"arm": rows["arm"][0]}
        question = {"y": np.linspace(0.5, 1, readings), "solve_for": numbers[0], "at": at}
        return post("/invert", question | {"model": model("arm", first, *others)})

    lifts = {"model": model("arm", *numbers), "of": ["arm"], "relative": True}
    return {
        "/fit, 100 x 1": post("/fit", data.matrix(100, 1)),
        "/means, 5 arms, with lifts": post("/means", lifts),
        "/means, 20 levels and 190 pairs": post("/means", {"model": model("site"), "of": ["site"]}),
        "/invert, a line": inverse(numbers[0], numbers[1:]),
        "/invert, a parabola": inverse(f"{numbers[0]} + I({numbers[0]}^2)", numbers[2:]),
        "/invert, 1,000 readings of a spline": inverse(f"ns({numbers[0]}, 3)", numbers[3:], 1_000),
    }


if __name__ == "__main__":
    requests = workloads()
    times = np.median([list(map(cpu_time, requests.values())) for _ in range(7)], axis=0)
    print_heading("request", "time", "in small fits")
    for title, seconds in zip(requests, times, strict=True):
        print_row(title, duration(seconds), f"{seconds / times[0]:.1f}")
