"""`reference`, `unknown_levels` and `within_sd`, each against the longer way to the same answer."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.batch.local_files import assert_same, fitted
from tests.samples import study
from tests.service import answer, codes, column, refusal

DATA = study() | {"dose": [0.5, 10, 2] * 20}
CSV = pd.DataFrame(DATA).to_csv(index=False)


@pytest.mark.parametrize(
    ("formula", "reference", "levels"),
    [
        ("y ~ x * g", {"g": "c"}, {"g": ["c", "a", "b"]}),
        ("y ~ dose + h", {"dose": 10.0, "h": "v"}, {"dose": [10, 0.5, 2], "h": ["v", "u"]}),
        ("y ~ factor(dose)", {"dose": "2"}, {"dose": [2, 0.5, 10]}),
        ("y ~ I(x > 0)", {"I(x > 0)": True}, {"I(x > 0)": [True, False]}),
        ("y ~ x | g", {"g": "b"}, {"g": ["b", "a", "c"]}),
    ],
)
def test_the_reference_comes_first_and_the_others_keep_their_order(api, formula, reference, levels):
    expected = api.fit(formula, DATA, levels=levels)
    assert api.fit(formula, DATA, reference=reference) == expected
    in_query = answer(api.send_file("/fit", CSV, formula=formula, reference=json.dumps(reference)))
    assert_same(in_query, expected)


def test_a_reference_goes_wherever_levels_do(api, tmp_path):
    options = {"reference": {"g": "a"}, "levels": {"g": ["c", "b", "a"]}}
    names = ["(Intercept)", "g[c]", "g[b]"]
    assert [row["term"] for row in api.fit("y ~ g", DATA, **options)["coefficients"]] == names
    (tmp_path / "rows.csv").write_text(CSV)
    flags = [f"--{name}={json.dumps(value)}" for name, value in options.items()]
    local = fitted("y ~ g", tmp_path / "rows.csv", *flags)
    assert [row["term"] for row in local["coefficients"]] == names
    many = {"formula": "y ~ g", "data": DATA, "by": ["h"]}
    assert api.call("/fit-many", **many, reference={"g": "b", "h": "v"}) == api.call(
        "/fit-many", **many, levels={"g": ["b", "a", "c"], "h": ["v", "u"]}
    )
    compared = api.call(
        "/compare", formulas=["y ~ 1", "y ~ dose"], data=DATA, reference={"dose": 2}
    )
    assert compared["models"][1]["df"] == 2
    truth = {"formula": "y ~ g", "coefficients": [0, 1, 2], "sigma": 0, "n": 3}
    drawn = api.call(
        "/simulate", **truth, data={"g": {"levels": list("cba")}}, reference={"g": "a"}
    )
    assert dict(zip(drawn["dataset"]["data"]["g"], drawn["dataset"]["data"]["y"], strict=True)) == {
        "a": 0,
        "c": 1,
        "b": 2,
    }


@pytest.mark.parametrize(
    ("formula", "reference", "words"),
    [
        ("y ~ g", {"g": "d"}, "not one of the levels"),
        ("y ~ g", {"arm": "a"}, "arm"),
        ("y ~ log(dose)", {"dose": 2}, "uses it as a number"),
    ],
)
def test_a_wrong_reference_is_refused(api, formula, reference, words):
    assert words in api.refused("/fit", formula=formula, data=DATA, reference=reference)


@pytest.mark.parametrize(
    ("path", "formula", "options"),
    [
        ("/fit", "y ~ x + g + factor(dose)", {}),
        ("/fit", "y ~ x + g + factor(dose) + (1 | site)", {}),
        ("/fit-many", "y ~ x + g + factor(dose)", {"by": ["h"]}),
    ],
)
def test_an_unknown_level_can_give_nulls_and_spoil_no_other_row(api, path, formula, options):
    model = api.call(path, formula=formula, data=DATA, **options)["model"]
    new = pd.DataFrame({"x": 1, "g": list("adbc"), "dose": [2, 2, 10, 3], "h": "u", "y": 0})
    assert "'d'" in api.refused("/predict", model=model, data=new.to_dict("list"))
    known = api.call("/predict", model=model, data=new[::2].to_dict("list"))
    result = api.call("/predict", model=model, data=new.to_dict("list"), unknown_levels="null")
    for name, values in result["predictions"].items():
        assert values[::2] == pytest.approx(known["predictions"][name])
        assert values[1::2] == [None, None]
    assert result["score"] == pytest.approx(known["score"])
    assert set(codes(result)) == {"unknown_level", *codes(known)}
    none_known = api.call(
        "/predict", model=model, data=new[1::2].to_dict("list"), unknown_levels="null"
    )
    assert none_known["predictions"]["fit"] == [None, None]


def observations_and_cells():
    """Some cells have a single observation, and so no sd. One has no value of `x`."""
    design = pd.DataFrame(study(70)).drop(columns="count")
    design.loc[3, "x"] = np.nan
    random = np.random.default_rng(1)
    rows = design.loc[design.index.repeat(random.integers(1, 7, 70))]
    rows = rows.assign(y=rows.y + rows.site % 4 + random.normal(size=len(rows)) * rows.z)
    by_cell = rows.y.groupby(level=0)
    return rows, design.assign(y=by_cell.mean(), s=by_cell.std(), n=by_cell.size())


ROWS, CELLS = observations_and_cells()
AS_CELLS = {"frequencies": "n", "within_sd": "s"}


def both_ways(api, path, **options):
    cells = api.call(path, data=CELLS.to_dict("list"), **AS_CELLS, **options)
    return cells, api.call(path, data=ROWS.to_dict("list"), **options)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *[("y ~ scale(x) * g", {"covariance": kind}) for kind in ("classical", "HC1", "HC3")],
        ("y ~ 0 + poly(x, 2) + offset(z)", {"cluster": "site"}),
        ("y ~ x", {"cluster": "site + g", "covariance": "CR1"}),
        ("y ~ x | site + g", {}),
        ("y ~ x | site + g", {"covariance": "HC2"}),
        ("y ~ x | site", {"cluster": "site", "covariance": "CR1"}),
        ("y ~ x + (1 | site) + (1 | g)", {}),
    ],
)
def test_cells_give_the_fit_of_their_observations(api, formula, options, weights):
    options = options | {"formula": formula, "weights": weights, "include": ["anova"]}
    cells, rows = both_ways(api, "/fit", **options)
    assert cells["summary"].pop("residual_quantiles") is None
    del rows["summary"]["residual_quantiles"]
    for name in ("coefficients", "summary", "anova"):
        assert_same(cells[name], rows[name])


@pytest.mark.parametrize(
    ("path", "options", "name"),
    [
        ("/fit-many", {"formula": "y ~ x", "by": ["g"], "covariance": "HC2"}, "coefficients"),
        ("/compare", {"formulas": ["y ~ x", "y ~ x | g"]}, "models"),
        ("/compare", {"formulas": ["y ~ x", "y ~ x + g"], "cluster": "site"}, "models"),
        ("/means", {"formula": "y ~ x * g", "of": "g"}, "means"),
        ("/posterior", {"formula": "y ~ x + g"}, "coefficients"),
    ],
)
def test_cells_answer_the_other_questions(api, path, options, name):
    cells, rows = both_ways(api, path, **options)
    assert_same(cells[name], rows[name])


def test_cells_merge_and_come_as_files_or_a_matrix(api, tmp_path):
    expected = api.fit("y ~ x", ROWS.to_dict("list"))["coefficients"]
    first = api.fit("y ~ x", CELLS[:30].to_dict("list"), **AS_CELLS)["model"]
    second = api.fit(data=CELLS[30:].to_dict("list"), like=first, **AS_CELLS)["model"]
    CELLS.to_csv(tmp_path / "cells.csv", index=False)
    lists = CELLS.to_dict("list")
    for result in (
        api.call("/merge", models=[first, second]),
        answer(api.send_file("/fit", CELLS.to_csv(index=False), formula="y ~ x", **AS_CELLS)),
        fitted("y ~ x", tmp_path / "cells.csv", "--frequencies=n", "--within-sd=s"),
        api.fit(X=lists["x"], y=lists["y"], frequencies=lists["n"], within_sd=lists["s"]),
    ):
        for name in ("estimate", "std_error"):
            assert column(result["coefficients"], name) == pytest.approx(column(expected, name))


def test_what_needs_single_rows_is_null_or_refused(api):
    fields = {"formula": "y ~ x", "data": CELLS.to_dict("list"), **AS_CELLS}
    result = api.call("/fit", **fields, include=["rows", "diagnostics"])
    assert (result["rows"], result["diagnostics"]["jarque_bera"]) == (None, None)
    assert "needs_rows" in codes(result)
    assert "within_sd" in refusal(api.send_json("/fit", "image/svg+xml", **fields))
    for change, words in [
        ({"formula": "log(y + 99) ~ x"}, "bare column"),
        ({"weights": "1/y^2"}, "no other use"),
        ({"frequencies": None}, "needs `frequencies`"),
        ({"within_sd": "x"}, "zero or more"),
        ({"covariance": "HAC", "lags": 1}, "HAC"),
    ]:
        assert words in api.refused("/fit", **fields | change)


def test_a_cell_of_several_observations_needs_its_sd(api):
    cells = CELLS.dropna()
    lacking = cells.assign(s=[np.nan, *cells.s[1:]]).to_dict("list")
    assert api.fit("y ~ x", lacking, **AS_CELLS)["summary"]["n_dropped"] == cells.n.iloc[0]
