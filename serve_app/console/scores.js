// The bars that show how a score came about, and their legend.

import { element, facts, having } from "./dom.js";

// By the API's name: ours, and what it measures.
const PARTS = {
  text: ["words", "How well the record's words match the query's."],
  vector: ["meaning", "How close the model finds the record and the query."],
  topic_fts: ["title words", "How well the title and summary match the query's words."],
  topic_vector: ["title meaning", "How close the title and summary are to the query."],
  detail_fts: ["detail words", "How well the best part of the detail matches the query's words."],
  detail_vector: ["detail meaning", "How close the best part of the detail is to the query."],
  pool_bm25: ["rare words", "Matching words that the other candidates lack."],
  length: ["length", "A memory that is shorter than most loses a little."],
  date: ["date", "It is from, or tells of, a time that the query names."],
  author: ["author", "The query names its author."],
  nearby: ["nearby", "It and its neighbours in the thread hold the query's words."],
  fresh: ["fresh", "It brings words of the query that the two memories before it lack."],
  follow_up: ["follow-up", "It replies to a question that follows on the query's subject."],
  reply: ["reply", "It replies to a question that is like the query."],
  thread: ["thread", "Its thread holds a good match."],
  similarity: ["similarity", "Its closeness in meaning, whatever else the scope holds."],
  speaker: ["speaker", "The query asks what its author said or thinks."],
  statement: ["statement", "Its author tells of themselves, and does not ask."],
  answer_kind: ["answer kind", "The query asks when or how many, and it holds a time or a number."],
  new_name: ["new name", "The query asks who, what or where, and it holds a name."],
  newer: ["newer", "Of two memories that give one fact different values, the newer comes first."],
  reranker: ["reranker", "The reranking model's judgement."],
};
const COLOURS = { words: "Words", meaning: "Meaning", context: "Other signals", against: "Counts against" };

export const nameOf = (part) => PARTS[part]?.[0] ?? part;

function partsOf({ channels, priors }) {
  const ofChannels = Object.entries(channels).map(([name, { contribution }]) => ({
    name,
    value: contribution,
    colour: name.endsWith("vector") ? "meaning" : "words",
  }));
  const ofPriors = Object.entries(priors).map(([name, value]) => ({ name, value, colour: "context" }));
  return [...ofChannels, ...ofPriors.filter(({ value }) => value)];
}

// `combine` is "max" under a method that takes the best channel. The others then have no share.
export function bars(explain, combine) {
  const parts = partsOf(explain);
  const best = parts.reduce((one, other) => (other.value > one.value ? other : one));
  const weight = (part) => (combine === "max" && part !== best ? 0 : Math.abs(part.value));
  const total = parts.reduce((sum, part) => sum + weight(part), 0) || 1;
  return element("dl.bars", parts.map((part) => bar(part, Math.round((100 * weight(part)) / total))));
}

function bar({ name, value, colour }, percent) {
  const filled = element(`span.${value < 0 ? "against" : colour}`);
  filled.style.width = `${percent}%`;
  const share = element("span.share", `${value < 0 && percent ? "−" : ""}${percent}%`);
  const row = element("div", element("dt", nameOf(name)), element("dd", element("span.bar", filled), share));
  return having(row, { title: `${value.toFixed(3)}. ${PARTS[name]?.[1] ?? ""}` });
}

export function legend(results) {
  const shown = new Set(results.flatMap((result) => partsOf(result.explain).map(({ name }) => name)));
  const swatch = ([colour, label]) => [" ", element("span.key", element(`span.${colour}`), label)];
  return element(
    "details.legend",
    element("summary", "Legend: each bar is a share of the score", Object.entries(COLOURS).map(swatch)),
    facts("dl.facts", {
      score: "From 0 to 1. It orders the results of one search, and says nothing across searches.",
      ...Object.fromEntries(Object.entries(PARTS).filter(([name]) => shown.has(name)).map(([, part]) => part)),
    }),
  );
}
