"""Clustered errors, against the textbook formulas with their n by n matrices."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.sandwich_covariance import cov_cluster

from tests.samples import study
from tests.service import codes, column


def dense_cr2(design, response, clusters, contrasts):
    """The contrasts' covariance, and the df of the Wishart that has its total variance."""
    bread = np.linalg.inv(design.T @ design)
    residual_maker = np.eye(len(design)) - design @ bread @ design.T
    standardise = np.linalg.inv(np.linalg.cholesky(contrasts @ bread @ contrasts.T))
    maps = []  # from the errors to each cluster's score for the contrasts
    for cluster in np.unique(clusters):
        rows = clusters == cluster
        values, vectors = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        root = vectors / np.sqrt(np.where(values > 1e-10, values, np.inf)) @ vectors.T
        maps.append(contrasts @ bread @ design[rows].T @ root @ residual_maker[rows])
    scores, maps = np.array(maps) @ response, standardise @ np.array(maps)
    pairs = np.einsum("gsn,htn->ghst", maps, maps, optimize=True)
    variance = np.einsum("ghst,ghts", pairs, pairs) + np.einsum("ghss,ghtt", pairs, pairs)
    return scores.T @ scores, len(contrasts) * (len(contrasts) + 1) / variance


def clustered_rows(sizes, width, seed=0):
    random = np.random.default_rng(seed)
    clusters = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = random.normal(size=(len(clusters), width))
    X += random.normal(size=(len(sizes), width))[clusters]
    y = X[:, 0] + random.normal(size=len(X)) + random.normal(size=len(sizes))[clusters]
    return X, y, clusters


@pytest.mark.parametrize(
    "sizes",
    [[1, 2, 3, 5, 8, 13, 60, 4, 4], [9] * 4 + [90], [1, 2, 6] * 120 + [150]],
    ids=["uneven", "hardly more than the columns", "many of low leverage"],
)
def test_cr2_and_its_df_match_the_dense_formulas(api, sizes):
    X, y, clusters = clustered_rows(sizes, 2)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    fit = api.fit(X=X, y=y, cluster=clusters, weights=weights, include=["vcov"])
    roots = np.sqrt(weights)
    rows = roots[:, None] * np.c_[np.ones(len(y)), X], roots * y, clusters
    table, summary = fit["coefficients"], fit["summary"]
    assert summary["covariance"] == "cluster"
    assert_allclose(fit["vcov"], dense_cr2(*rows, np.eye(3))[0], 1e-9)
    dfs = [dense_cr2(*rows, row[None])[1] for row in np.eye(3)]
    assert_allclose(column(table, "df"), dfs, 1e-9)
    assert_allclose(column(table, "p_value"), 2 * stats.t.sf(abs(column(table, "statistic")), dfs))
    covariance, wishart = dense_cr2(*rows, np.eye(3)[1:])
    slopes = column(table, "estimate")[1:]
    statistic = slopes @ np.linalg.solve(covariance, slopes) / 2 * (wishart - 1) / wishart
    assert [summary["f_statistic"], *summary["f_df"]] == pytest.approx([statistic, 2, wishart - 1])
    assert summary["f_p_value"] == pytest.approx(stats.f.sf(statistic, 2, wishart - 1))
    (test,) = api.call("/test", model=fit["model"], hypotheses=["x1 = 2 * x2"])["tests"]
    variance, df = dense_cr2(*rows, np.array([[0, 1, -2]]))
    assert [test["std_error"] ** 2, test["df"]] == pytest.approx([variance.item(), df])
    predicted = api.call("/predict", model=fit["model"], X=[[1, 3]])["predictions"]
    variance, df = dense_cr2(*rows, np.array([[1, 1, 3]]))
    margin = stats.t.ppf(0.975, df) * variance.item() ** 0.5
    assert predicted["conf_high"][0] - predicted["fit"][0] == pytest.approx(margin)


def test_clusters_of_one_row_give_hc2(api):
    data = study(200_000)
    cr2 = api.fit("y ~ x + z", data, cluster=np.arange(200_000))
    hc2 = api.fit("y ~ x + z", data, covariance="HC2")
    assert_allclose(*(column(fit["coefficients"], "std_error") for fit in (cr2, hc2)), 1e-10)
    assert len(cr2["model"]) < 2_000


@pytest.mark.parametrize("width", [2, 24])
def test_the_size_of_a_string_does_not_depend_on_the_clusters(api, width):
    sizes = set()
    for n_clusters in (40, 150, 3_000):
        X, y, clusters = clustered_rows([3] * n_clusters, width)
        sizes.add(len(api.fit(X=X, y=y, cluster=clusters)["model"]))
    assert len(sizes) == 1


@pytest.mark.parametrize("width", [3, 19, 22])
@pytest.mark.parametrize("seed", range(3))
def test_df_from_a_string_are_never_above_the_exact(api, width, seed):
    random = np.random.default_rng(seed)
    X, y, clusters = clustered_rows(random.geometric(0.2, 15 + 3 * width), width, seed)
    rows = np.c_[np.ones(len(y)), X], y, clusters
    fit = api.fit(X=X, y=y, cluster=clusters)
    described = api.call("/describe", model=fit["model"])
    assert_allclose(*(column(answer["coefficients"], "df") for answer in (fit, described)))
    assert described["summary"]["f_df"] == pytest.approx(fit["summary"]["f_df"])
    assert codes(described) == codes(fit)

    hypotheses = ["x1 = 0", "x2 = 2 * x3"]
    answer = api.call("/test", model=fit["model"], hypotheses=hypotheses)
    contrasts = np.zeros((2, width + 1))
    contrasts[0, 1], contrasts[1, 2:4] = 1, [1, -2]
    exact = [dense_cr2(*rows, contrast[None])[1] for contrast in contrasts]
    coefficient, difference = column(answer["tests"], "df") / exact
    assert coefficient == pytest.approx(1)
    assert difference == pytest.approx(1) if width < 20 else 0 < difference < 1
    joint_df = dense_cr2(*rows, contrasts)[1] - 1
    assert 0 < answer["joint"]["f_df"][1] < joint_df
    assert codes(answer) == ["approximate_df"]

    from_rows = api.call("/test", X=X, y=y, cluster=clusters, hypotheses=hypotheses)
    assert_allclose(column(from_rows["tests"], "df"), exact)
    assert (from_rows["joint"]["f_df"][1], codes(from_rows)) == (pytest.approx(joint_df), [])
    alone = api.call("/test", model=fit["model"], hypotheses=hypotheses[1:])
    assert codes(alone) == ["approximate_df"] * (width >= 20)


def test_a_cluster_is_the_same_whether_its_rows_are_repeated_or_counted(api, monkeypatch):
    monkeypatch.setattr("leastwise.numerics.cr2._HELD_NUMBERS", 1)
    X, y, clusters = clustered_rows([5, 7, 9, 4, 12, 6], 3)
    counts = np.where(clusters == 0, 40, 2)
    repeated = api.fit(X=X.repeat(counts, 0), y=y.repeat(counts), cluster=clusters.repeat(counts))
    counted = api.fit(X=X, y=y, cluster=clusters, frequencies=counts)
    for name in ("std_error", "df"):
        assert_allclose(*(column(fit["coefficients"], name) for fit in (repeated, counted)), 1e-6)


@pytest.mark.parametrize("size", [8, 32, 33, 1_000, 50_000])
def test_predictors_of_whole_clusters_give_hc2_of_the_clusters_means(api, size):
    random = np.random.default_rng(size)
    X, y = random.normal(size=(6, 2)), random.normal(size=(6, size))
    fit = api.fit(X=X.repeat(size, 0), y=y.ravel(), cluster=np.arange(6).repeat(size))
    peer = sm.OLS(y.mean(axis=1), sm.add_constant(X)).fit()
    assert_allclose(column(fit["coefficients"], "std_error"), peer.HC2_se, 1e-8)


def test_what_rests_on_one_cluster_has_no_test(api):
    X, y, clusters = clustered_rows([6] * 12, 1)
    X = np.c_[X, clusters == 0]
    result = api.fit(X=X, y=y, cluster=clusters)
    variance, df = dense_cr2(np.c_[np.ones(len(y)), X], y, clusters, np.eye(3)[1:2])
    _, slope, treated = result["coefficients"]
    assert [slope["std_error"] ** 2, slope["df"]] == pytest.approx([variance.item(), df])
    assert (treated["std_error"], treated["p_value"]) == (None, None)
    assert codes(result) == ["leverage_one"]


def test_an_f_of_as_many_hypotheses_as_clusters_is_null(api):
    X, y, clusters = clustered_rows([20] * 4, 4)
    result = api.fit(X=X, y=y, cluster=clusters)
    assert (result["summary"]["f_statistic"], codes(result)) == (None, ["singular_covariance"])


def test_two_ways_add_up_less_their_combination(api):
    data = study(300) | {"year": (np.arange(300) // 25).tolist()}
    frame = pd.DataFrame(data)
    peer = smf.ols("y ~ x + z", frame).fit()
    site, year, both = (
        cov_cluster(peer, groups.to_numpy(), use_correction=False)
        for groups in (frame["site"], frame["year"], frame["site"] * 100 + frame["year"])
    )
    expected = (site + year - both) * 12 / 11 * 299 / 297
    result = api.fit("y ~ x + z", data, cluster="site + year", covariance="CR1", include=["vcov"])
    assert_allclose(result["vcov"], expected)
    assert_allclose(column(result["coefficients"], "std_error") ** 2, expected.diagonal())
    slopes, summary = peer.params[1:], result["summary"]
    statistic = slopes @ np.linalg.solve(expected[1:, 1:], slopes) / 2
    assert [summary["f_statistic"], *summary["f_df"]] == pytest.approx([statistic, 2, 11])
    assert (summary["covariance"], codes(result)) == ("CR1", ["few_clusters"])
    (test,) = api.call("/test", model=result["model"], hypotheses=["x = 0"])["tests"]
    assert test["std_error"] ** 2 == pytest.approx(expected[1, 1])
    combined, listed = (
        api.fit("y ~ x", data, cluster=cluster)["coefficients"][1]
        for cluster in ("site:year", (frame["site"] * 100 + frame["year"]).tolist())
    )
    assert combined == pytest.approx(listed)


def test_a_negative_two_way_variance_is_null_only_under_cr1(api):
    data = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [1.1, -1, -1, 1]}
    result = api.fit("y ~ 1", data, cluster="a + b", covariance="CR1")
    assert result["coefficients"][0]["std_error"] is None
    assert "singular_covariance" in codes(result)
    (mean,) = api.fit("y ~ 1", data, cluster="a + b")["coefficients"]
    assert mean["std_error"] == pytest.approx(stats.sem([0.05, 0]))


def test_two_ways_get_the_widest_of_three_intervals(api):
    random, (a, b) = np.random.default_rng(5), np.divmod(np.arange(15 * 12), 12)
    X = random.normal(size=(len(a), 8))
    noise = random.normal(size=15)[a] * X[:, 0] + random.normal(size=12)[b] * X[:, 1]
    data = {f"x{index}": x.tolist() for index, x in enumerate(X.T)} | {"a": a, "b": b}
    data["y"] = noise + (random.normal(size=15)[a] + random.normal(size=12)[b]) * X[:, 2]
    formula = "y ~ . - a - b"
    fit = api.fit(formula, data, cluster="a + b", include=["vcov"])
    three = [{"cluster": "a"}, {"cluster": "b"}, {"cluster": "a + b", "covariance": "CR1"}]
    highs = [column(api.fit(formula, data, **one)["coefficients"], "conf_high") for one in three]
    assert set(np.nanargmax(highs, axis=0)) == {0, 1, 2}
    for answer in (fit, api.call("/describe", model=fit["model"])):
        assert_allclose(column(answer["coefficients"], "conf_high"), np.nanmax(highs, axis=0))
    assert_allclose(np.diag(fit["vcov"]), column(fit["coefficients"], "std_error") ** 2)
    assert fit["summary"]["cluster"] == "a + b"


def test_the_df_that_save_work_err_low_by_little(api, monkeypatch):
    X, y, clusters = clustered_rows([1, 2, 6] * 120, 2)
    exact = api.fit(X=X, y=y, cluster=clusters)
    monkeypatch.setattr("leastwise.numerics.cr2._MOST_EXACT_WORK", 0)
    monkeypatch.setattr("leastwise.numerics.cr2._MOST_MOMENT_WORK", 0)
    quick = api.fit(X=X, y=y, cluster=clusters)
    dfs = [
        [*column(fit["coefficients"], "df"), fit["summary"]["f_df"][1]] for fit in (quick, exact)
    ]
    assert all(0.9 < ratio < 1 for ratio in np.divide(*dfs))
