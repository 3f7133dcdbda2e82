// What leaves the page: the request as a curl command, the model and the table.

import { byId, element } from "./dom.js";
import { hasKey } from "./key.js";

const PLAIN_WORD = /^[\w@%+=:,./-]+$/;

export function showTakeaway(request, model, isOnDisk) {
  byId("curl").textContent = curl(request);
  byId("copied").textContent = "";
  byId("save-model").onclick = () => save(new File([model], "model.txt"));
  byId("save-table").onclick = () => save(request.file);
  byId("save-table").hidden = Boolean(isOnDisk);
}

function curl({ path, fields, file }) {
  // --form-string sends a value as it is, where --form would read a file for a leading @ or <.
  const field = ([name, value]) => `--form-string ${shellWord(`${name}=${value}`)}`;
  return [
    `curl ${shellWord(new URL(path, document.baseURI).href)}`,
    ...(hasKey() ? ['--header "Authorization: Bearer $LEASTWISE_API_KEY"'] : []),
    `--form ${shellWord(`file=@${curlFileName(file.name)}`)}`,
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

function save(file) {
  const href = URL.createObjectURL(file);
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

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
