// The scope picker. The server does the matching, so it works with any number of scopes.

import { call, withQuery } from "./api.js";
import { element, find, having, stored } from "./dom.js";
import { Region } from "./region.js";

const SHOWN = 50;
const TYPING_PAUSE_MS = 150;

const input = find("#scope");
const popup = new Region(find("#scopes"));
let chosen = "";
let onChoice;
let offering; // settles once the popup holds the scopes that match the input

const isEdited = () => input.classList.contains("edited");
const typedText = () => (isEdited() ? input.value.trim() : "");
const options = () => [...popup.root.querySelectorAll("li")];
const isMarked = (option) => option.ariaSelected === "true";

export function startPicker(choose) {
  onChoice = choose;
  input.addEventListener("focus", () => input.select());
  input.addEventListener("click", () => popup.root.hidden && open());
  input.addEventListener("input", () => {
    input.classList.add("edited");
    open();
  });
  input.addEventListener("keydown", onKey);
  input.addEventListener("blur", () => (typedText() ? settle() : closePicker()));
  popup.root.addEventListener("mousedown", (event) => event.preventDefault()); // the input keeps the focus
}

export function showScope(scope = "") {
  if (scope === chosen) return;
  chosen = scope;
  if (!isEdited()) input.value = scope;
}

function open() {
  setOpen(true);
  popup.clear();
  offering = popup.show("", (signal) => offer(signal, typedText()));
}

export function closePicker() {
  popup.clear();
  setOpen(false);
  input.classList.remove("edited");
  input.value = chosen;
}

function setOpen(isOpen) {
  popup.root.hidden = !isOpen;
  input.ariaExpanded = String(isOpen);
  input.removeAttribute("aria-activedescendant");
}

function choose(scope) {
  closePicker();
  onChoice(scope);
}

async function offer(signal, typed) {
  if (typed) await new Promise((resume) => setTimeout(resume, TYPING_PAUSE_MS));
  // The id itself is asked for too, since a page of ids that hold "user-1" may end before it.
  const [page, starting] = await Promise.all([
    call(signal, withQuery("/v1/scopes", { search: typed, limit: SHOWN })),
    typed && !typed.includes("/") && call(signal, withQuery("/v1/scopes", { prefix: typed, limit: 1 })),
  ]);
  const isNamed = ({ scope_id: id, title }) => [id, title].some((name) => name.toLowerCase() === typed.toLowerCase());
  const best = [...(starting?.items ?? []), ...page.items].filter(isNamed);
  const scopes = new Map([...best, ...page.items].map((scope) => [scope.scope_id, scope]));
  if (!scopes.size) return element("p.faint", "No scope matches.");
  const list = having(element("ul", [...scopes.values()].map(option)), { role: "listbox", ariaLabel: "Scopes" });
  if (typed && (best.length || scopes.size === 1)) mark(list.firstChild);
  return [
    list,
    page.next_cursor && element("p.faint", "There are more. Type to narrow the list."),
  ];
}

function option({ scope_id: id, title }, number) {
  const made = element("li", stored(title), title !== id && element("span.faint", stored(id)));
  return having(made, { role: "option", id: `scope-${number}`, onclick: () => choose(id) });
}

// Takes the marked option, or else the text as it is, whose failure the page then explains.
async function settle() {
  const awaited = offering;
  await awaited;
  if (awaited !== offering || popup.root.hidden) return;
  const marked = options().find(isMarked);
  if (marked) marked.click();
  else if (typedText()) choose(typedText());
  else closePicker();
}

function onKey(event) {
  if (event.isComposing) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && popup.root.hidden) open();
  else if (step) move(step);
  else if (event.key === "Enter") settle();
  else if (event.key === "Escape" && !popup.root.hidden) closePicker();
  else return;
  event.preventDefault();
}

function move(step) {
  const all = options();
  const at = all.findIndex(isMarked);
  if (all.length) mark(all.at(at < 0 && step < 0 ? -1 : (at + step) % all.length));
}

function mark(option) {
  for (const each of option.parentElement.children) each.ariaSelected = String(each === option);
  input.setAttribute("aria-activedescendant", option.id);
  option.scrollIntoView({ block: "nearest" });
}
