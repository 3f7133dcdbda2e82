import base64
import json
import re
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.samples import SIX, study
from tests.service import ROOT, column

DATA = study(20)
PRIOR = {"kind": "normal", "mean": 0, "sd": 10, "log_sigma_mean": 0, "log_sigma_sd": 1}


def unpack(model):
    """Reads a model as docs/model-string.md describes it."""
    _, *parts, _ = model.split(".")
    design, contents, numbers = (base64.urlsafe_b64decode(part + "==") for part in parts)
    return json.loads(design), json.loads(contents), np.frombuffer(numbers, "<f8").copy()


def pack(design, contents, numbers, version="lw1"):
    parts = (json.dumps(design).encode(), json.dumps(contents).encode(), numbers.tobytes())
    body = ".".join(
        [version, *(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)]
    )
    return f"{body}.{zlib.crc32(body.encode()):08x}"


@pytest.fixture(scope="module")
def models(api):
    plain = api.fit("log(z) ~ poly(x, 2) + g", DATA)["model"]
    return [
        plain,
        api.fit("y ~ 0 + g + x + I(2*x)", DATA, covariance="HC3", weights="w")["model"],
        api.fit("y ~ I(x + 1e9) * h", DATA, cluster="site")["model"],
        api.call("/posterior", model=plain, prior=PRIOR)["model"],
    ]


def test_the_layout_is_as_documented(api):
    fit = api.fit("y ~ x", SIX)
    design, _, numbers = unpack(fit["model"])
    assert re.fullmatch(r"lw1\.[\w.-]+", fit["model"], re.ASCII)
    assert (design["formula"], numbers[:4].tolist()) == ("y ~ x", [6, 0, 4, 0])
    assert_allclose(numbers[4:9], [0, 3.5, np.mean(SIX["y"]), 1, 6])
    assert numbers[-2:].tolist() == column(fit["coefficients"], "estimate").tolist()


def test_its_size_does_not_depend_on_the_rows(api):
    assert len({len(api.fit("y ~ x + g", study(n))["model"]) for n in (20, 20_000)}) == 1


@pytest.mark.parametrize(
    "kept", json.loads((ROOT / "tests/data/models.json").read_text()), ids=lambda kept: kept["name"]
)
def test_a_model_of_every_released_format_still_predicts_the_same(api, kept):
    predictions = api.call("/predict", model=kept["model"], **kept["rows"])["predictions"]
    for name, values in kept["predictions"].items():
        assert_allclose(np.array(predictions[name], float), np.array(values, float), 1e-8)


def test_a_damaged_newer_or_inconsistent_model_is_refused(api, models):
    model = models[0]
    design, contents, numbers = unpack(model)
    cases = {
        "not a model": "hello",
        "cut short or altered": model[:40] + model[41:],
        "newer Leastwise": pack(design, contents, numbers, "lw2"),
        "too few numbers": pack(design, contents, numbers[:-1]),
        "do not follow": pack(design, contents, np.append(numbers[:-1], 99)),
        "malformed": pack(design | {"variables": ["exec('1')", "g"]}, contents, numbers),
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
    design, contents, numbers = unpack(data.draw(st.sampled_from(models)))
    match data.draw(st.integers(0, 3)):
        case 0:
            design = _tampered(design, data)
        case 1:
            contents = _tampered(contents, data)
        case _:
            numbers[data.draw(st.integers(0, len(numbers) - 1))] = data.draw(st.floats())
    model = pack(design, contents, numbers)
    for path, fields in {
        "/predict": {"model": model, "data": DATA},
        "/simulate": {"model": model, "data": DATA, "weights": "w"},
        "/test": {"model": model, "hypotheses": ["g[b] = 0"]},
        "/posterior": {"model": model, "prior": PRIOR, "draws": 1},
        "/merge": {"models": [model, model], "include": ["anova", "vcov", "diagnostics"]},
        "/fit": {"like": model, "data": DATA},
    }.items():
        assert api.send_json(path, **fields).status_code in (200, 422), path
