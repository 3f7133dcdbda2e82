"""Correct digits on NIST's reference sets: python -m benchmarks.nist FOLDER

FOLDER holds cases/nist.json, with each request and its certified values, and tables/.
"""

import json
import math
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression

from benchmarks.harness import leastwise, print_heading, print_row
from tests.samples import exact_fit, rational
from tests.service import Client, column


def fewest_digits(found, certified):
    """Over the certified values that `found` has."""
    pairs = [(found[name], values) for name, values in certified.items() if name in found]
    if not pairs:
        return ""
    error = np.max(np.hstack([np.abs(np.divide(ours, theirs) - 1) for ours, theirs in pairs]))
    return f"{max(-math.log10(max(error, 1e-15)), 0) if np.isfinite(error) else 0:.1f}"


def flattened(answer):
    table = answer.get("coefficients", [{}])
    columns = {name: column(table, name) for name in ("estimate", "std_error") if name in table[0]}
    return columns | answer["summary"]


def statsmodels_fit(formula, data):
    others = " + ".join(name for name in data if name != "y")
    formula = formula.replace("^", "**").replace("factor", "C").replace("~ .", f"~ {others}")
    return smf.ols(formula, pd.DataFrame(data, dtype=float)).fit()


def from_statsmodels(fit):
    summary = {"sigma": fit.scale**0.5, "r_squared": fit.rsquared, "f_statistic": fit.fvalue}
    return {"estimate": fit.params.to_numpy(), "std_error": fit.bse.to_numpy(), **summary}


def from_scikit_learn(design, response, intercept):
    fit = LinearRegression(fit_intercept=intercept).fit(design[:, intercept:], response)
    return {"estimate": np.append([fit.intercept_] * intercept, fit.coef_)}


def exactly(design, response, intercept):
    coefficients, rss, inverse = exact_fit(design, response)
    values = rational(response)
    total = values @ values - intercept * values.sum() ** 2 / len(values)
    variance = rss / (len(values) - len(coefficients))
    return {
        "estimate": coefficients.astype(float),
        "std_error": (variance * inverse.diagonal()).astype(float) ** 0.5,
        "sigma": float(variance) ** 0.5,
        "r_squared": float(1 - rss / total),
        "f_statistic": float((total - rss) / (len(coefficients) - intercept) / (variance or 1)),
    }


def main(folder):
    warnings.simplefilter("ignore")
    print_heading("set", "possible", "Leastwise", "statsmodels", "scikit-learn")
    with leastwise() as service, Client(service.url) as client:
        for case in json.loads((folder / "cases/nist.json").read_text())["cases"]:
            (step,) = case["steps"]
            formula, table = step["json"]["formula"], step["json"]["data"].removeprefix("@")
            data = json.loads((folder / f"tables/{table}.json").read_text())
            peer = statsmodels_fit(formula, data)
            arrays = peer.model.exog, peer.model.endog, "Intercept" in peer.params
            fits = (
                exactly(*arrays),
                flattened(client.fit(formula, data)),
                from_statsmodels(peer),
                from_scikit_learn(*arrays),
            )
            certified = flattened(step["expect"])
            print_row(table.removeprefix("nist-"), *(fewest_digits(fit, certified) for fit in fits))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
