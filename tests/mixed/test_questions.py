"""What the other endpoints make of a mixed model, and what is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.mixed.dense import Dense, study
from tests.models.test_model_string import pack, unpack
from tests.reports.svg import SVG, Picture
from tests.service import codes, column

DATA = study(1)
SLOPES = "y ~ x + (x | g)"
TRUTH = {"formula": SLOPES, "coefficients": [5, 2], "sigma": 1, "seed": 1}
VARIANCE = {"sd": [1.5, 0.5], "correlation": [[1, 0.4], [0.4, 1]]}


@pytest.fixture(scope="module")
def fit(api):
    return api.fit(SLOPES, DATA, include=["effects"])


@pytest.mark.parametrize("group", [{}, {"g": ["new", None]}])
def test_a_new_level_gets_the_population_and_its_variance(api, group):
    data = study(2, sd=(2, 1, 0))
    fit = api.fit(SLOPES, data)
    reported = api.call("/predict", model=fit["model"], data={"x": [1, 1]} | group)
    mean = api.call("/test", model=fit["model"], hypotheses=["`(Intercept)` + x = 0"])["tests"][0]
    sd, correlation = fit["random"][0]["sd"], fit["random"][0]["correlation"]
    variance = np.dot(sd, correlation) @ sd + fit["summary"]["sigma"] ** 2 + mean["std_error"] ** 2
    figures = [reported["predictions"][name] for name in ("fit", "conf_high")]
    assert_allclose(np.transpose(figures), [[mean["estimate"], mean["conf_high"]]] * 2)
    # The interval's df are those of its own variance, or a little fewer.
    df = Dense(fit, data).new_observation_df(np.ones(2))
    quantiles = (np.array(reported["predictions"]["pred_high"]) - mean["estimate"]) / variance**0.5
    assert stats.t.isf(0.025, df) < min(quantiles) <= max(quantiles) < stats.t.isf(0.025, 0.9 * df)
    assert codes(reported) == ["new_group"]


def test_crossed_levels_that_never_met_get_an_error_that_is_large_enough(api):
    fit = api.fit("y ~ x + (x | g) + (1 | item)", DATA, include=["level_means"])
    g, item = np.divmod(np.arange(50), 5)  # the last level of g is new
    rows = {"g": g, "item": item, "x": np.ones(50)}
    reported = api.call("/predict", model=fit["model"], data=rows)["predictions"]
    means, errors = Dense(fit, DATA).predicted(rows)
    assert_allclose(reported["fit"], means)
    assert_allclose(reported["std_error"][45:], errors[45:])
    assert (
        1 - 1e-9
        < min(reported["std_error"] / errors)
        < 1.01
        < max(reported["std_error"] / errors)
        < 3
    )


def test_no_rows_give_no_predictions(api, fit):
    reported = api.call("/predict", model=fit["model"], data={"x": [], "g": []})
    assert reported["predictions"]["fit"] == []


def test_factor_around_a_group_changes_nothing(api, fit):
    assert api.fit("y ~ x + (x | factor(g))", DATA)["random"] == fit["random"]


def test_an_offset_is_taken_from_the_response(api):
    fit = api.fit("y ~ x + offset(z) + (x | g)", DATA)
    moved = api.fit(SLOPES, DATA | {"y": DATA["y"] - DATA["z"]})
    reported, expected = (
        api.call("/predict", model=source["model"], data=DATA)["predictions"]
        for source in (fit, moved)
    )
    assert_allclose(reported["pred_high"], expected["pred_high"] + DATA["z"])


def test_a_slope_need_not_be_a_fixed_term(api):
    fit = api.fit("y ~ 1 + (scale(x) | g)", DATA, include=["rows"])
    reported = api.call(
        "/predict", model=fit["model"], data={"x": DATA["x"][:2], "g": DATA["g"][:2]}
    )
    assert_allclose(reported["predictions"]["fit"], fit["rows"]["fitted"][:2])
    assert "'x'" in api.refused("/predict", model=fit["model"], data={"g": [1]})
    assert api.call("/fit", like=fit["model"], data=DATA)["random"] == fit["random"]


def test_a_comparison_is_by_the_ratio_of_maximum_likelihoods(api):
    formulas = ["y ~ 1", "y ~ (1 | g)", "y ~ x + (x || g)", SLOPES, "y ~ x + (1 | g)"]
    models = api.call("/compare", formulas=formulas, data=DATA)["models"]
    fits = [
        api.fit(text, DATA, method="ml" if "|" in text else None)["summary"] for text in formulas
    ]
    statistics = 2 * np.abs(np.diff(column(fits, "log_likelihood")))
    assert column(models[1:], "df").tolist() == [1, 2, 1, -2]
    assert_allclose(column(models[1:], "chi_squared"), statistics)
    assert_allclose(column(models[1:], "p_value"), stats.chi2.sf(statistics, [1, 2, 1, 2]))
    assert_allclose(column(models, "aic"), column(fits, "aic"))


@pytest.mark.parametrize(
    ("small", "large", "is_nested"),
    [
        ("(1 | g) + (1 | g:arm)", "(arm | g)", True),
        ("(1 | g)", "(0 + arm | g)", True),
        ("(1 | item)", "(x | g)", False),
        ("(x | g)", "x * z * arm + (x || g)", False),
        ("z + (1 | g)", "(x | g)", False),
    ],
)
def test_nesting_is_judged_by_the_models_not_their_spelling(api, small, large, is_nested):
    reported = api.call("/compare", formulas=[f"y ~ {small}", f"y ~ {large}"], data=study(1, n=120))
    assert (reported["models"][1]["p_value"] is not None) == is_nested
    assert ("not_nested" not in codes(reported)) == is_nested


def test_a_fit_recovers_what_was_simulated_and_so_does_a_simulation_of_that_fit(api):
    rows = {"n": 18_000, "data": {"x": {"distribution": "normal"}, "g": {"groups": 3_000}}}
    drawn = api.call("/simulate", random=[VARIANCE], **rows, **TRUTH)
    assert drawn["dataset"]["data"]["g"][5:7] == ["g0001", "g0002"]
    first = api.call("/fit", **drawn["dataset"])
    again = api.call("/simulate", model=first["model"], seed=2, **rows)
    second = api.call("/fit", **again["dataset"])
    for fit in (first, second):
        reported = fit["random"][0]
        figures = *reported["sd"], reported["correlation"][0][1], fit["summary"]["sigma"]
        assert_allclose(figures, [1.5, 0.5, 0.4, 1], atol=0.07)
        assert_allclose(column(fit["coefficients"], "estimate"), [5, 2], atol=0.1)


def test_each_replicate_has_new_groups(api):
    rows = {"x": [0, 2, 0], "g": ["a", "a", "b"]}
    drawn = api.call("/simulate", data=rows, random=[VARIANCE], replicates=20_000, **TRUTH)
    expected = [[3.25, 2.85, 0], [2.85, 5.45, 0], [0, 0, 3.25]]
    assert_allclose(np.cov(np.transpose(drawn["replicates"])), expected, atol=0.15)
    assert drawn["mean"] == [5, 9, 5]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "(x | g)"),
        ({"random": [{"sd": [1]}]}, "(Intercept)"),
        ({"random": [{"sd": [1, -1]}]}, "sd"),
        ({"random": [{"sd": [1, 1], "correlation": [[1, 2], [2, 1]]}]}, "eigenvalue"),
        ({"random": [{"sd": [1, 1], "correlation": [[1], [0, 1]]}]}, "2 by 2"),
        ({"random": [VARIANCE], "formula": "y ~ x + (x || g)"}, "uncorrelated"),
        ({"random": [VARIANCE], "formula": "y ~ x"}, "random term"),
        ({"random": [VARIANCE], "data": {"x": [1, 2], "g": {"groups": 3}}}, "2 rows"),
    ],
)
def test_a_truth_that_does_not_suit_its_formula_is_refused(api, fields, words):
    assert words in api.refused("/simulate", **TRUTH | {"data": DATA} | fields)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x + (1 | one)", {}, "'one' has only one level"),
        ("y ~ x + (1 | g:row)", {}, "'g:row' has a level for each row"),
        ("y ~ factor(g) + (x | g)", {}, "each level of 'g'"),
        ("y ~ factor(g) + (1 | item) + (1 | top)", {}, "each level of 'top'"),
        ("y ~ x + (0 | g)", {}, "random term has no effect"),
        ("y ~ x + (one | g)", {}, "constant"),
        ("y ~ half + (half | pair)", {}, "'pair' cannot be told from the residual"),
        ("exact ~ x + (1 | g)", {}, "exactly"),
        ("one ~ x + (1 | g)", {}, "exactly"),
        ("y ~ (factor(pair) | g)", {}, "limit is 250"),
        (SLOPES, {"cluster": "top"}, "robust"),
        ("y ~ x", {"method": "ml"}, "random term"),
        ("y ~ x", {"include": ["effects"]}, "effects"),
    ],
)
def test_a_model_that_has_no_answer_is_refused(api, formula, options, words):
    row = np.arange(70)
    more = {"one": 1 + 0 * row, "row": row, "pair": row // 2, "half": row % 2}
    data = DATA | more | {"exact": DATA["x"] + DATA["g"] ** 2}
    assert words in api.refused("/fit", formula=formula, data=data, **options)


def test_variances_that_the_data_cannot_split_are_flagged(api, fit):
    twice = api.fit(f"{SLOPES} + (1 | g)", DATA)
    assert "unidentified_variances" in codes(twice)
    for name in ("estimate", "std_error", "df"):
        assert_allclose(twice["coefficients"][1][name], fit["coefficients"][1][name], rtol=1e-4)


def test_only_crossed_levels_count_towards_the_limit(api, configure):
    configure(max_crossed_effects=100)
    data = study(0, levels=600, n=1_500)
    data["rater"] = np.arange(1_500) % 101
    assert column(api.fit("y ~ (1 | top/g)", data)["random"], "n_levels").tolist() == [200, 600]
    detail = api.refused("/fit", formula="y ~ (1 | g) + (1 | rater)", data=data)
    assert "101, and the limit is 100 (LEASTWISE_MAX_CROSSED_EFFECTS)" in detail


def test_the_default_limit_refuses_only_past_six_thousand_crossed_levels(api):
    rows = np.arange(20_000)
    data = {"y": np.sin(rows), "g": rows % 10_000, "rater": rows % 6_001}
    detail = api.refused("/fit", formula="y ~ (1 | g) + (1 | rater)", data=data)
    assert "6,001, and the limit is 6,000" in detail


def test_the_endpoints_of_plain_models_refuse_it(api, fit):
    assert "mixed" in api.refused("/posterior", model=fit["model"])
    assert "mixed" in api.refused("/merge", models=[fit["model"]] * 2)


def test_a_damaged_string_is_never_a_server_error(api):
    model = api.fit("y ~ x + (x | top/g) + (1 | arm)", DATA)["model"]
    version, (header,), numbers = unpack(model)
    ends = np.cumsum([np.prod(shape) for shape in header["arrays"].values()], dtype=int)
    damaged = [
        pack(version, [header], np.where(np.arange(len(numbers)) == end - 1, value, numbers))
        for end in ends
        for value in (0, -1e300)
    ]
    design = header["design"]
    formulas = "y ~ x", "y ~ x + (z | g)", "y ~ (x | arm) + (1 | top/g)", "x ~ (1 | g)", "(("
    wrong = [header | {"design": design | {"formula": formula}} for formula in formulas]
    wrong += [header | {name: None} for name in ("method", "factor_0", "factor_2")]
    wrong += [header | {"factor_1": header["factor_0"]}, header | {"kind": "linear"}]
    for header in wrong:
        assert api.refused("/predict", model=pack(version, [header], numbers), data=DATA)
    statuses = {
        api.send_json("/predict", model=string, data=DATA).status_code for string in damaged
    }
    assert statuses == {200, 422}


def test_the_text_summary_shows_the_components(api, fit):
    text = api.send_json("/fit", "text/plain", formula=SLOPES, data=DATA).text
    lines = [line.split() for line in text.split("Random effects:\n")[1].splitlines()[:4]]
    (intercept, slope), sigma = fit["random"][0]["sd"], fit["summary"]["sigma"]
    assert lines[0] == ["Groups", "Name", "Variance", "Std.Dev.", "Corr"]
    assert [lines[1][:2], lines[2][0], lines[3][0]] == [["g", "(Intercept)"], "x", "Residual"]
    shown = np.array(lines[1][2:] + lines[3][1:] + lines[2][1:], float)
    expected = [value for sd in (intercept, sigma, slope) for value in (sd**2, sd)]
    assert_allclose(shown, [*expected, fit["random"][0]["correlation"][0][1]], atol=1e-3)
    assert "fit by REML" in text


def test_the_fit_picture_has_each_levels_line(api, fit):
    picture = Picture(api.send_json("/fit", SVG, formula=SLOPES, data=DATA))
    x, y = picture.last("stroke-opacity: 0.45")
    lines = np.array(list(fit["effects"][0]["estimate"].values())).T
    lines += column(fit["coefficients"], "estimate")
    misses = np.abs(lines @ [np.ones(len(x)), x] - y)
    assert misses.min(axis=0).max() < 1e-3
    assert set(misses.argmin(axis=0)) == set(range(9))


def test_the_effects_picture_puts_the_levels_in_order(api, fit):
    picture = Picture(
        api.send_json("/fit", SVG, formula=SLOPES, data=DATA, plot="effects", terms=["x"])
    )
    order = np.argsort(fit["effects"][0]["estimate"]["x"])
    assert [tick.text for tick in picture.ticks("y")] == list(map(str, order))
    assert "'h'" in api.refused(
        "/fit", accept=SVG, formula=SLOPES, data=DATA, plot="effects", group="h"
    )


@pytest.mark.parametrize(
    "plot", ["fit", "residuals", "histogram", "qq", "leverage", "coefficients"]
)
def test_the_other_pictures_are_drawn(api, plot):
    formula = "y ~ x + arm + (z | g) + (1 | item)"
    assert Picture(api.send_json("/fit", SVG, formula=formula, data=DATA, plot=plot)).texts


def test_a_picture_of_no_coefficients_is_refused(api):
    fields = {"formula": "y ~ 0 + (1 | g)", "data": DATA, "plot": "coefficients"}
    assert "no coefficients" in api.refused("/fit", accept=SVG, **fields)
