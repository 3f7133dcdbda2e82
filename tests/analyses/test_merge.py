import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.samples import SIX, exact_fit, study
from tests.service import codes, column


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"formula": "y ~ g + x"}, "their formulas"),
        ({"levels": {"g": ["c", "b", "a"]}}, "the levels of 'g'"),
        ({"data": study()}, "what 'center(x)' learned"),
        ({"weights": "z"}, "weights"),
        ({"covariance": "HC0"}, "HC0"),
    ],
)
def test_different_designs_are_told_their_difference(api, other, words):
    request = {"formula": "y ~ g + center(x)", "data": SIX}
    models = [api.fit(**request)["model"], api.fit(**request | other)["model"]]
    assert words in api.refused("/merge", models=models)


@pytest.mark.parametrize(
    ("formula", "heavy"),
    [("y ~ x + near", 1), ("y ~ 0 + x + near", 4), ("y ~ time * late", 1), ("y ~ x", 2**50)],
)
def test_a_merge_keeps_the_digits_of_a_single_fit(api, formula, heavy):
    random, rows = np.random.default_rng(0), np.arange(48)
    x, noise, error = random.normal(size=(3, 48))
    roots = np.where(rows == 3, float(heavy), 1)
    data = {"x": x, "near": x + 1e-9 * noise, "y": 5 + x + error, "w": roots**2}
    data |= {"time": 1.7e9 + random.integers(0, 1000, 48), "late": 1.0 * (rows > 14)}
    whole = api.fit(formula, data, weights="w")
    columns = data | {"(Intercept)": np.ones(48), "time:late": data["time"] * data["late"]}
    design = np.array([columns[row["term"]] * roots for row in whole["coefficients"]]).T
    coefficients, rss, inverse = exact_fit(design, data["y"] * roots)
    errors = np.sqrt((inverse.diagonal() * rss / (48 - len(inverse))).astype(float))
    shards = [{name: values[part] for name, values in data.items()} for part in np.split(rows, 4)]
    models = [api.fit(like=whole["model"], data=shard)["model"] for shard in shards]
    merged = api.call(
        "/merge", models=[api.call("/merge", models=models[:2])["model"], *models[2:]]
    )
    assert codes(merged) == []
    assert_allclose(column(merged["coefficients"], "estimate"), coefficients.astype(float), 1e-11)
    assert_allclose(column(merged["coefficients"], "std_error"), errors, 1e-11)


@pytest.mark.parametrize(("n_first", "n_later"), [(8, 1), (8, 3), (12, 10)])
def test_batches_too_short_for_a_quartic_in_years_cost_no_digits(api, n_first, n_later):
    year = np.repeat(np.arange(1990.0, 2002), 4)
    y = np.sin(year / 3) + np.random.default_rng(0).normal(0, 0.1, 48)
    first, *later = np.split(np.arange(48), range(n_first, 48, n_later))
    formula = "y ~ year + I(year^2) + I(year^3) + I(year^4)"
    fit = api.fit(formula, {"year": year[first], "y": y[first]})
    for rows in later:
        batch = api.fit(like=fit["model"], data={"year": year[rows], "y": y[rows]})
        fit = api.call("/merge", models=[fit["model"], batch["model"]])
    coefficients, _, _ = exact_fit(np.vander(year, 5, increasing=True), y)
    assert_allclose(column(fit["coefficients"], "estimate"), coefficients.astype(float), 1e-11)


@pytest.mark.parametrize("intercept", [0, 1])
def test_batches_with_fewer_rows_than_columns_cost_no_digits(api, intercept):
    x, gap, z, y = np.random.default_rng(0).normal(size=(4, 20))
    data = {"x": x, "near": x + 1e-8 * gap, "z": z, "y": y}
    like = api.fit(f"y ~ {intercept} + x + near + z", data)["model"]
    pairs = [{name: data[name][row : row + 2] for name in data} for row in range(0, 20, 2)]
    merged = api.call("/merge", models=[api.fit(like=like, data=pair)["model"] for pair in pairs])
    design = np.column_stack([np.ones((20, intercept)), x, data["near"], z])
    coefficients, _, _ = exact_fit(design, y)
    assert_allclose(column(merged["coefficients"], "estimate"), coefficients.astype(float), 1e-11)


def test_a_model_given_twice_counts_twice_and_gets_a_warning(api):
    result = api.call("/merge", models=[api.fit("y ~ x", SIX)["model"]] * 2)
    assert (result["summary"]["n"], codes(result)) == (12, ["duplicate_model"])
    assert result["summary"]["residual_quantiles"] is None


def test_a_matrix_model_takes_shards_as_matrices(api):
    first = api.fit(X=SIX["x"][:5], y=SIX["y"][:5])["model"]
    second = api.fit(like=first, X=SIX["x"][5:], y=SIX["y"][5:])["model"]
    merged = api.call("/merge", models=[first, second])["summary"]
    assert merged["rss"] == pytest.approx(api.fit("y ~ x", SIX)["summary"]["rss"])


def test_like_takes_the_place_of_the_formula(api):
    model = api.fit("y ~ x", SIX)["model"]
    assert "fixed by the model" in api.refused("/fit", like=model, formula="y ~ z", data=SIX)


def test_a_merge_names_the_constants_that_were_learned_from_other_rows(api):
    first = api.fit("y ~ center(x)", {"x": [1, 2, 6], "y": [1, 3, 4]})["model"]
    second = api.fit(like=first, data={"x": [7, 9], "y": [6, 9]})["model"]
    (warning,) = api.call("/merge", models=[first, second])["warnings"]
    assert warning["code"] == "frozen_transform"
    assert "'center(x)' has mean 3, count 3." in warning["message"]
    assert api.call("/merge", models=[first])["warnings"] == []


def test_a_merge_counts_the_transforms_that_it_does_not_name(api):
    rng = np.random.default_rng(1)
    names = [f"x{index}" for index in range(12)]
    halves = [{name: rng.normal(size=40).tolist() for name in ["y", *names]} for _ in range(2)]
    first = api.fit("y ~ " + " + ".join(f"center({name})" for name in names), halves[0])["model"]
    second = api.fit(like=first, data=halves[1])["model"]
    warnings = api.call("/merge", models=[first, second])["warnings"]
    assert warnings[0]["message"].endswith("; and 2 more.")


def test_the_dropped_rows_of_the_shards_add_up(api):
    shards = [SIX | {"x": [None] * count + SIX["x"][count:]} for count in (1, 2)]
    merged = api.call("/merge", models=[api.fit("y ~ x", rows)["model"] for rows in shards])
    assert (merged["summary"]["n"], merged["summary"]["n_dropped"]) == (9, 3)
