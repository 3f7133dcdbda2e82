"""Rows that are not data: totals, means and units. And rows that only look like them."""

import itertools
import statistics

import numpy as np
import pandas as pd
import pytest

import leastwise
from tests.service import answer, codes, column, refusal
from tests.tables.saved import as_arrow, as_parquet, as_xlsx

X = np.arange(1.0, 13)
Y = np.array([2.1, 3.9, 6.2, 7.8, 10.3, 11.9, 14.4, 15.7, 18.1, 20.6, 21.7, 24.3])
HEADER = ["region", "town", "x", "y"]
ALL, NORTH, SOUTH = slice(0, 12), slice(0, 5), slice(5, 12)


def rows(span):
    return [["North" if k < 5 else "South", f"t{k}", X[k], Y[k]] for k in range(12)[span]]


def total(span, *labels, of=np.sum, decimals=1):
    labels = [*labels, None][:2]
    return [[*labels, round(of(X[span]), decimals), round(of(Y[span]), decimals)]]


def mean(span, *labels):
    return total(span, *labels, of=np.mean, decimals=2)


def ending(*labels):
    return [[*labels, X[-1], Y[-1]]]


def below(span, *labels):
    return rows(span) + total(span, *labels)


def frame(body):
    return pd.DataFrame(body, columns=HEADER)


SAVERS = {
    "csv": lambda body: frame(body).to_csv(index=False),
    "German": lambda body: frame(body).to_csv(index=False, sep=";", decimal=","),
    "xlsx": lambda body: as_xlsx([HEADER, *body]),
    "parquet": lambda body: as_parquet(frame(body)),
    "factors": lambda body: as_arrow(frame(body).astype(dict.fromkeys(HEADER[:2], "category"))),
}
LAYOUTS = {
    "subtotals": below(NORTH, "North Total") + below(SOUTH, "South Total") + total(ALL, "Total"),
    "nested": below(slice(0, 2), "North", "A Ergebnis")
    + below(slice(2, 5), "North", "B Ergebnis")
    + total(NORTH, "Nord Ergebnis")
    + below(slice(5, 6), "South", "C Ergebnis")
    + below(slice(6, 12), "South", "D Ergebnis")
    + total(SOUTH, "Süd Ergebnis")
    + total(ALL, "Gesamtergebnis"),
    "at the head": total(ALL, "All regions")
    + total(NORTH, "Total North")
    + rows(NORTH)
    + total(SOUTH, "Total South")
    + rows(SOUTH),
    "sums and means": below(NORTH, "Sum")
    + mean(NORTH, "Average")
    + below(SOUTH, "Sum")
    + mean(SOUTH, "Average"),
    "one mean midway": rows(NORTH) + mean(NORTH, "Moyenne") + rows(SOUTH),
    "two means midway": rows(NORTH)
    + mean(NORTH, "North Average")
    + rows(slice(5, 9))
    + mean(slice(5, 9), "South Average")
    + rows(slice(9, 12)),
    "a pivot in outline form": total(NORTH, "North")
    + [[None, *row[1:]] for row in rows(NORTH)]
    + total(SOUTH, "South")
    + [[None, *row[1:]] for row in rows(SOUTH)]
    + total(ALL, "Grand Total"),
    "blank subtotals": below(NORTH, "North") + below(SOUTH, "South") + total(ALL, "TOTAL:"),
    "a rollup from SQL": below(NORTH, "North", "NULL")
    + below(SOUTH, "South", "NULL")
    + total(ALL, "NULL", "NULL"),
    "statistics": rows(ALL)
    + total(ALL, "Count", of=len)
    + total(ALL, "Min.", of=min)
    + total(ALL, "Max", of=max)
    + total(ALL, "Median", of=np.median, decimals=2)
    + total(ALL, "Std. Dev.", of=statistics.stdev, decimals=3)
    + mean(ALL, "Average"),
    "a total and a deviation": below(ALL, "Total") + total(ALL, "SD", of=np.std, decimals=2),
    "rounded": rows(ALL) + total(ALL, "Yhteensä", decimals=0),
    "Japanese": below(NORTH, "北 小計") + below(SOUTH, "南 小計") + total(ALL, "合計"),
    "each group's statistics": rows(NORTH)
    + mean(NORTH, "North", "Mittelwert")
    + total(NORTH, "North", "Stabw.", of=np.std, decimals=2)
    + rows(SOUTH)
    + mean(SOUTH, "South", "Mittelwert")
    + total(SOUTH, "South", "Stabw.", of=np.std, decimals=2),
    "a town named as a state": rows(slice(11))
    + ending("South", "SD")
    + mean(ALL, None, "Mean")
    + total(ALL, None, "SD", of=np.std, decimals=2),
    "a missing label and a total": [[None, *rows(ALL)[0][1:]], *below(ALL, "Total", "-")[1:]],
}
HEADINGS = total(NORTH, "North", "t") + rows(NORTH) + total(SOUTH, "South", "t") + rows(SOUTH)
DOUBTS = {
    "one group's subtotal": rows(NORTH) + below(SOUTH, "South Total") + total(ALL, "Grand Total"),
    "one group's heading": rows(slice(2)) + total(slice(2, 5), "Sum") + rows(slice(2, 12)),
    "a total that is a mean": rows(ALL) + mean(ALL, "Total"),
    "margins that are means": rows(ALL) + mean(ALL, "All"),
    "a rollup of means": rows(NORTH)
    + mean(NORTH, "North")
    + rows(SOUTH)
    + mean(SOUTH, "South")
    + mean(ALL, None),
    "a sum beside a mean": [*rows(ALL), ["Итого", None, 6.5, Y.sum()]],
    "a blank beside a ratio": [*rows(ALL), [None, None, 2.01, Y.sum()]],
    "wrong statistics": [*rows(ALL), ["Mean", None, 7, 3.3], ["SD", None, 1, 2.2]],
    "a compact pivot table": HEADINGS,
    "a compact pivot table with its total": HEADINGS + total(ALL, "Grand Total"),
    "a nested pivot table": total(ALL, "Denmark", "t") + HEADINGS,
}


def assert_fit(result, x, y):
    assert result["summary"]["n"] == len(x)
    assert column(result["coefficients"], "estimate") == pytest.approx(np.polyfit(x, y, 1)[::-1])


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_totals_are_left_out(api, layout, saver):
    result = answer(api.send_file("/fit", SAVERS[saver](LAYOUTS[layout]), formula="y ~ x"))
    assert_fit(result, X, Y)
    assert codes(result) == ["totals_row"]


@pytest.mark.parametrize("saver", ["csv", "German", "xlsx"])
@pytest.mark.parametrize("layout", DOUBTS)
def test_a_doubt_is_settled_by_summary_rows(api, layout, saver):
    table, content = frame(DOUBTS[layout]), SAVERS[saver](DOUBTS[layout])
    response = api.send_file("/fit", content, formula="y ~ x")
    first = next(k for k, row in enumerate(DOUBTS[layout], 2) if row not in rows(ALL))
    assert f" {first} may be" in refusal(response)
    assert response.json()["errors"][0]["pointer"] == "/summary_rows"
    for option, x, y in (("drop", X, Y), ("keep", table.x, table.y)):
        assert_fit(
            answer(api.send_file("/fit", content, formula="y ~ x", summary_rows=option)), x, y
        )
    assert "summary_rows" in codes(answer(api.send_file("/columns", content)))


@pytest.mark.parametrize("n", [9, 3_000])
def test_the_statistics_of_pandas_below_their_table_are_left_out(api, n):
    table = pd.DataFrame(np.random.default_rng(n).normal(50, 9, (n, 2)), columns=["x", "y"])
    content = pd.concat([table, table.describe()]).to_csv()
    assert_fit(answer(api.send_file("/fit", content, formula="y ~ x")), table.x, table.y)


@pytest.mark.parametrize("levels", [2, 3])
def test_a_rollup_is_left_out_by_its_one_used_column(api, levels):
    keys = list("abc"[:levels])
    table = pd.DataFrame(itertools.product("uvw", repeat=levels), columns=keys)
    table["y"] = np.random.default_rng(levels).integers(1, 50_000, len(table))
    totals = [table.groupby(keys[:k], as_index=False).y.sum() for k in range(1, levels)]
    rollup = pd.concat([table, *totals, pd.DataFrame({"y": [table.y.sum()]})]).sort_values(keys)
    result = answer(api.send_file("/fit", rollup.to_csv(index=False), formula="y ~ 1"))
    assert result["summary"]["n"] == len(table)
    assert result["coefficients"][0]["estimate"] == pytest.approx(table.y.mean())


@pytest.mark.parametrize("label", ["Q3", "N", "SE", "Max"])
def test_a_row_above_the_total_may_be_named_like_a_statistic(api, label):
    content = f"g,y\na,3.51\nb,1.5\nc,2.5\n{label},9.5\nTotal,17.01"
    result = answer(api.send_file("/fit", content, formula="y ~ 1"))
    assert (result["summary"]["n"], codes(result)) == (4, ["totals_row"])


def test_a_total_is_data_if_no_number_is_used(api):
    model = api.fit("y ~ g", {"g": ["a", "a", "Total"], "y": [1, 2, 6]})["model"]
    result = answer(api.send_file("/predict", "g\na\nTotal\n", model=model))
    assert result["predictions"]["fit"] == pytest.approx([1.5, 6])


@pytest.mark.parametrize("n", [30, 3000])
def test_a_total_may_be_named_in_a_column_of_numbers(api, n):
    body = "".join(f"{k},${k % 7}.50\n" for k in range(n))
    content = f'x,y\n{body}Total,"${sum(k % 7 + 0.5 for k in range(n)):,.2f}"\n'
    result = answer(api.send_file("/fit", content, formula="y ~ x"))
    assert_fit(result, np.arange(n), np.arange(n) % 7 + 0.5)
    kept = api.send_file("/fit", content, formula="y ~ x", summary_rows="keep")
    assert "'Total' is not" in refusal(kept)


def test_hundreds_of_subtotals(api):
    y = np.random.default_rng(0).normal(50, 9, (20, 30, 3)).round(1)
    lines = ["name,y"]
    for region in y:
        for town in region:
            lines += [*(f"shop,{value}" for value in town), f"Subtotal,{town.sum():.1f}"]
        lines.append(f"Region total,{region.sum():.1f}")
    content = "\n".join([*lines, f"Grand total,{y.sum():.1f}"])
    result = answer(api.send_file("/fit", content, formula="y ~ 1"))
    assert result["summary"]["n"] == y.size
    assert "621 rows" in result["warnings"][0]["message"]


@pytest.mark.parametrize(
    "body",
    [
        rows(ALL) + total(ALL, "West", "t12"),
        rows(NORTH) + total(NORTH, "Totally new", "Summerville") + rows(SOUTH),
    ],
)
def test_one_sign_alone_drops_no_row(api, body):
    result = answer(api.send_file("/fit", SAVERS["csv"](body), formula="y ~ x"))
    assert_fit(result, frame(body).x, frame(body).y)


def ordinary_table(random):
    """A few rows whose labels sound like summaries, with figures of any length."""
    levels = [
        ["Poor", "Average", "Good"],
        ["All", "Men", "Women"],
        ["Control", "N", "P", "All"],
        ["Min", "Average", "Max"],
        ["SD", "SE", "TX", "Overall"],
        ["Media", "Retail", ""],
        ["a", "", "", ""],
    ][random.integers(7)]
    n, n_columns = random.choice([4, 6, 9, 12, 30]), random.integers(1, 4)
    labels = [np.resize(levels, n), random.choice(levels, n)][random.integers(2)]
    mean, sd = [(3, 1), (0, 1), (100, 1), (50, 20), (2020, 2)][random.integers(5)]
    values = random.normal(mean, sd, (n, n_columns)).round(random.integers(3))
    lines = [",".join(map(str, [label, *row])) for label, row in zip(labels, values, strict=True)]
    return "\n".join([",".join("gabc"[: n_columns + 1]), *lines]).encode(), n


def test_thousands_of_ordinary_tables_never_lose_a_row():
    random, client, n_doubts = np.random.default_rng(0), leastwise.Client(), 0
    for _ in range(2_000):
        content, n = ordinary_table(random)
        survey = client.columns(content)
        assert survey.n == n, content
        is_in_doubt = any(warning.code == "summary_rows" for warning in survey.warnings)
        n_doubts += is_in_doubt and b"Max" not in content and b"Min" not in content
    assert n_doubts < 60


def test_a_long_table_with_a_level_named_average_is_data(api):
    """Each such row is the mean of those above it, and one of them is the sum of all the rest."""
    table = pd.DataFrame({"grade": ["Poor", "Good", "Average"] * 1_000})
    table["passed"] = np.arange(3_000) // 1_500
    table["score"] = np.sort(np.random.default_rng(0).normal(size=3_000))
    table["score"] += (2 * table.score[2_600] - table.score.sum()) / (3_000 - 2)
    for formula in ("passed ~ 1", "score ~ 1"):
        result = answer(api.send_file("/fit", table.to_csv(index=False), formula=formula))
        assert result["summary"]["n"] == len(table)


def test_a_table_in_memory_has_no_summary_rows():
    table = frame(below(ALL, "Total"))
    assert leastwise.Client().fit("y ~ x", table).summary.n == len(table)


@pytest.mark.parametrize("saver", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "words",
    [
        [[None, None, "m2", "1000 t"]],
        [["-", "-", None, "[°C]"]],
        [["text", "text", "%", "€"], ["Where?", "Town", "Q1. How old?", "Score (1-5)"]],
        [["a", "b", "x", "y"]] * 3,
    ],
)
def test_rows_of_words_under_the_header_are_left_out(api, saver, words):
    result = answer(api.send_file("/fit", SAVERS[saver](words + rows(ALL)), formula="y ~ x"))
    assert_fit(result, X, Y)
    assert codes(result) == ["rows_skipped"]


@pytest.mark.parametrize(
    "words", [[["a", "b", "n.d.", 2]], [["a", "b", "<1", "<1"]], [["a", "b", "s", "mV"]] * 4]
)
def test_other_words_among_numbers_are_refused(api, words):
    content = SAVERS["csv"](words + rows(ALL))
    assert "line 2" in refusal(api.send_file("/fit", content, formula="y ~ x"))


@pytest.mark.parametrize(
    "lines",
    [
        "Off,2,5 Low,3,3 Medium,3,5 High,4,1 Max,4,5",
        "Ann,1,1 Bob,0,1 Cy,0,0 Di,1,0 Max,1,1",
        "Ann,100,91 Bob,62,100 Cy,100,100 Di,85,100 Ed,100,74 Max,100,100",
        "0%,4.4,4.7 10%,5.5,4.3 20%,4.7,3.9 30%,4.7,5.9 40%,4.7,5.5 50%,4.7,4.7",
        "Q2,4.6,6.1 Q3,6.8,6.1 Q4,4.1,5.7 Q1,4.1,5.7",
        "u,1,1 v,0,1 u,1,0 v,0,0 u,0,1 ,1,1 v,1,0 u,0,1",
        "u,3,5 v,4,4 u,2,1 v,1,3 u,2,2 ,3,3",
        "a,5,5 b,2,3 c,3,2 d,1,1 e,4,2",
    ],
)
def test_an_ordinary_row_that_agrees_by_chance_is_kept(api, lines):
    content = "\n".join(["g,x,y", *lines.split()])
    result = answer(api.send_file("/fit", content, formula="y ~ x"))
    assert (result["summary"]["n"], codes(result)) == (len(lines.split()), [])
