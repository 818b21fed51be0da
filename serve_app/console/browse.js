// The list of what a scope holds, while there is no query.

import { card } from "./cards.js";
import { announced, element, empty } from "./dom.js";
import { NO_FILTERS, filtersOf } from "./filters.js";
import { counted } from "./format.js";
import { linkTo } from "./place.js";
import { nounsOf, pageOfRecords } from "./records.js";
import { paged } from "./region.js";

export const filterRemover = (place) =>
  filtersOf(place).length && linkTo({ ...place, ...NO_FILTERS }, "a", "Clear the filters");

export async function listing(signal, place) {
  const pageAt = (cursor) => pageOfRecords(signal, place, cursor);
  const first = await pageAt();
  const [one, many] = nounsOf(place).map((noun) => (place.state && !place.family ? `${place.state} ${noun}` : noun));
  if (!first.items.length) {
    return filtersOf(place).length
      ? empty(`No ${one} passes these filters`, "Kind, thread and author must match exactly. ", filterRemover(place))
      : empty(`This scope holds no ${many}`);
  }
  const title = first.count ? counted(first.count, one, many) : many;
  return [
    element("div.title", announced(element("h2", title)), filterRemover(place)),
    paged("ol.cards", first, pageAt, (record) => card(place, record)),
  ];
}
