"""/power with random terms, against closed forms, dense algebra and fits of the same draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.service import codes, column

SCHOOLS = {
    "formula": "y ~ arm + (1 | school)",
    "data": {"school": {"groups": 12}, "arm": {"levels": ["control", "new"], "per": "school"}},
    "n": 120,
    "coefficients": [0, 0.5],
    "random": [{"sd": [0.5]}],
    "sigma": 1,
    "seed": 1,
}
SUBJECTS = {
    "formula": "y ~ day + (day | subject)",
    "data": {"subject": {"groups": 18}, "day": list(range(10)) * 18},
    "coefficients": [250, 3],
    "random": [{"sd": [25, 6], "correlation": [[1, 0.3], [0.3, 1]]}],
    "sigma": 25,
    "seed": 1,
}
ITEMS = {
    "formula": "y ~ 1 + (1 | subject) + (1 | item)",
    "data": {"subject": {"groups": 20}, "item": {"groups": 8, "crossed": True}},
    "n": 160,
    "coefficients": [0.5],
    "random": [{"sd": [1]}, {"sd": [1]}],
    "sigma": 1,
    "seed": 1,
}


def t_power(effect, std_error, df, alternative="two-sided"):
    shift = effect / std_error
    if alternative == "greater":
        return stats.nct.sf(stats.t.isf(0.05, df), df, shift)
    critical = stats.t.isf(0.025, df)
    return stats.nct.sf(critical, df, shift) + stats.nct.sf(critical, df, -shift)


def check(term, effect, groups, closed_form, alternative="two-sided"):
    """`closed_form` gives the standard error and df of any number of groups."""

    def power(effect, groups):
        return t_power(effect, *closed_form(groups), alternative)

    assert_allclose([term["std_error"], term["df"]], closed_form(groups))
    assert_allclose(term["power"], power(effect, groups))
    assert_allclose(power(term["detectable_effect"], groups), 0.8)
    needed = term["groups_for_power"]
    assert power(effect, needed - 1) < 0.8 <= power(effect, needed)


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
@pytest.mark.parametrize(("effect", "sd"), [(0.5, 0.5), (3, 0.5), (0.001, 2), (0.5, 0), (50, 100)])
def test_a_cluster_randomised_trial_is_a_t_test_of_the_clusters_means(api, effect, sd, alternative):
    study = SCHOOLS | {"coefficients": [0, effect], "random": [{"sd": [sd]}]}
    term = api.call("/power", **study, replicates=2, alternative=alternative)["terms"][1]
    check(term, effect, 12, lambda k: (np.sqrt(4 * (sd**2 + 1 / 10) / k), k - 2), alternative)
    assert term["n_for_power"] == 10 * term["groups_for_power"]


@pytest.mark.parametrize("correlation", [0.3, 1])
@pytest.mark.parametrize("origin", [0, 1000])
def test_a_random_slope_is_a_t_test_of_the_subjects_slopes(api, correlation, origin):
    study = SUBJECTS | {
        "data": SUBJECTS["data"] | {"day": list(range(origin, origin + 10)) * 18},
        "random": [{"sd": [25, 6], "correlation": [[1, correlation], [correlation, 1]]}],
    }
    term = api.call("/power", **study, replicates=2)["terms"][1]
    check(term, 3, 18, lambda k: (np.sqrt((6**2 + 25**2 / 82.5) / k), k - 1))


def test_repeated_measures_test_a_slope_within_subjects(api):
    study = SUBJECTS | {"formula": "y ~ day + (1 | subject)", "random": [{"sd": [25]}]}
    term = api.call("/power", **study | {"coefficients": [0, 1]}, replicates=2)["terms"][1]
    check(term, 1, 18, lambda k: (25 / np.sqrt(82.5 * k), 9 * k - 1))


def test_more_schools_bring_their_own_classes(api):
    study = SCHOOLS | {
        "formula": "y ~ arm + (1 | school / class)",
        "data": SCHOOLS["data"] | {"class": {"groups": 2, "crossed": True}},
        "random": [{"sd": [0.5]}, {"sd": [0.7]}],
    }
    term = api.call("/power", **study, replicates=2)["terms"][1]
    check(term, 0.5, 12, lambda k: (np.sqrt(4 * (0.25 + 0.49 / 2 + 0.1) / k), k - 2))


def crossed_mean(subjects, items=8):
    """The mean's variance is a combination of three mean squares, whose df are Satterthwaite's."""
    squares = np.array([1 + items, 1 + subjects, -1])
    dfs = np.array([subjects - 1, items - 1, (subjects - 1) * (items - 1)])
    return np.sqrt(squares.sum() / subjects / items), squares.sum() ** 2 / (squares**2 / dfs).sum()


@pytest.mark.parametrize("effect", [1.2, 2])
def test_more_subjects_see_the_same_items(api, effect):
    term = api.call("/power", **ITEMS | {"coefficients": [effect]}, replicates=2)["terms"][0]
    check(term, effect, 20, crossed_mean)


def test_few_items_put_a_ceiling_on_power(api):
    result = api.call("/power", **ITEMS, replicates=2)
    assert result["terms"][0]["groups_for_power"] is None
    assert codes(result) == ["power_ceiling"]
    ceiling = t_power(0.5, np.sqrt(1 / 8), 7)
    assert f"{ceiling:.3f}" in result["warnings"][0]["message"]


def uneven_study():
    random = np.random.default_rng(3)
    rows = pd.DataFrame({"g": random.integers(14, size=90), "h": random.integers(6, size=90)})
    rows.loc[0, "g"] = 99  # This level has fewer rows than effects.
    rows["x"], rows["w"] = random.normal(5, 2, 90), random.uniform(0.5, 3, 90)
    rows["z"] = rows["g"] % 3
    return {
        "formula": "y ~ x + z + (1 | h) + (x | g)",
        "data": rows.to_dict("list"),
        "weights": "w",
        "coefficients": [1, 0.3, 0.6],
        "random": [{"sd": [0.4]}, {"sd": [1, 0.3], "correlation": [[1, -0.5], [-0.5, 1]]}],
        "sigma": 1.5,
        "seed": 4,
    }


def test_an_uneven_weighted_design_has_the_precision_of_dense_algebra(api):
    study = uneven_study()
    rows = pd.DataFrame(study["data"])
    x, w = rows["x"].to_numpy(), rows["w"].to_numpy()
    design = np.column_stack([np.ones(90), x, rows["z"]])
    same_g, same_h = (np.equal.outer(*[rows[name].to_numpy()] * 2) * 1.0 for name in "gh")
    parts = [np.diag(1 / w), same_h, same_g, same_g * np.outer(x, x), same_g * np.add.outer(x, x)]
    inverse = np.linalg.inv(np.tensordot([1.5**2, 0.16, 1, 0.09, -0.15], parts, 1))
    vcov = np.linalg.inv(design.T @ inverse @ design)
    estimator = vcov @ design.T @ inverse
    projected = [(inverse - inverse @ design @ estimator) @ part for part in parts]
    information = [[np.trace(left @ right) / 2 for left in projected] for right in projected]
    gradients = np.array([np.diag(estimator @ part @ estimator.T) for part in parts])
    variances = (gradients * np.linalg.solve(information, gradients)).sum(axis=0)

    terms = api.call("/power", **study, replicates=2)["terms"]
    assert_allclose(column(terms, "std_error"), np.sqrt(np.diag(vcov)))
    assert_allclose(column(terms, "df"), 2 * np.diag(vcov) ** 2 / variances)


@pytest.mark.parametrize(
    "study",
    [
        uneven_study(),
        SUBJECTS | {"formula": "y ~ day + (day || subject)", "random": [{"sd": [25, 1]}]},
        SCHOOLS | {"random": [{"sd": [0.1]}], "coefficients": [0.2, 0.4]},
    ],
)
def test_the_refits_are_those_of_fit_on_what_simulate_draws(api, study):
    drawn = api.call("/simulate", **study, replicates=24)
    dataset, truth = drawn["dataset"], np.array(study["coefficients"])
    tables = [
        api.call("/fit", **dataset | {"data": dataset["data"] | {"y": y}}, level=0.6)
        for y in [dataset["data"]["y"], *drawn["replicates"]]
    ]
    estimates, low, high = (
        np.array([column(table["coefficients"], name) for table in tables])
        for name in ("estimate", "conf_low", "conf_high")
    )
    terms = api.call("/power", **study, replicates=25, level=0.6)["terms"]
    assert_allclose(column(terms, "mean_estimate"), estimates.mean(axis=0), rtol=1e-5)
    assert_allclose(column(terms, "sd_estimate"), estimates.std(axis=0, ddof=1), rtol=1e-5)
    assert_allclose(column(terms, "rejection_rate"), (low * high > 0).mean(axis=0))
    assert_allclose(column(terms, "coverage"), ((low < truth) & (truth < high)).mean(axis=0))


@pytest.mark.parametrize(
    "study",
    [SUBJECTS, SCHOOLS, SCHOOLS | {"coefficients": [0, -0.5], "alternative": "less"}],
)
def test_rejection_rates_agree_with_power(api, study):
    replicates = 600
    term = api.call("/power", **study, replicates=replicates)["terms"][1]
    chances = np.array([term["power"], 0.95])
    errors = np.sqrt(chances * (1 - chances) / replicates)
    assert (np.abs([term["rejection_rate"], term["coverage"]] - chances) < 3 * errors).all()
    assert term["sd_estimate"] == pytest.approx(term["std_error"], rel=0.1)


def test_a_mixed_model_is_the_truth_that_its_figures_state(api):
    fit = api.call("/fit", **api.call("/simulate", **SUBJECTS)["dataset"])
    rows = {"data": SUBJECTS["data"], "seed": 2, "replicates": 3}
    stated = {
        "formula": SUBJECTS["formula"],
        "coefficients": column(fit["coefficients"], "estimate"),
        "random": [{key: term[key] for key in ("sd", "correlation")} for term in fit["random"]],
        "sigma": fit["summary"]["sigma"],
    }
    terms = api.call("/power", model=fit["model"], **rows)["terms"]
    for name in ("std_error", "df", "power", "groups_for_power", "mean_estimate"):
        expected = api.call("/power", **stated, **rows)["terms"]
        assert_allclose(column(terms, name), column(expected, name), rtol=1e-6)
    # In a balanced design, the expected information is the observed.
    for name in ("std_error", "df"):
        assert_allclose(column(terms, name), column(fit["coefficients"], name), rtol=1e-5)


def test_an_aliased_column_and_a_transformed_response_change_nothing(api):
    plain = api.call("/power", **SUBJECTS, replicates=3)["terms"]
    study = SUBJECTS | {
        "formula": "sqrt(y) ~ day + I(2 * day) + offset(day) + (day | subject)",
        "coefficients": [250, 1, 1],
    }
    *terms, aliased = api.call("/power", **study, replicates=3)["terms"]
    for name in ("std_error", "df", "power", "groups_for_power", "mean_estimate"):
        assert_allclose(column(terms, name), column(plain, name), rtol=1e-6)
    assert set(aliased.values()) == {"I(2 * day)", None}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"random": None}, "`random` needs one entry"),
        ({"formula": "y ~ arm"}, "`random` needs a random term"),
        ({"n": None}, "send `n`"),
        ({"n": 12}, "a level for each row"),
        ({"formula": "y ~ school + (1 | school)", "coefficients": [0] * 12}, "Keep only one"),
        ({"random": [{"sd": [1e9]}]}, "a million times"),
        ({"replicates": 400_000}, "fewer `replicates`"),
    ],
)
def test_a_study_that_cannot_be_fitted_is_refused(api, change, words):
    assert words in api.refused("/power", **SCHOOLS | change)


def test_the_picture_counts_levels(api):
    request = SCHOOLS | {"replicates": 2}
    picture = api.post("/power", json=request, headers={"accept": "image/svg+xml"}).text
    assert "Levels of school" in picture
    assert "arm[new]: 46 levels" in picture
