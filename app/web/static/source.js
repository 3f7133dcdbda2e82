// Where the table comes from (a file, pasted text or a simulation), and how it is read.

import { byId, onSubmit, setOptions, setValue } from "./dom.js";
import { goToError, readingAtFault, showStatus } from "./messages.js";
import { screen } from "./screen.js";
import { forNewTable, state, until, update } from "./state.js";

const reading = byId("reading");
const { sheet } = reading.elements;

export function showSource({ simulation, preview, contents }) {
  document.body.classList.toggle("has-table", Boolean(contents));
  const sheets = contents?.sheets ?? preview.problem?.errors[0]?.choices ?? [];
  sheet.parentElement.hidden = sheets.length === 0;
  setOptions(sheet, sheets, state.reading.sheet ?? contents?.sheet);
  for (const control of byId("conventions").querySelectorAll("[name]")) {
    const isBeingTyped = control.type === "text" && control === document.activeElement;
    if (!isBeingTyped) setValue(control, state.reading[control.name] ?? "");
  }
  showStatus("source", preview.request ? preview : simulation, readingAtFault(preview.problem));
}

async function useTable(source, changes) {
  update({ source, ...forNewTable(), ...changes });
  await until(() => !screen.simulation.isPending && !screen.preview.isPending);
  if (screen.contents) byId("model-title").focus();
  else goToError("source");
}

/** Also names a table that has no file, so that a copied command never reads an older one. */
const randomNumber = () => 100_000 + Math.floor(900_000 * Math.random());

const useFile = (file) => file && useTable({ name: file.name, file, isOnDisk: true });
const useText = (text) =>
  useTable({ name: `pasted-${randomNumber()}.csv`, file: new Blob([text]) });

byId("choose").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", ({ target }) => {
  useFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again once it is mended
});
byId("simulate").addEventListener("click", () => {
  const seed = randomNumber();
  useTable({ name: `simulated-${seed}.csv`, seed }, { draft: null });
});
onSubmit(byId("paste-form"), () => useText(byId("pasted").value));

onSubmit(reading, () => {});
reading.addEventListener("change", ({ target }) => {
  // Another sheet is another table.
  if (target === sheet) update({ ...forNewTable(), reading: { sheet: sheet.value } });
  else update({ reading: { ...state.reading, [target.name]: target.value } });
});

document.addEventListener("paste", (event) => {
  if (event.target.matches?.("textarea, input:not([type=radio], [type=checkbox])")) return;
  const text = event.clipboardData.getData("text");
  const isTable = text.trim().includes("\n");
  if (!screen.contents) return isTable ? useText(text) : useFile(event.clipboardData.files[0]);
  if (!isTable) return;
  // A stray paste must not replace the work, so the text waits in the box to be accepted.
  event.preventDefault();
  byId("pasted").value = text;
  byId("pasted").closest("details").open = true;
  byId("pasted").focus();
});

// The whole page takes a drop, since a near miss would otherwise open the file in its place.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop-zone").classList.toggle("is-target", type === "dragover");
    if (type === "drop") useFile(event.dataTransfer.files[0]);
  });
}
