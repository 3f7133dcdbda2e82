// After every change to the state, derives the screen and has each part of the page show it.

import { showComparison } from "./comparison.js";
import { showModel } from "./model.js";
import { showPlots } from "./plots.js";
import { showPrediction } from "./prediction.js";
import { showResult } from "./result.js";
import { derive, screen } from "./screen.js";
import { showSource } from "./source.js";
import { update, watchers } from "./state.js";
import { showTakeaway } from "./takeaway.js";

const parts = [
  showSource,
  showModel,
  showResult,
  showPlots,
  showComparison,
  showPrediction,
  showTakeaway,
];

watchers.add(() => {
  derive();
  for (const show of parts) show(screen);
});
update();
