"""The text form of an answer shows the figures of its JSON."""

import pytest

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
    names = "df_residual rss aic bic log_bayes_factor df f_statistic df_denominator p_value"
    assert numbers == figures(result["models"][1], names)


def test_posterior(api):
    request = {"model": api.fit("y ~ x + g", DATA)["model"], "questions": ["x > 2"]}
    result, numbers = shown(api, "/posterior", "g[b]", **request)
    assert numbers == figures(result["coefficients"][2], "mean sd cred_low cred_high prob_positive")
    _, numbers = shown(api, "/posterior", "P(x > 2) =", **request)
    assert numbers == figures(result["probabilities"][0], "probability")
