"""Speed and peak memory of `leastwise fit` on some rows, and on ten times as many.

    python benchmarks/large_files.py [--rows 100000000] [--formats parquet csv]

The files are written to a temporary folder, one at a time: about 0.7 GB of Parquet or 1 GB of CSV
for each 10 million rows. It fails if the fit is wrong, takes 1 GB, or grows more than 1.3 times.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PREDICTORS = 10
MOST_BYTES = 10**9
MOST_GROWTH = 1.3
LEASTWISE = Path(sys.executable).parent / "leastwise"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def write(path: Path, rows: int) -> None:
    """y = 1 x1 + 2 x2 + ... + noise. Parquet has pyarrow's usual row groups of 2^20 rows."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    random = np.random.default_rng(0)
    names = [f"x{k + 1}" for k in range(PREDICTORS)] + ["y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(path, schema) as file:
        for start in range(0, rows, 2**20):
            block = random.normal(size=(PREDICTORS + 1, min(2**20, rows - start))).round(6)
            block[-1] = (block[-1] + np.arange(1, PREDICTORS + 1) @ block[:-1]).round(6)
            file.write_table(pa.table(list(block), schema=schema))


def fit(path: Path, rows: int) -> Run:
    started = time.perf_counter()
    command = [LEASTWISE, "fit", "y ~ .", path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        *_, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    answer = json.loads(output)
    assert answer["summary"]["n"] == rows
    for truth, row in enumerate(answer["coefficients"]):
        assert abs(row["estimate"] - truth) < 6 * row["std_error"], row
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit)


def measure(suffix: str, rows: int) -> Run:
    with tempfile.TemporaryDirectory(prefix="leastwise-large-") as folder:
        path = Path(folder) / f"rows.{suffix}"
        # In another process, because a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write, args=(path, rows))
        writer.start()
        writer.join()
        run = fit(path, rows)
    print(
        f"{suffix:8}{rows:>12,} rows {run.seconds:7.1f} s {run.cpu_seconds:7.1f} s of CPU"
        f"{rows / run.seconds:>12,.0f} rows/s {run.peak_bytes / 1e6:5.0f} MB",
        flush=True,
    )
    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000_000, help="the larger size")
    formats = ["parquet", "csv"]
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    options = parser.parse_args()
    passed = True
    for suffix in options.formats:
        small, large = (measure(suffix, rows) for rows in (options.rows // 10, options.rows))
        growth = large.peak_bytes / small.peak_bytes
        print(f"{suffix:8}ten times the rows take {growth:.2f} times the memory")
        passed &= growth <= MOST_GROWTH and large.peak_bytes < MOST_BYTES
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
