// Reading the records of a place. Memories and the other families have routes of their own, and here get one
// shape: a memory's. `place.family` is undefined for memories.

import { call, scopePath, withQuery } from "./api.js";
import { whereOf } from "./filters.js";
import { localNow } from "./format.js";

const PAGE = 50;
const REVISIONS = 10;
const NOUNS = {
  "topic-memory": ["topic", "topics"],
  experience: ["experience", "experiences"],
  skill: ["skill", "skills"],
};

export const nounsOf = (place) => NOUNS[place.family] ?? ["memory", "memories"];

export const askMemories = (signal, place, route, body) =>
  call(signal, `${scopePath(place.scope)}/memories/${route}`, body);

const familyPath = (place) => `${scopePath(place.scope)}/artifacts/${encodeURIComponent(place.family)}`;

export async function pageOfRecords(signal, place, cursor) {
  if (!place.family) {
    const { state, order } = place;
    return askMemories(signal, place, "list", { where: whereOf(place), state, order, limit: PAGE, cursor });
  }
  const page = await call(signal, withQuery(familyPath(place), { limit: PAGE, cursor }));
  return { ...page, items: page.items.map(asMemory) };
}

// Of the open record, the newest first.
export async function pageOfRevisions(signal, place, cursor) {
  if (!place.family) return askMemories(signal, place, "history", { id: place.open, limit: REVISIONS, cursor });
  const path = `${familyPath(place)}/${encodeURIComponent(place.open)}`;
  const page = await call(signal, withQuery(`${path}/revisions`, { limit: REVISIONS, cursor }));
  const read = ({ revision }, number) =>
    call(signal, cursor || number ? `${path}/revisions/${revision}` : `${path}?include_details=true`);
  return { ...page, items: (await Promise.all(page.items.map(read))).map(asMemory) };
}

// One search for each profile that the place compares. With `why`, each also says what became of that id.
export function searches(signal, place, why) {
  const { query, mode } = place;
  const asked = { query, mode, limit: Number(place.limit) || undefined, now: localNow(), explain: true, why };
  async function search(profile) {
    if (!place.family) return askMemories(signal, place, "search", { ...asked, profile, where: whereOf(place) });
    const answer = await call(signal, `${familyPath(place)}/search`, { ...asked, profile });
    return { ...answer, results: answer.results.map(asMemory) };
  }
  return Promise.all((place.other ? [place.profile, place.other] : [place.profile]).map(search));
}

function asMemory(artifact) {
  const { artifact_id: id, revision, created_at: updated, content, title, summary, details, lineage, explain } = artifact;
  const { context, tags, metadata, state } = details ?? lineage ?? {};
  const text = content ? asText(content) : [title, summary].filter(Boolean).join("\n");
  return { id, revision, updated, text, tags, metadata, state, explain, ...context };
}

function asText(content) {
  const given = Object.entries(content).filter(([, value]) => value && Object.keys(value).length);
  const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return given.map(([name, value]) => `${name}: ${written(value)}`).join("\n\n");
}
