"""The answers of lme4 with lmerTest, emmeans, clubSandwich and fixest, which answers.R gets."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

FOLDER = Path(__file__).parent
DATA = pd.read_csv(FOLDER / "data.csv").to_dict("list")

# A mixed fit is found by a search, and lmerTest takes its df from numerical derivatives.
MIXED_TOLERANCE = 1e-4
TOLERANCE = 1e-8


def cases_of(package):
    cases = json.loads((FOLDER / f"{package}.json").read_text())["cases"]
    return [pytest.param(case, id=f"{package}: {name}") for name, case in cases.items()]


@pytest.mark.parametrize(
    "case",
    [*cases_of("lme4"), *cases_of("emmeans"), *cases_of("clubSandwich"), *cases_of("fixest")],
)
def test_the_answer_is_that_of_the_r_package(api, case):
    answer = api.fit(data=DATA, **case["fit"])
    tolerance = MIXED_TOLERANCE if answer.get("random") else TOLERANCE
    if "means" in case:
        answer = api.call("/means", model=answer["model"], **case["means"])
    for section, fields in case["expected"].items():
        for field, expected in fields.items():
            if section == "summary":
                actual = answer[section][field]
            else:
                actual = [entry[field] for entry in answer[section]]
            assert_allclose(actual, expected, tolerance, 1e-11, err_msg=f"{section}.{field}")
