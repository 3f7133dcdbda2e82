import gzip

import pytest

from tests.samples import SIX
from tests.service import answer, refusal

X, Y = SIX["x"], SIX["y"]
JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"X": [[1, 2], [3], [4, 5, 6]], "y": Y[:3]}, "row 2 has 1 values, but row 1 has 2"),
        ({"X": [[1, [2]], [3, 4], [5, 7]], "y": Y[:3]}, "row 1, column 2 holds a list"),
        ({"X": [[1, [2, 3]], [4, []], [5, 7]], "y": Y[:3], "names": ["[", "]"]}, "holds a list"),
        ({"X": X, "y": [1, [2], 3, 4, 5, 6]}, "row 2 holds a list"),
        ({"X": [1, True, 3], "y": Y[:3]}, "row 2 holds true or false"),
        ({"X": X, "y": Y[:5]}, "X has 6 rows, but y has 5"),
        ({"X": [], "y": []}, "one or more rows"),
        ({"X": X}, "`X` and `y` go together"),
        ({"X": X, "y": Y, "names": ["a", "b"]}, "2 names"),
        ({"X": X, "y": Y, "levle": 0.9}, "Did you mean `level`?"),
        ({"X": X, "y": Y, "level": 95}, "`level`"),
        ({"X": X, "y": Y, "covariance": "HAC", "lags": True}, "`lags`"),
        ({"X": X, "y": Y, "weights": "w"}, "no column 'w'"),
        ({"X": X, "y": Y, "weights": [1, 1, -1, 1, 1, 1]}, "-1 on row 3"),
        ({"X": X, "y": Y, "frequencies": [1, 1.5, 1, 1, 1, 1]}, "whole count"),
        ({"X": X, "y": Y, "formula": "y ~ x"}, "`formula`"),
        ({"X": X, "y": [value * 1e300 for value in Y]}, "too large"),
        ({"formula": "y ~ x"}, "no rows"),
        ({"formula": "y~x z", "data": SIX}, "Join terms with +."),
        ({"formula": "y ~ X", "data": SIX}, "Did you mean 'x'?"),
        ({"formula": "y ~ x", "data": SIX | {"x": X[:5]}}, "'x' has 5 values, but 'y' has 6"),
        ({"formula": "y ~ x", "data": SIX | {"x": 3}}, "'x' must be a flat list"),
        ({"formula": "y ~ x", "data": SIX | {"x": ["1", "2", "3o", "4", "5", "6"]}}, "row 3: '3o'"),
        ({"formula": "y ~ x", "data": SIX | {"x": [None] * 6}}, "Every row lacks a value"),
        ({"formula": "g ~ x", "data": SIX}, "'g' must be numeric"),
        ({"formula": "y ~ g * x * z", "data": SIX}, "12 design columns but only 6 rows"),
        ({"formula": "y ~ g", "data": SIX, "levels": {"g": ["a", "b"]}}, "'c', on row 5"),
        ({"formula": "y ~ g", "data": SIX, "levels": {"G": ["a"]}}, "no column 'G'"),
        ({"formula": "y ~ g", "data": SIX | {"g": ["a"] * 6}}, "only the level 'a'"),
        ({"formula": "y ~ x", "data": SIX, "decimal": ","}, "only to a file"),
    ],
)
def test_a_wrong_request_is_told_the_cause(api, fields, words):
    assert words in api.refused("/fit", **fields)


def test_a_simulation_without_data_is_told_which_columns_it_needs(api):
    detail = api.refused("/simulate", formula="y ~ x", n=5, coefficients=[1, 2], sigma=1)
    assert "generator for 'x'" in detail


def test_a_fault_in_a_field_has_a_pointer(api):
    data = {"a/b": {"distribution": "normal", "sd": -1}}
    problem = api.send_json("/simulate", formula="y ~ x", data=data).json()
    assert [fault["pointer"] for fault in problem["errors"]] == ["/data/a~1b/sd"]


def test_an_error_stays_short_whatever_it_is_about(api):
    data = {f"{number}{'😀' * 400}": [1] for number in range(500)}
    assert "no column 'y'" in api.refused("/fit", formula="y ~ x", data=data)
    assert "no such field" in api.refused("/fit", **data)


@pytest.mark.parametrize(
    "body", [b"", b"{", b'{"X": [NaN]}', b'{"X": [1e999]}', b"\xff", b"[" * 5000]
)
def test_a_body_that_is_not_json_is_a_400(api, body):
    assert "not JSON" in refusal(api.post("/fit", content=body, headers=JSON), 400)


def test_a_name_given_twice_is_refused(api):
    body = b'{"formula": "y ~ x", "data": {"x": [1, 2, 3], "y": [1, 2, 4], "x": [3, 2, 0]}}'
    assert "'x' appears twice" in refusal(api.post("/fit", content=body, headers=JSON))


def test_media_types_are_named_when_refused(api):
    assert "text/csv" in refusal(api.post("/fit", data={"formula": "y ~ x"}), 415)
    assert "text/plain" in refusal(api.send_json("/fit", accept="application/xml"), 406)
    assert "gzip" in refusal(api.post("/fit", json={}, headers={"content-encoding": "br"}), 415)


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("text/html,application/xml;q=0.9,*/*;q=0.8", "application/json"),
        ("application/json, text/plain, */*", "application/json"),
        ("application/json;q=0.5, text/csv", "text/csv"),
        ("text/*, text/plain;q=0", "text/csv"),
    ],
)
def test_accept_is_weighed(api, accept, chosen):
    assert api.send_json("/fit", accept=accept, X=X, y=Y).headers["content-type"].startswith(chosen)


def test_unknown_paths_and_methods_are_problems_too(api):
    assert "/docs" in refusal(api.get("/nowhere"), 404)
    assert "/docs" in refusal(api.get("/fit"), 405)


def test_the_body_limit_holds_however_the_body_comes(api, configure):
    body = b'{"X": [1, 2, 3], "y": [1, 2, 4]}'.ljust(1000)
    ways = [
        lambda body: api.post("/fit", content=body, headers=JSON),
        lambda body: api.post("/fit", content=iter([body[:9], body[9:]]), headers=JSON),
        lambda body: api.post(
            "/fit", content=gzip.compress(body), headers=JSON | {"content-encoding": "gzip"}
        ),
    ]
    configure(max_body_bytes=1000)
    for send in ways:
        assert answer(send(body))["summary"]["n"] == 3
        assert "LEASTWISE_MAX_BODY_BYTES" in refusal(send(body + b" "), 413)
    assert "gzip" in refusal(
        api.post("/fit", content=body, headers=JSON | {"content-encoding": "gzip"}), 400
    )


def _simulation(formula, **fields):
    return {"formula": formula, "coefficients": [0, 1], "sigma": 1} | fields


@pytest.mark.parametrize(
    ("path", "fields", "setting"),
    [
        ("/fit", {"X": [[2] * 2001], "y": [1]}, "MAX_COLUMNS"),
        (
            "/fit",
            {"formula": "y ~ g", "data": {"y": [1] * 2500, "g": [f"g{k}" for k in range(2500)]}},
            "MAX_COLUMNS",
        ),
        (
            "/fit",
            {"formula": "y ~ .^30", "data": {name: [1] for name in "abcdefghijklmnopqrstuvwxyz"}},
            "MAX_COLUMNS",
        ),
        ("/fit", {"formula": "y ~ x" + " " * 20_000, "data": SIX}, "MAX_FORMULA_LENGTH"),
        ("/fit", {"formula": "y ~ " + "(" * 51 + "x" + ")" * 51, "data": SIX}, "MAX_FORMULA_DEPTH"),
        ("/fit", {"formula": "y ~ " + "-" * 9_000 + "x", "data": SIX}, "MAX_FORMULA_DEPTH"),
        (
            "/simulate",
            _simulation("y ~ x", data={"x": {"start": 0, "stop": 1e300}}),
            "MAX_GENERATED_VALUES",
        ),
        (
            "/fit",
            {
                "formula": "y ~ .^10",
                "data": dict.fromkeys("yabcdefghijn", (1, 2, 9999)),
                "frequencies": "n",
                "include": ["anova"],
            },
            "MAX_WORK",
        ),
        ("/simulate", _simulation("y ~ x", data=SIX, replicates=10**7), "MAX_GENERATED_VALUES"),
        ("/power", _simulation("y ~ x", data=SIX, replicates=10**7), "MAX_GENERATED_VALUES"),
        (
            "/power",
            _simulation(
                "y ~ factor(g)",
                data={"g": {"levels": list(range(2000))}},
                n=10**6,
                coefficients=[0] * 2000,
            ),
            "MAX_WORK",
        ),
    ],
)
def test_a_limit_is_named_in_its_refusal(api, path, fields, setting):
    assert f"LEASTWISE_{setting}" in api.refused(path, **fields)
