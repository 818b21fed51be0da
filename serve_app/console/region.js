// Parts of the page that are loaded from the server, with their waiting and their failures.

import { announced, button, element, having, present } from "./dom.js";

const waiting = () => announced(element("p.waiting", "Loading…"));

function failure(error, retry) {
  return having(element("div.failure", element("p", error.message), button("Try again", retry)), { role: "alert" });
}

// Shows one subject at a time. The last one's content goes at once, and its late answers never arrive.
export class Region {
  #subject;
  #loading = new AbortController();

  constructor(root, retry) {
    this.root = root;
    this.retry = retry;
  }

  // `load` takes an abort signal and gives the content. It runs unless this subject is already shown.
  async show(subject, load) {
    if (subject === this.#subject) return;
    this.clear();
    this.#subject = subject;
    const { signal } = this.#loading;
    this.root.append(waiting());
    try {
      const content = await load(signal);
      if (!signal.aborted) this.root.replaceChildren(...present(content));
    } catch (error) {
      if (signal.aborted) return;
      this.#subject = undefined;
      this.root.replaceChildren(failure(error, this.retry ?? (() => this.show(subject, load))));
    }
  }

  clear() {
    this.#loading.abort();
    this.#loading = new AbortController();
    this.#subject = undefined;
    this.root.replaceChildren();
  }
}

// A part of something larger, which need not wait for it or fail with it.
export function later(load) {
  const region = new Region(element("div"));
  region.show("", load);
  return region.root;
}

// A list of `first` page's items, with a button that adds the next page.
export function paged(spec, first, pageAt, render) {
  const list = element(spec);
  const more = new Region(element("div.more"));
  function add({ items, next_cursor: cursor }) {
    list.append(...items.map(render));
    return cursor && button("Show more", () => more.show(cursor, () => addPageAt(cursor)));
  }
  async function addPageAt(cursor) {
    const shown = list.children.length;
    const next = add(await pageAt(cursor));
    list.children[shown]?.querySelector("a, summary")?.focus();
    return next;
  }
  more.root.append(...present(add(first)));
  return [list, more.root];
}
