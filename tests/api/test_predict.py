import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from tests.samples import SIX, rows_of, study
from tests.service import codes

PEER_COLUMNS = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
OUR_COLUMNS = ["fit", "std_error", "conf_low", "conf_high", "pred_low", "pred_high"]


def test_intervals_match_statsmodels(api):
    data, new = study(), study(10, seed=1)
    model = api.fit("y ~ g * x", data, weights="w")["model"]
    ours = api.call("/predict", model=model, data=new, weights="w", level=0.8)["predictions"]
    peer = smf.wls("y ~ g * x", pd.DataFrame(data), weights=data["w"]).fit()
    frame = peer.get_prediction(pd.DataFrame(new), weights=np.array(new["w"])).summary_frame(0.2)
    assert_allclose([ours[name] for name in OUR_COLUMNS], frame[PEER_COLUMNS].T, 1e-9)


def test_a_row_predicts_the_same_alone_as_in_a_batch(api):
    data = study()
    model = api.fit("y ~ poly(z, 2) + I(2 * scale(x)) * g + factor(count)", data)["model"]
    batch = api.call("/predict", model=model, data=data)["predictions"]
    for row in (0, 7, 59):
        alone = api.call("/predict", model=model, data=rows_of(data, [row]))["predictions"]
        assert_allclose(
            [alone[name][0] for name in OUR_COLUMNS],
            [batch[name][row] for name in OUR_COLUMNS],
            1e-12,
        )


def test_each_input_row_keeps_its_place(api):
    model = api.fit("log(y) ~ x", SIX)["model"]
    result = api.call("/predict", model=model, data=[{"x": 0}, {}, {"x": 6}])
    assert result["predictions"]["extrapolated"] == [True, None, False]
    assert [value is None for value in result["predictions"]["fit"]] == [False, True, False]
    assert (codes(result), result["response"]) == (["missing_input", "extrapolation"], "log(y)")
    assert "score" not in result
    assert api.call("/predict", model=model, data=[{}])["predictions"]["fit"] == [None]
    assert "Did you mean 'X'?" in api.refused("/predict", model=model, data=[{"X": 1}])


def test_rows_with_the_response_are_scored(api):
    fit = api.fit(X=SIX["x"], y=SIX["y"])
    result = api.call("/predict", model=fit["model"], X=[*SIX["x"], 3, 3], y=[*SIX["y"], None, 100])
    misses = np.array(result["predictions"]["residual"], float)
    rss = fit["summary"]["rss"] + misses[-1] ** 2
    assert np.isnan(misses[-2])
    assert result["score"] == pytest.approx(
        {"n": 7, "rss": rss, "rmse": (rss / 7) ** 0.5, "coverage": 6 / 7}
    )


def test_a_weighted_model_needs_weights_for_its_prediction_interval(api):
    model = api.fit("y ~ x", SIX, weights="z")["model"]
    result = api.call("/predict", model=model, data={"x": [2]})
    assert (result["predictions"]["pred_low"], codes(result)) == ([None], ["weights_needed"])
    assert result["predictions"]["conf_low"] != [None]


def test_a_column_is_read_as_the_kind_that_it_was_fitted_as(api):
    model = api.fit("y ~ g", SIX | {"g": ["1.0", "a", "b"] * 2})["model"]
    assert api.call("/predict", model=model, data={"g": [1]})["predictions"][
        "fit"
    ] == pytest.approx([5])
    assert "'1.0', 'a', 'b'" in api.refused("/predict", model=model, data={"g": ["zebra"]})
    model = api.fit("y ~ x", SIX)["model"]
    assert "'many' is not a number" in api.refused("/predict", model=model, data={"x": ["many"]})


def test_new_rows_of_a_textbook_matrix_carry_its_column_of_ones(api):
    model = api.fit(X=[[1, 0], [1, 1], [1, 2]], y=[0, 2, 1])["model"]
    assert api.call("/predict", model=model, X=[[1, 3]])["predictions"]["fit"] == pytest.approx([2])
    assert "not 1 on row 2" in api.refused("/predict", model=model, X=[[1, 3], [0, 3]])
    assert "takes 2" in api.refused("/predict", model=model, X=[3])


def test_no_rows_give_no_predictions(api):
    result = api.call("/predict", model=api.fit("y ~ x + g", SIX)["model"], data={"x": [], "g": []})
    assert result["predictions"]["fit"] == []


def test_a_response_below_its_interval_is_not_covered(api):
    model = api.fit(X=SIX["x"], y=SIX["y"])["model"]
    score = api.call("/predict", model=model, X=[3, 3, 3], y=[-100, 6, 100])["score"]
    assert score["coverage"] == pytest.approx(1 / 3)
