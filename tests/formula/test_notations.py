"""Formulas in the notations of other programs are refused, with our way of writing them."""

import numpy as np
import pytest

from ..service import refusal

RANDOM = np.random.default_rng(0)
DATA = {name: RANDOM.normal(size=40).round(3).tolist() for name in "yxz"} | {
    "w": RANDOM.integers(0, 4, 40).tolist(),
    "g": ["a", "b"] * 20,
    "firm": np.arange(5).repeat(8).tolist(),
    "year": list(range(8)) * 5,
}
OURS = "y ~ w | x ~ z"
REFERENCE = '`reference: {"year": 3}`'


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ('y ~ relevel(g, ref = "b")', REFERENCE),
        ('y ~ relevel(factor(w), "2")', REFERENCE),
        ('y ~ C(g, Treatment(reference = "b"))', REFERENCE),
        ("y ~ C(g, Treatment())", REFERENCE),
        ("y ~ i(year, ref = -1) | firm", REFERENCE),
        ("y ~ i(year, x, ref = 3) | firm", "factor(year) * treated"),
        ("y ~ x | firm[year]", "factor(firm):year | firm"),
        ("y ~ w | firm[year] | x ~ z", "factor(firm):year | firm"),
        ("y ~ x + w | z + w", OURS),
        ("y ~ x + w | year + w", OURS),
        ("y ~ x | z", OURS),
        ("y ~ x + log(w) | year + log(w)", OURS),
        ("y ~ x + w | . - x + z", OURS),
        ("y ~ w | x | z", OURS),
        ("y ~ w | firm | (x ~ z)", OURS),
        ("y ~ w | x ~ z | firm", OURS),
        ("y ~ w + [x ~ z]", OURS),
        ("y ~ x ~ z", OURS),
    ],
)
def test_a_refusal_shows_our_way(api, formula, words):
    detail = api.refused("/fit", formula=formula, data=DATA)
    assert words in detail
    assert "%2B" not in detail


@pytest.mark.parametrize(
    "formula", ["y ~ factor(firm):year | firm", "y ~ year * x | year", "y ~ x | dose", "y ~ g | g"]
)
def test_absorbed_effects_are_not_taken_for_instruments(api, formula):
    data = DATA | {"dose": [0.5, 1.5, 2.5, 3.5] * 10}
    assert api.call("/fit", formula=formula, data=data)["absorbed"]


def test_only_a_bare_plus_in_a_query_string_gets_advice_on_urls(api):
    def detail(query: str) -> str:
        file = {"content": b"y,x,z\n1,2,3\n", "headers": {"content-type": "text/csv"}}
        return refusal(api.post(f"/fit?{query}", **file))

    assert "%2B" in detail("formula=y~x+z")
    assert "%2B" not in detail("formula=y~x%20z")
