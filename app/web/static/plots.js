// The pictures of a fit. Each costs an upload of the table, so it is kept until the next fit.

import { byId, element, filledFields } from "./dom.js";
import { Errand } from "./errand.js";

const PIXELS_PER_POINT = 1.2;
const [NARROWEST, WIDEST] = [300, 1000];

const errand = new Errand("plot");
const form = byId("plot-form");
const image = byId("plot");
const drawn = new Map();
let fitRequest = null;

export function showPlots(request, predictors) {
  fitRequest = request;
  drawn.forEach((address) => URL.revokeObjectURL(address));
  drawn.clear();
  image.hidden = true;
  const isCategory = ({ kind }) => kind === "category";
  const options = predictors
    .toSorted((one, other) => isCategory(one) - isCategory(other))
    .map(({ spelling }) => element("option", { value: spelling }, spelling));
  byId("along").replaceChildren(...options);
  byId("along").parentElement.hidden = options.length < 2;
  draw();
}

async function draw() {
  errand.cancel();
  const lineOptions = byId("line-options");
  lineOptions.hidden = lineOptions.disabled = form.elements.plot.value !== "fit";
  // Drawn for the room that there is, so that its text stays legible on a phone.
  const width = Math.max(Math.round(byId("figure").clientWidth / PIXELS_PER_POINT), NARROWEST);
  const fields = { ...fitRequest.fields, ...filledFields(form), width: Math.min(width, WIDEST) };
  const name = JSON.stringify(fields);
  if (!drawn.has(name)) {
    const picture = await errand.run({ ...fitRequest, fields, accept: "image/svg+xml" });
    if (!picture) return;
    drawn.set(name, URL.createObjectURL(picture));
  }
  const title = form.querySelector("[name=plot]:checked").parentElement.textContent;
  image.src = drawn.get(name);
  image.alt = `${title} plot of ${fields.formula}`;
  image.hidden = false;
}

form.addEventListener("change", draw);
