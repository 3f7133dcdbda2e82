"""The `cv_rmse` of /compare, against refits that really leave the rows out."""

import numpy as np
import pandas as pd
import pytest
from patsy import dmatrix

from tests.samples import study
from tests.service import codes

DATA = study(80) | {"era": [row % 4 for row in range(80)], "half": [row // 40 for row in range(80)]}
FRAME = pd.DataFrame(DATA)


def refitted_rmse(frame, design, folds, weights, penalty=None):
    """`penalty` has the rows that shrink random effects."""
    root = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(len(frame))
    penalty = np.zeros((0, design.shape[1])) if penalty is None else penalty
    y, errors = frame.y.to_numpy(), []
    for fold in np.unique(folds):
        kept = folds != fold
        rows = np.vstack([(design * root[:, None])[kept], penalty])
        targets = np.append((y * root)[kept], np.zeros(len(penalty)))
        errors += list(y[~kept] - design[~kept] @ np.linalg.lstsq(rows, targets)[0])
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("y ~ x * g + z", "x * g + z"),
        ("y ~ x + I(2 * x)", "x"),
        ("y ~ x | g", "x + g"),
        ("y ~ 1 | g", "g"),
        ("y ~ x + z | h + era + g", "x + z + h + C(era) + g"),
    ],
)
@pytest.mark.parametrize("cluster", [None, "site", "half"])
@pytest.mark.parametrize("roles", [{}, {"weights": "w", "frequencies": "count"}])
def test_it_is_the_error_of_refits(api, formula, columns, cluster, roles):
    result = api.call("/compare", formulas=[formula], data=DATA, cluster=cluster, **roles)
    frame = FRAME.loc[FRAME.index.repeat(FRAME["count"] if roles else 1)]
    folds = frame[cluster].to_numpy() if cluster else np.arange(len(frame))
    design = np.asarray(dmatrix(columns, frame))
    expected = refitted_rmse(frame, design, folds, roles.get("weights"))
    assert result["models"][0]["cv_rmse"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("groups", [["g"], ["g", "site"]])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_mixed_model_keeps_its_variances(api, groups, weights):
    frame = FRAME.assign(y=FRAME.y + FRAME.site % 5)
    fields = {"data": frame.to_dict("list"), "weights": weights}
    formula = "y ~ x + " + " + ".join(f"(1 | {group})" for group in groups)
    fit = api.call("/fit", formula=formula, method="ml", **fields)
    dummies = [pd.get_dummies(frame[group]).to_numpy(float) for group in groups]
    ratios = [fit["summary"]["sigma"] / term["sd"][0] for term in fit["random"]]
    penalty = np.diag([0, 0, *np.repeat(ratios, [block.shape[1] for block in dummies])])
    design = np.hstack([dmatrix("x", frame), *dummies])
    expected = refitted_rmse(frame, design, np.arange(80), weights, penalty)
    result = api.call("/compare", formulas=[formula], **fields)
    assert result["models"][0]["cv_rmse"] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("formula", "cluster"),
    [
        ("y ~ x + I(z == max_z)", None),
        ("y ~ x | lone", None),
        ("y ~ x + factor(site)", "site"),
        ("y ~ x | site", "site"),
        ("y ~ x | site + half", "half"),
    ],
)
def test_it_is_null_where_a_row_cannot_be_predicted(api, formula, cluster):
    data = DATA | {"max_z": [max(DATA["z"])] * 80, "lone": ["a"] + ["b"] * 79}
    result = api.call("/compare", formulas=["y ~ x", formula], data=data, cluster=cluster)
    assert result["models"][0]["cv_rmse"] > 0
    assert result["models"][1]["cv_rmse"] is None
    assert codes(result).count("no_cv_rmse") == 1
