// Approvals: the card that decides one, and the page of all that wait.

import { ERRORS, mutate, one } from "./api.js";
import { CHANGES, diff } from "./changes.js";
import { h } from "./dom.js";
import { cut, inline, isContainer, parseJson, pretty } from "./format.js";
import { icon } from "./icons.js";
import { PAGE, paged } from "./loading.js";
import { link } from "./routes.js";
import { subscribe } from "./socket.js";
import { button, dialog, empty, header, loaded, moreButton, notice, when } from "./widgets.js";

export const APPROVAL = `id resolvedArguments requestedBy canDecide createdAt expiresAt ${CHANGES}
  outdated supersedes { id } ${CHANGES.replace("changes", "changedSince")}
  toolExecution { tool arguments step { turn { id input } } }`;

const decide = (id, approve, more) =>
  mutate(
    `mutation($id: ID!, $approve: Boolean!, $reason: String, $arguments: JSON) {
    approvalDecide(approvalId: $id, approve: $approve, reason: $reason, arguments: $arguments) { ${ERRORS} }
  }`,
    { id, approve, ...more },
  );

const refresh = (id) => mutate(`mutation($id: ID!) { approvalRefresh(approvalId: $id) { ${ERRORS} } }`, { id });

/** What the approver must know before deciding: that the data shown is old, or how it differs from an earlier request. */
function staleness({ outdated, supersedes, changedSince }, branchId) {
  if (outdated) return notice("warn", "Outdated: the data has changed since this was asked, so it cannot go ahead.");
  if (!supersedes) return null;
  return [
    notice("warn", "This supersedes an earlier request, which did not go ahead because the data had changed."),
    changedSince.length > 0 && [h("strong", "Changed since then"), diff(changedSince, branchId)],
    h("strong", "To approve now"),
  ];
}

function editArguments({ id, toolExecution: call, resolvedArguments }) {
  const given = isContainer(call.arguments) ? call.arguments : resolvedArguments;
  dialog({
    title: `Edit the arguments of ${call.tool}`,
    verb: "Approve with these",
    body: () =>
      h(
        "label.field",
        "Arguments, as JSON",
        h("textarea.mono", { name: "edited", rows: 9, spellcheck: "false" }, pretty(given)),
      ),
    submit: (form) => decide(id, true, { arguments: parseJson(form.elements.edited.value) }),
  });
}

function reject({ id, toolExecution: call }) {
  dialog({
    title: `Reject ${call.tool}`,
    verb: "Reject",
    tone: "danger",
    body: () =>
      h("label.field", "Reason, which the agent reads (optional)", h("input", { name: "reason", autocomplete: "off" })),
    submit: (form) => decide(id, false, { reason: form.elements.reason.value.trim() || null }),
  });
}

export function approvalCard(approval, branchId) {
  const { id, toolExecution: call, changes, resolvedArguments, expiresAt, outdated } = approval;
  const argument = ([name, value]) => [h("dt", name), h("dd", h("code", cut(inline(value), 2000)))];
  return h(
    "section.approval",
    { key: id, "aria-label": `Approval of ${call.tool}` },
    h(
      ".row",
      icon("approval"),
      h("strong", h("code", call.tool), changes.length ? " wants to make this change" : " is waiting to run"),
    ),
    staleness(approval, branchId),
    changes.length ? diff(changes, branchId) : h("dl.facts", Object.entries(resolvedArguments).map(argument)),
    h(
      ".row",
      approval.canDecide
        ? [
            outdated
              ? button("Refresh", "redo", () => refresh(id), { class: "primary" })
              : button("Approve", "check", () => decide(id, true), { class: "primary" }),
            !changes.length && !outdated && button("Edit arguments", "edit", () => editArguments(approval)),
            button("Reject", "close", () => reject(approval)),
          ]
        : h("span.muted", "Someone else has to decide this."),
      expiresAt && h("span.muted", `Expires ${new Date(expiresAt).toLocaleString()}`),
    ),
  );
}

/** The approvals that wait for the caller, kept up to date. */
export function waitingApprovals(signal) {
  const list = paged((after) =>
    one(`query($after: String) { approvals(first: 20, after: $after) { ${PAGE} nodes { ${APPROVAL} } } }`, { after }),
  );
  subscribe(signal, "subscription { approvalChanged { id } }", { next: list.refresh, resumed: list.refresh });
  return list;
}

export function approvalsView(list) {
  const entry = (approval) => {
    const turn = approval.toolExecution.step?.turn;
    return h(
      "article.stack",
      { key: approval.id },
      h(
        ".row.muted",
        h("span", `Asked by ${approval.requestedBy} · `, when(approval.createdAt)),
        turn && h("a", { href: link("turns", turn.id) }, `“${cut(turn.input ?? "Open the turn", 80)}”`),
      ),
      approvalCard(approval),
    );
  };
  const nothing = () =>
    empty(
      "approval",
      "Nothing is waiting for you",
      "When a tool needs a person’s approval, its turn pauses and the request appears here.",
    );
  return () =>
    h(
      "main.view",
      header("Approvals", "Tool calls that wait for your decision"),
      h(
        ".scroll",
        h(
          ".column",
          loaded(list, ({ nodes }) => (nodes.length ? nodes.map(entry) : nothing())),
          moreButton(list),
        ),
      ),
    );
}
