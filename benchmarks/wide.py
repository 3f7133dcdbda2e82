"""Everything else, small and large, beside statsmodels: python -m benchmarks.wide [WORD...]"""

import io
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

import numpy as np
import orjson
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.harness import (
    call,
    duration,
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
from leastwise import Client
from leastwise.api.media import FILE_TYPES
from leastwise.settings import usable_cores
from tests.service import LEASTWISE

CSV, _, XLSX, *_, PARQUET, _, ARROW, _ = FILE_TYPES
SIZES = (1_000, 100_000)
FORMULA = data.formula(10)
NORMAL_PRIOR = {"kind": "normal", "mean": 0, "sd": 10, "log_sigma_mean": 0, "log_sigma_sd": 1}


def table_fit(rows, formula=FORMULA, more=lambda rows: {}, **options):
    return post("/fit", {"formula": formula, "data": data.table(rows, 10) | more(rows), **options})


def records(rows):
    return post("/fit", {"formula": FORMULA, "data": pl.DataFrame(data.table(rows, 10)).to_dicts()})


def gaps(rows):
    return {
        f"x{k}": np.where(np.arange(rows) % 100 == k, np.nan, data.table(rows, 10)[f"x{k}"])
        for k in range(1, 11)
    }


def factor(levels):
    return lambda rows: {"g": data.labels(rows, levels), "h": data.labels(rows, 3, seed=2)}


def weights(rows):
    return {"w": 1.0 + np.arange(rows) % 7}


def timestamps(rows):
    return {"t": 1.7e9 + np.arange(rows), "g": data.labels(rows, 2)}


def file_fit(kind, write, rows, more=lambda rows: {}):
    write(pd.DataFrame(data.table(rows, 10) | more(rows)), buffer := io.BytesIO())
    return post("/fit", buffer.getvalue(), kind, formula=FORMULA)


def csv_fit(rows, more=lambda rows: {}, formula=FORMULA, **options):
    frame = pl.DataFrame(data.table(rows, 10) | more(rows)).fill_nan(None)
    return post("/fit", data.csv(frame, **options), CSV, formula=formula)


def picture(accept, rows):
    return post("/fit", data.matrix(rows, 1), accept=accept)


def comparison(rows):
    return post(
        "/compare",
        {"formulas": [data.formula(k) for k in (2, 5, 10)], "data": data.table(rows, 10)},
    )


def means(rows):
    return post("/ttest", dict(zip("xy", data.table(rows, 1).values(), strict=True)))


def power(rows):
    return post(
        "/power",
        {
            "X": data.matrix(rows, 1)["X"],
            "coefficients": [0, 0.2],
            "sigma": 1,
            "replicates": 10_000,
        },
    )


WORKLOADS = {
    "records": (records, SIZES),
    "nulls": (partial(table_fit, more=gaps), SIZES),
    "text columns": (partial(table_fit, formula=f"{FORMULA} + g + h", more=factor(8)), SIZES),
    "1,000 columns": (lambda rows: post("/fit", data.matrix(rows, 1_000)), (5_000,)),
    "a factor with 500 levels": (
        partial(table_fit, formula="y ~ x1 + g", more=factor(500)),
        (2_000, 50_000),
    ),
    "weights": (partial(table_fit, more=weights, weights="w"), SIZES),
    **{name: (partial(table_fit, covariance=name), SIZES) for name in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": (partial(table_fit, more=factor(200), cluster="g"), SIZES),
    "HAC": (partial(table_fit, covariance="HAC", lags=10), SIZES),
    **{
        f"include {name}": (partial(table_fit, include=[name]), SIZES)
        for name in ("vcov", "rows", "anova", "diagnostics")
    },
    "extended precision": (
        partial(table_fit, formula=f"{FORMULA} + t * g", more=timestamps),
        SIZES,
    ),
    "CSV": (csv_fit, (100, 100_000, 1_000_000)),
    "CSV with NA and text": (
        partial(
            csv_fit,
            more=lambda rows: gaps(rows) | factor(8)(rows),
            formula=f"{FORMULA} + g",
            null_value="NA",
        ),
        (500_000,),
    ),
    "CSV with decimal commas": (partial(csv_fit, separator=";", decimal_comma=True), (500_000,)),
    "CSV with quoted text": (
        partial(csv_fit, more=factor(8), formula=f"{FORMULA} + g", quote_style="non_numeric"),
        (500_000,),
    ),
    "Parquet with unused text": (
        partial(file_fit, PARQUET, pd.DataFrame.to_parquet, more=factor(1_000)),
        (1_000_000,),
    ),
    "Parquet": (partial(file_fit, PARQUET, pd.DataFrame.to_parquet), (1_000, 1_000_000)),
    "Arrow": (partial(file_fit, ARROW, pd.DataFrame.to_feather), (1_000, 1_000_000)),
    "xlsx": (partial(file_fit, XLSX, partial(pd.DataFrame.to_excel, index=False)), (1_000, 20_000)),
    "/ttest": (means, SIZES),
    "/compare": (comparison, SIZES),
    "/power, 10,000 replicates": (power, (100,)),
    "plot as SVG": (partial(picture, "image/svg+xml"), (100, 500_000)),
    "plot as PNG": (partial(picture, "image/png"), (100, 500_000)),
}


def report(title, rows, ours, theirs):
    print_row(
        title,
        f"{rows:,}" if rows else "",
        duration(ours),
        duration(theirs),
        f"{theirs / ours:.1f}x",
    )


def beside_statsmodels(ours, theirs):
    for title, (request_for, sizes) in WORKLOADS.items():
        for rows in sizes if is_chosen(title) else ():
            request = request_for(rows)
            report(title, rows, *race([(ours, request), (theirs, request)]))
    if is_chosen("/test"):
        rows, claims = (
            {"formula": FORMULA, "data": data.table(1_000, 10)},
            {"hypotheses": ["x1 = x2", "x3 = 0"]},
        )
        requests = (
            post("/test", {"model": model_of(ours, rows)} | claims),
            post("/test", rows | claims),
        )
        report("/test", 1_000, *race(list(zip((ours, theirs), requests, strict=True))))


def model_of(service, request):
    return orjson.loads(call(service, post("/fit", request)))["model"]


def seconds_to_run(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=peer_environment())
    return time.perf_counter() - started


def command_line():
    script = "import sys, pandas, statsmodels.formula.api as smf\n"
    script += "print(smf.ols(sys.argv[1], pandas.read_csv(sys.argv[2])).fit().summary())"
    for rows in (100, 2_000_000):
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            file.write(data.csv(data.table(rows, 10)))
            file.flush()
            commands = (LEASTWISE, "fit"), (sys.executable, "-c", script)
            times = [
                [seconds_to_run(*command, FORMULA, file.name) for command in commands]
                for _ in range(3)
            ]
            report("the command line", rows, *np.median(times, axis=0))


def python_client(ours):
    """Beside statsmodels on a pandas frame in this process, with BLAS as a caller has it."""

    def statsmodels(formula, frame):
        fit = smf.ols(formula, frame).fit()
        return fit.pvalues, fit.conf_int(), fit.f_pvalue

    local, remote = Client(), Client(ours.url, trust_env=False)
    formula = f"{FORMULA} + g"
    with remote, threadpool_limits(usable_cores()), tempfile.NamedTemporaryFile() as file:
        for rows in (100, 10_000, 1_000_000):
            columns = data.table(rows, 10) | factor(8)(rows)
            frame, polars = pd.DataFrame(columns), pl.DataFrame(columns)
            polars.write_parquet(file.name)
            fits = {
                "pandas": partial(local.fit, formula, frame),
                "polars": partial(local.fit, formula, polars),
                "pyarrow": partial(local.fit, formula, polars.to_arrow()),
                "a dict": partial(local.fit, formula, columns),
                "a path": partial(local.fit, formula, file.name),
                "pandas, to a server": partial(remote.fit, formula, frame),
            }
            repeat = partial(timeit.repeat, number=1, repeat=20 if rows < 1e6 else 3)
            theirs = min(repeat(partial(statsmodels, formula, frame)))
            for title, fit in fits.items():
                report(f"the client, from {title}", rows, min(repeat(fit)), theirs)


def start_up():
    def seconds_to_answer(service):
        started = time.perf_counter()
        with service:
            return time.perf_counter() - started

    times = [
        [seconds_to_answer(leastwise(warm_up_seconds=0)), seconds_to_answer(peer("statsmodels"))]
        for _ in range(3)
    ]
    report("start-up", None, *np.median(times, axis=0))


def without_a_peer(ours):
    model = model_of(ours, data.matrix(1_000, 19))
    conjugate = {"kind": "conjugate", "mean": 0, "scale": 10, "shape": 1, "rate": 1}
    requests = {
        "/fit, 100 x 1": post("/fit", data.matrix(100, 1)),
        "/posterior, reference": post("/posterior", {"model": model}),
        "/posterior, conjugate": post("/posterior", {"model": model, "prior": conjugate}),
        "/posterior, normal": post("/posterior", {"model": model, "prior": NORMAL_PRIOR}),
        "/posterior, variational": post(
            "/posterior", {"model": model, "prior": NORMAL_PRIOR, "method": "variational_laplace"}
        ),
        "/merge, 10 models": post(
            "/merge", {"models": [model_of(ours, data.matrix(100, 19, seed)) for seed in range(10)]}
        ),
    }
    times = race([(ours, request) for request in requests.values()])
    print()
    print_heading("20 coefficients", "Leastwise", "in 100-row fits")
    for title, seconds in zip(requests, times, strict=True):
        print_row(title, duration(seconds), f"{seconds / times[0]:.1f}")


def two_workers(one):
    request = post("/fit", data.matrix(100, 1))
    with leastwise("--workers", "2") as two:
        time.sleep(3)  # the first worker answers before the second is up
        single, double = throughput_race([(one, request), (two, request)])
    print(f"\nTwo workers serve {single / double:.1f}x as many 100 x 1 fits as one.")


if __name__ == "__main__":
    print_heading("workload", "rows", "Leastwise", "statsmodels", "ratio")
    with leastwise() as ours, peer("wide") as theirs:
        beside_statsmodels(ours, theirs)
        for title, measure in {
            "command line": command_line,
            "client": partial(python_client, ours),
            "start-up": start_up,
            "/posterior /merge": partial(without_a_peer, ours),
            "two workers": partial(two_workers, ours),
        }.items():
            if is_chosen(title):
                measure()
