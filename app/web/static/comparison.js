// The model's mean at each level of a category, and the differences between them.

import { byId, fill, onSubmit, setOptions, setText, strongIf, tableParts } from "./dom.js";
import { showStatus, warning } from "./messages.js";
import { example, formats, isDated, percent, responseFormat } from "./numbers.js";
import { screen } from "./screen.js";
import { state, update } from "./state.js";

const form = byId("compare-form");
const { of, by, compare } = form.elements;

export function showComparison(screen) {
  const { factors, otherFactors, comparisonRequest, comparison } = screen;
  const { fields } = comparisonRequest;
  byId("compare").hidden = factors.length === 0;
  setOptions(of, factors, fields.of[0]);
  setOptions(by, otherFactors, fields.by?.[0], "None");
  by.parentElement.hidden = otherFactors.length === 0;
  compare.value = fields.compare;
  compare.querySelector("[value=pairs]").disabled = !screen.takesPairs;
  showStatus("compare", comparison);
  const { answer } = comparison;
  byId("compared").hidden = !answer;
  if (!answer) return;
  const model = screen.description.answer;
  const causes = [answer, state.digits];
  fill(byId("compare-warnings"), causes, () => answer.warnings.map(warning));
  fill(byId("means"), causes, () => meansTable(answer, fields, model));
  fill(byId("differences"), causes, () => differencesTable(answer, fields, model));
  setText(byId("held"), heldInWords(answer.held));
}

const within = ({ by = [] }, at) => by.map((name) => `, where ${name} = ${at[name]}`).join("");

function meansTable({ means }, fields, model) {
  const [name] = fields.of;
  const write = responseFormat(model, state.digits);
  const row = ({ at, estimate, conf_low, conf_high }) => [
    at[name] + within(fields, at),
    ...write(estimate, conf_low, conf_high),
  ];
  const titles = [name, `Mean ${model.response.label}`, `${percent(fields.level)} interval`];
  return tableParts(titles, means.map(row));
}

function differencesTable({ comparisons }, fields, model) {
  const [name] = fields.of;
  const { estimate: write, pValue } = formats(state.digits);
  const row = ({ at, versus, estimate, conf_low, conf_high, adjusted_p_value: p }) => [
    strongIf(
      p !== null && p < 1 - fields.level,
      `${at[name]} − ${versus[name]}${within(fields, at)}`,
    ),
    ...write(estimate, conf_low, conf_high),
    pValue(p),
  ];
  const difference = isDated(model.response) ? "Difference, in days" : "Difference";
  const titles = ["Levels", difference, `${percent(fields.level)} interval`, "p"];
  return tableParts(titles, comparisons.map(row));
}

function heldInWords(held) {
  const words = Object.entries(held).map(([name, value]) =>
    typeof value === "object" ? `${name} in its fitted shares` : `${name} at ${example(value)}`,
  );
  return words.length ? `The other predictors are held alike: ${words.join(", ")}.` : "";
}

form.addEventListener("change", ({ target }) => {
  update({ comparison: { ...state.comparison, [target.name]: target.value } });
});

onSubmit(form, () => {
  update({ askedComparison: screen.comparisonRequest });
  screen.comparison.retry?.();
});
