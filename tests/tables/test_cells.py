"""Numbers, dates, levels and missing values as files spell them."""

from datetime import UTC, date, datetime, timedelta

import pytest

from tests.service import answer, codes, refusal
from tests.tables.saved import one_column, read_back

DAY = (date(2024, 3, 15) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1.234,5", "1.000", "12"], [1234.5, 1000, 12]),
        (["1,234.5", "1,000", "12"], [1234.5, 1000, 12]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["1.234", "0.345"], [1.234, 0.345]),
        (["12,34,567", "1"], [1234567, 1]),
        (["1 234,5", "1\u00a0000"], [1234.5, 1000]),
        (["$1,200.50", "-$3", "($4.00)", "$-5", " $-   "], [1200.5, -3, -4, -5, 0]),
        (["1.200,50 €", "-3 €", "- €"], [1200.5, -3, 0]),
        (["850,-", "1.020,- €", "90,--", "3,50-"], [850, 1020, 90, -3.5]),
        (["CHF 12.\u2013", "CHF 1'200.-", "CHF -2.-"], [12, 1200, -2]),
        (["R$ 1,50", "R$ 2"], [1.5, 2]),
        (["CHF 1'200.50", "CHF -2"], [1200.5, -2]),
        (["12,50 kr", "3 kr"], [12.5, 3]),
        (["12.5 EUR", "3 EUR"], [12.5, 3]),
        (["12.5%", "50 %"], [0.125, 0.5]),
        (["\u22121.5", "2-", "+3", "(4)"], [-1.5, -2, 3, -4]),
        (["1,5E-03", "2E+02", "-1,5E-03"], [0.0015, 200, -0.0015]),
        (['="007"', "'12", "\u22121e-3"], [7, 12, -0.001]),
    ],
)
def test_numbers(api, cells, values):
    assert read_back(api, one_column(cells)) == pytest.approx(values, rel=1e-12)


def test_a_doubtful_number_names_the_option_that_settles_it(api):
    content = one_column(["1,234", "2,500"])
    detail = refusal(api.send_file("/fit", content, formula="x ~ 1"))
    assert "'x', line 2" in detail
    assert "`decimal`" in detail
    assert read_back(api, content, decimal=",") == pytest.approx([1.234, 2.5])
    assert read_back(api, content, decimal=".") == [1234, 2500]


@pytest.mark.parametrize("before", [0, 3000])
def test_a_dot_marks_thousands_where_the_file_shows_decimal_commas(api, before):
    content = "x;z\n" + "7;1\n" * before + "1.234;0,5\n2.500;1\n"
    assert read_back(api, content, "I(x + z)")[-2:] == [1234.5, 2501]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "2", "n.d."], "line 4: 'n.d.' is not a number"),
        (["1", "inf", "2"], "line 3: the number is infinite"),
        (["1.5", "2.5", "3,5"], "line 4: '3,5'"),
        (["$1", "$2", "€3"], "another currency"),
        (["$1", "$2", "C$3"], "another currency"),
        (["2024-02-28", "2024-02-30"], "line 3: '2024-02-30' is not a date"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4"),
        (["01/02/2024", "03/04/2024"], "`date_order`"),
        (["2024-03-15 10:00 CST"], "is not a date"),
    ],
)
def test_a_cell_that_does_not_fit_is_shown(api, cells, words):
    assert words in refusal(api.send_file("/fit", one_column(cells), formula="x ~ 1"))


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        ("2024-03-15", 0),
        ("2024/3/15", 0),
        ("15.03.2024", 0),
        ("3/15/24", 0),
        ("15-Mar-24", 0),
        ("15MAR2024", 0),
        ("March 15th, 2024", 0),
        ("Friday, March 15, 2024", 0),
        ("15. März 2024", 0),
        ("vendredi 15 mars 2024", 0),
        ("15 de marzo de 2024", 0),
        ("2024年3月15日", 0),
        ("2024. 03. 15.", 0),
        ("2024-Mar-15", 0),
        ("2024-03-15T06:00:00Z", 6),
        ("2024-03-15 06:00:01.8", 6.0005),
        ("2024-03-15 06:00:00+02", 4),
        ("2024-03-15 06:00:00 UTC", 6),
        ("3/15/2024 6:30 PM", 18.5),
        ("3/15/2024 12:30:00 a.m.", 0.5),
        ("15MAR2024:06:00:00", 6),
        ("15-MAR-24 06.00.00.000000 PM", 18),
        ("Fri, 15 Mar 2024 06:00:00 GMT", 6),
    ],
)
def test_dates(api, cell, hours):
    assert read_back(api, one_column([cell])) == pytest.approx([DAY + hours / 24], rel=1e-13)


def test_date_order_settles_a_doubt(api):
    content = one_column(["04/03/2024"])
    assert read_back(api, content, date_order="dmy") == [DAY - 11]
    assert read_back(api, content, date_order="mdy") == [DAY + 19]


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M"])
def test_many_distinct_times(api, form):
    start = datetime(2024, 3, 15, tzinfo=UTC)
    cells = [format(start + timedelta(hours=k), form) for k in range(3000)]
    assert read_back(api, one_column(cells)) == pytest.approx(
        [DAY + k / 24 for k in range(3000)], rel=1e-13
    )


@pytest.mark.parametrize("spell", ["{}.5".format, "{},5 ".format, "${:,}.50".format])
def test_a_kind_is_decided_by_every_row(api, spell):
    cells = [spell(k) for k in range(3000)]
    summary = answer(api.send_file("/fit", one_column([*cells, "?", "***", ""]), formula="x ~ 1"))
    assert summary["coefficients"][0]["estimate"] == pytest.approx(1500)
    assert summary["summary"]["n_dropped"] == 3
    late = one_column([*cells, "seven"])
    assert "line 3002: 'seven'" in refusal(api.send_file("/fit", late, formula="x ~ 1"))


@pytest.mark.parametrize("filled", ["1", "a", "2024-03-15"])
def test_missing_marks(api, filled):
    marks = ["", "NA", "N/A", "#N/A", "NaN", "null", "?", ".", "*", "****", " NA "]
    survey = answer(api.send_file("/columns", one_column([filled, *marks])))
    assert survey["columns"][1]["n_missing"] == len(marks)


def test_levels_can_list_a_missing_mark_and_settle_case(api):
    content = "g,y\nNA,1\nNA,3\nMale,5\nmale,7\n"
    assert "`levels`" in refusal(api.send_file("/fit", content, formula="y ~ g"))
    for levels, expected in [('"NA", "Male"', [2, 4]), ('"NA", "Male", "male"', [2, 3, 5])]:
        fit = answer(api.send_file("/fit", content, formula="y ~ g", levels=f'{{"g": [{levels}]}}'))
        assert [row["estimate"] for row in fit["coefficients"]] == pytest.approx(expected)


def test_new_rows_are_read_as_the_kind_that_was_fitted(api):
    fitted = "code,day,y\n01,2024-01-01,1\nA,2024-01-02,5\nB,2024-01-03,9\nA,2024-01-04,7\n"
    model = answer(api.send_file("/fit", fitted, formula="y ~ code + day"))["model"]
    result = answer(api.send_file("/predict", "code,day\n01,2 Jan 2024\n", model=model))
    assert result["predictions"]["fit"] == pytest.approx([2])
    serial = api.send_file("/predict", "code,day\n01,45293\n", model=model)
    assert "line 2: found a number, but need a date" in refusal(serial)


def test_columns_shows_a_column_that_a_fit_would_refuse(api):
    survey = answer(
        api.send_file("/columns", "x,ok,day\n1,TRUE,2024-03-15\n2,FALSE,\nn.d.,TRUE,\n")
    )
    assert [list(entry.values()) for entry in survey["columns"]] == [
        ["x", "unreadable", 0, ["1", "2", "n.d."]],
        ["ok", "category", 0, [True, False]],
        ["day", "date", 2, ["2024-03-15"]],
    ]
    assert codes(survey) == ["unreadable_column"]


def test_a_percentage_without_its_sign_is_refused(api):
    assert read_back(api, one_column(["12%", "0.15", "170%"])) == pytest.approx([0.12, 0.15, 1.7])
    content = one_column(["12%", "15", "17%"])
    assert "line 3: '15' stands among" in refusal(api.send_file("/fit", content, formula="x ~ 1"))
