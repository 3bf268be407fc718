// The first page: a thread is created with its first message.

import { ERRORS, mutate, one } from "./api.js";
import { composer, startTurn } from "./composer.js";
import { h, redraw } from "./dom.js";
import { cut } from "./format.js";
import { attachmentChip, handleFor, pickRoot } from "./roots.js";
import { go, link } from "./routes.js";
import { button, empty, header, toast } from "./widgets.js";

const CREATE = `mutation($id: ID, $agent: String!, $title: String, $attach: [AttachmentInput!], $draft: Boolean!) {
  threadCreate(id: $id, agent: $agent, title: $title, attach: $attach, draft: $draft) { ${ERRORS} }
}`;

export function newThreadView(signal, { agents, entityTypes, threads }, attachId) {
  let agent = agents[0];
  let draft = false;
  let attachments = [];

  function attach(lineage) {
    if (!lineage || attachments.some((each) => each.lineage.lineageId === lineage.lineageId)) return;
    attachments.push({ handle: handleFor(lineage, attachments), lineage });
    redraw();
  }
  if (attachId) {
    one("query($id: ID) { lineage(id: $id) { lineageId type key } }", { id: attachId }).then(attach, (error) =>
      toast(error.message, "bad"),
    );
  }

  const compose = composer(async (text, id) => {
    const attach = attachments.map(({ handle, lineage }) => ({ handle, lineageId: lineage.lineageId }));
    await mutate(CREATE, { id, agent: agent.name, title: cut(text.replace(/\s+/g, " "), 60), attach, draft });
    threads.refresh();
    await startTurn(id, text, id);
    if (!signal.aborted) go("threads", id);
  });

  const controls = () => [
    agents.length > 1 &&
      h(
        "select",
        { "aria-label": "Agent", onchange: (event) => ((agent = agents[event.target.selectedIndex]), redraw()) },
        agents.map(({ name }) => h("option", name)),
      ),
    button("Attach", "attach", () => pickRoot(entityTypes, null, attach), { class: "quiet" }),
    h(
      "label.button.quiet",
      { title: "Work on a branch, and merge it once you have reviewed it" },
      h("input", { type: "checkbox", onchange: (event) => (draft = event.target.checked) }),
      "Draft",
    ),
    attachments.map((each) =>
      attachmentChip(each, null, () => (attachments = attachments.filter((other) => other !== each))),
    ),
  ];

  const welcome = () =>
    h(
      ".welcome",
      h("img", { src: "inspector/icon.svg", alt: "", width: 48, height: 48 }),
      h("h2", `Ask ${agent.name}`),
      h("p.muted", agent.description, " Every change that it makes is a commit, which you can trace and undo."),
      compose({ placeholder: "Write a message", examples: agent.examples, controls: controls() }),
    );
  const noAgents = () =>
    empty(
      "thread",
      "This app has no agents",
      "Give App(agents=[…]) one to chat with it here.",
      h("a.button", { href: link("entities") }, "Browse entities"),
    );

  return () => h("main.view", header("New thread"), h(".scroll", agent ? welcome() : noAgents()));
}
