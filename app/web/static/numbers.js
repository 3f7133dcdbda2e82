// Numbers as a reader wants them. The service sends null for one that does not exist.

const ABSENT = "–";
const MOST_DIGITS = 15;
const SECONDS_PER_DAY = 86_400;

export const count = (value) => value?.toLocaleString("en", { maximumFractionDigits: 1 }) ?? ABSENT;

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (share) => `${Math.round(100 * share)}%`;

/** A probability as a percentage, which is never shown as a certainty. */
export function chance(probability) {
  if (probability === null) return ABSENT;
  if (probability < 0.001) return "< 0.1%";
  return probability > 0.999 ? "> 99.9%" : `${(100 * probability).toFixed(1)}%`;
}

/** A cell of the table, without digits that nobody reads. */
export const cellText = (cell) =>
  String(typeof cell === "number" && cell % 1 ? Number(cell.toPrecision(6)) : cell);

/** NaN unless the text can mean only one number. 1,5 can, but 1,500 cannot. */
export function readNumber(text) {
  const plain = text.trim().replaceAll("−", "-");
  const isNumber = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(plain);
  const mayBeThousands = /^[-+]?[1-9]\d{0,2},\d{3}$/.test(plain);
  return isNumber && !mayBeThousands ? Number(plain.replace(",", ".")) : NaN;
}

function significant(value, digits) {
  if (value === null) return ABSENT;
  if (value === 0) return "0";
  const size = Math.abs(value);
  const shown = Math.max(digits, Math.floor(Math.log10(size)) + 1);
  const form = { minimumSignificantDigits: shown, maximumSignificantDigits: shown };
  const isExtreme = size < 1e-4 || size >= 1e12;
  const text = isExtreme ? value.toExponential(digits - 1) : value.toLocaleString("en", form);
  return text.replaceAll("-", "−");
}

/** The ways to write figures with the chosen digits. By default, t and p get fewer. */
export function formats(digits) {
  /** At least `least` digits, and enough to tell two numbers apart. */
  function digitsBetween(low, high, least) {
    const needed = Math.ceil(Math.log10(Math.abs(high / (high - low)))) + 2;
    const isKnown = low !== null && Number.isFinite(needed);
    return isKnown ? Math.min(Math.max(needed, least), MOST_DIGITS) : least;
  }

  /** An estimate and its interval. */
  function estimate(value, low, high) {
    const shown = digitsBetween(low, high, digits);
    return withInterval((number) => significant(number, shown), value, low, high);
  }

  const isBrief = digits <= 4;
  const signedPercent = (share) => `${share > 0 ? "+" : ""}${significant(100 * share, digits)}%`;
  return {
    estimate,
    change: (...shares) => withInterval(signedPercent, ...shares),
    number: (value) => significant(value, digits),
    statistic: (value) => significant(value, isBrief ? 3 : digits),
    // R² gets the digits that tell it from 1.
    share: (value) => significant(value, digitsBetween(value, 1, isBrief ? 4 : digits + 1) - 1),
    pValue: (value) =>
      isBrief && value !== null && value < 1e-4
        ? "< 0.0001"
        : significant(value, isBrief ? 2 : digits),
  };
}

function withInterval(write, value, low, high) {
  return [
    value === null ? ABSENT : write(value),
    low === null ? ABSENT : `${write(low)} to ${write(high)}`,
  ];
}

/** Writes a value of the response with its interval, as dates if that is what it holds. */
export function responseFormat({ response, summary }, digits) {
  if (!isDated(response)) return formats(digits).estimate;
  const step = summary.sigma >= 1 ? SECONDS_PER_DAY : 1; // the time of day matters in a close fit
  return (...values) => withInterval((days) => date(days, step), ...values);
}

export const isDated = ({ kind, label, name }) => kind === "date" && label === name;

function date(days, step) {
  const time = new Date(Math.round((days * SECONDS_PER_DAY) / step) * step * 1000);
  const text = time
    .toJSON()
    ?.replace(/(T00:00:00)?\.000Z/, "")
    .replace("T", " ");
  return text ?? `day ${significant(days, 4)}`;
}
