// Views build fresh elements from their state, and the page is patched to match, which keeps focus, scroll and
// whatever is being typed. Strings only ever become text nodes or attribute values.

const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange", "onkeydown"];
const roots = new Map();
let scheduled = false;

const nodes = (children) =>
  [children]
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

function build(create, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  const props = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(props)) {
    if (name === "class") classes.push(value);
    else if (name === "key" || name === "mount") element[name] = value;
    // A handler that returned false would cancel its event.
    else if (HANDLERS.includes(name)) element[name] = (event) => void value(event);
    else if (name === "style") Object.assign(element.style, value);
    else if (value == null) continue;
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.some(Boolean)) element.setAttribute("class", classes.filter(Boolean).join(" "));
  for (const child of nodes(children)) element.append(child);
  return element;
}

/** `h("tag.class", props?, ...children)`. `key` names an element among its siblings; `mount` runs once it is shown. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

/** Like `h`, for SVG. */
export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);

function update(old, fresh, added) {
  if (old.nodeType === Node.TEXT_NODE) {
    // Appending keeps a selection in text that is being streamed.
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style")
      old.style.cssText = fresh.style.cssText; // The policy forbids setting the attribute.
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes], added);
}

function patch(parent, children, added) {
  const identity = (node) => `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;
  const spare = Map.groupBy([...parent.childNodes], identity);
  const wanted = children.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    if (old) update(old, fresh, added);
    else if (fresh instanceof Element) added.push(fresh);
    return old ?? fresh;
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function paint(root) {
  const added = [];
  patch(root, nodes(roots.get(root)()), added);
  for (const top of added) for (const element of [top, ...top.querySelectorAll("*")]) element.mount?.(element);
}

/** Keep an element's children equal to what `render` gives. Returns a function that stops that. */
export function show(root, render) {
  roots.set(root, render);
  paint(root);
  return () => roots.delete(root);
}

/** Say that some state has changed. */
export function redraw() {
  if (scheduled) return;
  scheduled = true;
  requestAnimationFrame(() => {
    scheduled = false;
    for (const root of roots.keys()) paint(root);
  });
}

/** A key handler with which the up and down arrows move between the matching elements. */
export const arrows = (selector) => (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches(selector)) return;
  const items = [...event.currentTarget.querySelectorAll(selector)];
  items[items.indexOf(event.target) + step]?.focus();
  event.preventDefault();
};
