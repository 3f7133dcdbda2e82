"""Of a table in memory, only the used columns leave the caller."""

import os
import subprocess
import sys

import httpx
import numpy as np
import orjson
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from leastwise import Client, Problem
from tests.samples import study

# The columns that no request below reads. Their values are easy to find in a request's bytes.
PAY, PATIENT = 7654321.125, "Confidential"
COLUMNS = study() | {"pay": [PAY] * 60, "patient": [PATIENT] * 60}

FORMS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "polars, lazy": pl.LazyFrame,
    "pyarrow": pa.table,
    "dict": dict,
    "records": lambda columns: pa.table(columns).to_pylist(),
    "record array": lambda columns: pd.DataFrame(columns).to_records(index=False),
}


@pytest.fixture(scope="module")
def spied(api):
    """A client of a server, and the list of the bodies that it has sent."""
    bodies = []

    def forward(request):
        bodies.append(request.read())
        return api.send(request)

    return Client(str(api.base_url), transport=httpx.MockTransport(forward)), bodies


def sent_columns(body):
    """The names of the columns that have cells in the Arrow stream of a form."""
    assert PATIENT.encode() not in body
    assert np.float64(PAY).tobytes() not in body
    table = pa.ipc.open_stream(body[body.index(b"\xff\xff\xff\xff") :]).read_all()
    return {field.name for field in table.schema if field.type != pa.null()}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("method", "options", "used"),
    [
        ("fit", {"formula": "y ~ x + g"}, "y x g"),
        ("fit", {"formula": "y ~ . - pay - patient - site - w"}, "y x z g h count"),
        ("fit", {"formula": "y ~ x | g", "weights": "1/w", "cluster": "site"}, "y x g w site"),
        ("fit", {"formula": "y ~ x", "frequencies": "count", "levels": {"h": ["u"]}}, "y x count"),
        ("fit", {"formula": "y ~ I(g == 'patient') + x"}, "y g x"),
        ("fit", {"formula": "y ~ h | x ~ z"}, "y h x z"),
        ("predict", {"model": "y ~ h | x ~ z"}, "y h x"),
        ("fit", {"like": "y ~ log(z) + h"}, "y z h"),
        ("fit_many", {"formula": "cbind(y, z) ~ x", "by": ["h"]}, "y z x h"),
        ("predict", {"model": "y ~ x + (1 | g)", "keep": ["site"]}, "y x g site"),
        ("compare", {"formulas": ["y ~ x", "y ~ x + h"]}, "y x h"),
        ("simulate", {"model": "y ~ x", "seed": 1}, "x"),
        ("simulate", {"model": "y ~ 1", "seed": 1}, ""),
        ("power", {"model": "y ~ h", "seed": 1, "replicates": 10}, "h"),
    ],
)
def test_only_the_used_columns_are_sent(spied, api, form, method, options, used):
    client, bodies = spied
    for field in {"model", "like"} & options.keys():
        options = options | {field: api.fit(options[field], COLUMNS)["model"]}
    answer = getattr(client, method)(data=FORMS[form](COLUMNS), **options)
    assert sent_columns(bodies[-1]) == set(used.split())
    from_all = api.call("/" + method.replace("_", "-"), data=COLUMNS, **options)
    sent = orjson.loads(answer.model_dump_json(exclude_unset=True))
    # From JSON, a simulated dataset also has the columns that were not used.
    for field in from_all.keys() - {"dataset", "model"}:
        assert sent[field] == from_all[field]


def test_the_name_of_a_column_stays_too_unless_the_request_speaks_of_it(spied):
    client, bodies = spied
    client.fit("y ~ x", COLUMNS)
    assert b"patient" not in bodies[-1]


def test_unused_columns_stay_when_the_rest_go_as_json(spied):
    client, bodies = spied
    fit = client.fit("y ~ x + h", COLUMNS)
    rows = {"x": 1.5, "h": "u", "patient": [PATIENT] * 3, "pay": PAY}
    assert len(client.predict(fit, rows).predictions.fit) == 3
    rows = {"x": {"distribution": "normal"}, "patient": [PATIENT] * 30}
    assert client.power("y ~ x", rows, coefficients=[0, 1], sigma=1, replicates=10).n == 30
    for body in bodies[-2:]:
        assert not any(secret in body.decode() for secret in (PATIENT, "patient", str(PAY)))


def test_a_mistaken_request_sends_no_cells(spied):
    client, bodies = spied
    fit = client.fit("y ~ g", COLUMNS)
    bodies.clear()
    with pytest.raises(Problem, match="Did you mean 'patient'"):
        client.fit("y ~ patent", COLUMNS)
    assert bodies == []
    with pytest.raises(Problem, match="`data`: there is no such field"):
        client.describe(fit, data=COLUMNS)
    assert PATIENT.encode() not in bodies[-1]


def test_a_wrong_setting_here_does_not_stop_a_request_to_a_server(server):
    script = "import leastwise, sys; leastwise.Client(sys.argv[1]).fit('y ~ 1', {'y': [1, 2]})"
    variables = os.environ | {"LEASTWISE_MAX_COLUMNS": "0"}
    subprocess.run([sys.executable, "-c", script, server], env=variables, check=True)


LOW_LIMITS = """
import sys
import numpy as np, leastwise

sizes = []
hooks = {"request": [lambda request: sizes.append(len(request.read()))]}
client = leastwise.Client(sys.argv[1], event_hooks=hooks)
random = np.random.default_rng(0)
data = {f"v{index}": random.normal(size=200) for index in range(150)}
data |= {"g": ["a", "b", "c", "d"] * 50, "note": ["x" * 10_000] * 200}
fit = client.fit("I(-(v0 + 1)) ~ . - note - g | g", data)
print(len(fit.coefficients), len(client.predict(fit, data).predictions.fit), max(sizes) < 10**6)
assert "v149" in fit.coefficients and repr(fit)
"""


@pytest.mark.parametrize(
    "limit", ["COLUMNS", "LEVELS", "FORMULA_LENGTH", "FORMULA_DEPTH", "FORMULA_WORK", "BODY_BYTES"]
)
def test_the_clients_own_limits_refuse_nothing_that_the_server_takes(server, limit):
    variables = os.environ | {f"LEASTWISE_MAX_{limit}": "1"}
    command = [sys.executable, "-c", LOW_LIMITS, server]
    ended = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert ended.stdout == "149 200 True\n", ended.stderr
    assert ended.returncode == 0, ended.stderr
