"""Cells that can be read in two ways: each is read rightly, or refused with what settles it."""

import io
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.service import answer, codes, column, refusal
from tests.tables.saved import (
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
from tests.tables.test_hostile_files import with_rows

Y = [2.1, 3.9, 6.2, 7.8, 10.3, 11.9]


def text(cells, separator="\t"):
    lines = [f"{cell}{separator}{k % 5 + k // 2}" for k, cell in enumerate(cells)]
    return "\n".join([f"x{separator}y", *lines])


def terms(result):
    return [row["term"] for row in result["coefficients"][1:]]


def fit(api, content, formula="y ~ x", **options):
    return answer(api.send_file("/fit", content, formula=formula, **options))


@pytest.mark.parametrize("before", [0, 1500])
@pytest.mark.parametrize(
    ("cells", "separator", "words"),
    [
        (["850", "1.020"], ";", "`decimal`"),
        (["850 €", "1.020 €"], ",", "`decimal`"),
        (["R$ 850", "R$ 1.020"], "\t", "`decimal`"),
        (["10001", "02134"], ",", "factor(x) for categories, or I(x)"),
        (["5", "<1"], ",", "'<1'"),
        (["3.2 (p)", "5"], ",", "'3.2 (p)'"),
        (["≥ 90", "5"], ",", "'≥ 90'"),
        (["03/14/72", "03/14/55"], ",", "four digits"),
        (["14-Mar-99", "14-Mar-50", "14-Mar-67"], ",", "four digits"),
        (["₹5", "7 kr"], ",", "another currency"),
    ],
)
def test_a_doubt_is_found_wherever_it_stands(api, cells, separator, words, before):
    content = text([cells[0]] * before + cells * 2, separator)
    assert words in refusal(api.send_file("/fit", content, formula="y ~ x"))


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["850", "1.020"], ",", [850, 1.02]),
        (["0.850", "1.020"], ";", [0.85, 1.02]),
        (["$1.020", "$2"], ",", [1.02, 2]),
        (["1.020 €", "3,50 €"], ";", [1020, 3.5]),
        (["Rs. 1,200.50", "Rs. 3"], ";", [1200.5, 3]),
        (["1.200,50 kr.", "3 kr."], ";", [1200.5, 3]),
        (["007", "12"], ",", [7, 12]),
        (["12/31/99", "01/01/00"], ",", [10956, 10957]),
        (["1970-02", "1971M01", "Mar 1970"], ",", [31, 365, 59]),
        (["1", "..", ":", ": c", ".z", "#WERT!", "#¡DIV/0!", "Err:502"], ",", [1] + [None] * 7),
    ],
)
def test_what_is_not_in_doubt_is_read(api, cells, separator, values):
    assert read_back(api, text(cells, separator)) == pytest.approx(values)


@pytest.mark.parametrize(
    "labels",
    [["2023-01", "2023-02"], ["1a", "2b"], ["0", "1-5", "6-10"], ["<18", "65+"], ["..", "a", "b"]],
)
def test_labels_that_hold_digits_stay_categories(api, labels):
    assert terms(fit(api, text(labels * 3))) == [f"x[{label}]" for label in sorted(labels)[1:]]


@pytest.mark.parametrize("twins", [("1.1", "1.10"), ("01", "001"), ("1,1", "1,10"), ("Öl", "ÖL")])
def test_two_spellings_are_a_doubt_in_text_and_distinct_when_typed(api, twins):
    cells, listed = [*twins, "7"] * 2, f'{{"x": ["{twins[0]}", "{twins[1]}", "7"]}}'
    for options in ({"formula": "y ~ factor(x)"}, {"formula": "y ~ 1", "cluster": "x"}):
        assert "`levels`" in refusal(api.send_file("/fit", text(cells), **options))
    assert len(terms(fit(api, text(cells), "y ~ factor(x)", levels=listed))) == 2
    assert len(terms(fit(api, as_parquet({"x": cells, "y": Y}), "y ~ factor(x)"))) == 2
    assert len(terms(api.fit("y ~ factor(x)", {"x": cells, "y": Y}))) == 2


def test_levels_join_or_part_clusters(api):
    content = text(["Acme", "acme", "Birch", "Cole"] * 2)
    for listed, count in (('["Acme"]', 3), ('["Acme", "acme"]', 4)):
        options = {"cluster": "x", "covariance": "CR1", "levels": f'{{"x": {listed}}}'}
        assert fit(api, content, "y ~ 1", **options)["coefficients"][0]["df"] == count - 1


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["1", "1.0", "2.00", "2", "10", ".."], ["2", "10"]),
        (["02134", "10001", "00501"], ["02134", "10001"]),
        (["0,50", "1,0", "2,5"], ["1", "2.5"]),
        ([10**20, 10**20 + 1], [10**20 + 1]),
        ([2**60, 2**60 + 1], [2**60 + 1]),
    ],
)
def test_numbers_as_labels(api, cells, levels):
    found = terms(fit(api, text(cells * 2), "y ~ factor(x)"))
    assert found == [f"factor(x)[{level}]" for level in levels]


@pytest.mark.parametrize("save", [as_parquet, as_arrow, None])
def test_digits_in_typed_text_need_factor_or_i(api, save):
    def send(formula, x):
        if save is None:
            return api.send_json("/fit", formula=formula, data={"x": x, "y": Y})
        return api.send_file("/fit", save({"x": x, "y": Y}), formula=formula)

    digits = list("112233")
    assert "factor(x)" in refusal(send("y ~ .", digits))
    assert terms(answer(send("y ~ I(x)", digits))) == ["I(x)"]
    assert terms(answer(send("x ~ y", digits))) == ["y"]
    assert terms(answer(send("y ~ x", [f"{cell}.5" for cell in digits]))) == ["x"]


def test_missing_values_apply_to_every_form(api):
    x, g = [1, -99.9, 3, 4, 5, 7], ["a", "b", "?!", "b", "a", "b"]
    expected = api.fit("y ~ x + g", {"x": [1, 4, 5, 7], "g": list("abab"), "y": Y[:1] + Y[3:]})
    data, marks = pd.DataFrame({"x": x, "g": g, "y": Y}), [-99.9, "?!"]
    files = [
        data.to_csv(sep=";", decimal=",", float_format="%.2f"),
        as_parquet(data.astype({"x": "float32", "g": "category"})),
        as_xlsx([list(data), *data.to_numpy().tolist()]),
    ]
    results = [fit(api, file, "y ~ x + g", missing_values=marks) for file in files]
    for result in [*results, api.fit("y ~ x + g", data.to_dict("list"), missing_values=marks)]:
        estimates = column(result["coefficients"], "estimate")
        assert estimates == pytest.approx(column(expected["coefficients"], "estimate"))
    assert api.fit(X=x, y=Y, missing_values=marks)["summary"]["n_dropped"] == 1


@pytest.mark.parametrize(
    ("x", "is_suspect"),
    [
        ([18, 40, 90, 33, 61, 999], True),
        ([2e4, 9e4, 5e4, 3e4, -99, None], True),
        ([1, 2, 3, 4, -999, -9999], True),
        ([1, 2, 3, 4, 5, 99], True),
        ([199, 499, 799, 599, 899, 999], False),
        ([-60, -20, 0, 35, 80, -99], False),
        ([1, 2, 3, 4, 5, 1000], False),
    ],
)
def test_a_usual_code_far_from_the_rest_gets_a_warning(api, x, is_suspect):
    assert ("possible_missing_code" in codes(api.fit("y ~ x", {"x": x, "y": Y}))) == is_suspect


SCALE = [1, 2, 3, 4, 5] * 60


@pytest.mark.parametrize(
    ("rest", "marks"),
    [
        (SCALE, [99]),
        (SCALE, [-98, -99]),
        (SCALE, [-9, 97, 98, 99]),
        ([*SCALE, 9], [999.9]),
        (SCALE, [66, 77, 88]),
        ([50, 53, 57, 58, 62], [-1, -2, -3, -3]),
        ([2.5, 2.25, 2.75], [-999.25]),
        ([0.47, 0.37, 0.88, 0.12, 0.6], [-9.99]),
        (sorted(SCALE * 4), [-9]),
        ([0, 1] * 5, [99]),
        ([18, 40, 98, 33, 61, 99], [-9999]),
        ([-1.3, 24.9, 14, 19.2, 38.8, None], [-200, -200]),
    ],
)
def test_a_likely_code_in_a_file_is_a_doubt(api, rest, marks):
    table = pd.DataFrame({"y": [*rest, *marks]}, dtype=float)
    for content in (table.to_csv(), as_parquet(table.astype("float32"))):
        response = api.send_file("/fit", content, formula="y ~ 1")
        assert all(str(mark) in refusal(response) for mark in marks)
        assert response.json()["errors"][0]["pointer"] == "/missing_values"
        for listed, values in ((marks, table.y[: len(rest)]), ("[]", table.y)):
            result = answer(api.send_file("/fit", content, formula="y ~ 1", missing_values=listed))
            assert result["coefficients"][0]["estimate"] == pytest.approx(values.mean())
            assert "possible_missing_code" not in codes(result)
        assert codes(answer(api.send_file("/columns", content))) == ["possible_missing_code"]


@pytest.mark.parametrize(
    "values",
    [[-1, 1] * 3, [-1, 0, 1] * 3, [92, 95, 99], [0, 1, 10, 100, 1000], [1, 2, 3, 4, 5, -200]],
)
def test_levels_and_outliers_are_no_codes(api, values):
    result = answer(api.send_file("/fit", pd.DataFrame({"y": values}).to_csv(), formula="y ~ 1"))
    assert (result["summary"]["n"], codes(result)) == (len(values), [])


def test_a_single_level_is_blamed_on_the_columns_that_lost_the_others(api):
    content = "g,x,z,y\na,1,2,3\na,2,3,5\nb,,1,2\nc,,2,2\nc,1,,1\n"
    detail = refusal(api.send_file("/fit", content, formula="y ~ g + x + z"))
    assert detail.startswith("Dropped 3 rows with a missing value in 'x', 'z'")


def test_a_level_for_every_row_is_named_as_the_cause_of_no_residual_df(api):
    (warning,) = fit(api, "term,y\nfall,1\nspring,3\nsummer,4\n", "y ~ term")["warnings"]
    assert warning["code"] == "no_residual_df"
    assert "'term' is a category with a level for every row" in warning["message"]


def test_a_stray_full_stop_is_a_second_spelling(api):
    content = "arm,y\ncontrol,1\ncontrol.,3\ndrug,6\ndrug,8\n"
    assert "'control.'" in refusal(api.send_file("/fit", content, formula="y ~ arm"))
    result = fit(api, content, "y ~ arm", spellings='{"arm": ["control"]}')
    assert column(result["coefficients"], "estimate") == pytest.approx([2, 5])


@pytest.mark.parametrize("form", ["{0}Q{1}", "{0}-Q{1}", "{0} q{1}", "Q{1} {0}"])
def test_a_quarter_is_its_first_day_inside_a_function(api, form):
    content = "x,y\n" + "".join(f"{form.format(1970, k)},{k}\n" for k in (1, 2, 3, 4))
    assert read_back(api, content) == [0, 90, 181, 273]
    assert answer(api.send_file("/columns", content))["columns"][0]["kind"] == "category"


@pytest.mark.parametrize("rows", [" 1   2.5\n10  12.5\n", "1  2.5\n10 12.5\n", "1 2.5\n10  12.5"])
def test_aligned_columns_may_have_a_header_with_single_spaces(api, rows):
    assert read_back(api, f"x y\n{rows}", "y") == [2.5, 12.5]


def test_an_encoding_is_declared_in_any_of_three_places(api):
    content = "город,y\nОмск,1\nТула,2\nОмск,3\n".encode("cp1251")  # noqa: RUF001
    declared, options = "text/csv; charset=windows-1251", {"formula": "y ~ город"}
    for response in (
        api.send_file("/fit", content, encoding="cp1251", **options),
        api.post("/fit", content=content, params=options, headers={"content-type": declared}),
        api.post("/fit", files={"file": ("a.csv", content, declared)}, data=options),
    ):
        assert terms(answer(response)) == ["город[Тула]"]
    assert "`encoding`" in refusal(api.send_file("/fit", content, **options))
    assert "`encoding`" in refusal(api.send_file("/fit", content, encoding="utf8", **options), 400)
    for name in ("klingon", "zlib", "punycode"):
        assert "`encoding`" in refusal(api.send_file("/fit", content, encoding=name, **options))


def test_an_empty_cell_between_aligned_columns_is_refused(api):
    content = "  x    z    y\n" + "  1  2.5  3.5\n" * 30 + "  2       4.5\n" + "  3  1.5  0.5\n" * 3
    assert "line 32" in refusal(api.send_file("/fit", content, formula="y ~ z"))


def test_a_workbook_is_read_as_it_is_seen(api):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("Shown")
    for row in (["Title"], ["x", "t"], [1.234, time(6)], [None, timedelta(hours=36)], ["NA", 2]):
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("A3:A4")
    sheet["B5"].number_format = "h:mm"
    book.active = 1
    content = written(book.save)
    assert read_back(api, content) == [1.234, 1.234, None]
    assert read_back(api, content, "t") == [0.25, 1.5, 2]
    survey = answer(api.send_file("/columns", content))
    assert (survey["sheet"], survey["sheets"]) == ("Shown", ["Sheet", "Shown"])


def test_a_newer_error_value_is_missing(api):
    cells = b'<row r="3"><c r="A3"><v>2</v></c><c r="B3" t="e"><v>#SPILL!</v></c></row>'
    assert read_back(api, with_rows(cells)) == [1, 2]


@pytest.mark.parametrize("save", [as_parquet, as_arrow])
def test_a_dictionary_is_categories_in_its_order_if_it_has_one(api, save):
    for values, ordered, levels in [
        (["low", "mid", "none", "high"], True, ["mid", "high"]),
        (["low", "mid", "none", "high"], False, ["low", "mid"]),
        ([30, 4, 1, 10], False, [10, 30]),
    ]:
        x = pa.DictionaryArray.from_arrays([3, 1, 0] * 2, values, ordered=ordered)
        assert terms(fit(api, save({"x": x, "y": Y}))) == [f"x[{level}]" for level in levels]


def test_an_unused_column_of_any_type_does_no_harm(api):
    table = pa.table(TABLE).append_column("big", pa.array([Decimal(2)] * 8, pa.decimal256(50, 2)))
    assert_is_the_fit(fit(api, as_parquet(table), FORMULA))
    assert read_back(api, as_parquet(table), "big") == [2] * 8
    for name, array in {
        "span": pa.array([(1, 2, 3)] * 8, pa.month_day_nano_interval()),
        "runs": pa.RunEndEncodedArray.from_arrays([8], [1]),
        "view": pa.array([[1]] * 8, pa.list_view(pa.int8())),
        "uuid": pa.array([b"1" * 16] * 8, pa.uuid()),
        "garbled": pa.array([b"\xff"] * 8).view(pa.string()),
    }.items():
        table = table.append_column(name, array)
    assert_is_the_fit(fit(api, as_arrow(table), FORMULA))
    assert "'span'" in refusal(api.send_file("/fit", as_arrow(table), formula="y ~ span"))


def test_arrow_as_polars_writes_it_and_with_delta_dictionaries(api):
    frame = pl.DataFrame(ROWS[1:], ROWS[0], orient="row")
    for kind in (pl.String, pl.Categorical, pl.Enum(["Köln", "New York"])):
        for write in (pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream):
            assert_is_the_fit(fit(api, write(frame.cast({"city": kind}), None).getvalue(), FORMULA))
    parts = [pa.table(TABLE[rows].astype({"city": "category"})) for rows in np.s_[:1, 1:]]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    with pa.ipc.new_stream(file := io.BytesIO(), parts[0].schema, options=options) as stream:
        for part in parts:
            stream.write_table(part)
    assert_is_the_fit(fit(api, file.getvalue(), FORMULA))


@pytest.mark.parametrize("formula", ["y ~ c + f", "y ~ center(c) + scale(f)", "y ~ z:c + z:f + z"])
def test_32_bit_floats_carry_their_rounding(api, formula):
    c, z, y, noise = np.random.default_rng(1).normal(20, 5, (4, 50)).astype("float32")
    data = {"c": c, "f": c * 1.8 + 32, "z": z, "y": y}
    assert "aliased" in codes(fit(api, as_parquet(data), formula))
    assert codes(fit(api, as_parquet(data | {"f": data["f"] + noise / 1000}), formula)) == []


@pytest.mark.parametrize(
    ("content", "program"),
    [
        (written(lambda file: TABLE.to_stata(file, version=118))[:-200], "Stata"),
        (b"$FL2@(#) IBM SPSS STATISTICS\0", "SPSS"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "SAS"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "SAS"),
    ],
    ids=range(4),
)
def test_a_damaged_file_of_a_statistics_package_is_named(api, content, program):
    detail = refusal(api.send_file("/columns", content), 400)
    assert program in detail


@pytest.mark.parametrize("note", ["(3 rows)", "Source: lab book 2024", "\nMeasured by Ann Lee"])
def test_a_note_under_aligned_columns_is_skipped(api, note):
    assert read_back(api, f"Trial 7\n\n  x    y\n  1  2.1\n  2  3.9\n 10  6.2\n{note}\n") == [
        1,
        2,
        10,
    ]


@pytest.mark.parametrize("word", ["<LOD", "ND", "n.d.", "BDL"])
def test_readings_past_a_limit_are_not_categories(api, word):
    content = text([word] * 4 + ["0.3", "0.5"])
    assert f"'{word}' is not a number" in refusal(api.send_file("/fit", content, formula="y ~ x"))


def test_codes_that_differ_in_their_last_zeros_are_not_joined(api):
    cells = ["250.0", "250.00", "401.9"] * 2
    assert "`levels`" in refusal(api.send_file("/fit", text(cells), formula="y ~ factor(x)"))
    typed = api.fit("y ~ factor(x)", {"x": cells, "y": Y})
    assert terms(typed) == ["factor(x)[250.00]", "factor(x)[401.9]"]


def test_a_euro_sign_in_the_header_leaves_dots_in_doubt(api):
    content = "x\ty (€)\n45\t850\n72\t1.020\n95\t1.390\n"
    assert "`decimal`" in refusal(api.send_file("/fit", content, formula="`y (€)` ~ x"))


def test_missing_values_may_be_dates_or_have_a_decimal_comma(api):
    days = [date(2020, 1, 1), date(9999, 12, 31), date(2020, 1, 2), date(2020, 1, 3)]
    dated = as_parquet({"x": days, "y": [1, 9, 3, 5]})
    for content, code in ((dated, "9999-12-31"), ("x;y\n1,5;1\n-99,9;9\n2,5;3\n3,5;5", "-99,9")):
        result = fit(api, content, missing_values=code)
        assert result["coefficients"][1]["estimate"] == pytest.approx(2)
