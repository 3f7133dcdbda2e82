// Joins the steps: a table, a model, and all that follows from its fit.

import { showColumns } from "./columns.js";
import { byId, filledFields, onSubmit } from "./dom.js";
import { controlNamed, Errand } from "./errand.js";
import { predictorsOf } from "./formula.js";
import { showPlots } from "./plots.js";
import { showPredictionForm } from "./prediction.js";
import { showResult } from "./result.js";
import { blameReading, watchSource } from "./source.js";
import { showTakeaway } from "./takeaway.js";

const NOT_THE_FORMULA = [undefined, "busy", "deadline_passed", "body_too_large"];

const errand = new Errand("fit");
const form = byId("fit-form");
let table = null;

function blame(problem) {
  if (NOT_THE_FORMULA.includes(problem.code)) return null;
  return blameReading(problem) ?? controlNamed(form, problem) ?? byId("formula");
}

watchSource((read) => {
  table = read;
  errand.cancel();
  byId("fitted").hidden = true;
  byId("model").hidden = !table;
  if (!table) return;
  showColumns(table);
  if (!byId("reading").contains(document.activeElement)) byId("model-title").focus();
});

onSubmit(form, async () => {
  const { file, options, survey, isOnDisk } = table;
  const request = { path: "fit", fields: { ...filledFields(form), ...options }, file };
  byId("fitted").hidden = true;
  const fit = await errand.run(request, blame);
  if (!fit) return;
  const predictors = predictorsOf(request.fields.formula, survey.columns, fit.coefficients);
  byId("fitted").hidden = false;
  showResult(fit);
  showPlots(request, predictors);
  showPredictionForm(fit, predictors);
  showTakeaway(request, fit.model, isOnDisk);
  byId("result-title").focus();
});
