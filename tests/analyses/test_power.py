import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.samples import SIX, study
from tests.service import codes, column

DATA = study()
FRAME = pd.DataFrame(DATA)


def test_power_is_the_noncentral_t_and_the_replicates_agree(api):
    rows = {
        "formula": "y ~ arm",
        "data": {"arm": {"levels": ["a", "b"]}},
        "coefficients": [0, 0.5],
        "sigma": 1,
    }
    null, effect = api.call("/power", n=40, seed=1, replicates=20_000, **rows)["terms"]

    def power(n):
        critical, shift = stats.t.ppf(0.975, n - 2), 0.5 * np.sqrt(n / 4)
        return stats.nct.sf(critical, n - 2, shift) + stats.nct.sf(critical, n - 2, -shift)

    assert_allclose(
        [null["power"], effect["power"], effect["std_error"]], [0.05, power(40), 0.1**0.5]
    )
    assert power(effect["n_for_power"] - 1) < 0.8 <= power(effect["n_for_power"])
    assert null["n_for_power"] is None
    simulated = [
        effect[name] for name in ("rejection_rate", "coverage", "mean_estimate", "sd_estimate")
    ]
    assert_allclose(simulated, [power(40), 0.95, 0.5, 0.1**0.5], atol=0.01)


@pytest.mark.parametrize("slope", [1e-3, 3, 40, 1e3, 1e9])
def test_power_exists_for_any_effect(api, slope):
    term = api.call(
        "/power", X=[1, 2, 3, 4], coefficients=[0, slope], sigma=1, replicates=20_000, seed=2
    )["terms"][1]
    assert term["power"] == pytest.approx(term["rejection_rate"], abs=0.01)
    assert term["n_for_power"] >= 3


@pytest.mark.parametrize("df", [1, 2, 30, 3000])
@pytest.mark.parametrize("level", [0.3, 0.95, 1 - 1e-9])
@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_power_is_right_at_extreme_df_levels_and_effects(api, df, level, alternative):
    tail = (1 - level) / (2 if alternative == "two-sided" else 1)
    critical = stats.t.isf(tail, df)
    # The effects, in standard errors. Each has a row of its own, and `df` rows have none.
    shifts = np.array([0, 1e-200, 1e-9, -1, 3, -12, 40, 99, 101, -1e4, 1e12, critical])
    design = np.eye(len(shifts) + df, len(shifts))
    study = {"X": design, "intercept": False, "sigma": 1, "level": level, "replicates": 2}
    terms = api.call("/power", **study, coefficients=shifts, alternative=alternative)["terms"]

    def above(shift):
        """The chance that Z + shift > critical S, by the midpoint rule in the quantiles of S."""
        return special.ndtr(shift - critical * s).mean()

    def power(shift):
        return above(shift) + (above(-shift) if alternative == "two-sided" else 0)

    s = np.sqrt(stats.chi2.ppf((np.arange(20_000) + 0.5) / 20_000, df) / df)
    assert_allclose(column(terms, "power"), list(map(power, shifts)), atol=1e-4)
    assert_allclose(column(terms, "power")[:2], 1 - level, rtol=1e-6)
    assert power(terms[0]["detectable_effect"]) == pytest.approx(0.8, abs=1e-4)
    assert terms[0]["df"] == df


ARMS = {"formula": "y ~ arm", "data": {"arm": {"levels": ["a", "b"]}}, "sigma": 1, "seed": 1}


def test_a_one_sided_test_finds_effects_only_on_its_side(api):
    study = ARMS | {"coefficients": [1, -0.5], "n": 40, "replicates": 20_000}
    result = api.call("/power", **study, alternative="less")
    (intercept, effect), peer = result["terms"], sm.stats.TTestIndPower()
    one_sided = {"alpha": 0.05, "alternative": "larger"}
    assert effect["power"] == pytest.approx(peer.power(0.5, 20, **one_sided))
    assert effect["n_for_power"] == np.ceil(2 * peer.solve_power(0.5, power=0.8, **one_sided))
    assert peer.power(effect["detectable_effect"], 20, **one_sided) == pytest.approx(0.8)
    simulated = [effect["rejection_rate"], effect["coverage"], intercept["rejection_rate"]]
    assert_allclose(simulated, [effect["power"], 0.95, 0], atol=0.01)
    assert (intercept["n_for_power"], codes(result)) == (None, ["no_effect"])


@pytest.mark.parametrize(
    ("effect", "replicates", "is_simulated"),
    [(0.015, 3, True), (0.015, 2000, False), (1e-3, None, False), (1e-6, None, False)],
)
def test_without_n_the_study_has_the_rows_that_it_needs(api, effect, replicates, is_simulated):
    result = api.call("/power", **ARMS, coefficients=[1, effect], replicates=replicates)
    term, n = result["terms"][1], result["n"]
    assert n == term["n_for_power"] == pytest.approx(4 * (2.801582 / effect) ** 2, rel=1e-4)
    figures = [term[name] for name in ("power", "std_error", "df", "detectable_effect")]
    assert_allclose(figures, [0.8, 2 / n**0.5, n - 2, effect], rtol=1e-4)
    assert (term["coverage"] is not None) == is_simulated
    assert codes(result) == ([] if is_simulated else ["not_simulated"])


def test_a_robust_model_gives_its_coefficients_and_sigma(api):
    classical, robust = (
        api.call("/power", model=api.fit("y ~ x", DATA, **fit)["model"], data=DATA, seed=1)
        for fit in ({}, {"covariance": "HC3"})
    )
    assert robust["terms"] == classical["terms"]
    assert (codes(classical), codes(robust)) == ([], ["independent_errors"])


def test_the_error_mean_biases_only_the_intercept(api):
    terms = api.call("/power", X=SIX["x"], coefficients=[1, 2], sigma=0.01, error_mean=3, seed=1)[
        "terms"
    ]
    assert_allclose(column(terms, "mean_estimate"), [4, 2], atol=1e-3)
    assert_allclose(column(terms, "coverage"), [0, 0.95], atol=0.02)


NORMAL = {"distribution": "normal", "mean": 3, "sd": 1}


def power_with_random_x(n, slope):
    """The noncentral t, averaged over the chi-squared sum of squares of a normal predictor."""
    critical = stats.t.ppf(0.975, n - 2)
    shifts = slope * np.sqrt(stats.chi2.ppf((np.arange(400) + 0.5) / 400, n - 1))
    return np.mean(stats.nct.sf(critical, n - 2, shifts) + stats.nct.sf(critical, n - 2, -shifts))


@pytest.mark.parametrize("slope", [0.3, 1])
@pytest.mark.parametrize("rows", [{"n": 20, "seed": 1}, {"n": 20, "seed": 2}, {}])
def test_the_rows_needed_are_for_predictors_drawn_afresh(api, slope, rows):
    study = {"formula": "y ~ x", "data": {"x": NORMAL}, "coefficients": [0, slope], "sigma": 1}
    result = api.call("/power", **study, **rows)
    needed = result["terms"][1]["n_for_power"]
    assert power_with_random_x(needed - 1, slope) < 0.8 <= power_with_random_x(needed, slope)
    assert result["n"] == rows.get("n", needed)


@pytest.mark.parametrize("shares", [[90, 10], [1.71e308, 1.9e307]])
def test_levels_may_split_unevenly(api, shares):
    arms = {"arm": {"levels": ["a", "b"], "shares": shares}}
    study = {"formula": "y ~ arm", "data": arms, "coefficients": [0, 1], "sigma": 1}
    assert api.call("/simulate", **study, n=200)["dataset"]["data"]["arm"].count("b") == 20
    expected = sm.stats.TTestIndPower().solve_power(1, alpha=0.05, power=0.8, ratio=9) * 10
    assert api.call("/power", **study)["terms"][1]["n_for_power"] == np.ceil(expected)


def test_a_formula_that_rare_draws_would_break_falls_back_on_the_rows_in_hand(api):
    study = {"data": {"x": NORMAL}, "coefficients": [0, 1], "sigma": 1, "n": 20, "seed": 1}
    result = api.call("/power", formula="y ~ log(x)", **study)
    assert "rows_in_hand" in codes(result)
    assert result["terms"][1]["n_for_power"] > 2


def test_the_level_and_the_target_count(api):
    result = api.call(
        "/power",
        formula="y ~ arm",
        data={"arm": {"levels": ["a", "b"]}},
        coefficients=[0, 0.5],
        sigma=1,
        n=40,
        level=0.8,
        target_power=0.95,
        replicates=20_000,
        seed=1,
    )
    effect, peer = result["terms"][1], sm.stats.TTestIndPower()
    assert effect["power"] == pytest.approx(peer.power(0.5, 20, 0.2))
    assert effect["n_for_power"] == np.ceil(2 * peer.solve_power(0.5, alpha=0.2, power=0.95))
    assert_allclose(
        [effect["rejection_rate"], effect["coverage"]], [effect["power"], 0.8], atol=0.01
    )


@pytest.mark.parametrize("rows", [{"n": 20}, {"n": 500}, {}])
def test_a_models_polynomial_keeps_its_scale_in_a_study_of_any_size(api, rows):
    study = {"data": {"x": NORMAL}, "sigma": 6, "seed": 1, "replicates": 2, **rows}
    line, polynomial = (
        api.call("/power", model=api.fit(formula, DATA)["model"], **study)["terms"][1]
        for formula in ("y ~ x", "y ~ poly(x, 1)")
    )
    assert polynomial["n_for_power"] == line["n_for_power"]


def test_stated_coefficients_of_a_polynomial_need_n(api):
    study = {"data": {"x": NORMAL}, "coefficients": [0, 1, 1], "sigma": 1}
    assert "Send `n`" in api.refused("/power", formula="y ~ poly(x, 2)", **study)
