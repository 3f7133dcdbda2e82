"""The tables in an answer come back as frames that line up with the caller's rows."""

import copy
import io
import pickle
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal, assert_series_equal
from statsmodels.stats.anova import anova_lm

from leastwise import Problem, ServiceWarning
from tests.samples import study

FRAME = pd.DataFrame(study(), pd.Index(np.arange(60)[::-1] * 7, name="subject"))
OLS = smf.ols("y ~ x + g", FRAME).fit()
TYPED = pd.DataFrame(
    {
        "x": [0.0, 1.0, -1.0],
        "id": [2**60 + 1, 7, 999],
        "visit": pd.array([1, None, 3], "Int64"),
        "day": pd.to_datetime(["2024-02-29", None, "2024-03-01"]),
        "moment": pd.date_range("2024-03-31", periods=3, freq="90min", tz="Europe/Paris"),
        "arm": pd.Categorical(["=b", "a", None], ["unused", "=b", "a"]),
        "paid": [True, False, True],
        "code": ["007", "NA", " a"],
    },
    ["c", "a", "b"],
)


@pytest.fixture(scope="module")
def line(local):
    return local.fit("y ~ x", FRAME)


def same_series(found, expected):
    assert_series_equal(found, expected, check_names=False)


def test_rows_and_predictions_have_the_callers_index(client):
    fit = client.fit("y ~ x + g", FRAME, include="rows")
    same_series(fit.rows.to_pandas().residual, OLS.resid)
    chosen = FRAME[FRAME.x > 0]
    same_series(client.predict(fit, chosen).predictions.to_pandas().fit, OLS.predict(chosen))
    for copied in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert copied == fit
        same_series(copied.rows.to_pandas().fitted, OLS.fittedvalues)


def test_every_way_of_sending_pandas_rows_keeps_the_index(local, line):
    gappy = FRAME.assign(x=FRAME.x.mask(FRAME.z > 4))
    tables = [
        local.fit("y ~ x", gappy, include="rows").rows,
        local.fit("y ~ x", dict(FRAME), include="rows").rows,
        local.fit(X=FRAME[["x", "z"]], y=FRAME.y, include="rows").rows,
        local.predict(local.fit("y ~ x + g", FRAME), {"x": FRAME.x, "g": "a"}),
        local.invert(line, FRAME.y, solve_for="x").solutions,
        local.simulate(model=line, data=FRAME).dataset,
    ]
    for table in tables:
        assert table.to_pandas().index.identical(FRAME.index)
    assert tables[0].to_pandas().fitted.isna().equals(gappy.x.isna())


def test_a_table_that_is_as_long_by_chance_does_not_get_the_index(local):
    fit = local.fit("y ~ x + z", FRAME[:3])
    assert list(fit.coefficients.to_pandas().index) == [0, 1, 2]


def test_pandas_own_constructor_takes_columns_for_columns(local):
    rows = local.fit("y ~ x + g", FRAME, include="rows").rows
    assert pd.DataFrame(rows).fitted.tolist() == pytest.approx(OLS.fittedvalues.tolist())
    assert_frame_equal(pd.DataFrame(dict(rows)), pd.DataFrame(rows))


def test_the_tables_of_every_kind_go_into_each_library(local, line):
    fit = local.fit("y ~ x + g", FRAME, include=["anova", "vcov", "rows"])
    mixed = local.fit("y ~ x + (1 | g)", FRAME, include="effects")
    many, means = local.fit_many("y ~ x", FRAME, by="h"), local.means(fit, "g")
    expected = [
        (fit.coefficients, 4, "p_value"),
        (fit.coefficients[1:], 3, "term"),
        (fit.anova, 3, "sum_sq"),
        (fit.rows, 60, "leverage"),
        (fit.vcov, 4, "g[b]"),
        (mixed.random, 1, "sd"),
        (mixed.effects, 3, "estimate.(Intercept)"),
        (mixed.effects[0], 3, "levels"),
        (means.means, 3, "at.g"),
        (many.fits, 2, "key.h"),
        (many.coefficients, 4, "estimate"),
        (means.comparisons, 3, "estimate"),
        (local.posterior(line, draws=5).draws, 5, "coefficients.x"),
        (local.compare(["y ~ 1", "y ~ x"], FRAME).models, 2, "aic"),
        (local.describe(fit).inputs, 2, "kind"),
        (local.power(model=line, data=FRAME, replicates=5).terms, 2, "power"),
    ]
    for table, n, name in expected:
        for frame in (table.to_pandas(), pl.DataFrame(table), pa.table(table)):
            assert len(frame[name]) == n
    assert means.means.to_pandas()["at.g"].tolist() == ["a", "b", "c"]
    assert "probability" in local.posterior(line).probabilities.to_pandas()
    assert fit.vcov.to_pandas().loc["x", "g[b]"] == pytest.approx(OLS.cov_params().x["g[T.b]"])


def test_a_covariance_is_still_a_matrix(local):
    fit = local.fit("y ~ x + g", FRAME, include="vcov")
    assert np.array(fit.vcov)[1, 1] == fit.vcov[1][1] == pytest.approx(OLS.bse.x**2)
    assert fit.vcov == fit.model_dump()["vcov"]


def test_an_answer_prints_its_tables(local, line):
    power = local.power(model=line, data=FRAME, replicates=5)
    title, headings, _, slope = str(power).splitlines()[:4]
    cells = dict(zip(headings.split(), slope.split(), strict=True))
    assert (title, cells["term"], cells["df"]) == ("terms:", "x", "58")
    assert "the first 30 of 60 rows" in str(local.predict(line, FRAME))


def test_an_entry_is_found_by_its_name(client):
    fit = client.fit("y ~ x + g", FRAME, include="anova")
    assert fit.coefficients["x"].estimate == pytest.approx(OLS.params.x)
    assert fit.anova["g"].df == 2
    assert fit.coefficients == list(fit.coefficients)
    assert (
        pd.DataFrame(fit.coefficients).term[1] == fit.model_dump()["coefficients"][1]["term"] == "x"
    )
    assert "g[b]" in fit.coefficients
    with pytest.raises(KeyError, match=r"The names are: .*g\[b\]"):
        fit.coefficients["g"]


def test_pandas_is_optional():
    script = """
import sys

class WithoutPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, WithoutPandas())
import leastwise, polars as pl
fit = leastwise.Client().fit("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 4]}, include="rows")
print(pl.DataFrame(fit.rows).shape)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stdout == "(3, 6)\n", ended.stderr


def test_kept_columns_of_a_frame_come_back_as_they_were(client, line):
    names = list(TYPED)
    predicted = client.predict(line, TYPED, keep=names)
    assert_frame_equal(predicted.kept.to_pandas(), TYPED)
    assert_frame_equal(predicted.to_pandas()[names], TYPED)
    assert predicted.kept["day"][0] == TYPED.day.iloc[0]
    assert '"2024-02-29T00:00:00"' in predicted.model_dump_json()
    assert pa.types.is_dictionary(pa.table(predicted.kept)["arm"].type)
    frame = pl.from_pandas(TYPED)
    assert pl.DataFrame(client.predict(line, frame, keep=names)).select(names).equals(frame)
    assert pl.DataFrame(client.table.predict(line, frame, keep=names)).select(names).equals(frame)


@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_kept_columns_of_a_typed_file_keep_their_types(client, line, save):
    file, names, frame = io.BytesIO(), list(TYPED), TYPED.reset_index(drop=True)
    getattr(frame, save)(file)
    request = {"model": line, "data": file.getvalue(), "keep": names}
    table = client.table.predict(**request).select(names)
    assert table.to_pylist() == pa.table(frame).to_pylist()
    assert pa.types.is_dictionary(table["arm"].type)
    assert table["moment"].type.tz == "Europe/Paris"
    first = {name: values[0] for name, values in client.predict(**request).kept.items()}
    cells = [0.0, 2**60 + 1, 1, "2024-02-29", "2024-03-31T00:00:00+01:00", "=b", True, "007"]
    assert list(map(repr, first.values())) == list(map(repr, cells))
    row = "0.0,1152921504606846977,1,2024-02-29,2024-03-31T00:00:00+01:00,'=b,true,007,"
    assert client.csv.predict(**request).splitlines()[1].startswith(row)


def test_kept_columns_of_text_and_json_keep_their_types(local, api, line):
    text = b"x,id,day,paid\n" + b"".join(b"0,%d,2024-02-29,true\n" % n for n in [*range(7), 999])
    request = {"model": line, "data": text, "keep": ["id", "day", "paid"]}
    table = local.table.predict(**request)
    assert table.schema.types[:3] == [pa.int64(), pa.date32(), pa.bool_()]
    assert table["day"][0].as_py() == date(2024, 2, 29)
    assert local.csv.predict(**request).splitlines()[-1].startswith("999,2024-02-29,true,")
    rows = {"x": [0, 1], "id": [7, None]}
    csv = api.send_json("/predict", "text/csv", model=line.model, data=rows, keep="id").text
    assert [row.split(",")[0] for row in csv.splitlines()] == ["id", "7", ""]


def test_a_kept_time_loses_no_digit(local, line):
    times = ["2024-01-01T00:00:00.000000001", None]
    file = pd.DataFrame({"x": [0, 1], "t": pd.to_datetime(times)}).to_parquet()
    assert local.predict(line, file, keep="t").kept["t"] == times


def test_a_kept_column_is_never_emptied_in_silence(local, line):
    endless = pa.table({"x": [0, 1], "until": pa.array([1, 2**31 - 1], pa.date32())})
    with pytest.raises(Problem, match="'until', row 2: the date is infinite"):
        local.csv.predict(line, endless, keep="until")


def test_a_table_is_the_one_that_was_included(client):
    rows = client.table.fit("y ~ x + g", FRAME, include="rows")
    assert rows["residual"].to_pylist() == pytest.approx(OLS.resid.tolist())
    anova = pd.read_csv(io.StringIO(client.csv.fit("y ~ x + g", FRAME, include="anova")))
    assert anova.set_index("term").sum_sq["g"] == pytest.approx(anova_lm(OLS, typ=2).sum_sq["g"])
    vcov = client.table.fit("y ~ x + g", FRAME, include="vcov")
    assert vcov["x"][1].as_py() == pytest.approx(OLS.bse.x**2)
    apart = {"y": [1, 3, 11, 13], "g": [*"aabb"]}  # The mean squares are 100 and 2.
    effects = client.table.fit("y ~ 1 + (1 | g)", apart, include="effects")
    assert effects["estimate.(Intercept)"].to_pylist() == pytest.approx([-4.9, 4.9])
    for include in ("diagnostics", ["rows", "anova"]):
        with pytest.raises(Problem, match="hold one table"):
            client.csv.fit("y ~ x", FRAME, include=include)


def test_a_warning_about_a_table_carries_its_message(client):
    frame = FRAME.assign(**{"größe\n": FRAME.x.mask(FRAME.z > 4)})[["y", "größe\n"]]
    (expected,) = client.fit("y ~ .", frame).warnings
    with pytest.warns(ServiceWarning, match="Dropped .* 'größe") as caught:
        client.table.fit("y ~ .", frame)
    assert vars(caught[0].message) == vars(expected)


@pytest.mark.parametrize("options", [{"formula": "y ~ subject"}, {"cluster": "subject"}])
def test_a_column_in_the_index_says_what_to_do(client, options):
    with pytest.raises(Problem, match=r"'subject'\. It is in the index, so use reset_index\(\)"):
        client.fit(**{"formula": "y ~ x"} | options, data=FRAME)


def test_one_name_will_do_in_json(api, line):
    data = study()
    assert "anova" in api.fit("y ~ x", data, include="anova")
    assert len(api.call("/fit-many", formula="y ~ x", data=data, by="h")["fits"]["n"]) == 2
    assert len(api.call("/means", formula="y ~ g", data=data, of="g")["means"]) == 3
    assert len(api.call("/test", model=line.model, hypotheses="x = 1")["tests"]) == 1
    assert api.call("/formula", formula="y ~ x", add="z")["predictors"] == ["x", "z"]


def test_a_wrong_type_is_told_what_the_field_takes(api, line):
    request = {"model": line.model, "y": [1], "solve_for": "x"}
    detail = api.refused("/invert", **request, at={"g": ["a"]})
    assert detail == "`at.g`: it must be true, false, a number or text."
    assert "a whole number or a list" in api.refused("/invert", **request, replicates="2")
    assert "greater than or equal to 1" in api.refused("/invert", **request, replicates=0)
