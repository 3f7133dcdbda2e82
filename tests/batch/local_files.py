"""Rows saved as several unlike files, and the command run on them in this process."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from leastwise.cli import main
from tests.service import codes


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


# How a column is spelt in most rows, and in a few.
SPELLINGS = [
    (str, "0{}".format),
    (str, "{}.0".format),
    (str, "<{}".format),
    (str, lambda _: ".."),
    (str, lambda _: "-999"),
    (str, "{}.020".format),
    ("{}.020".format, "{},5".format),
    ("{},5".format, "{}.020".format),
    ("{}.5".format, "{},5".format),
    ("{}.1".format, "{}.10".format),
    ("${}".format, "¥{}".format),
    ("${}".format, str),
    ("g{}".format, "G{}".format),
    ("g{}".format, str),
    (lambda _: "", "g{}".format),
    (lambda k: "True" if k % 2 else "False", lambda _: "TRUE"),
    ("0{}/02/2024".format, "2{}/02/2024".format),
    ("02/2{}/75".format, "02/2{}/55".format),
]


def awkward_case(chance):
    """Lines of a file in which what decides a column may stand anywhere, and a request."""
    n, (usual, rare) = chance.choice([40, 700, 1300]), chance.choice(SPELLINGS)
    start = chance.choice([0, n // 2, n - 9])
    odd = range(start, start + chance.choice([0, 5, n]))
    separator, every = chance.choice(";\t"), chance.choice([0, 0, n, 97])
    rows, subtotal = [], 0
    for k in range(n):
        subtotal += (y := chance.randrange(10, 99))
        rows.append([f"r{k}", (rare if k in odd else usual)(chance.randrange(1, 6)), y])
        if every and (k % every == every - 1 or k == n - 1):
            rows.append(["Total", "", subtotal])
            subtotal = 0
    lines = [separator.join(map(str, row)) + "\n" for row in [["id", "x", "y"], *rows]]
    formula = chance.choice(["y ~ x", "y ~ x", "y ~ I(x)", "y ~ factor(x)", "y ~ 1"])
    return lines, formula, {"cluster": "x"} if formula == "y ~ 1" else {}, chance


def assert_agree(api, folder, case, *flags):
    """/fit, the command on the file, and the command on the file cut in three."""
    (header, *lines), formula, options, chance = case
    cuts = [0, *sorted(chance.sample(range(1, len(lines)), 2)), len(lines)]
    paths = [folder / f"{k}.csv" for k in range(4)]
    for path, (start, stop) in zip(paths, [(0, None), *pairwise(cuts)], strict=True):
        path.write_text(header + "".join(lines[start:stop]))
    expected = api.send_file("/fit", paths[0].read_bytes(), formula=formula, **options)
    flags = [*flags, *(f"--{name}={value}" for name, value in options.items()), "--json"]
    whole, split = run(formula, paths[0], *flags), run(formula, *paths[1:], *flags)
    assert whole.exit_code == (expected.status_code != 200), (whole.stderr, expected.text[:300])
    # A decimal mark and an order of dates belong to a file, so each piece must show its own.
    if "--decimal" in split.stderr or "--date-order" in split.stderr:
        results = [whole]
    else:
        results = [whole, split]
    for result in results:
        assert result.exit_code == whole.exit_code, (result.stderr, expected.text[:300])
        if not result.exit_code:
            found, wanted = json.loads(result.stdout), expected.json()
            assert sorted(codes(found)) == sorted(codes(wanted))
            assert_same(found | {"warnings": []}, wanted | {"warnings": []})
