"""statsmodels behind FastAPI, for the features that the plain peers lack."""

import io
import json

import numpy as np
import orjson
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from fastapi import FastAPI, Request, Response
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.stats import diagnostic, stattools

app = FastAPI()

READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "file": pd.read_feather,
    "sheet": pd.read_excel,
}


def reply(value):
    return Response(
        orjson.dumps(
            value, lambda part: np.ascontiguousarray(part, float), orjson.OPT_SERIALIZE_NUMPY
        )
    )


def fitted(body):
    if "X" in body:
        return sm.OLS(np.array(body["y"]), sm.add_constant(np.array(body["X"]))).fit()
    frame = pd.DataFrame(body["data"])
    formula = body["formula"].replace("^", "**")
    model = (
        smf.wls(formula, frame, frame[body["weights"]])
        if "weights" in body
        else smf.ols(formula, frame)
    )
    if "cluster" in body:
        return model.fit(
            cov_type="cluster", cov_kwds={"groups": pd.factorize(frame[body["cluster"]])[0]}
        )
    keywords = {"maxlags": body["lags"]} if "lags" in body else None
    return model.fit(cov_type=body.get("covariance", "nonrobust"), cov_kwds=keywords)


def rows(fit):
    """Without the studentized residual, for which statsmodels refits once per row."""
    influence = fit.get_influence()
    return [fit.fittedvalues, fit.resid, influence.hat_matrix_diag, influence.cooks_distance[0]]


def diagnostics(fit):
    """With the VIFs from one inverse, where statsmodels' own function refits once per column."""
    tests = diagnostic.het_breuschpagan(fit.resid, fit.model.exog), stattools.jarque_bera(fit.resid)
    inflation = np.linalg.inv(np.corrcoef(fit.model.exog[:, 1:].T)).diagonal().copy()
    return [*map(list, tests), stattools.durbin_watson(fit.resid), fit.condition_number, inflation]


EXTRAS = {
    "vcov": lambda fit: fit.cov_params(),
    "rows": rows,
    "anova": lambda fit: sm.stats.anova_lm(fit, typ=2),
    "diagnostics": diagnostics,
}


def picture(fit, kind):
    x, order = (
        fit.model.exog[:, 1],
        np.argsort(fit.model.exog[:, 1])[:: max(int(fit.nobs) // 200, 1)],
    )
    bands = fit.get_prediction(fit.model.exog[order], transform=False).summary_frame()
    figure = Figure(figsize=(8.9, 5.6), dpi=144, layout="constrained")
    axes = figure.subplots()
    axes.plot(x, fit.model.endog, ".", rasterized=len(x) > 1_000)
    axes.plot(x[order], bands["mean"])
    for band in ("mean_ci", "obs_ci"):
        axes.fill_between(x[order], bands[f"{band}_lower"], bands[f"{band}_upper"], alpha=0.2)
    figure.savefig(buffer := io.BytesIO(), format=kind)
    return Response(buffer.getvalue())


@app.get("/health")
async def health():
    return {}


@app.post("/fit")
async def fit(request: Request):
    content, form = await request.body(), request.headers["content-type"]
    if form == "application/json":
        body = json.loads(content)
    else:
        reader = READERS[form.replace("/", ".").split(".")[-1]]
        options = {"sep": ";", "decimal": ","} if b";" in content[:9] else {}
        body = {"data": reader(io.BytesIO(content), **options), **request.query_params}
    result = fitted(body)
    if request.headers["accept"].startswith("image/"):
        return picture(result, request.headers["accept"][6:9])
    table = [result.params, result.bse, result.tvalues, result.pvalues, result.conf_int()]
    return reply(
        [
            table,
            result.rsquared,
            result.fvalue,
            *(EXTRAS[name](result) for name in body.get("include", [])),
        ]
    )


@app.post("/test")
async def test(request: Request):
    """A stateless statsmodels service has to be sent the rows again."""
    body = await request.json()
    result, hypotheses = fitted(body), ", ".join(body["hypotheses"])
    return reply([result.t_test(hypotheses).summary_frame(), result.f_test(hypotheses).pvalue])


@app.post("/ttest")
async def ttest(request: Request):
    body = await request.json()
    result = stats.ttest_ind(body["x"], body["y"], equal_var=False)
    return reply([result.statistic, result.pvalue, *result.confidence_interval()])


@app.post("/compare")
async def compare(request: Request):
    body = await request.json()
    frame = pd.DataFrame(body["data"])
    return reply(
        sm.stats.anova_lm(*(smf.ols(formula, frame).fit() for formula in body["formulas"]))
    )


@app.post("/power")
async def power(request: Request):
    body = await request.json()
    design, random = sm.add_constant(np.array(body["X"])), np.random.default_rng(0)
    mean = design @ body["coefficients"]
    fits = (
        sm.OLS(random.normal(mean, body["sigma"]), design).fit() for _ in range(body["replicates"])
    )
    return reply(np.mean([fit.pvalues < 0.05 for fit in fits], axis=0))
