"""An example of each request. Every one succeeds as it stands."""

from functools import cache
from typing import Any

from ..models.strings import encode
from ..numerics.floating import compute
from .endpoints import fit

Example = dict[str, Any]

_FLIPPER = [181, 186, 195, 193, 190, 211, 217, 221, 209, 230]
_MASS = [3750, 3800, 3950, 3450, 3650, 4500, 5200, 5350, 4800, 5700]
_SEX = ["male", "female", "male", "female", "female", "female", "male", "male", "female", "male"]
_PENGUINS = {"mass": _MASS, "flipper": _FLIPPER, "sex": _SEX}
_FIT: Example = {"formula": "mass ~ flipper + sex", "data": _PENGUINS}
_TRUTH: Example = {
    "formula": "mass ~ flipper",
    "data": {"flipper": {"start": 170, "stop": 230, "step": 10}},
    "coefficients": [0, 0.19],
    "sigma": 2,
    "seed": 1,
}

CSV = "mass,flipper,sex\n" + "".join(
    f"{m},{f},{s}\n" for m, f, s in zip(_MASS, _FLIPPER, _SEX, strict=True)
)


@cache
def examples() -> dict[str, dict[str, Example]]:
    """By path, and then by title."""
    model = _model(_FIT)
    shards = [
        _model(
            {
                "formula": "mass ~ flipper",
                "data": {"mass": _MASS[at::2], "flipper": _FLIPPER[at::2]},
            }
        )
        for at in (0, 1)
    ]
    new_rows = {"flipper": [200, 215], "sex": ["female", "male"]}
    arms = {
        "arm": {"levels": ["control", "treated"]},
        "pre": {"distribution": "normal", "mean": 50, "sd": 10},
    }
    prior = {
        "kind": "normal",
        "mean": 0,
        "sd": [10_000, 50, 500],
        "log_sigma_mean": 5,
        "log_sigma_sd": 1,
    }
    return {
        "/simulate": {
            "From stated parameters": _TRUTH,
            "With random predictors": {
                "formula": "y ~ arm + pre",
                "data": arms,
                "n": 8,
                "coefficients": [5, 2, 0.8],
                "sigma": 3,
            },
            "From a fitted model": {"model": model, "data": new_rows, "replicates": 2},
        },
        "/fit": {
            "A table and a formula": _FIT,
            "A matrix": {"X": _FLIPPER, "y": _MASS, "names": ["flipper"]},
            "Robust errors and more": _FIT
            | {"covariance": "HC3", "include": ["vcov", "anova", "diagnostics"]},
            "Absorbed effects": {"formula": "mass ~ flipper | sex", "data": _PENGUINS},
        },
        "/fit-many": {
            "A fit for each group": {"formula": "mass ~ flipper", "data": _PENGUINS, "by": ["sex"]},
            "Several responses": {
                "formula": "cbind(mass, log(flipper)) ~ sex",
                "data": _PENGUINS,
                "adjust": "holm",
            },
        },
        "/predict": {
            "New rows": {"model": model, "data": new_rows},
            "Scoring": {"model": model, "data": _PENGUINS},
        },
        "/test": {
            "Two hypotheses": {"model": model, "hypotheses": ["flipper = 50", "sex[male] = 0"]}
        },
        "/ttest": {
            "Welch's test": {"x": _MASS[5:], "y": _MASS[:5]},
            "One sample": {"x": _MASS, "mu": 4000},
        },
        "/compare": {
            "Nested models": {
                "formulas": ["mass ~ flipper", "mass ~ flipper + sex"],
                "data": _PENGUINS,
            }
        },
        "/power": {"A slope": _TRUTH | {"sigma": 5, "target_power": 0.9}},
        "/posterior": {
            "The reference prior": {"model": model, "questions": ["flipper > 40"]},
            "A normal prior": {
                "model": model,
                "prior": prior,
                "questions": ["0 < sex[male] < 500"],
            },
        },
        "/merge": {"Two shards": {"models": shards}},
        "/means": {
            "Adjusted means and a lift": {"model": model, "of": ["sex"], "relative": True},
            "A slope": {"model": model, "slope": "flipper"},
        },
        "/invert": {
            "Two readings": {
                "model": model,
                "y": [4000, 5000],
                "solve_for": "flipper",
                "at": {"sex": "male"},
            }
        },
        "/describe": {"A fitted model": {"model": model}},
        "/formula": {
            "Adding a predictor": {
                "formula": "log(mass) ~ flipper",
                "columns": list(_PENGUINS),
                "add": ["sex"],
            }
        },
    }


def file_options(path: str) -> Example:
    """The options with which the endpoint takes `CSV`, or a file like it."""
    first = next(iter(examples().get(path, {"": {}}).values()))
    return {name: value for name, value in first.items() if name != "data"}


def _model(request: Example) -> str:
    return encode(compute(fit.compute, fit.FitRequest(**request), None).model)
