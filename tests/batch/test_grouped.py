"""Absorbed effects and many fits on files give what the service gives on the same rows."""

import pytest

from leastwise.design import grouping
from tests.batch.local_files import assert_same, fitted, refused, run, study
from tests.service import answer


@pytest.fixture
def small_parts():
    """Each of the four files is one part, since these fits take many passes."""


def served(api, path, formula, **options):
    return answer(api.send_file(path, study().to_csv(index=False), formula=formula, **options))


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name}", value)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster": "site", "weights": "w"},
        {"cluster": "site + day"},
        {"cluster": "site", "covariance": "CR1", "weights": "w"},
        {"covariance": "HC3", "include": "effects"},
    ],
)
def test_absorbed_effects_are_those_of_one_table(api, files, options):
    formula = "y ~ log(x) + flag | site + day + arm:flag"
    assert_same(fitted(formula, *files, *flags(options)), served(api, "/fit", formula, **options))


@pytest.mark.parametrize(
    ("held", "options"),
    [
        (2**23, {"by": "day", "covariance": "HC1", "adjust": "fdr"}),
        (1_600, {"by": "w", "cluster": "arm"}),
        (20, {"by": "arm", "covariance": "HAC", "lags": 2}),
    ],
    ids=["together", "together, from lots of whole groups", "one by one, streamed"],
)
def test_many_fits_are_those_of_one_table(api, files, monkeypatch, held, options):
    monkeypatch.setattr(grouping, "_HELD_VALUES", held)
    formula = "cbind(y, sqrt(site)) ~ x + flag"
    found = fitted(formula, *files, *flags(options))
    assert_same(found, served(api, "/fit-many", formula, **options))


@pytest.mark.parametrize("absorbed", ["", "| site "])
def test_instruments_give_what_they_give_on_one_table(api, files, absorbed):
    formula, options = f"y ~ flag {absorbed}| x ~ I(arm == 'a')", {"cluster": "site"}
    assert_same(fitted(formula, *files, *flags(options)), served(api, "/fit", formula, **options))


def test_many_fits_print_as_a_table(files):
    lines = run("y ~ x", *files, "--by", "arm", "--by", "flag").stdout.splitlines()
    assert lines[2].split()[:4] == ["arm", "flag", "response", "term"]
    assert lines[3].split()[:5] == ["a", "false", "y", "(Intercept)", "ok"]
    assert "--by" in refused("y ~ x", *files, "--adjust", "holm")
    assert "--include" in refused("y ~ x", *files, "--by", "arm", "--include", "vcov")
