// Every element is made here, and every string becomes a text node. So stored text is never markup.

export const find = (selector) => document.querySelector(selector);

// `spec` is a tag with its classes, such as "p.faint". Children that are empty or false are left out.
export function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  made.append(...present(children));
  return made;
}

export const present = (children) => [children].flat(Infinity).filter(Boolean);

export const having = (made, properties) => Object.assign(made, properties);

// Its direction is its own, so that Arabic, or a stray direction mark, cannot reorder what stands around it.
export const stored = (text) => element("bdi", text);

export const button = (label, onclick) => having(element("button.secondary", label), { type: "button", onclick });

export const announced = (made) => having(made, { role: "status" });

export const empty = (title, ...advice) => announced(element("div.empty", element("h2", title), element("p", advice)));

export function facts(spec, values) {
  const given = Object.entries(values).filter(([, value]) => present(value).length);
  return element(spec, given.map(([name, value]) => element("div", element("dt", name), element("dd", value))));
}
