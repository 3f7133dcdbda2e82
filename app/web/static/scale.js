// Whether answers about a response such as log(y) are given for y itself.

import { setOptions } from "./dom.js";
import { state, update } from "./state.js";

/** Predictions and comparisons each have this control, and share one choice. */
export function showScale(choice, model, isOffered) {
  choice.parentElement.hidden = !isOffered;
  if (!isOffered) return;
  const { name, label } = model.response;
  setOptions(choice, [name, label], state.scale === "original" ? name : label);
  choice.onchange = () => update({ scale: choice.value === name ? "original" : "model" });
}
