// The table's columns: the part that each plays, and the labels that are in doubt.

import { byId, element, fill, setText } from "./dom.js";
import { warning } from "./messages.js";
import { count, counted, example } from "./numbers.js";
import { screen } from "./screen.js";
import { state, update } from "./state.js";

const SHOWN_SPELLINGS = 3;

const body = byId("columns").tBodies[0];
const doubts = byId("doubts");

/** The service works the picks into the formula. */
export function pick(picks, changes) {
  const { draft } = screen;
  update({ draft: { ...draft, picks: { ...draft.picks, ...picks }, ...changes } });
}

/** The first control for a column whose labels are in doubt. */
export const spellingControl = (column) =>
  [...doubts.querySelectorAll("input")].find(({ name }) => name === column);

export function showColumns({ contents, columns, roles }) {
  const sheet = contents.sheet ? `, sheet “${contents.sheet}”,` : "";
  const size = `${counted(contents.n, "row")} and ${counted(columns.length, "column")}`;
  setText(byId("table-size"), `${state.source.name}${sheet} has ${size}.`);
  fill(byId("table-warnings"), [contents], () =>
    contents.warnings.filter(({ code }) => code !== "similar_levels").map(warning),
  );
  fill(doubts, [contents], () => columns.filter(({ spellings }) => spellings).map(spellingDoubt));
  for (const input of doubts.querySelectorAll("input")) {
    input.checked = state.spellings.get(input.name) === input.value;
  }
  fill(body, [contents], () => columns.map(row));
  const taken = [...roles.absorbed, ...roles.random];
  if (roles.response.length === 1) taken.push(...roles.response);
  for (const input of body.querySelectorAll("[name=response]")) {
    input.checked = input.value === roles.response[0];
  }
  for (const input of body.querySelectorAll("[name=predictor]")) {
    input.disabled = taken.includes(input.value);
    input.checked = roles.predictors.has(input.value) && !input.disabled;
  }
}

function row({ name, kind, n_missing, examples }) {
  const cell = (type, role, disabled) => {
    const properties = { type, name: role, value: name, disabled, ariaLabel: `${name} as ${role}` };
    return element("td", { className: "pick" }, element("input", properties));
  };
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, name),
    cell("radio", "response", kind === "category"),
    cell("checkbox", "predictor", false),
    element("td", {}, kind),
    element("td", { className: "number" }, count(n_missing)),
    element("td", { className: "examples" }, examples.map(example).join(", ")),
  );
}

function spellingDoubt({ name, spellings }) {
  const shown = spellings.slice(0, SHOWN_SPELLINGS).map((alike) => `“${alike.join("” and “")}”`);
  const more = spellings.length - shown.length;
  if (more) shown.push(`and ${count(more)} more`);
  const choice = (value, text) =>
    element("label", {}, element("input", { type: "radio", name, value }), text);
  return element(
    "fieldset",
    { className: "doubt inline" },
    element("legend", {}, `${name} has labels that are spelt alike: ${shown.join("; ")}.`),
    choice("join", "Join them"),
    choice("apart", "Keep them apart"),
  );
}

doubts.addEventListener("change", ({ target }) => {
  update({ spellings: new Map(state.spellings).set(target.name, target.value) });
});

body.addEventListener("change", ({ target: { name: role, value: name, checked } }) => {
  if (role === "response") return pick({ response: name });
  const others = (names = []) => names.filter((other) => other !== name);
  const picks = { add: others(screen.draft.picks.add), drop: others(screen.draft.picks.drop) };
  picks[checked ? "add" : "drop"].push(name);
  pick(picks);
});
