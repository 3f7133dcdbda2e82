import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats

from tests.samples import study
from tests.service import codes, column

DATA = study()
FRAME = pd.DataFrame(DATA)


def test_the_f_for_one_added_column_is_t_squared(api):
    added = api.call("/compare", formulas=["y ~ x", "y ~ x + z"], data=DATA)["models"][1]
    assert added["f_statistic"] == pytest.approx(
        api.fit("y ~ x + z", DATA)["coefficients"][2]["statistic"] ** 2
    )


def test_models_are_compared_on_common_rows_and_nested_by_span(api):
    formulas = ["y ~ z", "y ~ poly(z, 2)", "y ~ 0 + g + z + I(z^2) + x"]
    result = api.call("/compare", formulas=formulas, data=DATA | {"x": [None, *DATA["x"][1:]]})
    peers = [
        smf.ols(f"y ~ z{more}", FRAME[1:]).fit()
        for more in ("", " + I(z**2)", " + I(z**2) + g + x")
    ]
    assert (result["n"], codes(result)) == (59, ["rows_dropped"])
    table, expected = result["models"], sm.stats.anova_lm(*peers)
    assert_allclose(column(table, "f_statistic"), expected["F"])
    assert_allclose(column(table, "p_value"), [np.nan, *stats.f.sf(expected["F"][1:], [1, 3], 53)])
    assert_allclose(column(table, "df"), [np.nan, 1, 3])
    assert_allclose(column(table, "df_denominator"), [np.nan, 53, 53])
    for row, peer in zip(table, peers, strict=True):
        # R counts sigma as a parameter, and statsmodels does not.
        figures = peer.df_resid, peer.ssr, peer.rsquared_adj, peer.aic + 2, peer.bic + np.log(59)
        names = "df_residual", "rss", "adj_r_squared", "aic", "bic"
        assert [row[name] for name in names] == pytest.approx(figures)
    apart = api.call("/compare", formulas=["y ~ z", "y ~ x + g"], data=DATA)
    assert (apart["models"][1]["f_statistic"], codes(apart)) == (None, ["not_nested"])
    assert "different responses" in api.refused("/compare", formulas=["y ~ x", "z ~ x"], data=DATA)


def test_the_bayes_factor_is_the_zellner_siow_integral(api):
    models = api.call("/compare", formulas=["y ~ 1", "y ~ z + w"], data=DATA)["models"]
    unexplained = models[1]["rss"] / models[0]["rss"]

    def integrand(g):
        return (
            (1 + g) ** (57 / 2)
            * (1 + g * unexplained) ** (-59 / 2)
            * stats.invgamma.pdf(g, 0.5, scale=60 / 16)
        )

    assert_allclose(
        column(models, "log_bayes_factor"),
        [0, np.log(integrate.quad(integrand, 0, np.inf)[0])],
        1e-6,
    )
    backwards = api.call("/compare", formulas=["y ~ z + w", "y ~ 1"], data=DATA)["models"]
    assert_allclose(column(backwards, "log_bayes_factor"), -column(models, "log_bayes_factor"))


def test_an_unrelated_model_changes_no_comparison(api):
    pair = ["y ~ x", "y ~ x + z"]
    alone, beside = (
        api.call("/compare", formulas=formulas, data=DATA)["models"][1]
        for formulas in (pair, [*pair, "y ~ g * h + w"])
    )
    assert beside == pytest.approx(alone)


@pytest.mark.parametrize("options", [{"covariance": "HC3"}, {"cluster": "site", "weights": "w"}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_robust_comparison_is_the_wald_test_however_the_models_are_written(api, options, order):
    formulas = ["y ~ I(x + z)", "y ~ 0 + g + x + z"][::order]
    row = api.call("/compare", formulas=formulas, data=DATA, **options)["models"][1]
    rows = {"formula": "y ~ g + x + z", "data": DATA, **options}
    joint = api.call("/test", hypotheses=["x = z", "g[b] = 0", "g[c] = 0"], **rows)["joint"]
    assert [row["f_statistic"], abs(row["df"]), row["df_denominator"], row["p_value"]] == (
        pytest.approx([joint["f_statistic"], *joint["f_df"], joint["p_value"]])
    )


PANEL = study(90) | {"region": [site % 3 for site in study(90)["site"]]}


@pytest.mark.parametrize(
    ("absorbed", "written"),
    [
        (["y ~ x", "y ~ x | site"], ["y ~ x", "y ~ x + factor(site)"]),
        (["y ~ 0 + x", "y ~ x + z | g"], ["y ~ 0 + x", "y ~ x + z + g"]),
        (
            ["y ~ x | g", "y ~ x | g + h", "y ~ x | g:h"],
            ["y ~ x + g", "y ~ x + g + h", "y ~ x + g * h"],
        ),
        (["y ~ x | site", "y ~ x | region"], ["y ~ x + factor(site)", "y ~ x + factor(region)"]),
        (["y ~ x + h", "y ~ poly(x, 2) | g:h"], ["y ~ x + h", "y ~ poly(x, 2) + g * h"]),
        (["y ~ offset(z) | g", "y ~ z | g"], ["y ~ offset(z) + g", "y ~ z + g"]),
        (["y ~ offset(z) | g", "y ~ x | g"], ["y ~ offset(z) + g", "y ~ x + g"]),
        (["y ~ x | g", "y ~ x | site"], ["y ~ x + g", "y ~ x + factor(site)"]),
        (["y ~ x | g", "y ~ x + g"], ["y ~ x + g", "y ~ x + g"]),
        (["y ~ x | g", "y ~ x + g + (1 | site)"], ["y ~ x + g", "y ~ x + g + (1 | site)"]),
    ],
)
def test_absorbed_effects_are_tested_as_their_dummies(api, absorbed, written):
    found, expected = (
        api.call("/compare", formulas=formulas, data=PANEL, weights="w")
        for formulas in (absorbed, written)
    )
    for name in ("df", "rss", "aic", "f_statistic", "df_denominator", "p_value"):
        assert_allclose(column(found["models"], name), column(expected["models"], name), 1e-7)
    assert set(codes(found)) - {"no_bayes_factor"} == set(codes(expected)) - {"no_bayes_factor"}


@pytest.mark.parametrize(
    "formulas",
    [
        ["y ~ x | site", "y ~ x + z | site"],
        ["y ~ x + factor(site)", "y ~ x + z | site"],
        ["y ~ x | site", "y ~ x + z + factor(site)"],
        ["y ~ 1 | site + g", "y ~ z + g | site"],
    ],
)
@pytest.mark.parametrize("options", [{}, {"covariance": "HC3"}, {"cluster": "site"}])
def test_a_slope_beside_absorbed_effects_is_tested_as_its_fit_tests_it(api, formulas, options):
    table = api.fit(formulas[1], PANEL, weights="w", **options)["coefficients"]
    slope = next(row for row in table if row["term"] == "z")
    test = api.call("/compare", formulas=formulas, data=PANEL, weights="w", **options)["models"][1]
    assert test["f_statistic"] == pytest.approx(slope["statistic"] ** 2)
    assert test["p_value"] == pytest.approx(slope["p_value"])


def test_added_effects_have_no_robust_test(api):
    result = api.call("/compare", formulas=["y ~ x", "y ~ x | g"], data=PANEL, cluster="site")
    assert (result["models"][1]["df"], result["models"][1]["p_value"]) == (2, None)
    assert "no_robust_test" in codes(result)
