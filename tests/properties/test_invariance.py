"""Changes to the data that must change no test and no prediction."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.samples import rows_of, study
from tests.service import column

SEEDS = st.integers(0, 10**6)
FORMULAS = st.sampled_from(
    ["y ~ x + g", "y ~ x * g + z", "y ~ 0 + h + x", "y ~ poly(x, 2) + g:scale(z)"]
)
UNORDERED = [
    {},
    {"weights": "w"},
    {"covariance": "HC1"},
    {"covariance": "HC3", "weights": "w"},
    {"cluster": "site"},
]
OPTIONS = st.sampled_from([*UNORDERED, {"covariance": "HAC", "lags": 3}])


def conclusions(api, formula, data, new, **options):
    """What a user would conclude: tests, checks and predictions."""
    fit = api.fit(formula, data, include=["anova", "diagnostics"], **options)
    predictions = api.call("/predict", model=fit["model"], data=new, weights="w")["predictions"]
    tests = [fit["summary"][name] for name in ("n", "r_squared", "f_statistic", "f_p_value")]
    tests += [fit["anova"][-2]["f_statistic"], fit["diagnostics"]["jarque_bera"]["statistic"]]
    return np.array(
        [*tests, *predictions["fit"], *predictions["conf_low"], *predictions["pred_high"]]
    )


def assert_same(first, second):
    assert_allclose(first, second, 1e-8, 1e-9, equal_nan=False)


@given(
    SEEDS, FORMULAS, OPTIONS, st.sampled_from([0, 2000, 2**31, -(2**36)]), st.integers(-200, 200)
)
def test_a_shift_and_a_change_of_units(api, seed, formula, options, shift, power):
    data = study(seed=seed)
    data["x"] = np.round(np.array(data["x"]) * 64)  # whole, so that the shift loses no digit
    moved = data | {"x": (data["x"] + shift) * 2.0**power}
    assert_same(
        *(conclusions(api, formula, one, rows_of(one, [0, 1]), **options) for one in (data, moved))
    )


@given(SEEDS, FORMULAS, st.sampled_from(UNORDERED), st.permutations("abc"))
def test_a_new_row_order_and_a_new_reference_level(api, seed, formula, options, levels):
    data = study(seed=seed)
    shuffled, new = (
        rows_of(data, np.random.default_rng(seed).permutation(60)),
        rows_of(data, [0, 1]),
    )
    assert_same(
        conclusions(api, formula, data, new, **options),
        conclusions(api, formula, shuffled, new, levels={"g": levels}, **options),
    )


@given(SEEDS, FORMULAS, OPTIONS)
def test_a_zero_weight_is_a_deleted_row(api, seed, formula, options):
    data, options = study(seed=seed), options | {"weights": "w"}
    is_kept = (np.array(data["site"]) > 2) & (np.array(data["g"]) != "a")
    kept = rows_of(data, is_kept)
    zeroed = data | {"w": data["w"] * is_kept}
    assert_same(
        *(conclusions(api, formula, one, rows_of(kept, [0]), **options) for one in (zeroed, kept))
    )


@given(SEEDS, FORMULAS, st.sampled_from(UNORDERED))
def test_frequencies_are_repeated_rows(api, seed, formula, options):
    data = study(seed=seed)
    repeated, new = rows_of(data, np.repeat(np.arange(60), data["count"])), rows_of(data, [0, 1])
    assert_same(
        conclusions(api, formula, data, new, frequencies="count", **options),
        conclusions(api, formula, repeated, new, **options),
    )
    fits = (
        api.fit(formula, data, frequencies="count", **options),
        api.fit(formula, repeated, **options),
    )
    assert_same(*([fit["summary"]["bic"], *fit["summary"]["residual_quantiles"]] for fit in fits))
    assert_same(*(column(fit["coefficients"], "estimate") for fit in fits))


@given(
    SEEDS,
    FORMULAS,
    st.sets(st.integers(1, 59), min_size=1, max_size=6),
    st.sampled_from([None, "w"]),
    st.sampled_from([0, 1e7]),
)
def test_merged_shards_are_one_fit_in_any_order_and_grouping(
    api, seed, formula, cuts, weights, gap
):
    data = study(seed=seed)
    data = rows_of(data, np.argsort(data["g"]))  # so that most shards lack a level
    data["x"] = (data["x"] + gap * (np.arange(60) % 4)).tolist()
    whole = api.fit(formula, data, weights=weights)
    shards = np.split(np.arange(60), sorted(cuts))
    models = [
        api.fit(like=whole["model"], data=rows_of(data, rows), weights=weights)["model"]
        for rows in shards
    ]
    models = np.random.default_rng(seed).permutation(models).tolist()
    merged = api.call(
        "/merge", models=[api.call("/merge", models=models[:2])["model"], *models[2:]]
    )
    figures = []
    for fit in (merged, whole):
        predictions = api.call("/predict", model=fit["model"], data=rows_of(data, [0, 59]))[
            "predictions"
        ]
        posterior = api.call("/posterior", model=fit["model"])["coefficients"]
        figures.append(
            [
                *column(fit["coefficients"], "statistic"),
                fit["summary"]["aic"],
                *predictions["conf_low"],
                *column(posterior, "prob_positive"),
            ]
        )
    assert_same(*figures)
