// Coloured diffs.

import { h } from "./dom.js";
import { count, cut, inline, nameOf } from "./format.js";
import { icon } from "./icons.js";
import { link } from "./routes.js";
import { badge } from "./widgets.js";

const ROOT = "lineage { type root { lineageId type key } }";
export const CHANGES = `changes { kind path fromPath before after ${ROOT} }`;
export const CONFLICTS = `conflicts { path message base current incoming ${ROOT} }`;
const SHOWN = 50;
const LONGEST = 2000;

/** Long text with what differs from `other` marked. */
function marked(text, other) {
  if (!other || text.length < 24) return cut(text, LONGEST);
  let [start, end] = [0, 0];
  const shortest = Math.min(text.length, other.length);
  while (start < shortest && text[start] === other[start]) start++;
  while (end < shortest - start && text.at(-1 - end) === other.at(-1 - end)) end++;
  // Whole words read better, and hold whole characters.
  while (start > 0 && !/[ "]/.test(text[start - 1])) start--;
  while (end > 0 && !/[ "]/.test(text.at(-end))) end--;
  const before = start > 200 ? `…${text.slice(start - 200, start)}` : text.slice(0, start);
  return [
    before,
    h("mark", cut(text.slice(start, text.length - end), LONGEST)),
    cut(text.slice(text.length - end), 200),
  ];
}

function lines({ kind, before, after, fromPath }) {
  const line = (tag, sign, content) => h(`${tag}.diff-line`, h("span.sign", sign), h("span", content));
  if (kind === "MOVED") return line("div", "→", `moved from ${fromPath || "the top"}`);
  const [old, fresh] = [kind !== "ADDED" && inline(before), kind !== "REMOVED" && inline(after)];
  return [old && line("del", "−", marked(old, fresh)), fresh && line("ins", "+", marked(fresh, old))];
}

const rootLink = (root, branch) =>
  h(
    "a.diff-root",
    { href: link("entities", root.lineageId, { branch }) },
    icon("entity"),
    h("span.muted", root.type),
    nameOf(root),
  );

/** Changes, grouped by their root. */
export function diff(changes, branchId) {
  const groups = Map.groupBy(changes.slice(0, SHOWN), (change) => change.lineage.root.lineageId);
  const row = (change) =>
    h(
      ".change",
      h(
        ".change-path",
        h("code", change.path || "the whole entity"),
        h("span", `${change.lineage.type} · ${change.kind.toLowerCase()}`),
      ),
      lines(change),
    );
  return [
    [...groups.values()].map((group) => h(".diff", rootLink(group[0].lineage.root, branchId), group.map(row))),
    changes.length > SHOWN && h("p.muted", `And ${count(changes.length - SHOWN, "more change")}.`),
  ];
}

export function conflictList(conflicts) {
  const side = (label, value) => h("div", h("span.muted", label), h("code", cut(inline(value), 400)));
  const row = ({ lineage: { root }, path, message, base, current, incoming }) =>
    h(
      ".conflict",
      h(".row", badge("Conflict", "warn"), h("strong", nameOf(root)), h("code", path)),
      h("p.muted", message),
      h(".sides", side("Was", base), side("Is now", current), side("Would become", incoming)),
    );
  return [
    conflicts.slice(0, SHOWN).map(row),
    conflicts.length > SHOWN && h("p.muted", `And ${count(conflicts.length - SHOWN, "more conflict")}.`),
  ];
}
