import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats import multitest

from tests.samples import SIX, study
from tests.service import column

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
        (["x = 1", "2*x = 3"], "contradicts"),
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


def test_redundant_hypotheses_are_answered_one_by_one_and_adjusted(api):
    model = api.fit("y ~ g + x", DATA)["model"]
    pairs = ["g[b] = g[a]", "g[c] = g[a]", "g[c] = g[b]"]
    peer = smf.ols("y ~ g + x", FRAME).fit()
    singly = peer.t_test([[0, 1, 0, 0], [0, 0, 1, 0], [0, -1, 1, 0]]).pvalue
    for adjust, name in {"holm": "holm", "bonferroni": "bonferroni", "fdr": "fdr_bh"}.items():
        result = api.call("/test", model=model, hypotheses=pairs, adjust=adjust)
        expected = multitest.multipletests(singly, method=name)[1]
        assert_allclose(column(result["tests"], "adjusted_p_value"), expected)
    assert column(result["tests"], "df").tolist() == [56] * 3
    assert result["joint"]["f_df"] == [2, 56]
    assert result["joint"]["p_value"] == pytest.approx(peer.f_test(np.eye(4)[1:3]).pvalue)


def test_a_reference_level_counts_as_zero_in_an_interaction_too(api):
    fit = api.fit("y ~ x * g", DATA)
    (test,) = api.call("/test", model=fit["model"], hypotheses=["x:g[b] = x:g[a]"])["tests"]
    assert test["p_value"] == pytest.approx(fit["coefficients"][4]["p_value"])
    assert "no term 'g[d]'" in api.refused("/test", model=fit["model"], hypotheses=["g[b] = g[d]"])


def test_an_option_that_would_do_nothing_is_refused(api):
    assert "`equal_variance`" in api.refused("/ttest", x=SIX["x"], equal_variance=True)
    assert "`anova_type`" in api.refused("/fit", formula="y ~ x", data=SIX, anova_type=3)
    levels = {"z": [1, 2, 3, 4, 5, 7]}
    assert "as a number" in api.refused("/fit", formula="y ~ log(z)", data=SIX, levels=levels)


def test_a_hypothesis_has_its_interval_at_the_level(api):
    model = api.fit("y ~ x + z", DATA)["model"]
    (test,) = api.call("/test", model=model, hypotheses=["x + z = 1"], level=0.8)["tests"]
    peer = smf.ols("y ~ x + z", FRAME).fit().t_test("x + z = 1")
    assert [test["conf_low"], test["conf_high"]] == pytest.approx(peer.conf_int(0.2)[0])


def test_a_t_test_has_its_interval_at_the_level(api):
    result = api.call("/ttest", x=SIX["y"], y=SIX["z"], mu=1, level=0.8)
    expected = stats.ttest_ind(SIX["y"], SIX["z"], equal_var=False).confidence_interval(0.8)
    assert [result["conf_low"], result["conf_high"]] == pytest.approx(list(expected))
