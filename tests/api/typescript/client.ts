// A fit and a prediction, with openapi-typescript and openapi-fetch at their defaults.
import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

declare const process: { argv: string[] };

const client = createClient<paths>({ baseUrl: process.argv[2] });
const data = { x: [1, 2, 3, 4, null], y: [3, 5, 7, 9.5, 1] };

const { data: fit, error } = await client.POST("/fit", { body: { formula: "y ~ x", data } });
if (error) throw new Error(error.detail);
const slope: number | null = fit.coefficients[1].estimate;

const predicted = await client.POST("/predict", { body: { model: fit.model, data: [{ x: 10 }] } });
const text = await client.POST("/fit", {
  body: { formula: "y ~ x", data },
  headers: { Accept: "text/plain" },
  parseAs: "text",
});
// @ts-expect-error: the types know the estimators
const refused = await client.POST("/fit", { body: { formula: "y ~ x", data, covariance: "HC9" } });
// @ts-expect-error: and the fields of the answer
fit.summary.rsquared;

const mean = predicted.data?.predictions.fit[0];
console.log(JSON.stringify([slope, mean, text.data?.split("\n")[0], refused.error?.code]));
