// Where the table comes from: a file, pasted text or a simulation.

import { byId, filledFields, onSubmit } from "./dom.js";
import { controlNamed, Errand } from "./errand.js";

const SIMULATION = {
  formula: "growth ~ sunlight + soil",
  data: {
    sunlight: { distribution: "uniform", low: 2, high: 12 },
    soil: { levels: ["clay", "loam"] },
  },
  n: 80,
  coefficients: [4, 1.5, 12],
  sigma: 2.5,
};

const errand = new Errand("source");
const reading = byId("reading");

/** Calls `onTable` with {file, isOnDisk, options, survey, formula?}, or with null for none. */
export function watchSource(onTable) {
  let chosen = null;

  async function read(table) {
    chosen = table;
    onTable(null);
    const options = filledFields(reading);
    const request = { path: "columns", fields: options, file: table.file };
    const survey = await errand.run(request, blameReading);
    if (survey) onTable({ ...table, options, survey });
  }

  const readFile = (file) => file && read({ file, isOnDisk: true });
  const readText = (text, formula) => read({ file: new File([text], "table.csv"), formula });

  byId("choose").addEventListener("click", () => byId("file").click());
  byId("file").addEventListener("change", ({ target }) => {
    readFile(target.files[0]);
    target.value = ""; // so that the same file can be chosen again once it is mended
  });
  byId("simulate").addEventListener("click", async () => {
    const drawn = await errand.run({ path: "simulate", fields: SIMULATION, accept: "text/csv" });
    if (!drawn) return;
    reading.reset();
    readText(drawn, SIMULATION.formula);
  });
  onSubmit(byId("paste-form"), () => readText(byId("pasted").value));
  onSubmit(reading, () => {});
  reading.addEventListener("change", () => chosen && read(chosen));
  document.addEventListener("paste", ({ target, clipboardData }) => {
    if (target.matches("textarea, input:not([type=radio], [type=checkbox])")) return;
    const text = clipboardData.getData("text");
    if (text.trim().includes("\n")) readText(text);
    else readFile(clipboardData.files[0]);
  });
  watchDrops(readFile);
}

export const blameReading = (problem) => controlNamed(reading, problem);

/** The whole page takes a drop, since a near miss would otherwise open the file in its place. */
function watchDrops(readFile) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      byId("drop-zone").classList.toggle("is-target", type === "dragover");
      if (type === "drop") readFile(event.dataTransfer.files[0]);
    });
  }
}
