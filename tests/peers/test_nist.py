"""NIST's generated reference sets, made here from their recipes. Their answers are exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.service import column

QUINTIC = "y ~ x + I(x^2) + I(x^3) + I(x^4) + I(x^5)"


@pytest.mark.parametrize(("ratio", "digits"), [(1, 14), (10, 12)], ids=["Wampler1", "Wampler2"])
def test_wamplers_polynomials_give_back_their_coefficients(api, ratio, digits):
    """The response is the sum of (x / ratio)^k for k up to 5, at x = 0, 1, ..., 20."""
    x = range(21)
    y = [sum(point**k * ratio ** (5 - k) for k in range(6)) / ratio**5 for point in x]
    fit = api.fit(QUINTIC, {"x": list(x), "y": y})
    expected = [ratio**-k for k in range(6)]
    assert_allclose(column(fit["coefficients"], "estimate"), expected, 10**-digits)
    assert fit["summary"]["r_squared"] == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("replicates", [21, 201, 2001])
@pytest.mark.parametrize(
    ("constant", "digits"),
    [(1, 13), (10**6, 9), (10**12, 3.5)],
    ids=["SmLs01-03", "SmLs04-06", "SmLs07-09"],
)
def test_simon_and_lesages_anovas_keep_the_digits_that_float64_holds(
    api, constant, digits, replicates
):
    """Nine treatments have means of 0.4, then 0.3 and 0.5 in turn, above a large constant.

    Each has one row at its mean, and the others 0.1 below and above it in turn. So the mean
    square within treatments is 0.01, and that between them is 0.01 times the replicates.
    """
    mean_tenths = np.array([4, 3, 5, 3, 5, 3, 5, 3, 5])
    deviation_tenths = np.array([0] + [-1, 1] * (replicates // 2))
    tenths = 10 * constant + mean_tenths[:, None] + deviation_tenths
    data = {"treatment": np.repeat(np.arange(9), replicates), "y": tenths.ravel() / 10}
    fit = api.fit("y ~ factor(treatment)", data, include=["anova"])
    between, within = 0.08 * replicates, 0.09 * (replicates - 1)
    summary = fit["summary"]
    assert_allclose(column(fit["anova"], "sum_sq"), [between, within], 10**-digits * 3)
    assert_allclose(
        [summary["f_statistic"], summary["sigma"], summary["r_squared"]],
        [replicates, 0.1, between / (between + within)],
        10**-digits,
    )
