// The coefficient table, the summary and the warnings of a fit.

import { byId, element, rowHeading, showFigures, showWarnings } from "./dom.js";
import { count, digitsFor, interval, number, percent, pValue } from "./numbers.js";

export function showResult({ coefficients, summary, warnings }) {
  showWarnings(byId("fit-warnings"), warnings);
  byId("interval-title").textContent = `${percent(summary.level)} interval`;
  byId("coefficients").tBodies[0].replaceChildren(...coefficients.map(row));
  byId("significance").textContent = `Bold terms are significant at ${percent(1 - summary.level)}.`;
  showFigures(byId("summary"), [
    ["Rows", count(summary.n)],
    ["R²", number(summary.r_squared, 3)],
    ["Adjusted R²", number(summary.adj_r_squared, 3)],
    [`Residual sd, ${count(summary.df_residual)} df`, number(summary.sigma)],
    ...overallTest(summary),
    ["AIC", number(summary.aic)],
  ]);
}

function row({ term, estimate, std_error, conf_low, conf_high, statistic, p_value, significant }) {
  const figures = [
    number(estimate, digitsFor(conf_low, conf_high)),
    number(std_error),
    interval(conf_low, conf_high),
    number(statistic, 3),
    pValue(p_value),
  ];
  const heading = rowHeading(term);
  heading.classList.toggle("significant", significant === true);
  const cells = figures.map((figure) => element("td", { className: "number" }, figure));
  return element("tr", {}, heading, ...cells);
}

function overallTest({ f_statistic, f_df, f_p_value }) {
  if (f_statistic === null) return [];
  return [
    [`F, ${f_df.map(count).join(" and ")} df`, number(f_statistic)],
    ["p of F", pValue(f_p_value)],
  ];
}
