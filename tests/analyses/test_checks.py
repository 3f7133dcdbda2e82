"""The warnings that the rows speak against the model. `properties/coverage.py` has more designs."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.signal import lfilter

from tests.batch.local_files import fitted
from tests.service import codes

CHECKS = {"uneven_noise", "serial_correlation", "slopes_vary", "group_confounding"}
MIXED = "y ~ z + x + (1 | g)"


def found(fit):
    return {each["code"]: each["message"] for each in fit["warnings"] if each["code"] in CHECKS}


def rows(fault, n=400, n_levels=40, size=1.0):
    random = np.random.default_rng(3)
    x, z, noise = random.normal(size=(3, n))
    g = np.arange(n) % n_levels
    effects, slopes = random.normal(size=(2, n_levels))[:, g]
    if fault == "uneven_noise":
        y = x + np.exp(size * x) * noise
    elif fault == "serial_correlation":
        x = lfilter([1], [1, -0.8], x)
        y = x + lfilter([1], [1, -0.7 * size], noise)
    elif fault == "slopes_vary":
        y = effects + size * slopes * x + noise
    else:
        x, y = x + size * effects, effects + noise
    return {"y": y, "x": x, "z": z, "g": g}


def formula_for(fault):
    return MIXED if fault in ("slopes_vary", "group_confounding") else "y ~ z + x"


def stated_change(message):
    name, percent, direction = re.search(r"error of '(.+)' (\d+)% (\w+)", message).groups()
    change = int(percent) / {"larger": 100, "smaller": -100}[direction]
    return name.strip("()"), pytest.approx(1 + change, abs=0.006)


def test_uneven_noise_says_what_its_remedy_does(api):
    data = rows("uneven_noise")
    message = found(api.fit("y ~ z + x", data))["uneven_noise"]
    name, ratio = stated_change(message)
    peer = smf.ols("y ~ z + x", pd.DataFrame(data)).fit()
    assert (peer.HC3_se / peer.bse)[name] == ratio
    assert 'covariance: "HC3"' in message
    assert not found(api.fit("y ~ z + x", data, covariance="HC3"))
    assert not found(api.fit("y ~ z + x", data, weights="exp(-2 * x)"))


def test_serial_correlation_says_what_its_remedy_does(api):
    data = rows("serial_correlation")
    message = found(api.fit("y ~ z + x", data))["serial_correlation"]
    (name, ratio), lags = stated_change(message), int(re.search(r"lags: (\d+)", message)[1])
    peer = smf.ols("y ~ z + x", pd.DataFrame(data))
    robust = peer.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True})
    assert (robust.bse / peer.fit().bse)[name] == ratio
    assert "serial_correlation" in found(api.fit("y ~ z + x", data, covariance="HC1"))
    assert not found(api.fit("y ~ z + x", data, covariance="HAC", lags=lags))
    assert not found(api.fit("y ~ z + x", data, cluster="g"))


@pytest.mark.parametrize(
    ("fault", "remedy", "formula"),
    [
        ("slopes_vary", "(x | g)", "y ~ z + x + (x | g)"),
        ("group_confounding", "y ~ z + x | g", "y ~ z + x | g"),
        ("group_confounding", "mean", "y ~ z + x + level_mean + (1 | g)"),
    ],
)
def test_a_mixed_models_fault_goes_with_its_remedy(api, fault, remedy, formula):
    data = rows(fault)
    data["level_mean"] = (np.bincount(data["g"], data["x"]) / 10)[data["g"]]
    ((code, message),) = found(api.fit(MIXED, data)).items()
    assert code == fault
    assert "'x'" in message
    assert remedy in message
    assert not found(api.fit(formula, data))


@pytest.mark.parametrize("written", ["(1 | `a g`)", "(z | `a g`)", "(z || `a g`)"])
def test_the_random_slope_in_a_message_can_be_pasted(api, written):
    data = rows("slopes_vary")
    data |= {"a x": data["x"], "a g": data["g"]}
    formula = f"y ~ z + `a x` + {written}"
    message = found(api.fit(formula, data))["slopes_vary"]
    remedy, replaced = re.search(r"write (.+) in place of (.+)\.", message).groups()
    mended = api.fit(formula.replace(replaced, remedy), data)
    assert set(codes(mended)) <= {"singular_fit"}


def test_noise_may_grow_towards_both_ends_or_differ_between_arms(api):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    arm = x > 1
    assert "uneven_noise" in found(api.fit(X=x, y=x + x * noise))
    assert "uneven_noise" in found(api.fit(X=arm * 1.0, y=noise * (1 + 2 * arm)))


@pytest.mark.parametrize("fault", sorted(CHECKS))
@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_units_change_no_finding(api, fault, scale, shift):
    data = rows(fault)
    data |= {name: data[name] * scale + shift for name in "xy"}
    assert fault in found(api.fit(formula_for(fault), data))


@pytest.mark.parametrize("fault", ["uneven_noise", "slopes_vary", "group_confounding"])
def test_frequencies_are_checked_as_repeated_rows(api, fault):
    data, counts = rows(fault), 1 + (np.arange(400) % 7 == 0)
    repeated = {name: values.repeat(counts) for name, values in data.items()}
    messages = found(api.fit(formula_for(fault), data, frequencies=counts))
    assert messages[fault] == found(api.fit(formula_for(fault), repeated))[fault]


def test_absorbed_effects_are_checked_for_uneven_noise_alone(api):
    formula = "y ~ z + x | g"
    uneven, serial = (rows(fault, n_levels=5) for fault in ("uneven_noise", "serial_correlation"))
    assert "HC1" in found(api.fit(formula, uneven))["uneven_noise"]
    assert not found(api.fit(formula, serial))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("n_groups", [1, 3])
def test_rows_that_are_sorted_by_the_response_are_no_series(api, direction, n_groups):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    g, y = np.arange(300) % n_groups, np.round(x / 2 + noise, 1)
    order = np.lexsort([direction * y, g])
    assert not found(api.fit(X=x[order], y=y[order]))


def test_a_series_that_only_rises_is_still_a_series(api):
    y = np.random.default_rng(0).exponential(size=200).cumsum()
    assert "serial_correlation" in found(api.fit(X=np.arange(200), y=y))


def test_two_series_that_mostly_rise_are_not_taken_for_sorted_rows(api):
    x, y = np.random.default_rng(0).normal(2, size=(2, 200)).cumsum(axis=1)
    assert 0 < (np.diff(x) < 0).sum() < 20
    assert "serial_correlation" in found(api.fit(X=x, y=y))


@pytest.mark.parametrize(
    ("fault", "n_levels", "slight", "grave"),
    [
        ("uneven_noise", 2, 0.05, 0.5),
        ("serial_correlation", 2, 0.1, 1),
        ("slopes_vary", 100, 0.005, 0.1),
        ("slopes_vary", 10_000, 0.08, 0.3),
    ],
)
def test_many_rows_bring_a_warning_only_if_the_fault_matters(api, fault, n_levels, slight, grave):
    for size in (slight, grave):
        fit = api.fit(formula_for(fault), rows(fault, 220_000, n_levels, size))
        assert (fault in found(fit)) == (size == grave)


def test_a_sample_of_many_rows_meets_every_year_of_a_panel(api):
    year = np.arange(220_000) % 11
    noise = np.random.default_rng(0).normal(size=len(year))
    assert "uneven_noise" in found(api.fit(X=year, y=year + (1 + year**2) * noise))


@pytest.mark.parametrize("fault", sorted(CHECKS))
def test_the_command_line_checks_files(tmp_path, fault):
    data, paths = pd.DataFrame(rows(fault)), [tmp_path / "a.csv", tmp_path / "b.csv"]
    data[:150].to_csv(paths[0], index=False)
    data[150:].to_csv(paths[1], index=False)
    assert fault in codes(fitted(formula_for(fault), *paths))


def test_an_instrumented_predictor_is_not_mistaken_for_uneven_noise(api):
    random = np.random.default_rng(0)
    z, other = random.normal(size=(2, 1_000))
    for spread in (1, np.exp(z)):
        noise = spread * random.standard_t(3, len(z))
        x = 2 * z + noise + other
        fit = api.fit("y ~ 1 | x ~ z", {"y": x + noise, "x": x, "z": z})
        assert ("uneven_noise" in found(fit)) == isinstance(spread, np.ndarray)
