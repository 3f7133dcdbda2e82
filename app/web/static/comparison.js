// The model's mean at each level of a category, and the differences between them.

import { byId, fill, onSubmit, setOptions, setText, strongIf, headAndBody } from "./dom.js";
import { showStatus, warning } from "./messages.js";
import { cellText, formats, isDated, percent, responseFormat } from "./numbers.js";
import { showScale } from "./scale.js";
import { screen } from "./screen.js";
import { state, update } from "./state.js";

const ADJUSTMENTS = { tukey: "Tukey’s", bonferroni: "Bonferroni’s" };

const form = byId("compare-form");
const { of, by, compare } = form.elements;

export function showComparison(screen) {
  const { fit, model, factors, otherFactors, comparisonQuestion: question, comparison } = screen;
  byId("compare").hidden = factors.length === 0;
  setOptions(of, factors, question.of[0]);
  setOptions(by, otherFactors, question.by[0], "None");
  by.parentElement.hidden = otherFactors.length === 0;
  compare.value = question.compare;
  compare.querySelector("[value=pairs]").disabled = !screen.takesPairs;
  showScale(byId("compare-scale"), model, screen.isLog);
  showStatus("compare", comparison);
  const { answer } = comparison;
  byId("compared").hidden = !answer;
  if (!answer) return;
  const fields = { ...question, level: fit.answer.summary.level };
  const isNews = ({ message }) => fit.answer.warnings.every((known) => known.message !== message);
  const sources = [answer, state.digits];
  fill(byId("compare-warnings"), sources, () => answer.warnings.filter(isNews).map(warning));
  fill(byId("means"), sources, () => meansTable(answer, fields, model));
  fill(byId("differences"), sources, () => differencesTable(answer, fields, model));
  setText(byId("held"), othersInWords(answer));
  const method = `${ADJUSTMENTS[answer.adjust]} method widens each interval and raises each p,`;
  const adjustment = answer.comparisons.length > 1 ? `${method} since there are several.` : "";
  setText(byId("adjustment"), `Bold differences are significant. ${adjustment}`);
}

const whereClause = ({ by }, at) => by.map((name) => `, where ${name} = ${at[name]}`).join("");

function meansTable({ means, response }, fields, model) {
  const [name] = fields.of;
  const write = responseFormat(model, state.digits);
  const row = ({ at, estimate, conf_low, conf_high }) => [
    at[name] + whereClause(fields, at),
    ...write(estimate, conf_low, conf_high),
  ];
  const centre = `${fields.relative ? "Median" : "Mean"} ${response}`;
  return headAndBody([name, centre, `${percent(fields.level)} interval`], means.map(row));
}

function differencesTable({ comparisons }, fields, model) {
  const [name] = fields.of;
  const { estimate, change, pValue } = formats(state.digits);
  const row = ({ at, versus, adjusted_p_value: p, ...figures }) => {
    const levels = `${at[name]} ${fields.relative ? "against" : "−"} ${versus[name]}`;
    const size = fields.relative
      ? change(figures.relative, figures.relative_low, figures.relative_high)
      : estimate(figures.estimate, figures.conf_low, figures.conf_high);
    const isSignificant = p !== null && p < 1 - fields.level;
    return [strongIf(isSignificant, levels + whereClause(fields, at)), ...size, pValue(p)];
  };
  const difference = isDated(model.response) ? "Difference, in days" : "Difference";
  const titles = ["Levels", difference, `${percent(fields.level)} interval`, "p"];
  return headAndBody(titles, comparisons.map(row));
}

function othersInWords({ held, averaged }) {
  const words = averaged.length ? [`averaged over ${averaged.join(", ")} as in the table`] : [];
  for (const [name, value] of Object.entries(held)) {
    if (!averaged.includes(name)) words.push(`with ${name} at ${cellText(value)}`);
  }
  return words.length ? `The levels are compared on equal terms: ${words.join(", ")}.` : "";
}

form.addEventListener("change", ({ target }) => {
  if (target.name) update({ comparison: { ...state.comparison, [target.name]: target.value } });
});

onSubmit(form, () => {
  update({ askedComparison: screen.comparisonQuestion });
  screen.comparison.retry?.();
});
