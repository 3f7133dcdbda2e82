"""A forked child gets an answer or a refusal that names `spawn`, and never hangs."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")

PRELUDE = """
import multiprocessing, sys

import numpy as np
import polars as pl

import leastwise

CSV = b"x,y\\n1,2\\n2,4\\n3,6\\n"


def table(n):
    x = np.arange(n)
    labels = np.array(["a", "b", "c"])[x % 3]
    return {"y": 2.0 * x, "x": x, "g": labels, "b": x % 2 == 0, "day": x.astype("datetime64[D]")}


def slope(formula, data, form=None):
    try:
        if form:
            return getattr(client, form).fit(formula, data)
        return round(client.fit(formula, data).coefficients[1].estimate, 6)
    except leastwise.Problem as problem:
        return "spawn" if "`spawn`" in problem.detail else problem.detail


def in_children(*calls):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(*pool.starmap_async(slope, calls, 1).get(60))


client = leastwise.Client(*sys.argv[1:])
"""


def run(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + script, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


def test_a_child_fits_tables_in_memory_and_is_refused_what_needs_polars():
    script = """
in_children(("y ~ x", CSV))  # polars is imported, but has not started
pl.read_csv(CSV)
in_children(("y ~ x + g", table(9)), ("y ~ x", CSV))  # the caller has started it
print(slope("y ~ x + g", table(400_000)), slope("y ~ x", CSV))
in_children(("y ~ x + g + b", table(400_000)), ("y ~ day", table(9)))
in_children(
    ("y ~ x", CSV),
    ("y ~ x", table(9), "csv"),
    ("y ~ factor(day)", table(9)),
    ("y ~ I(x)", {"y": [2, 4, 6], "x": ["1", "2", "3"]}),
)
"""
    assert run(script) == ["2.0", "2.0 spawn", "2.0 2.0", "2.0 2.0", "spawn spawn spawn spawn"]


def test_children_do_not_share_their_parents_connection_to_a_server(server):
    script = """
pl.read_csv(CSV)
slope("y ~ x", CSV)
in_children(*[(f"I({k} * y) ~ x + g", table(9)) for k in range(1, 41)])
"""
    assert run(script, server) == [" ".join(str(2.0 * k) for k in range(1, 41))]
