// New values for the predictors, and what the model says of them.

import { byId, element, onSubmit, showFigures, showWarnings } from "./dom.js";
import { Errand } from "./errand.js";
import { digitsFor, example, interval, number, percent } from "./numbers.js";

const errand = new Errand("predict");
const values = byId("new-values");
let fit = null;

const inputs = () => [...values.querySelectorAll("input")];

export function showPredictionForm(answer, predictors) {
  fit = answer;
  clear();
  const typed = new Map(inputs().map(({ name, value }) => [name, value]));
  values.replaceChildren(...predictors.map(field));
  for (const input of inputs()) input.value = typed.get(input.name) ?? "";
}

function field({ spelling, kind, examples }, place) {
  const input = element("input", { name: spelling, required: true, autocomplete: "off" });
  input.placeholder = `e.g. ${example(examples[0])}`;
  const label = element("label", {}, spelling, input);
  if (kind === "numeric") Object.assign(input, { type: "number", step: "any" });
  if (kind === "category") {
    const levels = new Set([...examples.map(String), ...levelsInTerms(spelling)]);
    const options = [...levels].sort().map((value) => element("option", { value }));
    label.append(element("datalist", { id: `levels-${place}` }, ...options));
    input.setAttribute("list", `levels-${place}`);
  }
  return label;
}

function levelsInTerms(name) {
  return fit.coefficients
    .filter(({ term }) => term.startsWith(`${name}[`) && term.indexOf("]") === term.length - 1)
    .map(({ term }) => term.slice(name.length + 1, -1));
}

function clear() {
  errand.cancel();
  showFigures(byId("prediction"), []);
  showWarnings(byId("predict-warnings"), []);
}

/** A refusal quotes the column, or the term that it stands in. */
function blame({ message }) {
  const quoting = ([open, close]) =>
    inputs().find(({ name }) => message.includes(open + name + close));
  return quoting("''") ?? quoting("()");
}

onSubmit(byId("predict-form"), async () => {
  clear();
  const cell = (input) => [input.name, input.type === "number" ? input.valueAsNumber : input.value];
  const { level } = fit.summary;
  const fields = { model: fit.model, level, data: [Object.fromEntries(inputs().map(cell))] };
  const answer = await errand.run({ path: "predict", fields }, blame);
  if (!answer) return;
  const figures = ["fit", "conf_low", "conf_high", "pred_low", "pred_high"];
  const [mean, low, high, newLow, newHigh] = figures.map((name) => answer.predictions[name][0]);
  showFigures(byId("prediction"), [
    [`Predicted ${answer.response}`, number(mean, digitsFor(low, high))],
    [`${percent(level)} interval for the mean`, interval(low, high)],
    [`${percent(level)} interval for one new row`, interval(newLow, newHigh)],
  ]);
  showWarnings(byId("predict-warnings"), answer.warnings);
});
