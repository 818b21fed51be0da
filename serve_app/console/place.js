// The place is all that the page shows: scope, query, filters and the open record. It lives in the address's
// fragment, so every view has a link, Back works, and no proxy logs a query. What is not set is undefined.

import { element, having } from "./dom.js";

export const currentPlace = () => withoutBlanks(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));

export const addressOf = (place) => `#${new URLSearchParams(withoutBlanks(place))}`;

export const linkTo = (place, spec, ...children) => having(element(spec, children), { href: addressOf(place) });

// With `replace`, Back will skip the place that is left.
export function go(place, { replace = false } = {}) {
  const isNew = !replace && addressOf(place) !== addressOf(currentPlace());
  history[isNew ? "pushState" : "replaceState"](null, "", addressOf(place));
  dispatchEvent(new Event("hashchange"));
}

function withoutBlanks(place) {
  const given = Object.entries(place).filter(([, value]) => value);
  return Object.fromEntries(given.sort(([one], [other]) => one.localeCompare(other)));
}
