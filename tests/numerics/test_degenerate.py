"""Fits at the edge: aliased columns, perfect fits, constant responses and too few rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.samples import SIX, exact_fit, study
from tests.service import codes, column

x, y, z = (np.array(SIX[name]) for name in "xyz")
CELSIUS = np.array([11.3, 14.9, 19.1, 22.7, 25.3, 31.7])


def nulls(result, name):
    return [row[name] is None for row in result["coefficients"]]


@pytest.mark.parametrize(
    "columns",
    [
        [CELSIUS, z, CELSIUS * 1.8 + 32],
        [1.7e9 + CELSIUS, z / 10, 1.7e9 + CELSIUS + z / 10],
        [1.7e9 + CELSIUS, 1.7e9 + CELSIUS + z / 10, z / 10],
        [x / 7, z / 3, [float(f"{value:.15g}") for value in x / 7 + z / 3]],
        [x, z, [0.1 + 0.2, 0.3] * 3],
        [x, z, np.zeros(6)],
    ],
    ids=["fahrenheit", "end time", "duration", "saved to 15 digits", "constant", "zeros"],
)
def test_a_column_that_earlier_ones_determine_keeps_its_row_with_nulls(api, columns):
    result = api.fit(X=np.transpose(columns), y=y)
    assert (nulls(result, "estimate"), codes(result)) == ([False] * 3 + [True], ["aliased"])
    assert "'x3'" in result["warnings"][0]["message"]
    assert result["summary"]["rss"] == pytest.approx(
        api.fit(X=np.transpose(columns[:2]), y=y)["summary"]["rss"]
    )
    fitted = api.call("/predict", model=result["model"], X=np.transpose(columns))
    assert fitted["warnings"] == []


@pytest.mark.parametrize(
    "predictors",
    [
        "scale(celsius) + scale(kelvin)",
        "poly(celsius, 2) + center(kelvin)",
        "I(end - start) + wait",
        "center(celsius):z + center(kelvin):z",
        "log(up) + log(down) + log(up * down)",
        "z + sin(pi * x)",
    ],
)
def test_a_transform_inherits_the_rounding_of_its_inputs(api, predictors):
    data = SIX | {"celsius": CELSIUS / 10, "kelvin": CELSIUS / 10 + 273.15, "wait": z / 10}
    data |= {
        "start": CELSIUS + 1e4,
        "end": CELSIUS + 1e4 + z / 10,
        "up": 1 + x / 7e3,
        "down": 1 - z / 3e3,
    }
    fit = api.fit(f"y ~ {predictors}", data)
    assert (nulls(fit, "estimate")[-1], codes(fit)) == (True, ["aliased"])
    assert api.call("/predict", model=fit["model"], data=data)["warnings"] == []
    assert "aliased" in codes(api.call("/merge", models=[fit["model"]] * 2))


def test_so_do_a_response_and_a_comparison(api):
    data = SIX | {"before": CELSIUS * 9, "after": CELSIUS * 9 + 0.1, "shifted": CELSIUS * 9 + 1e5}
    assert codes(api.fit("I(after - before) ~ x", data)) == ["constant_response"]
    formulas = ["y ~ scale(before)", "y ~ poly(shifted, 2)"]
    assert api.call("/compare", formulas=formulas, data=data)["warnings"] == []


def test_a_design_of_zeros_estimates_nothing(api):
    fit = api.fit(
        X=[0, 0, 0], y=[1, 2, 4], intercept=False, include=["rows", "anova", "diagnostics", "vcov"]
    )
    assert (fit["summary"]["rank"], fit["summary"]["rss"]) == (0, pytest.approx(21))
    assert api.call("/predict", model=fit["model"], X=[0, 1])["predictions"]["std_error"] == [
        0,
        None,
    ]


def test_an_offset_does_not_hide_what_cannot_be_estimated(api):
    model = api.fit(X=np.c_[x + 1.7e12, x % 2, x % 2], y=y)["model"]
    fits = api.call("/predict", model=model, X=[[1.8e12, 1, 1], [1.8e12, 0, 1]])["predictions"][
        "fit"
    ]
    assert [value is None for value in fits] == [False, True]


def test_the_warning_names_the_columns_that_determine_it(api):
    message = api.fit("y ~ x + z + I(2 * x + 1)", SIX)["warnings"][0]["message"]
    assert "'I(2 * x + 1)' follows from 'x'." in message
    assert message.endswith("no test: '(Intercept)', 'x'.")


def test_only_what_no_choice_of_dropped_column_changes_has_a_test(api):
    result = api.fit("y ~ x + z + I(2 * x)", SIX, include=["vcov"])
    plain = api.fit("y ~ x + z", SIX)["coefficients"]
    assert nulls(result, "estimate") == [False, False, False, True]
    assert nulls(result, "p_value") == nulls(result, "conf_low") == [False, True, False, True]
    assert result["coefficients"][2] == pytest.approx(plain[2])
    assert result["vcov"][1] == [None] * 4


def test_a_reference_level_without_rows_leaves_no_contrast_with_it(api):
    result = api.fit("y ~ g", SIX, levels={"g": ["control", "a", "b", "c"]})
    assert all(nulls(result, "p_value"))
    assert "'g' has no rows at 'control'" in result["warnings"][0]["message"]


def test_whole_number_times_past_2_to_the_53_are_not_taken_for_rounding(api):
    steps = np.array([0, 72, 164, 228, 320, 404]) * 256.0
    late, early = (api.fit(X=x, y=steps + start) for start in (2.0**60, 0))
    assert codes(late) == []
    assert late["coefficients"][1] == pytest.approx(early["coefficients"][1])
    assert codes(api.fit(X=x, y=2.0**60 + 1e4 * x)) == ["perfect_fit"]


@pytest.mark.parametrize("heavy", [[0], [3], [1, 4]])
@pytest.mark.parametrize("root", [2**47, 2**53])
def test_a_few_very_heavy_rows_do_not_make_a_fit_perfect(api, heavy, root):
    roots = np.where(np.isin(np.arange(6), heavy), float(root), 1)
    result = api.fit(X=x, y=y, weights=roots**2)
    coefficients, rss, inverse = exact_fit(np.c_[roots, roots * x], roots * y)
    assert codes(result) == []
    assert_allclose(column(result["coefficients"], "estimate"), coefficients.astype(float), 1e-9)
    errors = np.sqrt((inverse.diagonal() * rss / 4).astype(float))
    assert_allclose(column(result["coefficients"], "std_error"), errors, 1e-4)
    assert api.call("/test", model=result["model"], hypotheses=["x1 = 0"])["warnings"] == []
    perfect = api.fit(X=x, y=0.1 + 0.7 * x, weights=roots**2)
    assert (codes(perfect), nulls(perfect, "p_value")) == (["perfect_fit"], [True, True])
    assert perfect["summary"]["r_squared"] == pytest.approx(1)
    assert codes(api.fit(X=x, y=0 * x + 0.3, weights=roots**2)) == ["constant_response"]


def test_dummies_that_add_up_are_aliased_however_many_rows(api):
    result = api.fit("y ~ g:h", study(300_000))
    assert nulls(result, "estimate") == [False] * 6 + [True]


def test_an_aliased_fit_predicts_only_what_it_can_estimate(api):
    data = {"y": SIX["y"], "a": list("ppqqpp"), "b": list("uuuuvv")}
    model = api.fit("y ~ a * b", data)["model"]
    result = api.call("/predict", model=model, data={"a": ["p", "q"], "b": ["v", "v"]})
    assert (result["predictions"]["fit"], codes(result)) == (
        [pytest.approx(11.05), None],
        ["not_estimable"],
    )
    assert "row 1" in api.refused("/simulate", model=model, data={"a": ["q"], "b": ["v"]})


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_rounding_noise_is_never_significant(api, covariance):
    result = api.fit(X=np.c_[CELSIUS, z], y=0.7 + 0.3 * CELSIUS, covariance=covariance)
    assert_allclose(column(result["coefficients"], "estimate"), [0.7, 0.3, 0], atol=1e-14)
    assert all(nulls(result, "p_value") + nulls(result, "significant"))
    assert (result["summary"]["f_statistic"], codes(result)) == (None, ["perfect_fit"])


def test_small_but_real_noise_is_not_taken_for_rounding(api):
    assert codes(api.fit(X=x, y=x + 1e-12 * z)) == []


def test_a_constant_response_on_close_columns_still_predicts_its_own_rows(api):
    times = 1.7e9 + np.random.default_rng(0).integers(0, 10_000, 30)
    data = {"t": times, "arm": ["b", "c"] * 15, "y": [3] * 30}
    model = api.fit("y ~ t + I(t^2) + arm", data, levels={"arm": ["a", "b", "c"]})["model"]
    assert api.call("/predict", model=model, data=data)["predictions"]["fit"] == [3] * 30


def test_a_constant_response_has_no_tests_and_no_r_squared(api):
    result = api.fit(X=x, y=[0.1 + 0.2, 0.3] * 3)
    assert (result["summary"]["r_squared"], codes(result)) == (None, ["constant_response"])
    assert all(nulls(result, "statistic"))


def test_as_many_rows_as_coefficients_give_estimates_alone(api):
    result = api.fit(X=[1, 2], y=[3, 5], include=["vcov", "rows", "anova", "diagnostics"])
    assert_allclose(column(result["coefficients"], "estimate"), [1, 2])
    assert (nulls(result, "std_error"), codes(result)) == ([True, True], ["no_residual_df"])


@pytest.mark.parametrize("covariance", ["HC0", "HC2", "HC3"])
def test_leverage_one_voids_only_what_rests_on_that_row(api, covariance):
    result = api.fit(X=[0, 0, 0, 0, 0, 1], y=y, covariance=covariance)
    others = api.fit("y ~ 1", {"y": y[:5]}, covariance=covariance)["coefficients"][0]["std_error"]
    assert [row["std_error"] for row in result["coefficients"]] == [pytest.approx(others), None]
    assert (result["summary"]["f_statistic"], codes(result)) == (None, ["leverage_one"])
    predicted = api.call("/predict", model=result["model"], X=[0, 1])
    assert (predicted["predictions"]["std_error"], codes(predicted)) == (
        [pytest.approx(others), None],
        ["constant_variance_assumed", "leverage_one"],
    )


def test_a_singular_covariance_voids_only_what_needs_its_inverse(api):
    absorbed = api.fit("y ~ g", SIX, cluster="g")
    assert all(nulls(absorbed, "std_error"))
    result = api.fit("y ~ x + z", SIX, cluster=list("aaabbb"), covariance="CR1")
    assert not any(nulls(result, "std_error"))
    assert (result["summary"]["f_statistic"], codes(result)) == (
        None,
        ["few_clusters", "singular_covariance"],
    )
