"""Grouped data over HTTP, against the fastest peer for each workload in the same run.

    python -m benchmarks.grouped PEERS [--python PYTHON] [--rscript RSCRIPT] [--only WORD]

PEERS is a folder with grouped_data.py, peer_groups.py and peer_fixest.R, beside a folder `files`.
PYTHON has the packages that peer_groups.py imports, and RSCRIPT has fixest and data.table.
Mixed models are also fitted by lme4, in the Rscript on the path, and by statsmodels.
"""

import argparse
import io
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.harness import call, duration, post, print_heading, print_row
from tests.service import free_port, wait_until

ARROW = "application/vnd.apache.arrow.stream"
ROUNDS = 5

# For each workload: the peer behind its route, and whether fixest is timed too.
PEERS = {
    "small mixed": ("mixedlm-rs", False),
    "random slopes": ("mixedlm-rs", False),
    "random intercepts": ("mixedlm-rs", False),
    "crossed": ("GPBoost", False),
    "panel": ("pyfixest", True),
    "movers": ("pyfixest with LSMR", False),  # fixest takes many seconds, and stops at 6 digits
    "many fits": ("polars-ols", False),
    "well connected": (None, True),
    "an instrument": (None, True),
}


def well_connected(seed=1, n=1_000_000):
    """Two large factors that meet at random, where a sparse factor would fill up."""
    random = np.random.default_rng(seed)
    x, a, b = (
        random.normal(size=(5, n)),
        random.integers(0, 100_000, n),
        random.integers(0, 20_000, n),
    )
    y = x.sum(0) + random.normal(size=100_000)[a] + random.normal(size=20_000)[b]
    columns = {f"x{place}": column for place, column in enumerate(x, 1)}
    table = pl.DataFrame({"y": y + random.normal(size=n), **columns, "a": a, "b": b})
    options = {"formula": f"y ~ {' + '.join(columns)} | a + b", "cluster": "a", "covariance": "CR1"}
    return "well connected", table, "/fit", options, None


def instrumented(seed=1, n=1_000_000):
    """A panel of firms and years, with two exogenous columns and one that needs an instrument."""
    random = np.random.default_rng(seed)
    firm, year = random.integers(0, 50_000, n), random.integers(0, 20, n)
    w1, w2, z, confounder = random.normal(size=(4, n))
    effects = random.normal(size=50_000)[firm] + random.normal(size=20)[year]
    x = z + confounder + effects + random.normal(size=n)
    y = x + w1 + w2 + confounder + effects + random.normal(size=n)
    table = pl.DataFrame({"y": y, "w1": w1, "w2": w2, "x": x, "z": z, "firm": firm, "year": year})
    options = {"formula": "y ~ w1 + w2 | firm + year | x ~ z", "cluster": "firm"}
    return "an instrument", table, "/fit", options | {"covariance": "CR1"}, None


@contextmanager
def python_peers(folder, python):
    port = free_port()
    command = [python, "-m", "uvicorn", "peer_groups:app", "--port", str(port), "--no-access-log"]
    environment = harness.peer_environment() | {"PYTHONDONTWRITEBYTECODE": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=folder, env=environment, **quiet)
    service = harness.Service(f"http://127.0.0.1:{port}", process.pid)

    def is_listening():
        assert process.poll() is None, f"{python} cannot run peer_groups.py"
        try:
            service.connect().close()
        except OSError:
            return False
        return True

    try:
        wait_until(is_listening)
        yield service
    finally:
        process.kill()
        process.wait()


def script_seconds(program, script, table, *arguments, **options):
    """What the script prints, which is its time with the table already in memory."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.write_csv(file.name)
        command = [program, str(script), file.name, *arguments]
        return float(subprocess.check_output(command, env=harness.peer_environment(), **options))


def usual_tools(table, formula):
    """How long lme4 and statsmodels take over a mixed model, if they are installed."""
    tools = {"lme4": ("Rscript", "peer_lme4.R")}
    if formula.count("|") == 1:  # statsmodels would make crossed factors into dense columns
        tools["statsmodels"] = sys.executable, "peer_mixedlm.py"
    for name, (program, script) in tools.items():
        path, quiet = Path(__file__).parent / "peers" / script, subprocess.DEVNULL
        try:
            seconds = script_seconds(program, path, table, formula, timeout=60, stderr=quiet)
            yield f"{name} {duration(seconds)}"
        except subprocess.TimeoutExpired:
            yield f"{name} over a minute"
        except (OSError, subprocess.CalledProcessError):
            yield f"{name} did not run"


def medians(entrants):
    """The seconds of each (service, request). They take turns, to share the machine's noise."""

    def seconds(service, request):
        started = time.perf_counter()
        call(service, request)
        return time.perf_counter() - started

    rounds = []
    while len(rounds) <= ROUNDS or sum(map(sum, rounds[1:])) < 2:
        rounds.append([seconds(*entrant) for entrant in entrants])
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def cost_of_cr2(service, n=1_000_000):
    """Beside CR1 on the same request. Arrow is read fastest, so it gives the worst ratio."""
    random = np.random.default_rng(1)
    columns = {name: random.normal(size=n) for name in ("y", "x1", "x2", "x3", "x4", "x5")}
    table = pl.DataFrame({**columns, "g": random.integers(0, 50_000, n)})
    print_heading("clustered errors", "CR2", "CR1", "times as long")
    for title, write, form in (
        ("Arrow", table.write_ipc_stream, ARROW),
        ("CSV", table.write_csv, "text/csv"),
    ):
        write(body := io.BytesIO())
        send = partial(post, "/fit", body.getvalue(), form, formula="y ~ .", cluster="g")
        cr2, cr1 = medians([(service, send(covariance=kind)) for kind in ("cluster", "CR1")])
        print_row(title, duration(cr2), duration(cr1), f"{cr2 / cr1:.1f}")


def cost_of_default_clusters(service):
    random = np.random.default_rng(1)
    print_heading("panel", "default", "classical", "times as long")
    for n_firms, n_years, effects in (
        (50_000, 20, "firm + year"),
        (50_000, 20, "year + firm"),
        (50, 20_000, "firm + year"),
        (400, 250, "firm + year"),
        (5_000, 20, "firm + year"),
    ):
        firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
        columns = {f"x{index}": random.normal(size=len(firm)) for index in range(5)}
        formula = f"y ~ {' + '.join(columns)} | {effects}"
        columns |= {"y": random.normal(size=len(firm)), "firm": firm, "year": year}
        pl.DataFrame(columns).write_ipc_stream(body := io.BytesIO())
        send = partial(post, "/fit", body.getvalue(), ARROW, formula=formula)
        default, classical = medians([(service, send()), (service, send(covariance="classical"))])
        title = f"{n_firms:,} firms by {n_years:,} years, `{effects}`"
        print_row(title, duration(default), duration(classical), f"{default / classical:.1f}")


def cost_of_large_crossed_factors(service, n=1_000_000):
    """One run each, since it is long. No peer is timed."""
    random = np.random.default_rng(1)
    print_heading("large crossed factors", "Leastwise")
    for n_a, n_b in ((2_000, 1_000), (10_000, 5_000)):
        x, a, b = random.normal(size=n), random.integers(0, n_a, n), random.integers(0, n_b, n)
        y = x + random.normal(size=n_a)[a] + random.normal(size=n_b)[b] + random.normal(size=n)
        pl.DataFrame({"y": y, "x": x, "a": a, "b": b}).write_ipc_stream(body := io.BytesIO())
        started = time.perf_counter()
        call(service, post("/fit", body.getvalue(), ARROW, formula="y ~ x + (1 | a) + (1 | b)"))
        print_row(f"{n_a:,} by {n_b:,} levels", duration(time.perf_counter() - started))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument(
        "--only", action="append", help="a word in the titles of the workloads to run"
    )
    parser.add_argument("--fastest-only", action="store_true", help="skip lme4 and statsmodels")
    given = parser.parse_args()
    folder = given.peers.absolute()
    workloads = runpy.run_path(str(folder / "grouped_data.py"))["workloads"]
    print_heading("workload", "Leastwise", "peers", "times as fast as the fastest")
    with harness.leastwise() as ours, python_peers(folder, given.python) as theirs:
        for title, table, path, options, route in (
            *workloads(1, folder.parent / "files"),
            well_connected(),
            instrumented(),
        ):
            if given.only and not any(word in title for word in given.only):
                continue
            (name, has_fixest), body = PEERS[title], io.BytesIO()
            table.write_ipc_stream(body)
            # A panel is clustered by default, as its peers are told to be.
            sent = {name: options[name] for name in ("formula", "by") if name in options}
            entrants = [(ours, post(path, body.getvalue(), ARROW, **sent))]
            for peer_path in filter(None, ("/receive", route)):
                entrants.append((theirs, post(peer_path, body.getvalue(), ARROW)))
            own, receiving, *routed = medians(entrants)
            peers = dict.fromkeys([name], routed[0]) if routed else {}
            if has_fixest:
                script, model = folder / "peer_fixest.R", (options["formula"], options["cluster"])
                fitting = script_seconds(given.rscript, script, table, *model)
                peers["fixest, with receiving"] = fitting + receiving
            shown = [f"{peer} {duration(seconds)}" for peer, seconds in peers.items()]
            if options["formula"].endswith(")") and not given.fastest_only:
                shown += usual_tools(table, options["formula"])
            print_row(title, duration(own), "; ".join(shown), f"{min(peers.values()) / own:.1f}")
        if not given.only or "CR2" in given.only:
            cost_of_cr2(ours)
        if not given.only or "panel" in given.only:
            cost_of_default_clusters(ours)
        if not given.only or "large" in given.only:
            cost_of_large_crossed_factors(ours)


if __name__ == "__main__":
    main()
