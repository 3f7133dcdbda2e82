"""Answers in the user's own units: calibration, the original scale, and grids of new rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq

from leastwise.numerics.root_search import crossings
from tests.samples import rows_of, study
from tests.service import answer, codes

CONC = np.repeat([0.5, 1, 2, 5, 10, 20, 50], 3)
NOISE = np.random.default_rng(3).normal(size=21)
ASSAY = {
    "conc": CONC,
    "signal": (1 + 2 * CONC - 0.01 * CONC**2) * np.exp(0.03 * NOISE),
    "run": list("abc") * 7,
}
ENDS = ("estimate", "conf_low", "conf_high")
DATA = study()


def solutions(api, model, y, **options):
    found = api.call("/invert", model=model, y=y, **{"solve_for": "conc"} | options)
    return np.array([found["solutions"][name] for name in ENDS], float), codes(found)


@pytest.mark.parametrize("replicates", [1, 4, [1, 2, 3, 9] * 4])
def test_a_line_has_the_textbook_interval(api, replicates):
    line, y = stats.linregress(CONC, ASSAY["signal"]), np.array([-40, 9, 30, 1e4] * 4)
    squares = 21 * CONC.var()
    reach = stats.t.isf(0.025, 19) * line.stderr * np.sqrt(squares) / line.slope
    x, g = (y - line.intercept) / line.slope - CONC.mean(), reach**2 / squares
    half = reach * np.sqrt(x**2 / squares + (1 - g) * (1 / np.array(replicates) + 1 / 21))
    wanted = CONC.mean() + np.array([x, (x - half) / (1 - g), (x + half) / (1 - g)])
    model = api.fit("signal ~ conc", ASSAY)["model"]
    found, warned = solutions(api, model, y, replicates=replicates)
    assert_allclose(found, wanted, rtol=1e-11)
    assert warned == ["extrapolation"]


def test_replicates_stay_with_their_readings(api):
    model = api.fit("signal ~ conc", ASSAY)["model"]
    together, _ = solutions(api, model, [None, 9, 30], replicates=[1, 2, 5])
    assert_allclose(together[:, 2:], solutions(api, model, [30], replicates=5)[0])
    detail = api.refused("/invert", model=model, y=[9], solve_for="conc", replicates=[1, 2])
    assert "`replicates` has 2 values, but `y` has 1" in detail


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("signal ~ conc + I(conc^2)", {"weights": "1/conc^2"}),
        ("log(signal) ~ log(conc) * run", {"covariance": "HC3"}),
        ("sqrt(signal) ~ ns(conc, 3)", {"cluster": "run"}),
        ("I(1/signal) ~ I(1/(conc + 0.5))", {"weights": "conc^2"}),
        ("I(signal/conc) ~ I(1/conc) + conc", {}),
        ("signal ~ sqrt(conc) + offset(conc) + I(conc > 7)", {}),
        ("signal ~ I(conc) + (1 | run)", {}),
    ],
)
def test_inverting_a_prediction_returns_its_input(api, formula, options):
    model, x = api.fit(formula, ASSAY, **options)["model"], np.array([3, 4.2, 33])
    at = {"run": "b"} if "run" in formula else {}

    def predicted(conc):
        rows = at | {"conc": conc}
        return api.call("/predict", model=model, data=rows, scale="original")["predictions"]

    y = predicted(x)["fit"]
    (estimate, low, high), _ = solutions(api, model, y, at=at)
    assert_allclose(estimate, x, rtol=1e-10)
    assert_allclose([predicted(low)["pred_high"], predicted(high)["pred_low"]], [y, y], rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "weights"),
    [
        ("signal ~ I(-conc)", None),
        ("log(signal) ~ log(conc)", "1/conc"),
        ("signal ~ poly(conc, 3)", "1/signal"),
        ("signal ~ conc + I(conc > 7)", None),
        ("signal ~ conc + I(1/(conc - 7))", None),
        ("I(signal/conc) ~ I(1/conc) + conc", None),
    ],
)
def test_a_reading_has_the_same_solution_among_many(api, formula, weights):
    model = api.fit(formula, ASSAY, weights=weights)["model"]
    y = np.r_[1e14, np.linspace(0.2, 90, 199)]
    few = [solutions(api, model, part)[0] for part in np.split(y, 25)]
    assert_allclose(solutions(api, model, y)[0], np.hstack(few), rtol=1e-8, atol=1e-10)


def test_weights_may_come_from_the_reading_or_the_request(api):
    model, y = api.fit("signal ~ conc", ASSAY, weights="1/signal^2")["model"], np.array([5, 40])
    listed = api.fit("signal ~ conc", ASSAY, weights=ASSAY["signal"] ** -2)["model"]
    assert_allclose(solutions(api, model, y)[0], solutions(api, listed, y, weights=1 / y**2)[0])
    assert solutions(api, listed, y)[1] == ["weights_needed"]


def test_a_one_sided_bound_is_an_end_of_the_wider_level(api):
    model = api.fit("I(-signal) ~ conc", ASSAY)["model"]
    both, _ = solutions(api, model, [30], interval="confidence", level=0.9)
    for alternative, absent in (("greater", 2), ("less", 1)):
        found, warned = solutions(api, model, [30], interval="confidence", alternative=alternative)
        assert_allclose(found[:, 0], np.where(np.arange(3) == absent, np.nan, both[:, 0]))
        assert not warned


def test_the_interval_covers(api):
    """The bound is over three standard errors wide."""
    x, hits = np.r_[[1, 2, 3, 5, 8, 12, 20] * 5, np.full(60, 6)], []
    for noise in np.random.default_rng(0).normal(size=(40, 95)):
        y = 1 + 3 * x - 0.04 * x**2 + 0.1 * x * noise
        fit = api.fit("y ~ poly(x, 2)", {"x": x[:35], "y": y[:35]}, weights="1/x^2")
        _, low, high = solutions(api, fit["model"], y[35:], solve_for="x")[0]
        hits.append(~((low > 6) | (high < 6)))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.022)


def test_readings_near_and_past_a_peak(api):
    x = np.arange(-3.0, 8)
    model = api.fit("y ~ x + I(x^2)", {"x": x, "y": 30 - (x - 0.123) ** 2})["model"]
    found, warned = solutions(api, model, [29.999999, 31, 5, None], solve_for="x")
    assert_allclose(found[0], [np.nan, np.nan, 5.123, np.nan])
    assert warned == ["several_solutions", "no_solution", "perfect_fit", "missing_input"]


def test_a_flat_line_has_no_bounds(api):
    found, warned = solutions(api, api.fit("y ~ conc", ASSAY | {"y": NOISE})["model"], [0])
    assert np.isnan(found[1:]).all()
    assert "unbounded" in warned


def test_a_date_is_solved_for(api):
    data = {"day": ["2024-01-01", "2024-01-11", "2024-01-21"], "y": [0, 10, 20]}
    found = api.call("/invert", model=api.fit("y ~ day", data)["model"], y=[31], solve_for="day")
    assert found["solutions"]["estimate_date"][0].startswith("2024-02-01")


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"at": {}}, "a value for 'run'"),
        ({"at": {"run": "a", "rn": 1}}, "Did you mean 'run'"),
        ({"at": {"run": "z"}}, "not one of the levels"),
        ({"solve_for": "run"}, "categories"),
        ({"y": [-1]}, "no finite value on row 1"),
        ({"y": []}, "no reading"),
        ({"interval": "confidence", "replicates": 2}, "only to a prediction interval"),
    ],
)
def test_a_bad_inversion_is_named(api, request_, words):
    model = api.fit("log(signal) ~ conc + run", ASSAY)["model"]
    usual = {"model": model, "y": [3], "solve_for": "conc", "at": {"run": "a"}}
    assert words in api.refused("/invert", **usual | request_)


@pytest.mark.parametrize(
    ("response", "undo", "mean"),
    [
        ("log(z)", np.exp, lambda m, s: np.exp(m + s**2 / 2)),
        ("log10(z)", lambda m: 10**m, lambda m, s: 10**m * np.exp((s * np.log(10)) ** 2 / 2)),
        ("log(z + 2)", lambda m: np.exp(m) - 2, lambda m, s: np.exp(m + s**2 / 2) - 2),
        ("sqrt(z)", np.square, lambda m, s: m**2 + s**2),
        ("I(3 - z / 2)", lambda m: 6 - 2 * m, lambda m, s: 6 - 2 * m),
    ],
)
def test_the_original_scale_undoes_the_response(api, response, undo, mean):
    fit = api.fit(f"{response} ~ x", DATA, weights="w")
    plain, found = (
        api.call("/predict", model=fit["model"], data=DATA, scale=scale)
        for scale in ("model", "original")
    )
    own = {name: np.array(values) for name, values in plain["predictions"].items()}
    got, m = found["predictions"], own["fit"]
    assert_allclose(got["fit"], undo(m))
    assert_allclose(got["mean"], mean(m, fit["summary"]["sigma"] / np.sqrt(DATA["w"])))
    rate = np.abs(undo(m + 1e-6) - undo(m - 1e-6)) / 2e-6
    assert_allclose(got["std_error"], rate * own["std_error"], rtol=1e-6)
    ends = np.sort([undo(own["pred_low"]), undo(own["pred_high"])], axis=0)
    assert_allclose([got["pred_low"], got["pred_high"]], ends)
    assert found["score"]["rss"] == pytest.approx(((DATA["z"] - undo(m)) ** 2).sum())
    assert (found["response"], found["score"]["coverage"]) == ("z", plain["score"]["coverage"])


def test_a_root_stops_at_zero_and_a_reciprocal_may_have_no_end(api):
    data = {"x": [1, 2, 3, 4], "y": [0.1, 9, 1, 30]}
    root, reciprocal = (
        api.call("/predict", model=api.fit(formula, data)["model"], data={"x": 1}, scale="original")
        for formula in ("sqrt(y) ~ x", "I(1/y) ~ x")
    )
    assert root["predictions"]["pred_low"] == [0]
    assert reciprocal["predictions"]["pred_high"] == reciprocal["predictions"]["mean"] == [None]
    assert codes(reciprocal) == ["unbounded", "no_mean"]


@pytest.mark.parametrize("grouping", ["| site", "+ (1 | site)"])
def test_grouped_models_take_offsets_and_the_original_scale(api, grouping):
    data = DATA | {"z": np.array(DATA["z"]) * np.exp(np.array(DATA["site"]) % 3)}
    offset, rate = (
        api.fit(formula + grouping, data, include=["rows"])
        for formula in ("log(z) ~ x + offset(log(w))", "log(z / w) ~ x")
    )
    median = np.exp(rate["rows"]["fitted"]) * DATA["w"]
    assert_allclose(np.exp(offset["rows"]["fitted"]), median, rtol=1e-6)
    means = []
    for fit in (offset, rate):
        found = api.call("/predict", model=fit["model"], data=data, scale="original")["predictions"]
        assert_allclose(found["fit"], median, rtol=1e-6)
        means.append(found["mean"])
    assert_allclose(*means, rtol=1e-6)
    at = {name: DATA[name][0] for name in ("w", "site")}
    found, _ = solutions(api, offset["model"], median[:1], solve_for="x", at=at)
    assert found[0, 0] == pytest.approx(DATA["x"][0], rel=1e-4)


def test_new_rows_may_be_steps_and_single_values(api):
    data = DATA | {"day": [f"2024-01-{1 + row % 31:02}" for row in range(60)]}
    model = api.fit("y ~ x + g + day", data)["model"]
    listed = {"x": [0, 0.5], "g": ["b", "b"], "day": ["2024-01-30", "2024-02-06"], "id": [7, "k"]}
    short = listed | {
        "x": {"start": 0, "stop": 1, "step": 0.5},
        "g": "b",
        "day": {"start": "2024-01-30", "stop": "2024-02-13", "step": 7},
        "unused": {"any": "thing"},
    }
    found, wanted = (
        api.call("/predict", model=model, data=rows, keep=list(listed)) for rows in (short, listed)
    )
    assert found == wanted
    assert found["kept"] == listed
    record = {name: values[0] for name, values in listed.items() if name != "id"}
    assert "no column 'id'" in api.refused("/predict", model=model, data=[record], keep=["id"])
    endless = short | {"x": {"start": 0, "stop": 1e12}}
    assert "MAX_GENERATED_VALUES" in api.refused("/predict", model=model, data=endless)


def test_ids_in_a_file_are_kept_as_written(api):
    model = api.fit("y ~ x", DATA)["model"]
    rows = "zip,id,size,x\n02134,9007199254740993,1.5,1\n10001,12,,\n"
    options = {"model": model, "keep": ["zip", "id", "size"]}
    found = answer(api.send_file("/predict", rows, **options))
    ids = ["9007199254740993", "12"]
    assert found["kept"] == {"zip": ["02134", "10001"], "id": ids, "size": [1.5, None]}
    assert codes(found) == ["missing_input"]
    table = api.send_file("/predict", rows, "text/csv", **options).text
    assert table.startswith("zip,id,size,fit,")
    assert "\n02134,9007199254740993,1.5," in table


def test_each_of_many_fits_is_inverted_as_it_would_be_alone(api):
    formula = "~ x + offset(w)"
    many = api.call("/fit-many", formula=f"cbind(z, y) {formula}", data=DATA, by=["h"])["model"]
    alone = api.fit(f"y {formula}", rows_of(DATA, np.array(DATA["h"]) == "v"))["model"]
    found, warned = solutions(
        api, many, [2, 30], solve_for="x", at={"h": "v", "w": 1}, response="y"
    )
    assert_allclose(found, solutions(api, alone, [2, 30], solve_for="x", at={"w": 1})[0])
    assert warned == ["extrapolation"]


def test_a_solution_beside_a_pole_is_found(api):
    x = np.array([-4, -2, -1, 1, 3, 5])
    model = api.fit("y ~ I(1/x)", {"x": x, "y": 1 / x})["model"]
    assert_allclose(solutions(api, model, [-500, 0.5], solve_for="x")[0][0], [-0.002, 2])


@pytest.mark.parametrize(
    ("terms", "x", "curve", "reading"),
    [
        (
            "x + sin(2 * pi * x / 7)",
            np.arange(897),
            lambda x: x + 3 * np.sin(2 * np.pi * x / 7),
            38.5,
        ),
        ("x + I(1 / (x - 3.3))", np.arange(11), lambda x: x + 0.01 / (x - 3.3), 0.5),
        (
            "x + I((x > 5.01 & x < 5.04) * (x - 5.01))",
            np.r_[0:11, 5.02],
            lambda x: x + (x == 5.02),
            7,
        ),
        (
            "poly(log(x), 3)",
            np.geomspace(1e-5, 1e3, 9),
            lambda x: np.poly1d([-9, -8.5, -8], True)(np.log(x)),
            0,
        ),
    ],
)
def test_solutions_that_lie_close_together_are_all_seen(api, terms, x, curve, reading):
    model = api.fit(f"y ~ {terms}", {"x": x, "y": curve(x)})["model"]
    found, warned = solutions(api, model, [reading], solve_for="x")
    assert np.isnan(found).all()
    assert "several_solutions" in warned


def test_a_seasonal_forecast_gives_the_first_time_that_it_gets_there(api):
    x, ahead = np.arange(0, 60, 0.1), np.arange(60, 150, 1e-4)
    past, future = (t + 4 * np.sin(2 * np.pi * t) for t in (x, ahead))
    model, y = api.fit("y ~ x + sin(2 * pi * x)", {"x": x, "y": past})["model"], [70, 101, 140]
    first = [ahead[(future > reading).argmax()] for reading in y]
    assert_allclose(solutions(api, model, y, solve_for="x")[0][0], first, atol=1e-4)
    model = api.fit("y ~ x + sin(9999 * x)", {"x": x, "y": past})["model"]
    assert "too many waves" in api.refused("/invert", model=model, y=y, solve_for="x")


def test_a_curve_is_followed_no_finer_than_its_numbers_go(api):
    steps = np.arange(9.0)
    model = api.fit("y ~ poly(x, 2)", {"x": 1e15 + steps, "y": (steps + 1) ** 2})["model"]
    assert solutions(api, model, [16], solve_for="x")[0][0] - 1e15 == pytest.approx([3])


def test_a_band_that_comes_and_goes_with_rounding_is_not_searched_for_ever():
    """Two-way clusters give one, where a variance is zero but for its last digits."""
    sizes, random = [], np.random.default_rng(0)

    def curves(x, _):
        sizes.append(x.size)
        return np.array([x - 0.123, np.where(random.random(x.shape) < 0.5, np.nan, 1)])

    found = crossings(curves, np.zeros(1, int), np.linspace(0, 1, 100))
    assert_allclose(found.x, [0.123])
    assert sum(sizes) < 10_000


@pytest.mark.parametrize(("alternative", "sign"), [("greater", 1), ("less", -1)])
@pytest.mark.parametrize("drift", [0, -0.02])
def test_a_stable_product_has_a_shelf_life_whatever_its_slope(api, alternative, sign, drift):
    month = np.array([0, 3, 6, 9, 12, 18])
    potency = np.array([99.6, 100.9, 99.1, 100.6, 99.5, 100.3]) + drift * month
    peer = sm.OLS(potency, sm.add_constant(month)).fit()

    def margin(at):
        return peer.get_prediction([1, at]).conf_int(alpha=0.1)[0, 0] - 95

    model = api.fit("potency ~ month", {"month": sign * month, "potency": potency})["model"]
    options = {"solve_for": "month", "interval": "confidence", "alternative": alternative}
    result = api.call("/invert", model=model, y=[95, 100], **options)
    bounds = result["solutions"]["conf_low" if sign > 0 else "conf_high"]
    # The second reading is inside the band from the start, so nothing bounds it.
    assert bounds == [pytest.approx(sign * brentq(margin, 0, 1000)), None]
    assert (result["solutions"]["estimate"][0] is None) == (drift == 0)
    assert ("bound_only" in codes(result)) == (drift == 0)
