"""Splines, offsets, logic and the parts of a date, each against columns that were made by hand."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from tests.samples import rows_of, study
from tests.service import codes, column

DATA = study()
X, Z, Y = (np.array(DATA[name]) for name in "xzy")
MOVED = DATA | {"rest": Y - np.log(Z)}
TIMES = [datetime(1968, 12, 20) + timedelta(hours=331 * step) for step in range(60)]
DATED = DATA | {"t": [time.isoformat() for time in TIMES]}


def estimates(fit):
    return column(fit["coefficients"], "estimate")


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_spline_is_natural_with_knots_at_the_quantiles(api, size):
    knots = np.quantile(np.repeat(X, DATA["count"]), np.linspace(0, 1, size + 1))
    basis = CubicSpline(knots, np.eye(size + 1), bc_type="natural")
    roots = np.sqrt(DATA["count"])
    heights = np.linalg.lstsq(basis(X) * roots[:, None], Y * roots)[0]
    new = np.array([-9, -0.3, 0.8, 7])
    inside = new.clip(X.min(), X.max())
    wanted = (basis(inside) + basis(inside, 1) * (new - inside)[:, None]) @ heights
    model = api.fit(f"y ~ ns(x, df = {size})", DATA, frequencies="count")["model"]
    found = api.call("/predict", model=model, data={"x": new})["predictions"]["fit"]
    assert found == pytest.approx(wanted, rel=1e-10)


def test_a_spline_has_the_coefficients_of_r(api):
    data = {"x": [1, 2, 4, 7, 8, 11, 15, 20], "y": [3, 1, 4, 1, 5, 9, 2, 6]}
    assert estimates(api.fit("y ~ ns(x, 3)", data)) == pytest.approx(
        [2.338406192, 4.239463964, 3.334692245, 2.414612333]
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("size", "rank", "rss"), [(2, 2, 67.14419), (4, 3, 57.30392)])
def test_a_knot_on_an_end_adds_nothing_as_in_r(api, sign, size, rank, rss):
    x = np.r_[np.zeros(60), 1:41]
    data = {"x": sign * x, "y": np.sin(x / 7) + np.cos(np.arange(1, 101))}
    fit = api.fit(f"y ~ ns(x, {size})", data)
    assert (fit["summary"]["rank"], fit["summary"]["rss"]) == (rank, pytest.approx(rss))
    found = api.call("/predict", model=fit["model"], data=data)
    assert found["score"]["rss"] == pytest.approx(rss)


def test_an_offset_is_fitted_as_if_taken_from_the_response(api):
    options = {"weights": "w", "include": ["rows", "anova"]}
    fit = api.fit("y ~ x * g + offset(log(z))", DATA, **options)
    moved = api.fit("rest ~ x * g", MOVED, **options)
    assert estimates(fit) == pytest.approx(estimates(moved))
    for name in ("r_squared", "f_statistic", "aic"):
        assert fit["summary"][name] == pytest.approx(moved["summary"][name])
    assert fit["rows"]["fitted"] == pytest.approx(moved["rows"]["fitted"] + np.log(Z))
    for path in ("/fit", "/posterior"):
        models = [one["model"] for one in (fit, moved)]
        if path == "/posterior":
            prior = {"kind": "normal", "mean": 0, "sd": 2}
            models = [api.call(path, model=model, prior=prior)["model"] for model in models]
        own, other = (api.call("/predict", model=model, data=MOVED) for model in models)
        for name in ("fit", "conf_low", "pred_high"):
            assert own["predictions"][name] == pytest.approx(other["predictions"][name] + np.log(Z))
        assert own["score"] == pytest.approx(other["score"])
        own, other = (api.call("/simulate", model=m, data=DATA, seed=1)["dataset"] for m in models)
        assert own["data"]["y"] == pytest.approx(other["data"]["rest"] + np.log(Z))


def test_an_offset_is_simulated_and_merged(api):
    truth = {"formula": "y ~ x + offset(2 * z)", "coefficients": [1, 3], "sigma": 0}
    drawn = api.call("/simulate", data=DATA, **truth)["dataset"]["data"]
    assert drawn["y"] == pytest.approx(1 + 3 * X + 2 * Z)
    first = api.fit("y ~ . + offset(z) - z", rows_of({"y": Y, "x": X, "z": Z}, slice(30)))["model"]
    second = api.fit(data=rows_of(DATA, slice(30, None)), like=first)["model"]
    merged = api.call("/merge", models=[first, second])
    assert estimates(merged) == pytest.approx(np.polyfit(X, Y - Z, 1)[::-1])
    assert api.call("/describe", model=first)["formula"] == "y ~ x + offset(z)"


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_comparing_with_an_offset_tests_that_coefficient(api, covariance):
    formulas = ["y ~ x + offset(-z / 3)", "y ~ x + z", "y ~ x + z + g + offset(w)"]
    compared = api.call("/compare", formulas=formulas, data=DATA, covariance=covariance)
    model = api.fit(formulas[1], DATA, covariance=covariance)["model"]
    joint = api.call("/test", model=model, hypotheses=["z = -1/3"])["joint"]
    assert column(compared["models"], "f_statistic")[1] == pytest.approx(joint["f_statistic"])
    assert codes(compared) == ["not_nested", "no_bayes_factor"]


def test_an_offset_does_not_hide_a_perfect_fit(api):
    large = 1e6 * np.arange(60) ** 2
    fit = api.fit("y ~ x + offset(large)", {"x": X, "large": large, "y": large + 2 * X})
    assert codes(fit) == ["perfect_fit"]


def test_logic_has_the_precedence_of_r(api):
    fit = api.fit('y ~ I(x > 0 | z < 3 & g == "a") + I(2 * (x > 0 & z > 2))', DATA)
    either = (X > 0) | ((Z < 3) & (np.array(DATA["g"]) == "a"))
    design = np.c_[np.ones(60), either, 2 * ((X > 0) & (Z > 2))]
    assert estimates(fit) == pytest.approx(np.linalg.lstsq(design, Y)[0])


@pytest.mark.parametrize(
    ("term", "part"),
    [
        ("year(t)", lambda time: time.year),
        ("I(month(t))", lambda time: time.month),
        ("I(weekday(t))", datetime.isoweekday),
        ("I(hour(t))", lambda time: time.hour),
        ('I(t >= "1969-01-02T19:00")', lambda time: time >= TIMES[1]),
        ('I(t >= "1970-03")', lambda time: time >= datetime(1970, 3, 1)),
        ('I("1970-01-01" > t)', lambda time: time.year < 1970),
    ],
)
def test_the_parts_of_a_date(api, term, part):
    wanted = np.polyfit(np.array(list(map(part, TIMES)), float), Y, 1)[::-1]
    assert estimates(api.fit(f"y ~ {term}", DATED)) == pytest.approx(wanted)


def test_a_month_is_a_category(api):
    names = [row["term"] for row in api.fit("y ~ month(t)", DATED)["coefficients"]]
    assert names[1:] == [f"month(t)[{month}]" for month in range(2, 13)]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ g * offset(z)", "cannot be crossed"),
        ("y ~ x - offset(z)", "offset(-x)"),
        ("y ~ I(offset(z))", "outermost"),
        ("offset(y) ~ x", "among the terms"),
        ("y ~ x + (offset(z) | g)", "random term"),
        ("y ~ offset(g)", "numeric"),
        ("y ~ year(z)", "column of dates"),
        ('y ~ I(z > "2024-01-01")', "column of dates"),
        ('y ~ I(t > "June")', "2024-06-01"),
        ("y ~ x & z", "inside I()"),
        ("y ~ I(x > 0 && z > 2)", "operators"),
        ("y ~ ns(x)", "ns(x, 4)"),
        ("y ~ ns(0 * x, 2)", "more than the 1 distinct value"),
        ('y ~ I(g = "a")', "write == in place of ="),
        ("y ~ I(!x)", "For not"),
        ("y ~ x + | g", "A term is missing before it"),
        ("y ~ x | pi", "no column 'pi'"),
    ],
)
def test_a_misuse_is_named(api, formula, words):
    assert words in api.refused("/fit", formula=formula, data=DATED)


def test_a_spline_over_too_wide_a_range_is_refused(api):
    data = {"x": [-1e308, 1e308, 0, 1], "y": [1, 2, 4, 3]}
    assert "spline" in api.refused("/fit", formula="y ~ ns(x, 2)", data=data)


def test_a_response_may_also_be_a_factor_in_an_interaction(api):
    fit = api.fit("weekday(t) ~ weekday(t):g", DATED)
    assert fit["summary"]["r_squared"] == pytest.approx(1)


@pytest.mark.parametrize("grouping", ["| site", "+ (1 | site)"])
def test_a_group_that_is_also_a_response_drops_its_incomplete_rows(api, grouping):
    data = DATED | {"site": [None, *DATED["site"][1:]]}
    many = api.call("/fit-many", formula=f"cbind(y, site) ~ x {grouping}", data=data)
    alone = api.fit(f"y ~ x {grouping}", data)
    assert many["fits"]["sigma"][0] == pytest.approx(alone["summary"]["sigma"])
