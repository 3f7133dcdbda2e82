"""Marginal means, against cell means, matrices made by hand, and scipy's Tukey distribution."""

import csv
import io
import json
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

from tests.samples import rows_of, study
from tests.service import ROOT, codes, column

DATA = rows_of(study(), slice(53))  # so that the levels are uneven
Y, X, Z, G, H = (np.array(DATA[name]) for name in "yxzgh")
FIGURES = ("estimate", "std_error", "conf_low", "conf_high")


def means(api, formula, data=DATA, fit=None, **question):
    return api.call("/means", model=api.fit(formula, data, **fit or {})["model"], **question)


def table(rows, names=FIGURES):
    return np.array([column(rows, name) for name in names])


def test_one_factor_gives_tukeys_honest_differences(api):
    data = DATA | {"k": ["pqrs"[site % 4] for site in DATA["site"]]}
    found = means(api, "y ~ k", data, of=["k"])["comparisons"]
    wanted = stats.tukey_hsd(*(Y[np.array(data["k"]) == level] for level in "pqrs"))
    earlier, later = np.triu_indices(4, 1)
    assert [row["at"]["k"] + row["versus"]["k"] for row in found] == [
        "qp",
        "rp",
        "sp",
        "rq",
        "sq",
        "sr",
    ]
    ends = wanted.confidence_interval()
    figures = np.array([wanted.statistic, ends.low, ends.high, wanted.pvalue])[:, later, earlier]
    names = "estimate", "conf_low", "conf_high", "adjusted_p_value"
    assert_allclose(table(found, names), figures, rtol=1e-7)


def test_tukey_takes_each_comparisons_own_fractional_df(api):
    data = DATA | {"site": [site % 4 for site in DATA["site"]]}
    for row in means(api, "y ~ g + x", data, {"cluster": "site"}, of=["g"])["comparisons"]:
        spread = stats.studentized_range(3, row["df"])
        assert 1 < row["df"] < 3
        tail = spread.sf(abs(row["statistic"]) * 2**0.5)
        assert row["adjusted_p_value"] == pytest.approx(tail, rel=1e-6)
        margin = (row["conf_high"] - row["estimate"]) / row["std_error"]
        assert spread.sf(margin * 2**0.5) == pytest.approx(0.05, rel=1e-6)


def test_a_far_tail_keeps_its_digits(api):
    data = {"g": list("abc") * 20_000, "y": np.tile([0, 1, 1.2], 20_000)}
    data["y"] += np.repeat([-4, 4], 30_000)
    far = means(api, "y ~ g", data, of=["g"])["comparisons"][0]
    # So far out, with so many df, two pairs never both get there.
    assert far["p_value"] < 1e-130
    assert far["adjusted_p_value"] / far["p_value"] == pytest.approx(3, rel=1e-7)


@pytest.mark.parametrize("average", ["observed", "equal"])
@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_other_predictors_are_averaged_or_held(api, average, covariance):
    fit = api.fit("y ~ g * h + log(z) + h:x", DATA, covariance=covariance, include=["vcov"])
    found = api.call("/means", model=fit["model"], of=["g"], at={"x": 2}, average=average)
    v = (H == "v").mean() if average == "observed" else 0.5
    log_z = np.log(Z).mean() if average == "observed" else np.log(Z.mean())
    rows = np.array(
        [[1, b, c, v, log_z, b * v, c * v, 2 - 2 * v, 2 * v] for b, c in np.eye(3)[:, 1:]]
    )
    for name, weights in (("means", rows), ("comparisons", rows[[1, 2, 2]] - rows[[0, 0, 1]])):
        errors = np.sqrt(np.diag(weights @ fit["vcov"] @ weights.T))
        wanted = weights @ column(fit["coefficients"], "estimate"), errors
        assert_allclose(table(found[name], FIGURES[:2]), wanted)
    shares = pytest.approx({"u": 1 - v, "v": v})
    held_z = {} if average == "observed" else {"z": pytest.approx(Z.mean())}
    assert found["held"] == {"h": shares, "x": 2} | held_z
    assert found["averaged"] == (["h", "z"] if average == "observed" else ["h"])


@pytest.mark.parametrize(
    ("formula", "levels"),
    [
        ("y ~ g * h * x", {"h": ["v", "u"]}),
        ("y ~ g * h * center(x)", None),
        ("y ~ 0 + h * scale(x) * g", None),
        ("y ~ g:h + g:h:x", None),
        ('y ~ g * x * I(h == "v")', None),
        ('y ~ g * (h + x + I(x * (h == "v")))', None),
    ],
)
@pytest.mark.parametrize("slope", [None, "x"])
def test_means_do_not_depend_on_the_coding(api, formula, levels, slope):
    wanted = means(api, "y ~ g * h * x", of=["g"], slope=slope)
    found = api.call("/means", formula=formula, data=DATA, levels=levels, of=["g"], slope=slope)
    for name in ("means", "comparisons"):
        assert_allclose(table(found[name]), table(wanted[name]), rtol=1e-9)


@pytest.mark.parametrize(
    "term",
    [
        "log(z)",
        "poly(z, 3)",
        "ns(z, 3)",
        "I(abs(z - 3)^1.5 / z)",
        "sqrt(z):exp(z) + offset(z^2)",
        "I((z > 3) * z)",
    ],
)
def test_a_slope_is_the_derivative_of_the_predictions(api, term):
    model, at = api.fit(f"y ~ {term}", DATA)["model"], np.array([0.5, 2, 4])
    found = api.call("/means", model=model, by=["z"], at={"z": at}, slope="z")
    left, right = (
        np.array(api.call("/predict", model=model, data={"z": at + step})["predictions"]["fit"])
        for step in (-1e-5, 1e-5)
    )
    assert_allclose(column(found["means"], "estimate"), (right - left) / 2e-5, rtol=1e-6, atol=1e-9)
    assert codes(found) == ["extrapolation"]


@pytest.mark.parametrize("adjust", ["holm", "bonferroni", "fdr", "none"])
def test_all_the_comparisons_are_one_family(api, adjust):
    found = means(api, "y ~ g * h + x + z", of=["g"], by=["h"], compare="reference", adjust=adjust)
    assert [row["at"] for row in found["means"]] == [{"h": h, "g": g} for h in "uv" for g in "abc"]
    rows = found["comparisons"]
    wanted = column(rows, "p_value")
    if adjust != "none":
        wanted = multipletests(wanted, method=adjust.replace("fdr", "fdr_bh"))[1]
    assert_allclose(column(rows, "adjusted_p_value"), wanted)
    estimate, error, _, high = table(rows)
    tail = 0.025 if adjust == "none" else 0.025 / 4
    assert_allclose((high - estimate) / error, stats.t.isf(tail, 45))


def test_the_ends_of_a_lift_are_just_rejected(api):
    model = api.fit("I(y + 9) ~ h + center(x)", DATA, covariance="HC2")["model"]
    (lift,) = api.call("/means", model=model, of=["h"], relative=True)["comparisons"]
    ends = (lift[name] for name in ("relative_low", "relative", "relative_high"))
    claims = [f"h[v] = {end!r} * `(Intercept)`" for end in ends]
    tests = api.call("/test", model=model, hypotheses=claims)["tests"]
    assert_allclose(column(tests, "p_value"), [0.05, 1, 0.05])


@pytest.mark.parametrize("log", ["log", "log10"])
def test_a_log_response_compares_geometric_means(api, log):
    found = means(api, f"{log}(z) ~ h", of=["h"], relative=True, scale="original")
    u, v = (stats.gmean(Z[level == H]) for level in "uv")
    logs = stats.ttest_ind(np.log(Z[H == "v"]), np.log(Z[H == "u"]))
    (row,) = found["comparisons"]
    assert (found["estimand"], found["response"]) == ("medians", "z")
    assert found["relative_of"] == "geometric means"
    assert_allclose(column(found["means"], "estimate"), [u, v])
    assert_allclose(
        [row["estimate"], row["relative"], row["p_value"]], [v - u, v / u - 1, logs.pvalue]
    )
    assert_allclose(
        [row["relative_low"], row["relative_high"]], np.expm1(logs.confidence_interval())
    )
    errors = np.array([u, v]) * np.log(v / u) / logs.statistic
    sizes = np.array([(level == H).sum() for level in "uv"])
    assert row["std_error"] == pytest.approx(np.sqrt(errors**2 @ (1 / sizes) / (1 / sizes).sum()))


def test_a_lift_is_over_the_size_of_the_earlier_mean(api):
    above, below = (
        means(api, f"I({sign}(y + 9)) ~ h", of=["h"], relative=True)["comparisons"][0]
        for sign in "+-"
    )
    u, v = (Y[level == H].mean() + 9 for level in "uv")
    assert below["relative"] == pytest.approx((u - v) / u)
    ends = [below["relative_low"], below["relative_high"]]
    assert_allclose(ends, [-above["relative_high"], -above["relative_low"]])


@pytest.mark.parametrize("response", ["log1p(z)", "log(z + 1)", "log10(0.5 + z)"])
def test_a_lift_that_would_change_with_the_units_is_refused(api, response):
    question = {"formula": f"{response} ~ h", "data": DATA, "of": "h", "relative": True}
    assert "units" in api.refused("/means", **question)


def test_intervals_hold_together_and_a_lift_is_covered(api):
    """Each bound is over three standard errors wide."""
    truth, (sites, arms) = np.array([4, 5, 5, 7]), np.divmod(np.arange(160) % 80, 4)
    earlier, later = np.triu_indices(4, 1)
    gaps, hits = truth[later] - truth[earlier], []
    for y in np.random.default_rng(0).normal(truth[arms], 1, (60, 160)):
        fit = api.fit("y ~ factor(arm) * factor(site)", {"y": y, "arm": arms, "site": sites})
        question = {"model": fit["model"], "of": ["arm"], "by": ["site"]}
        low, high = table(api.call("/means", **question)["comparisons"])[2:].reshape(2, 20, 6)
        pair = api.call("/means", **question, at={"arm": [0, 3]}, relative=True)
        least, most = table(pair["comparisons"], ("relative_low", "relative_high"))
        hits.append([((low < gaps) & (gaps < high)).all(axis=1), (least < 0.75) & (most > 0.75)])
    assert_allclose(np.mean(hits, axis=(0, 2)), 0.95, atol=0.021)


def test_what_cannot_be_had_is_null_with_its_reason(api):
    partial = rows_of(DATA, (G != "c") | (H != "v"))
    found = means(api, "y ~ g * h", partial, of=["g"], by=["h"])
    assert np.isnan(column(found["means"], "estimate")).tolist() == [False] * 5 + [True]
    assert found["means"][2]["estimate"] == pytest.approx(Y[(G == "c") & (H == "u")].mean())
    assert set(codes(found)) == {"not_estimable"}
    assert codes(means(api, "y ~ g + x", of=["g"], slope="x")) == ["fixed_by_formula"]
    assert codes(means(api, "x ~ h", of=["h"], relative=True)) == ["unbounded"]


@pytest.mark.parametrize(
    ("formula", "average"),
    [
        *product(["y ~ g + cask", "y ~ cask + g", "y ~ g / cask"], ["observed", "equal"]),
        ("y ~ g / label", "equal"),
    ],
)
def test_a_nested_factor_is_averaged_within_its_nest(api, formula, average):
    labels = np.where(G == "a", np.arange(53) % 5 // 2, np.arange(53) % 5 // 3)
    casks = np.char.add(G, labels.astype(str))
    data = DATA | {"cask": casks.tolist(), "label": [f"k{label}" for label in labels]}
    found = means(api, formula, data, of=["g"], average=average)
    wanted = [
        Y[level == G].mean()
        if average == "observed"
        else np.mean([Y[casks == cask].mean() for cask in set(casks[level == G])])
        for level in "abc"
    ]
    assert_allclose(column(found["means"], "estimate"), wanted)
    assert (codes(found), found["held"]) == (["nested"], {})
    if "cask" in formula:
        found = means(api, formula, data, of=["cask"], average=average)["means"]
        wanted = [Y[casks == cask].mean() for cask in np.unique(casks)]
        assert_allclose(column(found, "estimate"), wanted)


def test_many_comparisons_each_keep_the_quantile_of_their_own_df(api):
    random = np.random.default_rng(0)
    data = {"y": random.normal(size=300), "k": np.arange(300) % 25}
    fit = {"cluster": random.integers(12, size=300)}
    tukey, plain = (
        means(api, "y ~ factor(k)", data, fit, of=["k"], adjust=adjust)["comparisons"]
        for adjust in ("tukey", "none")
    )
    estimate, error, _, high = table(plain)
    assert_allclose((high - estimate) / error, stats.t.isf(0.025, column(plain, "df")), rtol=1e-12)
    for row in tukey[::100]:
        margin = (row["conf_high"] - row["estimate"]) / row["std_error"]
        tail = stats.studentized_range.sf(margin * 2**0.5, 25, row["df"])
        assert tail == pytest.approx(0.05, rel=1e-6)


def test_months_are_compared_or_averaged_like_any_category(api):
    months = np.arange(53) % 5 // 2 + 1
    data = DATA | {"day": [f"2024-0{month}-1{row % 7}" for row, month in enumerate(months)]}
    each = [Y[months == month].mean() for month in (1, 2, 3)]
    found = means(api, "y ~ month(day)", data, of=["month(day)"])["means"]
    assert_allclose(column(found, "estimate"), each)
    assert means(api, "y ~ month(day)", data)["means"][0]["estimate"] == pytest.approx(Y.mean())
    (found,) = means(api, "y ~ month(day)", data, of=["day"], at={"day": "2024-02-29"})["means"]
    assert (found["at"], found["estimate"]) == ({"day": "2024-02-29"}, pytest.approx(each[1]))


def test_absorbed_effects_give_the_differences_of_their_dummies(api):
    found, wanted = (
        means(api, f"y ~ g * x {end}", fit={"covariance": "classical"}, of=["g"])
        for end in ("| site", "+ factor(site)")
    )
    assert_allclose(table(found["comparisons"]), table(wanted["comparisons"]))
    assert np.isnan(table(found["means"])).all()
    assert codes(found) == ["not_estimable"]


def test_balanced_random_blocks_give_the_differences_of_fixed_ones(api):
    data = {"block": np.arange(48) // 3, "g": list("abc") * 16, "y": Y[:48] + np.arange(48) // 3}
    found, wanted = (
        means(api, f"y ~ g + {term}", data, of=["g"]) for term in ("(1 | block)", "factor(block)")
    )
    assert_allclose(table(found["comparisons"]), table(wanted["comparisons"]), rtol=1e-5)


def test_the_reference_posterior_gives_the_classical_intervals(api):
    model = api.fit("z ~ g + x", DATA)["model"]
    found, wanted = (
        api.call("/means", model=one, of=["g"], relative=True)
        for one in (api.call("/posterior", model=model)["model"], model)
    )
    ends = "conf_low", "conf_high", "relative_low", "relative_high"
    assert_allclose(table(found["comparisons"], ends), table(wanted["comparisons"], ends))
    assert codes(found) == ["no_p_values"]


def test_a_format_1_model_has_no_means_to_hold_its_predictors_at(api):
    model = json.loads((ROOT / "tests/data/models.json").read_text())[0]["model"]
    assert "`at`" in api.refused("/means", model=model, of=["g"], average="equal")
    at = {"x": 0.5, "when": "2024-01-10"}
    found = api.call("/means", model=model, of=["g"], at=at)["means"]
    wanted = api.call("/predict", model=model, data=at | {"g": list("abc")})["predictions"]
    assert_allclose(table(found), [wanted[name] for name in ("fit", *FIGURES[1:])])


def test_the_other_forms_hold_the_same_means(api):
    question = {"model": api.fit("y ~ g * h", DATA)["model"], "of": ["g"], "by": ["h"]}
    found = api.call("/means", **question)
    rows = list(csv.DictReader(io.StringIO(api.send_json("/means", "text/csv", **question).text)))
    assert_allclose(table(rows), table(found["means"] + found["comparisons"]))
    assert [rows[-1][name] for name in ("row", "at.h", "at.g", "versus.g")] == [
        "comparison",
        "v",
        "c",
        "b",
    ]
    line = next(
        line.split()
        for line in api.send_json("/means", "text/plain", **question).text.splitlines()
        if line.startswith("v  c - b")
    )
    assert_allclose(np.array(line[4:8], float), table(found["comparisons"])[:, -1], rtol=1e-3)
    picture = api.send_json("/means", "image/svg+xml", **question).text
    assert all(words in picture for words in ("h = u", "h = v", "95% confidence interval"))


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"of": ["gg"]}, "Did you mean 'g'"),
        ({"of": ["x"]}, "`at` must list"),
        ({"of": ["g"], "by": ["g"]}, "twice"),
        ({"of": ["x"], "at": {"x": [1, 1.0]}}, "twice"),
        ({"at": {"x": [1, 2]}}, "several values"),
        ({"at": {"g": "d"}}, "not one of the levels"),
        ({"at": {"x": "tall"}}, "not a number"),
        ({"at": {"z": -1}}, "no finite value"),
        ({"at": {"z": 0}, "slope": "z"}, "infinite"),
        ({"slope": "g"}, "categories"),
        ({"slope": "x", "scale": "original"}, "model's scale"),
        ({"relative": True}, "needs comparisons"),
        ({"of": ["x"], "at": {"x": {"start": 0, "stop": 400}}}, "50,000"),
        ({"of": ["x"], "at": {"x": {"start": 0, "stop": 1e12}}}, "MAX_COLUMNS"),
    ],
)
def test_a_bad_question_is_named(api, question, words):
    model = api.fit("log(w) ~ g + x + sqrt(z)", DATA)["model"]
    assert words in api.refused("/means", model=model, **question)
