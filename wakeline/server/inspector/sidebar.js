// The navigation, with the list of threads or of entities.

import { token, useToken } from "./api.js";
import { arrows, h } from "./dom.js";
import { ago } from "./format.js";
import { icon } from "./icons.js";
import { latest } from "./loading.js";
import { rootFinder, rootLabel } from "./roots.js";
import { link } from "./routes.js";
import { connection, onCommits } from "./socket.js";
import { threadBadge, threadTitle } from "./thread.js";
import { badge, button, dialog, iconButton, loaded, moreButton } from "./widgets.js";

const SECTIONS = [
  ["threads", "Threads", "thread"],
  ["entities", "Entities", "entity"],
  ["commits", "Commits", "commit"],
  ["approvals", "Approvals", "approval"],
];
const STATES = { live: "Live", connecting: "Connecting", reconnecting: "Reconnecting" };
const THEME = "wakeline theme";

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing the system's theme goes back to following the system.
  localStorage.setItem(THEME, (document.documentElement.dataset.theme = chosen === system ? "" : chosen));
}

export const tokenField = () =>
  h(
    "label.field",
    "API key or token",
    h("input", {
      name: "token",
      type: "password",
      required: true,
      autocomplete: "off",
      pattern: "[ -~]+",
      mount: (input) => input.focus(),
    }),
  );

export const submitToken = (form) => useToken(form.elements.token.value.trim().replace(/^Bearer +/i, ""));

const askForToken = () =>
  dialog({
    title: "Token",
    verb: "Use this token",
    body: () => [
      tokenField(),
      h("p.muted", "It is sent as a bearer token, and kept only in this tab."),
      token() &&
        h(
          ".row",
          button("Forget the current token", "trash", () => useToken(null)),
        ),
    ],
    submit: submitToken,
  });

const finders = latest((signal, types, branch) => {
  const finder = rootFinder(types, branch);
  onCommits(signal, branch, finder.refresh);
  return finder;
});

function entityList({ entityTypes }, { id, branch }) {
  const item = (root) =>
    h(
      "a.item",
      {
        key: root.lineageId,
        href: link("entities", root.lineageId, { branch }),
        "aria-current": root.lineageId === id,
      },
      rootLabel(root),
    );
  return [
    h(
      ".list-head",
      h("h2", "Entities"),
      branch && [badge("On a branch", "branch"), h("a", { href: link("entities") }, "Leave")],
    ),
    finders(
      entityTypes.map(({ name, key }) => ({ name, key })),
      branch,
    ).render(item),
  ];
}

function threadList({ threads }, { id }) {
  const item = (thread) =>
    h(
      "a.item",
      { key: thread.id, href: link("threads", thread.id), "aria-current": thread.id === id },
      h("span.item-title", threadTitle(thread), h("span.item-note", `${thread.agent} · ${ago(thread.createdAt)}`)),
      threadBadge(thread),
    );
  return [
    h(
      ".list-head",
      h("h2", "Threads"),
      h(
        "a.button.quiet",
        { href: link("threads"), "aria-label": "New thread", title: "New thread (N)" },
        icon("plus"),
        "New",
      ),
    ),
    h(
      ".list",
      { onkeydown: arrows(".item") },
      loaded(threads, ({ nodes }) => (nodes.length ? nodes.map(item) : h("p.list-empty", "No threads yet."))),
      moreButton(threads),
    ),
  ];
}

export function sidebar(app, route, open) {
  const waiting = app.approvals.value?.totalCount;
  const section = ([name, label, symbol]) =>
    h(
      "a.item",
      { href: link(name), "aria-current": route.section === name && "page" },
      icon(symbol),
      h("span.item-title", label),
      name === "approvals" && waiting > 0 && badge(waiting, "warn"),
    );
  const listing = route.section === "entities";
  return h(
    ".sidebar",
    { class: open && "open" },
    h(
      "a.brand",
      { href: link("threads") },
      h("img", { src: "inspector/icon.svg", alt: "", width: 24, height: 24 }),
      "Wakeline",
    ),
    h("nav", { "aria-label": "Sections", onkeydown: arrows(".item") }, SECTIONS.map(section)),
    h(
      "nav.listing",
      { key: listing ? `entities ${route.branch}` : "threads", "aria-label": listing ? "Entities" : "Threads" },
      listing ? entityList(app, route) : threadList(app, route),
    ),
    h(
      "footer",
      h("span.connection", { class: connection.state, role: "status" }, STATES[connection.state]),
      h("a.icon-button", { href: "graphql", title: "GraphiQL", "aria-label": "GraphiQL" }, icon("code")),
      iconButton("Token", "key", askForToken, { class: token() && "on" }),
      iconButton("Switch theme", "theme", switchTheme),
    ),
  );
}
