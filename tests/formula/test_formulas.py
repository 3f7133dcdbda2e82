import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.samples import rows_of, study
from tests.service import column

DATA = study() | {"flag": [row % 3 == 0 for row in range(60)]}
x, y, z = (np.array(DATA[name]) for name in "xyz")


@pytest.mark.parametrize(
    ("predictors", "names"),
    [  # As R's model.matrix orders and codes them.
        ("z:x + x + z", "1 x z z:x"),
        ("(x + z + w)^2", "1 x z w x:z x:w z:w"),
        ("x * z * w - x:z:w - x:w", "1 x z w x:z z:w"),
        ("g * h", "1 g[b] g[c] h[v] g[b]:h[v] g[c]:h[v]"),
        ("h / g", "1 h[v] h[u]:g[b] h[v]:g[b] h[u]:g[c] h[v]:g[c]"),
        ("(x + z) / h", "1 x z x:z:h[u] x:z:h[v]"),
        ("x:h", "1 x:h[u] x:h[v]"),
        ("x + x:h", "1 x x:h[v]"),
        ("0 + x + h + g", "x h[u] h[v] g[b] g[c]"),
        ("-1 + x + x:h", "x x:h[u] x:h[v]"),
        ("x - 1 + 1", "1 x"),
        ("flag + C(count)", "1 flag[true] C(count)[2] C(count)[3]"),
        ("I(x>0) + I(g=='b')", "1 I(x>0)[true] I(g=='b')[true]"),
        (
            "poly(z, 2):h",
            "1 poly(z,2)[1]:h[u] poly(z,2)[2]:h[u] poly(z,2)[1]:h[v] poly(z,2)[2]:h[v]",
        ),
        ("I(`x`**2)", "1 I(x^2)"),
        (". - g - h - count - site - flag", "1 x z w"),
    ],
)
def test_terms_are_ordered_and_coded_as_in_r(api, predictors, names):
    table = api.fit(f"y ~ {predictors}", DATA)["coefficients"]
    assert [
        row["term"].replace(" ", "").replace("(Intercept)", "1") for row in table
    ] == names.split()


@pytest.mark.parametrize(
    ("variable", "values"),
    [
        ("I(-z^2 + 2^-x * 3 / z - 1)", -(z**2) + 2**-x * 3 / z - 1),
        ("I(z^2^0.5)", z ** (2**0.5)),
        (
            "I(log(z) + log2(z)^2 + log10(z)^3 + log1p(z))",
            np.log(z) + np.log2(z) ** 2 + np.log10(z) ** 3 + np.log1p(z),
        ),
        ("exp(sqrt(abs(x)))", np.exp(np.sqrt(np.abs(x)))),
        ("I(sin(2*pi*z) + cos(x))", np.sin(2 * np.pi * z) + np.cos(x)),
        ("I((x > 0) * x + flag)", (x > 0) * x + DATA["flag"]),
        ("center(z)", z - z.mean()),
        ("scale(I(center(z)^2))", (lambda v: (v - v.mean()) / v.std(ddof=1))((z - z.mean()) ** 2)),
    ],
)
def test_a_variable_has_the_value_that_numpy_gives(api, variable, values):
    assert_allclose(
        column(api.fit(f"y ~ {variable}", DATA)["coefficients"], "estimate"),
        np.polyfit(values, y, 1)[::-1],
    )


def test_poly_is_the_orthonormal_basis_of_the_powers(api):
    basis, factor = np.linalg.qr(np.vander(z, 5, increasing=True))
    expected = (basis * np.sign(factor.diagonal())).T @ y
    shifted = DATA | {"z": (z + 1e6).tolist()}
    assert_allclose(
        column(api.fit("y ~ poly(z, 4)", shifted)["coefficients"], "estimate")[1:],
        expected[1:],
        1e-7,
    )


def test_transforms_and_levels_are_learned_after_dropping(api):
    data = DATA | {"y": [None, *DATA["y"][1:]], "g": ["A", *DATA["g"][1:]]}
    kept = api.fit("y ~ scale(x) + g", rows_of(data, slice(1, None)))
    assert api.fit("y ~ scale(x) + g", data)["coefficients"] == kept["coefficients"]


def test_levels_fix_the_order_and_numbers_sort_by_value(api):
    data = DATA | {"dose": [10, 9, 0.5] * 20}
    for levels, names in ((None, ["9", "10"]), ({"dose": [10, 0.5, 9]}, ["0.5", "9"])):
        table = api.fit("y ~ factor(dose)", data, levels=levels)["coefficients"]
        assert [row["term"] for row in table[1:]] == [f"factor(dose)[{name}]" for name in names]


def test_any_name_works_in_backticks_and_survives_in_the_model(api):
    data = {"é y": DATA["y"], "a`b\\ + log(c)": DATA["x"], "pi": DATA["z"]}
    fit = api.fit("`é y` ~ .", data)
    assert [row["term"] for row in fit["coefficients"][1:]] == list(data)[1:]
    score = api.call("/predict", model=fit["model"], data=data)["score"]
    assert score["rss"] == pytest.approx(api.fit("y ~ x + z", DATA)["summary"]["rss"])


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + x^2", "I(x^2)"),
        ("y ~ x**2", "I(x^2)"),
        ("y ~ x + * z", "character 9"),
        ("y ~ (x + z", "ends too soon"),
        ("y ~ body mass", "backticks"),
        ("y ~ 2*x", "I(2*x)"),
        ("y ~ 1/x", "I(1/x)"),
        ("x + z", "y ~ x"),
        ("(poly(y, 2)) ~ x", "one column"),
        ("y ~ y + x", "cannot be a predictor"),
        ("y ~ 0", "no term"),
        ("y ~ . - typo", "no column 'typo'"),
        ("y ~ __import__('os')", "not one of the functions"),
        ("y ~ log(z, 2)", "one argument"),
        ("y ~ log(x)", f"row {np.argmax(x < 0) + 1}."),
        ("y ~ I(1/(1/(z - z)))", "no finite value"),
        ("y ~ log(g)", "must be numeric"),
        ("y ~ poly(count, 3)", "more than the 3 distinct"),
        ("y ~ scale(I(0*x + 0.1))", "more than the 1 distinct"),
        ("y ~ poly(x, z)", "whole number"),
        ("y ~ log(poly(x, 2))", "outermost"),
    ],
)
def test_a_wrong_formula_is_told_the_cause(api, formula, words):
    assert words in api.refused("/fit", formula=formula, data=DATA)


def _compound(inner):
    return st.one_of(
        st.builds(
            "{} {} {}".format,
            inner,
            st.sampled_from(["+", "+", "-", "*", ":", "/", "^", ">", "=="]),
            inner,
        ),
        st.builds(
            "{}({})".format,
            st.sampled_from(["", "", "-", "I", "log", "factor", "center", "scale"]),
            inner,
        ),
        st.builds("poly({}, {})".format, inner, st.sampled_from(["1", "2", "2, raw = TRUE"])),
    )


EXPRESSIONS = st.recursive(
    st.sampled_from([*"xzzgh.012", "flag", "pi", "'a'"]), _compound, max_leaves=6
)
FORMULAS = st.builds("{} ~ {}".format, st.just("y") | EXPRESSIONS, EXPRESSIONS)


@settings(max_examples=600)
@example("(y + z) ~ x")
@given(FORMULAS | st.text("yxg~+-*:/^().,=<`'\"\\[] 012eI", max_size=20) | st.text(max_size=10))
def test_no_formula_crashes_and_any_fit_can_be_replayed(api, formula):
    response = api.send_json("/fit", formula=formula, data=DATA, include=["anova", "diagnostics"])
    assert response.status_code in (200, 422)
    if response.status_code == 200:
        fit = response.json()
        score = api.call("/predict", model=fit["model"], data=DATA)["score"]
        assert (score["n"], score["rss"]) == (60, pytest.approx(fit["summary"]["rss"]))
