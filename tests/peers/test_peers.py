"""The answers of the R packages in `PACKAGES`, which answers.R gets."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parent
DATA = pd.read_csv(FOLDER / "data.csv").to_dict("list")
PACKAGES = ("lme4", "emmeans", "clubSandwich", "estimatr", "AER", "fixest")

# A mixed fit is found by a search, and lmerTest takes its df from numerical derivatives.
MIXED_TOLERANCE = 1e-4
TOLERANCE = 1e-8


def cases_of(package):
    cases = json.loads((FOLDER / f"{package}.json").read_text())["cases"]
    return [pytest.param(case, id=f"{package}: {name}") for name, case in cases.items()]


@pytest.mark.parametrize("case", [case for package in PACKAGES for case in cases_of(package)])
def test_the_answer_is_that_of_the_r_package(api, case):
    answer = api.fit(data=DATA, **case["fit"])
    tolerance = MIXED_TOLERANCE if answer.get("random") else TOLERANCE
    if "means" in case:
        answer = api.call("/means", model=answer["model"], **case["means"])
    for section, fields in case["expected"].items():
        part = reduce(getitem, section.split("."), answer)
        for field, expected in fields.items():
            actual = part[field] if isinstance(part, dict) else [entry[field] for entry in part]
            assert_allclose(actual, expected, tolerance, 1e-11, err_msg=f"{section}.{field}")
