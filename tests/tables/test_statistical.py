"""The files of Stata, SPSS and SAS, and the workbooks that are not xlsx."""

from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import leastwise
from tests.batch.local_files import fitted
from tests.service import answer, codes, column, refusal
from tests.tables.saved import FORMULA, ROWS, TABLE, assert_is_the_fit, read_back, write_ods

ARMS = {1: "placebo", 2: "low", 3: "high"}
STUDY = pd.DataFrame(
    {"arm": [3, 1, 2, 3, 1, 2, 1], "x": [1, 2, 3, 5, 4, 1, 2], "y": [9, 1, 4, 7, 3, 6, 2.0]}
)


WRITERS = {
    "dta": lambda path: TABLE.to_stata(path, version=118, write_index=False),
    "old dta": lambda path: TABLE.to_stata(path, version=114, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "zsav": lambda path: pyreadstat.write_sav(TABLE, path, compress=True),
    "xpt": lambda path: pyreadstat.write_xport(TABLE, path),
    "ods": lambda path: write_ods(ROWS, path),
}


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_fits_by_every_road(api, tmp_path, form):
    path = tmp_path / "table"
    WRITERS[form](path)
    assert_is_the_fit(answer(api.send_file("/fit", path.read_bytes(), formula=FORMULA)))
    assert_is_the_fit(fitted(FORMULA, path))
    assert leastwise.Client().fit(FORMULA, path).summary.n == len(TABLE)
    refusal(api.send_file("/fit", path.read_bytes()[:300], formula=FORMULA), 400)


def test_a_merged_cell_fills_its_range_in_ods(api, tmp_path):
    write_ods([["y", "x"], [1, 1], [3, None], [4, 2], [9, 5], [7, None]], tmp_path / "table")
    fit = answer(api.send_file("/fit", (tmp_path / "table").read_bytes(), formula="y ~ x"))
    slope, intercept = np.polyfit([1, 1, 2, 5, 5], [1, 3, 4, 9, 7], 1)
    assert column(fit["coefficients"], "estimate") == pytest.approx([intercept, slope])


@pytest.fixture(params=[pyreadstat.write_dta, pyreadstat.write_sav])
def save(request, tmp_path):
    def content(table, **options):
        request.param(table, tmp_path / "table", **options)
        return (tmp_path / "table").read_bytes()

    return content


def estimates(api, content, formula, **options):
    result = answer(api.send_file("/fit", content, formula=formula, **options))
    return {row["term"]: row["estimate"] for row in result["coefficients"]}


def test_labelled_values_are_categories_in_the_order_of_their_codes(api, save):
    gap = pd.DataFrame({"arm": [np.nan], "x": [1], "y": [50.0]})
    content = save(pd.concat([STUDY, gap]), variable_value_labels={"arm": ARMS, "x": {1: "never"}})
    for formula in ("y ~ arm", "y ~ factor(arm)"):
        by_term = estimates(api, content, formula)
        assert [term.partition("[")[2] for term in by_term] == ["", "low]", "high]"]
        assert list(by_term.values()) == pytest.approx([2, 3, 6])
    assert list(estimates(api, content, 'y ~ I(arm == "high")').values()) == pytest.approx(
        [3.2, 4.8]
    )
    slopes = {"y ~ I(arm)": (STUDY.arm, STUDY.y), "arm ~ x": (STUDY.x, STUDY.arm)}
    for formula, (x, y) in slopes.items():
        assert list(estimates(api, content, formula).values()) == pytest.approx(
            np.polyfit(x, y, 1)[::-1]
        )


def test_a_labelled_code_can_be_listed_as_missing(api, save):
    table = STUDY.assign(arm=[3, 1, 2, 3, 1, 2, 9], x=[1, 2, 3, 1, 2, 3, 9])
    content = save(table, variable_value_labels={"arm": ARMS | {9: "refused"}, "x": ARMS})
    for name in ("arm", "x"):
        assert len(estimates(api, content, f"y ~ {name}", missing_values=9)) == 3
    assert len(estimates(api, content, "y ~ arm", missing_values="refused")) == 3


def test_declared_missing_values_are_missing(api, tmp_path):
    path = tmp_path / "table.sav"
    pyreadstat.write_sav(STUDY.assign(y=[9, 1, 4, 7, 3, 6, -9]), path, missing_ranges={"y": [-9]})
    result = answer(api.send_file("/fit", path.read_bytes(), formula="y ~ 1"))
    assert column(result["coefficients"], "estimate") == pytest.approx([5])
    assert codes(result) == ["rows_dropped"]


def test_dates_are_days(api, save):
    content = save(pd.DataFrame({"x": [date(1970, 1, 3), date(1971, 1, 1)]}))
    assert read_back(api, content) == [2, 365]
