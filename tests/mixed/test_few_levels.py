"""Tests and intervals that rest on a few levels, and means on the response's own scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.mixed.dense import study
from tests.service import codes, column

DATA = study(1, n=120)


@pytest.mark.parametrize(
    ("random_terms", "between_df"),
    [("(1 | g)", 6 - 2), ("(1 | g) + (1 | item)", 6 - 2), ("(1 | g/item)", 6 - 2)],
)
def test_a_singular_fit_compares_groups_on_the_df_that_they_give(api, random_terms, between_df):
    random, g = np.random.default_rng(1), np.arange(6).repeat([10, 20, 30, 10, 40, 10])
    x, y = random.normal(size=(2, len(g)))
    item = np.arange(len(g)) % 10 if "+" in random_terms else np.arange(len(g)) % 2
    y += 2 * random.normal(size=60)[item if "+" in random_terms else 10 * g + item]
    y -= (np.bincount(g, y) / np.bincount(g))[g]
    data = {"y": y, "x": x, "g": g, "item": item, "treated": g % 2}
    fit = api.fit(f"y ~ treated + x + {random_terms}", data)
    df = column(fit["coefficients"], "df")
    assert "singular_fit" in codes(fit)
    assert (df[1], df[2] > 80) == (between_df, True)
    from_string = api.call("/test", model=fit["model"], hypotheses=["treated = 0", "x = 0"])
    assert_allclose(column(from_string["tests"], "df"), df[1:])


@pytest.mark.parametrize(
    ("small", "large", "hypotheses"),
    [
        ("x", "x + arm", ["arm[b] = 0", "arm[c] = 0"]),
        ("x + top", "x + top + z", ["z = 0"]),
        ("I(x + z)", "x + z", ["x = z"]),
        ("z + offset(x)", "z + x", ["x = 1"]),
        ("x", "x + top + I(2 * top)", ["top + 2 * `I(2 * top)` = 0"]),
    ],
)
def test_fixed_terms_are_compared_by_the_larger_fits_f(api, small, large, hypotheses):
    formulas = [f"y ~ {fixed} + (1 | g) + (1 | item)" for fixed in (small, large)]
    fit = api.fit(formulas[1], DATA, weights="w")
    joint = api.call("/test", model=fit["model"], hypotheses=hypotheses)["joint"]
    for order in (formulas, formulas[::-1]):
        compared = api.call("/compare", formulas=order, data=DATA, weights="w")["models"]
        test = [compared[1][name] for name in ("f_statistic", "df_denominator", "p_value")]
        assert_allclose(test, [joint["f_statistic"], joint["f_df"][1], joint["p_value"]], 1e-6)
        assert_allclose(compared[1]["chi_squared"], 2 * np.ptp(column(compared, "log_likelihood")))


@pytest.mark.parametrize(("random_term", "is_mixed"), [("", False), (" + (1 | g)", True)])
def test_a_comparisons_text_says_when_its_likelihoods_are_not_remls(api, random_term, is_mixed):
    formulas = [f"y ~ {fixed}{random_term}" for fixed in ("x", "x + arm")]
    text = api.send_json("/compare", "text/plain", formulas=formulas, data=DATA).text
    assert "F value" in text
    assert ("maximum likelihood" in text) == is_mixed


@pytest.mark.parametrize(
    "formula",
    [
        "log(y) ~ x | g",
        "log(y) ~ x | g + item",
        "sqrt(y) ~ x | g",
        "log(y) ~ x + (1 | g)",
        "log(y) ~ x + (1 | g) + (1 | item)",
        "log(y) ~ x + (1 | top/g)",
        "log(y) ~ x + (1 | top) + (1 | g)",
    ],
)
def test_the_means_of_the_fitted_rows_add_up_to_their_total(api, formula):
    random = np.random.default_rng(2)
    g = np.arange(8_000).repeat(1 + np.arange(8_000) % 3)
    x, noise = random.normal(size=(2, len(g)))
    effects, item = 0.5 * random.normal(size=(2, 8_000)), random.integers(0, 20, len(g))
    y = np.exp(0.2 * x + effects[0, g] + effects[1, g // 4] + 0.9 * noise)
    data = {"y": y, "x": x, "g": g, "top": g // 4, "item": item}
    model = api.fit(formula, data)["model"]
    means = api.call("/predict", model=model, data=data, scale="original")["predictions"]["mean"]
    assert sum(means) == pytest.approx(y.sum(), rel=0.025)
