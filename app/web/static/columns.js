// The table's columns: the part that each plays, and the labels that are in doubt.

import { byId, element, fill, setText } from "./dom.js";
import { warning } from "./messages.js";
import { count, counted, cellText } from "./numbers.js";
import { screen } from "./screen.js";
import { state, update } from "./state.js";

const SHOWN_SPELLINGS = 3;
const KINDS = {
  numeric: "numbers",
  category: "categories",
  date: "dates",
  unreadable: "in doubt",
};

const body = byId("columns").tBodies[0];
const doubts = byId("doubts");

/** Adds to the picks, which the service works into the formula, and makes other `changes`. */
export function pick(picks, changes) {
  const { draft } = screen;
  update({ draft: { ...draft, picks: { ...draft.picks, ...picks }, ...changes } });
}

/** Puts factor() or I() around a column, or with null takes factor() off. */
export const wrap = (name, wrapper) =>
  pick({ wrap: { ...screen.draft.picks.wrap, [name]: wrapper } });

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
  for (const choice of body.querySelectorAll("select")) {
    const { column } = choice.dataset;
    choice.disabled = !roles.predictors.has(column);
    choice.value = roles.factors.has(column) ? "factor" : "";
  }
}

function row({ name, kind, n_missing, examples }) {
  const cell = (type, role) => {
    const properties = { type, name: role, value: name, ariaLabel: `${name} as ${role}` };
    return element("td", { className: "pick" }, element("input", properties));
  };
  const missing = n_missing ? ` · ${count(n_missing)} missing` : "";
  const readAs = kind === "numeric" ? kindChoice(name) : KINDS[kind];
  const values = element("small", {}, readAs, `${missing} · ${examples.map(cellText).join(", ")}`);
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, name, values),
    cell("radio", "response"),
    cell("checkbox", "predictor"),
  );
}

/** Numbers may be codes for categories, which only the user knows. */
function kindChoice(name) {
  const options = [new Option(KINDS.numeric, ""), new Option(KINDS.category, "factor")];
  const choice = element("select", { ariaLabel: `Use ${name} as` }, ...options);
  choice.dataset.column = name;
  return choice;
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

body.addEventListener("change", ({ target }) => {
  if (target.dataset.column) return wrap(target.dataset.column, target.value || null);
  const { name: role, value: name, checked } = target;
  if (role === "response") return pick({ response: name });
  const others = (names = []) => names.filter((other) => other !== name);
  const picks = { add: others(screen.draft.picks.add), drop: others(screen.draft.picks.drop) };
  picks[checked ? "add" : "drop"].push(name);
  pick(picks);
});
