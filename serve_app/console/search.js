// A query's results, under one profile or two side by side.

import { filterRemover } from "./browse.js";
import { card, excerpt, prose } from "./cards.js";
import { announced, element, empty } from "./dom.js";
import { counted } from "./format.js";
import { linkTo } from "./place.js";
import { nounsOf, searches } from "./records.js";
import { bars, legend } from "./scores.js";
import { finder } from "./why.js";

const MODES = { hybrid: "words and meaning", text: "words", vector: "meaning" };
const PASSAGES = { l0: "its abstract (layer l0)", l1: "its overview (layer l1)", heading: "its title and summary" };
const WENT_WITHOUT = {
  "unembedded-records": "Some records have no vector yet.",
  "query-script": "The model does not cover this query's script.",
  "record-script": "The model does not cover the script of some records.",
  "text-fallback": "The model did not answer, so only words were searched.",
  "scope-profile": "The scope's profile is no longer in the settings.",
  "damaged-shard": "The shard is damaged, so its newest writes were not searched.",
};

export async function results(signal, place) {
  const answers = await searches(signal, place);
  if (!answers[0].explain) return empty("This scope holds no memories");
  const all = answers.flatMap((answer) => answer.results);
  const counts = answers.map(({ results, explain }) => `${counted(results.length, "result")} with ${explain.profile}`);
  const browser = linkTo({ ...place, query: "" }, "a", `Browse the ${nounsOf(place)[1]}`);
  return [
    element("div.title", announced(element("h2", counts.join(", "))), filterRemover(place), browser),
    place.state && element("p.warning", "Forgotten memories are never searched, so these results are active ones."),
    finder(signal, place),
    all.length && legend(all),
    element("div.columns", answers.map((answer, side) => column(place, answer, answers[1 - side]))),
  ];
}

function column(place, answer, other) {
  const { profile, mode, fusion, stages, dates, relevance } = answer.explain;
  const milliseconds = stages.reduce((sum, stage) => sum + stage.ms, 0).toFixed(0);
  const how = [`By ${MODES[mode]} (${fusion.method}), in ${milliseconds} ms.`, ...dates.map(reading)].join(" ");
  const reason = relevance?.left_out ? "Nothing is close enough to the query to be relevant." : "Nothing matches the query.";
  return element(
    "section.column",
    element("p.faint", other && element("strong", `${profile}. `), how),
    answer.went_without.map((what) => element("p.warning", WENT_WITHOUT[what] ?? `It went without ${what}.`)),
    answer.results.length
      ? element("ol.cards.ranked", answer.results.map((found) => result(place, found, fusion.combine, other)))
      : empty("No results", reason),
  );
}

const reading = ({ text, first, last }) => `“${text}” is ${first}${last === first ? "" : ` to ${last}`}.`;

function result(place, found, combine, other) {
  const { score, rerank_score: reranked } = found.explain;
  const heading = [
    other && element("span.shift", placeIn(other, found.id)),
    element("span.score", score.toFixed(3), reranked !== null && ` · reranker ${reranked.toFixed(3)}`),
  ];
  return card(place, found, { heading, body: matches(place, found), footer: bars(found.explain, combine) });
}

function placeIn({ results, explain }, id) {
  const rank = results.findIndex((found) => found.id === id) + 1;
  return `${rank ? `rank ${rank}` : "not"} in ${explain.profile}`;
}

// Each channel names its best passage. Of those with one name, one with matching words is shown.
function matches(place, found) {
  const passages = new Map();
  for (const { passage } of Object.values(found.explain.channels)) {
    if (passage && !passages.get(passage.name)?.highlights.length) passages.set(passage.name, passage);
  }
  const own = passages.get("text");
  passages.delete("text");
  const label = ({ name }) => element("p.faint", `Matched in ${PASSAGES[name] ?? name}`);
  const elsewhere = [...passages.values()].map((passage) => element("div.elsewhere", label(passage), highlighted(passage)));
  return [own ? highlighted(own) : !place.family && excerpt(found), elsewhere];
}

function highlighted({ snippet, highlights }) {
  const characters = [...snippet]; // the offsets count code points
  const edges = [0, ...highlights.flat()];
  const pieces = edges.map((start, number) => characters.slice(start, edges[number + 1]).join(""));
  return prose(pieces.map((piece, number) => (number % 2 ? element("mark", piece) : piece)));
}
