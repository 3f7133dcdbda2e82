"""The work of formulas is counted, so that a heavy one leaves the event loop or is refused."""

import json
import tracemalloc

import numpy as np
import pytest

from leastwise.api.exchange import Envelope, respond
from leastwise.limits import BRIEF, PastAllowance, inline_allowance
from tests.samples import study

DATA = study()
LONG_NAME = "n" * 250_000
NESTED = "(" * 20 + "(x + z + w + count + flag)^5" + ")^31" * 20
SINES = "I(" + "+".join(["sin(x)"] * 270) + ")"
SUM = " + ".join(["x"] * 400)


def rows(n):
    return {"x": np.linspace(1, 2, n).round(3).tolist(), "y": (np.arange(n) % 7).tolist()}


def respond_within(allowance, path, **fields):
    """Runs a request as the event loop or the worker for brief requests does."""

    return respond(Envelope(path), json.dumps(fields).encode(), allowance)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"formula": "y ~ " + " + ".join([".^5"] * 55)}, "over 500 characters"),
        ({"formula": "y ~ " + " + ".join([".^5"] * 55), "drop": ["a"]}, "over 500 characters"),
        ({"formula": "y ~ a", "add": [LONG_NAME]}, "MAX_FORMULA_LENGTH"),
        (  # each `a b` would take the spelling that the table has
            {"formula": "y ~ " + "+".join(["`a b`"] * 3_000), "columns": [f"a{' ' * 250_000}b"]},
            "MAX_FORMULA_LENGTH",
        ),
        (  # no name is too long, but the edit spells each out thousands of times
            {
                "formula": "y ~ " + " + ".join([".^5"] * 55),
                "columns": ["a", *(letter * 500 for letter in "bcdefghijk")],
                "drop": ["a"],
            },
            "MAX_FORMULA_LENGTH",
        ),
    ],
)
def test_a_formula_too_long_to_spell_out_is_refused_before_it_is(api, fields, cause):
    fields = {"columns": ["y", LONG_NAME, *"abcdefghij"]} | fields
    tracemalloc.start()
    try:
        detail = api.refused("/formula", **fields)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert cause in detail
    assert peak < 30e6


def test_a_long_name_does_no_harm_where_no_term_uses_it(api):
    answer = api.call("/formula", formula="y ~ a", columns=["y", "a", "b", LONG_NAME], add=["b"])
    assert answer["formula"] == "y ~ a + b"


@pytest.mark.parametrize(
    ("allowance", "path", "fields"),
    [
        (inline_allowance(374), "/formula", {"formula": f"y ~ x + ({NESTED} | g)"}),
        (BRIEF, "/formula", {"formula": f"y ~ x + ({NESTED} | g)"}),
        (
            inline_allowance(20_000),
            "/fit",
            {"formula": f"y ~ {SINES}", "data": rows(9_000)},
        ),
        (BRIEF, "/fit", {"formula": f"y ~ {SINES}", "data": rows(60_000)}),
        (BRIEF, "/fit", {"formula": f"{SINES[:-1]} + y) ~ x", "data": rows(60_000)}),
        (BRIEF, "/fit", {"formula": "y ~ x", "weights": SINES, "data": rows(60_000)}),
        (BRIEF, "/fit", {"formula": f"y ~ {'scale(' * 40}x{')' * 40}", "data": rows(60_000)}),
    ],
)
def test_a_heavy_formula_is_handed_to_a_worker(allowance, path, fields):
    with pytest.raises(PastAllowance):
        respond_within(allowance, path, **fields)


def test_a_heavy_formula_in_a_model_string_is_handed_to_a_worker(api):
    model = api.fit(f"y ~ {SINES}", rows(20))["model"]
    assert respond_within(BRIEF, "/predict", model=model, data=rows(20))
    with pytest.raises(PastAllowance):
        respond_within(BRIEF, "/predict", model=model, data=rows(60_000))


def test_an_ordinary_formula_stays_on_the_event_loop():
    fields = {"formula": "y ~ poly(x, 3) * g + scale(z) + sin(w)", "data": DATA}
    assert respond_within(inline_allowance(5_000), "/fit", **fields)


def test_the_limit_counts_hypotheses_and_passes_over_rows_together(api, configure):
    model = api.fit("y ~ x", DATA)["model"]
    configure(max_formula_work=2e7)
    assert api.call("/test", model=model, hypotheses=[f"{SUM} = 1"])["tests"]
    many = [f"{SUM} = 1"] * 5
    assert "MAX_FORMULA_WORK" in api.refused("/test", model=model, hypotheses=many)
    assert "MAX_FORMULA_WORK" in api.refused("/fit", formula=f"y ~ {SINES}", data=rows(9_000))
