"""A mixed model's posterior over HTTP, against a sampler and against its own fit, in one run.

    python -m benchmarks.mixed_posterior PEERS [--python PYTHON]

PEERS is a folder with peer_posterior.py, and PYTHON has PyMC and nutpie.
"""

import argparse
import io
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson
import polars as pl

from benchmarks import harness
from benchmarks.data import REPEATED_FORMULA, repeated_measures
from benchmarks.grouped import ARROW, medians
from benchmarks.harness import call, duration, post, print_heading, print_row

SAMPLER_RUNS = 3


def sampled(folder, python, data):
    """The sampler's median seconds to compile and to sample, and its interval for the slope."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        pl.DataFrame(data).select(pl.all().implode()).write_ndjson(file.name)
        command = [python, folder / "peer_posterior.py", file.name, "time", "day", "subject"]
        options = {"env": harness.peer_environment(), "text": True, "stderr": subprocess.DEVNULL}
        outputs = [subprocess.check_output(command, **options) for _ in range(SAMPLER_RUNS)]
    seconds = [map(float, re.findall(r"([\d.]+) s\b", output)) for output in outputs]
    low, _, high = re.search(r"^slope \[(.*)\]", outputs[0], re.MULTILINE)[1].split()
    return *map(statistics.median, zip(*seconds, strict=True)), f"{low} to {high}"


def against_the_sampler(service, folder, python):
    data = repeated_measures(18, 10)
    request = post("/posterior", {"formula": REPEATED_FORMULA, "data": data})
    (own,) = medians([(service, request)])
    slope = orjson.loads(call(service, request))["coefficients"][1]
    compiling, sampling, interval = sampled(folder, python, data)
    print_heading("180 rows, 18 subjects", "time", "times as long", "the slope's interval")
    print_row("Leastwise", duration(own), 1, f"{slope['cred_low']:.3f} to {slope['cred_high']:.3f}")
    for title, seconds in ("sampling alone", sampling), ("with compiling", compiling + sampling):
        print_row(f"nutpie, {title}", duration(seconds), f"{seconds / own:.1f}", interval)


def against_the_fit(service):
    """Arrow is read fastest, so it gives the worst ratio."""
    pl.DataFrame(repeated_measures(10_000, 20)).write_ipc_stream(body := io.BytesIO())
    print_heading("200,000 rows, 10,000 subjects", "/posterior", "/fit", "times as long")
    for formula in REPEATED_FORMULA, "time ~ day + (1 | subject)":
        requests = [
            post(path, body.getvalue(), ARROW, formula=formula) for path in ("/posterior", "/fit")
        ]
        posterior, fit = medians([(service, request) for request in requests])
        title = f"`{formula}`".replace("|", r"\|")
        print_row(title, duration(posterior), duration(fit), f"{posterior / fit:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", type=Path)
    parser.add_argument("--python", default=sys.executable)
    given = parser.parse_args()
    with harness.leastwise() as service:
        against_the_sampler(service, given.peers, given.python)
        print()
        against_the_fit(service)


if __name__ == "__main__":
    main()
