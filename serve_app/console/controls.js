// The query, the filters and the options. Each field is named after its part of the place.

import { call } from "./api.js";
import { find } from "./dom.js";
import { filtersOf } from "./filters.js";

const form = find("#controls");
const fields = [...form.elements].filter((field) => field.name);
let shown = {};

export const enteredPlace = () => Object.fromEntries(fields.map((field) => [field.name, field.value]));

export const focusQuery = () => form.elements.query.focus();

export function startControls({ onChange, onSubmit }) {
  find("#options").open = matchMedia("(width >= 40rem)").matches; // on a phone they would fill the screen
  form.addEventListener("change", ({ target }) => {
    if (target.type === "text" || target.type === "search") target.value = target.value.trim();
    if (target !== form.elements.query) onChange();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    onSubmit();
  });
}

// A field whose part has not changed keeps what is being typed into it.
export function showControls(place) {
  for (const field of fields.filter(({ name }) => place[name] !== shown[name])) {
    if (field.options && place[field.name]) offer(field, place[field.name]);
    if (field.value !== (place[field.name] ?? "")) field.value = place[field.name] ?? "";
  }
  const filters = filtersOf(place).length;
  find("#filters").hidden = Boolean(place.family);
  find("#filters .badge").textContent = filters || "";
  if (filters > filtersOf(shown).length) find("#filters").open = true;
  for (const label of form.querySelectorAll(".for-searching")) label.hidden = !place.query;
  for (const label of form.querySelectorAll(".for-browsing")) label.hidden = Boolean(place.query || place.family);
  shown = place;
}

export function clearControls() {
  form.reset();
  shown = {};
}

export async function offerProfiles(signal) {
  const { profiles } = await call(signal, "/v1/profiles");
  for (const profile of profiles) for (const name of ["profile", "other"]) offer(form.elements[name], profile);
}

function offer(select, value) {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(value, value));
}
