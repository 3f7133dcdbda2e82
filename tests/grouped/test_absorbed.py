"""An absorbed fit equals the fit with dummies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve
from statsmodels.regression.linear_model import OLS

import leastwise
from tests.grouped.panels import assert_close, panel
from tests.samples import exact_fit
from tests.service import codes, column

FIGURES = ("estimate", "std_error", "df", "p_value", "conf_low")
OVERALL = ("n", "n_dropped", "rank", "df_residual", "sigma", "r_squared", "adj_r_squared", "aic")
GROUPS = (
    "firm",
    "firm + year",
    "year + firm + region",
    "firm + year + shift",
    "age + year + cohort",
    "firm + shift:year",
)
COVARIANCES = (
    *({"covariance": kind} for kind in ("classical", "HC0", "HC1", "HC2", "HC3")),
    *({"cluster": name} for name in ("firm", "region", "site")),
)


def both(api, slopes, groups, data, **options):
    """The absorbed fit, and the one whose dummies come first."""
    terms = [term.split(":") for term in groups.split(" + ")]
    names = [f"dummy{place}" for place in range(len(terms))]
    for name, columns in zip(names, terms, strict=True):
        rows = zip(*(data[one] for one in columns), strict=True)
        data = data | {name: [None if None in row else f"at {row}" for row in rows]}
    absorbed = api.fit(f"y ~ {slopes} | {groups}", data, **options)
    return absorbed, api.fit(f"y ~ {' + '.join(names)} + {slopes}", data, **options), data


def assert_same_slopes(absorbed, dummies):
    slopes = dummies["coefficients"][-len(absorbed["coefficients"]) :]
    assert [row["term"] for row in absorbed["coefficients"]] == [row["term"] for row in slopes]
    for name in FIGURES:
        assert_close(column(absorbed["coefficients"], name), column(slopes, name))
    assert_close(*([fit["summary"][name] for name in OVERALL] for fit in (absorbed, dummies)))


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from(GROUPS),
    st.sampled_from(COVARIANCES),
    st.sampled_from([{}, {"weights": "w"}, {"weights": "w", "frequencies": "count"}]),
)
def test_an_absorbed_fit_equals_the_fit_with_dummies(api, seed, groups, covariance, weights):
    options = covariance | weights | {"include": ["rows"]}
    slopes = "x + log(z) + offset(z) + arm"
    absorbed, dummies, data = both(api, slopes, groups, panel(seed), **options)
    assert_same_slopes(absorbed, dummies)
    for name, values in absorbed["rows"].items():
        assert_close(values, dummies["rows"][name], 1e-6)
    assert_close(*(fit["summary"]["residual_quantiles"] for fit in (absorbed, dummies)))
    hypotheses = ["x = 1", "arm[b] = arm[c]"]
    from_rows = {"data": data, "hypotheses": hypotheses} | covariance | weights
    formulas = (api.call("/describe", model=fit["model"])["formula"] for fit in (absorbed, dummies))
    tests = (api.call("/test", formula=formula, **from_rows) for formula in formulas)
    assert_close(*([one["joint"]["f_statistic"], *one["joint"]["f_df"]] for one in tests))


@pytest.mark.parametrize("groups", GROUPS[:-1])
def test_new_rows_are_predicted_where_the_dummies_can(api, groups):
    absorbed, dummies, data = both(api, "x + z", groups, panel(1), weights="w")
    frame = pd.DataFrame(data).drop(columns="v").dropna().query("w > 0")
    for place, name in enumerate(groups.split(" + ")):
        order = np.random.default_rng(place).permutation(len(frame))
        frame[[name, f"dummy{place}"]] = frame[[name, f"dummy{place}"]].to_numpy()[order]
    new = frame.to_dict("list")
    found, expected = (
        api.call("/predict", model=fit["model"], data=new) for fit in (absorbed, dummies)
    )
    assert_close(found["predictions"]["fit"], expected["predictions"]["fit"])
    assert (
        ("not_estimable" in codes(found))
        == (None in found["predictions"]["fit"])
        == ("+" in groups)
    )
    assert set(found["predictions"]["pred_low"]) == {None}
    assert "no_intervals" in codes(found)


def test_the_summary_and_the_effects_are_those_of_statsmodels(api):
    frame = pd.DataFrame(panel(2)).drop(columns="v").dropna()
    full, bare = (
        smf.ols(f"y ~ 0 + shift + C(site){more}", frame).fit() for more in (" + x + z", "")
    )
    options = {"covariance": "classical", "include": ["effects", "anova"]}
    fit = api.fit("y ~ x + z | shift + site", frame.to_dict("list"), **options)
    summary, (shifts, sites) = fit["summary"], fit["effects"]
    assert fit["absorbed"] == [{"group": "shift", "n_levels": 2}, {"group": "site", "n_levels": 12}]
    assert_close(summary["within_r_squared"], 1 - full.ssr / bare.ssr)
    assert_close([summary["f_statistic"], summary["f_p_value"]], full.compare_f_test(bare)[:2])
    assert_close(column(fit["anova"], "f_statistic")[:2], full.tvalues[["x", "z"]] ** 2)
    assert (shifts["levels"], sites["levels"]) == (["day", "night"], list(map(str, range(12))))
    assert_close(shifts["estimate"]["(Intercept)"], full.params[:2])
    assert_close(sites["estimate"]["(Intercept)"], [0, *full.params[2:13]])


@pytest.mark.parametrize("cluster", ["firm", "region", "shift"])
@pytest.mark.parametrize("second", ["site", "year"])
def test_cr1_counts_the_parameters_of_the_model_without_the_nested_effects(api, cluster, second):
    """Firms and years fall into two unconnected sets, which counts only if neither is nested."""
    everyone = pd.DataFrame(panel(3)).drop(columns="v").dropna()
    frame = everyone[everyone.duplicated("firm", keep=False)]  # singletons count for nothing
    assert len(frame) < len(everyone)
    groups = {"groups": pd.factorize(frame[cluster])[0], "use_correction": False}
    dummies = pd.get_dummies(frame[["firm", second]].astype(str), dtype=float).to_numpy()
    x, y = (one - dummies @ np.linalg.lstsq(dummies, one)[0] for one in (frame.x, frame.y))
    plain = OLS(y, x).fit(cov_type="cluster", cov_kwds=groups)
    n, size = len(frame), frame[cluster].nunique()
    counted = np.linalg.matrix_rank(dummies) if cluster == "shift" else frame[second].nunique()
    options = {"cluster": cluster, "covariance": "CR1"}
    fit = api.fit(f"y ~ x | firm + {second}", everyone.to_dict("list"), **options)
    error = plain.bse["x"] * np.sqrt(size / (size - 1) * (n - 1) / (n - 1 - counted))
    assert_close(fit["coefficients"][0]["std_error"], error)


@pytest.mark.parametrize(
    ("groups", "cluster", "counted"),
    [
        ("firm + region", "region", "1"),
        ("firm + site", "region + site", "1"),
        ("firm + year + shift:year", "firm", "C(shift):C(year)"),
        ("firm + shift", "region + site", "C(shift)"),
    ],
)
def test_cr1_leaves_out_what_is_nested_in_either_way(api, groups, cluster, counted):
    frame = pd.DataFrame(panel(4, n=600, firms=60)).drop(columns="v").dropna().query("w > 0")
    frame = frame[frame.duplicated("firm", keep=False)]
    options = {"cluster": cluster, "covariance": "CR1", "weights": "w"}
    absorbed, dummies, _ = both(api, "x", groups, frame.to_dict("list"), **options)
    df = len(frame) - 1 - np.linalg.matrix_rank(smf.ols(f"y ~ {counted}", frame).exog)
    expected = dummies["coefficients"][-1]["std_error"] ** 2 * dummies["summary"]["df_residual"]
    assert absorbed["coefficients"][0]["std_error"] ** 2 == pytest.approx(expected / df, rel=1e-8)


@pytest.mark.parametrize("cluster", ["firm", "site"])
def test_cr2_is_the_same_when_the_clusters_are_read_a_few_at_a_time(api, monkeypatch, cluster):
    monkeypatch.setattr("leastwise.numerics.cr2._NUMBERS_PER_ROUND", 700)
    options = {"cluster": cluster, "weights": "w"}
    _, dummies, data = both(api, "x + z", "firm + year", panel(8), **options)
    fit = leastwise.Client().fit("y ~ x + z | firm + year", data, **options)  # in this process
    for name in FIGURES:
        found = [getattr(row, name) for row in fit.coefficients]
        assert_close(found, column(dummies["coefficients"][-2:], name))
    (test,) = api.call("/test", model=fit.model, hypotheses=["x = z"])["tests"]
    rows = {"formula": "y ~ dummy0 + dummy1 + x + z", "data": data} | options
    (exact,) = api.call("/test", **rows, hypotheses=["x = z"])["tests"]
    assert_close(test["df"], exact["df"])


def test_hac_is_that_of_the_dummies(api):
    assert_same_slopes(*both(api, "x + z", "firm + year", panel(4), covariance="HAC", lags=3)[:2])


def test_a_predictor_that_the_effects_explain_is_aliased(api):
    data = panel(5)
    data["size"] = [
        0.1 * region + 1e6 + year / 7
        for region, year in zip(data["region"], data["year"], strict=True)
    ]
    data["twin"] = [z + 0.3 * age for z, age in zip(data["z"], data["age"], strict=True)]
    absorbed, dummies, _ = both(api, "size + x + z + twin", "firm + year", data, covariance="HC1")
    assert_same_slopes(absorbed, dummies)
    assert np.isnan(column(absorbed["coefficients"], "estimate")).tolist() == [1, 0, 0, 1]
    assert "aliased" in codes(absorbed)
    row = {name: values[7] for name, values in data.items()}
    new = [row, row | {"size": row["size"] + 0.01}, row | {"twin": 0}, row | {"firm": "new"}]
    found = api.call("/predict", model=absorbed["model"], data=new)
    assert [fit is None for fit in found["predictions"]["fit"]] == [False, True, True, True]
    assert {"not_estimable", "unknown_group"} <= set(codes(found))


@pytest.mark.parametrize(
    ("slopes", "columns"),
    [
        ("stamp", lambda d: [d["stamp"]]),
        ("t + I(t^2) + I(t^3)", lambda d: [d["t"], d["t"] ** 2, d["t"] ** 3]),
    ],
)
def test_offsets_and_near_collinearity_cost_no_digits(api, slopes, columns):
    random = np.random.default_rng(0)
    a, b = np.arange(40) % 5, random.permutation(40) % 3
    data = {"a": a, "b": b, "t": random.integers(20_000, 20_030, 40)}
    data["stamp"] = 1_700_000_000_000 + 10**9 * a + 3 * 10**9 * b + random.integers(0, 50, 40)
    data["y"] = np.round(64 * random.normal(size=40)) / 64 + 2.0**30 * b
    design = np.column_stack([*columns(data), np.eye(5)[a], np.eye(3)[b][:, 1:]]).astype(float)
    coefficients, rss, inverse = exact_fit(design, data["y"])
    fit = api.fit(f"y ~ {slopes} | a + b", data)
    count = len(fit["coefficients"])
    errors = np.sqrt(np.array(inverse.diagonal() * rss / (33 - count), float))
    assert column(fit["coefficients"], "estimate") == pytest.approx(
        coefficients[:count].astype(float), rel=1e-10, abs=0
    )
    assert column(fit["coefficients"], "std_error") == pytest.approx(
        errors[:count], rel=1e-10, abs=0
    )


def graph(shape, random):
    """Workers, and their firms, which are too many for a dense factor."""
    worker = np.arange(24_000) // (8 if shape == "well connected" else 4)
    if shape == "a chain":
        return worker, (np.arange(24_000) + 2) // 4
    if shape == "well connected":
        return worker, random.permutation(24_000) % 1_600
    moves = random.permutation(24_000) % 1_600
    return worker, np.where(np.arange(24_000) % 4, worker % 1_600, moves)


@pytest.mark.parametrize("shape", ["a chain", "well connected", "few movers"])
def test_many_levels_are_solved_whatever_their_graph(api, shape):
    random = np.random.default_rng(1)
    worker, firm = graph(shape, random)
    drift = random.normal(size=firm.max() + 1).cumsum()[firm]
    x = drift + random.normal(size=len(firm))
    y = x + 3 * drift + random.normal(size=len(firm))
    fit = api.fit("y ~ x | worker + firm", {"y": y, "x": x, "worker": worker, "firm": firm})
    # The same by eliminating the workers from the normal equations, and refining once.
    workers, firms = (
        sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), one))) for one in (worker, firm)
    )
    means = sparse.diags_array(1 / np.bincount(worker)) @ workers.T
    within = (firms - workers @ (means @ firms))[:, 1:]
    gram, left = (within.T @ within).tocsc(), np.c_[x, y] - workers @ (means @ np.c_[x, y])
    for _ in range(2):
        sums = within.T @ left
        left -= within @ (
            spsolve(gram, sums) if shape == "a chain" else np.linalg.solve(gram.toarray(), sums)
        )
    (slope,), (rss,), *_ = np.linalg.lstsq(left[:, :1], left[:, 1])
    assert fit["summary"]["df_residual"] == len(x) - worker.max() - firm.max() - 2
    assert_close([fit["coefficients"][0]["estimate"], fit["summary"]["rss"]], [slope, rss], 1e-10)


@pytest.mark.parametrize("shape", ["a chain", "well connected"])
def test_age_period_and_cohort_among_many_levels(api, shape):
    """No pair of factors shows the dependence. Adding effects must change no slope."""
    random = np.random.default_rng(3)
    worker, firm = graph(shape, random)
    year, (x, noise) = random.integers(0, 6, len(firm)), random.normal(size=(2, len(firm)))
    data = {"worker": worker, "firm": firm, "year": year, "age": year + worker % 30}
    effects = sum(random.normal(size=one.max() + 1).cumsum()[one] for one in data.values())
    plain, shifted = (
        api.fit(
            f"y ~ x + z | {' + '.join(data)}",
            data | {"x": x + size * effects, "y": x + noise - size * effects, "z": effects},
        )
        for size in (0, 5)
    )
    estimates = [column(fit["coefficients"], "estimate") for fit in (plain, shifted)]
    assert_close(*estimates, 1e-10)
    assert np.isnan(estimates[0]).tolist() == [False, True]
    row = {name: int(values[0]) for name, values in data.items()} | {"x": 0}
    model = api.fit(f"y ~ x | {' + '.join(data)}", data | {"x": x, "y": noise})["model"]
    found = api.call("/predict", model=model, data=[row, row | {"age": row["age"] + 1}])
    assert [fit is None for fit in found["predictions"]["fit"]] == [False, True]


def test_beyond_500_levels_leverage_is_refused(api):
    random = np.random.default_rng(2)
    data = {
        name: random.permutation(4_000) % size for name, size in (("a", 600), ("b", 501), ("c", 30))
    }
    data |= {
        "x": random.normal(size=4_000),
        "y": random.normal(size=4_000),
        "one": np.arange(4_000) == 9,
    }
    for options in ({"covariance": "HC3"}, {"include": ["rows"]}):
        assert "500 levels" in api.refused("/fit", formula="y ~ x | a + b", data=data, **options)
    lone = api.fit("y ~ x + one | a + b", data, covariance="HC1")
    assert lone["coefficients"][1]["std_error"] is None
    assert "leverage_one" in codes(lone)


@pytest.mark.parametrize(
    ("response", "code"),
    [([5.0] * 6, "constant_response"), ([1.1, 2.1, 4.1, 8.7, 9.7, 11.7], "perfect_fit")],
)
def test_a_fit_without_noise_says_so(api, response, code):
    fit = api.fit("y ~ x | g", {"y": response, "x": [1, 2, 4] * 2, "g": list("aaabbb")})
    assert (codes(fit), fit["coefficients"][0]["p_value"]) == ([code], None)


def test_effects_alone_and_a_level_for_each_row(api):
    data = {
        "y": [1, 2, 6, 4, 5, 9],
        "x": [3, 1, 4, 1, 5, 9],
        "g": list("aaabbb"),
        "id": list("uvwxyz"),
    }
    means = api.fit("y ~ 1 | g", data, include=["effects", "vcov", "anova", "rows", "diagnostics"])
    assert (means["coefficients"], means["summary"]["df_residual"]) == ([], 4)
    assert_close(means["effects"][0]["estimate"]["(Intercept)"], [3, 6])
    assert_close(
        api.call("/predict", model=means["model"], data={"g": ["b"]})["predictions"]["fit"], [6]
    )
    assert codes(api.fit("y ~ x | id", data)) == ["aliased", "no_residual_df"]


@pytest.mark.parametrize("plot", ["fit", "residuals", "leverage", "coefficients", "effects"])
def test_it_has_pictures(api, plot):
    found = api.send_json(
        "/fit", "image/svg+xml", formula="y ~ x + z | firm + year", data=panel(6), plot=plot
    )
    assert found.status_code == 200, found.text
    assert ("firm + year" in found.text) == (plot not in ("residuals", "leverage"))


def test_the_text_names_the_factors(api):
    text = api.send_json("/fit", "text/plain", formula="y ~ x | shift + site", data=panel(6)).text
    assert "Absorbed: shift (2 levels), site (12 levels)" in text
    assert "Within R-squared: " in text


@pytest.mark.parametrize("slopes", ["x", "x + of_firm + offset(of_firm)"])
def test_a_simulation_keeps_the_fitted_effects(api, slopes):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(0, 5, (60, 2)), columns=["firm", "year"])
    rows = rows.assign(x=random.normal(size=60), of_firm=rows.firm**2)
    rows["y"] = rows.x + rows.firm - rows.year + random.normal(size=60)
    peer = smf.ols("y ~ x + C(firm) + C(year)", rows).fit()
    data = rows.to_dict("list")
    model = api.fit(f"y ~ {slopes} | firm + year", data)["model"]
    drawn = api.call("/simulate", model=model, data=data, replicates=200, seed=1)
    assert drawn["mean"] == pytest.approx(peer.fittedvalues.tolist())
    noise = np.array(drawn["replicates"]) - peer.fittedvalues.to_numpy()
    assert np.sqrt(np.mean(noise**2)) == pytest.approx(np.sqrt(peer.scale), rel=0.03)
    assert api.call("/fit", **drawn["dataset"])["summary"]["n"] == 60
    assert "'firm' on row 1" in api.refused(
        "/simulate", model=model, data=data | {"firm": [9] * 60}
    )


def test_a_simulation_refuses_levels_that_no_rows_connect(api):
    data = {"a": [1, 1, 2, 2], "b": [1, 1, 2, 2], "x": [0, 1, 0, 2], "y": [1, 3, 2, 3]}
    model = api.fit("y ~ x | a + b", data)["model"]
    new = {"a": [1, 1], "b": [1, 2], "x": [0, 0]}
    assert "mean of row 2" in api.refused("/simulate", model=model, data=new)


def test_what_is_not_built_names_another_way(api, configure):
    data, formula = panel(7), "y ~ x | firm"
    model = api.fit(formula, data)["model"]
    assert "predictors" in api.refused("/power", model=model, data=data)
    assert "predictors" in api.refused(
        "/simulate", formula=formula, data=data, coefficients=[1], sigma=1
    )
    assert "predictors" in api.refused(
        "/power", formula=formula, data=data, coefficients=[1], sigma=1
    )
    assert "plain linear" in api.refused("/posterior", model=model)
    assert "all the rows" in api.refused("/merge", models=[model, model])
    assert "random terms" in api.refused("/fit", formula="y ~ x + (1 | site) | firm", data=data)
    uneven = data | {"w": [1e19] + [1] * 89, "y": [1, *data["y"][1:]]}
    assert "1e18" in api.refused("/fit", formula="y ~ z | year", data=uneven, weights="w")
    configure(max_columns=10, max_levels=11)
    assert "y ~ x | firm" in api.refused("/fit", formula="y ~ x + firm", data=data)
    assert "LEASTWISE_MAX_LEVELS" in api.refused("/fit", formula=formula, data=data)
