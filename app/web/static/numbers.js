// Numbers as a reader wants them. The service sends null for one that does not exist.

const ABSENT = "–";

export const count = (value) => value.toLocaleString("en");

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (share) => `${Math.round(100 * share)}%`;

export function number(value, digits = 4) {
  if (value === null) return ABSENT;
  if (value === 0) return "0";
  const size = Math.abs(value);
  const shown = Math.max(digits, Math.floor(Math.log10(size)) + 1);
  const form = { minimumSignificantDigits: shown, maximumSignificantDigits: shown };
  const isExtreme = size < 1e-4 || size >= 1e12;
  const text = isExtreme ? value.toExponential(digits - 1) : value.toLocaleString("en", form);
  return text.replaceAll("-", "−");
}

/** A cell of the table, without digits that nobody reads. */
export const example = (cell) =>
  String(typeof cell === "number" && cell % 1 ? Number(cell.toPrecision(5)) : cell);

export const pValue = (value) => (value !== null && value < 1e-4 ? "< 0.0001" : number(value, 2));

/** Enough digits to tell the ends of an interval apart. */
export function digitsFor(low, high) {
  const needed = Math.ceil(Math.log10(Math.abs(high) / (high - low))) + 2;
  return Number.isFinite(needed) ? Math.min(Math.max(needed, 4), 15) : 4;
}

export function interval(low, high) {
  if (low === null) return ABSENT;
  const digits = digitsFor(low, high);
  return `${number(low, digits)} to ${number(high, digits)}`;
}
