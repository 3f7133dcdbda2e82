// The formula, the grouping and the options, up to the Fit button.

import { pick, showColumns, spellingControl, wrap } from "./columns.js";
import { button, byId, element, fill, onSubmit, setOptions, setText, setValue } from "./dom.js";
import { goToError, readingAtFault, showStatus } from "./messages.js";
import { isSame } from "./query.js";
import { screen } from "./screen.js";
import { state, until, update } from "./state.js";

const form = byId("fit-form");
const { formula, level, covariance, lags, group, clustered } = form.elements;
const references = byId("references");

export function showModel(screen) {
  const { contents, draft, hasPicks, parsed } = screen;
  byId("model").hidden = !contents;
  if (contents) {
    showColumns(screen);
    showGrouping(screen);
    showReferences(screen);
  }
  if (!hasPicks || !parsed.request) setValue(formula, draft.text);
  else if (parsed.answer) setValue(formula, parsed.answer.formula);
  formula.required = !parsed.request; // the box is empty while the first picks are on their way
  level.value = state.options.level;
  covariance.value = state.options.covariance;
  covariance.parentElement.hidden = !screen.takesCovariance;
  lags.parentElement.hidden = lags.disabled = !screen.takesCovariance || covariance.value !== "HAC";
  if (lags !== document.activeElement) setValue(lags, state.options.lags);
  const outcome = fitOutcome(screen);
  showStatus("fit", outcome, controlAtFault(outcome.problem), () => remedies(outcome.problem));
  previewAsCategories(outcome.problem?.columnFor("levels"));
}

/** The outcome of the furthest request for the model as it stands: /formula, /fit or /describe. */
export function fitOutcome({ hasPicks, parsed, fitRequest, latestFit, description }) {
  const fit = isSame(fitRequest, latestFit.request) ? latestFit : {};
  const outcome = parsed.problem ? parsed : fit.answer ? description : fit;
  // A formula is wrong for as long as it is half typed, which is no news until it is used.
  const isHalfTyped = !hasPicks && controlAtFault(outcome.problem) === formula;
  return isHalfTyped ? {} : outcome;
}

/** A column of numbers shows its spellings only once it is read as categories. */
function previewAsCategories(column) {
  const known = state.previewedAsCategories;
  if (!column || spellingControl(column) || known.includes(column)) return;
  update({ previewedAsCategories: [...known, column] });
}

function controlAtFault(problem) {
  if (problem?.columnFor("levels")) return spellingControl(problem.columnFor("levels"));
  return readingAtFault(problem) ?? (problem?.status === 422 ? formula : null);
}

/** Buttons for the doubts that have no control: a far number, and digits that may be codes. */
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

/** The grouping columns, and whether they are clustered, absorbed or random. */
function grouping({ roles: { absorbed, random }, draft: { cluster } }) {
  const names = [...new Set([...random, ...absorbed])];
  if (names.length) return { names, approach: random.length ? "random" : "absorbed" };
  return { names: cluster ? [cluster] : [], approach: "clustered" };
}

function showGrouping(screen) {
  const { names, approach } = grouping(screen);
  const { cluster, names: columns } = screen.draft;
  const shown = names.join(", "); // a typed formula may have several
  const choices = columns.filter((name) => !screen.roles.response.includes(name));
  setOptions(
    group,
    shown && !choices.includes(shown) ? [...choices, shown] : choices,
    shown,
    "None",
  );
  byId("approaches").hidden = !names.length;
  form.elements.approach.value = approach;
  clustered.parentElement.hidden = approach !== "absorbed";
  clustered.checked = Boolean(cluster);
  setText(byId("cluster-name"), cluster || names[0]);
}

function regroup(names, approach, isClustered) {
  const picks = {
    absorbed: approach === "absorbed" ? names : [],
    random: approach === "random" ? names : [],
  };
  pick(picks, { cluster: (isClustered && names[0]) || "" });
}

async function fitModel() {
  // An empty pick marks the typed formula as finished, so that a fault in it is shown.
  if (!screen.hasPicks) pick({ add: [] });
  screen.parsed.retry?.();
  await until(() => !screen.preview.isPending && !screen.parsed.isPending);
  if (screen.fitRequest) update({ askedFit: screen.fitRequest });
  screen.latestFit.retry?.();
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
  const { names, approach } = grouping(screen);
  const { name, value, checked } = target;
  const isClustered = approach === "clustered" || clustered.checked;
  if (target === group) regroup(value ? [value] : [], approach, isClustered);
  else if (name === "approach") regroup(names, value, value === "clustered");
  else if (target === clustered) pick({}, { cluster: checked ? names[0] : "" });
  else if (name in state.options) update({ options: { ...state.options, [name]: value } });
});
