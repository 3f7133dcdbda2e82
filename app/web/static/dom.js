// Builds the page's elements. Text from the user or the service only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function rowHeading(name) {
  return element("th", { scope: "row", title: name }, name);
}

export function showFigures(list, figures) {
  const entry = ([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value));
  list.replaceChildren(...figures.map(entry));
}

export function showWarnings(list, warnings) {
  list.replaceChildren(...warnings.map(({ message }) => element("li", {}, message)));
}

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

/** The fields of a form that have a value. */
export function filledFields(form) {
  return Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== ""));
}
