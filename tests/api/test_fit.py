import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from leastwise import Client
from tests.samples import SIX, study
from tests.service import ROOT, answer, codes, column, refusal

LECTURE = (ROOT / "tests/data/lecture.csv").read_bytes()


def test_the_lecture_gives_its_published_table(api):
    result = answer(api.send_file("/fit", LECTURE, formula="y ~ x"))
    table, summary = result["coefficients"], result["summary"]
    assert column(table, "estimate").round(5).tolist() == [2.01015, 0.55023]
    assert column(table, "std_error").round(5).tolist() == [0.05581, 0.05103]
    assert column(table, "statistic").round(2).tolist() == [36.02, 10.78]
    assert (round(summary["sigma"], 4), summary["df_residual"]) == (0.5487, 98)
    assert (round(summary["r_squared"], 4), round(summary["f_statistic"], 1)) == (0.5427, 116.3)
    assert result["warnings"] == []


def test_the_text_summary_is_the_familiar_one(api):
    text = api.send_file("/fit", LECTURE, accept="text/plain", formula="y ~ x").text
    slope = next(line for line in text.splitlines() if line.startswith("x "))
    assert slope.split() == [
        "x",
        "0.550235",
        "0.05103",
        "0.44898",
        "0.65149",
        "10.78",
        "<2e-16",
        "***",
    ]
    assert "Residual standard error: 0.5487 on 98 degrees of freedom" in text
    assert "F-statistic: 116.3 on 1 and 98 DF" in text


def test_a_level_cannot_put_control_codes_into_the_text_summary(api):
    data = SIX | {"g": ["a", "b\x1b[2J\n"] * 3}
    text = api.send_json("/fit", accept="text/plain", formula="y ~ g", data=data).text
    assert "g[b\\x1b[2J\\n]" in text


@pytest.mark.parametrize("n", [60, 150_000], ids=["one block", "many blocks"])
def test_every_figure_matches_statsmodels(api, n):
    data = study(n)
    result = api.fit("y ~ g + x + z", data, weights="w", level=0.9, include=["vcov"])
    peer = smf.wls("y ~ g + x + z", pd.DataFrame(data), weights=data["w"]).fit()
    table, summary = result["coefficients"], result["summary"]
    assert_allclose(column(table, "estimate"), peer.params, 1e-9)
    assert_allclose(column(table, "p_value"), peer.pvalues, 1e-7, 1e-300)
    assert_allclose(column(table, "conf_low"), peer.conf_int(0.1)[0], 1e-9)
    assert_allclose(result["vcov"], peer.cov_params(), 1e-8)
    assert [row["significant"] for row in table] == list(peer.pvalues < 0.1)
    ours = [
        summary[name]
        for name in ("rss", "r_squared", "adj_r_squared", "f_statistic", "log_likelihood", "aic")
    ]
    assert summary["bic"] == pytest.approx(peer.bic + np.log(n), rel=1e-9)
    assert summary["f_p_value"] == pytest.approx(peer.f_pvalue, rel=1e-6, abs=1e-300)
    assert summary["sigma"] == pytest.approx(peer.scale**0.5)
    assert column(table, "df").tolist() == [peer.df_resid] * 5
    assert_allclose(
        ours,
        [peer.ssr, peer.rsquared, peer.rsquared_adj, peer.fvalue, peer.llf, peer.aic + 2],
        1e-9,
    )
    assert_allclose(summary["residual_quantiles"], np.quantile(peer.wresid, np.arange(5) / 4), 1e-7)


def test_the_forms_of_data_agree(api):
    matrix = np.array([SIX["x"], SIX["z"]]).T
    records = pd.DataFrame(SIX).to_dict("records")
    as_text = SIX | {"x": [str(value) for value in SIX["x"]]}
    fits = [
        api.fit(X=matrix, y=SIX["y"], names=["x", "z"]),
        api.fit(X=np.c_[np.ones(6), matrix], y=SIX["y"], names=["one", "x", "z"]),
        api.fit("y ~ x + z", records),
        api.fit("y ~ x + z", as_text),
    ]
    assert [fit["coefficients"] for fit in fits] == [api.fit("y ~ x + z", SIX)["coefficients"]] * 4


def test_rows_with_a_missing_value_are_dropped_only_for_the_columns_in_use(api):
    data = SIX | {"x": [None, *SIX["x"][1:]], "z": [None] * 6, "junk": [{}]}
    result = api.fit("y ~ x", data)
    assert (result["summary"]["n"], result["summary"]["n_dropped"], codes(result)) == (
        5,
        1,
        ["rows_dropped"],
    )
    assert_allclose(
        column(result["coefficients"], "estimate")[::-1],
        np.polyfit(SIX["x"][1:], SIX["y"][1:], 1),
        atol=1e-12,
    )
    assert api.fit(X=[[x] for x in data["x"]], y=SIX["y"])["summary"] == result["summary"]
    assert api.fit(X=SIX["x"], y=[None, *SIX["y"][1:]])["summary"] == result["summary"]
    assert "'x' has no value on row 1" in api.refused(
        "/fit", formula="y ~ x", data=data, missing="error"
    )


def test_iso_dates_are_days_in_utc(api):
    days = [
        "1970-01-02",
        "1970-01-03T00:00:00Z",
        "1970-01-04T02:00+02:00",
        "1970-01-05",
        "1970-01-06",
        "1970-01-07",
    ]
    assert (
        api.fit("y ~ x", SIX | {"x": days})["coefficients"] == api.fit("y ~ x", SIX)["coefficients"]
    )


def test_json_is_read_exactly(api):
    result = api.fit("y ~ g", SIX | {"g": ["NA", "Na", " NA"] * 2})
    assert [row["term"] for row in result["coefficients"]] == ["(Intercept)", "g[NA]", "g[Na]"]
    assert codes(result) == ["similar_levels"]
    assert api.fit("y ~ factor(g)", SIX | {"g": ["1.1", "1.10", "1.2"] * 2})["summary"]["rank"] == 3


def test_long_whole_numbers_keep_their_digits(api):
    ids = [2**60 + place % 3 for place in range(6)]
    assert api.fit("y ~ x", SIX, cluster=ids, covariance="CR1")["summary"]["f_df"] == [1, 2]
    body = b'{"X": [1e21, 2000000000000000000000, 3e21], "y": [1, 2, 4]}'
    result = answer(api.post("/fit", content=body, headers={"content-type": "application/json"}))
    assert result["coefficients"][1]["estimate"] == pytest.approx(1.5e-21, abs=0)


@pytest.mark.parametrize("indent", [None, 1])
def test_long_lists_are_read_as_short_ones_are(api, indent):
    x = np.random.default_rng(0).normal(size=(30_000, 3))
    lists = {"X": x[:, 1:].tolist(), "y": x[:, 0].tolist()}

    def send(text):
        return api.post("/fit", content=text, headers={"content-type": "application/json"})

    def changed(name, value):
        return json.dumps(
            lists | {name: [*lists[name][:20_000], value, *lists[name][20_001:]]}, indent=indent
        )

    expected = np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, 1:]], x[:, 0])[0]
    text = json.dumps(lists, indent=indent)
    assert_allclose(column(answer(send(text))["coefficients"], "estimate"), expected)
    assert answer(send(changed("X", [None, 1])))["summary"]["n_dropped"] == 1
    assert "row 20001 has 1 values" in refusal(send(changed("X", [1])))
    assert "row 20001, column 2 holds a list" in refusal(send(changed("X", [1, [2]])))
    assert "row 20001 holds true or false" in refusal(send(changed("y", True)))
    assert "not JSON" in refusal(send(text[:-1].rstrip()[:-1] + ",]}"), 400)
    assert "`names.0`" in refusal(send(json.dumps(lists | {"names": lists["y"]})))
    assert "LEASTWISE_MAX_FORMULA_LENGTH" in api.refused(
        "/fit", formula=f": {lists['y']}", data=SIX
    )


def test_a_design_that_spans_a_constant_is_judged_against_the_mean(api):
    cells, usual = api.fit("y ~ 0 + g", SIX)["summary"], api.fit("y ~ g", SIX)["summary"]
    assert (cells["baseline"], cells["f_df"]) == ("mean", [2, 3])
    assert cells["r_squared"] == pytest.approx(usual["r_squared"])
    assert api.fit("y ~ 0 + x", SIX)["summary"]["baseline"] == "zero"


def test_an_answer_is_an_ordinary_pydantic_model(api):
    fields = {"formula": "y ~ x + I(2*x)", "data": SIX, "include": ["vcov", "rows", "anova"]}
    text = Client().fit(**fields).model_dump_json(exclude_unset=True)
    assert json.loads(text) == api.call("/fit", **fields)


@pytest.mark.parametrize(("margin", "expected"), [(1.01, True), (0.99, False)])
def test_significance_is_judged_at_the_level(api, margin, expected):
    p_value = smf.ols("y ~ z", pd.DataFrame(SIX)).fit().pvalues["z"]
    slope = api.fit("y ~ z", SIX, level=1 - margin * p_value.item())["coefficients"][1]
    assert slope["significant"] is expected


def test_a_fit_through_the_origin_is_measured_against_zero(api):
    summary = api.fit("y ~ 0 + x + z", SIX)["summary"]
    peer = smf.ols("y ~ 0 + x + z", pd.DataFrame(SIX)).fit()
    assert [summary[name] for name in ("r_squared", "adj_r_squared", "f_statistic")] == (
        pytest.approx([peer.rsquared, peer.rsquared_adj, peer.fvalue], rel=1e-10)
    )
    assert (summary["baseline"], summary["f_df"]) == ("zero", [2, 4])
