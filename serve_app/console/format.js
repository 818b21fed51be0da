// Numbers, sizes and times as people read them, in the browser's zone.

const SIZE_UNITS = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["bytes", 1]];
const TIME_UNITS = [["days", 86400], ["hours", 3600], ["minutes", 60], ["seconds", 1]];
const HALF_A_CHARACTER = /[\ud800-\udbff]$/;
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const number = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 1 });

export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

function inLargestUnit(value, units) {
  const [name, factor] = units.find(([, factor]) => value >= 2 * factor) ?? units.at(-1);
  return `${number(value / factor)} ${name}`;
}

export const size = (bytes) => inLargestUnit(bytes, SIZE_UNITS);

export const duration = (seconds) => inLargestUnit(seconds, TIME_UNITS);

export function time(iso) {
  const moment = new Date(iso);
  return Number.isNaN(moment.getTime()) ? iso : DATE_AND_TIME.format(moment); // an offset with seconds
}

export function shortened(text, longest) {
  return text.length > longest ? `${text.slice(0, longest).replace(HALF_A_CHARACTER, "")}…` : text;
}

// With the browser's offset, by which the server reads "yesterday".
export function localNow() {
  const minutes = -new Date().getTimezoneOffset();
  const clock = new Date(Date.now() + minutes * 60_000).toISOString().slice(0, 19);
  const offset = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${clock}${minutes < 0 ? "-" : "+"}${offset}`;
}
