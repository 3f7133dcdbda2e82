// Writes a formula from columns, and finds the columns in one. The service does the real parsing.

const BARE_NAME = /^[\p{L}_][\p{L}\d_.]*$/u;
const TOKEN = /`((?:\\.|[^`\\])*)`|"[^"]*"|'[^']*'|([\p{L}\p{N}_.]+)(\s*\()?|~/gu;

const spelt = (name) => (BARE_NAME.test(name) ? name : `\`${name.replace(/[\\`]/g, "\\$&")}\``);

const folded = (name) => name.trim().toLowerCase();

export function writeFormula(response, predictors) {
  return `${spelt(response)} ~ ${predictors.map(spelt).join(" + ") || "1"}`;
}

/** The columns on each side of the ~, each with the `spelling` that the formula gives it. */
export function columnsIn(formula, columns) {
  const [response, predictors] = [new Map(), new Map()];
  let side = response;
  for (const [token, quoted, bare, isCall] of formula.matchAll(TOKEN)) {
    const spelling = quoted?.replace(/\\(.)/g, "$1") ?? bare;
    if (token === "~") side = predictors;
    if (spelling === undefined || isCall) continue;
    const column =
      columns.find(({ name }) => name === spelling) ??
      columns.find(({ name }) => folded(name) === folded(spelling));
    if (column) side.set(column.name, { ...column, spelling });
    for (const other of token === "." ? columns : []) {
      if (!response.has(other.name)) side.set(other.name, { ...other, spelling: other.name });
    }
  }
  return { response, predictors };
}

/** The columns that a fit's terms are made from, which leaves out any that the formula removes. */
export function predictorsOf(formula, columns, coefficients) {
  const isUsed = ({ spelling }) =>
    coefficients.some(({ term }) => term.includes(spelling) || term.includes(spelt(spelling)));
  return [...columnsIn(formula, columns).predictors.values()].filter(isUsed);
}
