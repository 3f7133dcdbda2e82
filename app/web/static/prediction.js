// New values for the model's inputs, and what it says of them.

import { byId, element, figure, fill, onSubmit, setOptions, setText, setValue } from "./dom.js";
import { showStatus, warning } from "./messages.js";
import { cellText, percent, responseFormat } from "./numbers.js";
import { showScale } from "./scale.js";
import { screen } from "./screen.js";
import { state, update } from "./state.js";

const NUMBER_ADVICE = "Write a number such as 1500 or 1.5, with no thousands separator.";

const values = byId("new-values");

export function showPrediction({ model, inputs, isMixed, transform, newRow, prediction }) {
  showScale(byId("predict-scale"), model, transform);
  fill(values, [model], () => inputs.map((input) => field(input, isMixed)));
  for (const control of values.querySelectorAll("[name]")) {
    const value = newRow.get(control.name) ?? "";
    const isNumber = typeof value === "number";
    setValue(control, isNumber ? (state.newValues.get(control.name) ?? "") : value);
    const isUnread = isNumber && control.value && !Number.isFinite(value);
    control.setCustomValidity(isUnread ? NUMBER_ADVICE : "");
  }
  const { answer } = prediction;
  showStatus("predict", prediction);
  const at = [...newRow].map(([name, value]) => `${name} = ${value}`).join(", ");
  setText(byId("predicted-at"), answer && at && `For ${at}`);
  fill(byId("prediction"), [answer, state.digits], () => (answer ? figures(answer, model) : []));
  fill(byId("predict-warnings"), [answer], () =>
    (answer?.warnings ?? []).flatMap((notice) => namingInputs(notice, inputs, newRow)).map(warning),
  );
}

function field(input, isMixed) {
  const { name, kind, role, levels, low_date, high_date } = input;
  const isOptional = role === "group" && isMixed;
  const isListed = kind === "category" && levels;
  const control = element(isListed ? "select" : "input", { name, required: !isOptional });
  const blank = isOptional ? "A new group" : "Choose…";
  if (isListed) setOptions(control, levels, "", blank);
  else Object.assign(control, { autocomplete: "off", placeholder: isOptional ? blank : "" });
  const hasTimes = `${low_date}${high_date}`.includes("T");
  if (kind === "date") {
    Object.assign(control, hasTimes ? { type: "datetime-local", step: 1 } : { type: "date" });
  }
  const hint = input.low === null ? "" : element("small", {}, `Fitted from ${range(input)}`);
  const title = hasTimes ? `${name} (in UTC, if the table gives time zones)` : name;
  return element("label", {}, element("span", {}, title), control, hint);
}

function range({ low, high, low_date, high_date }) {
  return `${low_date ?? cellText(low)} to ${high_date ?? cellText(high)}`;
}

function figures({ predictions, response }, model) {
  const write = responseFormat(model, state.digits);
  const { fit, conf_low, conf_high, pred_low, pred_high } = predictions;
  const [centre, forCentre] = write(fit[0], conf_low[0], conf_high[0]);
  const [, forRow] = write(fit[0], pred_low[0], pred_high[0]);
  const level = percent(screen.fit.answer.summary.level);
  // To undo a transform keeps the median, and not the mean.
  const isMedian = response !== model.response.label;
  const shown = [[`Predicted ${response}${isMedian ? " (median)" : ""}`, centre]];
  if (conf_low[0] !== null) {
    shown.push([`${level} interval for the ${isMedian ? "median" : "mean"}`, forCentre]);
    shown.push([`${level} interval for one new row`, forRow]);
  }
  if (isMedian) shown.push([`Mean ${response}`, write(predictions.mean[0], null, null)[0]]);
  return shown.map(figure);
}

/** The service counts the rows that extrapolate. With one row, the page can say which inputs do. */
function namingInputs(notice, inputs, newRow) {
  if (notice.code !== "extrapolation") return [notice];
  const isOutside = ({ name, low, high, low_date, high_date }) => {
    const instant = (text) => Date.parse(text.includes("T") ? `${text}Z` : text);
    const [value, least, most] = low_date
      ? [newRow.get(name), low_date, high_date].map(instant)
      : [newRow.get(name), low, high];
    return low !== null && (value < least || value > most);
  };
  const messages = inputs.filter(isOutside).map((input) => {
    const cell = `${input.name} = ${newRow.get(input.name)}`;
    return { message: `${cell} is outside its fitted range, ${range(input)}.` };
  });
  return messages.length ? messages : [notice];
}

values.addEventListener("input", ({ target }) => {
  update({ newValues: new Map(state.newValues).set(target.name, target.value) });
});

onSubmit(byId("predict-form"), () => {
  update({ askedPrediction: screen.predictionQuestion });
  screen.prediction.retry?.();
});
