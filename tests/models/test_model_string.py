import base64
import json
import re
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.stats import ortho_group

from tests.samples import SIX, study
from tests.service import ROOT, column

DATA = study(20)
KEPT = json.loads((ROOT / "tests/data/models.json").read_text())
PRIOR = {"kind": "normal", "mean": 0, "sd": 10, "log_sigma_mean": 0, "log_sigma_sd": 1}


def unpack(model):
    """Reads a model of either format as docs/model-string.md describes it."""
    version, *parts, _ = model.split(".")
    *headers, numbers = (base64.urlsafe_b64decode(part + "==") for part in parts)
    return version, list(map(json.loads, headers)), np.frombuffer(numbers, "<f8").copy()


def pack(version, headers, numbers):
    parts = [*(json.dumps(header).encode() for header in headers), numbers.tobytes()]
    texts = (base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    body = ".".join([version, *texts])
    return f"{body}.{zlib.crc32(body.encode()):08x}"


def arrays_of(model):
    _, (header,), numbers = unpack(model)
    sizes = [int(np.prod(shape)) for shape in header["arrays"].values()]
    return dict(zip(header["arrays"], np.split(numbers, np.cumsum(sizes)), strict=False))


@pytest.fixture(scope="module")
def models(api):
    plain = api.fit("log(z) ~ poly(x, 2) + g", DATA)["model"]
    return [
        plain,
        api.fit("y ~ 0 + g + x + I(2*x)", DATA, covariance="HC3", weights="w")["model"],
        api.fit("y ~ I(x + 1e9) * h", DATA, cluster="site")["model"],
        api.fit("y ~ scale(x) + g", DATA, cluster="count + h")["model"],
        api.call("/posterior", model=plain, prior=PRIOR)["model"],
        api.fit("y ~ x + count | g + h:count", DATA, cluster="site")["model"],
        api.call("/fit-many", formula="y ~ x + g", data=DATA, by=["h", "count"])["model"],
        api.fit("y ~ x + g + (x | h) + (1 | count)", DATA)["model"],
        api.fit("y ~ x + g + (1 | h/count)", DATA, include=["level_means"])["model"],
        api.call("/posterior", formula="y ~ x + g + (1 | count)", data=DATA)["model"],
        api.fit("y ~ g | x ~ z", DATA, covariance="HC1")["model"],
        api.fit("y ~ g | count | x ~ z + w", DATA)["model"],
    ]


def test_the_layout_is_as_documented(api):
    fit = api.fit("y ~ x + g", SIX, frequencies="z", weights="1/x")
    _, (header,), _ = unpack(fit["model"])
    assert re.fullmatch(r"lw3\.[\w.-]+", fit["model"], re.ASCII)
    assert (header["kind"], header["design"]["formula"]) == ("linear", "y ~ x + g")
    assert header["weights"] == "1/x"
    arrays = arrays_of(fit["model"])
    assert (arrays["rows"].tolist(), arrays["ranges"].tolist()) == ([22, 0], [1, 6])
    assert arrays["means"] == pytest.approx([np.average(SIX["x"], weights=SIX["z"])])
    assert arrays["level_counts"].tolist() == [7, 4, 11]
    assert arrays["coefficients"].tolist() == column(fit["coefficients"], "estimate").tolist()


def test_the_newline_that_an_editor_leaves_does_no_harm(api, models):
    plain, saved = (api.call("/predict", model=models[0] + end, data=DATA) for end in ("", "\r\n"))
    assert saved == plain


def test_the_clusters_of_format_1_are_cr1(api):
    (kept,) = (kept for kept in KEPT if kept["name"] == "format 1: refined and clustered")
    assert "covariance is CR1" in api.refused("/posterior", model=kept["model"])


def test_its_size_does_not_depend_on_the_rows(api):
    assert len({len(api.fit("y ~ x + g", study(n))["model"]) for n in (20, 20_000)}) == 1


@pytest.mark.parametrize("size", [3, 4, 9, 40])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("pay ~ age + hours", {"cluster": "firm"}),
        ("pay ~ arm + age + hours", {"cluster": "firm"}),
        ("pay ~ age + I(age * (firm == 3)) + I(hours * (firm == 3))", {"cluster": "firm"}),
        ("pay ~ age + hours | firm", {"cluster": "firm"}),
        ("pay ~ arm + age + hours", {"levels": {"arm": ["a", "b", "unused"]}}),
        ("pay ~ 0 + arm + age + hours", {}),
        ("pay ~ I(0 * age) + hours | firm", {}),
    ],
)
def test_it_shows_no_more_of_the_rows_than_their_cross_products(api, size, formula, options):
    """Turning a firm's rows about their mean changes every row, and no cross-product."""
    random, firms = np.random.default_rng(size), np.arange(8).repeat(size)
    rows, contrasts = random.normal(size=(8, size, 3)), null_space(np.ones((1, size)))
    turn = 1 / size + contrasts @ ortho_group.rvs(size - 1, random_state=random) @ contrasts.T
    turned, found = turn @ rows, []
    if "cluster" in options:
        turned[:2] = rows[:2]  # the first rows decide the signs of the whitened coordinates
    for values in (rows, turned):
        data = dict(zip(["age", "hours", "pay"], values.reshape(-1, 3).T, strict=True))
        data |= {"firm": firms, "arm": np.where(firms % 2, "a", "b")}
        found.append(arrays_of(api.fit(formula, data, **options)["model"]))
    one, other = found
    assert_allclose(abs(one["factor"]), abs(other["factor"]), atol=1e-6)
    for name in one:
        if name.startswith(("cluster", "unknown")):
            assert_allclose(one[name], other[name], atol=1e-6, err_msg=name)
    assert ("cluster_quartic" in one) == ("cluster" in options)


def test_two_columns_that_are_all_but_constant_survive_the_string(api):
    data = {"x": [1.7e9, 1.7e9 + 1.2e-5], "z": [3, 3], "y": [1, 2]}
    fit = api.fit("y ~ 0 + x + z", data)
    assert api.call("/describe", model=fit["model"])["coefficients"] == fit["coefficients"]


@pytest.mark.parametrize("kept", KEPT, ids=lambda kept: kept["name"])
def test_a_model_of_every_released_format_still_predicts_the_same(api, kept):
    predictions = api.call("/predict", model=kept["model"], **kept["rows"])["predictions"]
    for name, values in kept["predictions"].items():
        assert_allclose(np.array(predictions[name], float), np.array(values, float), 1e-8)


def test_a_damaged_newer_or_inconsistent_model_is_refused(api, models):
    model = models[0]
    version, (header,), numbers = unpack(model)
    stated = arrays_of(model)["coefficients"]
    code = header["design"] | {"variables": ["exec('1')", "g"]}
    cases = {
        "not a model": "hello",
        "cut short or altered": model[:40] + model[41:],
        "newer Leastwise": pack("lw4", [header], numbers),
        "too few numbers": pack(version, [header], numbers[:-1]),
        "do not follow": pack(version, [header], np.where(numbers == stated[1], 99, numbers)),
        "malformed": pack(version, [header | {"design": code}], numbers),
        "its kind": pack(version, [header | {"kind": "tree"}], numbers),
    }
    for words, string in cases.items():
        assert words in api.refused("/predict", model=string, data=DATA)


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.sampled_from(
        ["x", "g", "pi", "1", "y ~ x", "poly(x, 2)", "category", "date", "HAC", "normal", "exact"]
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "g", "y"]), inner)
    ),
    max_leaves=4,
)


def _tampered(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 4)):
        key = data.draw(
            st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))
        )
        value[key] = _tampered(value[key], data)
        return value
    return data.draw(JUNK)


@settings(max_examples=300)
@given(data=st.data())
def test_no_model_behind_a_valid_checksum_crashes_the_service(api, models, data):
    released = [kept["model"] for kept in KEPT[::3]]
    version, headers, numbers = unpack(data.draw(st.sampled_from(models + released)))
    if data.draw(st.booleans()):
        place = data.draw(st.integers(0, len(headers) - 1))
        headers[place] = _tampered(headers[place], data)
    else:
        numbers[data.draw(st.integers(0, len(numbers) - 1))] = data.draw(st.floats())
    model = pack(version, headers, numbers)
    for path, fields in {
        "/predict": {"model": model, "data": DATA},
        "/simulate": {"model": model, "data": DATA, "weights": "w"},
        "/test": {"model": model, "hypotheses": ["g[b] = 0"]},
        "/posterior": {"model": model, "prior": PRIOR, "draws": 1},
        "/merge": {"models": [model, model], "include": ["anova", "vcov", "diagnostics"]},
        "/means": {"model": model, "of": "g"},
        "/describe": {"model": model},
        "/tabulate": {"models": [model]},
        "/fit": {"like": model, "data": DATA},
    }.items():
        assert api.send_json(path, **fields).status_code in (200, 422), path
