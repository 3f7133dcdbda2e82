"""JSON gives one answer, whatever its size and layout, and with or without simdjson."""

import json

import numpy as np
import pandas as pd
import pytest

from leastwise.api import work
from leastwise.tables import json_text
from tests.service import answer, column, refusal

SIZES = [12, 2_000, 30_000]


@pytest.fixture(params=["simdjson", "orjson alone"])
def post(request, api, monkeypatch):
    if request.param == "orjson alone":
        monkeypatch.setattr(json_text, "simdjson", None)

    def send(body, path="/fit"):
        text = body if isinstance(body, str) else json.dumps(body)
        return api.post(path, content=text, headers={"content-type": "application/json"})

    return send


def as_records(data):
    return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]


@pytest.mark.parametrize("n", SIZES)
def test_every_layout_gives_the_fit(post, n):
    x, z, y = np.random.default_rng(n).normal(size=(3, n)).tolist()
    expected = np.linalg.lstsq(np.column_stack([np.ones(n), x, z])[:-1], y[:-1])[0]
    data = {"x": [*x[:-1], None], "note": ["[1, 2] at 12:30 : ok"] * n, "z": z, "y": y}
    lacking = [*as_records(data)[:-1], {"z": 1, "y": 2}]
    for body in (
        *({"formula": "y ~ x + z", "data": rows} for rows in (data, as_records(data), lacking)),
        {"X": list(zip(x, z, strict=True))[:-1], "y": y[:-1]},
        {"X": list(zip(data["x"], z, strict=True)), "y": y},
    ):
        assert column(answer(post(body))["coefficients"], "estimate") == pytest.approx(expected)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_body_that_is_parsed_as_it_arrives_keeps_every_number_in_place(api, indent):
    def send(body, path):
        text = json.dumps(body, indent=indent)
        assert len(text) > work._LONG_BODY_BYTES
        return answer(api.post(path, content=text, headers={"content-type": "application/json"}))

    rows = np.random.default_rng(0).normal(size=(200_000, 2))
    body = {"X": rows.tolist(), "coefficients": [0, 1, 2], "sigma": 0}
    assert send(body, "/simulate")["dataset"]["X"] == body["X"]
    x = [*rows[:15_000, 0].tolist(), None, *rows[15_001:, 0].tolist()]
    # Text may look like numbers for longer than any piece that is parsed at once.
    data = {"note": ["0.123456789, " * 50_000], "x": x, "y": rows[:, 1].tolist()}
    body = {"formula": "y ~ x", "data": data, "include": ["rows"]}
    found = send(body, "/fit")["rows"]
    totals = np.array(found["fitted"], float) + np.array(found["residual"], float)
    assert np.allclose(totals, rows[:, 1] + 0 * np.array(x, float), equal_nan=True)


@pytest.mark.parametrize("n", SIZES)
def test_a_repeated_key_is_refused(post, n):
    records, cells = ', {"x": 1, "y": 2}' * n, "[" + "1, " * n + "2]"
    for name, rest in [
        ("formula", f'"formula": "y ~ 1", "data": [{{"x": 2, "y": 3}}{records}]'),
        ("x", f'"data": [{{"x": 2, "y": 3}}{records}, {{"x": 2, "y": 3, "x" : 4}}]'),
        ("y", f'"data": {{"y": {cells}, "x": {cells}, "y": {cells}}}'),
    ]:
        assert f"'{name}' appears twice" in refusal(post(f'{{"formula": "y ~ x", {rest}}}'))


@pytest.mark.parametrize("first", [2**53, 2**63, 10**20, -(2**63) - 9])
@pytest.mark.parametrize("n", SIZES[:2])
def test_long_ids_keep_their_digits(post, n, first):
    data = {"id": [first + k % 3 for k in range(n)], "y": [k % 3 + k % 2 for k in range(n)]}
    for rows in (data, as_records(data)):
        terms = answer(post({"formula": "y ~ factor(id)", "data": rows}))["coefficients"]
        assert [row["term"] for row in terms[1:]] == [f"factor(id)[{first + k}]" for k in (1, 2)]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    ("last", "status"), [("[2]", 422), ("true", 422), ("-null", 400), ("", 400), ("NaN", 400)]
)
def test_a_fault_at_the_end_of_a_list_is_found(post, n, last, status):
    cells, rows = "[" + "1.25, " * n, "[" + "[1.25, 2], " * n
    data = f'{{"x": {cells}2], "y": {cells}{last}]}}'
    refusal(post(f'{{"formula": "y ~ x", "data": {data}}}'), status)
    refusal(post(f'{{"X": {rows}[1, {last}]], "y": {cells}2]}}'), status)


def test_records_that_share_few_keys_are_refused(post):
    records = [{"y": 1, f"k{k % 1900}": 2} for k in range(100_000)]
    assert "1,901 columns" in refusal(post({"formula": "y ~ .", "data": records}))


def test_a_list_longer_than_simdjson_can_count():
    values = json_text.read_json(b'{"data": {"y": [' + b"1," * 17_000_000 + b"null]}}")["data"]["y"]
    assert (len(values), np.nansum(values)) == (17_000_001, 17_000_000)


def test_empty_text_among_numbers_is_missing(api):
    assert api.fit("y ~ 1", {"y": [1, "", "2.5", 4]})["summary"]["n_dropped"] == 1


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "last",
    [{}, {"g": "}, {"}, {"g": 7}, {"x": None}, {"x": "2.5"}, {"more": [{}, {}]}, {"on": None}],
)
def test_many_records_give_the_fit_whatever_the_last_one_holds(api, last, indent):
    n, random = 15_000, np.random.default_rng(0)
    x, y = random.normal(size=(2, n)).tolist()
    data = {"x": x, "g": ["a", "é", "a"] * (n // 3), "on": [True, False] * (n // 2), "y": y}
    records = as_records(data)
    records[-1] |= last
    body = json.dumps({"data": records, "formula": "y ~ x + g + on"}, indent=indent)
    fit = answer(api.post("/fit", content=body, headers={"content-type": "application/json"}))
    frame = pd.DataFrame(records)[list(data)].dropna().astype({"x": float, "g": str, "on": float})
    design = np.column_stack(
        [frame.x * 0 + 1, frame.x, pd.get_dummies(frame.g).iloc[:, 1:], frame.on]
    )
    expected = np.linalg.lstsq(design.astype(float), frame.y)[0]
    assert column(fit["coefficients"], "estimate") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ('{"x": NaN, "y": 1}', 400),
        ('{"x": 1, "y": 1} {"x": 2, "y": 1}', 400),
        ('null, {"x": 1, "y": 1}', 422),
        ('{"x": true, "y": 1}', 422),
        ('{"x": null, "y": 1, "x": 2}', 422),
    ],
)
def test_a_fault_in_the_last_of_many_records_is_found(api, last, status):
    body = '{"formula": "y ~ x", "data": [' + '{"x": 1.25, "y": 2.5}, ' * 50_000 + last + "]}"
    refusal(api.post("/fit", content=body, headers={"content-type": "application/json"}), status)


@pytest.mark.parametrize("first", [1, 2**60])
def test_the_ids_of_many_records_are_kept_as_they_were_sent(api, first):
    model = api.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]})["model"]
    records = [{"id": first + k, "x": k / 7} for k in range(40_000)]
    kept = answer(api.post("/predict", json={"model": model, "data": records, "keep": ["id"]}))
    assert list(map(str, kept["kept"]["id"])) == [str(record["id"]) for record in records]


@pytest.mark.parametrize("n", [12, 40_000])
def test_few_records_and_many_follow_the_same_rules(api, n):
    model = api.fit("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]})["model"]
    ids = [k or None for k in range(n)]
    records = [{"id": ids[k], "y": k / 7} for k in range(n)]
    found = api.call("/predict", model=model, data=records, keep=["id"])
    assert found["predictions"]["fit"] == [None] * n  # no record has x
    assert list(map(str, found["kept"]["id"])) == list(map(str, ids))
    found = api.call("/simulate", formula="z ~ y", data=records, coefficients=[0, 1], sigma=1)
    assert list(map(str, found["dataset"]["data"]["id"])) == list(map(str, ids))
