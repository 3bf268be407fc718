// A thread: its chat, with the timeline of one turn beside it.

import { ERRORS, mutate, one } from "./api.js";
import { composer, startTurn } from "./composer.js";
import { conversation } from "./conversation.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { latest, resource } from "./loading.js";
import { merge } from "./review.js";
import { attachmentChip, handleFor, pickRoot } from "./roots.js";
import { currentRoute, go, link } from "./routes.js";
import { onCommits } from "./socket.js";
import { stepsOf, timeline } from "./timeline.js";
import { turnEntry } from "./turn.js";
import { badge, button, dialog, empty, header, iconButton, loaded, panel, toast } from "./widgets.js";

const UPDATE = `mutation($id: ID!, $title: String, $attach: [AttachmentInput!], $detach: [String!]) {
  threadUpdate(threadId: $id, title: $title, attach: $attach, detach: $detach) { ${ERRORS} }
}`;
const FORK = `mutation($id: ID!, $step: ID) {
  threadFork(threadId: $id, stepExecutionId: $step) { thread { id } ${ERRORS} }
}`;
const DELETE = `mutation($id: ID!) { threadDelete(threadId: $id) { ${ERRORS} } }`;
const DISCARD = `mutation($id: ID!) { branchDiscard(branchId: $id) { ${ERRORS} } }`;
const CANCEL = `mutation($id: ID!) { turnCancel(turnId: $id) { ${ERRORS} } }`;

export const threadTitle = (thread) => thread.title ?? "Untitled thread";
export const threadBadge = ({ branch, forkedFrom }) => branch && badge(forkedFrom ? "Fork" : "Draft", "branch");

export function threadView(signal, { agents, approvals, entityTypes, threads }, id) {
  let steps = null;
  let changes = null;
  let revealed = null;
  const chat = conversation(signal, id, () => [steps, changes].forEach((each) => each?.refresh()));
  const stepsFor = latest((_, turnId) => turnId && stepsOf(turnId));
  const unmerged = latest((signal, branchId) => {
    const found = resource(() => one("query($id: ID!) { branch(id: $id) { changes { kind } } }", { id: branchId }));
    onCommits(signal, branchId, found.refresh);
    return found;
  }, signal);
  const compose = composer(async (text, key) => {
    const { turn } = await startTurn(id, text, key);
    chat.refresh(turn.id);
    if (signal.aborted) return;
    if (currentRoute().turn) go("threads", id);
    document.querySelector(".chat")?.scrollTo(0, 0);
  });

  async function update(variables) {
    await mutate(UPDATE, { id, ...variables });
    chat.thread.refresh();
    threads.refresh();
  }
  async function fork(step) {
    const { thread } = await mutate(FORK, { id, step });
    threads.refresh();
    toast("Forked onto a new branch");
    go("threads", thread.id);
  }
  const rename = (thread) =>
    dialog({
      title: "Rename this thread",
      verb: "Rename",
      body: () => h("label.field", "Title", h("input", { name: "name", value: thread.title, autocomplete: "off" })),
      submit: (form) => update({ title: form.elements.name.value.trim() || null }),
    });
  const remove = (thread) =>
    dialog({
      title: "Delete this thread",
      verb: "Delete",
      tone: "danger",
      body: () =>
        h(
          "p",
          "Its conversation is erased for good. ",
          thread.branch ? "Changes that have not been merged are discarded." : "The changes that it made stay.",
        ),
      submit: async () => (await mutate(DELETE, { id }), threads.refresh(), approvals.refresh(), go("threads")),
    });
  const discard = (branch) =>
    dialog({
      title: "Discard this branch",
      verb: "Discard",
      tone: "danger",
      body: () => h("p", "Its changes can never be merged, and this thread takes no more messages."),
      submit: async () => (await mutate(DISCARD, { id: branch.id }), chat.thread.refresh()),
    });

  function branchBar({ branch, forkedFrom }) {
    if (branch.status !== "OPEN")
      return h(".branch-bar", icon("fork"), h("span", "This thread’s branch was discarded."));
    changes = unmerged(branch.id);
    const number = changes.value?.changes.length;
    return h(
      ".branch-bar",
      icon("fork"),
      h(
        "span",
        number !== undefined && h("strong", number ? `${count(number, "change")} to merge · ` : "Nothing to merge · "),
        forkedFrom
          ? ["Forked from ", h("a", { href: link("threads", forkedFrom.id) }, threadTitle(forkedFrom))]
          : "Working on a branch",
      ),
      h("a.button.quiet", { href: link("entities", null, { branch: branch.id }) }, "Browse"),
      button("Discard", null, () => discard(branch), { class: "quiet" }),
      button("Review and merge", "merge", () => merge(branch.id, changes.refresh), { disabled: !number }),
    );
  }

  /** Scroll to a turn that a link names, paging back until it is there. */
  function reveal(turnId, entries) {
    const key = `${turnId} ${entries[0]?.key}`;
    if (!turnId || revealed === turnId || revealed === key) return;
    if (entries.some((entry) => entry.key === turnId)) {
      revealed = turnId;
      queueMicrotask(() =>
        document.querySelector(`[data-turn="${CSS.escape(turnId)}"]`)?.scrollIntoView({ block: "nearest" }),
      );
    } else if (chat.hasEarlier()) {
      revealed = key;
      chat.showEarlier().catch((error) => toast(error.message, "bad"));
    }
  }

  function render(thread, route) {
    const { attachments, activeTurn, branch } = thread;
    const branchId = branch?.id;
    const entries = chat.entries();
    const cancel = (turnId) => mutate(CANCEL, { id: turnId });
    const select = (turn) => go("threads", id, { turn });
    const context = { threadId: id, branchId, selected: route.turn, select, cancel, refresh: () => chat.refresh() };
    const attach = (root) => update({ attach: [{ handle: handleFor(root, attachments), lineageId: root.lineageId }] });
    const used = thread.usage.inputTokens + thread.usage.outputTokens;
    const closed = branch?.status === "DISCARDED";
    steps = stepsFor(route.turn ?? activeTurn?.id ?? thread.turns.nodes.at(-1)?.id);
    reveal(route.turn, entries);
    return [
      header(
        threadTitle(thread),
        [
          h("span", thread.agent),
          used > 0 && h("span", count(used, "token")),
          threadBadge(thread),
          thread.modes.map((mode) => badge(mode, "busy")),
        ],
        button("Fork", "fork", () => fork(null)),
        iconButton("Rename thread", "edit", () => rename(thread)),
        iconButton("Delete thread", "trash", () => remove(thread)),
      ),
      branch && branchBar(thread),
      h(
        ".scroll.chat",
        h(
          ".column",
          { role: "log", "aria-label": "Conversation" },
          chat.hasEarlier() && button("Show earlier messages", null, chat.showEarlier, { class: "quiet more" }),
          entries.length
            ? entries.map((entry) => turnEntry(entry, context))
            : empty("thread", "No messages yet", "Write the first one below."),
        ),
      ),
      compose({
        placeholder: closed
          ? "This thread is closed"
          : activeTurn
            ? "Queue a message for after this turn"
            : `Message ${thread.agent}`,
        disabled: closed,
        examples: closed ? [] : agents.find((agent) => agent.name === thread.agent)?.examples,
        controls: [
          button("Attach", "attach", () => pickRoot(entityTypes, branchId, attach), {
            class: "quiet",
            disabled: closed,
          }),
          attachments.map((each) => attachmentChip(each, branchId, () => update({ detach: [each.handle] }))),
        ],
      }),
    ];
  }

  const missing = () =>
    empty(
      "thread",
      "There is no such thread",
      "It may have been deleted, or belong to someone else.",
      h("a.button", { href: link("threads") }, "New thread"),
    );
  return (route) => [
    h(
      "main.view",
      loaded(chat.thread, (thread) => (thread ? render(thread, route) : missing())),
    ),
    chat.thread.value &&
      panel(
        "Timeline",
        route.turn,
        () => go("threads", id),
        steps
          ? timeline(steps, fork)
          : empty("timeline", "No turns yet", "Each step of a turn appears here, with its calls, time and tokens."),
      ),
  ];
}

/** Leads from a turn's id to its place in its thread. */
export function turnView(signal, id) {
  const found = resource(async () => {
    const turn = await one("query($id: ID!) { turn(id: $id) { thread { id } } }", { id });
    if (turn && !signal.aborted) location.replace(link("threads", turn.thread.id, { turn: id }));
    return turn;
  });
  const missing = () =>
    empty("thread", "There is no such turn", "Its thread may have been deleted, or belong to someone else.");
  return () =>
    h(
      "main.view",
      loaded(found, (turn) => !turn && missing()),
    );
}
