// One turn in the chat: what was said, what was called, and what changed.

import { approvalCard } from "./approvals.js";
import { diff } from "./changes.js";
import { h } from "./dom.js";
import { count, cut, duration, glance, pretty, words } from "./format.js";
import { icon } from "./icons.js";
import { redo, undoTurn } from "./review.js";
import { badge, button, code, notice, callBadge, statusBadge } from "./widgets.js";

export const isOpen = (turn) => ["QUEUED", "RUNNING", "WAITING"].includes(turn.status);

/** The little Markdown that models lean on: fenced code, inline code and bold. Links and images stay text. */
export function prose(text) {
  const span = (part, index) =>
    index % 2 === 0 ? part : part[0] === "`" ? h("code", part.slice(1, -1)) : h("strong", part.slice(2, -2));
  return text
    .split(/^```.*\n?/m)
    .map((part, index) => (index % 2 ? h("pre.code", part) : part.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map(span)));
}

const callLine = (call) =>
  h(
    ".call",
    { key: call.id },
    h(".call-line", icon("tool"), h("code", h("strong", call.tool), " ", glance(call.arguments)), callBadge(call)),
    call.error && h("p.call-error", cut(call.error, 600)),
  );

function message({ id, role, text, status, toolExecutions }) {
  if (role === "TOOL") return null;
  if (role === "USER") return h(".said.user", { key: id }, text);
  if (role === "SYSTEM") return h(".said.system", { key: id }, text);
  return [
    text &&
      h(".said.assistant", { key: id, class: status.toLowerCase(), "aria-busy": status === "STREAMING" }, prose(text)),
    toolExecutions.map(callLine),
  ];
}

function footer(turn, { branchId, select, cancel, refresh }) {
  const used = turn.usage.inputTokens + turn.usage.outputTokens;
  const summary = [
    count(turn.steps.totalCount, "step"),
    turn.finishedAt && duration(turn.createdAt, turn.finishedAt),
    used && count(used, "token"),
  ];
  const quiet = { class: "quiet" };
  return h(
    ".turn-footer",
    turn.status !== "COMPLETED" && statusBadge(turn.status),
    turn.status === "STOPPED" && h("span.muted", [words(turn.stopReason), turn.stopMessage].filter(Boolean).join(": ")),
    turn.revertedBy && badge("Undone"),
    button(summary.filter(Boolean).join(" · "), "timeline", () => select(turn.id), {
      ...quiet,
      key: "steps",
      title: "Show the timeline",
    }),
    isOpen(turn) && button("Cancel", "stop", () => cancel(turn.id), quiet),
    turn.revertedBy
      ? button("Redo", "redo", () => redo(turn.revertedBy.id, branchId, refresh), { ...quiet, key: "undo" })
      : !isOpen(turn) &&
          turn.changes.length > 0 &&
          button("Undo", "undo", () => undoTurn(turn.id, branchId, refresh), { ...quiet, key: "undo" }),
  );
}

/** An entry of `conversation`. What a fork took over from an earlier thread is only shown. */
export function turnEntry({ key, turn, messages }, context) {
  if (turn?.thread.id !== context.threadId) return h("article.turn", { key }, messages.map(message));
  const thinking = turn.status === "RUNNING" && messages.at(-1)?.status !== "STREAMING";
  return h(
    "article.turn",
    { key, "data-turn": key, class: context.selected === key && "selected" },
    !messages.length && turn.input && h(".said.user", turn.input),
    messages.map(message),
    thinking && h(".thinking", { role: "img", "aria-label": "Working" }, h("i"), h("i"), h("i")),
    turn.output != null && code(pretty(turn.output)),
    turn.changes.length > 0 &&
      h(".stack.turn-changes", { class: turn.revertedBy && "undone" }, diff(turn.changes, context.branchId)),
    turn.pendingApprovals.map((approval) => approvalCard(approval, context.branchId)),
    turn.error && notice("bad", turn.error),
    footer(turn, context),
  );
}
