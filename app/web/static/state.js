// All that the user has chosen. Controls only ever change this, and the screen follows from it.

/** What belongs to one table, and starts afresh with the next. */
export const forNewTable = () => ({
  reading: {}, // the options that say how to read the file
  categories: [], // columns of numbers whose labels a fit has had doubts about
  spellings: new Map(), // by column: "join" or "apart"
  references: new Map(), // by column: the level that the others are compared with
  plot: { plot: "fit", predictor: "", segments: false },
  askedFit: null, // each is the question as it stood when its button was last pressed
  askedPrediction: null,
  askedComparison: null,
});

export const state = {
  source: null, // {name, file, isOnDisk}, or {name, seed} for a simulation
  ...forNewTable(),
  draft: null, // {names, text, picks, cluster}: the typed formula, and the picks made since
  options: { level: "0.95", covariance: "", lags: "4" },
  digits: 4,
  plotWidth: 640,
  scale: "original", // of the answers about a response such as log(y)
  newValues: new Map(),
  comparison: { of: "", by: "", compare: "pairs" },
  takeaway: "curl",
};

export const watchers = new Set();

export function update(changes = {}) {
  Object.assign(state, changes);
  for (const watcher of watchers) watcher();
}

/** Resolves at the first update that meets the condition, or now if it is met already. */
export function until(isMet) {
  return new Promise((resolve) => {
    const check = () => isMet() && (watchers.delete(check), resolve());
    watchers.add(check);
    check();
  });
}
