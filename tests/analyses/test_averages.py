"""Means as averages over the fitted rows, against predictions that are averaged one by one."""

from itertools import product

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests.samples import study
from tests.service import codes, column

ROWS = pd.DataFrame(study(120)).iloc[:107]  # so that the levels are uneven
ROWS["x"] += (ROWS["g"] == "b") + 2 * (ROWS["h"] == "v")  # so that segments differ
ROWS["k"] = np.where(np.arange(107) % 7 < 3, "p", "q")
KNOTS = np.quantile(ROWS["z"], [0, 1 / 3, 2 / 3, 1])
IN_PATSY = {
    "log(": "np.log(",
    "poly(z, 2)": "(z + I(z**2))",
    "ns(z, 3)": "cr(z, knots=KNOTS[1:3], lower_bound=KNOTS[0], upper_bound=KNOTS[3])",
    "^": "**",
    "| site": "+ C(site)",
}
"""How patsy writes columns with the same span."""


def by_hand(formula, rows, cells, question, weights=None, covariance="nonrobust"):
    """The estimates and the covariance of the cells' means."""
    for ours, theirs in IN_PATSY.items():
        formula = formula.replace(ours, theirs)
    y, design = patsy.dmatrices(formula, rows)
    weights = np.ones(len(rows)) if weights is None else rows[weights].to_numpy()
    fit = sm.WLS(y, design, weights).fit(cov_type=covariance)
    slope, contrasts = question.get("slope"), []
    for cell in cells:
        values = {} if slope is None else {slope: np.average(rows[slope], weights=weights)}
        values |= question.get("at", {}) | cell
        is_selected = np.ones(len(rows), bool)
        for name in question.get("by", []):
            if isinstance(cell[name], str):
                is_selected &= rows[name] == cell[name]

        def average(values, is_selected=is_selected):
            (block,) = patsy.build_design_matrices([design.design_info], rows.assign(**values))
            shares = weights * is_selected
            return shares @ block / (shares.sum() or np.nan)

        if slope is None:
            contrasts.append(average(values))
        else:
            below, above = (average(values | {slope: values[slope] + h}) for h in (-1e-4, 1e-4))
            contrasts.append((above - below) / 2e-4)
    contrasts = np.array(contrasts)
    return contrasts @ fit.params, contrasts @ fit.cov_params() @ contrasts.T


def check(answers, formula, rows, question, **fit):
    cells = [mean["at"] for mean in answers[0]["means"]]
    estimates, covariance = by_hand(formula, rows, cells, question, **fit)
    means, comparisons = np.eye(len(cells)), answers[0]["comparisons"]
    later = [cells.index(row["at"]) for row in comparisons]
    earlier = [cells.index(row["versus"]) for row in comparisons]
    wanted = {"comparisons": means[later] - means[earlier]}
    if "|" not in formula:
        wanted["means"] = means
    for found, (name, contrasts) in product(answers, wanted.items()):
        variances = np.diag(contrasts @ covariance @ contrasts.T)
        assert_allclose(column(found[name], "estimate"), contrasts @ estimates, 1e-6, 1e-8)
        assert_allclose(column(found[name], "std_error") ** 2, variances, 1e-6, 1e-12)


ARMS, SEGMENTS = {"of": ["g"]}, {"of": ["g"], "by": ["h"]}
TWO_SEGMENTS = {"of": ["g"], "by": ["h", "k"]}
DOSES = {"of": ["z"], "at": {"z": [2, 4]}}
FROM_SUMS = [
    ("y ~ g * h * center(x)", SEGMENTS),
    ("y ~ g * center(log(z))", ARMS),
    ("y ~ g + h + x + log(z)", SEGMENTS),
    ("y ~ g + h * x + k", ARMS),
    ("y ~ 0 + g + h + h:x", SEGMENTS),
    ("y ~ g / x + h", SEGMENTS),
    ("y ~ g * poly(z, 2) + h * x", SEGMENTS),
    ("y ~ g * ns(z, 3) + h", SEGMENTS),
    ("y ~ g + h * k + x", TWO_SEGMENTS),
    ("y ~ g * x + h * x + k", TWO_SEGMENTS),
    ("y ~ g * h + I(x > 1) + I(x * z)", {"by": ["g"], "of": ["h"]}),
    ("y ~ g:x + g:z", ARMS),
    ("y ~ log(z) * x * h", DOSES | {"by": ["h"]}),
    ("y ~ z + z:x", DOSES),
    ("y ~ g * z + I(z^2) + x", {"of": ["g"], "by": ["z"], "at": {"z": [2, 4]}}),
    ("y ~ g * h + x", {"of": ["g"], "by": ["h"], "at": {"h": ["v"], "x": 1}}),
    ("y ~ g * log(z) * x + h", SEGMENTS | {"slope": "z"}),
    ("y ~ g * ns(z, 3)", ARMS | {"slope": "z"}),
    ("y ~ g * h * x | site", SEGMENTS),
    ("y ~ g * x + h | site", SEGMENTS),
]
FROM_ROWS_ONLY = [
    ("y ~ g + h + k + x", TWO_SEGMENTS),
    ("y ~ log(z + x^2) + h", DOSES | {"by": ["h"]}),
    ("y ~ g + I(x * z^2)", ARMS | {"slope": "z"}),
    ('y ~ h + I((g == "b") * x) + g', ARMS),
]


def ask(api, formula, rows, question, *, from_rows, **fit):
    data = rows.to_dict("list")
    if from_rows:
        return api.call("/means", formula=formula, data=data, **fit, **question)
    return api.call("/means", model=api.fit(formula, data, **fit)["model"], **question)


@pytest.mark.filterwarnings("ignore:.*rank.deficient")
@pytest.mark.parametrize(("formula", "question"), FROM_SUMS + FROM_ROWS_ONLY)
def test_a_mean_is_the_average_prediction_in_its_segment(api, formula, question):
    routes = [True, False] if (formula, question) in FROM_SUMS else [True]
    fit = {"weights": "w", "covariance": "HC0"}
    answers = [ask(api, formula, ROWS, question, from_rows=route, **fit) for route in routes]
    check(answers, formula, ROWS, question, **fit)


@pytest.mark.parametrize(("formula", "question"), FROM_ROWS_ONLY)
def test_what_the_sums_lack_needs_the_rows(api, formula, question):
    model = api.fit(formula, ROWS.to_dict("list"))["model"]
    assert "Send the rows" in api.refused("/means", model=model, **question)


@pytest.mark.parametrize("from_rows", [False, True])
def test_frequencies_count_as_repeated_rows(api, from_rows):
    formula, repeated = "y ~ g * log(z) + h * x", ROWS.loc[ROWS.index.repeat(ROWS["count"])]
    for question in (SEGMENTS, SEGMENTS | {"slope": "z"}):
        found = ask(api, formula, ROWS, question, from_rows=from_rows, frequencies="count")
        check([found], formula, repeated, question)


@pytest.mark.parametrize(("weights", "from_rows"), list(product([None, "w"], [False, True])))
@pytest.mark.parametrize(
    "terms", ["g * h * log(z)", "ns(z, 4) + poly(x, 3):g", "g + x:z + offset(log(z) * x)"]
)
def test_the_mean_with_nothing_set_is_that_of_the_response(api, terms, weights, from_rows):
    (found,) = ask(api, f"y ~ {terms}", ROWS, {}, from_rows=from_rows, weights=weights)["means"]
    wanted = np.average(ROWS["y"], weights=None if weights is None else ROWS[weights])
    assert found["estimate"] == pytest.approx(wanted, rel=1e-11)


def test_merged_shards_keep_the_weighted_means(api):
    formula, question = "y ~ g * log(z) + offset(x^2)", {"of": ["g"], "at": {"x": 1}, "slope": "z"}
    shards = [
        api.fit(formula, rows.to_dict("list"), weights="w")["model"]
        for rows in (ROWS[:30], ROWS[30:])
    ]
    model = api.call("/merge", models=shards)["model"]
    held = api.call("/means", model=model, **question)["held"]
    assert held["z"] == pytest.approx(np.average(ROWS["z"], weights=ROWS["w"]))
    (mean,) = api.call("/means", model=model)["means"]
    assert mean["estimate"] == pytest.approx(np.average(ROWS["y"], weights=ROWS["w"]))


@pytest.mark.parametrize("from_rows", [False, True])
@pytest.mark.parametrize("empty", list(product("uv", "pq")))
@pytest.mark.parametrize("terms", ["g + h * k + x", "g * h * k"])
def test_a_segment_without_rows_is_null(api, terms, empty, from_rows):
    rows = ROWS[(ROWS["h"] != empty[0]) | (ROWS["k"] != empty[1])]
    found = ask(api, f"y ~ {terms}", rows, {"by": ["h", "k"]}, from_rows=from_rows)
    wanted = rows.groupby(["h", "k"])["y"].mean().reindex(product("uv", "pq"))
    assert_allclose(column(found["means"], "estimate"), wanted)
    assert "not_estimable" in codes(found)


@pytest.mark.parametrize("empty", list(product("abc", "pq")))
def test_an_empty_cell_within_the_segments_does_no_harm(api, empty):
    rows = ROWS[(ROWS["g"] != empty[0]) | (ROWS["k"] != empty[1])]
    found = ask(api, "y ~ (g + h + k)^2 + x", rows, {"by": ["h"]}, from_rows=False)
    assert_allclose(column(found["means"], "estimate"), rows.groupby("h")["y"].mean())


@pytest.mark.parametrize("from_rows", [False, True])
def test_a_mixed_model_averages_its_fixed_part(api, from_rows):
    formula = "y ~ h * x + g + log(z) + (1 + z | site)"
    b = column(api.fit(formula, ROWS.to_dict("list"))["coefficients"], "estimate")
    found = ask(api, formula, ROWS, {"of": ["h"], "by": ["g"]}, from_rows=from_rows)
    wanted = []
    for (g, rows), v in product(ROWS.groupby("g"), [0, 1]):
        x = rows["x"].mean()
        wanted.append(b @ [1, v, x, g == "b", g == "c", np.log(rows["z"]).mean(), v * x])
    assert_allclose(column(found["means"], "estimate"), wanted)


def test_a_segments_interval_covers_its_own_average_effect(api):
    """The effect grows with a covariate on which the segments differ. The bound is 3 errors."""
    random, n_trials = np.random.default_rng(1), 400
    is_treated, is_paying = np.arange(120) % 2, np.arange(120) >= 90
    pre = random.normal(5 * is_paying, 1)
    y = random.normal(pre + is_treated * (1 + pre / 2), 1, (n_trials, 120))
    data = {f"y{trial}": values for trial, values in enumerate(y)}
    formula = f"cbind({', '.join(data)}) ~ arm * segment * center(pre)"
    data |= {"pre": pre, "arm": is_treated == 1, "segment": np.where(is_paying, "paying", "free")}
    model = api.call("/fit-many", formula=formula, data=data)["model"]
    rows = api.call("/means", model=model, of="arm", by="segment", adjust="none")["comparisons"]
    truth = np.tile([1 + pre[~is_paying].mean() / 2, 1 + pre[is_paying].mean() / 2], n_trials)
    covers = (column(rows, "conf_low") < truth) & (truth < column(rows, "conf_high"))
    assert_allclose(covers.reshape(-1, 2).mean(axis=0), 0.95, atol=0.033)
