// Finding a root: in the sidebar, and in the dialog that attaches one to a thread.

import { one, query } from "./api.js";
import { arrows, h, redraw } from "./dom.js";
import { nameOf } from "./format.js";
import { icon } from "./icons.js";
import { PAGE, latest, paged, resource } from "./loading.js";
import { link } from "./routes.js";
import { action, dialog, iconButton, loaded, moreButton } from "./widgets.js";

const ROOTS = `query($type: String, $branch: ID, $after: String) {
  lineages(type: $type, branchId: $branch, first: 100, after: $after) { ${PAGE} nodes { lineageId type key } }
}`;

/** The API finds a key only whole and by type, so that is asked beside filtering what has been loaded. */
async function withKey(types, key, branch) {
  const lookUps = types
    .slice(0, 50)
    .map(
      ({ name }, index) =>
        `l${index}: lineage(type: ${JSON.stringify(name)}, key: $key, branchId: $branch) { lineageId type key }`,
    );
  if (!key || !lookUps.length) return [];
  return Object.values(
    await query(`query($key: String, $branch: ID) { ${lookUps.join(" ")} }`, { key, branch }),
  ).filter(Boolean);
}

/** A list of roots with its filters. `render(item)` draws each root with `item`. */
export function rootFinder(types, branch) {
  let type = "";
  let text = "";
  const lists = latest((_, chosen) => paged((after) => one(ROOTS, { type: chosen || null, branch, after })));
  const exact = resource(() =>
    withKey(
      types.filter((each) => each.key && (!type || each.name === type)),
      text,
      branch,
    ),
  );

  function items({ nodes }, item) {
    const matches = (root) =>
      nameOf(root).toLowerCase().includes(text.toLowerCase()) && (!type || nodes.includes(root) || root.type === type);
    const found = new Map([...(exact.value ?? []), ...nodes].filter(matches).map((root) => [root.lineageId, root]));
    return found.size
      ? [...found.values()].map(item)
      : h("p.list-empty", text ? "Nothing matches." : "No entities yet.");
  }
  const filter = (change) => (event) => {
    change(event.target.value);
    exact.refresh();
    redraw();
  };
  return {
    refresh: () => lists(type).refresh(),
    render: (item) => [
      h(
        ".filters",
        h("input", {
          type: "search",
          placeholder: "Find by key",
          "aria-label": "Find by key",
          oninput: filter((value) => (text = value.trim())),
        }),
        h(
          "select",
          { "aria-label": "Type", onchange: filter((value) => (type = value)) },
          h("option", { value: "" }, "All"),
          types.map(({ name }) => h("option", name)),
        ),
      ),
      h(
        ".list",
        { onkeydown: arrows(".item") },
        loaded(lists(type), (page) => items(page, item)),
        moreButton(lists(type)),
      ),
    ],
  };
}

export const rootLabel = (root) => [icon("entity"), h("span.item-title", nameOf(root)), h("span.item-note", root.type)];

/** A handle that none of the attachments has: `trip`, then `trip_2`. */
export function handleFor(root, attachments) {
  const stem = root.type.replace(/\W/g, "").toLowerCase() || "entity";
  const taken = new Set(attachments.map((each) => each.handle));
  let handle = stem;
  for (let number = 2; taken.has(handle); number++) handle = `${stem}_${number}`;
  return handle;
}

export function pickRoot(types, branch, picked) {
  const finder = rootFinder(types, branch);
  dialog({
    title: "Attach an entity",
    body: (close) => [
      h("p.muted", "The agent is shown it, as it then is, at every step."),
      finder.render((root) =>
        h(
          "button.item",
          { type: "button", key: root.lineageId, onclick: action(async () => (close(), picked(root))) },
          rootLabel(root),
        ),
      ),
    ],
  });
}

export const attachmentChip = ({ handle, lineage }, branch, detach) =>
  h(
    "span.chip.attachment",
    { key: handle },
    h("a", { href: link("entities", lineage.lineageId, { branch }) }, h("span.muted", `@${handle} `), nameOf(lineage)),
    iconButton(`Detach ${nameOf(lineage)}`, "close", detach),
  );
