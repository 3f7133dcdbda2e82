"""`leastwise fit` on files that are cut into many parts."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from typer.main import get_command
from typer.testing import CliRunner

from leastwise.analyses import fit as fitting
from leastwise.api.catalog import ENDPOINTS
from leastwise.cli import main
from leastwise.design import transforms
from tests.batch.local_files import assert_same, fitted, refused, run, study
from tests.service import LEASTWISE, answer, codes, column

WHOLE = study().to_csv(index=False)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * arm + day + flag + note", {"include": ["vcov", "anova", "diagnostics"]}),
        ("y ~ ns(x, 3) + offset(w) + I(weekday(day) > 5 | x > 1)", {"frequencies": "w"}),
        ("y ~ .", {"level": 0.8}),
        ("log(y + 9) ~ poly(scale(x), 3) + factor(w) + center(site)", {}),
        ("y ~ x + arm", {"weights": "w", "levels": '{"arm": ["b", "c", "a"]}'}),
        ("y ~ scale(x)", {"frequencies": "w", "include": ["anova"], "anova_type": 1}),
        *[("y ~ x + arm", {"covariance": f"HC{k}", "weights": "w"}) for k in range(4)],
        ("y ~ x + arm", {"cluster": "site"}),
        ("y ~ x", {"cluster": "day"}),
        ("y ~ (scale(x) || site) + (1 | arm/flag)", {"method": "ml", "include": ["effects"]}),
        ("y ~ x", {"covariance": "HAC", "lags": 70}),
    ],
)
def test_it_equals_a_request_with_all_the_rows(api, files, formula, options):
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    expected = answer(api.send_file("/fit", WHOLE, formula=formula, **options))
    assert_same(fitted(formula, *files, *flags), expected)


def test_knots_from_a_sample_give_nearly_the_same_spline(api, files, monkeypatch):
    monkeypatch.setattr(transforms, "_MOST_STREAMED_VALUES", 100)
    exact = answer(api.send_file("/fit", WHOLE, formula="y ~ ns(x, 3)"))["coefficients"]
    found = fitted("y ~ ns(x, 3)", *files)["coefficients"]
    gaps = (column(found, "estimate") - column(exact, "estimate")) / column(exact, "std_error")
    assert 0 < np.abs(gaps).max() < 0.5


def test_it_equals_statsmodels(files):
    expected = smf.ols("y ~ arm + x", study()).fit(cov_type="HC3")
    found = fitted("y ~ arm + x", *files, "--covariance", "HC3")["coefficients"]
    assert column(found, "estimate") == pytest.approx(expected.params.to_numpy())
    assert column(found, "std_error") == pytest.approx(expected.bse.to_numpy())


def test_it_prints_the_summary(api, files):
    expected = api.send_file("/fit", WHOLE, "text/plain", formula="y ~ x + arm").text
    assert run("y ~ x + arm", *files).stdout == expected


def test_shards_fitted_like_a_model_merge(api, files):
    whole = fitted("y ~ poly(x, 2) + arm", *files)
    models = [fitted("--like", whole["model"], path)["model"] for path in files]
    assert_same(api.call("/merge", models=models)["coefficients"], whole["coefficients"])


def test_what_would_not_be_printed_is_refused(files):
    for extra, reason in (("vcov", "--json"), ("effects", "--json"), ("rows", "is not one of")):
        result = run("y ~ x + (1 | site)", *files, "--include", extra)
        assert result.exit_code
        assert reason in result.stderr


def test_the_version_is_that_of_the_service(api):
    shown = CliRunner().invoke(main, ["--version"]).stdout
    assert shown == f"leastwise {api.get('/health').json()['version']}\n"


def test_what_needs_every_row_at_once_is_null(files, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_STREAMED_RESIDUALS", 100)
    result = fitted("y ~ w", *files)
    assert result["summary"]["residual_quantiles"] is None
    assert set(codes(result)) == {"needs_rows"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_awkward_text_is_cut_between_rows(tmp_path, encoding, end):
    notes = ['5" pipe', '"a\n\n•, ""b""\n"', "上", '"\n"', ' "c,\nd"', '"' + "long\n" * 500 + '"']
    lines = [f"{k},{notes[k % 5 if k % 97 else 5]},{k % 7}\n" for k in range(500)]
    text = "Title\n\nx,note,y\n" + "".join(lines)
    path = tmp_path / "notes.csv"
    path.write_bytes(text.replace("\n", end).encode(encoding))
    result = fitted("y ~ x", path)
    assert result["summary"]["n"] == 500
    slope, intercept = np.polyfit(range(500), np.arange(500) % 7, 1)
    assert column(result["coefficients"], "estimate") == pytest.approx([intercept, slope])
    path.write_bytes((text + "oops,a,1\n").replace("\n", end).encode(encoding))
    line = text.count("\n") + 1
    assert f"{path}: Column 'x', line {line}: 'oops'" in refused("y ~ x", path)


def test_a_later_part_settles_a_doubt(tmp_path):
    path = tmp_path / "days.csv"
    rows = "01/02/2024;1,000\n" * 400 + "03/02/2024;3,000\n" * 400
    path.write_text(f"day;y\n{rows}")
    assert "--date-order" in refused("y ~ day", path, "--decimal", ",")
    path.write_text(f"day;y\n{rows}13/02/2024;13,0\n")
    assert fitted("y ~ day", path)["coefficients"][1]["estimate"] == pytest.approx(1)


def test_a_column_that_starts_empty_or_changes_its_kind(tmp_path):
    path = tmp_path / "late.csv"
    path.write_text("g,y\n" + ",1\n" * 2000 + "a,1\nb,3\n" * 400)
    assert column(fitted("y ~ g", path)["coefficients"], "estimate") == pytest.approx([1, 2])
    path.write_text("g,y\n" + "none,1\n" * 600 + "5,1\n6,3\n" * 2000)
    assert "factor()" in refused("y ~ g", path)


def test_labels_that_are_spelt_alike_are_joined_or_kept_apart(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("sex,y\n" + "Female,1\nMale,3\n" * 400 + "male,6\n" * 200)
    assert "'Male' and 'male'" in refused("y ~ sex", path)
    for kept, expected in (('"Male"', [1, 3]), ('"Male", "male"', [1, 2, 5])):
        found = fitted("y ~ sex", path, "--spellings", f'{{"sex": [{kept}]}}')["coefficients"]
        assert column(found, "estimate") == pytest.approx(expected)
    assert "--spellings is JSON" in refused("y ~ sex", path, "--spellings", "Male")


@pytest.mark.parametrize("path", ["/fit", "/fit-many"])
def test_every_option_of_the_service_has_a_flag_with_its_default(path):
    request = ENDPOINTS[path].request
    of_pictures = {"plot", "lines", "segments", "predictor", "group", "terms", "width"}
    names = request.model_fields.keys() - {"formula", *request.json_only, *of_pictures}
    flags = {flag.opts[0]: flag.default for flag in get_command(main).commands["fit"].params}
    expected = {f"--{name.replace('_', '-')}": request.model_fields[name].default for name in names}
    assert expected.items() <= flags.items()


def test_totals_and_notes_at_the_end(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("x,y\n" + "1,2\n2,4\n" * 700 + "Total,4200\n\nIn euros\n")
    result = fitted("y ~ 1", path)
    assert result["coefficients"][0]["estimate"] == pytest.approx(3)
    assert (
        result["warnings"][0]["message"]
        == f"{path}: Left out line 1402, a row of totals or statistics."
    )


def test_an_error_names_the_file_and_the_place(files, tmp_path):
    other = tmp_path / "other.parquet"
    pd.DataFrame({"x": [1.0] * 120 + [-1.0], "y": 2.0}).to_parquet(other)
    message = refused("y ~ log(x)", files[0], other)
    assert f"{other}: " in message
    assert "row 121" in message
    assert f"{other}: There is no column 'arm'" in refused("y ~ arm", files[0], other)
    assert f"{files[0]}: Column 'x' has no value on line 2" in refused(
        "y ~ x", *files, "--missing", "error"
    )
    assert "absent.csv: No such file" in refused("y ~ x", tmp_path / "absent.csv")
    assert "folder" in refused("y ~ x", tmp_path)
    assert "files" in refused("y ~ x")
    assert "covariance" in refused("y ~ x", files[0], "--covariance", "CR1")


@pytest.mark.parametrize("flag", ["--weights", "--frequencies", "--cluster"])
def test_an_unset_shell_variable_does_not_pass_for_no_option(files, flag):
    assert f"{flag} must name a column" in refused("y ~ x", files[0], flag, "")


def test_without_the_extra_it_says_how_to_install_it(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "leastwise[dask]" in refused("y ~ x", *files, "--scheduler", "local")


def test_a_plain_fit_loads_no_other_kind_of_model(files):
    command = [sys.executable, "-X", "importtime", LEASTWISE, "fit", "y ~ x", files[0]]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "leastwise.models.least_squares" in loaded
    unused = (".mixed", ".absorbed", ".posterior", ".grouped", "leastwise.api", "fastapi")
    assert [name for name in unused if name in loaded] == []


def test_a_terminal_gets_a_progress_bar(files):
    screen, terminal = pty.openpty()
    command, variables = [LEASTWISE, "fit", "y ~ x", files[0]], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=variables) as fit:
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while piece := reader.read(4096):
                shown += piece
        assert b"Pass " in shown
        assert b"Pass " not in fit.stdout.read()
    assert fit.returncode == 0
