import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.samples import SIX
from tests.service import codes, column

NORMAL = {"distribution": "normal", "mean": 3, "sd": 2}


def test_without_noise_the_response_is_the_line_plus_the_error_mean(api):
    data = {"x": {"start": 1, "stop": 1.3, "step": 0.1}}
    result = api.call(
        "/simulate",
        formula="y ~ x",
        data=data,
        coefficients={"x": 10, "(Intercept)": 2},
        sigma=0,
        error_mean=1,
    )
    assert result["dataset"]["data"]["x"] == [1, 1.1, 1.2]
    assert_allclose([result["mean"], result["dataset"]["data"]["y"]], [[12, 13, 14], [13, 14, 15]])


def test_one_seed_gives_one_result_whatever_the_order_of_the_columns(api):
    request = {
        "formula": "y ~ a + b",
        "n": 5,
        "coefficients": [1, 2, 3],
        "sigma": 1,
        "replicates": 2,
    }
    first = api.call("/simulate", data={"a": NORMAL, "b": NORMAL}, **request)
    assert 0 <= first["seed"] < 2**53
    assert first["dataset"]["data"]["a"] != first["dataset"]["data"]["b"]
    assert (
        api.call("/simulate", data={"b": NORMAL, "a": NORMAL}, seed=first["seed"], **request)
        == first
    )
    assert np.shape(first["replicates"]) == (2, 5)


def test_a_fit_of_the_dataset_recovers_the_truth(api):
    data = {
        "x": NORMAL,
        "arm": {"levels": ["control", "b", "a"]},
        "w": {"distribution": "uniform", "low": 1, "high": 9},
    }
    truth = [1, 0.5, -1, 3]
    result = api.call(
        "/simulate",
        formula="y ~ .",
        data=data,
        n=30_000,
        weights="w",
        coefficients=truth,
        sigma=2,
        seed=1,
    )
    dataset = result["dataset"]
    assert dataset["data"]["arm"].count("a") == 10_000
    assert_allclose([np.mean(dataset["data"]["x"]), np.std(dataset["data"]["x"])], [3, 2], 0.02)
    fit = api.call("/fit", **dataset)
    assert [row["term"] for row in fit["coefficients"]] == ["(Intercept)", "x", "arm[b]", "arm[a]"]
    assert_allclose(
        [*column(fit["coefficients"], "estimate"), fit["summary"]["sigma"]], [*truth, 2], atol=0.04
    )


@pytest.mark.parametrize(
    "rows",
    [
        {"X": SIX["x"], "weights": SIX["z"]},
        {"X": [[1, x] for x in SIX["x"]], "names": ["one", "y"]},
        {"X": np.array([SIX["x"], SIX["z"]]).T, "intercept": False},
        {"formula": "y ~ x", "data": [{"x": x} for x in SIX["x"]], "weights": SIX["z"]},
        {"formula": "y ~ . - g - z", "data": SIX},
        {"formula": "y ~ factor(k)", "data": {"k": {"levels": [8, 4]}}, "n": 6},
        *(
            {"formula": f"{response} ~ x", "data": SIX}
            for response in ("log(y)", "sqrt(y)", "log1p(y)", "I(100/y)", "I(1 - y^3)", "log(y/z)")
        ),
    ],
)
def test_the_dataset_goes_into_fit_unchanged(api, rows):
    dataset = api.call("/simulate", coefficients=[2, 0.5], sigma=0, **rows)["dataset"]
    assert_allclose(column(api.call("/fit", **dataset)["coefficients"], "estimate"), [2, 0.5])


def test_a_model_is_simulated_with_its_frozen_transforms(api):
    fit = api.fit("scale(y) ~ center(x) + g", SIX)
    new = {"x": [9, None], "g": ["c", "a"]}
    result = api.call("/simulate", model=fit["model"], data=new, sigma=0)
    predicted = api.call("/predict", model=fit["model"], data=new)["predictions"]["fit"]
    assert (result["mean"], codes(result)) == (pytest.approx(predicted), ["missing_input"])
    assert result["dataset"]["data"]["y"][0] == pytest.approx(
        predicted[0] * np.std(SIX["y"], ddof=1) + np.mean(SIX["y"])
    )
    assert api.call("/simulate", model=fit["model"], data=new)["sigma"] == fit["summary"]["sigma"]


@pytest.mark.parametrize(("n", "replicates"), [(70_000, 2), (100, 2_000)])
def test_a_long_answer_arrives_whole(api, n, replicates):
    x = np.arange(2.0 * n).reshape(n, 2)
    result = api.call("/simulate", X=x, coefficients=[1, 2, 3], sigma=0, replicates=replicates)
    assert result["dataset"]["X"] == x.tolist()
    assert result["replicates"] == [(1 + x @ [2, 3]).tolist()] * replicates


def test_a_model_of_the_mean_needs_only_a_number_of_rows(api):
    assert api.call("/simulate", formula="y ~ 1", n=3, coefficients=[4], sigma=0)["dataset"][
        "data"
    ] == {"y": [4, 4, 4]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"formula": "abs(y) ~ x"}, "no inverse"),
        ({"formula": "I(y^2) ~ x"}, "no inverse"),
        ({"formula": "scale(y) ~ x"}, "no inverse"),
        ({"formula": "sqrt(y) ~ x", "coefficients": [-9, 0]}, "No finite 'y'"),
        ({"coefficients": [1]}, "'(Intercept)', 'x'"),
        ({"coefficients": {"x": 1}}, "no number for '(Intercept)'"),
        ({"data": {"x": NORMAL}}, "send `n`"),
        ({"data": {"x": {"start": 0, "stop": 5, "step": 0}}}, "`step`"),
        ({"data": {"x": {"start": 0, "stop": 5}}, "n": 4}, "'x' gives 5 values"),
        ({"sigma": None}, "`sigma`"),
    ],
)
def test_what_cannot_be_simulated_is_refused(api, fields, words):
    request = {"formula": "y ~ x", "data": SIX, "coefficients": [1, 2], "sigma": 0.1} | fields
    assert words in api.refused("/simulate", **request)
