"""Intervals cover as often as they say. Each bound is over three standard errors wide."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.service import column

PREDICTORS = np.random.default_rng(0).normal(size=(9, 2))


def test_intervals_cover_and_a_true_null_is_rejected_one_time_in_twenty(api):
    truth = np.array([1, 2, 0])
    drawn = api.call(
        "/simulate", X=PREDICTORS, coefficients=truth, sigma=3, replicates=2000, seed=1
    )
    hits = []
    for *response, unseen in drawn["replicates"]:
        fit = api.fit(X=PREDICTORS[:-1], y=response)
        table = fit["coefficients"]
        new = api.call("/predict", model=fit["model"], X=PREDICTORS[-1:])["predictions"]
        hits.append(
            [
                *((column(table, "conf_low") < truth) & (truth < column(table, "conf_high"))),
                new["conf_low"][0] < drawn["mean"][-1] < new["conf_high"][0],
                new["pred_low"][0] < unseen < new["pred_high"][0],
                table[2]["significant"],
            ]
        )
    assert_allclose(np.mean(hits, axis=0), [0.95] * 5 + [0.05], atol=0.016)


@pytest.mark.parametrize("kind", ["conjugate", "normal"])
def test_credible_intervals_cover_parameters_drawn_from_the_prior(api, kind):
    random, hits = np.random.default_rng(1), []
    for seed in range(800):
        if kind == "conjugate":
            prior = {"scale": 0.5, "shape": 3, "rate": 2}
            sigma = np.sqrt(2 / random.gamma(3))
            truth = random.normal(1, 0.5 * sigma, 3)
        else:
            prior = {"sd": 0.5, "log_sigma_mean": 0, "log_sigma_sd": 0.7}
            sigma, truth = np.exp(random.normal(0, 0.7)), random.normal(1, 0.5, 3)
        dataset = api.call(
            "/simulate", X=PREDICTORS, coefficients=truth, sigma=float(sigma), seed=seed
        )["dataset"]
        result = api.call(
            "/posterior",
            model=api.fit(**dataset)["model"],
            prior=prior | {"kind": kind, "mean": 1},
            level=0.9,
        )
        entries, values = [*result["coefficients"], result["sigma"]], np.append(truth, sigma)
        hits.append(
            (column(entries, "cred_low") < values) & (values < column(entries, "cred_high"))
        )
    assert_allclose(np.mean(hits, axis=0), 0.9, atol=0.035)
