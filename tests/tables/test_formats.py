"""Workbooks, Parquet and Arrow; uploads; and answers as CSV and Arrow."""

import csv
import io
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.service import ROOT, answer, codes, column, refusal
from tests.tables.saved import (
    DESIGN,
    ESTIMATES,
    FORMATS,
    FORMULA,
    ROWS,
    TABLE,
    as_arrow,
    as_parquet,
    as_xlsx,
    assert_is_the_fit,
    read_back,
    written,
)

ARROW = "application/vnd.apache.arrow.stream"


@pytest.mark.parametrize("is_upload", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_every_endpoint_takes_every_format(api, name, is_upload):
    def send(path, **options):
        if is_upload:
            return answer(api.post(path, files={"file": ("data", FORMATS[name])}, data=options))
        return answer(api.send_file(path, FORMATS[name], **options))

    fit = send("/fit", formula=FORMULA, include=["vcov", "anova"], level="0.9")
    assert_is_the_fit(fit)
    assert {"vcov", "anova"} <= fit.keys()
    fitted = DESIGN @ ESTIMATES
    assert send("/predict", model=fit["model"])["predictions"]["fit"] == pytest.approx(fitted)
    assert send("/simulate", model=fit["model"])["mean"] == pytest.approx(fitted)
    models = send("/compare", formulas=["y ~ x", FORMULA])["models"]
    assert models[1]["rss"] == pytest.approx(((TABLE.y - fitted) ** 2).sum())
    assert send("/columns")["columns"][1]["examples"] == ["Köln", "New York"]


def test_a_form_needs_one_file_and_an_end(api):
    assert "`file`" in refusal(api.post("/columns", files={"data": ("a.csv", b"x\n1\n")}))
    request = api.build_request("POST", "/columns", files={"file": ("a.csv", b"x\n1\n2\n")})
    headers = {"content-type": request.headers["content-type"]}
    for body in (request.read()[:-40], b"nothing of the kind"):
        assert "malformed" in refusal(api.post("/columns", content=body, headers=headers), 400)


def test_a_workbook_as_people_lay_it_out(api):
    rows = [["Trial 7"], [], *([None, *row] for row in ROWS)]
    rows.insert(5, [])
    rows += [[None, TABLE.x.sum(), "Total", TABLE.y.sum()], [], [None, "Checked by Ann"]]
    result = answer(api.send_file("/fit", as_xlsx(rows), formula="y ~ ."))
    assert_is_the_fit(result)
    assert [warning["message"] for warning in result["warnings"]] == [
        "Left out row 13, a row of totals or statistics."
    ]


def test_a_sheet_is_chosen_by_name(api):
    book = as_xlsx([["Read me"]], Data=ROWS)
    assert_is_the_fit(answer(api.send_file("/fit", book, formula=FORMULA, sheet="data")))
    assert "`sheet`" in refusal(api.send_file("/fit", book, formula=FORMULA))
    assert "'Data'" in refusal(api.send_file("/fit", book, formula=FORMULA, sheet="Other"))


@pytest.mark.parametrize("last", [2.5, "2.5", " 2.5", "$2.50"])
def test_a_workbook_keeps_every_digit(api, last):
    values = [0.123456789012345, 1e-12, -7e-30, 123456.789012345]
    book = as_xlsx([["x"], *([value] for value in values), [last]])
    assert read_back(api, book) == [*values, 2.5]


def test_a_workbook_has_dates_booleans_and_errors(api):
    rows = [["x", "ok", "z"], [date(1970, 1, 3), True, 1], [datetime(1970, 1, 4, 6), False, "#N/A"]]
    assert read_back(api, as_xlsx(rows)) == [2, 3.25]
    _, flags, errors = answer(api.send_file("/columns", as_xlsx(rows)))["columns"]
    assert (flags["examples"], errors["n_missing"]) == ([True, False], 1)


def test_a_late_word_in_a_workbook_is_placed_by_its_row(api):
    book = as_xlsx([[], [], ["x"], *([k] for k in range(1500)), ["oops"]])
    assert "row 1504: 'oops'" in refusal(api.send_file("/fit", book, formula="x ~ 1"))


@pytest.mark.parametrize("save", [as_parquet, as_arrow])
@pytest.mark.parametrize(
    ("array", "values"),
    [
        (pa.array([Decimal("0.123456789012345678901")]), [0.123456789012345678901]),
        (pa.array([0.1], pa.float32()), [float(np.float32(0.1))]),
        (pa.array(np.array([0.5], np.float16)), [0.5]),
        (pa.array([2**63 + 2**11], pa.uint64()), [2.0**63 + 2**11]),
        (pa.array([date(1969, 12, 30)]), [-2]),
        (pa.array([date(1970, 1, 3)], pa.date64()), [2]),
        (pa.array([6 * 3600], pa.timestamp("s", "Asia/Tokyo")), [0.25]),
        (pa.array([6 * 3600], pa.timestamp("s", "+05:30")), [0.25]),
        (pa.array([6 * 3600 * 10**9], pa.timestamp("ns")), [0.25]),
        (pa.array([timedelta(hours=36)]), [1.5]),
        (pa.array(["1,5", "2"]), [1.5, 2]),
    ],
)
def test_stored_types_are_honoured(api, save, array, values):
    assert read_back(api, save({"x": array})) == values


@pytest.mark.parametrize("save", [as_parquet, as_arrow])
def test_dictionaries_nulls_and_lists(api, save):
    content = save(
        {
            "code": pa.array(["1", "2", None]).dictionary_encode(),
            "x": [1.0, float("nan"), None],
            "none": pa.nulls(3),
            "list": [[1], [2], []],
            "^a.*$": [True, False, None],
            "__index_level_0__": [5, 6, 7],
        }
    )
    survey = answer(api.send_file("/columns", content))
    assert [(entry["name"], entry["kind"], entry["n_missing"]) for entry in survey["columns"]] == [
        ("code", "category", 1),
        ("x", "numeric", 2),
        ("none", "numeric", 3),
        ("list", "unreadable", 3),
        ("^a.*$", "category", 1),
    ]
    assert "'list'" in refusal(api.send_file("/fit", content, formula="x ~ list"))


def test_answers_as_csv_and_arrow_hold_the_numbers_of_json(api):
    data = TABLE.assign(twin=TABLE.x).to_dict("list")
    fields = {"formula": FORMULA + " + twin", "data": data}
    expected = api.call("/fit", **fields)
    as_csv = api.send_json("/fit", "text/csv", **fields)
    assert as_csv.headers["leastwise-warnings"] == ", ".join(codes(expected)) == "aliased"
    rows = list(csv.DictReader(io.StringIO(as_csv.text)))
    np.testing.assert_equal(
        [float(row["estimate"] or "nan") for row in rows],
        column(expected["coefficients"], "estimate"),
    )
    as_stream = api.send_json("/fit", ARROW, **fields).content
    assert pa.ipc.open_stream(as_stream).read_all().to_pylist() == expected["coefficients"]
    fields = {"model": expected["model"], "data": data | {"x": [None, *data["x"][1:]]}}
    predictions = pa.ipc.open_stream(api.send_json("/predict", ARROW, **fields).content).read_all()
    assert predictions.to_pydict() == api.call("/predict", **fields)["predictions"]


@pytest.mark.parametrize("accept", ["text/csv", ARROW])
def test_a_simulated_file_can_be_fitted(api, accept):
    model = api.fit(FORMULA, TABLE.to_dict("list"))["model"]
    fields = {"model": model, "data": TABLE[["x", "city"]].to_dict("list"), "seed": 1}
    file = api.send_json("/simulate", accept, **fields).content
    expected = api.call("/fit", **api.call("/simulate", **fields)["dataset"])["coefficients"]
    assert answer(api.send_file("/fit", file, formula=FORMULA))["coefficients"] == expected


def test_csv_keeps_a_formula_as_text(api):
    data = {"=name": ["=1+1", "@a", "-2", "+b"]}
    fields = {"formula": "y ~ `=name`", "data": data, "coefficients": [0] * 4, "sigma": 1}
    rows = csv.reader(io.StringIO(api.send_json("/simulate", "text/csv", **fields).text))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@a", "-2", "'+b"]


def test_plain_json_does_not_load_polars():
    script = """
import sys
from tests.service import Client, in_process
with in_process() as url, Client(url) as client:
    client.fit("y ~ g", {"y": [1, 2, 4], "g": ["a", "b", "a"]})
assert "polars" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_a_name_may_be_merged_over_two_rows_of_a_header(api):
    book = openpyxl.Workbook()
    for row in [["city", "Measures"], [None, "x", "y"], *TABLE[["city", "x", "y"]].values.tolist()]:
        book.active.append(row)
    book.active.merge_cells("A1:A2")
    book.active.merge_cells("B1:C1")
    assert_is_the_fit(answer(api.send_file("/fit", written(book.save), formula="y ~ x + city")))


def test_uuids_are_labels(api):
    ids = pa.array([bytes([k] * 16) for k in (1, 1, 2, 2)], pa.uuid())
    result = answer(api.send_file("/fit", as_parquet({"g": ids, "y": [1, 2, 5, 6]}), formula="y~g"))
    assert result["coefficients"][1]["term"] == "g[02020202-0202-0202-0202-020202020202]"
    assert result["coefficients"][1]["estimate"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (pa.array([0, 2**31 - 1, 5], pa.date32()), "row 2: the date is infinite"),
        (pa.array([0, 2**63 - 1, 5], pa.timestamp("us")), "row 2: the date is infinite"),
        (pd.period_range("2020-01", periods=3, freq="M"), "periods"),
    ],
)
def test_a_stored_count_is_not_taken_for_a_date_or_a_number(api, cells, words):
    frame = {"t": cells, "y": [1, 2, 4]}
    content = as_parquet(frame if isinstance(cells, pa.Array) else pd.DataFrame(frame))
    assert words in refusal(api.send_file("/fit", content, formula="y ~ t"))
    survey = answer(api.send_file("/columns", content))
    assert [entry["kind"] for entry in survey["columns"]] == ["unreadable", "numeric"]


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_integers_of_128_bits_are_labels_and_spoil_no_other_column(api, writer):
    ids = pl.Series([2**126 + k % 2 for k in range(8)], dtype=pl.Int128)
    frame = pl.from_pandas(TABLE).with_columns(id=ids, hash=ids.cast(pl.UInt128))
    content = written(getattr(frame.with_columns(both=pl.concat_list("id", "id")), writer))
    assert_is_the_fit(answer(api.send_file("/fit", content, formula=FORMULA)))
    by_id = answer(api.send_file("/fit", content, formula="y ~ factor(id)"))["coefficients"]
    assert by_id[1]["term"] == f"factor(id)[{2**126 + 1}]"


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_categories_keep_their_order_beside_integers_of_128_bits(api, writer):
    frame = pl.DataFrame(
        {
            "id": pl.Series(range(4), dtype=pl.Int128),
            "dose": pl.Series(["high", "low", "high", "low"], dtype=pl.Enum(["low", "high"])),
            "y": [5.0, 1.0, 7.0, 3.0],
        }
    )
    fit = answer(api.send_file("/fit", written(getattr(frame, writer)), formula="y ~ dose"))
    slope = fit["coefficients"][1]
    assert (slope["term"], slope["estimate"]) == ("dose[high]", pytest.approx(4))
