// Builds the page's elements. Text from the user or the service only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const lastSources = new WeakMap();

/** Whether any of the things that a node is made from has changed since this was last asked. */
export function hasChanged(node, sources) {
  const last = lastSources.get(node);
  lastSources.set(node, sources);
  return last?.length !== sources.length || sources.some((source, index) => source !== last[index]);
}

/** Builds the children only when what they are made from changes, so that the focus stays put. */
export function fill(node, sources, build) {
  if (hasChanged(node, sources)) node.replaceChildren(...build());
}

export const setText = (node, text) => fill(node, [text], () => (text ? [text] : []));

/** Leaves the caret alone if the text is there already. */
export function setValue(control, value) {
  if (control.value !== value) control.value = value;
}

/** `blank` is the text of a first option that stands for no choice. */
export function setOptions(select, names, value, blank) {
  const first = blank ? [new Option(blank, "")] : [];
  fill(select, names, () => [...first, ...names.map((name) => new Option(name, name))]);
  select.value = value ?? "";
}

/** A head and a body. Each row is its name, and then figures. */
export function headAndBody([first, ...titles], rows) {
  const cell = (tag) => (content) => element(tag, { className: "number" }, content);
  const row = ([name, ...figures]) =>
    element("tr", {}, element("th", { scope: "row" }, name), ...figures.map(cell("td")));
  const head = element("tr", {}, element("th", {}, first), ...titles.map(cell("th")));
  return [element("thead", {}, head), element("tbody", {}, ...rows.map(row))];
}

export const strongIf = (isStrong, text) => (isStrong ? element("strong", {}, text) : text);

export const figure = ([name, value]) =>
  element("div", {}, element("dt", {}, name), element("dd", {}, value));

export const button = (text, onclick, className = "") =>
  element("button", { type: "button", onclick, className }, text);

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}
