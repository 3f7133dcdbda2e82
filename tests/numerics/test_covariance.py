"""Robust covariances, against statsmodels and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.samples import SIX, study
from tests.service import column

ESTIMATORS = [
    *(({"covariance": name}, name, {}) for name in ("HC0", "HC1", "HC2", "HC3")),
    ({"cluster": "site", "covariance": "CR1"}, "cluster", {}),
    *(
        ({"covariance": "HAC", "lags": lags}, "HAC", {"maxlags": lags, "use_correction": True})
        for lags in (0, 4, 59)
    ),
]


@pytest.mark.parametrize("n", [60, 100_000], ids=["one block", "many blocks"])
@pytest.mark.parametrize(("options", "name", "keywords"), ESTIMATORS)
def test_each_estimator_matches_statsmodels(api, n, options, name, keywords):
    data = study(n)
    frame = pd.DataFrame(data)
    keywords = {"groups": frame["site"]} if name == "cluster" else keywords
    peer = smf.wls("y ~ h + x + z", frame, weights=frame["w"]).fit(
        cov_type=name, cov_kwds=keywords, use_t=True
    )
    result = api.fit("y ~ h + x + z", data, weights="w", include=["vcov"], **options)
    assert_allclose(result["vcov"], peer.cov_params(), 1e-7)
    assert_allclose(column(result["coefficients"], "p_value"), peer.pvalues, 1e-6, 1e-300)
    assert result["summary"]["f_statistic"] == pytest.approx(peer.fvalue)
    row = np.array([1, 1, 0.5, 2])
    predicted = api.call("/predict", model=result["model"], data=[{"h": "v", "x": 0.5, "z": 2}])
    assert predicted["predictions"]["std_error"] == pytest.approx(
        [np.sqrt(row @ peer.cov_params() @ row)]
    )


def test_the_wald_test_of_cell_means_is_against_their_common_mean(api):
    fits = [
        api.fit(formula, study(), covariance="HC3")["summary"]
        for formula in ("y ~ 0 + g + x", "y ~ g + x")
    ]
    assert fits[0]["f_statistic"] == pytest.approx(fits[1]["f_statistic"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"covariance": "cluster"}, "needs `cluster`"),
        ({"covariance": "HC3", "cluster": "g"}, "cannot be HC3"),
        ({"covariance": "HAC"}, "needs `lags`"),
        ({"covariance": "HAC", "lags": 6}, "below the 6 rows"),
        ({"covariance": "HAC", "lags": 1, "frequencies": "z"}, "time order"),
        ({"lags": 1}, "only when"),
        ({"cluster": "g + x + z"}, "one or two ways"),
        ({"cluster": "log(z)"}, "name columns"),
        ({"cluster": "g + site"}, "no column 'site'"),
        ({"cluster": ["one"] * 6}, "one cluster"),
    ],
)
def test_a_combination_without_meaning_is_refused(api, options, words):
    assert words in api.refused("/fit", formula="y ~ x", data=SIX, **options)
