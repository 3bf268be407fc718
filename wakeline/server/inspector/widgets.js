// The small parts that every view is made of.

import { h, redraw, show } from "./dom.js";
import { ago, cut, words } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["COMPLETED", "SUCCEEDED", "APPROVED"],
  busy: ["RUNNING"],
  warn: ["WAITING", "PENDING", "CONFLICTED", "UNKNOWN", "REFUSED", "BLOCKED"],
  bad: ["FAILED", "ERROR", "REJECTED"],
};
const toasts = new Set();
const working = new WeakSet();

show(document.getElementById("toasts"), () =>
  [...toasts].map(({ text, tone }) => h(".toast", { class: tone }, icon(tone === "bad" ? "alert" : "check"), text)),
);

export function toast(text, tone = "good") {
  const entry = { text, tone };
  toasts.add(entry);
  redraw();
  setTimeout(() => toasts.delete(entry) && redraw(), tone === "bad" ? 8000 : 3000);
}

/** A handler that ignores further clicks while `work` runs, and reports its failure. */
export const action =
  (work, failed = (error) => toast(error.message, "bad")) =>
  async (event) => {
    const element = event.currentTarget;
    event.preventDefault();
    if (working.has(element)) return;
    working.add(element);
    try {
      await work(element, event);
    } catch (error) {
      failed(error);
    } finally {
      working.delete(element);
      redraw();
    }
  };

export const button = (label, symbol, work, props = {}) =>
  h("button.button", { type: "button", key: label, onclick: action(work), ...props }, symbol && icon(symbol), label);

export const iconButton = (label, symbol, work, props = {}) =>
  h(
    "button.icon-button",
    { type: "button", key: label, title: label, "aria-label": label, onclick: action(work), ...props },
    icon(symbol),
  );

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
export const badge = (text, tone = "plain") => h("span.badge", { class: tone }, text);
export const statusBadge = (status) => badge(words(status), toneOf(status));
export const callBadge = (call) => statusBadge(call.approval?.status === "PENDING" ? "WAITING" : call.status);
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, ago(time));
export const code = (text) => h("pre.code", { tabindex: 0 }, cut(text, 20_000));
export const notice = (tone, ...content) =>
  h(".notice", { class: tone, role: tone === "bad" && "alert" }, icon("alert"), h("div", content));
export const facts = (entries) =>
  h(
    "dl.facts",
    Object.entries(entries).map(([name, value]) => (value ? [h("dt", name), h("dd", value)] : null)),
  );
export const moreButton = (list, label = "Show more") =>
  list.value?.hasMore && button(label, null, list.more, { class: "quiet more" });

export const empty = (symbol, title, text, ...actions) =>
  h(".empty", h(".empty-icon", icon(symbol)), h("h2", title), h("p", text), actions);

/** A resource's value through `render`, or else that it is on its way or has failed. */
export function loaded(resource, render) {
  const retry = () => button("Try again", null, resource.refresh);
  if (resource.value !== undefined) {
    const stale = resource.error && notice("bad", `${resource.error.message} This may be out of date. `, retry());
    return [stale, render(resource.value)];
  }
  if (resource.error) return empty("alert", "This could not be loaded", resource.error.message, retry());
  return h(".skeleton", { "aria-label": "Loading", role: "progressbar" }, h("i"), h("i"), h("i"));
}

/**
 * Open a modal form. `body(close)` gives its content. `submit(form)` runs on its main button, which `verb` names;
 * the dialog closes unless that throws or returns false.
 */
export function dialog({ title, body, verb, submit, ready = () => true, tone = "primary" }) {
  const element = document.body.appendChild(h("dialog", { "aria-label": title }));
  const close = () => element.close();
  let problem = null;
  const onsubmit = action(
    async (form) => {
      problem = null;
      if (submit && ready() && (await submit(form)) !== false) close();
    },
    (error) => (problem = error.message),
  );
  const stop = show(element, () =>
    h(
      "form",
      { onsubmit },
      h("h2", title),
      h(".dialog-body", body(close), problem && notice("bad", problem)),
      h("footer", button("Cancel", null, close), verb && h("button.button", { class: tone, disabled: !ready() }, verb)),
    ),
  );
  element.addEventListener("close", () => {
    stop();
    element.remove();
  });
  element.showModal();
}

/** The bar above a view. */
export const header = (title, details, ...actions) =>
  h("header.bar", h(".bar-title", h("h1", title), details && h(".bar-details", details)), h(".bar-actions", actions));

/** The column beside a view. On a narrow screen it covers the view, and only while `open`. */
export const panel = (title, open, close, ...content) =>
  h(
    "aside.panel",
    { class: open && "open", "aria-label": title, onkeydown: (event) => event.key === "Escape" && close() },
    h("header.bar", h("h2", title), iconButton("Close", "close", close, { class: "narrow-only" })),
    h(".panel-body", content),
  );
