"""Rows that are not data: totals, means and units. And rows that only look like them."""

import itertools
import statistics

import numpy as np
import pandas as pd
import pytest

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
    "one group's subtotal": rows(NORTH) + below(SOUTH, "South Total") + total(ALL, "Grand Total"),
    "one group's heading": rows(slice(2)) + total(slice(2, 5), "Sum") + rows(slice(2, 12)),
    "a pivot in outline form": total(NORTH, "North")
    + [[None, *row[1:]] for row in rows(NORTH)]
    + total(SOUTH, "South")
    + [[None, *row[1:]] for row in rows(SOUTH)]
    + total(ALL, "Grand Total"),
    "a total that is a mean": rows(ALL) + mean(ALL, "Total"),
    "blank subtotals": below(NORTH, "North") + below(SOUTH, "South") + total(ALL, "TOTAL:"),
    "a rollup of means": rows(NORTH)
    + mean(NORTH, "North")
    + rows(SOUTH)
    + mean(SOUTH, "South")
    + mean(ALL, None),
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
    "one statistic": rows(ALL) + total(ALL, None, "Maximum", of=max),
    "a blank mean": rows(ALL) + mean(ALL, None),
    "rounded": rows(ALL) + total(ALL, "Yhteensä", decimals=0),
    "a sum beside a mean": [*rows(ALL), ["Итого", None, 6.5, Y.sum()]],
    "Japanese": below(NORTH, "北 小計") + below(SOUTH, "南 小計") + total(ALL, "合計"),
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


@pytest.mark.parametrize("n", [9, 2_000])
def test_the_statistics_of_pandas_below_their_table_are_left_out(api, n):
    table = pd.DataFrame(np.random.default_rng(n).normal(50, 9, (n, 2)), columns=["x", "y"])
    content = pd.concat([table, table.describe()]).to_csv()
    assert_fit(answer(api.send_file("/fit", content, formula="y ~ x")), table.x, table.y)


@pytest.mark.parametrize(
    ("last", "n", "code"),
    [("Count,700", 700, "totals_row"), ("SD,2.0", 701, "possible_totals_row")],
)
def test_one_statistic_below_a_long_table_is_never_passed_over(api, last, n, code):
    content = "id,y\n" + "".join(f"r{k},{k % 7}\n" for k in range(700)) + last
    result = answer(api.send_file("/fit", content, formula="y ~ 1"))
    assert (result["summary"]["n"], codes(result)) == (n, [code])


@pytest.mark.parametrize("levels", [2, 3])
def test_a_rollup_is_left_out_by_its_one_used_column(api, levels):
    keys = list("abc"[:levels])
    table = pd.DataFrame(itertools.product("uvw", repeat=levels), columns=keys)
    table["y"] = np.random.default_rng(levels).integers(1, 50, len(table))
    totals = [table.groupby(keys[:k], as_index=False).y.sum() for k in range(1, levels)]
    rollup = pd.concat([table, *totals, pd.DataFrame({"y": [table.y.sum()]})]).sort_values(keys)
    result = answer(api.send_file("/fit", rollup.to_csv(index=False), formula="y ~ 1"))
    assert result["summary"]["n"] == len(table)
    assert result["coefficients"][0]["estimate"] == pytest.approx(table.y.mean())


@pytest.mark.parametrize(
    ("lines", "warnings"),
    [
        ("a,3 b,5 c,1 d,5 e,4 ,4", []),
        ("a,4 b,2 c,3 d,4 All,3", []),
        ("a,1 b,1 c,3 Average,5 d,5 e,2", []),
        ("Ann,3 Bo,5 Cy,1 Max,5", []),
        ("Ann,3.5 Bo,5.5 Cy,1.5 Max,4.5", []),
        ("Min,1.5 Max,5.5 Min,1.5 Max,5.5 Min,1.5 Max,5.5", []),
        ("a,3.5 b,5.5 c,1.5 Min,1.5 Max,7.5", ["possible_totals_row"]),
    ],
)
def test_a_chance_match_drops_no_row(api, lines, warnings):
    result = answer(api.send_file("/fit", "\n".join(["g,y", *lines.split()]), formula="y ~ 1"))
    assert (result["summary"]["n"], codes(result)) == (len(lines.split()), warnings)


@pytest.mark.parametrize("label", ["Q3", "N", "SE", "Max"])
def test_a_row_above_the_total_may_be_named_like_a_statistic(api, label):
    content = f"g,y\na,3.5\nb,1.5\nc,2.5\n{label},9.5\nTotal,17"
    result = answer(api.send_file("/fit", content, formula="y ~ 1"))
    assert (result["summary"]["n"], codes(result)) == (4, ["totals_row"])


def test_a_firm_named_total_counts_toward_the_total(api):
    body = below(ALL, "Grand Total")
    body[3][0], body[7][1] = "Total", "All Saints"
    assert_fit(answer(api.send_file("/fit", SAVERS["csv"](body), formula="y ~ x")), X, Y)


@pytest.mark.parametrize("n", [30, 3000])
def test_a_total_may_be_named_in_a_column_of_numbers(api, n):
    body = "".join(f"{k},${k % 7}.50\n" for k in range(n))
    content = f'x,y\n{body}Total,"${sum(k % 7 + 0.5 for k in range(n)):,.2f}"\n'
    result = answer(api.send_file("/fit", content, formula="y ~ x"))
    assert_fit(result, np.arange(n), np.arange(n) % 7 + 0.5)
    assert "'Total' is not" in refusal(
        api.send_file("/fit", content + "Total,1\n", formula="y ~ x")
    )


def test_subtotals_of_a_few_rows_far_apart(api):
    y = np.random.default_rng(1).normal(50, 9, 4000).round(2)
    lines = [f"shop,{value}" for value in y]
    for stop, length in ((3900, 500), (1200, 4)):
        lines.insert(stop, f"Subtotal,{y[stop - length : stop].sum():.2f}")
    result = answer(api.send_file("/fit", "\n".join(["name,y", *lines]), formula="y ~ 1"))
    assert result["coefficients"][0]["estimate"] == pytest.approx(y.mean(), rel=1e-12)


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
        [*rows(ALL), ["Total", "t", X.sum(), 3.3]],
        rows(ALL) + total(ALL, "West", "t12"),
        rows(NORTH) + total(NORTH, "Totally new", "Summerville") + rows(SOUTH),
        [["East", None, 5, 1], *below(ALL, "East")[1:], *rows(slice(0, 1))],
    ],
)
def test_one_sign_alone_drops_no_row(api, body):
    result = answer(api.send_file("/fit", SAVERS["csv"](body), formula="y ~ x"))
    assert_fit(result, frame(body).x, frame(body).y)


@pytest.mark.parametrize(
    "body",
    [
        [*rows(ALL), ["Total", None, X.sum(), round(Y.sum() / X.sum(), 2)]],
        total(NORTH, "North", "t")
        + rows(NORTH)
        + total(SOUTH, "South", "t")
        + rows(SOUTH)
        + total(ALL, "Grand Total"),
    ],
)
def test_a_total_that_does_not_add_up_is_data_with_a_warning(api, body):
    result = answer(api.send_file("/fit", SAVERS["csv"](body), formula="y ~ x"))
    assert_fit(result, frame(body).x, frame(body).y)
    assert codes(result) == ["possible_totals_row"]
    assert f"line {len(body) + 1} " in result["warnings"][0]["message"]


@pytest.mark.parametrize(
    "labels",
    [
        ["Poor", "Average", "Good"],
        ["All", "Men", "Women"],
        ["Media", "Retail", ""],
        ["a", "b", "c", ""],
    ],
)
def test_ordinary_categories_are_never_taken_for_totals(api, labels):
    for seed in range(25):
        random = np.random.default_rng(seed)
        n = random.choice([20, 60, 400])
        data = {"g": random.permutation(np.resize(labels, n)), "y": random.integers(1, 6, n)}
        result = answer(api.send_file("/fit", pd.DataFrame(data).to_csv(), formula="y ~ 1"))
        assert (result["summary"]["n"], result["warnings"]) == (n, []), seed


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
    ],
)
def test_an_ordinary_row_that_agrees_by_chance_is_kept(api, lines):
    content = "\n".join(["g,x,y", *lines.split()])
    result = answer(api.send_file("/fit", content, formula="y ~ x"))
    assert (result["summary"]["n"], codes(result)) == (len(lines.split()), [])
