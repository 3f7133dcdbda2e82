"""Two-stage least squares, against dense algebra and fits without instruments.

tests/peers holds it to estimatr, AER and fixest.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leastwise
from tests.grouped.panels import assert_close
from tests.service import codes, column

PLAIN, PANEL = "y ~ w + g | x ~ z", "y ~ w + g | year + firm | x ~ z"


def study(seed=0, n=240, strength=1.0):
    """The true slope of x is 2, and x shares an uneven noise with y."""
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(n), 12)
    w, z, z2, shared, own = random.normal(size=(5, n))
    noise = (shared + random.normal(size=n)[firm]) * (1 + np.abs(z)) / 2
    x = 5 + strength * (z + z2) + w + noise + own / 3
    columns = {"y": 1 + 2 * x - w + noise, "x": x, "w": w, "z": z, "z2": z2}
    columns |= {"g": random.choice(["a", "b"], n), "firm": firm, "year": year}
    columns |= {"weight": random.uniform(0.5, 3, n), "count": random.integers(1, 4, n)}
    return columns


ROWS = pd.DataFrame(study())


def fit(api, formula, rows=ROWS, **options):
    return api.fit(formula, rows.to_dict("list"), **options)


def figures(answer, n_terms=3):
    """The last coefficients' numbers, and those of the instruments."""
    table, instruments = answer["coefficients"][-n_terms:], answer["instruments"]
    return [
        *np.concatenate([column(table, name) for name in ("estimate", "std_error", "df")]),
        *column(instruments["first_stage"], "f_statistic"),
        *(instruments["anderson_rubin"] or instruments["sargan"]).values(),
        answer["summary"]["r_squared"],
        answer["summary"]["sigma"],
    ]


def dense(rows=ROWS):
    """The coefficients of `PLAIN`, its predictors, their projections and the residuals."""
    exogenous = np.column_stack([np.ones(len(rows)), rows.w, rows.g == "b"])
    predictors, instruments = np.c_[exogenous, rows.x], np.c_[exogenous, rows.z]
    projected = instruments @ np.linalg.lstsq(instruments, predictors)[0]
    coefficients = np.linalg.lstsq(projected, rows.y)[0]
    return coefficients, predictors, projected, rows.y.to_numpy() - predictors @ coefficients


def test_hac_and_the_rows_use_projected_predictors_and_structural_residuals(api):
    coefficients, predictors, projected, residuals = dense()
    distance = np.abs(np.subtract.outer(ROWS.index.to_numpy(), ROWS.index.to_numpy()))
    influence = np.linalg.pinv(projected) * residuals
    covariance = influence @ (1 - distance / 4).clip(0) @ influence.T * 240 / 236
    answer = fit(api, PLAIN, covariance="HAC", lags=3, include=["vcov", "rows"])
    assert [row["term"] for row in answer["coefficients"]] == ["(Intercept)", "w", "g[b]", "x"]
    assert_close(answer["vcov"], covariance)
    assert_close(answer["rows"]["fitted"], predictors @ coefficients)
    assert_close(answer["rows"]["leverage"], np.diag(projected @ np.linalg.pinv(projected)))
    assert_close(answer["summary"]["residual_quantiles"], np.quantile(residuals, np.arange(5) / 4))
    assert set(answer["rows"]["cooks_distance"]) == {None}
    assert answer["summary"]["log_likelihood"] is answer["summary"]["aic"] is None


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (PLAIN, {"covariance": "HAC", "lags": 2}),
        (PLAIN, {"cluster": "firm", "weights": "weight"}),
        (PLAIN, {"cluster": "firm + year"}),
        (PLAIN, {"cluster": "firm + year", "covariance": "CR1"}),
        (PANEL, {}),
    ],
)
def test_anderson_and_rubin_invert_the_test_of_the_instrument(api, formula, options):
    def on_instrument(response):
        reduced_form = formula.removesuffix(" | x ~ z").replace("y ~ w + g", "y ~ w + g + z")
        return fit(api, reduced_form, ROWS.assign(y=response), **options)["coefficients"][-1]

    instruments = fit(api, formula, level=0.9, **options)["instruments"]
    test, (stage,) = instruments["anderson_rubin"], instruments["first_stage"]
    assert_close(stage["f_statistic"], on_instrument(ROWS.x)["statistic"] ** 2)
    assert test["p_value"] >= on_instrument(ROWS.y)["p_value"] * (1 - 1e-6)
    for end in (test["conf_low"], test["conf_high"]):
        assert_close(on_instrument(ROWS.y - end * ROWS.x)["p_value"], 0.1, rel=1e-6)


@pytest.mark.parametrize("options", [{"covariance": "HC2"}, {"cluster": "firm"}])
def test_anderson_and_rubin_keep_their_level_with_a_worthless_instrument(options):
    client, n_draws = leastwise.Client(), 200
    n_rejected = {"anderson_rubin": 0, "t": 0}
    for seed in range(n_draws):
        answer = client.fit("I(y - 2 * x) ~ w | x ~ z", study(seed, strength=0), **options)
        n_rejected["anderson_rubin"] += answer.instruments.anderson_rubin.p_value < 0.05
        n_rejected["t"] += answer.coefficients["x"].p_value < 0.05
    least, most = stats.binom.interval(0.999, n_draws, 0.05)
    assert least <= n_rejected["anderson_rubin"] <= most < n_rejected["t"]


def test_a_weak_instrument_is_named_in_every_answer(api):
    answer = fit(api, PLAIN, pd.DataFrame(study(strength=0)))
    assert {"weak_instruments", "unbounded"} <= set(codes(answer))
    assert answer["instruments"]["anderson_rubin"]["conf_low"] is None
    assert "weak_instruments" in codes(api.call("/test", model=answer["model"], hypotheses="x = 0"))
    assert "weak_instruments" not in codes(fit(api, PLAIN))


def test_instruments_that_cannot_tell_two_columns_apart_are_weak(api):
    rows = ROWS.assign(twin=ROWS.x + ROWS.weight)
    answer = fit(api, "y ~ w | x + twin ~ z + z2", rows)
    stages = answer["instruments"]["first_stage"]
    assert min(column(stages, "f_statistic")) > 100
    assert "weak_instruments" in codes(answer)
    # Sanderson and Windmeijer regress what the other column leaves, and test it on one df less.
    apart = fit(api, "x ~ w | twin ~ z + z2", rows, include="rows")["rows"]["residual"]
    left = api.call(
        "/test",
        formula="apart ~ w + z + z2",
        data=rows.assign(apart=apart).to_dict("list"),
        hypotheses=["z = 0", "z2 = 0"],
    )
    assert_close(stages[0]["conditional_f"], 2 * left["joint"]["f_statistic"])


@pytest.mark.parametrize("formula", [PLAIN, PANEL, "y ~ w + g | x ~ z + z2"])
def test_frequencies_repeat_the_rows(api, formula):
    options = {"weights": "weight", "covariance": "classical" if "z2" in formula else "HC2"}
    repeated = ROWS.loc[ROWS.index.repeat(ROWS["count"])]
    found = fit(api, formula, frequencies="count", **options)
    assert_close(figures(found), figures(fit(api, formula, repeated, **options)))


@pytest.mark.parametrize("options", [{"covariance": "HC3"}, {"cluster": "firm"}])
def test_absorbed_effects_are_their_dummies(api, options):
    rows = ROWS.assign(y=ROWS.y - 2 * ROWS.x + 3 * (ROWS.x - 2 * ROWS.z - ROWS.w))
    absorbed = fit(api, PANEL, rows, weights="weight", **options)
    formula = "y ~ factor(year) + factor(firm) + w + g | x ~ z"
    dummies = fit(api, formula, rows, weights="weight", **options)
    assert_close(figures(absorbed), figures(dummies))
    new = rows[["w", "g", "x", "year", "firm"]][:5].to_dict("list")
    found, expected = (
        api.call("/predict", model=f["model"], data=new) for f in (absorbed, dummies)
    )
    assert_close(found["predictions"]["fit"], expected["predictions"]["fit"])


def test_offsets_and_units_cost_no_digits(api):
    rows = (ROWS[["y", "x", "w", "z"]] * 64).round().assign(g=ROWS.g)
    moved = rows.assign(y=rows.y + 1e10, x=rows.x + 1e10, w=rows.w + 1e12, z=rows.z * 1e-30)
    found, expected = (fit(api, PLAIN, table, covariance="HC1") for table in (moved, rows))
    assert_close(figures(found), figures(expected))


def test_the_responses_units_do_not_change_a_conditional_f(api):
    found, expected = (
        fit(api, "y ~ 1 | x + w ~ z + z2", rows)["instruments"]["first_stage"]
        for rows in (ROWS.assign(y=ROWS.y * 1e20), ROWS)
    )
    assert_close(column(found, "conditional_f"), column(expected, "conditional_f"))


def test_raw_powers_keep_six_digits_or_are_refused(api):
    rows, powers = ROWS.assign(t=2000 + ROWS.firm), "t + I(t^2) + I(t^3) + I(t^4)"
    found = fit(api, "y ~ t + I(t^2) + I(t^3) | x ~ z", rows)
    assert_close(figures(found, 1), figures(fit(api, "y ~ poly(t, 3) | x ~ z", rows), 1), rel=1e-6)
    formula = f"y ~ {powers} + I(t^5) | x ~ z"
    assert "poly(" in api.refused("/fit", formula=formula, data=rows.to_dict("list"))


def test_sargan_counts_no_collinear_instrument_and_is_not_centred(api):
    instruments = ROWS[["w", "z", "z2"]].to_numpy()
    answer = fit(api, "y ~ 0 + w | x ~ z + z2 + I(z - z2)", include="rows")
    residuals = np.array(answer["rows"]["residual"])
    explained = instruments @ np.linalg.lstsq(instruments, residuals)[0]
    sargan = answer["instruments"]["sargan"]
    assert_close(sargan["statistic"], 240 * (explained @ explained) / (residuals @ residuals))
    assert sargan["df"] == 1


def test_a_picture_keeps_the_sign_of_a_negative_r_squared(api):
    rows = ROWS.assign(y=ROWS.x - 3 * (ROWS.x - ROWS.z))
    r_squared = fit(api, "y ~ 1 | x ~ z", rows)["summary"]["r_squared"]
    fields = {"formula": "y ~ 1 | x ~ z", "data": rows.to_dict("list")}
    assert r_squared < 0
    assert f"R² = {r_squared:.3f}" in api.send_json("/fit", "image/svg+xml", **fields).text


def test_a_table_shows_what_each_fit_instruments(api):
    models = [fit(api, formula)["model"] for formula in ("y ~ w + g + x", PLAIN)]
    slope = fit(api, "x ~ w + g + z")["coefficients"][-1]
    assert api.call("/tabulate", models=models)["statistics"][-1] == {
        "label": "First-stage F: x",
        "values": [None, pytest.approx(slope["statistic"] ** 2)],
    }


def test_a_row_without_its_instrument_is_dropped_and_a_collinear_one_is_left_out(api):
    data = ROWS.assign(copy=2 * ROWS.z - ROWS.w).to_dict("list")
    data["z"][0] = None
    found = api.fit("y ~ w + g | x ~ z + copy + w", data)
    assert_close(figures(found), figures(fit(api, PLAIN, ROWS[1:])))
    assert {"rows_dropped", "aliased"} <= set(codes(found))


def test_full_compliance_gives_least_squares(api):
    rows = ROWS.assign(z=ROWS.x)
    found, expected = (fit(api, f, rows, cluster="firm") for f in (PLAIN, "y ~ w + g + x"))
    test, slope = found["instruments"]["anderson_rubin"], expected["coefficients"][-1]
    assert_close(list(test.values()), [slope[name] for name in test])
    assert found["instruments"]["first_stage"][0]["f_statistic"] is None
    assert codes(found) == ["undefined_diagnostic"]


def test_the_robust_first_stage_of_an_interaction_is_that_within_its_level(api):
    found = fit(api, "y ~ g | x + x:g ~ z + z:g", covariance="HC0")["instruments"]["first_stage"]
    within = fit(api, "x ~ z", ROWS[ROWS.g == "b"], covariance="HC0")
    assert found[1]["term"] == "g[b]:x"
    assert_close(found[1]["f_statistic"], within["summary"]["f_statistic"])


def test_a_term_made_from_an_instrumented_one_is_not_quietly_exogenous(api):
    assert "endogenous_term" in codes(fit(api, "y ~ g + x:w | x ~ z"))


def test_the_string_answers_questions_without_the_instruments(api):
    coefficients, predictors, projected, residuals = dense()
    covariance = np.linalg.inv(projected.T @ projected) * (residuals @ residuals) / 236
    answer = fit(api, PLAIN)
    model = answer["model"]

    new = ROWS[["w", "g", "x"]][:3].to_dict("list")
    predictions = api.call("/predict", model=model, data=new)["predictions"]
    assert_close(predictions["fit"], predictors[:3] @ coefficients)
    variances = np.diag(predictors[:3] @ covariance @ predictors[:3].T)
    assert_close(predictions["std_error"], np.sqrt(variances))

    contrast = np.array([0, 1, 0, 1])
    tested = api.call("/test", model=model, hypotheses=["x + w = 0"])
    assert_close(tested["tests"][0]["std_error"], np.sqrt(contrast @ covariance @ contrast))
    assert tested["joint"]["rss"] is None

    means = api.call("/means", model=model, of="g")["means"]
    expected = [[1, ROWS.w.mean(), is_b, ROWS.x.mean()] @ coefficients for is_b in (0, 1)]
    assert_close(column(means, "estimate"), expected)

    described = api.call("/describe", model=model)
    assert [entry["name"] for entry in described["inputs"]] == ["w", "g", "x"]
    assert (described["kind"], described["instruments"]) == ("instrumented", answer["instruments"])


def test_a_segments_mean_is_over_its_own_values_and_not_their_projections(api):
    answer = fit(api, "y ~ g | x + I(x^2) ~ z + z2")
    intercept, of_b, linear, square = column(answer["coefficients"], "estimate")
    fitted = intercept + of_b * (ROWS.g == "b") + linear * ROWS.x + square * ROWS.x**2
    means = api.call("/means", model=answer["model"], by="g")["means"]
    assert_close(column(means, "estimate"), fitted.groupby(ROWS.g).mean())


def test_many_fits_are_each_groups_own(api):
    data = ROWS.assign(
        z=ROWS.z.where(ROWS.year > 0, 1), part=ROWS.year.clip(0, 1) + (ROWS.year > 6)
    )
    formula = "cbind(y, z2) ~ w | x ~ z"
    many = api.call("/fit-many", formula=formula, data=data.to_dict("list"), by="part")
    assert many["fits"]["status"][:2] == ["too_few_instruments"] * 2
    own = fit(api, "y ~ w | x ~ z", data[data.part == 2])
    for name in ("estimate", "std_error"):
        assert_close(many["coefficients"][name][12:15], column(own["coefficients"], name))
    new = {"part": [2], "w": [1], "x": [1]}
    predicted = api.call("/predict", model=many["model"], data=new, response="y")
    assert_close(predicted["predictions"]["fit"], [column(own["coefficients"], "estimate").sum()])


def test_the_text_shows_the_instruments(api):
    data = ROWS.to_dict("list")
    stage = fit(api, PLAIN)["instruments"]["first_stage"][0]
    text = api.send_json("/fit", "text/plain", formula=PLAIN, data=data).text
    assert f"First-stage F for x: {stage['f_statistic']:.4g} on 1 and 236 DF" in text
    assert "Anderson-Rubin 95% interval" in text
    assert repr(leastwise.Client().fit(PLAIN, data)) == text.rstrip()


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"add": ["g", "x"]}, "y ~ w + g | firm | x ~ z + z2"),
        ({"drop": ["z2"], "absorbed": []}, "y ~ w | x ~ z"),
        ({"drop": ["x"]}, "y ~ w | firm"),
    ],
)
def test_a_formula_is_edited_around_its_instruments(api, edits, expected):
    formula = "y ~ w | firm | x ~ z + z2"
    assert api.call("/formula", formula=formula, **edits)["formula"] == expected


def test_the_dot_leaves_out_the_last_part(api):
    outline = api.call("/formula", formula="y ~ . | x ~ z", columns=["y", "x", "z", "w"])
    assert outline["predictors"] == ["w", "x"]
    assert (outline["instrumented"], outline["instruments"]) == (["x"], ["z"])
    found = fit(api, "y ~ . | x ~ z", ROWS[["y", "x", "z", "w", "g"]])
    assert api.call("/describe", model=found["model"])["formula"] == PLAIN


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ 1 | x + w ~ z", "2 instrumented columns but 1 instrument"),
        ("y ~ w | x ~ w", "but 0 instruments"),
        ("y ~ w | x ~ I(2 * w)", "do not identify"),
        ("y ~ w | firm | x ~ I(firm^2)", "do not identify"),
        ("y ~ x + w | x ~ z", "'x' is instrumented"),
        ("y ~ w | x ~ x + z", "'x' is instrumented"),
        ("y ~ w | x ~ y", "cannot be a predictor"),
        ("y ~ w | x ~ .", "the dot and offsets"),
        ("y ~ w | x ~ 0 + z", "before the first bar"),
        ("y ~ w + (1 | firm) | x ~ z", "random terms do not go with instruments"),
        ("y ~ 1 | x ~ factor(firm):factor(year)", "fits any column exactly"),
    ],
)
def test_a_formula_that_identifies_nothing_is_refused(api, formula, words):
    assert words in api.refused("/fit", formula=formula, data=ROWS.to_dict("list"))


def test_what_does_not_apply_is_refused(api):
    data, model = ROWS.to_dict("list"), fit(api, PLAIN)["model"]
    rows, truth = {"formula": PLAIN, "data": data}, {"coefficients": [1, 1, 1, 1], "sigma": 1}
    for path, fields in [
        ("/fit", rows | {"include": ["anova"]}),
        ("/fit", rows | {"include": ["diagnostics"]}),
        ("/fit", {"like": model, "data": data}),
        ("/compare", {"formulas": ["y ~ w", PLAIN], "data": data}),
        ("/merge", {"models": [model, model]}),
        ("/posterior", {"model": model}),
        ("/posterior", rows),
        ("/simulate", {"model": model, "data": data}),
        ("/simulate", rows | truth),
        ("/power", {"model": model, "data": data}),
        ("/power", rows | truth),
    ]:
        assert "instrument" in api.refused(path, **fields), path
    picture = api.send_json("/fit", "image/svg+xml", plot="leverage", **rows)
    assert picture.json()["code"] == "instrumented_model"
