// What leaves the page: the request as curl, the coefficients as text, the model and the table.

import { formValue, hasKey } from "./api.js";
import { byId, element, hasChanged, setText } from "./dom.js";
import { showStatus } from "./messages.js";
import { screen } from "./screen.js";
import { state, update } from "./state.js";

const PLAIN_WORD = /^[\w@%+=:,./-]+$/;
const HINTS = {
  Markdown: "The coefficients and their standard errors, for a report.",
  LaTeX: "The coefficients and their standard errors, for a paper. It needs the booktabs package.",
};

const form = byId("takeaway-form");
const box = byId("takeaway");

export function showTakeaway({ fit: { request }, tabulation }) {
  form.elements.takeaway.value = state.takeaway;
  showStatus("takeaway", tabulation);
  if (!request) return;
  const isCurl = state.takeaway === "curl";
  const text = isCurl ? curl(request, state.source.name) : tabulation.answer;
  if (hasChanged(byId("copied"), [text])) byId("copied").textContent = "";
  setText(box, text);
  setText(byId("takeaway-hint"), isCurl ? curlHint(state.source) : HINTS[state.takeaway]);
  setText(byId("copy"), `Copy as ${state.takeaway}`);
  byId("copy").disabled = !text;
  byId("save-table").hidden = Boolean(state.source.isOnDisk);
}

function curlHint({ name, isOnDisk }) {
  const where = isOnDisk ? `that holds ${name}` : "that you save it in";
  const first = isOnDisk ? "Run" : `Download the table as ${name}, and run`;
  return `${first} this in the folder ${where} to get the same fit.`;
}

function curl({ path, fields }, fileName) {
  // --form-string sends a value as it is, where --form would read a file for a leading @ or <.
  const field = ([name, value]) => `--form-string ${shellWord(`${name}=${formValue(value)}`)}`;
  return [
    `curl ${shellWord(new URL(path, document.baseURI).href)}`,
    ...(hasKey() ? ['--header "Authorization: Bearer $LEASTWISE_API_KEY"'] : []),
    `--form ${shellWord(`file=@${curlFileName(fileName)}`)}`,
    ...Object.entries(fields).map(field),
  ].join(" \\\n  ");
}

/** To curl, a comma or semicolon in a name starts something else, and "-" is standard input. */
function curlFileName(name) {
  return /^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`;
}

function shellWord(text) {
  return PLAIN_WORD.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function save(file, download) {
  const href = URL.createObjectURL(file);
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

form.addEventListener("change", ({ target }) => update({ takeaway: target.value }));
byId("save-table").addEventListener("click", () => save(screen.file, state.source.name));
byId("save-model").addEventListener("click", () => {
  save(new Blob([screen.fit.answer.model]), "model.txt");
});
byId("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(box.textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(box);
    byId("copied").textContent = "Selected. Copy it with your keyboard or menu.";
  }
});
