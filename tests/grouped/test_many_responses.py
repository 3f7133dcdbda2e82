"""A cbind() of thousands of responses, as of genes, at the default limits."""

import numpy as np
import pandas as pd
import pytest

from tests.batch.local_files import fitted, refused
from tests.service import answer

RANDOM = np.random.default_rng(0)
GENES = [f"ENSG{number:011}" for number in range(2000)]
ROWS = pd.DataFrame(RANDOM.normal(size=(12, 2001)).round(4), columns=["x", *GENES])
FORMULA = f"cbind({', '.join(GENES)}) ~ x"
SLOPES, INTERCEPTS = np.polyfit(ROWS.x, ROWS[GENES], 1)


def slopes(result):
    return result["coefficients"]["estimate"][1::2]


def test_the_list_may_be_longer_than_a_formula_and_its_string_stays_small(api):
    assert len(FORMULA) > 20_000
    result = api.call("/fit-many", formula=FORMULA, data=ROWS.to_dict("list"))
    assert slopes(result) == pytest.approx(SLOPES)
    assert len(result["model"]) < 400_000
    predicted = api.call("/predict", model=result["model"], data={"x": [2]}, response=GENES[77])
    assert predicted["predictions"]["fit"] == pytest.approx([INTERCEPTS[77] + 2 * SLOPES[77]])
    assert api.call("/describe", model=result["model"])["responses"] == GENES


def test_it_comes_in_a_form_or_from_a_file_on_the_command_line(api, tmp_path):
    text = ROWS.to_csv(index=False)
    form = api.post("/fit-many", data={"formula": FORMULA}, files={"file": text.encode()})
    assert slopes(answer(form)) == pytest.approx(SLOPES)
    (tmp_path / "rows.csv").write_text(text)
    (tmp_path / "formula.txt").write_text(FORMULA + "\n")
    local = fitted(f"@{tmp_path / 'formula.txt'}", tmp_path / "rows.csv")
    assert slopes(local) == pytest.approx(SLOPES)
    assert "cannot be read" in refused(f"@{tmp_path / 'absent.txt'}", tmp_path / "rows.csv")


def test_a_model_comes_from_a_file_too(tmp_path):
    ROWS.iloc[:, :2].to_csv(tmp_path / "rows.csv")
    (tmp_path / "model").write_text(fitted(f"{GENES[0]} ~ x", tmp_path / "rows.csv")["model"])
    result = fitted("--like", f"@{tmp_path / 'model'}", tmp_path / "rows.csv")
    assert result["coefficients"][1]["estimate"] == pytest.approx(SLOPES[0])


@pytest.mark.parametrize(
    "formula", ["cbind(a, b) ~ x" + " + x" * 6000, "cbind(a" + ", a" * 700_000 + ") ~ x"], ids=len
)
def test_the_terms_and_the_list_are_still_limited(api, formula):
    assert "MAX_FORMULA_LENGTH" in api.refused("/fit-many", formula=formula, data={"x": [1]})
