// The open record: all its fields, its fate in the search, its thread and its history.

import { chip, excerpt, opener, prose } from "./cards.js";
import { element, empty, facts, stored } from "./dom.js";
import { time } from "./format.js";
import { linkTo } from "./place.js";
import { askMemories, pageOfRevisions } from "./records.js";
import { later, paged } from "./region.js";
import { verdicts } from "./why.js";

const NEIGHBOURS = 3;

const section = (title, ...content) => element("section", element("h3", title), content);

export async function record(signal, place) {
  const pageAt = (cursor) => pageOfRevisions(signal, place, cursor);
  const history = await pageAt();
  const [head] = history.items;
  if (!head) {
    const advice = ["The scope holds no ", stored(place.open), ". It may have been deleted, or have expired."];
    return empty("There is no such memory", advice);
  }
  return [
    element("h2.id", stored(head.id)),
    place.query && later(() => verdicts(signal, place)),
    prose(head.text),
    fields(place, head),
    !place.query && element("p.faint", "Search while this is open to see why it is returned or not."),
    head.thread && !place.family && section("Thread", later(() => thread(signal, place, head))),
    section("History", paged("ol.lines", history, pageAt, (each) => revision(place, each, each === head))),
  ];
}

function fields(place, memory) {
  const { position, layers = {}, metadata = {} } = memory;
  const at = (field) => memory[field] && time(memory[field]);
  return facts("dl.facts", {
    State: memory.state,
    Kind: chip(place, "kind", memory.kind),
    Author: chip(place, "author", memory.author),
    Thread: chip(place, "thread", memory.thread),
    Position: position?.toString(),
    Tags: memory.tags?.map((tag) => chip(place, "tags", tag)),
    Time: at("time"),
    Created: at("created"),
    Updated: at("updated"),
    Expires: at("expires"),
    "Abstract (l0)": layers.l0 && prose(layers.l0),
    "Overview (l1)": layers.l1 && prose(layers.l1),
    Metadata: Object.keys(metadata).length && element("pre", JSON.stringify(metadata, null, 2)),
  });
}

async function thread(signal, place, memory) {
  const { before, after } = await askMemories(signal, place, "neighbours", { id: memory.id, around: NEIGHBOURS });
  const turn = (each) =>
    element("li", element("p.labels", opener(place, each.id), each.author && stored(each.author)), excerpt(each));
  return [
    element("ol.lines", [...before, memory, ...after].map(turn)),
    linkTo({ scope: place.scope, thread: memory.thread, order: "position" }, "a", "Show the whole thread"),
  ];
}

function revision(place, memory, isHead) {
  const title = [`Revision ${memory.revision} `, element("span.faint", time(memory.updated))];
  if (isHead) return element("li", title, element("span.faint", " (current)"));
  return element("li", element("details", element("summary", title), prose(memory.text), fields(place, memory)));
}
