"""/means, /test and /posterior take rows or a file in place of a model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from leastwise import Client

RANDOM = np.random.default_rng(5)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=40), "arm": ["a", "b"] * 20, "g": list("pqrst") * 8})
FRAME["y"] = FRAME.x + (FRAME.arm == "b") + RANDOM.normal(size=40)
ROWS = {"formula": "y ~ x + arm", "data": FRAME.to_dict("list")}
QUESTIONS = {
    "/means": {"of": ["arm"]},
    "/test": {"hypotheses": ["arm[b] = 0"]},
    "/posterior": {"questions": ["arm[b] > 0"]},
}


@pytest.mark.parametrize("as_file", [False, True])
def test_each_question_is_one_call(as_file):
    rows = {"formula": "y ~ x + arm", "data": FRAME.to_csv().encode() if as_file else FRAME}
    peer = smf.ols("y ~ x + arm", FRAME).fit()
    t = peer.tvalues["arm[T.b]"]
    client = Client()
    assert client.means(of="arm", **rows).comparisons[0].statistic == pytest.approx(t)
    assert client.test(hypotheses="arm[b] = 0", **rows).tests[0].statistic == pytest.approx(t)
    posterior = client.posterior(questions="arm[b] > 0", method="exact", **rows)
    assert posterior.probabilities[0].probability == pytest.approx(stats.t.cdf(t, peer.df_resid))


@pytest.mark.parametrize("path", QUESTIONS)
def test_a_question_takes_a_model_or_rows_but_not_both(api, path):
    model = api.post("/fit", json=ROWS).json()["model"]
    for fields in (ROWS | {"model": model}, {"model": model, "cluster": "g"}, {}):
        response = api.post(path, json=QUESTIONS[path] | fields)
        assert response.status_code == 422
        assert "`model`" in response.json()["detail"]


@pytest.mark.parametrize("path", QUESTIONS)
def test_an_answer_from_rows_has_the_warnings_of_their_fit(api, path):
    rows = ROWS | {"data": ROWS["data"] | {"x": [None, *FRAME.x[1:]]}}
    warnings = api.post("/fit", json=rows).json()["warnings"]
    assert warnings
    assert api.post(path, json=rows | QUESTIONS[path]).json()["warnings"] == warnings
