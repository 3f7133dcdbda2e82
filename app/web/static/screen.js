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

const queries = {};

/** Each step reads what the steps before it have put here. */
export const screen = {};

export function derive() {
  for (const step of [table, formula, fit, plot, prediction, comparison]) {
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
  return { simulation, file, fileOptions, survey, contents, columns };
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
  return { draft, hasPicks, outline, roles: rolesOf(outline.answer ?? outline.earlier, picks) };
}

/** Tables most often end with the response. */
function firstDraft(columns) {
  if (state.source?.seed) return { text: SIMULATION.formula, picks: { add: [] }, cluster: "" };
  const ofKind = (wanted) => namesOf(columns.filter(({ kind }) => kind === wanted));
  const numbers = ofKind("numeric");
  const response = numbers.pop();
  const picks = response ? { response, add: [...numbers, ...ofKind("date")].slice(0, 1) } : {};
  return { text: "", picks, cluster: "" };
}

/** The part that each column plays. A pick shows at once, before the service has answered. */
function rolesOf(outline, picks) {
  const predictors = new Set([...(outline?.predictors ?? []), ...(picks.add ?? [])]);
  for (const name of picks.drop ?? []) predictors.delete(name);
  return {
    response: picks.response ? [picks.response] : (outline?.response ?? []),
    predictors,
    absorbed: picks.absorbed ?? outline?.absorbed ?? [],
    random: picks.random ?? outline?.random ?? [],
  };
}

function fit({ file, fileOptions, survey, columns, draft, outline, roles }) {
  const takesCovariance = !draft.cluster && !roles.random.length;
  const level = state.options.level !== "0.95" && state.options.level;
  const fields = filled({
    formula: outline.answer?.formula,
    level,
    covariance: takesCovariance && state.options.covariance,
    cluster: draft.cluster,
    spellings: keptSpellings(columns),
    ...fileOptions,
  });
  const fitRequest = survey.answer && outline.answer && { path: "fit", fields, file };
  const fit = ask("fit", state.askedFit);
  const isStale = !isSame(fitRequest, fit.request);
  const model = fit.answer?.model;
  const description = ask("description", model && { path: "describe", fields: { model } });
  const inputs = description.answer?.inputs ?? [];
  const isReady = Boolean(description.answer) && !isStale;
  return { takesCovariance, fitRequest, fit, isStale, description, inputs, isReady };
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

function plot({ fit, inputs, isReady }) {
  const isCategory = ({ kind }) => kind === "category";
  const axes = inputs
    .filter(({ role }) => role === "predictor")
    .sort((one, other) => isCategory(one) - isCategory(other));
  const { predictor, segments } = state.plot;
  const isMixed = Boolean(fit.answer?.random);
  const hasEffects = isMixed || Boolean(fit.answer?.absorbed);
  const plot = state.plot.plot === "effects" && !hasEffects ? "fit" : state.plot.plot;
  const axis = chosenOf(axes, predictor)?.name;
  const options = filled(plot === "fit" ? { predictor: axis, segments } : { plot });
  const fields = { ...fit.request?.fields, ...options, width: state.plotWidth };
  const picture = ask("picture", isReady && { ...fit.request, fields, accept: "image/svg+xml" });
  return { isMixed, hasEffects, plotName: plot, axes: namesOf(axes), axis, picture };
}

/** The answer is there only while the question is the one that was asked. */
const askAgain = (name, request, asked) => ask(name, isSame(request, asked) && asked);

const modelFields = ({ answer }) => ({ model: answer?.model, level: answer?.summary.level });

function prediction({ fit, inputs }) {
  const cells = inputs.map(({ name, kind, levels }) => {
    const text = state.newValues.get(name) ?? "";
    if (kind === "numeric") return [name, readNumber(text)];
    return [name, !levels || levels.includes(text) ? text : ""]; // not an earlier model's level
  });
  const newRow = new Map(cells.filter(([, value]) => value !== ""));
  const fields = { ...modelFields(fit), data: [Object.fromEntries(newRow)] };
  const predictionRequest = { path: "predict", fields };
  const prediction = askAgain("prediction", predictionRequest, state.askedPrediction);
  return { newRow, predictionRequest, prediction };
}

function comparison({ fit, inputs }) {
  const factors = inputs.filter(({ role, levels }) => role === "predictor" && levels);
  const factor = chosenOf(factors, state.comparison.of);
  const others = namesOf(factors.filter((other) => other !== factor));
  const takesPairs = factor?.levels.length <= MOST_LEVELS_IN_PAIRS;
  const by = others.filter((name) => name === state.comparison.by);
  const compare = takesPairs ? state.comparison.compare : "reference";
  const fields = filled({ ...modelFields(fit), of: [factor?.name], by, compare });
  const comparisonRequest = { path: "means", fields };
  const comparison = askAgain("comparison", comparisonRequest, state.askedComparison);
  return {
    factors: namesOf(factors),
    otherFactors: others,
    takesPairs,
    comparisonRequest,
    comparison,
  };
}
