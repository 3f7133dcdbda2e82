"""What a mixed model's string keeps of each level, and the errors that it can still give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.mixed.dense import Dense, study
from tests.models.test_model_string import arrays_of
from tests.service import codes

EXACT = {"include": ["level_means"]}


def errors(api, fit, rows):
    return np.array(api.call("/predict", model=fit["model"], data=rows)["predictions"]["std_error"])


def households(seed, n_predictors=3, n_households=150):
    random = np.random.default_rng(seed)
    household = np.arange(n_households).repeat(1 + np.arange(n_households) % 4)
    predictors = random.normal(size=(n_predictors, len(household)))
    noise = random.normal(size=n_households)[household] + random.normal(size=len(household))
    data = {f"x{index}": values for index, values in enumerate(predictors)}
    formula = f"y ~ {' + '.join(data)} + (1 | household)"
    return formula, data | {"household": household, "y": predictors.sum(axis=0) + noise}


@pytest.mark.parametrize("path", ["/fit", "/fit-many"])
def test_a_levels_share_of_the_string_does_not_depend_on_the_predictors(api, path):
    def share(n_predictors, **options):
        sizes = []
        for n_households in (40, 80):
            formula, data = households(0, n_predictors, n_households)
            if path == "/fit-many":
                formula = formula.replace("y ~", "cbind(y, I(-y)) ~")
            arrays = arrays_of(api.call(path, formula=formula, data=data, **options)["model"])
            sizes.append(sum(map(len, arrays.values())))
        return sizes[1] - sizes[0]

    assert share(1) == share(6)
    assert share(1, **EXACT) < share(6, **EXACT)


def test_no_households_means_can_be_recovered(api):
    formula, data = households(1)
    sizes = np.bincount(data["household"])
    means = np.array([np.bincount(data["household"], data[f"x{i}"]) / sizes for i in range(3)]).T

    def unexplained(**options):
        """What the best combination of the string's numbers leaves of the means, size by size."""
        arrays = arrays_of(api.fit(formula, data, **options)["model"]).values()
        by_level = np.vstack(
            [array.reshape(-1, 150) for array in arrays if len(array) % 150 == 0]
        ).T
        shares = []
        for size in np.unique(sizes):
            known, wanted = by_level[sizes == size], means[sizes == size]
            residuals = wanted - known @ np.linalg.lstsq(known, wanted)[0]
            shares.append(np.linalg.norm(residuals, axis=0) / np.linalg.norm(wanted, axis=0))
        return np.array(shares)

    assert unexplained().min() > 0.8
    assert unexplained(**EXACT).max() < 1e-9


def test_it_does_not_list_which_levels_meet(api):
    data = study(2, n=200)
    few, many = (data | {"item": (data["g"] + np.arange(200) % k) % 8} for k in (2, 8))
    strings = [api.fit("y ~ x + (1 | g) + (1 | item)", rows)["model"] for rows in (few, many)]
    assert len(strings[0]) == len(strings[1])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + arm + (1 | g)",
        "y ~ 0 + x + z + (1 | g)",
        "y ~ x + top + (x | g)",
        "y ~ z + (0 + x | g)",
        "y ~ x + z + (1 | top/g)",
        "y ~ x + (1 | top) + (1 | g)",
        "y ~ x * z + (x | g) + (z | item)",
        "y ~ x + (1 | top/g) + (1 | item) + (1 | arm)",
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_known_levels_error_is_never_below_the_exact_one(api, formula, seed):
    data, random = study(seed), np.random.default_rng(seed)
    fit = api.fit(formula, data, weights="w")
    dense = Dense(fit, data, "w")
    # The shuffled rows have levels that never met, and values that their level never had.
    shuffled = {name: random.permutation(values) for name, values in data.items()}
    for rows in (data, shuffled):
        means, exact = dense.predicted(rows)
        reported = api.call("/predict", model=fit["model"], data=rows)["predictions"]
        assert_allclose(reported["fit"], means, atol=1e-7)
        assert (reported["std_error"] > exact * (1 - 1e-7)).all()
    kept = api.fit(formula, data, weights="w", **EXACT)
    assert_allclose(errors(api, kept, data), dense.predicted(data)[1], 1e-6)


@pytest.mark.parametrize("levels", [600, 4_500])
def test_large_nested_groupings_have_bounds_too(api, levels):
    data = study(0, levels=levels, n=3 * levels)
    formula, rows = "y ~ x + (1 | top) + (1 | g)", {name: data[name][:300] for name in data}
    bound, exact = (errors(api, api.fit(formula, data, **more), rows) for more in ({}, EXACT))
    assert 1 < (bound / exact).min() <= np.median(bound / exact) < 2


@pytest.mark.parametrize(
    ("formula", "is_uneven"),
    [
        ("y ~ x + (1 | g)", True),
        ("y ~ x + (x | g)", True),
        ("y ~ x + (1 | top/g)", True),
        ("y ~ x + (1 | g) + (1 | item)", False),
        ("y ~ x + (x | g) + (1 | item)", False),
        ("y ~ 1 + (1 | g) + (1 | g:item) + (1 | g:x)", False),
    ],
)
def test_the_error_is_exact_when_the_levels_have_the_same_means(api, formula, is_uneven):
    random = np.random.default_rng(3)
    g, item, x = np.indices((9, 4, 2)).reshape(3, -1)
    keep = item <= g % 4 if is_uneven else slice(None)
    g, item, x = g[keep], item[keep], x[keep]
    by_g, slope, by_top, by_item = random.normal(size=(4, 9))
    y = by_g[g] + slope[g] * x + 2 * by_top[g // 3] + by_item[item] + random.normal(size=len(g))
    data = {"y": y, "x": x, "g": g, "top": g // 3, "item": item}
    fit, rows = api.fit(formula, data), data | {"x": 3 * random.normal(size=len(g))}
    assert_allclose(errors(api, fit, rows), Dense(fit, data).predicted(rows)[1], 1e-6)


def test_large_crossed_factors_get_a_close_bound(api):
    random = np.random.default_rng(0)
    a, b = random.integers(0, 2_500, 20_000), random.integers(0, 500, 20_000)
    y = random.normal(size=2_500)[a] + random.normal(size=500)[b] + random.normal(size=len(a))
    formula, data = "y ~ (1 | a) + (1 | b)", {"y": y, "a": a, "b": b}
    fit, rows = api.fit(formula, data), {"a": a[:2_000], "b": b[:2_000]}
    ratios = errors(api, fit, rows) / errors(api, api.fit(formula, data, **EXACT), rows)
    assert 1 - 1e-6 < ratios.min() <= ratios.max() < 1.1
    assert codes(api.call("/predict", model=fit["model"], data=rows)) == []


def treated_schools():
    """Classes of uneven sizes in schools, half of which are treated. Each is tested twice."""
    random = np.random.default_rng(6)
    room, x = np.arange(24).repeat(2 + 2 * (np.arange(24) % 3)), np.arange(96) % 2
    school = room // 2
    y = 9 * random.normal(size=12)[school] + random.normal(size=24)[room] + random.normal(size=96)
    y += 3 * random.normal(size=12)[school] * x
    return {"y": y, "x": x, "room": room, "school": school, "arm": school % 2, "size": school**2}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + arm + size + (1 | school)",
        "y ~ 0 + arm + size + x + (1 | school)",
        "y ~ x * arm + (x | school)",
        "y ~ x + arm + (1 | school/room)",
        "y ~ arm + (1 | school) + (1 | x) + (1 | school:x)",
    ],
)
def test_a_level_under_the_treatment_that_it_did_not_get_never_errs_narrow(api, formula):
    data = treated_schools()
    fit, exact_fit = api.fit(formula, data), api.fit(formula, data, **EXACT)
    for rows in (data, data | {"arm": 1 - data["arm"]}):
        exact = Dense(fit, data).predicted(rows)[1]
        assert (errors(api, fit, rows) > exact * (1 - 1e-6)).all()
        assert_allclose(errors(api, exact_fit, rows), exact, 1e-3)


def test_known_levels_intervals_cover(api):
    random, covered = np.random.default_rng(4), []
    g = np.arange(12).repeat(np.arange(12) + 2)
    for _ in range(40):
        effects, x = random.normal(size=12), random.normal(size=12)[g] + random.normal(size=len(g))
        data = {"g": g, "x": x, "y": x + effects[g] + random.normal(size=len(g))}
        rows = {"g": np.arange(12), "x": random.normal(size=12)}
        model = api.fit("y ~ x + (1 | g)", data)["model"]
        reported = api.call("/predict", model=model, data=rows)["predictions"]
        truth = rows["x"] + effects
        covered.append((reported["conf_low"] < truth) & (truth < reported["conf_high"]))
    assert np.mean(covered) > 0.94


def test_a_bound_that_may_be_far_too_wide_says_how_to_get_the_exact_error(api):
    data = study(5, levels=6, sd=(20, 0, 0))
    loose, exact = (
        api.call("/predict", model=api.fit("y ~ top + (1 | g)", data, **more)["model"], data=data)
        for more in ({}, EXACT)
    )
    assert (codes(loose), codes(exact)) == (["wide_error"], [])
    assert "level_means" in loose["warnings"][0]["message"]
    assert "random term" in api.refused("/fit", formula="y ~ x", data=data, **EXACT)
