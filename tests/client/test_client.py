"""The client's methods, answers, refusals and manners."""

import inspect
import json
import subprocess
import sys
import time
from email.utils import formatdate

import httpx
import numpy as np
import pandas as pd
import pytest

import leastwise
from tests.service import ROOT, answer, running_server

LECTURE = ROOT / "tests/data/lecture.csv"


@pytest.fixture(scope="module")
def operations(api):
    paths = answer(api.get("/openapi.json"))["paths"]
    return {path: next(iter(methods.values())) for path, methods in paths.items()}


def method(client, path):
    return getattr(client, path[1:].replace("-", "_"))


def test_every_endpoint_has_a_method_that_gives_the_services_answer(local, remote, api, operations):
    for path, operation in operations.items():
        assert method(local, path).__doc__
        forms = operation.get("requestBody", {}).get("content", {})
        for example in forms.get("application/json", {}).get("examples", {}).values():
            request = example["value"]
            if "seed" in inspect.signature(method(local, path)).parameters:
                request = request | {"seed": 1}
            here, there = (method(client, path)(**request) for client in (local, remote))
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            assert schema["$ref"].endswith(f"/{type(here).__name__}")
            assert here == there
            assert json.loads(here.model_dump_json(exclude_unset=True)) == api.call(path, **request)


def test_the_other_methods(client, remote, local):
    assert client.health().version == leastwise.__version__
    assert [column.name for column in client.columns(LECTURE).columns] == ["x", "y"]
    assert "leastwise_request_duration_seconds" in remote.metrics()
    with pytest.raises(leastwise.Problem, match="Only a server"):
        local.metrics()


def test_the_options_show_in_help(local):
    assert inspect.signature(local.fit).parameters["level"].default == 0.95
    assert "lags: For HAC" in local.fit.__doc__
    assert "plot" in inspect.signature(local.png.fit).parameters


def test_a_fit_or_its_string_is_a_model(client):
    frame = pd.read_csv(LECTURE)
    first = client.fit("y ~ x", frame[:40])
    whole = client.merge([first.model, client.fit(data=frame[40:], like=first)])
    line = np.polyfit(frame.x, frame.y, 1)
    for model in (whole, whole.model, client.posterior(whole)):
        fitted = client.predict(model, {"x": [3, None]}).predictions.fit
        assert fitted == [pytest.approx(np.polyval(line, 3)), None]
    assert client.test(whole, "x = 0.5").tests[0].estimate == pytest.approx(line[0])
    drawn = client.simulate(model=whole, data={"x": {"start": 0, "stop": 5}}, sigma=0)
    assert client.fit(**dict(drawn.dataset)).coefficients[1].estimate == pytest.approx(line[0])


def test_a_model_too_long_for_a_url_goes_with_a_frame(client):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 150))).add_prefix("v")
    fit = client.fit("v0 ~ .", frame, include="rows")
    assert len(fit.model) > 2**16
    assert client.predict(fit, frame).predictions.fit == pytest.approx(fit.rows.fitted)


@pytest.mark.parametrize(
    ("grouping", "options"),
    [
        ("", {}),
        ("", {"weights": "x^2", "covariance": "HC3", "include": ["anova", "diagnostics"]}),
        (" + (1 | g)", {"include": "anova"}),
        (" | g", {"cluster": "g"}),
    ],
)
def test_a_fit_shows_as_its_summary(client, grouping, options):
    request = f"y ~ x + I(2 * x){grouping}", pd.read_csv(LECTURE).assign(g=[*"abcde"] * 20)
    fit, text = client.fit(*request, **options), client.text.fit(*request, **options)
    assert "Warning (aliased)" in text
    assert repr(fit) == str(fit) == text.rstrip()


def test_a_variance_of_zero_shows_without_a_warning_from_numpy(local):
    fit = local.fit("y ~ (1 | g)", {"y": [1, 2, 6] * 3, "g": [*"aaabbbccc"]})
    with np.errstate(all="raise"):
        assert "(Intercept) 0 0" in " ".join(repr(fit).split())


def test_a_long_answer_is_short_at_a_prompt(local):
    shown = repr(local.predict(local.fit("y ~ x", LECTURE), {"x": range(10_000)}))
    assert len(shown) < 6_000
    assert "extrapolation" in shown


def test_tables_and_pictures(client):
    fit = client.fit("y ~ x", LECTURE)
    fitted = client.predict(fit, LECTURE).predictions.fit
    assert client.table.predict(fit, LECTURE).to_pandas()["fit"].tolist() == fitted
    assert client.csv.fit("y ~ x", LECTURE).startswith("term,estimate,")
    assert "<svg" in client.svg.fit("y ~ x", LECTURE, lines=[[0, 1]])._repr_svg_()
    png, size = client.png.fit("y ~ x", LECTURE, plot="qq", width=400)._repr_png_()
    assert (png[1:4], size) == (b"PNG", {"width": 400})
    with pytest.raises(AttributeError, match="Only these answer as image/png: fit, "):
        client.png.ttest([1, 2])


def test_a_table_has_no_room_for_warnings_so_python_gives_them(client):
    with pytest.warns(leastwise.ServiceWarning, match="extrapolation") as caught:
        client.table.predict(client.fit("y ~ x", LECTURE), {"x": [1e6]})
    assert (caught[0].message.code, caught[0].filename) == ("extrapolation", __file__)


@pytest.mark.parametrize(
    ("formula", "options", "code", "words"),
    [
        ("y ~ xx", {}, "unknown_column", "Did you mean 'x'"),
        ("y ~ x", {"levle": 0.9}, "invalid_request", "Did you mean `level`"),
        ("y ~ x", {"level": 2}, "invalid_request", "less than 1"),
    ],
)
def test_a_refusal_is_the_same_problem_in_both_places(local, remote, formula, options, code, words):
    problems = []
    for client in (local, remote):
        with pytest.raises(leastwise.Problem, match=words) as caught:
            client.fit(formula, LECTURE, **options)
        problems.append(vars(caught.value))
    assert problems[0] == problems[1]
    assert problems[0]["code"] == code


def test_a_doubt_names_its_column(client):
    with pytest.raises(leastwise.Problem) as caught:
        client.fit("y ~ g", b"g,y\nA,1\na,2\nb,4\n")
    assert caught.value.about == {"column": "g"}


def test_the_key_is_sent():
    with running_server(api_key="secret") as running:
        with leastwise.Client(running.url, api_key="secret", trust_env=False) as client:
            assert client.ttest([1, 2, 6]).estimate == 3
        with (
            leastwise.Client(running.url, trust_env=False) as client,
            pytest.raises(leastwise.Problem) as caught,
        ):
            client.ttest([1, 2, 6])
    assert (caught.value.code, caught.value.status) == ("unauthorized", 401)


@pytest.fixture
def proxy(api, monkeypatch):
    """A client whose first requests get the given answers, and the list of its waits."""

    def connect(*refusals, **options):
        pending, waits = list(refusals), []
        monkeypatch.setattr("leastwise.client.services.sleep", waits.append)

        def forward(request):
            assert not request.url.query
            if pending:
                status, wait = pending.pop(0)
                return httpx.Response(status, headers={"retry-after": wait} if wait else {})
            return api.send(request)

        transport = httpx.MockTransport(forward)
        return leastwise.Client(str(api.base_url), transport=transport, **options), waits

    return connect


def test_a_busy_server_is_asked_again_when_it_says(proxy):
    client, waits = proxy((503, "2"), (429, formatdate(time.time() + 30, usegmt=True)))
    assert client.fit("y ~ x", LECTURE).summary.n == 100
    assert waits == [2, pytest.approx(30, abs=5)]


@pytest.mark.parametrize(
    ("refusal", "expected"),
    [((503, "2"), [2, 2]), ((503, "3600"), []), ((503, "soon"), []), ((502, "1"), [])],
)
def test_the_waiting_is_bounded(proxy, refusal, expected):
    client, waits = proxy(*[refusal] * 9, max_wait=5)
    with pytest.raises(leastwise.Problem, match=str(refusal[0])):
        client.health()
    assert waits == expected


GUEST = """
import asyncio, csv, logging, os, sys

import leastwise

assert not {"numpy", "pydantic", "httpx"} & set(sys.modules)

import matplotlib, numpy, psutil, scipy.linalg, threadpoolctl


def state():
    loggers = [logging.root, *map(logging.getLogger, ("leastwise", "uvicorn", "httpx"))]
    return (
        [(logger.level, logger.handlers[:], logger.propagate) for logger in loggers],
        {name: value for name, value in os.environ.items() if "THREADS" in name},
        sorted((pool["filepath"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info()),
        numpy.geterr(),
        csv.field_size_limit(),
        [matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"],
    )


async def in_a_notebook():
    client, x = leastwise.Client(), numpy.arange(300_000.0)
    assert client.fit("y ~ x", {"x": x, "y": 2 * x}).summary.n == len(x)
    client.png.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    assert client.fit("y ~ x", b'x,y,note\\n1,2,"a long note"\\n2,3,\\n3,5,\\n').summary.n == 3


logging.basicConfig(level=logging.INFO)
logging.getLogger("matplotlib").setLevel(logging.ERROR)
numpy.seterr(all="raise")
csv.field_size_limit(5)
matplotlib.rcParams["font.size"] = 31
before = state()
asyncio.run(in_a_notebook())
assert state() == before
assert not psutil.Process().children()
assert not {"fastapi", "uvicorn", "matplotlib.pyplot"} & set(sys.modules)
print("done")
"""


def test_in_process_it_needs_no_guard_or_loop_and_changes_no_setting(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    (script := tmp_path / "script.py").write_text(GUEST)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("done\n", "")


def test_a_fit_is_not_taken_for_a_formula(client):
    data = {"x": [1, 2, 3], "y": [2, 4, 7]}
    fit = client.fit("y ~ x", data)
    with pytest.raises(TypeError, match="`formulas` takes text"):
        client.compare([fit, fit], data)
