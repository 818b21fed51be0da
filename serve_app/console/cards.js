// A record as a list shows it.

import { element, having, stored } from "./dom.js";
import { asItem } from "./filters.js";
import { counted, shortened, time } from "./format.js";
import { linkTo } from "./place.js";

const SHOWN_CHARACTERS = 400;

export const prose = (...children) => having(element("p.text", children), { dir: "auto" });

export const excerpt = (record) => record.text && prose(shortened(record.text, SHOWN_CHARACTERS));

export function opener(place, id) {
  const link = linkTo({ ...place, open: id }, "a.id", stored(id));
  link.dataset.id = id;
  link.ariaCurrent = String(id === place.open);
  return link;
}

// A label that narrows the list to the memories that have it.
export function chip(place, filter, value) {
  if (!value) return null;
  const label = [element("span.faint", filter === "tags" ? "#" : `${filter} `), stored(value)];
  if (place.family) return element("span.chip", label);
  const narrowed = { ...place, open: "", [filter]: filter === "tags" ? asItem(value) : value };
  return having(linkTo(narrowed, "a.chip", label), { title: "Show only these" });
}

function labels(place, record) {
  const moment = record.time ?? record.updated;
  return element(
    "p.labels",
    moment && element("span", time(moment)),
    ["author", "thread", "kind"].map((field) => chip(place, field, record[field])),
    record.tags?.map((tag) => chip(place, "tags", tag)),
    record.repeats?.length && element("span", `stored ${counted(record.repeats.length + 1, "time")}`),
  );
}

// A click anywhere on it opens the record, unless that follows another link or ends a selection.
export function card(place, record, { heading, body = excerpt(record), footer } = {}) {
  const link = opener(place, record.id);
  function onclick({ target }) {
    if (!target.closest("a") && getSelection().isCollapsed) link.click();
  }
  return having(element("li.card", element("p.heading", link, heading), body, labels(place, record), footer), { onclick });
}
