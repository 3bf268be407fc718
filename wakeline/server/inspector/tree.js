// An entity's data, in which every value is a link to who set it.

import { arrows, h, redraw } from "./dom.js";
import { count, cut, inline, isContainer, pointer } from "./format.js";
import { icon } from "./icons.js";

const PAGE = 50;
const OPEN_DEPTH = 2;

/** Gives a function that draws data. It remembers what has been folded. */
export function tree() {
  const toggled = new Map();
  const limits = new Map();

  function rows(container, path, depth, view) {
    const entries = Object.entries(container);
    const chosen = entries.findIndex(([key]) => `${view.selected}/`.startsWith(`${pointer(path, key)}/`));
    const limit = Math.max(limits.get(path) ?? PAGE, chosen + 1);
    const more = () => (limits.set(path, limit + 4 * PAGE), redraw());
    return h(
      "ul",
      entries.slice(0, limit).map(([key, value]) => row(key, value, pointer(path, key), depth, view, entries.length)),
      entries.length > limit &&
        h("li", h("button.button.quiet", { onclick: more }, `Show more of ${entries.length.toLocaleString("en")}`)),
    );
  }

  function row(key, value, path, depth, view, siblings) {
    const size = isContainer(value) ? Object.keys(value).length : 0;
    const open =
      size > 0 &&
      (toggled.get(path) ?? (view.selected?.startsWith(`${path}/`) || (depth < OPEN_DEPTH && siblings <= 12)));
    const fold = (to) => (toggled.set(path, to), redraw());
    const onkeydown = (event) => size && /^Arrow(Left|Right)$/.test(event.key) && fold(event.key === "ArrowRight");
    let shown;
    if (!isContainer(value)) {
      const kind = value === null || value === "" ? "null" : typeof value;
      shown = h("span.scalar", { class: kind }, kind === "string" ? cut(value, 400) : inline(value));
    } else if (Array.isArray(value)) shown = h("span.summary", count(size, "item"));
    else shown = h("span.summary", open || !size ? count(size, "field") : cut(inline(value), 120));
    return h(
      "li",
      { key },
      h(
        ".tree-row",
        { class: view.changed.has(path) && "changed" },
        size
          ? h(
              "button.fold",
              {
                tabindex: -1,
                "aria-label": `${open ? "Fold" : "Unfold"} ${key}`,
                "aria-expanded": Boolean(open),
                onclick: () => fold(!open),
              },
              icon("chevron"),
            )
          : h("span.fold"),
        h(
          "a.value",
          { href: view.href(path), "data-path": path, "aria-current": view.selected === path, onkeydown },
          h("span.name", key),
          shown,
        ),
      ),
      open && rows(value, path, depth + 1, view),
    );
  }

  /** `view` has the `selected` path, the set of `changed` paths, and `href(path)`. */
  return (data, view) => h(".tree.card", { onkeydown: arrows("a.value") }, rows(data, "", 0, view));
}
