"""The text form of an answer shows the figures of its JSON."""

import pytest

from tests.mixed.test_power import SCHOOLS
from tests.samples import study

DATA = study()


def shown(api, path, start, **request):
    """The answer as JSON, and the numbers on the line of its text that has this start."""
    text = api.send_json(path, "text/plain", **request).text
    line = next(line for line in text.splitlines() if line.startswith(start))
    return api.call(path, **request), [float(word) for word in line[len(start) :].split()]


def figures(row, names):
    return pytest.approx([row[name] for name in names.split()], rel=6e-3)


def test_hypotheses(api):
    model = api.fit("y ~ x + g", DATA, cluster="site")["model"]
    request = {"hypotheses": ["x = 2", "g[b] = 0"], "adjust": "holm", "alternative": "less"}
    result, numbers = shown(api, "/test", "x = 2", model=model, **request)
    names = "estimate std_error conf_high statistic df p_value adjusted_p_value"
    assert numbers == figures(result["tests"][0], names)


def test_t_test(api):
    result, numbers = shown(api, "/ttest", "mean of x - mean of y", x=DATA["x"], y=DATA["y"])
    assert numbers == figures(result, "estimate std_error conf_low conf_high statistic df p_value")


def test_comparison(api):
    result, numbers = shown(api, "/compare", "2", formulas=["y ~ x", "y ~ x + g"], data=DATA)
    names = "df_residual rss aic bic cv_rmse log_bayes_factor df f_statistic df_denominator p_value"
    assert numbers == figures(result["models"][1], names)


def test_posterior(api):
    request = {"model": api.fit("y ~ x + g", DATA)["model"], "questions": ["x > 2"]}
    result, numbers = shown(api, "/posterior", "g[b]", **request)
    assert numbers == figures(result["coefficients"][2], "mean sd cred_low cred_high prob_positive")
    _, numbers = shown(api, "/posterior", "P(x > 2) =", **request)
    assert numbers == figures(result["probabilities"][0], "probability")


def table_in(api, path, n_rows, **request):
    """The answer as JSON, and by heading the cells of the first table in its text."""
    lines = api.send_json(path, "text/plain", **request).text.splitlines()
    start = next(index for index, line in enumerate(lines) if line.endswith(":")) + 1
    rows = [line.split() for line in lines[start : start + n_rows + 1]]
    return api.call(path, **request), {name: cells for name, *cells in zip(*rows, strict=True)}


def test_predictions_and_solutions(api):
    model = api.fit("y ~ x", DATA)["model"]
    rows = {"x": [0.5, None], "id": [123456789, 2]}
    result, cells = table_in(api, "/predict", 2, model=model, data=rows, keep="id")
    assert (cells["id"], cells["fit"][1]) == (["123456789", "2"], "NA")
    assert float(cells["pred_low"][0]) == pytest.approx(result["predictions"]["pred_low"][0], 1e-5)
    result, cells = table_in(api, "/invert", 1, model=model, y=[-1], solve_for="x")
    assert float(cells["conf_low"][0]) == pytest.approx(result["solutions"]["conf_low"][0], 1e-5)


def test_power(api):
    request = {"formula": "y ~ x", "data": DATA, "coefficients": [0, 0.3], "sigma": 1, "seed": 1}
    result, cells = table_in(api, "/power", 2, **request)
    for name in ("power", "detectable_effect", "n_for_power"):
        assert float(cells[name][1]) == pytest.approx(result["terms"][1][name], 1e-5)
    assert "groups_for_power" not in cells


def test_power_with_random_terms(api):
    request = SCHOOLS | {"replicates": 20, "alternative": "greater"}
    term = api.call("/power", **request)["terms"][1]
    text = api.send_json("/power", "text/plain", **request).text
    lines = [line.split()[1:] for line in text.splitlines() if line.startswith("arm[new]")]
    exact, simulated = ([float(word) for word in line] for line in lines)
    assert exact == figures(
        term, "std_error df power detectable_effect n_for_power groups_for_power"
    )
    assert simulated == figures(term, "rejection_rate coverage mean_estimate sd_estimate")
    assert "one-sided tests at 5%" in text


@pytest.mark.parametrize("path", ["/fit", "/fit-many"])
def test_a_description_lists_the_inputs(api, path):
    data = {"y": [1, 2, 4, 3, 7], "x": [1, 2, 3, 4, 9], "g": [*"ababa"]}
    model = api.call(path, formula="y ~ x + g", data=data)["model"]
    words = " ".join(api.send_json("/describe", "text/plain", model=model).text.split())
    assert "x predictor numeric 1 to 9 g predictor category 'a', 'b'" in words
    assert ("Coefficients:" in words) == (path == "/fit")


@pytest.mark.parametrize(("anova_type", "numeral"), [(1, "I"), (2, "II"), (3, "III")])
def test_an_anova_names_its_type(api, anova_type, numeral):
    request = {"formula": "y ~ x * g", "data": DATA, "include": "anova", "anova_type": anova_type}
    assert f"variance, type {numeral} (" in api.send_json("/fit", "text/plain", **request).text


@pytest.mark.parametrize(("error", "printed"), [(0.005477, "0.99998"), (0, "1")])
def test_only_a_perfect_fit_has_an_r_squared_of_1(api, error, printed):
    # The errors are orthogonal to x, so R² is 5 / (5 + 4 * error²), which is 0.999976.
    data = {"x": [1, 2, 3, 4], "y": [1 + error, 2 - error, 3 - error, 4 + error]}
    text = api.send_json("/fit", "text/plain", formula="y ~ x", data=data).text
    assert f"Multiple R-squared: {printed}," in text
