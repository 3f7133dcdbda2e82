import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.samples import exact_fit, rational, rows_of, study
from tests.service import column

DATA = study()
FRAME = pd.DataFrame(DATA)


@pytest.mark.parametrize(("kind", "covariance"), [(1, None), (2, None)])
def test_anova_matches_statsmodels(api, kind, covariance):
    table = api.fit(
        "y ~ g + z + x + g:x", DATA, include=["anova"], anova_type=kind, covariance=covariance
    )["anova"]
    peer = smf.ols("y ~ g + z + x + g:x", FRAME).fit()
    expected = sm.stats.anova_lm(peer, typ=kind, robust=covariance and covariance.lower())
    expected = expected.rename({"Residual": "Residuals"}).loc[[row["term"] for row in table]]
    assert_allclose(column(table, "f_statistic"), expected["F"])
    assert_allclose(column(table, "p_value"), expected["PR(>F)"])
    assert_allclose(column(table, "sum_sq"), expected["sum_sq"])
    assert column(table, "df").tolist() == expected["df"].tolist()
    assert column(table, "df_denominator")[:-1].tolist() == [peer.df_resid] * 4
    shares = expected["sum_sq"] / (expected["sum_sq"] + peer.ssr)
    assert_allclose(column(table, "partial_eta_squared")[:-1], shares[:-1])


@pytest.mark.parametrize("covariance", [None, "HC3"])
@pytest.mark.parametrize("terms", ["g * h + z", "g * h * x", "g + g:h", "g:x + h"])
def test_type_3_is_what_sum_contrasts_give(api, terms, covariance):
    data = rows_of(DATA, np.arange(5, 60))
    table = api.fit(f"y ~ {terms}", data, include=["anova"], anova_type=3, covariance=covariance)
    coded = terms.replace("g", "C(g, Sum)").replace("h", "C(h, Sum)")
    peer = smf.ols(f"y ~ {coded}", pd.DataFrame(data)).fit()
    expected = sm.stats.anova_lm(peer, typ=3, robust=covariance and covariance.lower())
    expected = expected.rename(lambda name: name.replace("C(", "").replace(", Sum)", ""))
    found = {row["term"]: row["p_value"] for row in table["anova"][:-1]}
    assert found == pytest.approx(expected["PR(>F)"][list(found)].to_dict())


@pytest.mark.parametrize(("kind", "others"), [(1, "1"), (2, "x")])
@pytest.mark.parametrize("aliased", ["", " + I(2 * x)"])
def test_a_robust_f_tests_the_hypothesis_that_the_classical_one_does(api, kind, others, aliased):
    options = {"include": ["anova"], "anova_type": kind, "covariance": "HC2"}
    row = api.fit(f"y ~ g * x{aliased}", DATA, **options)["anova"][0]
    peer = smf.ols("y ~ g * x", FRAME).fit(cov_type="HC2")
    # The classical test asks whether the mean has a part along g, once the others are taken out.
    dummies = peer.model.exog[:, 1:3]
    basis = smf.ols(f"y ~ {others}", FRAME).exog
    along = dummies - basis @ np.linalg.lstsq(basis, dummies)[0]
    expected = peer.f_test(along.T @ peer.model.exog)
    assert [row["f_statistic"], row["p_value"]] == pytest.approx([expected.fvalue, expected.pvalue])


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
