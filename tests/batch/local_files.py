"""Rows saved as several unlike files, and the command run on them in this process."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from leastwise.cli import main


def study(n=600):
    """Sorted so that levels, ranges and dates differ from part to part."""
    random = np.random.default_rng(5)
    rows = pd.DataFrame(
        {
            "x": np.sort(random.uniform(1, 50, n)).round(3),
            "arm": np.repeat(["c", "b", "a"], n // 3),
            "day": (
                pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 99, n), "D")
            ).date,
            "flag": random.random(n) < 0.5,
            "w": random.integers(0, 4, n),
            "site": random.integers(0, 25, n),
            "note": random.choice(["plain", 'two\nlines, "quoted"\n', "é\n\n1,2"], n),
        }
    )
    rows["y"] = (2 + rows.x + random.normal(0, 1 + rows.x / 9, n)).round(4)
    rows.loc[::41, "x"] = np.nan
    return rows


def save_unlike(rows, folder):
    paths = [folder / name for name in ("a.csv", "b.parquet", "c.txt", "d.csv")]
    first, second, third, fourth = (rows[k * len(rows) // 4 :][: len(rows) // 4] for k in range(4))
    first.to_csv(paths[0], index=False)
    second.iloc[:, ::-1].to_parquet(paths[1], row_group_size=60)
    third.rename(columns=str.upper).to_csv(paths[2], sep="\t", encoding="utf-16")
    fourth.to_csv(paths[3], sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n")
    return paths


def run(*arguments):
    return CliRunner().invoke(main, ["fit", *map(str, arguments)], catch_exceptions=False)


def fitted(*arguments):
    result = run(*arguments, "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def refused(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def assert_same(found, expected):
    """Equal to rounding. The model strings are left out, as they hold the last bits."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected.keys() - {"model"}:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-8, abs=1e-12)
    else:
        assert found == expected
