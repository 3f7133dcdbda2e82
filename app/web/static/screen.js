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
const MOST_DECIMALS = 10; // the most that /tabulate takes
const TABLE_TYPES = { Markdown: "text/markdown", LaTeX: "application/x-latex" };

const queries = {};

/**
 * Each step of `derive` reads what the steps before it have put here. A field that comes from `ask`
 * is the outcome of a request, as `Query` gives it.
 */
export const screen = {};

export function derive() {
  const steps = [table, formula, fit, result, posterior, plot, prediction, comparison, takeaway];
  for (const step of steps) {
    Object.assign(screen, step(screen));
  }
}

const ask = (name, request) => (queries[name] ??= new Query()).ask(request);

const namesOf = (columns) => columns.map(({ name }) => name);

const withoutUnset = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value && value.length !== 0));

/** `contents` is the answer of /columns, which stays while the file is being read another way. */
function table() {
  const { source, reading, previewedAsCategories: categories } = state;
  const fields = { ...SIMULATION, seed: source?.seed };
  const simulation = ask(
    "simulation",
    source?.seed && { path: "simulate", fields, accept: "text/csv" },
  );
  const file = source?.file ?? simulation.answer;
  const fileOptions = withoutUnset({ ...reading, missing_values: codesIn(reading.missing_values) });
  const preview = ask(
    "preview",
    file && { path: "columns", fields: withoutUnset({ ...fileOptions, categories }), file },
  );
  const contents = preview.answer ?? (preview.isPending ? preview.earlier : undefined);
  const alike = new Map(Object.entries(contents?.spellings ?? {}));
  const columns = (contents?.columns ?? []).map((column) =>
    alike.has(column.name)
      ? { ...column, kind: "category", spellings: alike.get(column.name) }
      : column,
  );
  const isSmall = contents?.n <= SMALL_TABLE.rows && file.size <= SMALL_TABLE.bytes;
  return { simulation, file, fileOptions, preview, contents, columns, isSmall };
}

function codesIn(text = "") {
  // "[]" says that no number is a code. As an empty list it would be left out as unset.
  if (text.trim() === "[]") return "[]";
  // A comma between digits is a decimal mark, and any other parts two values.
  const codes = text.split(/;|,(?!\d)|(?<!\d),/);
  return codes.map((code) => code.trim()).filter(Boolean);
}

/** `parsed` is the outcome of /formula, which works the picks into the typed text. */
function formula({ columns }) {
  const names = namesOf(columns);
  const known = new Set(names);
  const stillApplies = state.draft?.names.every((name) => known.has(name));
  const draft = { ...(stillApplies ? state.draft : firstDraft(columns)), names };
  const { text, picks, cluster } = draft;
  const hasPicks = Object.keys(picks).length > 0;
  // The dot in a formula does not stand for the clusters' column.
  const fields = { formula: text, columns: names.filter((name) => name !== cluster), ...picks };
  const request = { path: "formula", fields, delayMs: hasPicks ? 0 : TYPING_PAUSE_MS };
  const parsed = ask("parsed", names.length && (text.trim() || picks.response) && request);
  return { draft, hasPicks, parsed, roles: rolesOf(parsed, picks) };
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
  const parsed = answer ?? earlier;
  const predictors = new Set([...(parsed?.predictors ?? []), ...(picks.add ?? [])]);
  for (const name of picks.drop ?? []) predictors.delete(name);
  const factors = new Set(parsed?.factors);
  for (const [name, wrapper] of Object.entries(picks.wrap ?? {})) {
    if (wrapper !== "factor") factors.delete(name);
    else if (isPending) factors.add(name);
  }
  return {
    response: picks.response ? [picks.response] : (parsed?.response ?? []),
    predictors,
    factors,
    absorbed: picks.absorbed ?? parsed?.absorbed ?? [],
    random: picks.random ?? parsed?.random ?? [],
  };
}

/** `fitRequest` is for the model as it stands. A large table's `latestFit` may lag behind it. */
function fit({ file, fileOptions, preview, columns, isSmall, draft, parsed, roles }) {
  // A mixed model takes neither option, so the page hides their controls.
  const cluster = !roles.random.length && draft.cluster;
  const takesCovariance = !cluster && !roles.random.length;
  const covariance = takesCovariance && state.options.covariance;
  const level = state.options.level !== "0.95" && state.options.level;
  const isCategory = ({ name, kind }) => kind === "category" || roles.factors.has(name);
  const categories = namesOf(columns.filter(isCategory)).filter((one) => roles.predictors.has(one));
  const references = [...state.references].filter(([name]) => categories.includes(name));
  const fields = withoutUnset({
    formula: parsed.answer?.formula,
    level,
    covariance,
    lags: covariance === "HAC" && state.options.lags,
    cluster,
    reference: references.length && Object.fromEntries(references),
    spellings: spellingsOption(columns),
    ...fileOptions,
  });
  const fitRequest = preview.answer && parsed.answer && { path: "fit", fields, file };
  const latestFit = ask("fit", isSmall ? fitRequest : state.askedFit);
  const model = latestFit.answer?.model;
  const description = ask("description", model && { path: "describe", fields: { model } });
  const isWorking = [preview, parsed, latestFit, description].some(({ isPending }) => isPending);
  return { takesCovariance, categories, fitRequest, latestFit, description, isWorking };
}

/** The `fit` on show, and its `model` from /describe. They stay until the table's next has come. */
function result({ file, fileOptions, fitRequest, latestFit, description }) {
  const last = screen.fit;
  const isSameTable =
    last?.request && last.request.file === file && last.request.fields.sheet === fileOptions.sheet;
  const kept = isSameTable ? [last, screen.model] : [{}, undefined];
  const [fit, model] = description.answer ? [latestFit, description.answer] : kept;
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

/** A fit's request, with its file, for another question. Some need more than the model string. */
const withFitRows = ({ request }, path, fields = {}) => ({
  ...request,
  path,
  fields: { ...request?.fields, ...withoutUnset(fields) },
});

/** Only a mixed model needs one, to allow for the doubt about its variances. */
function posterior({ fit, isMixed }) {
  return { posterior: ask("posterior", isMixed && withFitRows(fit, "posterior")) };
}

/** The service joins labels that are spelt alike if one is listed, and parts them if all are. */
function spellingsOption(columns) {
  const kept = (name) => (alike) => (state.spellings.get(name) === "join" ? alike[0] : alike);
  const entries = columns
    .filter(({ name, spellings }) => spellings && state.spellings.has(name))
    .map(({ name, spellings }) => [name, spellings.flatMap(kept(name))]);
  return entries.length && Object.fromEntries(entries);
}

const chosenOrFirst = (inputs, chosen) => inputs.find(({ name }) => name === chosen) ?? inputs[0];

function plot({ fit, model, inputs, isMixed }) {
  const isCategory = ({ kind }) => kind === "category";
  const axes = inputs
    .filter(({ role }) => role === "predictor")
    .sort((one, other) => isCategory(one) - isCategory(other));
  const { predictor, segments } = state.plot;
  const hasGroupEffects = isMixed || Boolean(fit.answer?.absorbed);
  const plot = state.plot.plot === "effects" && !hasGroupEffects ? "fit" : state.plot.plot;
  const axis = chosenOrFirst(axes, predictor)?.name;
  const options = plot === "fit" ? { predictor: axis, segments } : { plot };
  const request = withFitRows(fit, "fit", { ...options, width: state.plotWidth });
  const picture = ask("picture", model && { ...request, accept: "image/svg+xml" });
  return { hasGroupEffects, plotName: plot, axes: namesOf(axes), axis, picture };
}

function prediction({ fit, model, inputs, transform }) {
  const cells = inputs.map(({ name, kind, levels }) => {
    const text = state.newValues.get(name) ?? "";
    if (kind === "numeric") return [name, readNumber(text)];
    return [name, !levels || levels.includes(text) ? text : ""]; // not an earlier model's level
  });
  const newRow = new Map(cells.filter(([, value]) => value !== ""));
  const fields = withoutUnset({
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
  const factor = chosenOrFirst(factors, state.comparison.of);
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
    comparison: ask("comparison", factor && isAsked && withFitRows(fit, "means", question)),
  };
}

function takeaway({ fit: { answer } }) {
  const accept = TABLE_TYPES[state.takeaway];
  const fields = { models: [answer?.model], digits: Math.min(state.digits - 1, MOST_DECIMALS) };
  const request = { path: "tabulate", fields, accept, wantsText: true };
  return { tabulation: ask("tabulation", answer && accept && request) };
}
