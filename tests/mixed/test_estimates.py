"""Every number of a mixed fit, against its definition or a classical test that it must equal."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize

from tests.mixed.dense import Dense, study
from tests.samples import exact_inverse, rational
from tests.service import answer, codes, column

TERMS = [
    "(1 | g)",
    "(x | g)",
    "(x + z || g)",
    "(0 + x | g) + (1 | item)",
    "(0 + arm | top)",
    "(1 | item) + (x | top/g)",
    "(1 | g) + (z | item) + (0 + x | g)",
]


def fitted(api, terms, data, seed=0, fixed="x + arm"):
    """The seed chooses the method, and whether there are weights."""
    options = {"method": ("reml", "ml")[seed % 2], "weights": "w" if seed % 3 else None}
    fit = api.fit(
        f"y ~ {fixed} + {terms}",
        data,
        include=["effects", "level_means", "vcov", "rows"],
        **options,
    )
    return fit, Dense(fit, data, options["weights"], "||" in terms)


def assert_as_defined(api, fit, dense):
    _, covariance, coefficients, rss = dense.solved(dense.theta)
    table, summary, n = fit["coefficients"], fit["summary"], len(dense.y)
    deviance, count = dense.deviance(dense.theta), len(table) + len(dense.theta) + 1
    assert -2 * summary["log_likelihood"] == pytest.approx(deviance, abs=1e-8)
    criteria = [deviance + 2 * count, deviance + np.log(n) * count, rss]
    assert_allclose([summary[name] for name in ("aic", "bic", "rss")], criteria)
    assert_allclose(summary["sigma"] ** 2, rss / (n - dense.reml * len(table)))
    assert_allclose(column(table, "estimate"), coefficients)
    assert_allclose(fit["vcov"], dense.sigma**2 * covariance, atol=1e-10)
    ratios = column(table, "df") / dense.satterthwaite(np.eye(len(table)))
    if "singular_fit" in codes(fit):
        assert (ratios < 1.002).all()
    else:
        assert_allclose(ratios, 1, rtol=2e-3)
    modes, doubt = dense.modes()
    for name, expected in (("estimate", modes), ("std_error", np.sqrt(doubt.diagonal().clip(0)))):
        reported = [np.array(list(term[name].values())).T.ravel() for term in fit["effects"]]
        assert_allclose(np.concatenate(reported), expected, atol=1e-6)
    means, errors = dense.predicted(dense.data)
    predicted = api.call("/predict", model=fit["model"], data=dense.data)["predictions"]
    assert_allclose([predicted["fit"], predicted["std_error"]], [means, errors], atol=1e-6)
    leverage = (errors / dense.sigma) ** 2 / dense.noise.diagonal()
    assert_allclose([fit["rows"]["fitted"], fit["rows"]["leverage"]], [means, leverage], atol=1e-6)
    residuals = (dense.y - means) / np.sqrt(dense.noise.diagonal())
    assert_allclose(summary["residual_quantiles"], np.quantile(residuals, np.linspace(0, 1, 5)))


@pytest.mark.parametrize(("seed", "terms"), list(enumerate(TERMS)))
def test_a_fit_is_what_the_dense_covariance_gives(api, seed, terms):
    assert_as_defined(api, *fitted(api, terms, study(seed), seed))


def test_so_is_a_chain_of_nested_factors_that_are_too_large_to_be_dense(api):
    data = study(3, levels=228, n=280)
    assert_as_defined(api, *fitted(api, "(1 | g) + (x | top) + (1 | item)", data, 2, "x"))


def test_so_are_crossed_factors_whose_levels_seldom_meet(api):
    """Their products are sparse, and are taken a few columns at a time."""
    data, random = study(3, levels=130, n=330), np.random.default_rng(0)
    data["item"] = random.permutation(330) % 130
    data["y"] += random.normal(size=130)[data["item"]]
    assert_as_defined(api, *fitted(api, "(1 | item) + (x | g)", data, 0, "x"))


@pytest.mark.parametrize("seed", range(12))
def test_no_restart_finds_a_better_optimum(api, seed):
    random = np.random.default_rng(seed)
    data = study(100 + seed, levels=6, n=36, sd=random.choice([0, 0.3, 2], 3))
    fit, dense = fitted(api, TERMS[seed % 4], data, seed, "x")
    for scale in (0.1, 1, 10):
        start = scale * random.normal(size=len(dense.theta))
        assert minimize(dense.deviance, start).fun > -2 * fit["summary"]["log_likelihood"] - 1e-7


def test_of_two_optima_the_higher_is_found(api):
    """Two large groups agree closely, and the small ones lie far apart."""
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(5), [60, 60, 1, 1, 1])
    noise = random.normal(size=len(g))
    for distance in np.linspace(2.2, 3.4, 7):
        y = (
            noise
            - (np.bincount(g, noise) / np.bincount(g))[g]
            + distance * np.array([0, 0, 1, -1, 1])[g]
        )
        fit, dense = fitted(api, "(1 | g)", {"y": y, "x": noise, "g": g}, fixed="1")
        profile = [dense.deviance([theta]) for theta in np.linspace(0, 4, 21)]
        assert -2 * fit["summary"]["log_likelihood"] < min(profile) + 1e-9


def test_an_optimum_on_other_axes_is_found(api):
    fit, dense = fitted(api, "(x + z | g)", study(949, levels=3, n=16, sd=(3, 3, 0)), 3, "x + z")
    deviance = dense.deviance(dense.theta)
    assert -2 * fit["summary"]["log_likelihood"] == pytest.approx(deviance)
    assert deviance < minimize(dense.deviance, np.ones(6)).fun - 1


@pytest.mark.parametrize("spread", [1, 1e7])
def test_a_balanced_one_way_layout_gives_the_anova_estimates(api, spread):
    random = np.random.default_rng(1)
    y = 2 * spread * random.normal(size=(8, 1)) + random.normal(size=(8, 5))
    between, within = 5 * y.mean(1).var(ddof=1), y.var(1, ddof=1).mean()
    fit = api.fit("y ~ (1 | g)", {"y": y.ravel(), "g": np.arange(40) // 5})
    assert_allclose(fit["summary"]["sigma"] ** 2, within, rtol=1e-5)
    assert_allclose(fit["random"][0]["sd"], np.sqrt((between - within) / 5), rtol=1e-5)
    mean = [fit["coefficients"][0][name] for name in ("estimate", "std_error", "df")]
    assert_allclose(mean, [y.mean(), np.sqrt(between / 40), 7], rtol=1e-5)
    assert (fit["random"][0]["n_levels"], fit["summary"]["f_df"], codes(fit)) == (8, None, [])


def test_a_paired_design_gives_the_paired_t_test(api):
    random = np.random.default_rng(2)
    y = 3 * random.normal(size=12) + random.normal([[0], [1]], size=(2, 12))
    data = {"y": y.ravel(), "when": ["a"] * 12 + ["b"] * 12, "pair": np.tile(np.arange(12), 2)}
    fit, paired = api.fit("y ~ when + (1 | pair)", data), stats.ttest_rel(y[1], y[0])
    names = "statistic", "df", "p_value", "conf_low", "conf_high"
    expected = paired.statistic, 11, paired.pvalue, *paired.confidence_interval()
    assert_allclose([fit["coefficients"][1][name] for name in names], expected, rtol=1e-6)
    overall = [fit["summary"]["f_statistic"], *fit["summary"]["f_df"], fit["summary"]["f_p_value"]]
    assert_allclose(overall, [paired.statistic**2, 1, 11, paired.pvalue], rtol=1e-6)


@pytest.mark.parametrize("anova_type", [1, 2, 3])
def test_a_split_plot_is_tested_in_its_strata(api, anova_type):
    random = np.random.default_rng(3)
    y = random.normal(size=(3, 5, 4)) + 2 * random.normal(size=(3, 5, 1))
    a, plot, b = (index.ravel() for index in np.indices(y.shape))
    data = {"y": y.ravel(), "a": a, "plot": plot, "b": b}
    formula = "y ~ factor(a) * factor(b) + (1 | a:plot)"
    table = api.fit(formula, data, include=["anova"], anova_type=anova_type)["anova"]
    plots, cells = y.mean(2, keepdims=True), y.mean(1, keepdims=True)
    by_a, by_b = plots.mean(1, keepdims=True), cells.mean(0, keepdims=True)
    parts = by_a - y.mean(), by_b - y.mean(), cells - by_a - by_b + y.mean()
    sums = [
        np.sum((part + 0 * y) ** 2) for part in (*parts, plots - by_a, y - plots - cells + by_a)
    ]
    errors = np.array(sums)[[3, 4, 4]]
    statistics = np.array(sums[:3]) / [2, 3, 6] / (errors / [12, 36, 36])
    assert_allclose(column(table, "f_statistic"), statistics, rtol=1e-6)
    assert_allclose(column(table, "df_denominator"), [12, 36, 36], rtol=1e-6)
    assert_allclose(column(table, "partial_eta_squared"), sums[:3] / (sums[:3] + errors), rtol=1e-6)


def test_a_joint_test_has_fai_and_cornelius_df(api):
    fit, dense = fitted(api, "(x | g)", study(2, sd=(2, 1, 0)))
    joint = api.call("/test", model=fit["model"], hypotheses=["x = 1", "arm[b] = arm[c]"])["joint"]
    _, covariance, coefficients, _ = dense.solved(dense.theta)
    rows = np.array([[0, 1, 0, 0], [0, 0, 1, -1]])
    variances, axes = np.linalg.eigh(dense.sigma**2 * rows @ covariance @ rows.T)
    dfs = dense.satterthwaite(axes.T @ rows)
    mean = np.sum(dfs / (dfs - 2))
    assert_allclose(
        joint["f_statistic"], np.mean(((rows @ coefficients - [1, 0]) @ axes) ** 2 / variances)
    )
    assert_allclose(joint["f_df"], [2, 2 * mean / (mean - 2)], rtol=1e-3)


def test_r_squared_is_nakagawas(api):
    fit, dense = fitted(api, "(x | g) + (1 | item)", study(0))
    fixed = np.var(dense.X @ column(fit["coefficients"], "estimate"), ddof=1) / dense.sigma**2
    random = np.mean(np.diag(dense.Z @ dense.effects_covariance(dense.theta) @ dense.Z.T))
    reported = fit["summary"]["r_squared"], fit["summary"]["conditional_r_squared"]
    assert_allclose(reported, np.array([fixed, fixed + random]) / (fixed + random + 1))


def test_a_variance_of_zero_is_an_answer_and_leaves_least_squares(api):
    data = study(4, sd=(0, 0, 0))
    data["y"] -= (np.bincount(data["g"], data["y"]) / np.bincount(data["g"]))[data["g"]]
    fit, plain = api.fit("y ~ z + (1 | g)", data), api.fit("y ~ z", data)
    assert (fit["random"][0]["sd"], codes(fit)) == ([0], ["singular_fit"])
    assert "(1 | g)" in fit["warnings"][0]["message"]
    assert "/posterior" in fit["warnings"][0]["message"]
    for name in ("estimate", "std_error"):
        assert_allclose(column(fit["coefficients"], name), column(plain["coefficients"], name))
    assert_allclose(column(fit["coefficients"], "df"), [9 - 1, 70 - 2])


def test_a_correlation_of_one_is_an_answer(api):
    data = study(5, sd=(0, 0, 0))
    data["y"] += np.random.default_rng(0).normal(size=9)[data["g"]] * (2 - data["x"])
    fit, dense = fitted(api, "(x | g)", data)
    assert codes(fit) == ["singular_fit"]
    assert fit["random"][0]["correlation"][0][1] == pytest.approx(-1, abs=1e-14)
    assert_as_defined(api, fit, dense)


def test_units_and_origins_change_nothing(api):
    data, formula = study(6), "y ~ x + z + (x | g) + (x | item)"
    data["x"] = np.round(data["x"] * 100)
    moved = data | {
        "x": 1.7e12 + 1e3 * data["x"],
        "y": 1e-40 * (50 + data["y"]),
        "z": 1e30 * data["z"],
    }
    plain, fit = api.fit(formula, data), api.fit(formula, moved)
    for name in ("statistic", "df"):
        assert_allclose(
            column(fit["coefficients"][1:], name),
            column(plain["coefficients"][1:], name),
            rtol=1e-5,
        )
    for name in ("f_statistic", "f_df", "conditional_r_squared"):
        assert_allclose(fit["summary"][name], plain["summary"][name], rtol=1e-5)
    assert_allclose(fit["random"][0]["sd"][1], 1e-43 * plain["random"][0]["sd"][1], rtol=1e-5)
    errors = [
        api.call("/predict", model=source["model"], data=rows)["predictions"]["std_error"]
        for source, rows in ((fit, moved), (plain, data))
    ]
    assert_allclose(errors[0], 1e-40 * np.array(errors[1]), rtol=1e-5)


def test_frequencies_repeat_rows_and_an_aliased_column_changes_nothing(api):
    data = study(7)
    counts = np.arange(70) % 3
    repeated = {name: np.repeat(values, counts) for name, values in data.items()}
    plain = api.fit("y ~ x + (x | g) + (1 | item)", repeated)
    fit = api.fit("y ~ x + I(x / 3) + (x | g) + (1 | item)", data, frequencies=counts)
    assert "aliased" in codes(fit)
    assert_allclose(fit["summary"]["bic"], plain["summary"]["bic"])
    for name in ("estimate", "std_error", "df"):
        assert_allclose(fit["coefficients"][0][name], plain["coefficients"][0][name], rtol=1e-5)


@pytest.mark.parametrize("fixed", ["0", "0 + I(0 * x)"])
def test_a_model_may_have_no_coefficient(api, fixed):
    y = np.random.default_rng(0).normal(size=(8, 5)) + np.arange(8)[:, None]
    data = {"y": y.ravel(), "x": np.ones(40), "g": np.arange(40) // 5}
    fit = api.fit(f"y ~ {fixed} + (1 | g)", data)
    within, means = y.var(1, ddof=1).mean(), y.mean(1)
    between = np.mean(means**2) - within / 5
    assert_allclose(
        np.square([fit["summary"]["sigma"], *fit["random"][0]["sd"]]), [within, between]
    )
    reported = api.call("/predict", model=fit["model"], data=data)["predictions"]["fit"]
    assert_allclose(reported[::5], means * between / (between + within / 5))


@pytest.mark.parametrize(("name", "term"), [("w", "(1 | g)"), ("x", "(0 + x | g)")])
def test_one_row_that_outweighs_the_rest_does_not_speak_for_every_level(api, name, term):
    data = study(2)
    data[name][0] = {"w": 1e13, "x": 1e7}[name]
    fit = api.fit(f"y ~ x + {term}", data, weights="w")
    dense = Dense(fit, data, "w")
    deviances = [dense.deviance(dense.theta * scale) for scale in (0.8, 1, 1.25)]
    assert -2 * fit["summary"]["log_likelihood"] == pytest.approx(deviances[1], abs=0.05)
    assert np.argmin(deviances) == 1


@pytest.mark.parametrize("term", ["(0 + x | g)", "(x | g)", "(x || g)", "(x | g) + (1 | item)"])
@pytest.mark.parametrize("fixed", ["1", "x"])
def test_a_far_value_of_a_slope_hides_no_variance(api, fixed, term):
    """Its level's slope must be near 0, and otherwise it hardly matters how far the value is."""
    data, sds = study(2, n=200, sd=(2, 2, 0)), []
    for outlier in (300, 99_999):
        data["x"][0] = outlier
        sds.append(api.fit(f"y ~ {fixed} + {term}", data)["random"][0]["sd"][-1])
    assert sds[0] > 1
    assert sds[1] == pytest.approx(sds[0], rel=0.02)


@pytest.mark.parametrize(("term", "outlier"), [("(0 + x | g)", 1e13), ("(x | g)", 1e7)])
def test_a_value_that_is_too_far_for_a_random_slope_is_named_as_the_cause(api, term, outlier):
    data = study(1)
    data["x"][0] = outlier
    assert "far from the rest" in api.refused("/fit", formula=f"y ~ x + {term}", data=data)


def exact_deviance_of_a_slope(data, relative_sd):
    """REML's deviance of y ~ x + (0 + x | g), by Sherman and Morrison's formula in fractions."""
    rows = rational(np.column_stack([np.ones(len(data["x"])), data["x"], data["y"]]))
    weighted, variance = rows.T * rational(data["w"]), rational(relative_sd) ** 2
    products, deviance = weighted @ rows, -np.log(data["w"]).sum()
    for level in np.unique(data["g"]):
        with_x = weighted[:, data["g"] == level] @ rows[data["g"] == level, 1]
        products -= np.outer(with_x, with_x) * variance / (1 + variance * with_x[1])
        deviance += np.log(float(1 + variance * with_x[1]))
    determinant = products[0, 0] * products[1, 1] - products[0, 1] ** 2
    rss, df = 1 / exact_inverse(products)[-1, -1], len(rows) - 2
    return deviance + np.log(float(determinant)) + df * (1 + np.log(2 * np.pi * float(rss) / df))


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("outlier", [1e7, 1e10])
def test_a_random_slope_without_an_intercept_loses_no_digits_to_an_outlier(api, seed, outlier):
    data = study(seed)
    data["x"][0] = outlier
    fit = api.fit("y ~ x + (0 + x | g)", data, weights="w")
    relative_sd = fit["random"][0]["sd"][0] / fit["summary"]["sigma"]
    deviances = [exact_deviance_of_a_slope(data, relative_sd * scale) for scale in (0.99, 1, 1.01)]
    assert -2 * fit["summary"]["log_likelihood"] == pytest.approx(deviances[1], abs=1e-4)
    assert np.argmin(deviances) == 1


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | g) + (1 | item)"])
def test_a_row_too_heavy_for_several_effects_is_put_down_to_the_weights(api, terms):
    data = study(2)
    data["w"][0] = 1e17
    assert "`weights`" in api.refused("/fit", formula=f"y ~ x + {terms}", data=data, weights="w")


def test_a_sum_of_32_bit_floats_is_aliased(api):
    data = study(2)
    singles = {name: data[name].astype(np.float32) for name in ("x", "z")}
    table = pl.DataFrame(singles | {"sum": sum(singles.values()), "y": data["y"], "g": data["g"]})
    body = table.write_ipc_stream(None).getvalue()
    fit, plain = (
        answer(api.send_file("/fit", body, formula=f"y ~ {fixed} + (1 | g)"))
        for fixed in ("x + z + sum", "x + z")
    )
    assert fit["coefficients"][3]["estimate"] is None
    assert_allclose(fit["random"][0]["sd"], plain["random"][0]["sd"])


def test_many_levels_give_the_anova_estimates_too(api):
    """Their rows make one long block, whose columns are shared among the threads."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 30_000, 5))
    x -= x.mean(1, keepdims=True)
    y += x + random.normal(size=(30_000, 1))
    data = {"y": y.ravel(), "x": x.ravel(), "g": np.arange(y.size) // 5}
    fit = api.fit("y ~ x + (1 | g)", data)
    slope = np.sum(x * y) / np.sum(x * x)
    within = np.sum((y - y.mean(1, keepdims=True) - slope * x) ** 2) / (120_000 - 1)
    reported = fit["coefficients"][1]["estimate"], fit["summary"]["sigma"], *fit["random"][0]["sd"]
    assert_allclose(np.square(reported), [slope**2, within, y.mean(1).var(ddof=1) - within / 5])


@pytest.mark.parametrize("anova_type", [1, 2])
def test_with_no_variance_between_groups_the_anova_is_the_linear_models(api, anova_type):
    data, options = study(4), {"weights": "w", "include": ["anova"], "anova_type": anova_type}
    g, w = data["g"], data["w"]
    data["y"] -= (np.bincount(g, w * data["y"]) / np.bincount(g, w))[g]
    mixed, plain = (api.fit(f"y ~ z * arm{term}", data, **options) for term in (" + (1 | g)", ""))
    assert mixed["random"][0]["sd"] == [0]
    assert_allclose(*(column(fit["anova"][:3], "f_statistic") for fit in (mixed, plain)))


def test_intervals_cover_the_truth(api):
    """Of a coefficient, of a known level's mean, and of a new level's observation."""
    random, (g, x) = np.random.default_rng(8), np.divmod(np.arange(120), 6)
    hits = []
    for _ in range(150):
        effects = random.normal(size=(21, 2)) * [1.5, 0.5] + [1, 2]
        y = effects[g, 0] + effects[g, 1] * x + random.normal(size=120)
        fit = api.fit("y ~ x + (x | g)", {"y": y, "x": x, "g": g})
        reported = api.call(
            "/predict", model=fit["model"], data={"x": [4] * 21, "g": np.arange(21)}
        )
        ends, means, slope = reported["predictions"], effects @ [1, 4], fit["coefficients"][1]
        known = ((ends["conf_low"] < means) & (means < ends["conf_high"]))[:20].mean()
        new = stats.norm.cdf([ends["pred_low"][20], ends["pred_high"][20]], 9, np.sqrt(7.25))
        hits.append([slope["conf_low"] < 2 < slope["conf_high"], known, new[1] - new[0]])
    assert (np.abs(np.mean(hits, axis=0) - 0.95) < [0.04, 0.02, 0.02]).all()
