// The inspector: chooses the view that the address names.

import { access, one, query, token } from "./api.js";
import { approvalsView, waitingApprovals } from "./approvals.js";
import { commitsView } from "./commits.js";
import { h, redraw, show } from "./dom.js";
import { entityView, typesView } from "./entity.js";
import { PAGE, latest, paged, resource } from "./loading.js";
import { newThreadView } from "./new-thread.js";
import { currentRoute, go, link } from "./routes.js";
import { sidebar, submitToken, tokenField } from "./sidebar.js";
import { threadView, turnView } from "./thread.js";
import { action, empty, iconButton, loaded, notice } from "./widgets.js";

const THREADS = `query($after: String) { threads(first: 30, after: $after) {
  ${PAGE} nodes { id title agent createdAt branch { id } forkedFrom { id } }
} }`;
const SHORTCUTS = {
  n: () => go("threads"),
  e: () => go("entities"),
  c: () => go("commits"),
  a: () => go("approvals"),
  "/": () => document.querySelector(".composer textarea, .filters input")?.focus(),
};
let menuOpen = false;

const app = resource(async () => ({
  ...(await query("{ agents { name description examples } entityTypes { name description key jsonSchema } }")),
  threads: paged((after) => one(THREADS, { after })),
  approvals: waitingApprovals(new AbortController().signal),
}));

const views = latest((signal, section, id, branch, attach) => {
  if (section === "threads") return id ? threadView(signal, app.value, id) : newThreadView(signal, app.value, attach);
  if (section === "entities") return id ? entityView(signal, app.value, id, branch) : typesView(app.value, branch);
  if (section === "turns" && id) return turnView(signal, id);
  if (section === "commits") return commitsView(signal, id, branch);
  if (section === "approvals") return approvalsView(app.value.approvals);
  return () =>
    h(
      "main.view",
      empty(
        "alert",
        "There is no such page",
        "Check the address.",
        h("a.button", { href: link("threads") }, "New thread"),
      ),
    );
});

const signIn = () =>
  h(
    "main.welcome.sign-in",
    h("img", { src: "inspector/icon.svg", alt: "", width: 48, height: 48 }),
    h("h2", "This server asks for a token"),
    h("p.muted", "It is sent as a bearer token, and kept only in this tab."),
    h(
      "form.card.stack",
      { onsubmit: action(submitToken) },
      token() && notice("bad", "The server refused the last token. It may have expired."),
      tokenField(),
      h("button.button.primary", "Continue"),
    ),
  );

function setMenu(open) {
  menuOpen = open;
  redraw();
}

function page() {
  const route = currentRoute();
  const address = [route.section, route.id, route.branch, route.attach];
  return [
    h(
      "button.skip.button",
      { onclick: () => document.querySelector("main").querySelector("textarea, a, button")?.focus() },
      "Skip to the content",
    ),
    iconButton("Menu", "menu", () => setMenu(!menuOpen), { class: "menu-button", "aria-expanded": menuOpen }),
    sidebar(app.value, route, menuOpen),
    menuOpen && h(".veil", { onclick: () => setMenu(false) }),
    h(".content", { key: String(address) }, views(...address)(route)),
  ];
}

show(document.getElementById("app"), () => (access.refused ? signIn() : loaded(app, page)));

addEventListener("hashchange", () => {
  const { section, id } = currentRoute();
  document.querySelector("dialog[open]")?.close();
  setMenu(menuOpen && section === "entities" && !id); // The list to choose from is in the menu.
});
// No subscription tells of new threads, or of the approvals that went with a deleted one.
addEventListener("focus", () => {
  app.value?.threads.refresh();
  app.value?.approvals.refresh();
});
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const typing = event.target.matches("input, textarea, select");
  if (event.key === "Escape") {
    if (typing) event.target.blur();
    setMenu(false);
  } else if (!typing && Object.hasOwn(SHORTCUTS, event.key)) {
    event.preventDefault();
    SHORTCUTS[event.key]();
  }
});
setInterval(() => document.hidden || redraw(), 1000); // For the clocks.
