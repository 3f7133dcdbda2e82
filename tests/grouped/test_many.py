"""/fit-many equals a loop over /fit."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leastwise.models.strings import decode_predictor
from tests.grouped.panels import assert_close, panel
from tests.samples import exact_fit, rational, rows_of
from tests.service import codes, column

FIGURES = ("estimate", "std_error", "statistic", "df", "p_value", "conf_low", "conf_high")
OF_READING = {"rows_dropped", "zero_weights", "possible_missing_code"}


def assert_equals_the_loop(api, responses, right, by, data, **options):
    formula = f"cbind({', '.join(responses)}) ~ {right}"
    many = api.call("/fit-many", formula=formula, data=data, by=by, **options)
    fits, table = many["fits"], pd.DataFrame(many["coefficients"])
    keys = list(zip(*(data[name] for name in by), strict=True)) or [()] * len(data["x"])
    weights = data["w"] if "weights" in options else [1] * len(keys)
    groups = sorted({key for key, w in zip(keys, weights, strict=True) if w and None not in key})
    predicted = {
        response: api.call("/predict", model=many["model"], data=inputs(data), response=response)
        for response in responses
    }
    assert len(fits["status"]) == len(groups) * len(responses)
    for number, (group, response) in enumerate(product(groups, responses)):
        assert [fits["key"][name][number] for name in by] == list(map(str, group))
        assert fits["response"][number] == response
        rows = [row for row, key in enumerate(keys) if key == group]
        own, found = rows_of(data, rows), table[table.fit == number]
        one = api.send_json("/fit", formula=f"{response} ~ {right}", data=own, **options).json()
        forecast = rows_of(predicted[response]["predictions"], rows)
        if "code" in one:
            assert fits["status"][number] == one["code"]
            assert found.estimate.isna().all()
            assert set(forecast["fit"]) == {None}
            continue
        assert fits["status"][number] == next((c for c in codes(one) if c not in OF_READING), "ok")
        for name in ("n", "df_residual", "sigma", "r_squared"):
            assert_close(fits[name][number], one["summary"][name], 1e-10)
        for name in FIGURES:
            assert_close(found[name], column(one["coefficients"], name), 1e-9)
        expected = api.call("/predict", model=one["model"], data=inputs(own))["predictions"]
        for name, values in expected.items():
            assert_close(forecast[name], values, 1e-8)
    return many


def inputs(data):
    return {name: values for name, values in data.items() if name not in ("y", "v")}


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from([["y"], ["y", "log(v)"]]),
    st.sampled_from(
        ["x", "x * z + offset(log(z))", "x + arm", "0 + arm + x", "0 + x", "1", "x | shift"]
    ),
    st.sampled_from([[], ["region"], ["firm"], ["shift", "age"]]),
    st.sampled_from(
        [
            {},
            *({"covariance": kind} for kind in ("HC0", "HC1", "HC2", "HC3")),
            {"cluster": "site"},
            {"cluster": "site:arm"},
            {"cluster": "site", "covariance": "CR1"},
        ]
    ),
    st.sampled_from([{}, {"weights": "w"}, {"weights": "w", "frequencies": "count"}]),
)
def test_many_fits_equal_a_loop_over_fit(api, seed, responses, right, by, covariance, weights):
    levels = {"levels": {"arm": ["a", "b", "c"]}} if "arm" in right else {}
    assert_equals_the_loop(api, responses, right, by, panel(seed), **covariance | weights | levels)


@pytest.mark.parametrize("options", [{}, {"covariance": "HC3"}, {"covariance": "HAC", "lags": 2}])
def test_a_hard_group_gets_what_fit_gives_and_spoils_no_other(api, options):
    x, y = [1.0, 2, 4, 5, 9], [1.0, 3, 2, 6, 7]
    groups = {
        "ok": (x, y),
        "stamps": ([1_700_000_000_000 + t for t in x], y),
        "perfect_fit": (x, [0.1 * t for t in x]),
        "constant_response": (x, [2.0] * 5),
        "aliased": ([0.3, 0.1 + 0.2, 0.3, 0.3, 0.3], y),
        "too_few_rows": (x[:1], y[:1]),
        "no_residual_df": (x[:2], y[:2]),
        "no_rows": (x, [None] * 5),
        "out_of_domain": (x, [1.0, -3, 2, 6, 7]),
        "huge": ([t * 1e200 for t in x], y),
        "tiny": ([t * 1e-170 for t in x], y),
        "out_of_range": (x, [t * 1e200 for t in y]),
        "lone": ([0.0, 0, 0, 0, 1], y),
    }
    rows = [(name, *row) for name, columns in groups.items() for row in zip(*columns, strict=True)]
    data = dict(zip("gxy", map(list, zip(*rows, strict=True)), strict=True))
    many = assert_equals_the_loop(api, ["y", "log(y)"], "x", ["g"], data, **options)
    assert "some_fits_degenerate" in codes(many)
    if not options:
        assert set(many["fits"]["status"]) == set(groups) - {"stamps", "huge", "tiny", "lone"}


@pytest.mark.parametrize("options", [{}, {"covariance": "HC1"}])
def test_groups_that_are_plainly_degenerate_need_no_fit_of_their_own(api, options):
    x, y = [1.0, 2, 4, 5, 9, 7, 3, 8], [1.0, 3, 2, 6, 7, 4, 9, 5]
    groups = {
        "lacks the reference": (x, y, "bcbcbccb"),
        "lacks the middle": (x, y, "acacacca"),
        "has one level": (x, y, "c" * 8),
        "has one x": ([2.5] * 8, y, "abcabcab"),
    }
    if not options:
        groups["sold nothing"] = x, [0.0] * 8, "abcabcab"
        groups["is constant and aliased"] = x, [0.3] * 8, "abababab"
        groups["has no spare row"] = x[:4], y[:4], "abca"
    rows = [(name, *row) for name, columns in groups.items() for row in zip(*columns, strict=True)]
    data = dict(zip(("g", "x", "y", "arm"), map(list, zip(*rows, strict=True)), strict=True))
    options = options | {"levels": {"arm": ["a", "b", "c"]}}
    many = assert_equals_the_loop(api, ["y"], "arm + x", ["g"], data, **options)
    assert not decode_predictor(many["model"]).singles
    new = {"x": [2.5, 2.5, 2.5, 2.5001], "arm": ["a", "b", "c", "c"]}
    for name in groups:
        own = rows_of(data, [row for row, key in enumerate(data["g"]) if key == name])
        found, expected = (
            api.call("/predict", model=fit["model"], data=new | {"g": name})
            for fit in (many, api.fit("y ~ arm + x", own, **options))
        )
        assert ("not_estimable" in codes(found)) == ("not_estimable" in codes(expected))
        for field, values in expected["predictions"].items():
            assert_close(found["predictions"][field], values)


def trends(times, groups=16):
    """Each store's rows are scattered among the others', and its scale is its own."""
    random = np.random.default_rng(0)
    g = random.permutation(groups * 20) % groups
    t, x = random.choice(times, len(g)), random.normal(size=len(g))
    u = (t - t.mean()) / t.std()
    data = {
        "g": g,
        "t": t,
        "x": x,
        "y": (u + u**2 + x + random.normal(size=len(g))) * 100.0 ** (g % 9),
        "arm": np.array(list("abc"))[np.maximum(random.integers(0, 3, len(g)), g % 2)],
        "site": random.integers(0, 40, len(g)),
        "w": random.uniform(0.1, 9, len(g)),
    }
    return {name: values.tolist() for name, values in data.items()}


@pytest.mark.parametrize(
    ("times", "degree"), [(2000 + np.arange(25), 3), (1.7e9 + 3600 * np.arange(500), 2)]
)
def test_curves_in_calendar_time_are_solved_together_and_lose_no_digits(api, times, degree):
    data, powers = trends(times), np.arange(degree + 1)
    formula = "y ~ " + " + ".join(f"I(t^{power})" for power in powers[1:])
    many = api.call("/fit-many", formula=formula, data=data, by=["g"])
    assert len(decode_predictor(many["model"]).singles) < 3
    fits = api.call("/predict", model=many["model"], data=inputs(data))["predictions"]["fit"]
    table = pd.DataFrame(many["coefficients"])
    for group, own in pd.DataFrame(data).assign(fit=fits).groupby("g"):
        # A product is rounded alike on every processor, and a general power is not. Here the last
        # bit of t squared moves the exact coefficients in their tenth digit.
        design = np.vander(own.t.to_numpy(float), len(powers), increasing=True)
        coefficients, rss, inverse = exact_fit(design, own.y.to_numpy())
        variances = inverse.diagonal() * rss / (len(own) - len(powers))
        assert_close(table.estimate[table.fit == group], coefficients, 1e-11)
        assert_close(table.std_error[table.fit == group] ** 2, variances, 1e-11)
        assert_close(own.fit, rational(design) @ coefficients, 1e-11)


@pytest.mark.parametrize("right", ["x + t + I(t^2)", "x + arm"])
@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "HAC", "lags": 3},
        {"cluster": "site"},
        {"cluster": "site", "covariance": "CR1"},
    ],
)
def test_clusters_and_lags_are_solved_together(api, right, options):
    options = (
        options | {"weights": "w"} | ({"levels": {"arm": list("abc")}} if "arm" in right else {})
    )
    many = assert_equals_the_loop(api, ["y"], right, ["g"], trends(2000 + np.arange(25)), **options)
    assert len(decode_predictor(many["model"]).singles) < 4


def test_many_responses_share_the_predictors_and_listed_clusters(api):
    data = trends(np.arange(25), groups=3)
    noise = np.random.default_rng(1).normal(size=(13, 60))
    metrics = {f"m{place}": values.tolist() for place, values in enumerate(noise)}
    metrics["m4"][0], metrics["m11"] = None, [0.3] * 60
    many = assert_equals_the_loop(api, list(metrics), "x + t", ["g"], data | metrics)
    assert not decode_predictor(many["model"]).singles
    listed, named = (
        api.call("/fit-many", formula="y ~ x", data=data, by=["g"], cluster=cluster)
        for cluster in (data["site"], "site")
    )
    assert listed["coefficients"] == named["coefficients"]


def test_a_row_outside_a_predictor_s_domain_spoils_only_its_group(api):
    data = panel(1)
    data["z"][0], data["y"][0] = 0, 1
    many = api.call("/fit-many", formula="y ~ log(z)", data=data, by="shift")
    assert sorted(many["fits"]["status"]) == ["ok", "out_of_domain"]


def test_wide_fits_and_mixed_models_by_group(api):
    data = panel(2, n=400)
    assert_equals_the_loop(api, ["y"], "x * z * arm", ["shift"], data, covariance="HC2")
    assert_equals_the_loop(api, ["y", "v"], "x + (1 | firm)", ["shift"], data)


def test_groups_follow_their_levels_and_are_centred_on_their_own_rows(api):
    frame = pd.DataFrame(panel(3)).drop(columns=["v", "firm"]).dropna()
    data, levels = frame.to_dict("list"), {"shift": ["night", "unused", "day"]}
    many = api.call("/fit-many", formula="y ~ center(x)", data=data, by=["shift"], levels=levels)
    assert many["fits"]["key"] == {"shift": ["night", "day"]}
    night = frame[frame["shift"] == "night"]
    expected = np.polyfit(night.x - night.x.mean(), night.y, 1)[::-1]
    assert_close(many["coefficients"]["estimate"][:2], expected)


def test_one_huge_group_among_many_small_ones(api):
    random = np.random.default_rng(0)
    g = random.permutation(np.r_[np.zeros(200_000, int), np.arange(100_000) // 5])
    x, y = random.normal(size=(2, len(g)))
    many = api.call("/fit-many", formula="y ~ x", data={"g": g, "x": x, "y": y}, by=["g"])
    centred = x - (np.bincount(g, x) / np.bincount(g))[g]
    slopes = np.bincount(g, centred * y) / np.bincount(g, centred**2)
    assert many["fits"]["n"] == np.bincount(g).tolist()
    assert np.allclose(many["coefficients"]["estimate"][1::2], slopes, rtol=1e-9, atol=1e-12)


def test_each_term_is_a_family_of_its_own(api):
    many = api.call("/fit-many", formula="y ~ z", data=panel(4), by=["site"], adjust="bonferroni")
    table = pd.DataFrame(many["coefficients"])
    sizes = table.groupby("term").p_value.transform("count")
    assert_close(table.adjusted_p_value, (table.p_value * sizes).clip(upper=1))


def test_csv_and_text_are_one_long_table_with_the_keys(api):
    data = panel(5) | {"term": panel(5)["shift"]}
    request = {"formula": "cbind(y, v) ~ x", "data": data, "by": ["term"]}
    table = pd.read_csv(io.BytesIO(api.send_json("/fit-many", "text/csv", **request).content))
    many = api.call("/fit-many", **request)
    assert "still counts in the fits of the others" in many["warnings"][0]["message"]
    assert table.term_.tolist() == ["day"] * 4 + ["night"] * 4
    assert table.response.tolist() == ["y", "y", "v", "v"] * 2
    assert_close(table.estimate, many["coefficients"]["estimate"])
    assert_close(table.sigma[::2], many["fits"]["sigma"])
    lines = api.send_json("/fit-many", "text/plain", **request).text.splitlines()
    assert lines[4].split()[:6] == [
        "day",
        "y",
        "x",
        "ok",
        str(table.n[1]),
        f"{table.estimate[1]:.6g}",
    ]


def test_a_file_takes_by_in_the_query(api):
    data = panel(6)
    content = pd.DataFrame(data).to_csv(index=False)
    found = api.send_file("/fit-many", content, formula="y ~ x", by=["shift", "age"]).json()
    expected = api.call("/fit-many", formula="y ~ x", data=data, by=["shift", "age"])
    assert found["fits"]["key"] == expected["fits"]["key"]
    assert_close(found["coefficients"]["estimate"], expected["coefficients"]["estimate"])


def test_single_precision_carries_its_rounding_in_every_group(api):
    celsius = np.random.default_rng(0).normal(1, 5, 40)
    frame = pd.DataFrame({"c": celsius, "k": celsius + 27_315}, dtype="f4")
    content = frame.assign(g=np.arange(40) % 2).to_parquet()
    many = api.send_file("/fit-many", content, formula="c ~ k", by="g").json()
    assert many["fits"]["status"] == ["perfect_fit"] * 2


def test_a_picture_of_predictions_tells_the_groups_apart(api):
    data = panel(6)
    model = api.call("/fit-many", formula="y ~ x", data=data, by=["shift"])["model"]
    assert (
        "shift = night" in api.send_json("/predict", "image/svg+xml", model=model, data=data).text
    )


def test_refusals_name_the_way(api, configure):
    data = panel(7)
    model = api.call("/fit-many", formula="cbind(y, v) ~ x", data=data, by=["shift"])["model"]
    assert "`response`" in api.refused("/predict", model=model, data=data)
    assert "'z'" in api.refused("/predict", model=model, data=data, response="z")
    assert "/fit-many" in api.refused("/fit", formula="cbind(y, v) ~ x", data=data)
    assert "/predict" in api.refused("/posterior", model=model)
    assert "/predict" in api.refused("/simulate", model=model, data=data)
    assert "predictor too" in api.refused("/fit-many", formula="cbind(y, x) ~ x", data=data)
    assert "twice" in api.refused("/fit-many", formula="cbind(y, y) ~ x", data=data)
    assert "'shift'" in api.refused("/fit-many", formula="y ~ x", data=data, by=["shifts"])
    assert "no value" in api.refused("/fit-many", formula="y ~ z", data=data, missing="error")
    assert "'pi'" in api.refused("/fit-many", formula="cbind(pi, y) ~ x", data=data)
    assert "`method`" in api.refused("/fit-many", formula="y ~ x", data=data, method="ml")
    mixed = {"formula": "y ~ x + (1 | firm)", "data": data, "by": ["shift"]}
    assert "`covariance`" in api.refused("/fit-many", **mixed, covariance="HC1")
    assert api.call("/describe", model=model)["kind"] == "many"
    configure(max_fits=11)
    assert "LEASTWISE_MAX_FITS" in api.refused("/fit-many", formula="y ~ x", data=data, by=["site"])


def test_a_robust_error_that_rounding_could_explain_is_null_as_in_fit(api):
    y = [1.7e9 + step for step in (-1, 1.5, 2e-6, -2e-6)]
    data = {"g": np.arange(12).repeat(4).tolist(), "x": [1, 1, 0, 0] * 12, "y": y * 12}
    many = assert_equals_the_loop(api, ["y"], "x", ["g"], data, covariance="HC0")
    assert set(many["fits"]["status"]) == {"singular_covariance"}
