import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from tests.samples import SIX, study
from tests.service import codes, column

DATA = study()
NEW = {"z": [1.0, 2.0, 0.0], "x": [0.0, 1.0, 2.0]}


def test_weights_may_be_an_expression_that_the_model_remembers(api):
    fit = api.fit("y ~ x", DATA, weights="1/z^2")
    peer = smf.wls("y ~ x", pd.DataFrame(DATA), weights=np.power(DATA["z"], -2)).fit()
    assert_allclose(column(fit["coefficients"], "std_error"), peer.bse)
    result = api.call("/predict", model=fit["model"], data=NEW)
    mean = peer.get_prediction(pd.DataFrame(NEW)[:2], weights=1)
    errors = np.sqrt(mean.se_mean**2 + peer.scale * np.array([1, 4]))
    expected = mean.predicted_mean + stats.t.ppf(0.975, 58) * errors
    assert result["predictions"]["pred_high"] == pytest.approx([*expected, None])
    assert result["predictions"]["fit"] == pytest.approx(list(peer.predict(pd.DataFrame(NEW))))
    assert "weights_needed" in codes(result)


def test_other_weights_may_be_given_and_absent_ones_cost_only_the_prediction_interval(api):
    model = api.fit("y ~ x", DATA, weights="w")["model"]
    remembered, told = (
        api.call("/predict", model=model, data={"x": [1], **rows}, **options)["predictions"]
        for rows, options in (({"w": [4]}, {}), ({"w": [1], "v": [2]}, {"weights": "v^2"}))
    )
    assert remembered == told
    absent = api.call("/predict", model=model, data={"x": [1]})
    assert absent["predictions"] == told | {"pred_low": [None], "pred_high": [None]}


def test_simulate_and_like_use_the_models_weights(api):
    fit = api.fit("y ~ x", DATA, weights="1/z^2")
    assert api.fit(like=fit["model"], data=DATA)["summary"] == fit["summary"]
    rows = {"x": [0, 0], "z": [1, 10]}
    drawn = api.call("/simulate", model=fit["model"], data=rows, replicates=4000, seed=1)
    assert_allclose(np.std(drawn["replicates"], axis=0), np.multiply([1, 10], drawn["sigma"]), 0.04)
    assert drawn["dataset"]["weights"] == "1/z^2"
    assert "'1/z^2'" in api.refused("/simulate", model=fit["model"], data={"x": [0]})


def test_a_column_of_that_very_name_comes_first(api):
    named = api.fit("y ~ x", DATA | {"1/z": DATA["w"]}, weights="1/z")
    assert named["summary"] == api.fit("y ~ x", DATA, weights="w")["summary"]


def test_a_column_that_looks_like_an_expression_is_remembered_as_a_column(api):
    rows = DATA | {"n-obs": DATA["w"]}
    fit = api.fit("y ~ x", rows, weights="n-obs")
    assert api.call("/describe", model=fit["model"])["weights"]["columns"] == ["n-obs"]
    assert api.fit(like=fit["model"], data=rows)["summary"] == fit["summary"]
    plain = api.fit("y ~ x", DATA, weights="w")["model"]
    expected = api.call("/predict", model=plain, data={"x": [1], "w": [4]})
    assert api.call("/predict", model=fit["model"], data={"x": [1], "n-obs": [4]}) == expected
    parts = api.call("/predict", model=fit["model"], data={"x": [1], "n": [9], "obs": [1]})
    assert codes(parts) == ["weights_needed"]


def test_rows_of_zero_weight_are_counted_in_a_warning(api):
    (warning,) = api.fit("y ~ x", SIX, weights="x > 2")["warnings"]
    assert (warning["code"], "2 rows" in warning["message"]) == ("zero_weights", True)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ("1/(x - 2)", "row 2"),
        ("x - 3", "-2 on row 1"),
        ("1/q", "no column 'q'"),
        ("scale(x)", "own row"),
    ],
)
def test_a_wrong_expression_is_told_the_cause(api, weights, words):
    assert words in api.refused("/fit", formula="y ~ x", data=SIX, weights=weights)
