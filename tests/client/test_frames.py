"""Every kind of table reaches the service as its owner sees it."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leastwise import Problem

X = [1.0, 2.0, 4.0, None, 7.0, 8.0, 11.0, 12.0, 15.0]
Y = [2.0, 3.5, 4.0, 9.0, 9.5, 8.0, 14.0, 12.5, 19.0]
G = ["b", "a", "c", "a", "b", None, "a", "c", "b"]
COLUMNS = {"y": Y, "x": X, "g": G}
ROWS = np.arange(9)


def estimates(fit):
    return [row.estimate for row in fit.coefficients]


def terms(fit):
    return [row.term for row in fit.coefficients]


def least_squares(y, *columns, weights=1.0):
    table = np.array([y, np.ones(len(y)), *columns], float) * np.sqrt(weights)
    table = table[:, ~np.isnan(table).any(axis=0)]
    return pytest.approx(np.linalg.lstsq(table[1:].T, table[0])[0].tolist())


def dummies(*levels):
    return [[None if label is None else label == level for label in G] for level in levels]


TABLES = {
    "pandas": pd.DataFrame(COLUMNS),
    "pandas, nullable": pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas, objects": pd.DataFrame(COLUMNS).astype(object),
    "pandas, on Arrow": pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "pandas, sparse": pd.DataFrame(COLUMNS).astype({"x": "Sparse[float]"}),
    "pandas, a repeated index named x": pd.DataFrame(COLUMNS, pd.Index([5] * 9, name="x")),
    "pandas, two indexes": pd.DataFrame(COLUMNS, pd.MultiIndex.from_arrays([G, ROWS])),
    "polars": pl.DataFrame(COLUMNS),
    "polars, categorical": pl.DataFrame(COLUMNS).cast({"g": pl.Categorical}),
    "polars, lazy": pl.LazyFrame(COLUMNS),
    "pyarrow": pa.table(COLUMNS),
    "pyarrow, a batch": pa.record_batch(COLUMNS),
    "lists": COLUMNS,
    "arrays": {"y": np.array(Y, ">f8"), "x": np.array(X, "f4"), "g": np.array(G)},
    "masked": COLUMNS | {"x": np.ma.masked_equal([x or -1 for x in X], -1)},
    "series": {"y": tuple(map(Decimal, Y)), "x": pl.Series(X), "g": pd.Series(G)},
    "records": [
        {name: value for name, value in row.items() if value is not None}
        for row in pa.table(COLUMNS).to_pylist()
    ],
    "record array": pd.DataFrame(COLUMNS).to_records(index=False),
    "bytes": pd.DataFrame(COLUMNS).to_csv(index=False).encode(),
}


@pytest.mark.parametrize("kind", TABLES)
def test_each_kind_of_table_gives_the_same_fit(client, kind):
    fit = client.fit("y ~ .", TABLES[kind])
    assert terms(fit) == ["(Intercept)", "x", "g[b]", "g[c]"]
    assert estimates(fit) == least_squares(Y, X, *dummies("b", "c"))
    assert [warning.code for warning in fit.warnings] == ["rows_dropped"]


@pytest.mark.parametrize("form", ["csv", "parquet", "excel"])
def test_a_path_is_sent_as_its_file(client, tmp_path, form):
    path = tmp_path / "table.xlsx"
    getattr(pd.DataFrame(COLUMNS), f"to_{form}")(path, index=False)
    for name in (path, str(path)):
        assert estimates(client.fit("y ~ x", name)) == least_squares(Y, X)
    with path.open("r" if form == "csv" else "rb") as file:
        assert estimates(client.fit("y ~ x", file)) == least_squares(Y, X)


def test_a_column_may_have_the_name_of_a_method(local):
    frame = pd.DataFrame({"read": Y, "collect": X, "get_columns": 1})
    assert estimates(local.fit("read ~ collect", frame)) == least_squares(Y, X)


@pytest.mark.parametrize(
    ("name", "spelt"),
    [
        ("Body  Mass (g) ", "`body mass (g)`"),
        ("Straße", "STRASSE"),
        ("e\u0301", "é"),
        ("x.1", "x.1"),
        ("a`b", r"`a\`b`"),
        ("%", "`%`"),
        ("x", ".-w"),
    ],
)
def test_a_column_is_sent_however_the_request_spells_it(local, name, spelt):
    fit = local.fit(f"y~{spelt}", {"y": Y, name: X, "w": ROWS + 1}, weights="1/w")
    assert estimates(fit) == least_squares(Y, X, weights=1 / (ROWS + 1))


def test_no_option_is_lost_beside_a_frame(local):
    fit = local.fit("y ~ x", COLUMNS, missing_values=(mark for mark in [2, 19]))
    assert estimates(fit) == least_squares(Y[2:-1], X[2:-1])
    with pytest.raises(Problem, match="`weights` is empty"):
        local.fit("y ~ x", COLUMNS, weights="")


def test_every_row_of_a_table_in_memory_is_data(client):
    frame = pd.DataFrame({"g": [*"abcabcabc", "Total"], "y": [*Y, sum(Y)]})
    for formula in ("y ~ 1", "y ~ g"):
        fit = client.fit(formula, frame)
        assert (fit.summary.n, "totals" in str(fit.warnings)) == (10, False)
    assert client.fit("y ~ g", frame.to_parquet()).summary.n == 9
    with pytest.raises(Problem, match="'kg' is not a number"):
        client.fit("y ~ 1", {"y": ["kg", *map(str, Y)]})


SERIES_X, SERIES_Y = pd.Series(ROWS), pd.Series(Y)


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ x", "data": {"y": SERIES_Y, "x": SERIES_X[::-1]}},
        {"formula": "y ~ x", "data": {"y": SERIES_Y, "x": SERIES_X[1:]}},
        {"formula": "y ~ x", "data": pd.DataFrame(COLUMNS), "weights": SERIES_X[::-1]},
        {"X": SERIES_X.to_frame()[::-1], "y": SERIES_Y},
        {"X": ROWS, "y": SERIES_Y, "cluster": SERIES_X[::-1]},
    ],
)
def test_series_whose_indexes_differ_are_not_matched_by_position(local, fields):
    with pytest.raises(Problem, match="different indexes"):
        local.fit(**fields)


def test_indexes_may_differ_where_no_rows_are_matched(local):
    data = {"y": SERIES_Y[::-1], "x": SERIES_X[::-1], "unused": SERIES_X}
    assert estimates(local.fit("y ~ x", data)) == least_squares(Y, ROWS)
    assert local.ttest(SERIES_Y, SERIES_X[::-1]).estimate == pytest.approx(np.mean(Y) - 4)
    with pytest.raises(Problem, match="different indexes"):
        local.ttest(SERIES_Y, SERIES_X[::-1], paired=True)


def test_a_feather_file_may_hold_the_intervals_of_cut(client, tmp_path):
    pd.DataFrame(COLUMNS).assign(band=pd.cut(ROWS, 3)).to_feather(tmp_path / "table.feather")
    assert estimates(client.fit("y ~ x", tmp_path / "table.feather")) == least_squares(Y, X)
    bands = pd.cut(ROWS, [-1, 2, 5, 10], right=False)
    pd.DataFrame(COLUMNS).assign(band=bands).to_feather(tmp_path / "table.feather")
    table = client.fit("y ~ 0 + band", tmp_path / "table.feather").coefficients
    means = pd.Series(Y).groupby(bands, observed=True).mean()
    assert [row.term for row in table] == [f"band[{band}]" for band in means.index]
    assert [row.estimate for row in table] == pytest.approx(list(means))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(COLUMNS).astype({"g": pd.CategoricalDtype(["c", "a", "b"], ordered=True)}),
        pd.DataFrame(COLUMNS).astype({"g": pd.CategoricalDtype(["unused", "c", "a", "b"])}),
        COLUMNS | {"g": pd.Categorical(G, ["c", "a", "b"])},
        pl.DataFrame(COLUMNS).cast({"g": pl.Enum(["c", "a", "b"])}),
        COLUMNS | {"g": pl.Series(G, dtype=pl.Enum(["c", "a", "b"]))},
    ],
)
def test_a_categorical_keeps_its_order(local, table):
    fit = local.fit("y ~ g", table)
    assert terms(fit) == ["(Intercept)", "g[a]", "g[b]"]
    assert estimates(fit) == least_squares(Y, *dummies("a", "b"))


def test_bins_and_numbers_are_categories_too(local):
    frame = pd.DataFrame({"y": Y, "dose": pd.Categorical(ROWS % 3, [2, 0, 1])})
    frame["age"] = pd.cut(ROWS * 2, [-1, 5, 10, 20])
    assert terms(local.fit("y ~ dose + age", frame))[1:] == [
        "dose[0]",
        "dose[1]",
        "age[(5, 10]]",
        "age[(10, 20]]",
    ]


DAYS = pd.date_range("2024-02-25", periods=9)


@pytest.mark.parametrize(
    "days",
    [
        DAYS,
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        DAYS.to_period("D"),
        DAYS.date,
        DAYS.to_numpy().astype("datetime64[D]"),
        DAYS.strftime("%F"),
    ],
)
def test_dates_count_in_days(local, days):
    fit = local.fit("y ~ day", pd.DataFrame({"y": Y, "day": days}))
    assert estimates(fit) == least_squares(Y, ROWS + (date(2024, 2, 25) - date(1970, 1, 1)).days)
    start, slope = np.polyfit(ROWS, Y, 1)[::-1]
    new = {"day": [date(2024, 2, 25), datetime(2024, 2, 25) + timedelta(1.5), pd.NaT]}
    assert local.predict(fit, new).predictions.fit == pytest.approx(
        [start, start + 1.5 * slope, None]
    )


def test_columns_lists_a_repeated_name_too(local):
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6]], columns=["y", "x", "x"])
    listed = [(column.name, column.kind) for column in local.columns(frame).columns]
    assert listed == [("y", "numeric"), ("x", "unreadable")]


def test_no_records_give_no_predictions(client):
    assert client.predict(client.fit("y ~ x", COLUMNS), []).predictions.fit == []


def test_a_name_need_not_be_text(local):
    frame = pd.DataFrame(np.array([Y, X], float).T)
    assert estimates(local.fit("`0` ~ `1`", frame)) == least_squares(Y, X)


def test_an_unused_column_may_hold_anything(client):
    frame = pd.DataFrame(COLUMNS).assign(
        mixed=[1, "a", None, 2.5, np.nan, pd.NA, True, b"", date(2020, 1, 1)],
        things=[object()] * 9,
        lists=[[1, "a"], {"k": 1}, np.arange(3)] * 3,
        complex=ROWS * 1j,
        huge=[10**30] * 9,
        cut=pd.Series(["\ud83d"] * 9, dtype=object),
        nothing=pd.Categorical([None] * 9),
    )
    frame = pd.concat([frame, frame[["mixed"]]], axis=1)
    assert estimates(client.fit("y ~ x", frame)) == least_squares(Y, X)


def test_an_unused_polars_column_may_too(local):
    frame = pl.DataFrame(COLUMNS).with_columns(
        day=pl.date(2024, 1, 1),
        things=pl.Series([object()] * 9, dtype=pl.Object),
        huge=pl.lit(10**30, pl.Int128),
    )
    for table in (frame, frame.drop("things", "huge").to_arrow()):
        assert estimates(local.fit("y ~ x", table)) == least_squares(Y, X)


def test_a_column_of_mixed_types_keeps_its_labels_and_its_gaps(local):
    labels = [{"a": 1, "b": "b", "c": 2.5, None: np.nan}[label] for label in G]
    fit = local.fit("y ~ factor(g)", {"y": Y, "g": labels})
    assert estimates(fit) == least_squares(Y, *dummies("c", "b"))


def test_decimals_among_floats_are_numbers(local):
    x = [Decimal(value) if value == 4 else value for value in X]
    assert estimates(local.fit("y ~ x", pd.DataFrame({"y": Y, "x": x}))) == least_squares(Y, X)


def test_weights_and_clusters_may_be_values_beside_a_frame(client, api):
    weights, firms = pd.Series(ROWS + 1.0), np.array(list("pqrstpqrs"))
    frame = pd.DataFrame({"y": Y, "x": X})
    fit = client.fit("y ~ .", frame, weights=weights, cluster=firms)
    assert estimates(fit) == least_squares(Y, X, weights=ROWS + 1.0)
    as_json = api.fit("y ~ .", {"y": Y, "x": X}, weights=ROWS + 1.0, cluster=firms)
    assert fit.model_dump(exclude_unset=True) == as_json
    with pytest.raises(Problem, match="`weights` has 2 values, but `data` has 9 rows"):
        client.fit("y ~ x", frame, weights=[1, 2])
    with pytest.raises(Problem, match="by two columns"):
        client.fit("y ~ x", frame, cluster=["x", "y"])
    with pytest.raises(Problem, match="With a file, `weights` must name"):
        client.fit("y ~ x", TABLES["bytes"], weights=weights)


def test_matrices_and_samples_may_be_arrays_or_series(client):
    frame = pd.DataFrame({"x": X, "row": ROWS}).convert_dtypes()
    for matrix in (frame, np.array([X, ROWS], float).T):
        fit = client.fit(X=matrix, y=pd.Series(Y), level=np.float32(0.5))
        assert estimates(fit) == least_squares(Y, X, ROWS)
    assert client.ttest(frame["x"], range(9)).estimate == pytest.approx(60 / 8 - 4)


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ x", "data": {"y": [1, 2, 4, 3], "x": [1, 2, 3, np.inf]}},
        {"X": [[1], [2], [3], [np.inf]], "y": [1, 2, 4, 3]},
        {"X": [1, 2, 3, 4], "y": np.array([1, 2, 4, -np.inf])},
    ],
)
def test_infinity_is_not_taken_for_a_missing_value(local, fields):
    with pytest.raises(Problem, match="infinite"):
        local.fit(**fields)


def test_what_is_not_a_table_is_named(local):
    with pytest.raises(TypeError, match="not Series"):
        local.fit("y ~ x", pd.Series(Y))
    with pytest.raises(Problem, match="'x' has 2 values, but 'y' has 9"):
        local.fit("y ~ x", {"y": Y, "x": np.arange(2)})


@given(st.lists(st.text("ab ,\"'[]%&+=é\n", min_size=1), min_size=2, max_size=4, unique=True))
def test_any_label_survives_as_a_cell_and_as_an_option(local, remote, labels):
    labels = [f"<{label}>" for label in labels]
    data = {"g": labels * 2, "y": [*range(len(labels)), *range(1, len(labels) + 1)]}
    for client in (local, remote):
        fit = client.fit("y ~ g", data, levels={"g": labels})
        assert client.describe(fit).inputs[0].levels == labels
        assert estimates(fit) == pytest.approx([0.5, *range(1, len(labels))])
