"""The main workloads beside the faster peer: python -m benchmarks.headline [WORD...]"""

import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np
import orjson

from benchmarks import data
from benchmarks.harness import (
    call,
    duration,
    has_plumber,
    is_chosen,
    leastwise,
    peer,
    peer_environment,
    post,
    print_heading,
    print_row,
    race,
    throughput_race,
)


def matrix_fit(rows, columns):
    request = post("/fit", data.matrix(rows, columns))
    # R's JSON reader takes too long over the largest body to be worth the wait.
    return request, dict.fromkeys(
        ["numpy", "statsmodels", "plumber"][: 3 if rows < 1e5 else 2], request
    )


def formula_fit():
    y, x, z = data.table(1_000, 2).values()
    request = post(
        "/fit",
        {"formula": "y ~ x * g + z", "data": {"y": y, "x": x, "z": z, "g": data.labels(1_000, 4)}},
    )
    return request, {"statsmodels": request}


def csv_fit():
    body, formula = data.csv(data.table(1_000_000, 20)), data.formula(20)
    return post("/fit", body, "text/csv", formula=formula), {
        "statsmodels": post("/fit-csv", body, "text/csv", formula=formula)
    }


def prediction(ours, rows):
    fit = orjson.loads(call(ours, post("/fit", data.matrix(1_000, 10) | {"include": ["vcov"]})))
    new = {"X": data.matrix(rows, 10, seed=1)["X"]}
    theirs = {
        "beta": [row["estimate"] for row in fit["coefficients"]],
        "covariance": fit["vcov"],
        "sigma": fit["summary"]["sigma"],
        "df": fit["summary"]["df_residual"],
    }
    return post("/predict", new | {"model": fit["model"]}), {
        "numpy": post("/predict", new | theirs)
    }


def simulation():
    request = post(
        "/simulate",
        {"X": data.matrix(100_000, 10)["X"], "coefficients": np.ones(11), "sigma": 1, "seed": 1},
    )
    return request, {"numpy": request}


def over_http():
    with ExitStack() as stack:
        ours = stack.enter_context(leastwise())
        names = ["numpy", "statsmodels", *["plumber"] * has_plumber()]
        peers = {name: stack.enter_context(peer(name)) for name in names}
        for title, target, workload in [
            ("/fit, JSON, 100 x 1 (throughput)", 1, lambda: matrix_fit(100, 1)),
            ("/fit, JSON, 10,000 x 10", 8, lambda: matrix_fit(10_000, 10)),
            ("/fit, JSON, 200,000 x 20", 10, lambda: matrix_fit(200_000, 20)),
            ("/fit, `y ~ x * g + z`, 1,000 rows", 15, formula_fit),
            ("/fit, CSV, 1,000,000 x 20", 5, csv_fit),
            ("/predict, 1 row x 10 (throughput)", 1, lambda: prediction(ours, 1)),
            ("/predict, 100,000 x 10", 8, lambda: prediction(ours, 100_000)),
            ("/simulate, 100,000 x 10", 6, simulation),
        ]:
            if is_chosen(title):
                request, theirs = workload()
                rivals = {name: (peers[name], theirs[name]) for name in theirs if name in peers}
                timer = throughput_race if "throughput" in title else race
                seconds, *others = timer([(ours, request), *rivals.values()])
                report(title, target, seconds, dict(zip(rivals, others, strict=True)))


def engine_alone():
    if is_chosen(title := "the engine alone, 1,000,000 x 20"):
        # Each in its own process, so that the peers keep their BLAS threads.
        times = {
            name: float(
                subprocess.check_output(
                    [sys.executable, "-m", "benchmarks.engine", name], env=peer_environment()
                )
            )
            for name in ("leastwise", "statsmodels", "scikit-learn")
        }
        report(title, 5, times.pop("leastwise"), times)


def report(title, target, seconds, others):
    rivals = ", ".join(f"{name} {duration(time)}" for name, time in others.items())
    print_row(
        title, duration(seconds), rivals, f"{min(others.values()) / seconds:.1f}x", f"{target}x"
    )


def peak_memory():
    print()
    print_heading("peak memory of a fresh server", "Leastwise", "peers")
    for title, workload in [
        ("JSON, 200,000 x 20", lambda: matrix_fit(200_000, 20)),
        ("CSV, 1,000,000 x 20", csv_fit),
    ]:
        request, theirs = workload()
        peaks = []
        for start, sent in [
            (leastwise(), request),
            *((peer(name), theirs[name]) for name in theirs),
        ]:
            with start as service:
                peaks.append(f"{service.peak_memory(partial(call, service, sent)):,.0f} MB")
        print_row(title, peaks[0], ", ".join(map(" ".join, zip(theirs, peaks[1:], strict=True))))


if __name__ == "__main__":
    print_heading("workload", "Leastwise", "peers", "ratio", "target")
    over_http()
    engine_alone()
    if is_chosen("memory"):
        peak_memory()
