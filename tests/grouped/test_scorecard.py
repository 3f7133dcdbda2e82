"""/means and /test on many fits, against each fit asked alone."""

import base64
import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

from tests.samples import study
from tests.service import codes, column

ROWS = pd.DataFrame(study(240))
ROWS["x"] += 3 * (ROWS["g"] == "b")
ROWS["spend"] = np.exp(ROWS["y"] / 4).where(np.arange(240) % 9 > 0)  # so its rows are its own
ROWS["cask"] = ROWS["h"] + (np.arange(240) % 7 // 3).astype(str)
ROWS["huge"] = ROWS["z"] * 1e307  # its total overflows
FIGURES = "estimate", "std_error", "df", "p_value", "conf_low", "conf_high"


def columns_of(rows):
    return rows.astype(object).where(rows.notna(), None).to_dict("list")


def table(rows, names=FIGURES):
    return np.array([column(rows, name) for name in names])


def fit_many(api, terms, responses=("y", "log(spend)"), rows=ROWS, **options):
    formula = f"cbind({', '.join(responses)}) ~ {terms}"
    return api.call("/fit-many", formula=formula, data=columns_of(rows), by="g", **options)


def each_fit(terms, responses=("y", "log(spend)")):
    for level, rows in ROWS.groupby("g"):
        for response in responses:
            yield level, response, {"formula": f"{response} ~ {terms}", "data": columns_of(rows)}


@pytest.mark.parametrize(
    ("terms", "options", "question"),
    [
        ("h * center(x)", {"covariance": "HC2"}, {"relative": True}),
        ("h * scale(log(z)) + x", {"weights": "w"}, {"scale": "original"}),
        ("h * center(x) + z", {"cluster": "site"}, {"at": {"x": 1}}),
        ("0 + h + h:scale(x) + I(center(x)^2)", {"frequencies": "count"}, {"slope": "x"}),
        ("h * center(x) + z", {}, {"average": "equal"}),
        ("h * log(z) + offset(x^2)", {"weights": "w"}, {}),
        ("h * log(z) + offset(x^2)", {"weights": "w"}, {"slope": "z"}),
        ("h * poly(z, 2) + x", {"frequencies": "count"}, {"average": "equal"}),
        ("h * log(huge)", {}, {}),
        ("h + cask + x", {}, {}),
        ("h / cask + x", {}, {"average": "equal"}),
        ("h * log(z) + (1 | site)", {"weights": "w"}, {"slope": "z"}),
        ("h * center(x) | site", {"covariance": "HC1"}, {}),
        ("h * scale(x) + (1 | site)", {}, {}),
    ],
)
def test_each_fit_answers_as_it_would_alone(api, terms, options, question):
    many, question = fit_many(api, terms, **options), {"of": "h", "adjust": "none"} | question
    found = api.call("/means", model=many["model"], **question)
    hypothesis = "x = 0.5" if terms.endswith("+ x") else "h[v] = 0.5"
    tests = api.call("/test", model=many["model"], hypotheses=hypothesis)
    assert tests["joint"] is None
    for number, (level, response, fit) in enumerate(each_fit(terms)):
        alone = api.call("/means", **fit, **options, **question)
        (test,) = api.call("/test", **fit, **options, hypotheses=hypothesis)["tests"]
        rows = [
            *found["means"][2 * number : 2 * number + 2],
            found["comparisons"][number],
            tests["tests"][number],
        ]
        assert all((row["key"], row["response"]) == ({"g": level}, response) for row in rows)
        assert_allclose(table(rows), table([*alone["means"], *alone["comparisons"], test]), 1e-5)
        lifts = "relative", "relative_low", "relative_high"
        assert_allclose(table(rows[2:3], lifts), table(alone["comparisons"], lifts))


def test_center_and_scale_learn_from_each_fits_own_rows(api):
    terms, responses = "h * center(x) + scale(log(z))", ("scale(y)", "log(spend)")
    many = fit_many(api, terms, responses)
    found = np.reshape(many["coefficients"]["estimate"], (6, -1))
    new = {"h": "v", "x": [0.5, 3], "z": 2}
    for estimates, (level, response, fit) in zip(found, each_fit(terms, responses), strict=True):
        alone = api.call("/fit", **fit)
        assert_allclose(estimates, column(alone["coefficients"], "estimate"), 1e-9)
        asked = {"data": new | {"g": level}, "response": response, "scale": "original"}
        predicted, wanted = (
            api.call("/predict", model=one["model"], **asked)["predictions"]["fit"]
            for one in (many, alone)
        )
        assert_allclose(predicted, wanted)


def test_readings_and_scores_use_their_own_groups_centres(api):
    terms, data = (
        "I(center(x)^3) + scale(x)",
        {"x": [1, 2, 3], "y": [0, 1, 2], "g": ["b", "b", None]},
    )
    many = fit_many(api, terms, ["scale(y)"])["model"]
    alone = api.fit(f"scale(y) ~ {terms}", columns_of(ROWS[ROWS["g"] == "b"]))["model"]
    found = api.call("/invert", model=many, y=[0.5], solve_for="x", at={"g": "b"})["solutions"]
    wanted = api.call("/invert", model=alone, y=[0.5], solve_for="x")["solutions"]
    assert_allclose(found["estimate"], wanted["estimate"])
    found = api.call("/predict", model=many, data=data)["score"]
    wanted = api.call("/predict", model=alone, data={"x": [1, 2], "y": [0, 1]})["score"]
    assert found == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("adjust", "method"), [("holm", "holm"), ("bonferroni", "bonferroni"), ("fdr", "fdr_bh")]
)
def test_all_the_fits_are_one_family(api, adjust, method):
    model = fit_many(api, "h + x")["model"]
    rows = api.call("/means", model=model, of="h", adjust=adjust)["comparisons"]
    tests = api.call("/test", model=model, hypotheses="h[v] = 0", adjust=adjust)["tests"]
    wanted = multipletests(column(rows, "p_value"), method=method)[1]
    assert_allclose(table(rows + tests, ["adjusted_p_value"]).reshape(2, 6), [wanted, wanted])
    estimate, error, df, _, _, high = table(rows)
    assert_allclose((high - estimate) / error, stats.t.isf(0.025 / 6, df))


def test_a_fit_with_no_answer_spoils_no_other(api):
    rows = ROWS.copy()
    rows.loc[rows["g"] == "a", "spend"] = None
    rows.loc[rows["g"] == "b", "h"] = "u"
    model = fit_many(api, "h * center(x)", rows=rows)["model"]
    found = api.call("/means", model=model, of="h", adjust="bonferroni")
    tests = api.call("/test", model=model, hypotheses="h[v] = 0", adjust="bonferroni")
    for answer, entries in ((found, found["comparisons"]), (tests, tests["tests"])):
        p_value, adjusted = table(entries, ("p_value", "adjusted_p_value"))
        assert np.isnan(column(entries, "estimate")).tolist() == [0, 1, 1, 1, 0, 0]
        assert_allclose(adjusted, np.minimum(3 * p_value, 1))
        assert set(codes(answer)) == {"not_estimable"}


def test_a_string_does_not_show_the_row_of_a_group_that_is_too_small_to_fit(api):
    rows = ROWS.copy()
    rows.loc[0, ["g", "x", "z"]] = "alone", 1.2345, 2.3456
    numbers = fit_many(api, "center(x) + log(z)", rows=rows)["model"].split(".")[2]
    numbers = np.frombuffer(base64.urlsafe_b64decode(numbers + "=="))
    assert np.isclose(numbers, rows["x"].max()).any()
    assert not np.isclose(numbers[:, None], [1.2345, 2.3456], 1e-9).any()


def test_the_other_forms_name_each_fit(api):
    model = fit_many(api, "h + x")["model"]
    text = api.send_json("/means", "text/csv", model=model, of="h").text
    last = list(csv.DictReader(io.StringIO(text)))[-1]
    assert [last[name] for name in ("key.g", "response", "at.h")] == ["c", "log(spend)", "v"]
    assert "c  log(spend)  v - u" in api.send_json("/means", "text/plain", model=model, of="h").text
    text = api.send_json("/test", "text/plain", model=model, hypotheses="x = 0").text
    assert "c  log(spend)  x = 0" in text
    assert "one fit" in api.refused("/means", accept="image/svg+xml", model=model, of="h")
    assert "many fits" in api.refused("/posterior", model=model)
