"""A scorecard of 20 metrics in 100 segments, on a million rows: python -m benchmarks.scorecard

It is two calls over HTTP: /fit-many with an Arrow table, and then /means with its model.
"""

import io
import statistics
import time

import numpy as np
import orjson
import polars as pl

from benchmarks import harness
from benchmarks.harness import call, duration, post, print_heading, print_row

ARROW = "application/vnd.apache.arrow.stream"
N_ROWS, N_SEGMENTS, ROUNDS = 1_000_000, 100, 3
METRICS = [f"metric{number}" for number in range(20)]


def experiment():
    """Segments differ in the covariate, and the effect grows with it."""
    random = np.random.default_rng(0)
    segment, is_new = random.integers(N_SEGMENTS, size=N_ROWS), random.random(N_ROWS) < 0.5
    pre = random.normal(50 + segment / 5, 20)
    mean = 10 + pre * (0.8 + 0.02 * is_new)
    metrics = {name: random.normal(mean, 12) for name in METRICS}
    arm = pl.Series(np.where(is_new, "new", "control"), dtype=pl.Categorical)
    return pl.DataFrame({"segment": segment, "arm": arm, "pre": pre, **metrics})


def timed(service, request):
    started = time.perf_counter()
    body = call(service, request)
    return time.perf_counter() - started, orjson.loads(body)


def check(table, lifts):
    """The first effect is the coefficient of the arm, with the covariate centred in its segment."""
    rows = table.filter(segment=0)
    is_new, pre = (rows["arm"] == "new").to_numpy(), (rows["pre"] - rows["pre"].mean()).to_numpy()
    design = np.c_[np.ones(len(rows)), is_new, pre, is_new * pre]
    effect = np.linalg.lstsq(design, rows[METRICS[0]].to_numpy())[0][1]
    assert len(lifts) == N_SEGMENTS * len(METRICS)
    np.testing.assert_allclose(lifts[0]["estimate"], effect)


if __name__ == "__main__":
    table, upload = experiment(), io.BytesIO()
    table.write_ipc_stream(upload)
    formula = f"cbind({', '.join(METRICS)}) ~ arm * center(pre)"
    fit = post(
        "/fit-many", upload.getvalue(), ARROW, formula=formula, by="segment", covariance="HC2"
    )
    question = {"of": "arm", "relative": True, "adjust": "fdr"}
    with harness.leastwise() as service:
        fit_times, fits = zip(*(timed(service, fit) for _ in range(ROUNDS)), strict=True)
        # Only the first call must open the string, so it is the one to report.
        means_time, means = timed(service, post("/means", question | {"model": fits[0]["model"]}))
    check(table, means["comparisons"])
    print_heading("call", "time")
    print_row("/fit-many, 2,000 fits with HC2", duration(statistics.median(fit_times)))
    print_row("/means, 4,000 means and 2,000 lifts", duration(means_time))
