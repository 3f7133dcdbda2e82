"""Hard data, against exact rational arithmetic on the same float64 inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.samples import SIX, exact_fit, rational
from tests.service import column

x, y, z = (np.array(SIX[name]) for name in "xyz")


def assert_exact(api, predictors, response, intercept=True, digits=12):
    design = np.c_[np.ones(len(response)), predictors] if intercept else predictors
    coefficients, rss, inverse = exact_fit(design, response)
    variance = rss / (len(response) - len(coefficients))
    # The two roots are taken apart, since a variance in extreme units could overflow.
    errors = np.sqrt(inverse.diagonal().astype(float)) * float(variance) ** 0.5
    result = api.fit(X=predictors, y=response, intercept=intercept)
    assert result["warnings"] == []
    table, tolerance = result["coefficients"], 10.0**-digits
    misses = np.abs(column(table, "estimate") - coefficients.astype(float))
    assert (misses <= tolerance * np.maximum(np.abs(coefficients.astype(float)), errors)).all()
    assert_allclose(column(table, "std_error"), errors, tolerance)
    row = rational(design[0])
    predicted = api.call("/predict", model=result["model"], X=predictors[:1])["predictions"]
    assert_allclose(
        predicted["fit"], float(row @ coefficients), tolerance, tolerance * float(variance) ** 0.5
    )
    assert_allclose(
        predicted["std_error"], float(variance * (row @ inverse @ row)) ** 0.5, tolerance
    )
    return result


@pytest.mark.parametrize("offset", [0, 1.7e9, 1.7e12, 1.7e15])
def test_timestamps_keep_their_slope(api, offset):
    assert_exact(api, np.c_[x + offset], y)


@pytest.mark.parametrize("right", ["t + I(t^2) + I(t^3) + I(t^4)", "poly(t, 4, raw = TRUE)"])
def test_powers_of_fractional_years_keep_the_digits_that_float64_rounds_off(api, right):
    random = np.random.default_rng(0)
    data = {"t": random.uniform(2000, 2008, 30), "y": random.normal(size=30)}
    powers = rational(data["t"])[:, None] ** np.arange(5).astype(object)
    coefficients, _, _ = exact_fit(powers, data["y"])
    table = api.fit(f"y ~ {right}", data)["coefficients"]
    assert_allclose(column(table, "estimate"), coefficients.astype(float), 1e-12)


@pytest.mark.parametrize("unit", [1e-150, 1e-16, 1e7, 1e150])
def test_units_do_not_matter(api, unit):
    assert_exact(api, np.c_[x * unit, z], y)


@pytest.mark.parametrize("offset", [1.7e9, 1.7e12])
def test_timestamps_crossed_with_a_factor_or_beside_cell_means(api, offset):
    random = np.random.default_rng(0)
    time, arm = offset + np.arange(40.0), np.arange(40) % 2
    response = random.normal(size=40) + arm
    assert_exact(api, np.c_[time, arm, time * arm], response)
    cell_means = assert_exact(api, np.c_[arm, 1 - arm, time], response, intercept=False)
    assert cell_means["summary"]["baseline"] == "mean"


@pytest.mark.parametrize("closeness", [0, 3, 30, 3_000])
@pytest.mark.parametrize("unit", [1e-160, 1, 1e160])
def test_long_columns_keep_their_digits_however_close_they_are(api, closeness, unit):
    """Repeating the rows changes no coefficient, so a few of them give the exact answer."""
    shared, first, second, noise = np.random.default_rng(1).normal(size=(4, 40))
    predictors = np.c_[first, second] + closeness * shared[:, None] + 5
    response = predictors @ [1, 2] + 3 * noise + 7
    expected = exact_fit(np.c_[np.ones(40), predictors], response)[0].astype(float)
    result = api.fit(X=np.tile(predictors * [1, unit], (150, 1)), y=np.tile(response, 150))
    assert_allclose(column(result["coefficients"], "estimate") * [1, 1, unit], expected, 1e-12)


@pytest.mark.parametrize("repeats", [1, 3000], ids=["one block", "many blocks"])
def test_a_polynomial_with_huge_residuals_keeps_its_small_coefficients(api, repeats):
    points = np.arange(21.0)
    powers = np.vander(points, 6, increasing=True)
    # A sixth difference is orthogonal to every power up to the fifth.
    noise = 1e6 * np.convolve([1, -6, 15, -20, 15, -6, 1], np.arange(15) % 4)
    result = api.fit(
        X=np.repeat(powers, repeats, axis=0), y=np.repeat(powers.sum(axis=1) + noise, repeats)
    )
    assert_allclose(column(result["coefficients"], "estimate"), 1, 1e-13)


@given(st.integers(0, 10**6), st.integers(2, 7), st.floats(0, 10), st.floats(-8, 3), st.booleans())
def test_ill_conditioned_problems_match_rational_arithmetic(
    api, seed, width, log_condition, log_noise, intercept
):
    random = np.random.default_rng(seed)
    rotation = np.linalg.qr(random.normal(size=(width, width)))[0]
    predictors = random.normal(size=(25, width)) * np.logspace(0, -log_condition, width) @ rotation
    predictors += random.normal(size=width) * 10
    response = predictors @ random.normal(size=width) + random.normal(size=25) * 10**log_noise
    assert_exact(
        api, predictors * 10 ** random.uniform(-8, 8, width), response, intercept, digits=11.5
    )
