"""A panel's default clusters, and the shortcuts that CR2 takes with many absorbed levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.grouped.test_many import assert_equals_the_loop
from tests.service import codes, column


def drifting(n_firms, n_years, seed=0):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    x, y = random.normal(size=(2, n_firms, n_years)).cumsum(axis=2).reshape(2, -1)
    z, shock = random.normal(size=(n_years, 2))[year].T * random.normal(size=n_firms)[firm]
    return {"y": y + 9 * z * shock, "x": x, "z": z * np.sin(year), "firm": firm, "year": year}


def highs(fit):
    return column(fit["coefficients"], "conf_high")


@pytest.mark.parametrize(
    ("effects", "n_years", "cluster"),
    [("firm + year", 12, "firm"), ("year + firm", 9, "firm"), ("year", 10, "year")],
)
def test_the_first_factor_with_ten_levels_is_the_clusters(api, effects, n_years, cluster):
    formula, data = f"y ~ x + z | {effects}", drifting(25, n_years)
    default, stated = api.fit(formula, data), api.fit(formula, data, cluster=cluster)
    assert (default["summary"]["covariance"], default["summary"]["cluster"]) == ("cluster", cluster)
    assert default["coefficients"] == stated["coefficients"]


def test_fewer_levels_or_a_stated_covariance_mean_no_clusters(api):
    for n_years, options in ((9, {}), (10, {"covariance": "classical"})):
        summary = api.fit("y ~ x | year", drifting(25, n_years), **options)["summary"]
        assert (summary["covariance"], summary["cluster"]) == ("classical", None)


def test_a_later_factor_with_more_levels_can_widen_an_interval(api):
    formula, data = "y ~ x + z | year + firm", drifting(25, 12)
    default = api.fit(formula, data)
    by_year, by_firm = (api.fit(formula, data, cluster=name) for name in ("year", "firm"))
    assert set(highs(by_year) > highs(by_firm)) == {True, False}
    assert_allclose(highs(default), np.maximum(highs(by_year), highs(by_firm)))
    assert_allclose(highs(api.call("/describe", model=default["model"])), highs(default))
    assert default["summary"] == by_year["summary"] | {"rival_cluster": "firm"}
    text = api.send_json("/describe", "text/plain", model=default["model"]).text
    assert "clustered by year or firm, whichever is wider" in text


@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("x | year + firm", {}),
        ("x", {"cluster": "firm + year"}),
        ("x + lone", {"cluster": "firm", "covariance": "CR1"}),
    ],
)
def test_many_fits_cluster_as_one_fit_does(api, right, options):
    data = drifting(50, 12)
    data |= {"half": data["firm"] % 2, "lone": (data["firm"] == 0) + (data["firm"] % 6 == 1) * 1.0}
    lists = {name: values.tolist() for name, values in data.items()}
    assert_equals_the_loop(api, ["y"], right, ["half"], lists, **options)


@pytest.mark.parametrize("n_rows", [520 * 8, 520 * 5], ids=["balanced", "unbalanced"])
def test_past_500_crossed_levels_few_clusters_keep_nearly_the_exact_cr2(api, n_rows):
    chosen = np.random.default_rng(1).permutation(520 * 8)[:n_rows]
    data = {name: values[chosen] for name, values in drifting(520, 8).items()}
    data["late"] = (data["year"] > 5) * (data["firm"] % 2)
    (found,) = api.fit("y ~ late | year + firm", data, cluster="year")["coefficients"]
    exact = api.fit("y ~ late + factor(year) + factor(firm)", data, cluster="year")
    assert found["std_error"] == pytest.approx(exact["coefficients"][1]["std_error"], rel=0.02)
    assert 0.7 < found["df"] / exact["coefficients"][1]["df"] < 1.2


@pytest.mark.parametrize("n_treated", [2, 12])
def test_past_500_crossed_levels_of_two_rows_keep_nearly_the_exact_interval(api, n_treated):
    random = np.random.default_rng(0)
    state, period = np.divmod(np.arange(24 * 2).repeat(22), 2)
    data = {"x": (state < n_treated) * period, "state": state, "period": period}
    data |= {"y": random.normal(size=len(state)), "pair": random.permutation(len(state)) // 2}
    (found,) = api.fit("y ~ x | state + pair", data, cluster="state")["coefficients"]
    dummies = api.fit("y ~ x + factor(state) + factor(pair)", data, cluster="state")
    exact = dummies["coefficients"][1]
    margin, exact_margin = (row["conf_high"] - row["estimate"] for row in (found, exact))
    assert margin == pytest.approx(exact_margin, rel=0.25)


def test_past_500_crossed_levels_what_rests_on_one_cluster_is_null(api):
    data = drifting(520, 8)
    data["once"] = (data["year"] == 5) * (data["firm"] % 2)
    fit = api.fit("y ~ x + once | year + firm", data, cluster="year")
    assert np.isnan(highs(fit)).tolist() == [False, True]
    assert codes(fit) == ["few_clusters"]


def test_a_long_panel_of_many_firms_gets_cr1_unless_cr2_is_asked_for(api):
    formula, data = "y ~ x | firm + year", drifting(800, 52)
    default, exact = api.fit(formula, data), api.fit(formula, data, cluster="firm")
    assert [fit["summary"]["covariance"] for fit in (default, exact)] == ["CR1", "cluster"]
    assert_allclose(*(column(fit["coefficients"], "std_error") for fit in (default, exact)), 0.01)
