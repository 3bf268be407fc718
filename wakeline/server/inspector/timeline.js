// A turn's steps, drawn against its time.

import { one } from "./api.js";
import { h } from "./dom.js";
import { cut, duration, inline, pretty, tokens, words } from "./format.js";
import { icon } from "./icons.js";
import { PAGE, paged } from "./loading.js";
import { link } from "./routes.js";
import { prose } from "./turn.js";
import { callBadge, code, facts, iconButton, loaded, moreButton, notice, statusBadge, toneOf } from "./widgets.js";

const STEPS = `query($id: ID!, $after: String) { turn(id: $id) {
  input status stopReason createdAt finishedAt usage { inputTokens outputTokens }
  steps(first: 25, after: $after) { ${PAGE} nodes {
    id number kind text reasoning error startedAt completedAt usage { inputTokens outputTokens }
    continuation { shouldContinue stopReason message }
    toolExecutions {
      id tool arguments finalArguments status result error startedAt completedAt
      commit { id } childThread { id } approval { status decidedBy reason }
    }
  } }
} }`;
const KINDS = { TOOL_EXECUTION: "Called tools", FINAL_RESPONSE: "Answered", ERROR: "Failed" };

export const stepsOf = (id) =>
  paged(async (after) => {
    const turn = await one(STEPS, { id, after });
    return turn && { ...turn.steps, turn };
  });

function bar(turn, { startedAt, completedAt }, tone) {
  const time = (value) => (value ? new Date(value) : Date.now()) - new Date(turn.createdAt);
  const percent = (ms) => `${Math.min(100, Math.max(0, (100 * ms) / Math.max(time(turn.finishedAt), 1)))}%`;
  const style = { left: percent(time(startedAt)), width: percent(time(completedAt) - time(startedAt)) };
  return h(".track", h("i", { class: tone, style }));
}

function callDetails(turn, call) {
  const { approval, startedAt } = call;
  const edited = inline(call.finalArguments) !== inline(call.arguments);
  const part = (title, text) => [h("h4", title), code(text)];
  return h(
    "details.step-call",
    { key: call.id },
    h(
      "summary",
      h(
        ".row",
        icon("chevron"),
        h("code", call.tool),
        callBadge(call),
        startedAt && h("span.time", duration(startedAt, call.completedAt)),
      ),
      startedAt && bar(turn, call, toneOf(call.status)),
    ),
    part("Arguments", pretty(call.arguments)),
    edited && part("Ran with", pretty(call.finalArguments)),
    call.result != null && part("Result", pretty(call.result)),
    call.error && part("Error", call.error),
    facts({
      Approval: approval && `${words(approval.status)}${approval.decidedBy ? ` by ${approval.decidedBy}` : ""}`,
      Reason: approval?.reason,
      Commit: call.commit && h("a.mono", { href: link("commits", call.commit.id) }, call.commit.id.slice(-8)),
      "Sub-agent": call.childThread && h("a", { href: link("threads", call.childThread.id) }, "Open its thread"),
    }),
  );
}

function stepEntry(turn, step, fork) {
  const { continuation: next, completedAt } = step;
  const verdict =
    next && (next.shouldContinue ? "Goes on" : `Stops: ${words(next.stopReason ?? "COMPLETED").toLowerCase()}`);
  const used = step.usage.inputTokens + step.usage.outputTokens > 0;
  return h(
    "li.step",
    { key: step.id },
    h("span.step-number", { class: step.error ? "bad" : !completedAt && "busy" }, step.number),
    h(
      ".step-body",
      h(
        ".row",
        h("strong", KINDS[step.kind] ?? (completedAt ? "Stopped" : turn.status === "WAITING" ? "Waiting" : "Running")),
        completedAt && iconButton(`Fork after step ${step.number}`, "fork", () => fork(step.id)),
        h("span.time", duration(step.startedAt, completedAt)),
      ),
      bar(turn, step, step.error ? "bad" : "busy"),
      step.reasoning &&
        h("details.step-call", h("summary", h(".row", icon("chevron"), "Reasoning")), code(step.reasoning)),
      step.text && h(".step-text", prose(cut(step.text, 400))),
      step.toolExecutions.map((call) => callDetails(turn, call)),
      step.error && notice("bad", step.error),
      h("p.step-note", [used && `Tokens: ${tokens(step.usage)}`, verdict, next?.message].filter(Boolean).join(" · ")),
    ),
  );
}

export function timeline(steps, fork) {
  const figure = (label, value) => h("div", h("span.muted", label), h("strong", value));
  const render = ({ turn, nodes, totalCount }) => [
    turn.input && h("blockquote", cut(turn.input, 200)),
    h(
      ".figures",
      figure("Time", duration(turn.createdAt, turn.finishedAt)),
      figure("Steps", totalCount),
      figure("Tokens", (turn.usage.inputTokens + turn.usage.outputTokens).toLocaleString("en")),
    ),
    h(
      "ol.steps",
      nodes.map((step) => stepEntry(turn, step, fork)),
    ),
    moreButton(steps, "Show later steps"),
    h(
      ".row.verdict",
      h("span.muted", turn.stopReason ? "Stop reason" : "Status"),
      statusBadge(turn.stopReason ?? turn.status),
    ),
  ];
  return loaded(steps, (value) => (value ? render(value) : h("p.muted", "There is no such turn.")));
}
