// Whatever comes from the server enters the page as text nodes, never as markup.

const form = document.querySelector("#search");
const signIn = document.querySelector("#sign-in");
const status = document.querySelector("#status");
const fields = form.elements;
const WENT_WITHOUT = {
  "unembedded-records": "Some records have no vector yet.",
  "query-script": "The model does not cover this query's script.",
  "record-script": "The model does not cover the script of some records.",
  "text-fallback": "The model did not answer, so only text was searched.",
  "scope-profile": "The scope's profile is no longer in the settings.",
  "damaged-shard": "The shard is damaged, so its newest writes were not searched.",
};

let token = ""; // never stored, so it ends with the page
let newestSearch = 0;
let newestListing = 0;

async function call(path, body) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server does not answer.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401) {
    signIn.hidden = false;
    signIn.elements.token.focus();
    throw new Error((token && answer.error?.message) || "This server needs an access key.");
  }
  if (!response.ok) {
    throw new Error(answer.error?.message ?? `The server answered ${response.status}.`);
  }
  return { ...answer, wentWithout: response.headers.get("X-Scopefuse-Degraded")?.split(", ") ?? [] };
}

function tell(text, failed = false) {
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

function offer(list, values, nothing) {
  list.replaceChildren(...(nothing ? [new Option(nothing, "")] : []), ...values.map((value) => new Option(value, value)));
}

function copyOf(template, texts) {
  const copy = document.querySelector(template).content.firstElementChild.cloneNode(true);
  for (const [selector, text] of Object.entries(texts)) copy.querySelector(selector).textContent = text;
  return copy;
}

async function offerScopes(typed) {
  const filter = typed.trim() && `&${new URLSearchParams({ query: typed, query_field: "scope_id" })}`;
  const number = ++newestListing;
  const { items } = await call(`/v1/scopes?limit=100${filter}`);
  // An id that a server picked says nothing without the title.
  const options = items.map((scope) => new Option(scope.title, scope.scope_id));
  if (number === newestListing) document.querySelector("#scopes").replaceChildren(...options);
  return items.map((scope) => scope.scope_id);
}

async function start() {
  const [capabilities, { profiles }, scopes] = await Promise.all([call("/v1/capabilities"), call("/v1/profiles"), offerScopes("")]);
  offer(fields.family, capabilities.artifact_families);
  offer(fields.mode, capabilities.search_modes.includes("hybrid") ? ["hybrid", "text", "vector"] : ["text"], "best available");
  offer(fields.profile, profiles, "the scope's");
  offer(fields.other, profiles, "nothing");
  signIn.hidden = true;
  fields.scope.value ||= scopes[0] ?? "";
  fields.query.focus();
  tell(scopes.length ? "" : "There are no scopes yet. Load some memories with scopefuse ingest.");
}

// A memory as the search of the other families gives an artifact.
function asArtifact({ id, revision, kind, text, tags, metadata, thread, position, author, time, created, repeats, explain }) {
  const context = { thread, position, author, time: time ?? created };
  return { artifact_id: id, revision, content: { kind, text }, lineage: { context, tags, metadata }, repeats, explain };
}

async function search(profile) {
  const scope = `/v1/scopes/${encodeURIComponent(fields.scope.value)}`;
  const body = { query: fields.query.value, explain: true, profile: profile || undefined, mode: fields.mode.value || undefined };
  if (fields.family.value !== "atomic-memory") return call(`${scope}/artifacts/${fields.family.value}/search`, body);
  const answer = await call(`${scope}/memories/search`, body);
  if (answer.explain) return { ...answer, results: answer.results.map(asArtifact) };
  await call(`${scope}/settings`); // fails if there is no such scope
  throw new Error("This scope holds no memories.");
}

function highlighted({ snippet, highlights }) {
  const characters = [...snippet]; // the offsets count code points
  const parts = [];
  let shown = 0;
  for (const [start, end] of highlights) {
    const mark = document.createElement("mark");
    mark.textContent = characters.slice(start, end).join("");
    parts.push(characters.slice(shown, start).join(""), mark);
    shown = end;
  }
  return [...parts, characters.slice(shown).join("")];
}

// Under a method that takes the best channel, the others have no share.
function shares(explain, combine) {
  const channels = Object.entries(explain.channels).map(([name, own]) => [name, own.contribution]);
  const best = channels.reduce((one, other) => (other[1] > one[1] ? other : one));
  const parts = [...channels, ...Object.entries(explain.priors).filter(([, value]) => value)];
  const counted = (part) => (combine === "max" && part !== best ? 0 : Math.abs(part[1]));
  const total = parts.reduce((sum, part) => sum + counted(part), 0) || 1;
  return parts.map((part) => {
    const [name, value] = part;
    const percent = `${Math.round((100 * counted(part)) / total)}%`;
    const row = copyOf("#share", { dt: name, ".value": `${value.toFixed(3)} · ${value < 0 && counted(part) ? "-" : ""}${percent}` });
    Object.assign(row.querySelector(".bar span"), { className: value < 0 ? "against" : "" }).style.width = percent;
    return row;
  });
}

function result(found, answer, other) {
  const { context, tags, metadata } = found.lineage;
  const { score, rerank_score: reranked } = found.explain;
  const otherRank = other?.results.findIndex((own) => own.artifact_id === found.artifact_id) + 1;
  const repeated = found.repeats?.length && `stored ${found.repeats.length + 1} times`;
  const item = copyOf("#result", {
    ".id": found.artifact_id,
    ".shift": other ? (otherRank ? `rank ${otherRank} in ${other.explain.profile}` : `not in ${other.explain.profile}`) : "",
    ".score": score.toFixed(3) + (reranked === null ? "" : ` · reranker ${reranked.toFixed(3)}`),
    ".facts": [context.author, context.time.slice(0, 10), context.thread, ...tags.map((tag) => `#${tag}`), repeated].filter(Boolean).join(" · "),
    pre: JSON.stringify({ revision: found.revision, content: found.content, context, metadata }, null, 2),
  });
  const passages = Object.values(found.explain.channels).map((channel) => channel.passage).filter(Boolean);
  const passage = passages.find((own) => own.highlights.length) ?? passages[0];
  item.querySelector(".snippet").append(...highlighted(passage));
  item.querySelector(".shares").append(...shares(found.explain, answer.explain.fusion.combine));
  return item;
}

function column(answer, other) {
  const { profile, mode, fusion, stages, relevance } = answer.explain;
  const milliseconds = stages.reduce((sum, stage) => sum + stage.ms, 0);
  const notes = answer.wentWithout.map((reason) => WENT_WITHOUT[reason] ?? `It went without: ${reason}.`);
  const nothing = relevance?.left_out ? "No results. Nothing is relevant." : "No results.";
  const facts = [`${mode}, ${fusion.method}, ${milliseconds.toFixed(0)} ms.`, ...notes, answer.results.length ? "" : nothing];
  const section = copyOf("#column", { h2: profile, ".facts": facts.join(" ") });
  section.querySelector("ol").append(...answer.results.map((found) => result(found, answer, other)));
  return section;
}

async function show() {
  const number = ++newestSearch;
  const columns = document.querySelector("#columns");
  tell("Searching…");
  try {
    const answers = await Promise.all([fields.profile.value, ...(fields.other.value ? [fields.other.value] : [])].map(search));
    if (number !== newestSearch) return;
    columns.replaceChildren(...answers.map((answer, place) => column(answer, answers[1 - place])));
    tell(`Found ${answers.map((answer) => `${answer.results.length} with ${answer.explain.profile}`).join(", and ")}.`);
  } catch (error) {
    if (number !== newestSearch) return;
    columns.replaceChildren();
    tell(error.message, true);
  }
}

const reporting = (work) => work.catch((error) => tell(error.message, true));

form.addEventListener("submit", (event) => {
  event.preventDefault();
  show();
});
form.addEventListener("change", ({ target }) => target !== fields.query && form.checkValidity() && show());
fields.scope.addEventListener("input", () => reporting(offerScopes(fields.scope.value)));
// A browser suggests only what matches the field's text, so a click empties it to show every scope.
fields.scope.addEventListener("pointerdown", () => {
  if (document.activeElement === fields.scope) return;
  [fields.scope.placeholder, fields.scope.value] = [fields.scope.value, ""];
  reporting(offerScopes(""));
});
fields.scope.addEventListener("blur", () => {
  fields.scope.value ||= fields.scope.placeholder;
  fields.scope.placeholder = "";
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token = signIn.elements.token.value.trim();
  reporting(start());
});
reporting(start());
