// A scope's size, and what it is searched with.

import { call, scopePath } from "./api.js";
import { element, facts, stored } from "./dom.js";
import { duration, number, size } from "./format.js";
import { linkTo } from "./place.js";
import { nounsOf } from "./records.js";

export async function overview(signal, scope) {
  const summary = await call(signal, `${scopePath(scope)}/summary`);
  const { model, analyzer } = summary;
  const count = (value, place) => linkTo({ scope, ...place }, "a", number(value));
  const ofOtherFamilies = Object.entries(summary.artifacts).map(([family, value]) => [
    nounsOf({ family })[1],
    value && count(value, { family }),
  ]);
  return [
    element("h2", stored(summary.title)),
    facts("dl.figures", {
      memories: count(summary.memories),
      forgotten: summary.forgotten && count(summary.forgotten, { state: "forgotten" }),
      ...Object.fromEntries(ofOtherFamilies),
      "size of text": size(summary.text_bytes),
      model: model ? [model.name, element("span.faint", ` ${model.width} dimensions`)] : "none",
      analyzer: analyzer.version.startsWith(analyzer.name) ? analyzer.version : `${analyzer.name} (${analyzer.version})`,
      profile: summary.profile,
      "new memories last": summary.ttl && duration(summary.ttl),
    }),
  ];
}
