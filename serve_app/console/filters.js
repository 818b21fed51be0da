// The filter fields of a place, as the API's `where`.

import { parseJson } from "./api.js";

const OPERATORS = { "=": "$in", "!=": "$nin", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte" };
const ITEM = /(?:"(?:[^"\\]|\\.)*"|[^,])+/g; // a comma in quotes separates nothing
const METADATA_TEST = /^([^=!<>]+?)\s*(!=|>=|<=|=|>|<)\s*(.*)$/;

// Each gives the tests that must all hold.
const FILTERS = {
  kind: (kind) => [{ kind }],
  thread: (thread) => [{ thread }],
  author: (author) => [{ author }],
  tags: (tags) => itemsOf(tags).map((tag) => ({ tags: tag.startsWith('"') ? literal(tag) : tag })),
  from: (day) => [{ time: { $gte: midnight(day) } }],
  until: (day) => [{ time: { $lt: midnight(day, 1) } }],
  metadata: (tests) => itemsOf(tests).map(metadataTest),
};

export const NO_FILTERS = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, ""]));

// Only memories can be filtered.
export const filtersOf = (place) => (place.family ? [] : Object.keys(FILTERS).filter((name) => place[name]));

export function whereOf(place, names = filtersOf(place)) {
  const tests = names.flatMap((name) => FILTERS[name](place[name]));
  return tests.length ? { $and: tests } : undefined;
}

// As it must be typed into the field.
export const asItem = (text) => (/[,"]/.test(text) ? JSON.stringify(text) : text);

const itemsOf = (text) => (text.match(ITEM) ?? []).map((item) => item.trim()).filter(Boolean);

function literal(text) {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

function metadataTest(item) {
  const [, key, sign, text] = item.match(METADATA_TEST) ?? [];
  if (!key) throw new Error(`Metadata: write a test such as project=apollo or priority>=2, not ${item}`);
  // The API never converts types, and whoever types 2 may mean the number or the text.
  const operand = sign.match(/[<>]/) ? literal(text) : text.startsWith('"') ? [literal(text)] : [literal(text), text];
  return { [`metadata.${key}`]: { [OPERATORS[sign]]: operand } };
}

// In the browser's zone.
function midnight(day, daysLater = 0) {
  const moment = new Date(`${day}T00:00`);
  if (Number.isNaN(moment.getTime())) throw new Error(`A date must be written as 2026-03-04, not ${day}`);
  moment.setDate(moment.getDate() + daysLater);
  return moment.toISOString();
}
