// What leaves the page: the request as a curl command, the model and the table.

import { asText, hasKey } from "./api.js";
import { byId, element, hasChanged, setText } from "./dom.js";
import { screen } from "./screen.js";
import { state } from "./state.js";

const PLAIN_WORD = /^[\w@%+=:,./-]+$/;

export function showTakeaway({ fit: { request } }) {
  if (!hasChanged(byId("curl"), [request]) || !request) return;
  const { name, isOnDisk } = state.source;
  byId("curl").textContent = curl(request, name);
  byId("copied").textContent = "";
  byId("save-table").hidden = Boolean(isOnDisk);
  const where = isOnDisk ? `that holds ${name}` : "that you save it in";
  const first = isOnDisk ? "Run" : `Download the table as ${name}, and run`;
  setText(byId("curl-hint"), `${first} this in the folder ${where} to get the same fit.`);
}

function curl({ path, fields }, fileName) {
  // --form-string sends a value as it is, where --form would read a file for a leading @ or <.
  const field = ([name, value]) => `--form-string ${shellWord(`${name}=${asText(value)}`)}`;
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

byId("save-table").addEventListener("click", () => save(screen.file, state.source.name));
byId("save-model").addEventListener("click", () => {
  save(new Blob([screen.fit.answer.model]), "model.txt");
});
byId("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(byId("curl").textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(byId("curl"));
    byId("copied").textContent = "Selected. Copy it with your keyboard or menu.";
  }
});
