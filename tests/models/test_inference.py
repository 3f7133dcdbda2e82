import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, stats
from statsmodels.stats import diagnostic, outliers_influence, stattools

from tests.samples import SIX, exact_fit, rational, rows_of, study
from tests.service import codes, column

DATA = study()
FRAME = pd.DataFrame(DATA)


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_hypotheses_match_statsmodels(api, covariance):
    model = api.fit("y ~ g + x + log(z)", DATA, covariance=covariance)["model"]
    result = api.call(
        "/test", model=model, hypotheses=["g[b] = `g[c]` - 1", "2*(x - 1) + log(z)/2 = x"]
    )
    peer = smf.ols("y ~ g + x + np.log(z)", FRAME).fit(
        cov_type=covariance.replace("classical", "nonrobust"), use_t=True
    )
    restriction = np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, 0.5]]), [-1, 2]
    singly, jointly = peer.t_test(restriction), peer.f_test(restriction)
    assert column(result["tests"], "value").tolist() == [-1, 2]
    assert_allclose(column(result["tests"], "p_value"), singly.pvalue)
    assert_allclose(column(result["tests"], "conf_high"), singly.conf_int()[:, 1])
    assert_allclose(
        [result["joint"]["f_statistic"], result["joint"]["p_value"]],
        [jointly.fvalue, jointly.pvalue],
    )


def test_a_one_sided_test_has_an_open_interval(api):
    fit = api.fit("y ~ x", SIX, level=0.9)
    (test,) = api.call("/test", model=fit["model"], hypotheses=["x = 0"], alternative="greater")[
        "tests"
    ]
    slope = fit["coefficients"][1]
    assert_allclose([2 * test["p_value"], test["conf_low"]], [slope["p_value"], slope["conf_low"]])
    assert test["conf_high"] is None


@pytest.mark.parametrize("offset", [0, 1.7e9, 1.7e12])
def test_fixing_every_coefficient_gives_the_rss_of_that_line(api, offset):
    x = np.array(SIX["x"])
    model = api.fit(X=x + offset, y=SIX["y"])["model"]
    joint = api.call(
        "/test", model=model, hypotheses=[f"(Intercept) = {1 - 2 * offset}", "x1 = 2"]
    )["joint"]
    assert joint["rss"] == pytest.approx(
        np.sum((SIX["y"] - (1 + 2 * x)) ** 2), rel=1e-3 if offset > 1e10 else 1e-6
    )


@pytest.mark.parametrize(
    ("hypotheses", "words"),
    [
        (["x = 1", "2*x = 2"], "redundant"),
        (["x = 1", "z = 0", "x + z = 2"], "contradicts"),
        (["x * z = 1"], "not linear"),
        (["x^2 = 1"], "not linear"),
        (["x / 0 = 1"], "divide by zero"),
        (["x - x = 0"], "no coefficient"),
        (["X = 0"], "Did you mean 'x'?"),
        (["x > 0"], "`alternative`"),
    ],
)
def test_a_wrong_hypothesis_is_refused(api, hypotheses, words):
    assert words in api.refused(
        "/test", model=api.fit("y ~ x + z", SIX)["model"], hypotheses=hypotheses
    )


def test_an_aliased_fit_tests_only_what_it_can_estimate(api):
    model = api.fit("y ~ x + I(2*x)", SIX)["model"]
    assert "cannot estimate" in api.refused("/test", model=model, hypotheses=["x = 0"])
    (test,) = api.call("/test", model=model, hypotheses=["x + 2*I(2*x) = 0"])["tests"]
    assert test["statistic"] == pytest.approx(api.fit("y ~ x", SIX)["coefficients"][1]["statistic"])


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("method", ["one-sample", "paired", "pooled", "welch"])
def test_t_tests_match_scipy_at_any_offset(api, method, alternative):
    x, y = np.array([3, 1, 4, 1, 5, 9, 2]) / 4, np.array([2, 7, 1, 8, 2, 8, 1]) / 2
    peer, deviation = {
        "one-sample": (stats.ttest_1samp(x, 0, alternative=alternative), x.std(ddof=1)),
        "paired": (stats.ttest_rel(x, y, alternative=alternative), (x - y).std(ddof=1)),
    }.get(method) or (
        stats.ttest_ind(x, y, equal_var=method == "pooled", alternative=alternative),
        np.sqrt((x.var(ddof=1) + y.var(ddof=1)) / 2),
    )
    second = {"mu": 1e12} if method == "one-sample" else {"y": y + 1e12}
    result = api.call(
        "/ttest",
        x=x + 1e12,
        paired=method == "paired",
        equal_variance=method == "pooled",
        alternative=alternative,
        **second,
    )
    assert result["method"] == method
    assert_allclose(
        [result["statistic"], result["df"], result["p_value"]],
        [peer.statistic, peer.df, peer.pvalue],
        1e-10,
    )
    assert result["cohens_d"] == pytest.approx(
        (x.mean() - (method != "one-sample") * y.mean()) / deviation
    )


def test_constant_data_has_no_t_test(api):
    assert "constant" in api.refused("/ttest", x=[0.1, 0.1, 0.1])
    assert "constant" in api.refused(
        "/ttest", x=[1.1, 22.2, 333.3], y=[1, 22.1, 333.2], paired=True
    )


def test_a_regression_on_two_groups_is_the_pooled_t_test(api):
    slope = api.fit("y ~ h", DATA)["coefficients"][1]
    groups = {level: part["y"].to_numpy() for level, part in FRAME.groupby("h")}
    test = api.call("/ttest", x=groups["v"], y=groups["u"], equal_variance=True)
    for name in ("estimate", "std_error", "p_value", "conf_low"):
        assert test[name] == pytest.approx(slope[name])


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
    assert_allclose(column(result["models"], "f_statistic"), sm.stats.anova_lm(*peers)["F"])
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


def test_rows_match_statsmodels_and_keep_their_places(api):
    rows = api.fit("y ~ g + x", DATA | {"x": [None, *DATA["x"][1:]]}, include=["rows"])["rows"]
    peer = smf.ols("y ~ g + x", FRAME[1:]).fit()
    influence = peer.get_influence()
    expected = [
        peer.fittedvalues,
        peer.resid,
        influence.hat_matrix_diag,
        influence.resid_studentized_internal,
        influence.resid_studentized_external,
        influence.cooks_distance[0],
    ]
    assert [values[0] for values in rows.values()] == [None] * 6
    assert_allclose([values[1:] for values in rows.values()], expected)


@pytest.mark.parametrize("outlier", [99_999, 1e9])
def test_a_gross_outlier_keeps_its_studentized_residual(api, outlier):
    design, response = (
        np.c_[np.ones(6), SIX["x"], np.arange(6) == 3],
        [*SIX["y"][:3], outlier, *SIX["y"][4:]],
    )
    coefficients, rss, inverse = exact_fit(design, response)  # the t of a dummy for that row
    expected = float(coefficients[2]) / float(rss / 3 * inverse[2, 2]) ** 0.5
    rows = api.fit(X=SIX["x"], y=response, include=["rows"])["rows"]
    assert rows["studentized_residual"][3] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("kind", "covariance"), [(1, None), (2, None), (2, "HC3")])
def test_anova_matches_statsmodels(api, kind, covariance):
    table = api.fit(
        "y ~ g + z + x + g:x", DATA, include=["anova"], anova_type=kind, covariance=covariance
    )["anova"]
    peer = smf.ols("y ~ g + z + x + g:x", FRAME).fit()
    expected = sm.stats.anova_lm(peer, typ=kind, robust=covariance and covariance.lower())
    expected = expected.rename({"Residual": "Residuals"}).loc[[row["term"] for row in table]]
    assert_allclose(column(table, "f_statistic"), expected["F"])
    assert column(table, "df").tolist() == expected["df"].tolist()


def test_anova_with_an_empty_cell_compares_refitted_models(api):
    data = rows_of(DATA, ((FRAME["g"] != "c") | (FRAME["h"] != "v")).to_numpy())
    rss = {
        terms: api.fit(f"y ~ {terms}", data)["summary"]["rss"]
        for terms in ("g", "h", "g + h", "g * h")
    }
    table = api.fit("y ~ g * h", data, include=["anova"])["anova"]
    assert column(table, "df")[:3].tolist() == [2, 1, 1]
    assert_allclose(
        column(table, "sum_sq")[:3],
        [rss["h"] - rss["g + h"], rss["g"] - rss["g + h"], rss["g + h"] - rss["g * h"]],
    )


def test_anova_stays_exact_with_timestamps_in_an_interaction(api):
    time, arm = np.arange(60.0), (FRAME["h"] == "v").to_numpy(float)
    table = api.fit("y ~ time * h", DATA | {"time": time + 1.7e12}, include=["anova"])["anova"]
    rss = [
        exact_fit(np.array([time * 0 + 1, *columns]).T, DATA["y"])[1]
        for columns in ([arm], [time], [time, arm], [time, arm, time * arm])
    ]
    expected = rational([rss[0] - rss[2], rss[1] - rss[2], rss[2] - rss[3], rss[3]]).astype(float)
    assert_allclose(column(table, "sum_sq"), expected, 1e-10)


@pytest.mark.parametrize("n", [60, 100_000], ids=["one block", "many blocks"])
def test_diagnostics_match_statsmodels(api, n):
    data = study(n)
    checks = api.fit("y ~ g + x + z", data, include=["diagnostics"])["diagnostics"]
    peer = smf.ols("y ~ g + x + z", pd.DataFrame(data)).fit()
    design = peer.model.exog
    assert_allclose(
        checks["breusch_pagan"]["statistic"], diagnostic.het_breuschpagan(peer.resid, design)[0]
    )
    assert_allclose(checks["jarque_bera"]["statistic"], stattools.jarque_bera(peer.resid)[0])
    assert_allclose(checks["durbin_watson"], stattools.durbin_watson(peer.resid))
    assert_allclose(
        list(checks["vif"].values()),
        [outliers_influence.variance_inflation_factor(design, k) for k in range(1, 5)],
    )
    assert_allclose(checks["condition_number"], np.linalg.cond(stats.zscore(design[:, 1:])))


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


def test_the_error_mean_biases_only_the_intercept(api):
    terms = api.call("/power", X=SIX["x"], coefficients=[1, 2], sigma=0.01, error_mean=3, seed=1)[
        "terms"
    ]
    assert_allclose(column(terms, "mean_estimate"), [4, 2], atol=1e-3)
    assert_allclose(column(terms, "coverage"), [0, 0.95], atol=0.02)
