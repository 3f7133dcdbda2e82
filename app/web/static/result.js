// The coefficient table, summary, warnings and plots of a fit, under what it is a fit of.

import { byId, figure, fill, hasChanged, setOptions, setText, strongIf, tableParts } from "./dom.js";
import { showStatus, warning } from "./messages.js";
import { count, counted, formats, isDated, percent, responseFormat } from "./numbers.js";
import { state, update } from "./state.js";

const INTERCEPT = "(Intercept)";

const plotForm = byId("plot-form");
const { plot, predictor, segments } = plotForm.elements;
const image = byId("plot");

export function showResult({ contents, fit, isStale, description, isReady }) {
  const { answer, request } = fit;
  byId("result").hidden = !answer || !contents;
  byId("result").classList.toggle("is-stale", isStale);
  byId("questions").hidden = !isReady;
  setText(byId("stale"), answer && isStale && "Out of date. Press Fit to apply your changes.");
  showStatus("result", description);
  if (!answer) return;
  const { digits } = state;
  const model = description.answer;
  const causes = [answer, model, digits];
  byId("digits").value = digits;
  setText(byId("fitted-formula"), request.fields.formula);
  setText(byId("fitted-how"), `Fitted to ${state.source.name}, ${methodInWords(request, answer)}.`);
  fill(byId("fit-warnings"), [answer], () => answer.warnings.map(warning));
  fill(byId("coefficients"), causes, () => coefficientTable(answer, model, digits));
  const unit = model && isDated(model.response) ? " Effects and errors are in days." : "";
  const size = percent(1 - answer.summary.level);
  setText(byId("significance"), `Bold terms are significant at ${size}.${unit}`);
  fill(byId("summary"), causes, () => summaryFigures(answer.summary, formats(digits)).map(figure));
  fill(byId("groups"), causes, () => groupFigures(answer, formats(digits)).map(figure));
}

function methodInWords({ fields: { cluster, covariance } }, { random }) {
  if (random) return "as a mixed model (REML)";
  if (cluster) return `with standard errors clustered by ${cluster}`;
  return `with ${covariance ? `robust (${covariance})` : "classical"} standard errors`;
}

function coefficientTable({ coefficients, summary }, model, digits) {
  const { estimate, number, statistic, pValue } = formats(digits);
  const hasOwnDf = coefficients.some(({ df }) => df !== null && df !== summary.df_residual);
  const row = (entry) => {
    const write = model && entry.term === INTERCEPT ? responseFormat(model, digits) : estimate;
    const [value, interval] = write(entry.estimate, entry.conf_low, entry.conf_high);
    const test = [statistic(entry.statistic), ...(hasOwnDf ? [count(entry.df)] : [])];
    const name = strongIf(entry.significant, entry.term);
    return [name, value, number(entry.std_error), interval, ...test, pValue(entry.p_value)];
  };
  const titles = ["Term", "Estimate", "Std. error", `${percent(summary.level)} interval`, "t"];
  return tableParts([...titles, ...(hasOwnDf ? ["df"] : []), "p"], coefficients.map(row));
}

function summaryFigures(summary, { number, share, pValue }) {
  const isMixed = typeof summary.conditional_r_squared === "number";
  const df = isMixed ? "" : `, ${count(summary.df_residual)} df`;
  const about = summary.baseline === "mean" ? "" : " about zero"; // far larger than the usual one
  return [
    ["Rows", summary.n, count],
    [isMixed ? "R² of the predictors" : `R²${about}`, summary.r_squared, share],
    ["R² with the groups", summary.conditional_r_squared, share],
    ["R² within groups", summary.within_r_squared, share],
    [`Adjusted R²${about}`, summary.adj_r_squared, share],
    [`Residual sd${df}`, summary.sigma, number],
    [`F, ${summary.f_df?.map(count).join(" and ")} df`, summary.f_statistic, number],
    ["p of F", summary.f_p_value, pValue],
    ["AIC", summary.aic, number],
  ].flatMap(([name, value, write]) => (typeof value === "number" ? [[name, write(value)]] : []));
}

function groupFigures({ absorbed = [], random = [] }, format) {
  return [
    ...absorbed.map(({ group, n_levels }) => [`Absorbed, by ${group}`, counted(n_levels, "group")]),
    ...random.flatMap((term) => randomFigures(term, format)),
  ];
}

function randomFigures({ group, n_levels, terms, sd, correlation }, { number, statistic }) {
  const names = terms.map((term) => (term === INTERCEPT ? "the intercept" : term));
  const figures = [[`Random, by ${group}`, counted(n_levels, "group")]];
  for (const [at, name] of names.entries()) {
    figures.push([`Sd of ${name} between groups`, number(sd[at])]);
    for (const [other, value] of correlation[at].slice(0, at).entries()) {
      if (value) figures.push([`Correlation of ${names[other]} and ${name}`, statistic(value)]);
    }
  }
  return figures;
}

export function showPlots({ hasEffects, plotName, axes, axis, picture }) {
  plot.value = plotName;
  byId("effects-tab").hidden = !hasEffects;
  segments.checked = state.plot.segments;
  byId("line-options").hidden = plot.value !== "fit";
  predictor.parentElement.hidden = axes.length < 2;
  setOptions(predictor, axes, axis);
  showStatus("plot", picture);
  byId("figure").hidden = Boolean(picture.problem);
  image.hidden = !picture.answer;
  if (!hasChanged(image, [picture.answer]) || !picture.answer) return;
  const title = plotForm.querySelector("[name=plot]:checked").parentElement.textContent;
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(picture.answer);
  image.alt = `${title} plot of ${picture.request.fields.formula}`;
}

plotForm.addEventListener("change", () => {
  update({ plot: { plot: plot.value, predictor: predictor.value, segments: segments.checked } });
});

byId("digits").addEventListener("change", ({ target }) => update({ digits: Number(target.value) }));
