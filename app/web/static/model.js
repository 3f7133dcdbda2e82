// The formula, the grouping and the options, up to the Fit button.

import { pick, showColumns, spellingControl } from "./columns.js";
import { button, byId, onSubmit, setOptions, setText, setValue } from "./dom.js";
import { blameReading, showStatus } from "./messages.js";
import { screen } from "./screen.js";
import { state, until, update } from "./state.js";

const PIXELS_PER_POINT = 1.2;
const [NARROWEST_PLOT, WIDEST_PLOT] = [300, 1000];

const form = byId("fit-form");
const { formula, level, covariance, group, treatment, clustered } = form.elements;

export function showModel(screen) {
  const { contents, draft, hasPicks, outline, fit, isStale } = screen;
  byId("model").hidden = !contents;
  if (contents) {
    showColumns(screen);
    showGrouping(screen);
  }
  if (!hasPicks || !outline.isPending) {
    setValue(formula, hasPicks && outline.answer ? outline.answer.formula : draft.text);
  }
  formula.required = !outline.request; // the box is empty while the first picks are on their way
  level.value = state.options.level;
  covariance.value = state.options.covariance;
  covariance.parentElement.hidden = !screen.takesCovariance;
  // A formula is wrong for as long as it is half typed, which is no news until it is used.
  const isNews = outline.problem && (hasPicks || !outline.problem.isRefusal);
  const outcome = isNews ? outline : isStale ? {} : fit;
  showStatus("fit", outcome, blame(outcome.problem), () => remedies(outcome.problem));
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
    pick({ wrap: { ...screen.draft.picks.wrap, [column]: name } });
    fitModel();
  };
  return [button("Use as categories", wrapIn("factor")), button("Use as numbers", wrapIn("I"))];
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
  pick({ add: screen.draft.picks.add ?? [] }); // from now on, a fault in the formula is shown
  screen.outline.retry?.();
  await until(() => !screen.survey.isPending && !screen.outline.isPending);
  if (!screen.fitRequest) return;
  // The plots are drawn for the room that there is, so that their text is legible on a phone.
  const points = Math.round(form.clientWidth / PIXELS_PER_POINT);
  const plotWidth = Math.min(Math.max(points, NARROWEST_PLOT), WIDEST_PLOT);
  update({ askedFit: screen.fitRequest, plotWidth });
  screen.fit.retry?.();
  await until(() => !screen.fit.isPending && !screen.description.isPending);
  const { answer, problem } = screen.fit;
  const doubted = problem?.columnFor("levels");
  if (doubted && !spellingControl(doubted)) {
    update({ categories: [...state.categories, doubted] }); // to learn its spellings
  }
  if (!answer || screen.isStale) return;
  byId("result-title").focus({ preventScroll: true });
  byId("result").scrollIntoView();
}

onSubmit(form, fitModel);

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
