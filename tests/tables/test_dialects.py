"""Delimited text as programs and people save it."""

import csv
import io
import random
import re

import pytest

from tests.service import ROOT, answer, codes, refusal
from tests.tables.saved import CSV, FORMULA, TABLE, assert_is_the_fit, read_back

HEAD, *LINES = CSV.splitlines()
BODY = "\n".join(LINES) + "\n"
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
R_STYLE = {"quoting": csv.QUOTE_NONNUMERIC, "index_label": False}
NAMED = TABLE.set_axis(list("12345678"))

DIALECTS = {
    "plain": CSV,
    "Excel, CSV UTF-8": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel, German": GERMAN.replace("1204,5", "1.204,50").encode("cp1252"),
    "Excel, French": GERMAN.replace("1204,5", "1\u202f204,5"),
    "Excel, Swiss": CSV.replace(",", ";").replace("1204", "1'204"),
    "Excel, Unicode Text": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "Excel, Mac": CSV.replace("\n", "\r"),
    "Excel, spare cells": ",,,,\n" + re.sub("(.+)", r",\1,", CSV) + ",,,,\n,,,,\n",
    "Sheets, decimal commas": TABLE.to_csv(index=False, decimal=","),
    "Sheets, no last line end": CSV.rstrip(),
    "Python on Windows": CSV.replace("\n", "\r\r\n"),
    "R write.csv": NAMED.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "R write.csv2": NAMED.to_csv(sep=";", decimal=","),
    "R write.table": NAMED.to_csv(sep=" ", **R_STYLE),
    "R write.table, tabs": NAMED.to_csv(sep="\t", **R_STYLE),
    "R write.table, commas": NAMED.to_csv(**R_STYLE),
    "R write.table, unquoted": NAMED.to_csv(index_label=False),
    "pandas index": TABLE.to_csv(),
    "numpy": "# " + CSV,
    "numpy, spaces": "# " + TABLE.to_csv(index=False, sep=" ", float_format="%.18e"),
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces before quotes": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", " , "),
    "padding": CSV.replace(",", "  ,  "),
    "aligned": TABLE.to_string(index=False, col_space=12),
    "aligned, with row names": TABLE.to_string(),
    "aligned, quoted": NAMED.to_csv(sep="@", **R_STYLE).replace("@", "   "),
    "aligned, with a rule": "x      city      y\n-----  --------  ---\n" + BODY.replace(",", "   "),
    "pipes": CSV.replace(",", "|"),
    "trailing separators": f"{HEAD}\n" + BODY.replace("\n", ",\n"),
    "psql": f"{HEAD}\n---+---+---\n{BODY}(8 rows)\n\n".replace(",", " | "),
    "sqlcmd": f"{HEAD}\n---,----,-\n{BODY}\n(8 rows affected)\n",
    "Markdown": re.sub("(.+)", r"| \1 |", f"{HEAD}\n---,---,---\n{BODY}").replace(",", " | "),
    "sep line": "sep=;\r\n" + GERMAN,
    "titles": f'Trial 7; "final\n\nSites: Köln, New York, others\n\n{CSV}',
    "title of one name": f"x,,\n{CSV}",
    "group headings": f"Inputs,,Output\n{CSV}",
    "comments": f"# columns: id, x, city, y\n#\n# made by a logger\n{CSV}",
    "notes": f'{CSV}\n,,\n"Source: a survey, 2024",,\nLast updated in May,,\n',
    "note without a gap": f"{CSV}Source: a survey, 2024\n",
    "empty rows": CSV.replace("\n", '\n\n,,\n  \n"","",""\n'),
    "decomposed accents": CSV.replace("ö", "o\u0308", 2),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_a_dialect_gives_the_clean_answer(api, name):
    for formula in (FORMULA, "y ~ ."):
        result = answer(api.send_file("/fit", DIALECTS[name], formula=formula))
        assert_is_the_fit(result)
        assert result["warnings"] == []
    survey = answer(api.send_file("/columns", DIALECTS[name]))
    assert survey["n"] == 8
    assert [(entry["name"], entry["kind"]) for entry in survey["columns"]] == [
        ("x", "numeric"),
        ("city", "category"),
        ("y", "numeric"),
    ]


def test_the_lecture_file(api):
    content = (ROOT / "tests/data/lecture.csv").read_bytes()
    assert answer(api.send_file("/columns", content))["n"] == 100


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["Ø", "€", "m²", "½", "Größe", "°C", "–"])
def test_a_short_file_is_decoded(api, name, encoding):
    survey = answer(api.send_file("/columns", f"x;{name}\n1;{name}\n".encode(encoding)))
    assert (survey["columns"][1]["name"], survey["columns"][1]["examples"]) == (name, [name])


@pytest.mark.parametrize(
    ("content", "names", "n"),
    [
        ("full name\nAnn Lee\nBo Chen\n", ["full name"], 2),
        ("body mass\n1,5\n2,25\n3\n", ["body mass"], 3),
        ("a,,c\nu,v,1\nw,z,2\n", ["a", "c"], 2),
        ("a,b\nu,v\n\nw,z\nq,r\n", ["a", "b"], 3),
        ("land,2019,2020\nFR,1,2\nTD,NA,NA\nDE,3,4\n", ["land", "2019", "2020"], 3),
        ("2019,2020\n1,2\nNA,3\n4,5.5\n", ["2019", "2020"], 3),
        ("Exported,today\nBy,Ann\n\nx,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("# of rooms,y\n1,2\n3,4\n", ["# of rooms", "y"], 2),
        ("#id,y\n#1,2\n#2,4\n", ["#id", "y"], 2),
        ('x,note\n1,"Fine.\n\nWell, mostly"\n2,a\n3,b\n', ["x", "note"], 3),
        ("who,x,tags\nAnn,1,a;b\nBo,2,c;d\nCy,3,a;c\n", ["who", "x", "tags"], 3),
        ("#,y\n1,2\n3,4\n", ["#", "y"], 2),
        ('"mass\n(kg)",y\n1,2\n3,4\n', ["mass\n(kg)", "y"], 2),
        ("x^2,y\n1,2\n3,4\n", ["x^2", "y"], 2),
        ("Weight, kg;y\n1,5;2\n3,5;4\n", ["Weight, kg", "y"], 2),
        ("x,y\nkg,cm\n1,2\n3,4\n", ["x", "y"], 2),
        ("x,y\n", ["x", "y"], 0),
        ('x\n1\n""\n\n2\n', ["x"], 3),
    ],
)
def test_the_header_is_found_with_no_formula(api, content, names, n):
    survey = answer(api.send_file("/columns", content))
    assert ([entry["name"] for entry in survey["columns"]], survey["n"]) == (names, n)


def test_names_match_whatever_their_case_unless_two_do(api):
    assert_is_the_fit(answer(api.send_file("/fit", f" X ,CITY,Y\n{BODY}", formula=FORMULA)))
    twins = "Dose,DOSE,y\n1,2,3\n2,1,5\n4,4,4\n"
    assert "'dose'" in refusal(api.send_file("/fit", twins, formula="y ~ dose"))
    assert read_back(api, twins, "DOSE") == [2, 1, 4]


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('5" pipe', '5" pipe'),
        ('"Big" Jim', '"Big" Jim'),
        (r'"5\" pipe, long"', '5" pipe, long'),
        (r'"size 5\""', 'size 5"'),
        ('"C:\\"', "C:\\"),
        (' "a, b"', "a, b"),
        ('"two\nlines, ""quoted"""', 'two\nlines, "quoted"'),
    ],
)
def test_a_quote_loses_no_row(api, written, meant, place):
    rows = [["x", "y"], *([str(k), "0"] for k in range(1, 7))]
    for row, note in zip(rows, ["note", "a", written, "a", "a", written, "a"], strict=True):
        row.insert(place, note)
    content = "".join(",".join(row) + "\n" for row in rows)
    assert read_back(api, content) == [1, 2, 3, 4, 5, 6]
    assert answer(api.send_file("/columns", content))["columns"][place]["examples"] == ["a", meant]


@pytest.mark.parametrize("later", ["c", '"c', '"c"'])
def test_a_quote_that_is_never_closed_is_refused(api, later):
    content = f'x,y,note\n1,2,a\n2,3,"b\n3,5,a\n4,4,{later}\n5,7,a\n'
    assert "line 3" in refusal(api.send_file("/fit", content, formula="y ~ x"))


def test_ditto_marks_get_a_warning(api):
    content = 'x,y,note\n1,2,a\n2,3,"\n3,5,"\n4,4,b\n5,7,c\n'
    result = answer(api.send_file("/fit", content, formula="y ~ x"))
    assert codes(result) == ["rows_in_quotes"]
    assert "line 3" in result["warnings"][0]["message"]


@pytest.mark.parametrize("row", ["3,1,5", "3,1,NA", "3,1,,5"])
@pytest.mark.parametrize("before", [0, 2000])
def test_an_overlong_row_is_refused(api, row, before):
    content = "x,y\n" + "1,2\n" * (before + 3) + f"{row}\n4,4\n"
    assert f"line {before + 5}." in refusal(api.send_file("/fit", content, formula="y ~ x"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ["plain", '5" pipe'])
def test_an_error_gives_the_line_that_an_editor_shows(api, end, note):
    content = f'Title\n\nx,y,note\n1,2,"a\n\nb"\n\n,,\n2,3,{note}\n3,oops,c\n4,5,d\n'
    detail = refusal(api.send_file("/fit", content.replace("\n", end), formula="y ~ x"))
    assert "'y', line 10: 'oops'" in detail


def test_line_ends_may_change_far_into_a_file(api):
    content = "x,note\n" + "1,a\n" * 20_000 + "2,b\r3,c\r\n4,d\n"
    assert read_back(api, content)[-4:] == [1, 2, 3, 4]


@pytest.mark.parametrize("total", ["{x},Total,{y}", "Total,,{y}"])
def test_a_row_of_totals_is_left_out_with_a_warning(api, total):
    content = CSV + total.format(x=TABLE.x.sum(), y=round(TABLE.y.sum(), 2)) + "\n\n"
    result = answer(api.send_file("/fit", content, formula=FORMULA))
    assert_is_the_fit(result)
    assert codes(result) == ["totals_row"]


def test_a_firm_named_total_can_be_kept(api):
    content = "firm,x\nBP,1\nEni,2\nShell,4\nTotal,3\n"
    assert read_back(api, content, summary_rows="keep") == [1, 2, 4, 3]


def test_a_row_with_only_unused_cells_keeps_its_prediction(api):
    model = api.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]})["model"]
    result = answer(api.send_file("/predict", "id,x\na,1\nb,\n\nc,3\nd,\n", model=model))
    assert result["predictions"]["fit"] == pytest.approx([2, None, 6, None])


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"", 422, "empty"),
        (b"x,y\n", 422, "no rows"),
        ("x,y\n1,2\n".encode("utf-16-le"), 400, "byte-order mark"),
        (b"x,y\n\x81\x8d,2\n", 400, "UTF-8"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", 400, "password"),
        (b"\x1f\x8b\x08\x00", 400, "gzip"),
        (b"a,b\n1,2\n", 422, "'a', 'b'"),
    ],
)
def test_a_file_that_cannot_be_used_is_told_why(api, content, status, words):
    assert words in refusal(api.send_file("/fit", content, formula="y ~ x"), status)


def test_whatever_the_csv_module_writes_keeps_its_rows(api):
    for seed in range(150):
        chance, text = random.Random(seed), io.StringIO()
        separator, place, n = chance.choice(",;\t|"), chance.randrange(3), chance.choice([5, 60])
        writer = csv.writer(text, delimiter=separator, quoting=chance.randrange(3))
        for first in ["x", *range(n)]:
            letters = f'a"\n{separator} \\7#é' if first != "x" else "tuvw"
            row = ["".join(chance.choices(letters, k=chance.choice([1, 2, 5]))) for _ in "ab"]
            writer.writerow([*row[:place], first, *row[place:]])
        assert read_back(api, text.getvalue()) == list(range(n)), seed


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_a_rare_cell_far_down_is_read_like_any_other(api, separator, mark):
    rows = [[f"{k}{mark}5", f"{k % 7}{mark}25", str(k % 3)] for k in range(3_000)]
    rows[1_500][0], rows[1_600][1], rows[1_700][2] = "n/a", f"(2{mark}5)", "?"
    content = "\n".join(map(separator.join, [["x", "y", "z"], *rows]))
    kept = [-2.5 if k == 1_600 else k % 7 + 0.25 for k in range(3_000) if k not in (1_500, 1_700)]
    result = answer(api.send_file("/fit", content, formula="y ~ 1 + offset(0 * x * z)"))
    assert result["coefficients"][0]["estimate"] == pytest.approx(sum(kept) / len(kept), rel=1e-12)


@pytest.mark.parametrize("gap", ["   ", "\t"])
def test_aligned_columns_under_a_header_with_single_spaces(api, gap):
    content = "x y\n" + "1 2.5\n2 NA\n3 6.5\n10 20.5\n".replace(" ", gap)
    result = answer(api.send_file("/fit", content, formula="y ~ x"))
    assert [row["estimate"] for row in result["coefficients"]] == pytest.approx([0.5, 2])
