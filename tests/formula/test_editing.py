"""POST /formula"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

COLUMNS = ["y", "x", "g", "age", "wage", "body mass"]


@pytest.mark.parametrize(
    ("formula", "edits", "expected"),
    [
        (None, {"response": "body mass", "add": ["x"]}, "`body mass` ~ x"),
        ("y ~ ", {"add": ["x"]}, "y ~ x"),
        ("log(Y)~poly(X,2)*g", {"add": ["age", "x"]}, "log(y) ~ poly(x, 2) * g + age"),
        ("log(y) ~ x * g + age", {"drop": ["age"], "response": "y"}, "log(y) ~ x * g"),
        ("y ~ poly(x, 2) * g + age", {"drop": ["g"]}, "y ~ poly(x, 2) + age"),
        ("y ~ x + g - 1", {"drop": ["x"]}, "y ~ 0 + g"),
        ("y ~ x * g + offset(age)", {"drop": ["g"], "add": ["age"]}, "y ~ x + offset(age)"),
        ("y ~ x", {"drop": ["x"]}, "y ~ 1"),
        ("y ~ . - age", {"drop": ["x"]}, "y ~ g + wage + `body mass`"),
        ("log(y) ~ x + age", {"response": "age"}, "age ~ x"),
        ("y ~ x | g", {"add": ["age"]}, "y ~ x + age | g"),
        ("y ~ x + (x | g)", {"add": ["age"]}, "y ~ x + age + (x | g)"),
        ("y ~ x + (x + age || g)", {"drop": ["x"]}, "y ~ 1 + (age || g)"),
        ("y ~ x + age + (1 | g) + (0 + x | g)", {"response": "x"}, "x ~ age + (1 | g)"),
        ("y ~ x | g + age:wage", {"response": "age"}, "age ~ x | g"),
        ("y ~ x + g", {"random": ["g"]}, "y ~ x + (1 | g)"),
        ("y ~ x + (1 | g)", {"absorbed": ["g", "body mass"]}, "y ~ x | g + `body mass`"),
        ("y ~ x | g", {"absorbed": [], "add": ["g"]}, "y ~ x + g"),
        ("y ~ x:g + log(x)", {"wrap": {"x": "factor"}}, "y ~ factor(x):g + log(x)"),
        ("y ~ 1", {"add": ["x"], "wrap": {"x": "I"}}, "y ~ I(x)"),
        ("y ~ factor(x):C(g) + log(x)", {"wrap": {"x": None}}, "y ~ x:C(g) + log(x)"),
    ],
)
def test_an_edit_keeps_the_rest_as_written(api, formula, edits, expected):
    assert api.call("/formula", formula=formula, columns=COLUMNS, **edits)["formula"] == expected


def test_each_column_has_its_part(api):
    assert api.call("/formula", formula="I(y/x) ~ . - age + (1 | g)", columns=COLUMNS) == {
        "formula": "I(y/x) ~ . - age + (1 | g)",
        "response": ["y", "x"],
        "predictors": ["wage", "body mass"],
        "factors": [],
        "absorbed": [],
        "random": ["g"],
        "warnings": [],
    }


def test_the_columns_inside_factor_are_listed(api):
    formula = "y ~ factor(x) * C(`body mass`) + factor(age > 3) + g"
    assert api.call("/formula", formula=formula)["factors"] == ["x", "body mass"]


names = st.lists(st.sampled_from(COLUMNS[1:]), max_size=3)


@given(st.sampled_from(["y ~ .", "y ~ . - age", "y ~ x + log(age) + wage:wage - 1"]), names, names)
def test_the_predictors_are_those_asked_for(api, formula, add, drop):
    request = {"formula": formula, "columns": COLUMNS}
    expected = {*api.call("/formula", **request)["predictors"], *add} - set(drop)
    if expected:
        assert set(api.call("/formula", **request, add=add, drop=drop)["predictors"]) == expected


def test_refusals(api):
    assert "`response`" in api.refused("/formula", add=["x"])
    assert "At character 9" in api.refused("/formula", formula="y ~ x + )", add=["g"])
    assert "not a term" in api.refused("/formula", formula="y ~ 2 * x", add=["g"])
