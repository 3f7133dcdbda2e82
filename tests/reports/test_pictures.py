"""Pictures, read back from the bytes that the service sends."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread
from scipy import stats

from leastwise.reports.plots.chart import AxisRange, Chart
from leastwise.reports.plots.render import render
from tests.reports.svg import SVG, Picture, outline_of
from tests.service import ROOT, refusal

PNG = "image/png"
PLOTS = ("fit", "residuals", "histogram", "qq", "leverage", "coefficients")
LECTURE = (ROOT / "tests/data/lecture.csv").read_bytes()

random = np.random.default_rng(7)
X, Z, NOISE = random.uniform(1, 9, 60), random.normal(size=60), random.normal(size=60)
Y = 2 + 3 * np.log(X) + 5 * Z + NOISE
ROWS = {"x": X, "z": Z, "y": Y, "arm": ["a", "b", "c"] * 20, "count": [1, 2] * 30}
TRUTH = {"formula": "y ~ x", "data": {"x": X}, "coefficients": [1, 0.2], "sigma": 2, "seed": 3}


def draw(api, path="/fit", **fields):
    return Picture(api.send_json(path, accept=SVG, **fields))


def near(values):
    return pytest.approx(np.array(values), abs=0.01)


def test_the_curve_and_bands_are_those_of_predict(api):
    fields = {"formula": "y ~ log(x)", "data": ROWS, "level": 0.8}
    picture, model = draw(api, **fields), api.fit(**fields)["model"]

    def predicted(x):
        return api.call("/predict", model=model, data={"x": x}, level=0.8)["predictions"]

    assert np.array(picture.dots()) == near([X, Y])
    x, y = picture.last("stroke-width: 2")
    assert y == near(predicted(x)["fit"])
    for style, kind in (("opacity: 0.27", "conf"), ("opacity: 0.08", "pred")):
        x, y = picture.last(style)
        ends = predicted(x)
        assert y == near(np.where(y < ends["fit"], ends[f"{kind}_low"], ends[f"{kind}_high"]))
    assert {"x", "y", "80% confidence band", "80% prediction band"} <= set(picture.texts)


def test_r_squared_says_which_kind_it_is(api):
    about_mean, about_zero = np.corrcoef(X, Y)[0, 1] ** 2, (X @ Y) ** 2 / (X @ X) / (Y @ Y)
    for formula, words in {
        "y ~ x": f"rows, R² = {about_mean:.3f}.",
        "y ~ 0 + x": f"R² about zero = {about_zero:.3f}.",
        "y ~ x + (1 | arm)": "marginal R² = ",
    }.items():
        assert words in draw(api, formula=formula, data=ROWS).words


def test_only_a_perfect_fit_has_an_r_squared_of_one(api):
    close = X + 0.012 * NOISE
    r_squared = np.corrcoef(X, close)[0, 1] ** 2
    assert 0.99995 < r_squared < 0.99999
    assert f"R² = {r_squared:.5f}." in draw(api, X=X, y=close).words
    assert "R² = 1.000." in draw(api, X=X, y=0.1 * X).words


def test_the_chosen_predictor_is_adjusted_for_the_others(api):
    fields = {"formula": "y ~ x + z", "data": ROWS}
    slope = api.fit(**fields)["coefficients"][1]["estimate"]
    picture = draw(api, **fields, predictor="z")
    assert np.array(picture.dots()) == near([Z, Y - slope * (X - X.mean())])
    assert "Adjusted for 'x'" in picture.words


@pytest.mark.parametrize("grouping", ["", "| arm", "+ (1 | arm)"])
def test_an_offset_is_held_like_any_other_predictor(api, grouping):
    own = draw(api, formula=f"y ~ x + offset(5 * z) {grouping}", data=ROWS)
    moved = draw(api, formula=f"y ~ x {grouping}", data=ROWS | {"y": Y - 5 * (Z - Z.mean())})
    assert np.array(own.dots()) == near(moved.dots())
    assert np.array(own.last("stroke-width: 2"))[:, [0, -1]] == near(
        np.array(moved.last("stroke-width: 2"))[:, [0, -1]]
    )


def test_means_are_drawn_where_they_are(api):
    question = {"model": api.fit("y ~ log(x)", ROWS)["model"], "of": ["x"], "at": {"x": [5, 2, 8]}}
    slope, intercept = np.polyfit(np.log(X), Y, 1)
    wanted = [[2, 5, 8], intercept + slope * np.log([2, 5, 8])]
    assert np.array(draw(api, "/means", **question).dots()) == near(wanted)


def test_an_event_study_draws_its_differences_in_order(api):
    unit, period = np.divmod(np.arange(60), 5)
    data = {"y": Y, "unit": unit, "period": period - 2, "treated": unit % 2}
    question = {"of": "period", "slope": "treated", "compare": "reference"}
    formula, reference = "y ~ treated * period | unit", {"period": -1}
    picture = draw(api, "/means", formula=formula, data=data, reference=reference, **question)
    untreated, treated = Y.reshape(6, 2, 5).mean(axis=0)
    gaps = treated - untreated
    assert [tick.text for tick in picture.ticks("x")] == ["-2", "-1", "0", "1", "2"]
    assert picture.heights() == near(gaps - gaps[1])


def test_each_level_has_a_colour(api):
    picture = draw(api, formula="y ~ x * arm", data=ROWS, levels={"arm": ["c", "a", "b"]})
    assert re.findall(r"arm = (.)", picture.words) == ["c", "a", "b"]
    dots = [use.get("style") for use in picture.axes.findall(".//{*}use")]
    assert list(Counter(dots).values()) == [20, 20, 20]
    assert "Adjusted" not in picture.words


def test_other_lines_carry_their_weighted_rss(api):
    lines = [[1, 0.5], {"x": 0, "(Intercept)": 6}]
    picture = draw(api, formula="y ~ x", data=ROWS, weights="count", lines=lines)
    shown = [float(rss.replace(",", "")) for rss in re.findall(r"\]: RSS (\S+)", picture.words)]
    expected = [ROWS["count"] @ (Y - mean) ** 2 for mean in (1 + 0.5 * X, 6)]
    assert shown == pytest.approx(expected, rel=1e-3)
    x, y = picture.last("stroke-dasharray: 7,3")
    assert y == near(1 + 0.5 * x)


def test_segments_join_each_point_to_the_line(api):
    fields = {"formula": "y ~ x", "data": ROWS}
    _, ends = draw(api, **fields, segments=True).last("stroke-opacity: 0.7")
    starts, stops = ends[:120].reshape(-1, 2).T  # matplotlib repeats the last corner of a long path
    assert stops - starts == near(api.fit(**fields, include=["rows"])["rows"]["residual"])


def test_the_checks_show_the_rows_of_the_json_answer(api):
    fields = {"formula": "y ~ x + z", "data": ROWS | {"z": [None, *Z[1:].tolist()]}}
    rows = api.fit(**fields, include=["rows"])["rows"]
    rows = {name: np.array(values[1:]) for name, values in rows.items()}
    residuals, qq = (draw(api, **fields, plot=plot).dots() for plot in ("residuals", "qq"))
    assert np.array(residuals) == near([rows["fitted"], rows["residual"]])
    assert qq[1] == near(np.sort(rows["standardized_residual"]))
    assert qq[0][[0, 29]] == near([-2.388, 0])
    labels = [text for text in draw(api, **fields, plot="leverage").texts if text[:4] == "row "]
    assert labels == [f"row {row + 2}" for row in np.argsort(-rows["cooks_distance"])[:3]]


def test_weights_scale_the_residuals_and_the_prediction_band(api):
    weights = np.array([1, 4, 9] * 20)
    fields = {"formula": "y ~ x", "data": ROWS, "weights": weights}
    line, unscaled = np.polyfit(X, Y, 1, w=np.sqrt(weights), cov="unscaled")
    residuals = np.sqrt(weights) * (Y - np.polyval(line, X))
    assert draw(api, **fields, plot="residuals").dots()[1] == near(residuals)
    x, y = draw(api, **fields).last("opacity: 0.08")
    rows = np.vander(x, 2)
    variance = residuals @ residuals / 58 * (1 / 4 + (rows @ unscaled * rows).sum(axis=1))
    assert abs(y - np.polyval(line, x)) == near(stats.t.ppf(0.975, 58) * np.sqrt(variance))


def test_the_histogram_counts_frequencies(api):
    picture = draw(api, formula="y ~ x", data=ROWS, frequencies="count", plot="histogram")
    assert picture.last("opacity: 0.55")[1].sum() / 2 == pytest.approx(90, abs=0.1)


def test_coefficients_can_be_chosen(api):
    fields = {"formula": "y ~ x + z + I(2 * z)", "data": ROWS, "plot": "coefficients"}
    assert {"x", "z", "I(2 * z) (aliased)"} <= set(draw(api, **fields).texts)
    chosen = draw(api, **fields, terms=["(Intercept)"]).texts
    assert "(Intercept)" in chosen
    assert "z" not in chosen


def test_a_simulation_shows_its_data_and_the_true_line(api):
    truth = TRUTH | {"formula": "log(y) ~ x"}
    picture = draw(api, "/simulate", **truth)
    assert picture.dots()[1] == near(np.log(api.call("/simulate", **truth)["dataset"]["data"]["y"]))
    x, y = picture.last("stroke-width: 2")
    assert y == near(1 + 0.2 * x)


def test_a_simulation_with_absorbed_effects_is_shown_at_their_mean(api):
    model = api.fit("y ~ x | arm", ROWS)["model"]
    picture = draw(api, "/simulate", model=model, data=ROWS, sigma=0)
    slope = np.linalg.lstsq(np.column_stack([X, np.tile(np.eye(3), (20, 1))]), Y)[0][0]
    for x, y in (picture.dots(), picture.last("stroke-width: 2")):
        assert y == near(Y.mean() + slope * (x - X.mean()))


def test_predictions_show_both_intervals(api):
    fields = {"model": api.fit("y ~ x", ROWS)["model"], "data": {"x": [2, 5, 12]}}
    picture, found = draw(api, "/predict", **fields), api.call("/predict", **fields)["predictions"]
    for style, kind in (("stroke-width: 8", "conf"), ("stroke-opacity: 0.8", "pred")):
        ends = picture.last(style)[1].reshape(-1, 2).T
        assert ends == near([found[f"{kind}_low"], found[f"{kind}_high"]])
    assert "Extrapolated" in picture.texts


NORMAL = {"kind": "normal", "mean": 0, "sd": 10, "log_sigma_mean": 0, "log_sigma_sd": 2}


@pytest.mark.parametrize(
    "options", [{}, {"prior": NORMAL}, {"prior": NORMAL, "method": "variational_laplace"}]
)
def test_a_posterior_and_what_follows_from_it(api, options):
    fields = {"model": api.fit("y ~ x", ROWS)["model"], **options}
    picture, posterior = draw(api, "/posterior", **fields), api.call("/posterior", **fields)
    shown = re.findall(r"(\S+) to (\S+)", picture.words.replace("−", "-"))
    rows = [*posterior["coefficients"], posterior["sigma"]]
    expected = np.array([(row["cred_low"], row["cred_high"]) for row in rows])
    assert np.array(shown, float) == pytest.approx(expected, rel=0.01)
    after = {"model": posterior["model"], "data": {"x": X}}
    assert "95% credible band" in draw(api, "/predict", **after).texts
    assert "Posterior mean" in draw(api, "/simulate", **after).texts


CONJUGATE = {"kind": "conjugate", "mean": 1, "scale": 0.1, "shape": 3, "rate": 50}
INFORMED = NORMAL | {"mean": 1, "sd": 0.5, "log_sigma_mean": 1.5, "log_sigma_sd": 0.2}


@pytest.mark.parametrize(
    ("prior", "slope", "sigma"),
    [
        (INFORMED, stats.norm(1, 0.5).pdf, stats.lognorm(0.2, scale=np.exp(1.5)).pdf),
        (
            CONJUGATE,
            stats.t(6, 1, 0.1 * np.sqrt(50 / 3)).pdf,
            lambda x: 2 * x * stats.invgamma(3, scale=50).pdf(x**2),
        ),
    ],
    ids=["normal", "conjugate"],
)
def test_a_proper_prior_is_drawn_on_the_posteriors_scale(api, prior, slope, sigma):
    fields = {"model": api.fit("y ~ x", ROWS)["model"], "terms": ["x"]}
    assert "Prior" not in draw(api, "/posterior", **fields).texts
    picture = draw(api, "/posterior", **fields, prior=prior)
    assert "Prior" in picture.texts
    for panel, density in enumerate((slope, sigma), 1):
        x, heights = picture.curve(panel, "stroke: #0072b2")
        area = np.trapezoid(heights, x)
        x, heights = picture.curve(panel, "stroke: #d55e00")
        assert heights / area == pytest.approx(density(x), abs=0.005)


def test_the_power_curve_passes_through_the_answer(api):
    slope = api.call("/power", **TRUTH)["terms"][1]
    picture = draw(api, "/power", **TRUTH)
    rows, power = picture.last("stroke: #0072b2")
    assert np.interp([60, slope["n_for_power"]], rows, power) == near([slope["power"], 0.8])
    assert f"x: {slope['n_for_power']} rows" in picture.texts


def table(formula, **columns):
    return {"formula": formula, "data": ROWS | columns}


AWKWARD = {
    "mean alone": table("y ~ 1"),
    "factors alone": table("y ~ arm * factor(count)"),
    "no intercept": table("y ~ 0 + x"),
    "aliased": table("y ~ x + f", f=32 + 1.8 * X),
    "constant predictor": table("y ~ k", k=[3] * 60),
    "gap in the domain": table("y ~ sqrt(k^2 - 1)", k=[-3, -2, 2, 5] * 15),
    "leverage one": table("y ~ x + k", k=[1] + [0] * 59) | {"covariance": "HC3"},
    "weights": table("log(x) ~ poly(z, 3)") | {"weights": [0, 1, 5] * 20},
    "timestamps": table("y ~ t + I(t^2)", t=1.7e9 + 1e4 * X),
    "tiny units": table("k ~ x", k=1e-120 * Y),
    "many levels": table("y ~ x + k", k=[f"level {row // 2}" for row in range(60)]),
    "matrix": {"X": np.c_[np.ones(60), X, Z], "y": Y},
    "wide": {"X": random.normal(size=(320, 300)), "y": random.normal(size=320)},
}


@pytest.mark.parametrize("fields", AWKWARD.values(), ids=AWKWARD)
def test_awkward_fits_have_every_picture(api, fields):
    for plot in PLOTS:
        assert "nan" not in draw(api, **fields, plot=plot).words.split()
    reason = "There is no interval" if "covariance" in fields else "95% confidence"
    assert reason in draw(api, **fields).words


@pytest.mark.parametrize("y", [[2, 4], [2, 4, 6], [5, 5, 5]])
def test_a_perfect_fit_has_no_spread_to_draw(api, y):
    fields = {"X": [1, 2, 3][: len(y)], "y": y}
    assert draw(api, **fields).dots()[1] == near(y)
    assert "only rounding" in draw(api, **fields, plot="residuals").words
    for plot in ("histogram", "qq", "leverage"):
        assert "perfect" in refusal(api.send_json("/fit", accept=SVG, **fields, plot=plot))


@pytest.mark.parametrize(
    ("unit", "label"), [("Y", "2030"), ("D", "2024-02"), ("m", "2024-01-01 00:30")]
)
def test_dates_are_written_as_dates(api, unit, label):
    days = (np.datetime64("2024-01-01", unit) + np.arange(60)).astype("datetime64[s]")
    assert any(
        text.startswith(label) for text in draw(api, **table("y ~ t", t=list(map(str, days)))).texts
    )


def test_a_date_response_is_written_as_dates(api):
    data = {"x": [1, 2, 3, 4], "ripe": ["2024-07-03", "2024-07-09", "2024-07-19", "2024-08-02"]}
    fields = {"formula": "ripe ~ x", "data": data}
    means = {"model": api.fit(**fields)["model"], "of": ["x"], "at": {"x": [1, 4]}}
    for picture in (
        draw(api, **fields),
        draw(api, **fields, plot="residuals"),
        draw(api, "/means", **means),
    ):
        assert any(text.startswith("2024-07") for text in picture.texts)


def test_a_year_has_no_comma_but_a_larger_number_has(api):
    data = {"year": [1940, 1960, 1980, 2000], "y": [10_000, 30_000, 20_000, 50_000]}
    assert {"1950", "100,000"} <= {*draw(api, formula="y ~ year", data=data).texts}


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("$\\frac{a$ <b>&amp; ]]> --", "$\\frac{a$ <b>&amp; ]]> --"),
        ("体重 🐧 وزن", "体重 🐧 وزن"),
        ("a\x00\x1b\n\uffffb", "a\\x00\\x1b\\n\\uffffb"),
        ("a" + "w" * 490 + "z", "w…w"),
    ],
    ids=["markup", "scripts", "controls", "long"],
)
def test_names_are_plain_text(api, name, shown):
    fields = {"X": X, "y": Y, "names": [name]}
    assert any(shown in text for text in draw(api, **fields).texts)
    assert api.send_json("/fit", accept=PNG, **fields).status_code == 200


def test_a_narrow_picture_wraps_its_formula_and_loses_no_name(api):
    formula = "`Body mass (g)` ~ `Flipper length (mm)` + z"
    data = {"Body mass (g)": Y, "Flipper length (mm)": X, "z": Z}
    assert formula in " ".join(draw(api, formula=formula, data=data, width=300).texts)


def test_half_a_million_points_are_small_and_keep_a_lone_outlier(api):
    x, group = random.uniform(size=500_000), random.integers(8, size=500_000)
    y = random.uniform(size=500_000)
    x[0], y[0] = 0.05, 1.3
    fields = {"formula": "y ~ x + factor(g)", "data": {"x": x, "y": y, "g": group}, "width": 1000}
    assert len(draw(api, **fields, segments=True).root.findall(".//{*}image")) == 1
    png = api.send_json("/fit", accept=PNG, **fields).content
    assert len(png) < 1e6
    pixels = imread(BytesIO(png))[..., :3]
    assert pixels.shape[1] == 2000
    top_of_panel = np.ptp(pixels[-864:-780], axis=2) > 0.1
    assert 0 < top_of_panel[:, :400].sum() == top_of_panel.sum() < 60


def test_concurrent_pictures_equal_serial_ones(api):
    requests = [(form, plot) for form in (SVG, PNG) for plot in PLOTS]

    def send(request):
        response = api.send_json("/fit", request[0], **table("y ~ x + arm"), plot=request[1])
        return response.raise_for_status().content

    serial = list(map(send, requests))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(send, requests * 2)) == serial * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["svg", "png"])
def test_a_host_programs_style_is_neither_used_nor_changed(form):
    """Not through the service, whose workers are other processes."""

    def chart():
        chart = Chart("$a$")
        chart.panel(AxisRange("x", 0, 2), AxisRange.of_names("", ["体重 🐧 وزن"])).plot(
            [0, 2], [0, 0]
        )
        return chart

    usual = render(chart, 400, form)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        before = dict(matplotlib.rcParams.copy())
        assert render(chart, 400, form) == usual
        assert dict(matplotlib.rcParams.copy()) == before
    assert matplotlib.rcParams["svg.hashsalt"] is None


def are_apart(texts):
    pairs = combinations(map(outline_of, texts), 2)
    return not any(first.intersects_path(second) for first, second in pairs)


def are_on_the_page(texts, picture):
    corners = np.vstack([outline_of(text).vertices for text in texts])
    size = np.array(picture.root.get("viewBox").split()[2:], float)
    return (corners > 0).all() and (corners < size).all()


@pytest.mark.parametrize(
    ("count", "width", "name"),
    [
        (5, 360, "Wednesday {}"),
        (5, 300, "{} Adelie (Pygoscelis)"),
        (11, 360, "{} Adelie (Pygoscelis)"),
        (14, 360, "{} Adelie (Pygoscelis)"),
        (48, 360, "level {}"),
        (100, 640, "level {}"),
    ],
)
def test_every_level_is_named_in_full(api, count, width, name):
    names = [name.format(level) for level in range(count)]
    data = {"k": names * 2, "y": np.arange(2 * count) % 7}
    picture = draw(api, formula="y ~ k", data=data, width=width)
    ticks = picture.ticks("x")
    assert sorted(tick.text for tick in ticks) == sorted(names)
    assert are_apart(ticks)
    assert are_on_the_page(ticks, picture)


def test_an_axis_says_when_its_levels_are_too_many_to_name(api):
    data = {"k": [f"id{row // 2}" for row in range(400)], "y": np.arange(400) % 7}
    picture = draw(api, formula="y ~ k", data=data, width=360)
    stride = int(re.search(r"k \(1 in (\d+) is named\)", picture.words)[1])
    assert len(picture.ticks("x")) == len(range(0, 200, stride))
    assert are_apart(picture.ticks("x"))


@pytest.mark.parametrize("seed", range(12))
def test_a_narrow_axis_has_two_ticks_or_more_that_do_not_touch(api, seed):
    random = np.random.default_rng(seed)
    size, width = 10 ** random.uniform(-6, 9), int(random.integers(300, 391))
    if seed % 3 == 0:
        fields = table("k ~ x + `a term with a long name`", k=size * Y) | {"plot": "coefficients"}
        fields["data"]["a term with a long name"] = Z
    elif seed % 3 == 1:
        fields = table("y ~ k", k=size * (X + 10 ** random.uniform(0, 5)))
    else:
        seconds = (X * 10 ** random.uniform(0, 9) + 1.7e9).astype("datetime64[s]")
        fields = table("y ~ k", k=list(map(str, seconds)))
    picture = draw(api, **fields, width=width)
    ticks = picture.ticks("x")
    assert len({tick.text for tick in ticks}) == len(ticks) >= 2
    assert are_apart(ticks)
    assert are_on_the_page(ticks, picture)


@pytest.mark.parametrize("width", [300, 360, 375, 390, 640])
@pytest.mark.parametrize("rows", ["lecture", "three alike"])
def test_a_rows_name_covers_no_named_point_and_no_other_name(api, rows, width):
    options = {"formula": "y ~ x", "plot": "leverage", "width": width}
    if rows == "lecture":
        picture = Picture(api.send_file("/fit", LECTURE, accept=SVG, **options))
    else:
        picture = draw(
            api, data={"x": np.r_[X, 30, 30, 30.1], "y": np.r_[Y, 60, 61, 60]}, **options
        )
    names = [text for text in picture.axes.findall(".//{*}text") if text.text[:3] in ("lin", "row")]
    points = [use for use in picture.axes.findall(".//{*}use") if "#d55e00" in use.get("style")]
    assert len(names) == len(points) == 3
    assert are_apart(names)
    boxes = [outline_of(name).get_extents() for name in names]
    for point in points:
        x, y = float(point.get("x")), float(point.get("y"))
        assert not any(box.padded(3).contains(x, y) for box in boxes)


def alike(*words):
    return [f"the same long beginning, then {word}, and then the same long end" for word in words]


@pytest.mark.parametrize("width", [300, 375])
def test_long_names_are_shortened_to_different_texts(api, width):
    fields = table("y ~ u * v", u=alike("red", "green", "blue") * 20, v=alike("1", "2") * 30)
    fields["width"] = width
    terms = [tick.text for tick in draw(api, **fields, plot="coefficients").ticks("y")]
    assert len(set(terms)) == 5
    assert ["gr" in term for term in terms] == [True, False, False, True, False]
    picture = draw(api, **fields)
    assert len({tick.text for tick in picture.ticks("x")}) == 3
    assert len({text for text in picture.texts if text.startswith("v = ")}) == 2
    headings = draw(api, "/posterior", model=api.fit(**fields)["model"], width=width).texts
    assert len({text for text in headings if text[:2] in ("u[", "v[")}) == 5


def test_options_work_beside_a_file(api):
    options = {
        "formula": "y ~ x",
        "lines": ["[2, 0.5]", "[[0, 1]]"],
        "segments": "true",
        "width": "400",
    }
    in_query = api.send_file("/fit", LECTURE, accept=SVG, **options)
    in_form = api.post("/fit", files={"file": LECTURE}, data=options, headers={"accept": SVG})
    assert in_query.content == in_form.content
    assert "[2, 0.5]: RSS" in Picture(in_query).words
    assert Picture(in_query).root.get("width") == "400pt"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"predictor": "zz"}, "Did you mean 'z'"),
        ({"group": "z"}, "categorical"),
        ({"lines": [[1, 2]]}, "`lines` has 2 numbers"),
        ({"lines": [[1e300, 0, 0]]}, "too large"),
        ({"plot": "pie"}, "`plot`"),
        ({"plot": "coefficients", "terms": ["w"]}, "no term 'w'"),
        ({"width": 10**6}, "`width`"),
        ({"formula": "y ~ log(abs(k) + x - x)", "predictor": "x"}, "another `predictor`"),
    ],
)
def test_a_refusal_names_its_cause(api, options, cause):
    fields = table("y ~ x + z", k=[-2, -1, 1, 2] * 15) | options
    assert cause in refusal(api.send_json("/fit", accept=SVG, **fields))
