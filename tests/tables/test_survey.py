"""What /columns and a refusal give a client that wants to settle a doubt."""

import io
import json

import openpyxl
import pytest

from tests.service import answer, codes


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        (["1,200", "2,400", "3,100"], "decimal"),
        (["01/02/2024", "02/02/2024", "03/04/2024"], "date_order"),
        (["1", "2", "n.d."], "missing_values"),
        (["02134", "10001", "60601"], "formula"),
        (["Male", "male", "female"], "levels"),
    ],
)
def test_a_doubt_points_at_its_option_and_column(api, cells, option):
    text = "y\tx\n" + "".join(f"{y}\t{x}\n" for y, x in enumerate(cells))
    (fault,) = api.send_file("/fit", text, formula="y ~ x").json()["errors"]
    assert (fault["pointer"], fault["column"]) == (f"/{option}", "x")


def test_an_empty_sheet_comes_with_the_choice_of_sheets(api):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.create_sheet("Data").append(["x"])
    book.save(file)
    (fault,) = api.send_file("/columns", file.getvalue()).json()["errors"]
    assert (fault["pointer"], fault["choices"]) == ("/sheet", ["Sheet", "Data"])


def test_spellings_settle_the_doubt_and_fix_no_levels(api):
    text = "sex,id,y\nmale,01,1\nMale,001,2\nMale,2,4\nFemale,2,8\nChild,2,\n"
    assert answer(api.send_file("/columns", text))["spellings"] == {"sex": [["Male", "male"]]}
    found = answer(api.send_file("/columns", text, categories="id"))
    assert found["spellings"]["id"] == [["01", "001"]]
    for formula, kept, effects in (
        ("y ~ sex", {"sex": ["Male"]}, {"sex[Male]": 7 / 3 - 8}),
        ("y ~ sex", {"sex": ["Male", "male"]}, {"sex[Male]": -5, "sex[male]": -7}),
        ("y ~ factor(id)", {"id": ["01"]}, {"factor(id)[2]": 4.5}),
    ):
        fit = answer(api.send_file("/fit", text, formula=formula, spellings=json.dumps(kept)))
        found = {row["term"]: row["estimate"] for row in fit["coefficients"][1:]}
        assert found == pytest.approx(effects)


def test_a_repeated_name_spoils_only_itself(api):
    found = answer(api.send_file("/columns", "x,note,y,note\n1,a,2,b\n2,c,3,d\n"))
    assert [column["kind"] for column in found["columns"]] == ["numeric", "unreadable", "numeric"]
    assert "More than one column" in found["warnings"][0]["message"]


@pytest.mark.parametrize(
    ("rows", "is_data"),
    [
        ("a,1.5,2 b,2.5,3 c,3.5,5", True),
        ("a,1,1 b,2.5,3 c,3.5,5", True),
        ("2024-01-01,7 2024-01-02,3 2024-01-03,5", True),
        ("1990,7 1991,3 1992,5", True),
        ("Ann,yes,north Bo,no,south Cy,yes,east", True),
        ("P001,Ann,north P002,Bo,south P003,Cy,east", True),
        ("Ann,ann@example.org Bo,bo@example.org Cy,cy@example.com", True),
        ("Q1,Q2 yes,no no,yes", False),
        ("name,vote,side Bo,no,south Cy,yes,east", False),
        ("g,x,7 b,2.5,3 c,3.5,5", False),
        ("land,2019,2020 b,2.5,3 c,3.5,5", False),
        ("land,1/22/20,2020-01 b,2.5,3 c,3.5,5", False),
    ],
)
def test_names_that_look_like_data(api, rows, is_data):
    found = answer(api.send_file("/columns", rows.replace(" ", "\n")))
    assert ("no_header" in codes(found)) == is_data


def test_a_row_named_total_is_data_where_no_column_holds_numbers(api):
    survey = answer(api.send_file("/columns", "name,group\nAda,a\nTotal,b\nBo,a\n"))
    assert survey["n"] == 3
    assert survey["columns"][0]["examples"] == ["Ada", "Total", "Bo"]
