// The coefficient table, summary and warnings of a fit, under what it is a fit of.

import { button, byId, figure, fill, setText, strongIf, tableParts } from "./dom.js";
import { goToError, showStatus, warning } from "./messages.js";
import { progress } from "./model.js";
import { chance, count, counted, formats, isDated, percent, responseFormat } from "./numbers.js";
import { state, update } from "./state.js";

const INTERCEPT = "(Intercept)";

export function showResult(screen) {
  const { contents, fit, model, isStale, isWorking, posterior } = screen;
  byId("answers").hidden = !contents;
  byId("answers").ariaBusy = isWorking;
  byId("answers").classList.toggle("is-stale", isStale);
  byId("result").hidden = byId("questions").hidden = !model;
  byId("questions").inert = isStale;
  showStanding(screen);
  if (!model) return;
  const { answer, request } = fit;
  const { digits } = state;
  const causes = [answer, digits, posterior.answer, posterior.problem];
  byId("digits").value = digits;
  setText(byId("fitted-formula"), request.fields.formula);
  setText(byId("fitted-how"), `Fitted to ${state.source.name}, ${methodInWords(answer)}.`);
  fill(byId("fit-warnings"), causes, () => warningsOf(answer, posterior).map(warning));
  fill(byId("coefficients"), causes, () => coefficientTable(answer, model, posterior, digits));
  setText(byId("significance"), tableNote(answer, model, posterior));
  fill(byId("summary"), causes, () => summaryFigures(answer.summary, formats(digits)).map(figure));
  fill(byId("groups"), causes, () => groupFigures(answer, formats(digits)).map(figure));
  showStatus("result", posterior.problem?.isRefusal || posterior.isPending ? {} : posterior);
}

/** Says why there is no result, or why it is not that of the model as it stands. */
function showStanding(screen) {
  const { model, isStale, isWorking, fitRequest } = screen;
  const hasFailed = Boolean(progress(screen).problem);
  const isWaiting = !isWorking && (model ? isStale : Boolean(fitRequest));
  byId("welcome").hidden = Boolean(model) || hasFailed || isWaiting;
  fill(byId("stale"), [hasFailed, isWaiting, model], () => {
    const old = model ? "Out of date. " : "";
    const why = button("See why", () => goToError("fit"), "link");
    const fitNow = button("Fit the model", () => byId("fit-form").requestSubmit(), "link");
    if (hasFailed) return [`${old}The model could not be fitted. `, why];
    return isWaiting ? [old, fitNow, " to see the result."] : [];
  });
}

function warningsOf({ warnings }, { answer: belief }) {
  const isNews = ({ code }) => warnings.every((known) => known.code !== code);
  return [...warnings, ...(belief?.warnings.filter(isNews) ?? [])];
}

function methodInWords({ random, instruments, summary: { cluster, covariance } }) {
  if (random) return "as a mixed model (REML)";
  const method = instruments ? "by two-stage least squares, with" : "with";
  if (cluster) return `${method} standard errors clustered by ${cluster}`;
  const kind = covariance === "classical" ? covariance : `robust (${covariance})`;
  return `${method} ${kind} standard errors`;
}

function tableNote({ summary }, { response }, posterior) {
  const notes = [`Bold terms are significant at ${percent(1 - summary.level)}.`];
  if (isDated(response)) notes.push("Effects and errors are in days.");
  if (posterior.request && !posterior.problem) {
    notes.push("“Positive” is the probability of a true value above zero, under a flat prior.");
  }
  return notes.join(" ");
}

function coefficientTable({ coefficients, summary }, model, posterior, digits) {
  const { estimate, number, statistic, pValue } = formats(digits);
  const hasOwnDf = coefficients.some(({ df }) => df !== null && df !== summary.df_residual);
  const hasChances = posterior.request && !posterior.problem;
  const row = (entry, place) => {
    const write = entry.term === INTERCEPT ? responseFormat(model, digits) : estimate;
    const [value, interval] = write(entry.estimate, entry.conf_low, entry.conf_high);
    const belief = posterior.answer?.coefficients[place];
    return [
      strongIf(entry.significant, entry.term),
      value,
      number(entry.std_error),
      interval,
      statistic(entry.statistic),
      ...(hasOwnDf ? [count(entry.df)] : []),
      pValue(entry.p_value),
      ...(hasChances ? [belief ? chance(belief.prob_positive) : "…"] : []),
    ];
  };
  const titles = ["Term", "Estimate", "Std. error", `${percent(summary.level)} interval`, "t"];
  titles.push(...(hasOwnDf ? ["df"] : []), "p", ...(hasChances ? ["Positive"] : []));
  return tableParts(titles, coefficients.map(row));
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

function groupFigures({ absorbed = [], random = [], instruments }, format) {
  const strength = ({ term, f_statistic: f }) => [`First-stage F of ${term}`, format.number(f)];
  return [
    ...absorbed.map(({ group, n_levels }) => [`Absorbed, by ${group}`, counted(n_levels, "group")]),
    ...random.flatMap((term) => randomFigures(term, format)),
    ...(instruments?.first_stage ?? []).map(strength),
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

byId("digits").addEventListener("change", ({ target }) => update({ digits: Number(target.value) }));
