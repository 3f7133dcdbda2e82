// The coefficient table, summary and warnings of a fit, under what it is a fit of.

import { button, byId, figure, fill, setText, strongIf, headAndBody } from "./dom.js";
import { goToError, showStatus, warning } from "./messages.js";
import { fitOutcome } from "./model.js";
import { chance, count, counted, formats, isDated, percent, responseFormat } from "./numbers.js";
import { state, update } from "./state.js";

const INTERCEPT = "(Intercept)";

export function showResult(screen) {
  const { contents, columns, fit, model, isStale, isWorking, posterior } = screen;
  byId("answers").hidden = !contents;
  byId("answers").ariaBusy = isWorking;
  byId("answers").classList.toggle("is-stale", isStale);
  byId("result").hidden = byId("questions").hidden = !model;
  byId("questions").inert = isStale;
  showWhyNoResult(screen);
  if (!model) return;
  const { answer, request } = fit;
  const { digits } = state;
  const sources = [answer, digits, posterior.answer, posterior.problem];
  byId("digits").value = digits;
  setText(byId("fitted-formula"), request.fields.formula);
  setText(byId("fitted-how"), `Fitted to ${state.source.name}, ${methodInWords(answer)}.`);
  fill(byId("fit-warnings"), sources, () => warningsOf(answer, posterior).map(warning));
  fill(byId("coefficients"), sources, () => coefficientTable(answer, model, posterior, digits));
  setText(byId("significance"), tableNote(answer, model, posterior, columns));
  fill(byId("summary"), sources, () => summaryFigures(answer.summary, formats(digits)).map(figure));
  fill(byId("groups"), sources, () => groupFigures(answer, formats(digits)).map(figure));
  showStatus("result", posterior.problem?.isRefusal || posterior.isPending ? {} : posterior);
}

/** Says why there is no result, or why it is not that of the model as it stands. */
function showWhyNoResult(screen) {
  const { model, isStale, isWorking, fitRequest } = screen;
  const hasFailed = Boolean(fitOutcome(screen).problem);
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

function warningsOf({ warnings }, posterior) {
  const isNews = ({ code }) => warnings.every((known) => known.code !== code);
  return [...warnings, ...(posterior.answer?.warnings.filter(isNews) ?? [])];
}

function methodInWords({ random, instruments, summary }) {
  const { cluster, rival_cluster: rival, covariance } = summary;
  if (random) return "as a mixed model (REML)";
  const method = instruments ? "by two-stage least squares, with" : "with";
  const clusters = rival ? `${cluster} or ${rival}, whichever is wider` : cluster;
  if (cluster) return `${method} standard errors clustered by ${clusters}`;
  const kind = covariance === "classical" ? covariance : `robust (${covariance})`;
  return `${method} ${kind} standard errors`;
}

function tableNote({ summary, random, instruments }, { response }, posterior, columns) {
  const isPlain = summary.covariance === "classical" && !instruments;
  const isExact = random ? !posterior.problem : isPlain;
  const probability = isExact ? "probability" : "approximate probability";
  const notes = [
    `Bold terms are significant at ${percent(1 - summary.level)}.`,
    `“Positive” is the ${probability} of a true value above zero, under a flat prior.`,
  ];
  if (isDated(response)) notes.push("Effects and errors are in days.");
  if (columns.some(({ name, kind }) => name === response.name && kind === "category")) {
    notes.push(`Each label of ${response.name} counts as its number code.`);
  }
  return notes.join(" ");
}

/** Under a flat prior, the posterior is the t distribution that the p-value comes from. */
function positiveByT({ estimate, p_value: p }) {
  if (p === null) return null;
  return estimate > 0 ? 1 - p / 2 : p / 2;
}

function coefficientTable({ coefficients, summary }, model, posterior, digits) {
  const { estimate, number, statistic, pValue } = formats(digits);
  const hasOwnDf = coefficients.some(({ df }) => df !== null && df !== summary.df_residual);
  const row = (entry, place) => {
    const write = entry.term === INTERCEPT ? responseFormat(model, digits) : estimate;
    const [value, interval] = write(entry.estimate, entry.conf_low, entry.conf_high);
    const positive = posterior.answer?.coefficients[place].prob_positive ?? positiveByT(entry);
    return [
      strongIf(entry.significant, entry.term),
      value,
      number(entry.std_error),
      interval,
      statistic(entry.statistic),
      ...(hasOwnDf ? [count(entry.df)] : []),
      pValue(entry.p_value),
      posterior.isPending ? "…" : chance(positive),
    ];
  };
  const titles = ["Term", "Estimate", "Std. error", `${percent(summary.level)} interval`, "t"];
  titles.push(...(hasOwnDf ? ["df"] : []), "p", "Positive");
  return headAndBody(titles, coefficients.map(row));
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
    ...(instruments?.anderson_rubin ? [andersonRubin(instruments.anderson_rubin, format)] : []),
  ];
}

function andersonRubin({ conf_low: low, conf_high: high }, { estimate }) {
  const [, interval] = estimate(null, low, high);
  return ["Anderson and Rubin’s interval", interval];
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
