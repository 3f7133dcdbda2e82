// All that the user has chosen. Controls only ever change this, and the screen follows from it.

/** What belongs to one table, and starts afresh with the next. */
export const forNewTable = () => ({
  reading: {}, // the options that say how to read the file
  previewedAsCategories: [], // columns of digits in which a fit found labels spelt alike
  spellings: new Map(), // by column: "join" or "apart"
  references: new Map(), // by column: the level that the others are compared with
  plot: { plot: "fit", predictor: "", segments: false },
  // Each of these is the question as it stood when its button was last pressed.
  askedFit: null,
  askedPrediction: null,
  askedComparison: null,
});

export const state = {
  source: null, // {name, file, isOnDisk}, or {name, seed} for a simulation
  ...forNewTable(),
  // {text, picks, cluster, names}: the formula as last typed, the changes picked since (as the
  // fields of /formula), the column to cluster by, and the columns of the table that it is for.
  draft: null,
  options: { level: "0.95", covariance: "", lags: "4" },
  digits: 4,
  plotWidth: 640,
  scale: "original", // of the answers about a response such as log(y)
  newValues: new Map(), // by input: the text to predict at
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
    const check = () => {
      if (!isMet()) return;
      watchers.delete(check);
      resolve();
    };
    watchers.add(check);
    check();
  });
}
