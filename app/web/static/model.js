// The formula, the grouping and the options, up to the Fit button.

import { pick, showColumns, spellingControl, wrap } from "./columns.js";
import { button, byId, element, fill, onSubmit, setOptions, setText, setValue } from "./dom.js";
import { blameReading, goToError, showStatus } from "./messages.js";
import { isSame } from "./query.js";
import { screen } from "./screen.js";
import { state, until, update } from "./state.js";

const form = byId("fit-form");
const { formula, level, covariance, lags, group, treatment, clustered } = form.elements;
const references = byId("references");

export function showModel(screen) {
  const { contents, draft, hasPicks, outline } = screen;
  byId("model").hidden = !contents;
  if (contents) {
    showColumns(screen);
    showGrouping(screen);
    showReferences(screen);
  }
  if (!hasPicks || !outline.request) setValue(formula, draft.text);
  else if (outline.answer) setValue(formula, outline.answer.formula);
  formula.required = !outline.request; // the box is empty while the first picks are on their way
  level.value = state.options.level;
  covariance.value = state.options.covariance;
  covariance.parentElement.hidden = !screen.takesCovariance;
  lags.parentElement.hidden = lags.disabled = !screen.takesCovariance || covariance.value !== "HAC";
  if (lags !== document.activeElement) setValue(lags, state.options.lags);
  const outcome = progress(screen);
  showStatus("fit", outcome, blame(outcome.problem), () => remedies(outcome.problem));
  learnSpellings(outcome.problem?.columnFor("levels"));
}

/** How the model as it now stands is getting on. */
export function progress({ hasPicks, outline, fitRequest, attempt, description }) {
  const fit = isSame(fitRequest, attempt.request) ? attempt : {};
  const outcome = outline.problem ? outline : fit.answer ? description : fit;
  // A formula is wrong for as long as it is half typed, which is no news until it is used.
  const isHalfTyped = !hasPicks && blame(outcome.problem) === formula;
  return isHalfTyped ? {} : outcome;
}

/** A column of numbers shows its spellings only once it is read as categories. */
function learnSpellings(column) {
  if (!column || spellingControl(column) || state.categories.includes(column)) return;
  update({ categories: [...state.categories, column] });
}

function blame(problem) {
  if (problem?.columnFor("levels")) return spellingControl(problem.columnFor("levels"));
  return blameReading(problem) ?? (problem?.status === 422 ? formula : null);
}

/** A far number may be real. Digits may be a code or an amount, and the formula says which. */
function remedies(problem) {
  if (problem.code === "missing_code" && !state.reading.missing_values) {
    const keep = () => update({ reading: { ...state.reading, missing_values: "[]" } });
    return [button("Keep every number", keep)];
  }
  const column = problem.columnFor("formula");
  if (!column) return [];
  const wrapIn = (name) => () => {
    wrap(column, name);
    fitModel();
  };
  return [button("Use as categories", wrapIn("factor")), button("Use as numbers", wrapIn("I"))];
}

/** The levels are those of the last fit. They keep their places when another comes first. */
function showReferences({ categories, inputs }) {
  const factors = inputs.filter(({ name, levels }) => levels && categories.includes(name));
  const inOrder = (levels) => levels.toSorted(new Intl.Collator("en", { numeric: true }).compare);
  const choices = factors.map(({ name, levels }) => [name, inOrder(levels)]);
  fill(references, [JSON.stringify(choices)], () => choices.map(referenceField));
  for (const [place, choice] of references.querySelectorAll("select").entries()) {
    const { name, levels } = factors[place];
    choice.value = state.references.get(name) ?? levels[0];
  }
}

function referenceField([name, levels]) {
  const choice = element("select");
  setOptions(choice, levels);
  choice.onchange = () => update({ references: new Map(state.references).set(name, choice.value) });
  return element("label", {}, `Reference level of ${name}`, choice);
}

function grouping({ roles: { absorbed, random }, draft: { cluster } }) {
  const names = [...new Set([...random, ...absorbed])];
  if (names.length) return { names, how: random.length ? "random" : "absorbed" };
  return { names: cluster ? [cluster] : [], how: "clustered" };
}

function showGrouping(screen) {
  const { names, how } = grouping(screen);
  const { cluster, names: columns } = screen.draft;
  const shown = names.join(", "); // a typed formula may have several
  const choices = columns.filter((name) => !screen.roles.response.includes(name));
  setOptions(
    group,
    shown && !choices.includes(shown) ? [...choices, shown] : choices,
    shown,
    "None",
  );
  byId("treatments").hidden = !names.length;
  treatment.value = how;
  clustered.parentElement.hidden = how === "clustered" || (how === "random" && !cluster);
  clustered.checked = Boolean(cluster);
  setText(byId("cluster-name"), cluster || names[0]);
}

function regroup(names, how, isClustered) {
  const picks = {
    absorbed: how === "absorbed" ? names : [],
    random: how === "random" ? names : [],
  };
  pick(picks, { cluster: (isClustered && names[0]) || "" });
}

async function fitModel() {
  if (!screen.hasPicks) pick({ add: [] }); // from now on, a fault in the formula is shown
  screen.outline.retry?.();
  await until(() => !screen.survey.isPending && !screen.outline.isPending);
  if (screen.fitRequest) update({ askedFit: screen.fitRequest });
  screen.attempt.retry?.();
  screen.description.retry?.();
  await until(() => !screen.isWorking);
  if (!screen.model || screen.isStale) return goToError("fit");
  // Beside the model, the result is in view already, and the user may want to go on typing.
  const isBelow = byId("answers").offsetLeft === byId("inputs").offsetLeft;
  if (isBelow) byId("result-title").focus({ preventScroll: true });
  byId("result").scrollIntoView({ block: isBelow ? "start" : "nearest" });
}

onSubmit(form, fitModel);

// The box wraps a long formula, but is still one line of text.
formula.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

formula.addEventListener("input", () => {
  update({ draft: { ...screen.draft, text: formula.value, picks: {} } });
});

form.addEventListener("change", ({ target }) => {
  const { names, how } = grouping(screen);
  const { name, value, checked } = target;
  if (target === group)
    regroup(value ? [value] : [], how, how === "clustered" || clustered.checked);
  else if (name === "treatment") regroup(names, value, value === "clustered");
  else if (target === clustered) pick({}, { cluster: checked ? names[0] : "" });
  else if (name in state.options) update({ options: { ...state.options, [name]: value } });
});
