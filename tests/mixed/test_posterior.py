"""The posterior of a mixed model, against a dense integral and against what must be true of any."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from tests.mixed.dense import ONE, columns, study
from tests.mixed.integral import Integral, Mixture, Term, quantiles
from tests.mixed.test_string import EXACT, households
from tests.models.test_model_string import arrays_of
from tests.service import codes, column

DATA = study(3, levels=6, n=48)
SLOPES = "y ~ x + (x | g)"
VARIATIONAL = {"method": "variational_laplace"}
CONJUGATE = {"kind": "conjugate", "mean": [0, 0.5], "scale": [3, 0.4], "shape": 2, "rate": 3}
NORMAL = {
    "kind": "normal",
    "mean": [0, 0.5],
    "sd": [3, 0.4],
    "log_sigma_mean": 0,
    "log_sigma_sd": 1,
}


def term(group, *names, data=DATA):
    return Term(data[group], columns(data, names))


def ends(entries):
    return np.column_stack([column(entries, "cred_low"), column(entries, "cred_high")])


def spreads(entries):
    return np.insert(ends(entries), 1, column(entries, "median"), axis=1)


def gathered(posterior, name):
    return spreads([entry for term in posterior["random"] for entry in term[name]])


def assert_within(found, expected, share):
    """Each figure is right to this share of its interval's width."""
    found, expected = np.atleast_2d(found), np.reshape(expected, np.atleast_2d(found).shape)
    assert (np.abs(found - expected) <= share * np.ptp(expected, axis=1, keepdims=True)).all()


def assert_agrees(posterior, integral):
    coefficients = [integral.coefficient(index) for index in range(integral.X.shape[1])]
    assert_within(ends(posterior["coefficients"]), [one.interval() for one in coefficients], 0.01)
    negative = 1 - column(posterior["coefficients"], "prob_positive")
    assert_allclose(negative, [one.cdf(0) for one in coefficients], atol=0.005)
    assert_within(spreads([posterior["sigma"]]), integral.sigma(), 0.02)
    assert_within(gathered(posterior, "sd"), integral.sds(), 0.04)
    assert_within(gathered(posterior, "correlation"), integral.correlations(), 0.04)
    assert codes(posterior) == []


def predicted(api, posterior, rows):
    predictions = api.call("/predict", model=posterior["model"], data=rows)["predictions"]
    return {name: np.array(values) for name, values in predictions.items()}


@pytest.fixture(scope="module")
def slopes(api):
    """The service's posterior of `SLOPES`, and the integral, with the first rows' means."""
    X = columns(DATA, [ONE, "x"])
    integral = Integral(X, DATA["y"], [term("g", ONE, "x")], rows=range(4))
    return api.call("/posterior", formula=SLOPES, data=DATA), integral


def test_random_slopes_agree_with_the_integral(api, slopes):
    posterior, integral = slopes
    assert_agrees(posterior, integral)
    slope = integral.coefficient(1)
    reported = posterior["coefficients"][1]
    assert_allclose([reported["mean"], reported["sd"]], [slope.mean, slope.sd], 0.01)
    asked = api.call("/posterior", formula=SLOPES, data=DATA, questions=["0.8 < x < 1.2"])
    expected = slope.cdf(1.2) - slope.cdf(0.8)
    assert asked["probabilities"][0]["probability"] == pytest.approx(expected, abs=0.005)
    assert posterior["log_evidence"] is None


@pytest.mark.parametrize(
    ("random_terms", "terms", "prior"),
    [
        ("(x | g)", [term("g", ONE, "x")], NORMAL),
        ("(z || g)", [term("g", ONE), term("g", "z")], CONJUGATE),
        ("(1 | top) + (1 | top:g)", [term("top", ONE), term("g", ONE)], NORMAL),
        ("(1 | item) + (0 + x | g)", [term("item", ONE), term("g", "x")], CONJUGATE),
    ],
)
def test_a_proper_prior_gives_the_evidence_and_a_free_energy_below_it(
    api, random_terms, terms, prior
):
    integral = Integral(columns(DATA, [ONE, "x"]), DATA["y"], terms, prior, DATA["w"])
    request = {"formula": f"y ~ x + {random_terms}", "data": DATA, "weights": "w", "prior": prior}
    exact = api.call("/posterior", **request)
    assert_agrees(exact, integral)
    assert exact["log_evidence"] == pytest.approx(integral.log_evidence, abs=0.02)
    approximate = api.call("/posterior", **request, **VARIATIONAL)
    assert approximate["converged"]
    assert 0.01 < integral.log_evidence - approximate["log_evidence"] < 0.5
    assert_within(ends(approximate["coefficients"]), ends(exact["coefficients"]), 0.1)


def test_three_correlated_effects_agree_with_the_integral(api):
    integral = Integral(columns(DATA, [ONE, "x"]), DATA["y"], [term("item", ONE, "x", "z")])
    posterior = api.call("/posterior", formula="y ~ x + (x + z | item)", data=DATA)
    assert_agrees(posterior, integral)
    pairs = [pair["terms"] for pair in posterior["random"][0]["correlation"]]
    assert pairs == [[ONE, "x"], [ONE, "z"], ["x", "z"]]


def test_two_levels_give_tails_too_heavy_for_a_variance_and_still_the_right_interval(api):
    integral = Integral(columns(DATA, [ONE, "x"]), DATA["y"], [term("top", ONE)])
    assert_agrees(api.call("/posterior", formula="y ~ x + (1 | top)", data=DATA), integral)


@pytest.mark.parametrize(("prior", "width"), [(NORMAL, "sd"), (CONJUGATE, "scale")])
def test_a_proper_prior_speaks_for_an_aliased_column(api, prior, width):
    data, prior = DATA | {"twice": 2 * DATA["x"]}, prior | {"mean": [0, 1, 2], width: [3, 1, 0.5]}
    request = {"formula": "y ~ x + twice + offset(z) + (1 | g)", "data": data}
    assert "improper" in api.refused("/posterior", **request)
    X = columns(data, [ONE, "x", "twice"])
    integral = Integral(X, data["y"] - data["z"], [term("g", ONE)], prior, rows=[0])
    posterior = api.call("/posterior", prior=prior, **request, **EXACT)
    assert_agrees(posterior, integral)
    found = predicted(api, posterior, {name: data[name][:1] for name in data})
    interval = np.append(found["conf_low"], found["conf_high"]) - data["z"][0]
    assert_within(interval, integral.row_mean(0).interval(), 0.02)


def one_way_on_a_grid(y, ratios, sigmas, prior_sd):
    """The log of prior times likelihood, for balanced levels along the rows of y."""
    (n_levels, size), means = y.shape, y.mean(axis=1)
    between = sigmas**2 * (ratios**2 + 1 / size)
    logs = -np.square(y.T - means).sum() / sigmas**2 / 2 - (y.size - n_levels) * np.log(sigmas)
    logs = logs - n_levels * means.var() / between / 2 - (n_levels - 1) * np.log(between) / 2
    logs += stats.norm.logpdf(means.mean(), 0, np.sqrt(prior_sd**2 + between / n_levels))
    logs -= (y.size - 1) * np.log(2 * np.pi) / 2 + n_levels * np.log(
        size * n_levels ** (1 / n_levels)
    ) / 2
    return logs + np.log(2 / np.pi * ratios / (1 + ratios**2)) + stats.norm.logpdf(np.log(sigmas))


@pytest.mark.parametrize(
    ("shape", "centre", "log_ratios", "log_sigmas"),
    [
        pytest.param((1_000, 4), 1, (-0.3, 0.3), (-0.1, 0.1), id="many levels"),
        pytest.param((8, 3), 7, (-7, 5), (-2, 3), id="a prior at odds with the rows"),
    ],
)
def test_balanced_levels_agree_with_a_grid(api, shape, centre, log_ratios, log_sigmas):
    random = np.random.default_rng(0)
    y = centre + random.normal(size=shape) + random.normal(size=(shape[0], 1))
    ratios, sigmas = np.exp(
        np.meshgrid(np.linspace(*log_ratios, 500), np.linspace(*log_sigmas, 500))
    )
    logs = one_way_on_a_grid(y, ratios, sigmas, prior_sd=1).ravel()
    data = {"y": y.ravel(), "g": np.arange(shape[0]).repeat(shape[1])}
    prior = NORMAL | {"mean": 0, "sd": 1}
    posterior = api.call("/posterior", formula="y ~ 1 + (1 | g)", data=data, prior=prior)
    weights, cell = softmax(logs), np.ptp(log_ratios) * np.ptp(log_sigmas) / 499**2
    assert_within(gathered(posterior, "sd"), quantiles((ratios * sigmas).ravel(), weights), 0.04)
    assert_within(spreads([posterior["sigma"]]), quantiles(sigmas.ravel(), weights), 0.02)
    shrinkage = 1 / (1 + (sigmas**2 * (ratios**2 + 1 / shape[1])).ravel() / shape[0])
    mean = Mixture(weights, shrinkage * y.mean(), 1 - shrinkage)
    assert_within(ends(posterior["coefficients"]), mean.interval(), 0.01)
    log_evidence = np.logaddexp.reduce(logs) + np.log(cell)
    assert posterior["log_evidence"] == pytest.approx(log_evidence, abs=0.02)


@pytest.mark.parametrize("method", ["exact", "variational_laplace"])
def test_units_and_origins_change_nothing(api, method):
    moved = DATA | {"y": 1e6 * DATA["y"] + 1e9, "x": (DATA["x"] + 2) / 1e4, "w": 50 * DATA["w"]}
    request = {"formula": SLOPES, "weights": "w", "method": method}
    first, second = (api.call("/posterior", data=data, **request) for data in (DATA, moved))
    assert_within(ends(second["coefficients"])[1], 1e10 * ends(first["coefficients"])[1], 0.002)
    assert_within(gathered(second, "sd")[1], 1e10 * gathered(first, "sd")[1], 0.02)
    assert_within(spreads([second["sigma"]]), 50**0.5 * 1e6 * spreads([first["sigma"]]), 0.01)


def test_frequencies_stand_for_repeated_rows(api):
    counts = 1 + np.arange(48) % 3
    counted = api.call("/posterior", formula=SLOPES, data=DATA | {"f": counts}, frequencies="f")
    rows = {name: values.repeat(counts) for name, values in DATA.items()}
    repeated = api.call("/posterior", formula=SLOPES, data=rows)
    assert_allclose(ends(counted["coefficients"]), ends(repeated["coefficients"]), 1e-4)
    assert_allclose(gathered(counted, "sd"), gathered(repeated, "sd"), 1e-4)


def test_intervals_cover_truths_that_are_drawn_from_the_prior(api):
    random, g, x = np.random.default_rng(1), np.arange(20) % 5, DATA["x"][:20]
    covered = []
    for _ in range(100):
        coefficients, sigma = random.normal(NORMAL["mean"], NORMAL["sd"]), random.lognormal()
        sd = sigma * abs(random.standard_cauchy())
        y = coefficients @ [x**0, x] + random.normal(0, sd, 5)[g] + random.normal(0, sigma, 20)
        request = {"data": {"y": y, "x": x, "g": g}, "prior": NORMAL, "level": 0.7}
        found = api.call("/posterior", formula="y ~ x + (1 | g)", **request)
        low, high = ends([*found["coefficients"], found["sigma"], *found["random"][0]["sd"]]).T
        truths = [*coefficients, sigma, sd]
        covered.append((low < truths) & (truths < high))
    assert_allclose(np.mean(covered, axis=0), 0.7, atol=0.12)
    assert np.mean(covered) == pytest.approx(0.7, abs=0.06)


def test_a_new_level_is_predicted_with_the_variances_integrated_out(api, slopes):
    posterior, integral = slopes
    found = predicted(api, posterior, {"x": [0], "g": ["newcomer"]})
    mean = integral.coefficient(0)
    scatter = integral.covariances[0][:, 0, 0] + integral.sigmas**2
    observation = mean._replace(variances=mean.variances + scatter)
    assert_within(np.append(found["conf_low"], found["conf_high"]), mean.interval(), 0.01)
    assert_within(np.append(found["pred_low"], found["pred_high"]), observation.interval(), 0.02)
    means = api.call("/means", model=posterior["model"], at={"x": [0]})["means"]
    assert means[0]["std_error"] == pytest.approx(mean.sd, rel=0.01)


def test_a_known_levels_error_is_a_bound_unless_its_means_are_kept(api, slopes):
    posterior, integral = slopes
    rows = {name: DATA[name][:4] for name in ("x", "g")}
    means = [integral.row_mean(index) for index in range(4)]
    exact = predicted(api, api.call("/posterior", formula=SLOPES, data=DATA, **EXACT), rows)
    assert_allclose(exact["fit"], [mean.mean for mean in means], atol=0.005)
    assert_allclose(exact["std_error"], [mean.sd for mean in means], 0.01)
    intervals = np.column_stack([exact["conf_low"], exact["conf_high"]])
    assert_within(intervals, [mean.interval() for mean in means], 0.02)
    noisy = [mean._replace(variances=mean.variances + integral.sigmas**2) for mean in means]
    intervals = np.column_stack([exact["pred_low"], exact["pred_high"]])
    assert_within(intervals, [observation.interval() for observation in noisy], 0.02)
    bound = predicted(api, posterior, rows)
    assert_allclose(bound["fit"], exact["fit"])
    assert (bound["std_error"] >= exact["std_error"]).all()


@pytest.mark.parametrize(
    ("random_terms", "groups"),
    [
        ("(1 | a)", ["a"]),
        ("(1 | a/b)", ["a", "ab"]),
        ("(1 | a) + (1 | b) + (1 | a:b)", ["a", "b", "ab"]),
    ],
)
def test_a_known_level_of_a_balanced_design_needs_no_means(api, random_terms, groups):
    random, (a, b, c) = np.random.default_rng(2), np.indices((6, 3, 2)).reshape(3, -1)
    data = {"a": a, "b": b, "ab": 3 * a + b, "x": (a + b + c) % 2}
    data["y"] = sum(3 * random.normal(size=18)[data[g]] for g in groups) + random.normal(size=36)
    terms = [term(group, ONE, data=data) for group in groups]
    integral = Integral(columns(data, [ONE, "x"]), data["y"], terms, rows=range(0, 36, 9))
    posterior = api.call("/posterior", formula=f"y ~ x + {random_terms}", data=data)
    found = predicted(api, posterior, {name: data[name][::9] for name in data})
    expected = [integral.row_mean(index).interval() for index in range(4)]
    assert_within(np.column_stack([found["conf_low"], found["conf_high"]]), expected, 0.02)


def test_nested_levels_of_uneven_sizes_agree_with_the_integral(api):
    data = study(1, levels=12, n=70)
    data["top"] = data["g"] // 3 % 3 + (data["g"] == 11)
    data["cell"] = np.unique(2 * data["top"] + (data["z"] > 0), return_inverse=True)[1]
    terms = [term("top", ONE, "x", data=data), *(term(g, ONE, data=data) for g in ("g", "cell"))]
    integral = Integral(columns(data, [ONE, "x"]), data["y"], terms, weights=data["w"])
    formula = "y ~ x + (x | top) + (1 | g) + (1 | cell)"
    assert_agrees(api.call("/posterior", formula=formula, data=data, weights="w"), integral)


@pytest.mark.parametrize("prior", [None, NORMAL | {"mean": [], "sd": []}])
def test_a_formula_needs_no_fixed_term(api, prior):
    integral = Integral(np.empty((48, 0)), DATA["y"], [term("g", ONE)], prior)
    posterior = api.call("/posterior", formula="y ~ 0 + (1 | g)", data=DATA, prior=prior)
    assert_within(gathered(posterior, "sd"), integral.sds(), 0.04)
    found = predicted(api, posterior, {"g": ["newcomer"]})
    assert found["conf_low"] == found["conf_high"] == 0


def test_a_levels_share_of_the_string_does_not_depend_on_the_predictors(api):
    def share(n_predictors, **options):
        formula, data = households(0, n_predictors, n_households=101)
        arrays = arrays_of(api.call("/posterior", formula=formula, data=data, **options)["model"])
        return sum(len(array) for array in arrays.values() if len(array) % 101 == 0)

    assert 0 < share(1) == share(6) < share(6, **EXACT)


def test_draws_and_simulated_responses_follow_the_posterior(api, slopes):
    posterior, integral = slopes
    draws = api.call("/posterior", formula=SLOPES, data=DATA, draws=20_000, seed=1)["draws"]
    drawn = np.quantile([draws["coefficients"]["x"], draws["sigma"]], [0.025, 0.975], axis=1).T
    assert_within(drawn, [integral.coefficient(1).interval(), integral.sigma()[::2]], 0.03)
    rows = {"x": [0, 0], "g": ["a", "a"]}
    request = {"model": posterior["model"], "data": rows, "replicates": 20_000, "seed": 1}
    first, second = np.array(api.call("/simulate", **request)["replicates"]).T
    # Two rows of one level differ by their noise alone.
    assert np.var(first - second) == pytest.approx(2 * integral.weights @ integral.sigmas**2, 0.04)
    found = predicted(api, posterior, rows)
    interval = found["pred_low"][0], found["pred_high"][0]
    assert_within(np.quantile(first, [0.025, 0.975]), interval, 0.03)


def test_its_description_text_and_picture_show_the_variances(api, slopes):
    posterior, _ = slopes
    described = api.call("/describe", model=posterior["model"])
    assert described["kind"] == "posterior"
    assert described["random"] == posterior["random"]
    assert_allclose(ends(described["coefficients"]), ends(posterior["coefficients"]))
    text = api.send_json("/posterior", "text/plain", formula=SLOPES, data=DATA).text
    (line,) = (line for line in text.splitlines() if "sd(x)" in line)
    assert_allclose(
        np.array(line.split()[1:], float), gathered(posterior, "sd")[1, [1, 0, 2]], 1e-3
    )
    picture = api.send_json("/posterior", "image/svg+xml", formula=SLOPES, data=DATA).text
    assert "sd: x | g" in picture
    assert "cor: (Intercept), x | g" in picture


def test_work_past_the_limit_is_refused_and_an_unsettled_integral_says_so(api, configure):
    request = {"formula": "y ~ x + (x + z | item)", "data": DATA}
    configure(max_work=2e8)
    assert "variational_laplace" in api.refused("/posterior", **request)
    assert codes(api.call("/posterior", **request, **VARIATIONAL)) == []
    configure(max_work=5e8)
    assert codes(api.call("/posterior", **request)) == ["not_converged"]


def test_a_level_beyond_the_reach_of_its_points_gives_wider_intervals_and_says_so(api):
    request = {"formula": "y ~ x + (1 | g)", "data": DATA}
    answers = [api.call("/posterior", **request, level=1 - tail) for tail in (1e-3, 1e-5, 1e-7)]
    assert list(map(codes, answers)) == [[], ["not_converged"], ["not_converged"]]
    assert (np.diff([answer["sigma"]["cred_high"] for answer in answers]) > 0).all()
