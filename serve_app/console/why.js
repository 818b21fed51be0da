// Why a search did not return a record, in plain words, and a way to choose that record.

import { excerpt, opener } from "./cards.js";
import { element, facts, having } from "./dom.js";
import { filtersOf, whereOf } from "./filters.js";
import { go } from "./place.js";
import { askMemories, nounsOf, searches } from "./records.js";
import { Region } from "./region.js";
import { nameOf } from "./scores.js";

const CANDIDATES = 5;
const OUTRANKED = "It matches, but too many others match better.";
const UNDER_A_THRESHOLD = "It matches, but its score is under a threshold.";
const ADVICE_FOR_PROGRAMS = /; `.*/;
// By the stage at which it was lost.
const CAUSES = {
  absent: "The scope does not hold it.",
  inactive: "It is not active, and only active records are searched.",
  filtered: "The filters leave it out.",
  no_vector: "It has no vector to compare, so only its words can find it.",
  not_admitted: "It has too little in common with the query.",
  below_depth: OUTRANKED,
  rescore: OUTRANKED,
  rerank_budget: OUTRANKED,
  fuse: "It was found only in a way to which this profile gives no weight.",
  relevance: "It matches too weakly to count as relevant.",
  repeats: "It says the same as another memory, which stands for both.",
  min_score: UNDER_A_THRESHOLD,
  thresholds: UNDER_A_THRESHOLD,
  fetch: "It was forgotten or deleted while the search ran.",
  rerank: "The reranker left it out.",
  limit: "It matches, but ranks below the limit. A higher limit would show it.",
};

// For the open record, under each profile that the place compares.
export async function verdicts(signal, place) {
  const explanations = (await searches(signal, place, place.open)).map((answer) => answer.explain).filter(Boolean);
  const isFiltered = explanations.some(({ why }) => why.stage === "filtered");
  const failed = isFiltered ? await failedFilters(signal, place) : [];
  return explanations.map((explanation) => verdict(explanation, failed));
}

function verdict({ profile, why: { stage, reason, channels } }, failed) {
  if (stage === "returned") return element("div.verdict.returned", element("strong", `Returned by ${profile}: ${reason}.`));
  const byChannel = Object.entries(stage === "filtered" ? {} : channels);
  const repeatsTheChannels = byChannel.some(([name, own]) => reason.includes(`${name}: ${own}`));
  return element(
    "div.verdict",
    element("strong", `Not returned by ${profile}`),
    element("p", CAUSES[stage]),
    facts("dl.facts", {
      ...Object.fromEntries(byChannel.map(([name, own]) => [`By ${nameOf(name)}`, own])),
      "Fails on": failed.join(", "),
      Then: byChannel.length && !repeatsTheChannels && reason.replace(ADVICE_FOR_PROGRAMS, ""),
      State: stage === "inactive" && reason,
    }),
  );
}

async function failedFilters(signal, place) {
  const names = filtersOf(place);
  const ask = (name) => askMemories(signal, place, "list", { ids: [place.open], where: whereOf(place, [name]) });
  const pages = await Promise.all(names.map(ask));
  return names.filter((_, number) => !pages[number].count);
}

export function finder(signal, place) {
  const input = having(element("input"), { required: true, maxLength: 512 });
  const label = element("label", place.family ? "Its id" : "Its id, or some of its words", input);
  const form = element("form.finder", label, element("button.secondary", "Find"));
  const found = new Region(element("div"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const typed = input.value.trim();
    found.clear();
    if (place.family) go({ ...place, open: typed });
    else found.show(typed, () => candidates(signal, place, typed));
  };
  const question = element("summary", `Why was a certain ${nounsOf(place)[0]} not returned?`);
  return element("details.missing", question, form, found.root);
}

async function candidates(signal, place, typed) {
  const { items } = await askMemories(signal, place, "list", { ids: [typed] });
  if (items.length) return go({ ...place, open: typed });
  const { results } = await askMemories(signal, place, "search", { query: typed, fill: true, limit: CANDIDATES });
  if (!results.length) return element("p.faint", "No memory has that id or those words.");
  const choices = results.map((memory) => element("li", opener(place, memory.id), excerpt(memory)));
  return [element("p.faint", "Choose one:"), element("ol.lines", choices)];
}
