// The plots of a fit, which the service draws.

import { byId, hasChanged, setOptions } from "./dom.js";
import { showStatus } from "./messages.js";
import { state, update } from "./state.js";

const [NARROWEST, WIDEST] = [300, 1000];
const WIDTH_STEP = 20; // in points, so that a scroll bar's coming does not redraw the plot
const PIXELS_PER_POINT = 1.2; // which makes a plot's text about as large as the page's
const RESIZING_PAUSE_MS = 150;

const form = byId("plot-form");
const { plot, predictor, segments } = form.elements;
const image = byId("plot");

export function showPlots({ hasGroupEffects, plotName, axes, axis, picture }) {
  plot.value = plotName;
  byId("effects-tab").hidden = !hasGroupEffects;
  segments.checked = state.plot.segments;
  byId("line-options").hidden = plot.value !== "fit";
  predictor.parentElement.hidden = axes.length < 2;
  setOptions(predictor, axes, axis);
  showStatus("plot", picture);
  byId("figure").hidden = Boolean(picture.problem);
  // The last picture keeps the place, faintly, while the next is drawn.
  image.hidden = !picture.answer && !picture.earlier;
  image.ariaBusy = Boolean(picture.isPending);
  if (!hasChanged(image, [picture.answer]) || !picture.answer) return;
  const title = form.querySelector("[name=plot]:checked").parentElement.textContent;
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(picture.answer);
  image.alt = `${title} plot of ${picture.request.fields.formula}`;
}

form.addEventListener("change", () => {
  update({ plot: { plot: plot.value, predictor: predictor.value, segments: segments.checked } });
});

/** The plots are drawn for the room that there is, so that their text is legible on a phone. */
function measure() {
  const points = byId("answers").clientWidth / PIXELS_PER_POINT;
  const rounded = WIDTH_STEP * Math.floor(points / WIDTH_STEP);
  if (points) update({ plotWidth: Math.min(Math.max(rounded, NARROWEST), WIDEST) });
}

let resizing;
new ResizeObserver(() => {
  clearTimeout(resizing);
  resizing = setTimeout(measure, byId("questions").hidden ? 0 : RESIZING_PAUSE_MS);
}).observe(byId("answers"));
