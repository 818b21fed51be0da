// Keeps the page in step with the place in its address, and with the key.

import { call, hasKey, useKey } from "./api.js";
import { listing } from "./browse.js";
import { clearControls, enteredPlace, focusQuery, offerProfiles, showControls, startControls } from "./controls.js";
import { record } from "./detail.js";
import { element, empty, find } from "./dom.js";
import { NO_FILTERS } from "./filters.js";
import { overview } from "./overview.js";
import { closePicker, showScope, startPicker } from "./picker.js";
import { addressOf, currentPlace, go } from "./place.js";
import { Region } from "./region.js";
import { results } from "./search.js";

const signIn = find("#sign-in");
const detail = find("#detail");
const regions = Object.fromEntries(
  ["profiles", "overview", "results", "record"].map((name) => [name, new Region(find(`#${name}`), render)]),
);
let openId;

// Loads whatever the place needs and is not on the page, which includes what failed before.
function render() {
  if (!signIn.hidden) return;
  const place = currentPlace();
  const { open, ...listed } = place;
  document.title = [place.query, place.scope, "scopefuse console"].filter(Boolean).join(" · ");
  find("#change-key").hidden = !hasKey();
  showScope(place.scope);
  showControls(place);
  regions.profiles.show("", offerProfiles);
  regions.overview.show(place.scope ?? "", (signal) => place.scope && overview(signal, place.scope));
  regions.results.show(addressOf(listed), (signal) => {
    return place.scope ? (place.query ? results : listing)(signal, listed) : firstScope(signal);
  });
  regions.record.show(addressOf(place), (signal) => place.scope && open && record(signal, place));
  find("#close").href = addressOf(listed);
  showDetail(place.scope && open);
}

async function firstScope(signal) {
  const [first] = (await call(signal, "/v1/scopes?limit=1")).items;
  if (first) return go({ ...currentPlace(), scope: first.scope_id }, { replace: true });
  const title = hasKey() ? "This key opens no scope that exists" : "There are no scopes yet";
  return empty(title, "A scope begins with its first memory. Load some with ", element("code", "scopefuse ingest"), ".");
}

// The focus goes to a record as it opens, and back to its place in the list.
function showDetail(id) {
  if (id === openId) return;
  const links = [...document.querySelectorAll("#results .cards [data-id]")];
  detail.hidden = !id;
  for (const link of links) link.ariaCurrent = String(link.dataset.id === id);
  (id ? detail : links.find((link) => link.dataset.id === openId))?.focus();
  openId = id;
}

// Nothing that one key has read stays for the next.
function askForKey(refusal = "") {
  useKey("");
  for (const region of Object.values(regions)) region.clear();
  showScope("");
  closePicker();
  clearControls();
  showDetail(undefined);
  document.title = "scopefuse console";
  find("#refusal").textContent = refusal;
  signIn.hidden = false;
  signIn.elements.token.focus();
}

function refresh(place) {
  for (const name of ["overview", "results", "record"]) regions[name].clear();
  go(place);
}

startControls({
  onChange() {
    const [before, entered] = [currentPlace(), enteredPlace()];
    go({ ...before, ...entered, open: entered.family === (before.family ?? "") && before.open });
  },
  onSubmit: () => refresh({ ...currentPlace(), ...enteredPlace() }),
});
// The query goes along to another scope. Filters name one tenant's threads and authors, and stay behind.
startPicker((scope) => {
  if (scope !== currentPlace().scope) go({ ...enteredPlace(), ...NO_FILTERS, scope });
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  useKey(signIn.elements.token.value.trim(), signIn.elements.keep.checked);
  signIn.elements.token.value = "";
  signIn.hidden = true;
  render();
  focusQuery();
});
find("#change-key").addEventListener("click", () => {
  askForKey();
  go({});
});
addEventListener("keyrefused", ({ detail: reason }) => askForKey(hasKey() ? `That key was refused: ${reason}.` : ""));
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  if (event.key === "Escape" && openId && !isTyping) find("#close").click();
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    focusQuery();
  }
});
addEventListener("hashchange", render);
if (matchMedia("(hover: hover)").matches) focusQuery(); // on a phone, that would raise the keyboard
render();
