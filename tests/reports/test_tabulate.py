"""/tabulate: its numbers are statsmodels', and a user's text stays text in every form."""

import csv
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from markdown_it import MarkdownIt

import leastwise
from tests.service import codes

LATEX = "application/x-latex"
AWKWARD = [
    r"\input{x} 5% & $y$ #1 a_b ^ ~",
    "<script>alert(1)</script> &amp;",
    "[a](http://b.example) | *c* `d`",
    "[1em] -- www.example.com",
    "=1+1",
]


@pytest.fixture(scope="module")
def panel():
    random = np.random.default_rng(31)
    firm = np.repeat(np.arange(12), 5)
    x, w, noise = random.normal(size=(3, 60))
    y = 2 - x + 0.3 * w + random.normal(size=12)[firm] + noise
    return {"y": y, "x": x, "w": w, "firm": [f"f{index}" for index in firm]}


@pytest.fixture(scope="module")
def models(api, panel):
    return [
        api.fit("y ~ x", panel)["model"],
        api.fit("y ~ x + w", panel, covariance="HC3")["model"],
        api.fit("y ~ x + w | firm", panel)["model"],
        api.fit("y ~ x + (1 | firm)", panel)["model"],
    ]


def written(api, accept, **fields):
    response = api.send_json("/tabulate", accept, **fields)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == f"{accept}; charset=utf-8"
    return response.text


def cells_of(markup):
    root = ElementTree.fromstring(f"<div>{markup}</div>")
    return [["".join(cell.itertext()) for cell in row] for row in root.iter("tr")], root


def test_each_estimate_stands_over_its_standard_error(api, panel, models):
    frame = pd.DataFrame(panel)
    plain = smf.ols("y ~ x", frame).fit()
    robust = smf.ols("y ~ x + w", frame).fit(cov_type="HC3", use_t=True)
    result = api.call("/tabulate", models=models[:2], terms=["w", "x"], digits=2, stars=False)
    assert result["table"]["header"] == [["", "(1)", "(2)"], ["", "y", "y"]]
    assert result["table"]["body"] == [
        ["w", "", f"{robust.params['w']:.2f}"],
        ["", "", f"({robust.bse['w']:.2f})"],
        ["x", f"{plain.params['x']:.2f}", f"{robust.params['x']:.2f}"],
        ["", f"({plain.bse['x']:.2f})", f"({robust.bse['x']:.2f})"],
    ]
    assert result["table"]["footer"] == [
        ["Standard errors", "classical", "HC3"],
        ["Observations", "60", "60"],
        ["R²", f"{plain.rsquared:.2f}", f"{robust.rsquared:.2f}"],
    ]
    w = result["coefficients"][0]
    assert w["estimate"] == [None, pytest.approx(robust.params["w"])]
    assert w["p_value"] == [None, pytest.approx(robust.pvalues["w"])]


def test_stars_count_the_thresholds_that_a_p_value_is_under(api, panel, models):
    p_value = float(smf.ols("y ~ x", pd.DataFrame(panel)).fit().pvalues["x"])
    assert 0.001 < p_value < 0.01
    usual = api.call("/tabulate", models=models[:1], terms="x")["table"]
    assert usual["body"][0][1].count("*") == 2
    assert usual["note"].endswith("* p < 0.05, ** p < 0.01, *** p < 0.001")
    stars = [p_value * 0.99, 0.1, p_value * 1.01, 0.5]
    own = api.call("/tabulate", models=models[:1], terms="x", stars=stars)["table"]
    assert own["body"][0][1].count("*") == 3


def test_the_lines_below_say_what_each_fit_has(api, panel, models):
    lines = {
        row["label"]: row["values"] for row in api.call("/tabulate", models=models)["statistics"]
    }
    frame = pd.DataFrame(panel)
    dummies, mixed = smf.ols("y ~ x + w + firm", frame), smf.mixedlm("y ~ x", frame, groups="firm")
    assert lines["Effects: firm"] == [None, None, "Yes", None]
    assert lines["Standard errors"] == ["classical", "HC3", "CR2 by firm", "classical"]
    assert lines["R²"][2:] == [pytest.approx(dummies.fit().rsquared), None]
    sd = np.sqrt(mixed.fit().cov_re.iloc[0, 0])
    assert lines["SD: (Intercept) by firm"] == [None, None, None, pytest.approx(sd, rel=1e-3)]


def test_a_small_coefficient_is_not_shown_as_zero(api, panel):
    data = panel | {"x": panel["x"] * 1e7}
    expected = smf.ols("y ~ x", pd.DataFrame(data)).fit()
    model = api.fit("y ~ x", data)["model"]
    body = api.call("/tabulate", models=[model], terms="x", stars=False)["table"]["body"]
    assert float(body[0][1]) == pytest.approx(expected.params["x"], rel=0.01)
    assert float(body[1][1].strip("()")) == pytest.approx(expected.bse["x"], rel=0.05)
    assert r"\times 10^{-" in written(api, LATEX, models=[model])


def test_an_aliased_term_is_na_and_its_warning_names_the_model(api, panel, models):
    aliased = api.fit("y ~ x + I(2 * x)", panel)
    result = api.call("/tabulate", models=[models[0], aliased["model"]])
    assert result["table"]["body"][-2] == ["I(2 * x)", "", "NA"]
    assert codes(result) == codes(aliased)
    assert result["warnings"][0]["message"].startswith("Model 2: ")


def test_html_markdown_and_text_hold_the_same_cells(api, models):
    table = api.call("/tabulate", models=models)["table"]
    expected = table["header"] + table["body"] + table["footer"]
    assert cells_of(written(api, "text/html", models=models))[0] == expected
    markdown = written(api, "text/markdown", models=models)
    assert cells_of(MarkdownIt().enable("table").render(markdown))[0] == expected
    lines = written(api, "text/plain", models=models).splitlines()
    printed = [re.split(" {2,}", line.strip()) for line in lines if not line.startswith("---")]
    assert printed[:-1] == [list(filter(None, line)) for line in expected]


def test_csv_has_bare_numbers_since_brackets_mean_negative(api, panel, models):
    expected = smf.ols("y ~ x", pd.DataFrame(panel)).fit()
    text = written(api, "text/csv", models=models[:2], names=["OLS", "OLS"], digits=6)
    lines = {line[0]: line[1:] for line in csv.reader(io.StringIO(text))}
    assert lines["term"] == ["OLS", "OLS"]
    assert float(lines["x"][0]) == pytest.approx(expected.params["x"], abs=1e-6)
    assert float(lines["x (std. error)"][0]) == pytest.approx(expected.bse["x"], abs=1e-6)
    assert float(lines["x (p-value)"][0]) == pytest.approx(expected.pvalues["x"], rel=0.01)


@pytest.fixture(scope="module")
def awkward(api, panel):
    """A request with awkward text as its names and as the levels in its terms."""
    data = panel | {"g": (["!", *AWKWARD] * 10)}
    model = api.fit("y ~ g", data)["model"]
    return {"models": [model] * len(AWKWARD), "names": AWKWARD}


@pytest.mark.parametrize("form", ["text/html", "text/markdown"])
def test_users_text_stays_text_in_a_page(api, awkward, form):
    markup = written(api, form, **awkward)
    if form == "text/markdown":
        assert not re.search(r"(?<!\\)(://|\$)|www\.", markup)
        markup = MarkdownIt().enable("table").render(markup)
    cells, root = cells_of(markup)
    assert cells[0] == ["", *AWKWARD]
    assert {f"g[{level}]" for level in AWKWARD} <= {line[0] for line in cells}
    allowed = {"div", "table", "caption", "thead", "tbody", "tr", "th", "td", "span", "p"}
    assert {element.tag for element in root.iter()} <= allowed


def test_users_text_stays_text_in_a_spreadsheet(api, awkward):
    header = next(csv.reader(io.StringIO(written(api, "text/csv", **awkward))))
    assert header[1:] == [*AWKWARD[:-1], "'=1+1"]


def test_users_text_stays_text_in_latex(api, awkward):
    header = written(api, LATEX, **awkward).splitlines()[2]
    assert header.split(" & ")[1] == (
        r"\textbackslash{}input\{x\} 5\% \& \$y\$ \#1 a\_b \textasciicircum{} \textasciitilde{}"
    )
    assert len(header.split(" & ")) == 1 + len(AWKWARD)


def test_a_line_break_in_a_name_does_not_break_the_table(api, models):
    for form in ("text/plain", "text/markdown", LATEX):
        plain = written(api, form, models=models[:1], names=["a"])
        broken = written(api, form, models=models[:1], names=["a\n\nb"])
        assert broken.count("\n") == plain.count("\n")


def test_bad_requests_name_their_cause(api, panel, models):
    many = api.call("/fit-many", formula="y ~ x", data=panel, by="firm")["model"]
    posterior = api.call("/posterior", model=models[0])["model"]
    assert api.refused("/tabulate", models=[models[0], many]).startswith("Model 2: ")
    assert "posterior" in api.refused("/tabulate", models=[posterior])
    assert api.refused("/tabulate", models=[models[0], "x"]).startswith("Model 2: ")
    assert "12" in api.refused("/tabulate", models=models[:1] * 13)
    assert "2 names for 4 models" in api.refused("/tabulate", models=models, names=["a", "b"])
    assert "Did you mean 'x'" in api.refused("/tabulate", models=models, terms=["X"])


def test_the_python_client_takes_fits_and_shows_the_table(api, panel):
    client = leastwise.Client()
    fits = [client.fit("y ~ x", panel), client.fit("y ~ x + w", panel)]
    strings = [fit.model for fit in fits]
    table = client.tabulate(fits)
    assert table._repr_html_() == written(api, "text/html", models=strings)
    assert str(table) == written(api, "text/plain", models=strings)
    assert client.latex.tabulate(fits) == written(api, LATEX, models=strings)
    assert table.coefficients["w"].estimate == [None, fits[1].coefficients["w"].estimate]
