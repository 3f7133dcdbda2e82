import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats import diagnostic, outliers_influence, stattools

from tests.samples import SIX, exact_fit, study
from tests.service import codes

DATA = study()
FRAME = pd.DataFrame(DATA)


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


def test_weights_count_in_the_rows_and_the_diagnostics(api):
    result = api.fit("y ~ g + x", DATA, weights="w", include=["rows", "diagnostics"])
    design, roots = smf.ols("y ~ g + x", FRAME).exog, np.sqrt(DATA["w"])
    peer = sm.OLS(roots * DATA["y"], roots[:, None] * design).fit()
    influence, rows, checks = peer.get_influence(), result["rows"], result["diagnostics"]
    assert_allclose(rows["residual"], peer.resid / roots)
    assert_allclose(rows["leverage"], influence.hat_matrix_diag)
    assert_allclose(rows["standardized_residual"], influence.resid_studentized_internal)
    assert_allclose(rows["studentized_residual"], influence.resid_studentized_external)
    assert_allclose(rows["cooks_distance"], influence.cooks_distance[0])
    for name, expected in {
        "breusch_pagan": diagnostic.het_breuschpagan(peer.resid, design),
        "jarque_bera": stattools.jarque_bera(peer.resid),
    }.items():
        assert [checks[name]["statistic"], checks[name]["p_value"]] == pytest.approx(expected[:2])
    assert (checks["breusch_pagan"]["df"], checks["jarque_bera"]["df"]) == (3, 2)
    assert checks["durbin_watson"] == pytest.approx(stattools.durbin_watson(peer.resid))
    correlation = sm.stats.DescrStatsW(design[:, 1:], DATA["w"]).corrcoef
    assert_allclose(list(checks["vif"].values()), np.linalg.inv(correlation).diagonal())
    assert checks["condition_number"] == pytest.approx(np.linalg.cond(correlation) ** 0.5)


def test_rows_with_frequencies_have_no_neighbours(api):
    result = api.fit("y ~ x", DATA, frequencies="count", include=["diagnostics"])
    assert (result["diagnostics"]["durbin_watson"], codes(result)) == (
        None,
        ["undefined_diagnostic"],
    )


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


def test_an_aliased_column_changes_no_rows_influence(api):
    rows = api.fit("y ~ x + I(2*x)", DATA, include=["rows"])["rows"]
    influence = smf.ols("y ~ x", FRAME).fit().get_influence()
    assert_allclose(rows["cooks_distance"], influence.cooks_distance[0])
    assert_allclose(rows["studentized_residual"], influence.resid_studentized_external)
