// The pictures of a fit, which the service draws.

import { byId, hasChanged, setOptions } from "./dom.js";
import { showStatus } from "./messages.js";
import { state, update } from "./state.js";

const form = byId("plot-form");
const { plot, predictor, segments } = form.elements;
const image = byId("plot");

export function showPlots({ isMixed, plotName, axes, axis, picture }) {
  plot.value = plotName;
  byId("effects-tab").hidden = !isMixed;
  segments.checked = state.plot.segments;
  byId("line-options").hidden = plot.value !== "fit";
  predictor.parentElement.hidden = axes.length < 2;
  setOptions(predictor, axes, axis);
  showStatus("plot", picture);
  byId("figure").hidden = Boolean(picture.problem);
  image.hidden = !picture.answer;
  if (!hasChanged(image, [picture.answer]) || !picture.answer) return;
  const title = form.querySelector("[name=plot]:checked").parentElement.textContent;
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(picture.answer);
  image.alt = `${title} plot of ${picture.request.fields.formula}`;
}

form.addEventListener("change", () => {
  update({ plot: { plot: plot.value, predictor: predictor.value, segments: segments.checked } });
});
