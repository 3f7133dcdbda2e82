"""The command line reads files as /fit would read them joined."""

import random
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest

from leastwise.batch import fitting
from tests.batch.local_files import assert_agree, awkward_case, fitted, refused
from tests.service import codes


@pytest.mark.parametrize("seed", range(60))
def test_fit_and_the_command_agree_or_all_refuse(api, tmp_path, seed):
    assert_agree(api, tmp_path, awkward_case(random.Random(seed)))


def saved(folder, *texts):
    paths = [folder / f"{k}.csv" for k in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


@pytest.mark.parametrize("separator", [";", "\t"])
def test_the_last_rows_of_a_file_settle_its_dots(tmp_path, separator):
    text = "x;y\n" + "51;1.020\n101;2.020\n" * 900 + "0,5;10\n"
    (path,) = saved(tmp_path, text.replace(";", separator))
    assert fitted("y ~ x", path)["coefficients"][1]["estimate"] == pytest.approx(20)


def test_conventions_belong_to_a_file_and_the_currency_to_the_column(tmp_path):
    doubtful, german = saved(tmp_path, 'x,y\n1,"1,100"\n2,"1,200"\n', "x;y\n3;1,5\n4;2,5\n")
    assert f"{doubtful}: Column 'y', line 2" in refused("y ~ x", german, doubtful)
    dollars, yen = saved(tmp_path, "x,y\n1,$5\n2,$7\n", "x,y\n3,600\n4,¥900\n")
    assert f"{yen}: Column 'y', line 3: '¥900' is in another" in refused("y ~ x", dollars, yen)
    dollars, yen = saved(tmp_path, "g,y\n$5,1\n$5,2\n", "g,y\n¥5,3\n¥5,4\n")
    assert fitted("y ~ factor(g)", dollars, yen)["coefficients"][1]["term"] == "factor(g)[¥5]"


def test_each_file_may_have_its_statistics(tmp_path):
    texts = "id,y\na,1.25\nb,2\nc,6\nMean,3.083\nMax,6\n", "id,y\nd,3\ne,7.75\nN,2\nSum,10.75\n"
    result = fitted("y ~ 1", *saved(tmp_path, *texts))
    assert (result["summary"]["n"], result["coefficients"][0]["estimate"]) == (5, pytest.approx(4))


def test_each_file_may_have_its_units_and_its_total(tmp_path):
    texts = ["id,y\n,kg\na,1\nb,2\nc,6\nTotal,9\n"] * 2
    paths = saved(tmp_path, *texts, "id,y\nd,3\ne,-999\n")
    assert f"line 6 of {paths[0]}" in refused("y ~ 1", *paths)
    arguments = ["y ~ 1", *paths, "--summary-rows=drop"]
    assert "-999" in refused(*arguments)
    result = fitted(*arguments, "--missing-values=-999")
    assert (result["summary"]["n"], result["coefficients"][0]["estimate"]) == (7, pytest.approx(3))
    result = fitted("y ~ 1", *paths, "--summary-rows=keep", "--missing-values=[]")
    assert result["summary"]["n"] == 10


@pytest.mark.parametrize("n_files", [1, 3])
@pytest.mark.parametrize("layout", ["shuffled cube", "means"])
def test_summaries_may_cover_rows_of_other_parts_and_files(tmp_path, layout, n_files):
    rows = pd.DataFrame(product("abcdefghijklmno", repeat=3), columns=["u", "v", "w"])
    rows["y"] = np.random.default_rng(0).normal(50, 9, len(rows)).round(2)
    groups = rows.groupby("u", as_index=False).y
    if layout == "means":
        summaries = [groups.mean().assign(v="Mean"), groups.std().assign(v="SD")]
        table = pd.concat([rows, *summaries]).sort_values("u", kind="stable")
    else:
        table = pd.concat([rows, groups.sum(), rows.groupby("v", as_index=False).y.sum()])
        table = table.sample(frac=1, random_state=0)
    cuts = pairwise(
        np.linspace(0, len(table), n_files + 1, dtype=int) + ([0, 7, 9, 0] if n_files > 1 else 0)
    )
    texts = [table[start:stop].round(3).to_csv(index=False) for start, stop in cuts]
    result = fitted("y ~ 1", *saved(tmp_path, *texts))
    assert result["coefficients"][0]["estimate"] == pytest.approx(rows.y.mean(), rel=1e-12)
    assert codes(result) == ["totals_row"]


def test_a_code_may_recur_only_across_parts(tmp_path):
    lines = ["-200", *(f"{k % 23}.5" for k in range(2000)), "-200"]
    assert "holds -200" in refused("y ~ 1", *saved(tmp_path, "\n".join(["y", *lines])))


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16-be", "utf-32"])
def test_an_encoding_holds_for_every_part(tmp_path, encoding):
    path = tmp_path / "towns.csv"
    path.write_bytes(("g,y\n" + "上野,1\n東京,3\n" * 600).encode(encoding))
    _, slope = fitted("y ~ g", path, "--encoding", encoding)["coefficients"]
    assert (slope["term"], slope["estimate"]) == ("g[東京]", pytest.approx(2))


@pytest.mark.parametrize("share", [0, 0.5, 2])
def test_a_file_that_changes_between_passes_is_refused(tmp_path, monkeypatch, share):
    text = "x,y\n" + "".join(f"{k},{k % 7}\n" for k in range(2000))
    (path,), one_pass = saved(tmp_path, text), fitting.FileRows.map

    def then_change(*arguments):
        yield from one_pass(*arguments)
        path.write_text((2 * text)[: int(share * len(text))])

    monkeypatch.setattr(fitting.FileRows, "map", then_change)
    assert f"{path}: The file changed" in refused("y ~ x", path, "--covariance", "HC3")


def test_an_ordered_dictionary_keeps_its_order_across_parts(tmp_path):
    dose = pd.Categorical(["high"] * 90 + ["mid"] * 90 + ["low"] * 9, ["low", "mid", "high"], True)
    pd.DataFrame({"a.b": dose, "y": range(189)}).to_parquet(path := tmp_path / "doses.parquet")
    terms = [row["term"] for row in fitted("y ~ a.b", path)["coefficients"]]
    assert terms == ["(Intercept)", "a.b[mid]", "a.b[high]"]


def test_a_dictionary_in_a_later_file_makes_the_column_categories(tmp_path):
    (plain,) = saved(tmp_path, "x,y\n1,1\n2,5\n")
    pd.DataFrame({"x": pd.Categorical([1, 2]), "y": [3, 9]}).to_parquet(coded := tmp_path / "b")
    _, level = fitted("y ~ x", plain, coded)["coefficients"]
    assert (level["term"], level["estimate"]) == ("x[2]", pytest.approx(5))


def test_a_day_is_one_label_however_each_file_spells_it(tmp_path):
    texts = "x;y\n13.01.2020;1\n01.02.2020;5\n", "x,y\n1/13/2020,2\n2/1/2020,6\n"
    days = pd.to_datetime(["2020-01-13", "2020-02-01"])
    pd.DataFrame({"x": days, "y": [3, 10]}).to_parquet(typed := tmp_path / "typed")
    _, level = fitted("y ~ factor(x)", *saved(tmp_path, *texts), typed)["coefficients"]
    assert (level["term"], level["estimate"]) == ("factor(x)[2020-02-01]", pytest.approx(5))
