"""A model string says all that a client needs to use it."""

import numpy as np
import pytest

from tests.samples import study

DATA = study() | {"day": [f"2024-03-{1 + row % 28:02}" for row in range(60)]}


def test_the_inputs_are_those_of_the_rows(api):
    fit = api.fit("log(z) ~ x * g + day", DATA, weights="w / z", covariance="HC3")
    described = api.call("/describe", model=fit["model"])
    x, g, day = described["inputs"]
    assert (x["low"], x["high"]) == (min(DATA["x"]), max(DATA["x"]))
    assert x["mean"] == pytest.approx(np.mean(DATA["x"]))
    assert (g["kind"], g["role"], g["levels"]) == ("category", "predictor", ["a", "b", "c"])
    assert (day["low"], day["low_date"], day["high_date"]) == (19783, "2024-03-01", "2024-03-28")
    assert described["response"] == {"label": "log(z)", "name": "z", "kind": "numeric"}
    assert described["weights"] == {"expression": "w / z", "columns": ["w", "z"]}
    assert described["coefficients"] == fit["coefficients"]
    assert described["summary"] == fit["summary"] | {"residual_quantiles": None}


def test_the_parts_spell_the_formula_again(api):
    data = DATA | {"body mass": DATA["y"], "a:b": DATA["w"]}
    fit = api.fit("`body mass` ~ 0 + g * `a:b` + poly(x, 2)", data)
    parts = api.call("/describe", model=fit["model"])["parts"]
    terms = " + ".join([str(int(parts["intercept"])), *parts["terms"]])
    again = api.fit(f"{parts['response']} ~ {terms}{parts['grouping']}", data)
    assert again["coefficients"] == fit["coefficients"]


def test_a_posterior_is_described(api):
    posterior = api.call("/posterior", model=api.fit("y ~ x", DATA)["model"])
    described = api.call("/describe", model=posterior["model"])
    assert described["kind"] == "posterior"
    assert described["coefficients"] == posterior["coefficients"]
