// What the screen shows: the state, the requests that follow from it, and their answers.

import { readNumber } from "./numbers.js";
import { isSame, Query } from "./query.js";
import { state } from "./state.js";

const SIMULATION = {
  formula: "growth ~ sunlight + soil",
  data: {
    sunlight: { distribution: "uniform", low: 2, high: 12 },
    soil: { levels: ["clay", "loam", "sand"] },
  },
  n: 90,
  coefficients: [4, 1.5, 8, -3],
  sigma: 2.5,
};
const TYPING_PAUSE_MS = 300;
const MOST_LEVELS_IN_PAIRS = 30;
const SMALL_TABLE = { rows: 10_000, bytes: 1e6 }; // quick enough to send and fit at every change
const MOST_DECIMALS = 10; // that a table for a paper takes
const TABLE_TYPES = { Markdown: "text/markdown", LaTeX: "application/x-latex" };

const queries = {};

/** Each step reads what the steps before it have put here. */
export const screen = {};

export function derive() {
  const steps = [table, formula, fit, result, posterior, plot, prediction, comparison, takeaway];
  for (const step of steps) {
    Object.assign(screen, step(screen));
  }
}

const ask = (name, request) => (queries[name] ??= new Query()).ask(request);

const namesOf = (columns) => columns.map(({ name }) => name);

/** Without the fields that are unset. */
const filled = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value && value.length !== 0));

function table() {
  const { source, reading, categories } = state;
  const fields = { ...SIMULATION, seed: source?.seed };
  const simulation = ask(
    "simulation",
    source?.seed && { path: "simulate", fields, accept: "text/csv" },
  );
  const file = source?.file ?? simulation.answer;
  // A comma between digits is a decimal mark, and any other parts two values.
  const marks = reading.missing_values?.split(/;|,(?!\d)|(?<!\d),/).map((mark) => mark.trim());
  // An empty list goes as text, since it says that no number is a code and must not be left out.
  const listed = reading.missing_values?.trim() === "[]" ? "[]" : marks?.filter(Boolean);
  const fileOptions = filled({ ...reading, missing_values: listed });
  const survey = ask(
    "survey",
    file && { path: "columns", fields: filled({ ...fileOptions, categories }), file },
  );
  const contents = survey.answer ?? (survey.isPending ? survey.earlier : undefined);
  const alike = new Map(Object.entries(contents?.spellings ?? {}));
  const columns = (contents?.columns ?? []).map((column) =>
    alike.has(column.name)
      ? { ...column, kind: "category", spellings: alike.get(column.name) }
      : column,
  );
  const isSmall = contents?.n <= SMALL_TABLE.rows && file.size <= SMALL_TABLE.bytes;
  return { simulation, file, fileOptions, survey, contents, columns, isSmall };
}

function formula({ columns }) {
  const names = namesOf(columns);
  const known = new Set(names);
  const stillApplies = state.draft?.names.every((name) => known.has(name));
  const draft = { ...(stillApplies ? state.draft : firstDraft(columns)), names };
  const { text, picks, cluster } = draft;
  const hasPicks = Object.keys(picks).length > 0;
  // The dot in a formula does not stand for the clusters' column.
  const fields = { formula: text, columns: names.filter((name) => name !== cluster), ...picks };
  const request = { path: "formula", fields, delay: hasPicks ? 0 : TYPING_PAUSE_MS };
  const outline = ask("outline", names.length && (text.trim() || picks.response) && request);
  return { draft, hasPicks, outline, roles: rolesOf(outline, picks) };
}

/** Among more than two columns a guess might pass unseen into the model, so there is none. */
function firstDraft(columns) {
  if (state.source?.seed) return { text: SIMULATION.formula, picks: { add: [] }, cluster: "" };
  // The response most often comes last. A column that is in doubt may yet prove to be numbers.
  const response = columns.findLast(({ kind }) => ["numeric", "unreadable"].includes(kind));
  const add = namesOf(columns.filter((column) => column !== response));
  const picks = response && add.length === 1 ? { response: response.name, add } : {};
  return { text: "", picks, cluster: "" };
}

/** The part that each column plays. A pick shows at once, before the service has answered. */
function rolesOf({ answer, earlier, isPending }, picks) {
  const outline = answer ?? earlier;
  const predictors = new Set([...(outline?.predictors ?? []), ...(picks.add ?? [])]);
  for (const name of picks.drop ?? []) predictors.delete(name);
  const factors = new Set(outline?.factors);
  for (const [name, wrapper] of Object.entries(picks.wrap ?? {})) {
    if (wrapper !== "factor") factors.delete(name);
    else if (isPending) factors.add(name);
  }
  return {
    response: picks.response ? [picks.response] : (outline?.response ?? []),
    predictors,
    factors,
    absorbed: picks.absorbed ?? outline?.absorbed ?? [],
    random: picks.random ?? outline?.random ?? [],
  };
}

function fit({ file, fileOptions, survey, columns, isSmall, draft, outline, roles }) {
  const takesCovariance = !draft.cluster && !roles.random.length;
  const covariance = takesCovariance && state.options.covariance;
  const level = state.options.level !== "0.95" && state.options.level;
  const isCategory = ({ name, kind }) => kind === "category" || roles.factors.has(name);
  const categories = namesOf(columns.filter(isCategory)).filter((one) => roles.predictors.has(one));
  const references = [...state.references].filter(([name]) => categories.includes(name));
  const fields = filled({
    formula: outline.answer?.formula,
    level,
    covariance,
    lags: covariance === "HAC" && state.options.lags,
    cluster: draft.cluster,
    reference: references.length && Object.fromEntries(references),
    spellings: keptSpellings(columns),
    ...fileOptions,
  });
  const fitRequest = survey.answer && outline.answer && { path: "fit", fields, file };
  const attempt = ask("fit", isSmall ? fitRequest : state.askedFit);
  const model = attempt.answer?.model;
  const description = ask("description", model && { path: "describe", fields: { model } });
  const isWorking = [survey, outline, attempt, description].some(({ isPending }) => isPending);
  return { takesCovariance, categories, fitRequest, attempt, description, isWorking };
}

/** The last fit of this table stays on the screen until another has come. */
function result({ file, fileOptions, fitRequest, attempt, description, fit: last, model: known }) {
  const isSameTable =
    last?.request && last.request.file === file && last.request.fields.sheet === fileOptions.sheet;
  const kept = isSameTable ? [last, known] : [{}, undefined];
  const [fit, model] = description.answer ? [attempt, description.answer] : kept;
  return {
    fit,
    model,
    inputs: model?.inputs ?? [],
    isStale: Boolean(model) && !isSame(fitRequest, fit.request),
    isMixed: Boolean(fit.answer?.random),
    transform: model && transformOf(model.response),
  };
}

/** The function around the response's column, if it is one that the page offers to undo. */
function transformOf({ label, name }) {
  const [, transform, inner] = label.match(/^(log|log2|log10|log1p|sqrt)\(`?(.*?)`?\)$/) ?? [];
  return inner === name ? transform : undefined;
}

/** Some questions need the rows, and any is answered exactly from them. */
const ofRows = ({ request }, path, fields = {}) => ({
  ...request,
  path,
  fields: { ...request?.fields, ...filled(fields) },
});

function posterior({ fit, isMixed }) {
  const { summary, coefficients, absorbed, instruments } = fit.answer ?? {};
  const isClassical = summary?.covariance === "classical" && !absorbed && !instruments;
  const hasPosterior = isClassical && coefficients.every(({ std_error }) => std_error > 0);
  const request = isMixed
    ? ofRows(fit, "posterior")
    : { path: "posterior", fields: { model: fit.answer?.model } };
  return { posterior: ask("posterior", hasPosterior && request) };
}

/** To keep one of several labels that are spelt alike is to join them. */
function keptSpellings(columns) {
  const kept = (name) => (alike) => (state.spellings.get(name) === "join" ? alike[0] : alike);
  const entries = columns
    .filter(({ name, spellings }) => spellings && state.spellings.has(name))
    .map(({ name, spellings }) => [name, spellings.flatMap(kept(name))]);
  return entries.length && Object.fromEntries(entries);
}

/** The chosen input if the model has it, and otherwise the first. */
const chosenOf = (inputs, chosen) => inputs.find(({ name }) => name === chosen) ?? inputs[0];

function plot({ fit, model, inputs, isMixed }) {
  const isCategory = ({ kind }) => kind === "category";
  const axes = inputs
    .filter(({ role }) => role === "predictor")
    .sort((one, other) => isCategory(one) - isCategory(other));
  const { predictor, segments } = state.plot;
  const hasEffects = isMixed || Boolean(fit.answer?.absorbed);
  const plot = state.plot.plot === "effects" && !hasEffects ? "fit" : state.plot.plot;
  const axis = chosenOf(axes, predictor)?.name;
  const options = plot === "fit" ? { predictor: axis, segments } : { plot };
  const request = ofRows(fit, "fit", { ...options, width: state.plotWidth });
  const picture = ask("picture", model && { ...request, accept: "image/svg+xml" });
  return { hasEffects, plotName: plot, axes: namesOf(axes), axis, picture };
}

function prediction({ fit, model, inputs, transform }) {
  const cells = inputs.map(({ name, kind, levels }) => {
    const text = state.newValues.get(name) ?? "";
    if (kind === "numeric") return [name, readNumber(text)];
    return [name, !levels || levels.includes(text) ? text : ""]; // not an earlier model's level
  });
  const newRow = new Map(cells.filter(([, value]) => value !== ""));
  const fields = filled({
    model: fit.answer?.model,
    level: fit.answer?.summary.level,
    scale: transform && state.scale,
    data: [Object.fromEntries(newRow)],
  });
  // A new fit of the same inputs answers the same question again.
  const isAsked = model && isSame(cells, state.askedPrediction);
  const prediction = ask("prediction", isAsked && { path: "predict", fields });
  return { newRow, predictionQuestion: cells, prediction };
}

function comparison({ fit, inputs, transform, isSmall }) {
  const factors = inputs.filter(({ role, levels }) => role === "predictor" && levels);
  const factor = chosenOf(factors, state.comparison.of);
  const others = namesOf(factors.filter((other) => other !== factor));
  const takesPairs = factor?.levels.length <= MOST_LEVELS_IN_PAIRS;
  const compare = takesPairs ? state.comparison.compare : "reference";
  // Only a logarithm has differences on the original scale whose intervals agree with their p.
  const isLog = ["log", "log2", "log10"].includes(transform);
  const relative = isLog && state.scale === "original";
  const question = {
    of: [factor?.name],
    by: others.filter((name) => name === state.comparison.by),
    compare,
    adjust: compare === "pairs" ? "tukey" : "bonferroni", // Holm's p has no interval to match
    relative,
    scale: relative && "original",
  };
  const isAsked = isSmall ? state.askedComparison : isSame(question, state.askedComparison);
  return {
    factors: namesOf(factors),
    otherFactors: others,
    takesPairs,
    isLog,
    comparisonQuestion: question,
    comparison: ask("comparison", factor && isAsked && ofRows(fit, "means", question)),
  };
}

function takeaway({ fit: { answer } }) {
  const accept = TABLE_TYPES[state.takeaway];
  const fields = { models: [answer?.model], digits: Math.min(state.digits - 1, MOST_DECIMALS) };
  const request = { path: "tabulate", fields, accept, asText: true };
  return { tabulation: ask("tabulation", answer && accept && request) };
}
