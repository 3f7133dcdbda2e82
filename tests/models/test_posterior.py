import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from tests.samples import SIX, exact_inverse, rational, study
from tests.service import codes, column

DATA = study(12)
x, y = np.array(DATA["x"]), np.array(DATA["y"])


def normal_prior(mean=0, sd=10, log_sigma_mean=0, log_sigma_sd=1):
    return {
        "kind": "normal",
        "mean": mean,
        "sd": sd,
        "log_sigma_mean": log_sigma_mean,
        "log_sigma_sd": log_sigma_sd,
    }


def by_brute_force(design, response, prior, log_sigmas, count=1):
    """The posterior on a grid of log sigma, by textbook algebra. A row counts `count` times."""
    size, mean = design.shape[1], np.array(prior["mean"], float)
    prior_precision = np.diag(1 / np.array(prior["sd"], float) ** 2)
    noise = np.exp(-2 * log_sigmas)[:, None, None] * count
    covariances = np.linalg.inv(noise * (design.T @ design) + prior_precision)
    means = (
        covariances @ (noise[:, 0] * (design.T @ response) + prior_precision @ mean)[..., None]
    )[..., 0]
    joint = count * stats.norm.logpdf(response, means @ design.T, np.exp(log_sigmas)[:, None]).sum(
        axis=1
    )
    joint += stats.norm.logpdf(means, mean, prior["sd"]).sum(axis=1)
    joint += (size * np.log(2 * np.pi) + np.linalg.slogdet(covariances)[1]) / 2
    joint += stats.norm.logpdf(log_sigmas, prior["log_sigma_mean"], prior["log_sigma_sd"])
    evidence = special.logsumexp(joint) + np.log(log_sigmas[1] - log_sigmas[0])
    return special.softmax(joint), means, np.sqrt(covariances.diagonal(axis1=1, axis2=2)), evidence


def test_the_reference_prior_gives_the_classical_intervals(api):
    fit = api.fit("y ~ x + g", DATA, weights="w")
    result = api.call("/posterior", model=fit["model"], questions=["x < 0", "0 > -x"])
    slope = fit["coefficients"][1]
    assert_allclose(
        column(result["coefficients"], "cred_low"), column(fit["coefficients"], "conf_low")
    )
    assert_allclose(
        column(result["probabilities"], "probability"),
        [slope["p_value"] / 2, 1 - slope["p_value"] / 2],
    )
    assert result["sigma"]["cred_high"] == pytest.approx(
        np.sqrt(fit["summary"]["rss"] / stats.chi2.ppf(0.025, 8))
    )
    assert result["log_evidence"] is None
    before, after = (
        api.call("/predict", model=one["model"], data=DATA, weights="w")["predictions"]
        for one in (fit, result)
    )
    assert_allclose(after["pred_low"], before["pred_low"])


@pytest.mark.parametrize(
    ("predictors", "scale"),
    [
        (np.c_[x], [3, 0.5]),
        (np.c_[np.arange(12) + 1.7e9, x], [1e10, 1, 1e-4]),
        (np.c_[np.arange(12) + 1.7e9, x * 1e-9], [1, 1e6, 1e12]),
        (np.c_[x, 2 * x, np.zeros(12)], [1, 2, 3, 4]),
        (np.c_[x], [3, 1e-13]),
    ],
    ids=["plain", "timestamps", "odd units", "aliased", "pinned"],
)
def test_the_conjugate_posterior_matches_rational_arithmetic(api, predictors, scale):
    prior = {"kind": "conjugate", "mean": 0.25, "scale": scale, "shape": 2, "rate": 3}
    result = api.call("/posterior", model=api.fit(X=predictors, y=y)["model"], prior=prior)
    design, precision = (
        rational(np.c_[np.ones(12), predictors]),
        1 / rational(np.array(scale, float)) ** 2,
    )
    misfit = rational(y) - design.sum(axis=1) / 4
    inverse = exact_inverse(design.T @ design + np.diag(precision))
    shift = inverse @ (design.T @ misfit)
    rate = float(3 + (misfit @ misfit - shift @ (design.T @ misfit)) / 2)
    deviations = np.sqrt(inverse.diagonal().astype(float) * rate / (2 + 6 - 1))
    assert_allclose(column(result["coefficients"], "sd"), deviations, 1e-6)
    assert_allclose(
        (column(result["coefficients"], "mean") - (shift + Fraction(1, 4)).astype(float))
        / deviations,
        0,
        atol=1e-5,
    )


def test_the_conjugate_evidence_is_a_multivariate_t(api):
    prior = {
        "kind": "conjugate",
        "mean": {"x": 1, "(Intercept)": 0},
        "scale": 2,
        "shape": 2,
        "rate": 3,
    }
    result = api.call("/posterior", model=api.fit("y ~ x", DATA, weights="w")["model"], prior=prior)
    shape = 3 / 2 * (np.diag(1 / np.array(DATA["w"])) + 4 * (1 + np.outer(x, x)))
    assert result["log_evidence"] == pytest.approx(stats.multivariate_t.logpdf(y, x, shape, df=4))


@pytest.mark.parametrize(
    ("response", "prior", "count", "modes"),
    [
        (y, normal_prior([0, 0], [10, 10]), 1, 1),
        (y, normal_prior([0, 0], [1e6, 1e6], 0, 1e3), 1, 1),
        (y, normal_prior([0, 0], [10, 10]), 10**6, 1),
        (y, normal_prior([0, 0], [10, 10], 3, 0.01), 1, 1),
        (y / 100 + 12, normal_prior([0, 0], [1, 1], 0, 3), 1, 2),
    ],
    ids=["plain", "very wide", "millions of rows", "sure of sigma", "two modes"],
)
def test_quadrature_finds_the_mass_wherever_it_lies(api, response, prior, count, modes):
    model = api.fit(X=x, y=response, frequencies=[count] * 12)["model"]
    result = api.call(
        "/posterior", model=model, prior=prior, questions=["0 < x1 < 2"], draws=20_000, seed=1
    )
    grid = np.linspace(-6, 7, 260_001)
    weights, means, deviations, evidence = by_brute_force(
        np.c_[np.ones(12), x], response, prior, grid, count
    )
    peaks = (
        (weights[1:-1] > weights[2:])
        & (weights[1:-1] > weights[:-2])
        & (weights[1:-1] > 1e-3 * weights.max())
    )
    assert peaks.sum() == modes
    table = result["coefficients"]
    assert result["log_evidence"] == pytest.approx(evidence, abs=1e-6)
    assert_allclose(column(table, "mean"), weights @ means, 1e-7)
    assert_allclose(
        column(table, "sd"),
        np.sqrt(weights @ (deviations**2 + (means - weights @ means) ** 2)),
        1e-6,
    )
    assert_allclose(
        weights @ stats.norm.cdf(column(table, "cred_low"), means, deviations), 0.025, 1e-6
    )
    inside = np.diff(stats.norm.cdf([[0], [2]], means[:, 1], deviations[:, 1]), axis=0) @ weights
    assert_allclose(column(result["probabilities"], "probability"), inside, atol=1e-7)
    ends = [result["sigma"][name] for name in ("cred_low", "median", "cred_high")]
    assert_allclose(
        np.interp(np.log(ends), grid, weights.cumsum() - weights / 2),
        [0.025, 0.5, 0.975],
        atol=2e-3,
    )
    assert np.mean(np.array(result["draws"]["sigma"]) < ends[1]) == pytest.approx(0.5, abs=0.015)
    assert np.mean(
        np.array(result["draws"]["coefficients"]["(Intercept)"]) < table[0]["cred_low"]
    ) == pytest.approx(0.025, abs=0.005)


@pytest.mark.parametrize(("n", "gap"), [(12, 0.15), (1000, 0.002)])
def test_the_free_energy_is_a_close_lower_bound_on_the_evidence(api, n, gap):
    request = {"model": api.fit("y ~ x", study(n))["model"], "prior": normal_prior()}
    exact, approximate = (
        api.call("/posterior", **request),
        api.call("/posterior", method="variational_laplace", **request),
    )
    assert approximate["converged"]
    assert 0 < exact["log_evidence"] - approximate["log_evidence"] < gap
    assert_allclose(
        column(approximate["coefficients"], "sd"), column(exact["coefficients"], "sd"), gap
    )
    assert approximate["sigma"]["median"] == pytest.approx(exact["sigma"]["median"], rel=gap)


@pytest.mark.parametrize(
    "options",
    [{}, {"prior": normal_prior()}, {"prior": normal_prior(), "method": "variational_laplace"}],
    ids=["reference", "normal", "variational"],
)
def test_simulation_from_a_posterior_follows_its_predictive_interval(api, options):
    model = api.call("/posterior", model=api.fit("y ~ x", DATA)["model"], **options)["model"]
    new = {"x": [0, 8]}
    interval = api.call("/predict", model=model, data=new, level=0.8)["predictions"]
    draws = np.array(
        api.call("/simulate", model=model, data=new, replicates=40_000, seed=1)["replicates"]
    )
    assert_allclose(
        [(draws < interval[end]).mean(axis=0) for end in ("pred_low", "pred_high")],
        [[0.1] * 2, [0.9] * 2],
        atol=0.006,
    )


@pytest.mark.parametrize("n", [2, 4])
def test_a_proper_prior_needs_no_residual(api, n):
    points, prior = np.arange(n), normal_prior([0, 0], [10, 10])
    result = api.call("/posterior", model=api.fit(X=points, y=2 * points)["model"], prior=prior)
    grid = np.linspace(-10, 8, 2001)
    evidence = by_brute_force(np.c_[np.ones(n), points], 2 * points, prior, grid)[-1]
    assert result["log_evidence"] == pytest.approx(evidence, abs=1e-5)


@pytest.mark.parametrize("method", ["exact", "variational_laplace"])
def test_a_very_tight_prior_stands_and_a_flat_one_may_lie_anywhere(api, method):
    request = {"model": api.fit("y ~ x", SIX)["model"], "method": method}
    slope = api.call("/posterior", prior=normal_prior(sd=[10, 1e-20]), **request)["coefficients"][1]
    assert_allclose([slope["prob_positive"], slope["sd"]], [0.5, 1e-20])
    near, far = (
        api.call("/posterior", prior=normal_prior(0, 10, mean, 1e5), **request)
        for mean in (0, -1000)
    )
    assert far["sigma"] == pytest.approx(near["sigma"])


def test_a_moment_that_does_not_exist_is_null(api):
    for n, has_mean in ((3, False), (4, True)):
        result = api.call("/posterior", model=api.fit(X=x[:n], y=y[:n])["model"])
        slope = result["coefficients"][1]
        assert (slope["mean"] is not None, slope["sd"], codes(result)) == (
            has_mean,
            None,
            ["no_moment"],
        )
        assert math.isfinite(slope["cred_low"])


@pytest.mark.parametrize(
    ("fit", "options", "words"),
    [
        ({"covariance": "HC1"}, {}, "classical"),
        ({"formula": "y ~ x + I(2*x)"}, {}, "improper"),
        ({"formula": "x ~ I(2*x)"}, {}, "perfect"),
        ({}, {"prior": normal_prior(sd=[1, 0])}, "`sd`"),
        ({}, {"prior": normal_prior(mean=[1, 2, 3])}, "3 numbers"),
        ({}, {"prior": {"kind": "normal", "mean": 0}}, "`prior.sd`"),
        ({}, {"prior": normal_prior(log_sigma_mean=1e9)}, "too far"),
        ({}, {"method": "variational_laplace"}, "normal prior"),
        ({}, {"questions": ["x = 0"]}, "inequality"),
        ({}, {"questions": ["1 < x < 0"]}, "smaller and a larger"),
    ],
)
def test_what_has_no_posterior_is_refused(api, fit, options, words):
    model = api.fit(**{"formula": "y ~ x", "data": SIX} | fit)["model"]
    assert words in api.refused("/posterior", model=model, **options)


def test_a_posterior_is_refused_where_it_has_no_meaning(api):
    model = api.call("/posterior", model=api.fit("y ~ x", SIX)["model"])["model"]
    assert "is a posterior" in api.refused("/test", model=model, hypotheses=["x = 0"])
    assert "kind is 'posterior'" in api.refused("/merge", models=[model])
    assert "kind is 'posterior'" in api.refused("/power", model=model, data=SIX)
    assert "kind is 'posterior'" in api.refused("/posterior", model=model)


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_default_prior_on_sigma_is_as_vague_in_any_units(api, unit):
    def summary(unit):
        model = api.fit(X=SIX["x"], y=np.multiply(SIX["y"], unit))["model"]
        prior = {"kind": "normal", "mean": 0, "sd": 1e3 * unit}
        return api.call("/posterior", model=model, prior=prior)["sigma"]["median"] / unit

    reference = api.call("/posterior", model=api.fit("y ~ x", SIX)["model"])["sigma"]["median"]
    assert summary(unit) == pytest.approx(summary(1), rel=1e-6)
    assert summary(unit) == pytest.approx(reference, rel=0.03)


def test_draws_use_the_symmetric_root_even_when_the_axes_tie(api):
    groups = np.arange(12) % 3
    response = groups + np.sin(np.arange(12.0))
    model = api.fit("y ~ 0 + factor(g)", {"y": response, "g": groups})["model"]
    prior = {"kind": "conjugate", "mean": 0, "scale": 2, "shape": 3, "rate": 1}
    result = api.call("/posterior", model=model, prior=prior, draws=5, seed=4)
    # The posterior covariance is sigma² / (4 + 1/4) times the identity, and so is its own root.
    normal = np.random.default_rng(4).standard_normal((5, 3)).T
    means = np.bincount(groups, response)[:, None] / 4.25
    expected = means + normal * result["draws"]["sigma"] / 4.25**0.5
    assert_allclose(list(result["draws"]["coefficients"].values()), expected)


def test_the_credible_intervals_are_at_the_level(api):
    result = api.call("/posterior", model=api.fit(X=x, y=y)["model"], level=0.8)
    line = stats.linregress(x, y)
    slope, marginal = result["coefficients"][1], stats.t(10, line.slope, line.stderr)
    assert [slope["cred_low"], slope["cred_high"]] == pytest.approx(marginal.interval(0.8))
    assert slope["prob_positive"] == pytest.approx(marginal.sf(0))
    rss = np.sum((y - line.intercept - line.slope * x) ** 2)
    assert [result["sigma"][name] for name in ("cred_low", "median", "cred_high")] == (
        pytest.approx(np.sqrt(rss / stats.chi2.isf([0.1, 0.5, 0.9], 10)))
    )


def test_the_default_prior_on_sigma_is_centred_on_the_responses_sd(api):
    model, prior = api.fit(X=x, y=y)["model"], {"kind": "normal", "mean": 0, "sd": 10}
    default, stated = (
        api.call("/posterior", model=model, prior=prior | more)["log_evidence"]
        for more in ({}, {"log_sigma_mean": np.log(y.std()).item(), "log_sigma_sd": 5})
    )
    assert default == pytest.approx(stated)
