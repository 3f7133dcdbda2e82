// The table's columns, whose picks and the formula follow one another.

import { byId, element, rowHeading, showWarnings } from "./dom.js";
import { columnsIn, writeFormula } from "./formula.js";
import { count, counted, example } from "./numbers.js";

const body = byId("columns").tBodies[0];
const formula = byId("formula");
let columns = [];

export function showColumns({ file, survey, formula: suggested }) {
  columns = survey.columns;
  const size = `${counted(survey.n, "row")} and ${counted(columns.length, "column")}`;
  byId("table-size").textContent = `${file.name} has ${size}.`;
  showWarnings(byId("table-warnings"), survey.warnings);
  body.replaceChildren(...columns.map(row));
  const { response, predictors } = columnsIn(formula.value, columns);
  const stillApplies = response.size && predictors.size;
  formula.value = suggested ?? (stillApplies ? formula.value : firstGuess());
  followFormula();
}

/** Tables most often end with the response. */
function firstGuess() {
  const names = columns.filter(({ kind }) => kind === "numeric").map(({ name }) => name);
  return names.length ? writeFormula(names.pop(), names.slice(0, 1)) : "";
}

function row({ name, kind, n_missing, examples }) {
  const pick = (type, role, disabled) => {
    const input = element("input", { type, name: role, value: name, disabled });
    input.setAttribute("aria-label", `${name} as ${role}`);
    return element("td", { className: "pick" }, input);
  };
  return element(
    "tr",
    {},
    rowHeading(name),
    pick("radio", "response", kind === "category" || kind === "unreadable"),
    pick("checkbox", "predictor", kind === "unreadable"),
    element("td", {}, kind),
    element("td", { className: "number" }, count(n_missing)),
    element("td", { className: "examples" }, examples.map(example).join(", ")),
  );
}

function followFormula() {
  const { response, predictors } = columnsIn(formula.value, columns);
  for (const input of body.querySelectorAll("input")) {
    input.checked = (input.name === "response" ? response : predictors).has(input.value);
  }
}

function followPicks() {
  const picked = (role) =>
    [...body.querySelectorAll(`[name=${role}]:checked`)].map(({ value }) => value);
  const [response] = picked("response");
  if (response === undefined) return;
  formula.value = writeFormula(response, picked("predictor").filter((name) => name !== response));
  followFormula();
}

body.addEventListener("change", followPicks);
formula.addEventListener("input", followFormula);
