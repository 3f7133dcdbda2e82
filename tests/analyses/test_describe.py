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


def test_a_posterior_is_described(api):
    posterior = api.call("/posterior", model=api.fit("y ~ x", DATA)["model"])
    described = api.call("/describe", model=posterior["model"])
    assert described["kind"] == "posterior"
    assert described["coefficients"] == posterior["coefficients"]


@pytest.mark.parametrize(
    ("path", "request_", "kind", "same"),
    [
        ("/fit", {"formula": "y ~ x | g"}, "absorbed", ["absorbed", "coefficients"]),
        ("/fit", {"formula": "y ~ x + (1 | g)"}, "mixed", ["random", "coefficients"]),
        ("/fit-many", {"formula": "cbind(y, log(z)) ~ x", "by": ["g"]}, "many", []),
    ],
)
def test_groups_are_inputs_too(api, path, request_, kind, same):
    fit = api.call(path, data=DATA, **request_)
    described = api.call("/describe", model=fit["model"])
    inputs = {one["name"]: (one["role"], one["levels"]) for one in described["inputs"]}
    assert inputs == {"x": ("predictor", None), "g": ("group", ["a", "b", "c"])}
    assert described["kind"] == kind
    assert described["responses"] == (["y", "log(z)"] if kind == "many" else ["y"])
    assert [described[name] for name in same] == [fit[name] for name in same]
