// Where a message is written.

import { ERRORS, mutate, newId } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { toast } from "./widgets.js";

export const startTurn = (id, message, key) =>
  mutate(
    `mutation($id: ID!, $message: String, $key: String) {
    turnStart(threadId: $id, message: $message, idempotencyKey: $key) { turn { id } ${ERRORS} }
  }`,
    { id, message, key },
  );

/** `send(text, key)` gets the same key when the same text is sent again after a failure. */
export function composer(send) {
  let failed = null;
  let sending = Promise.resolve();
  function onsubmit(event) {
    event.preventDefault();
    const box = event.currentTarget.elements.message;
    const text = box.value.trim();
    if (!text) return;
    const key = failed?.text === text ? failed.key : newId();
    [box.value, failed] = ["", null];
    // One at a time, so that messages arrive in order.
    sending = sending
      .then(() => send(text, key))
      .catch((error) => {
        failed = { text, key };
        box.value = [text, box.value].filter(Boolean).join("\n");
        toast(error.message, "bad");
      });
  }
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.currentTarget.form.requestSubmit();
  }
  function suggest(text, { currentTarget: { form } }) {
    form.elements.message.value = text;
    form.elements.message.focus();
  }
  // Not on a touch screen, where the keyboard would cover the page, nor while the lists are used by keyboard.
  const mount = (box) =>
    matchMedia("(pointer: fine)").matches && !document.querySelector(".list :focus-visible") && box.focus();

  return ({ placeholder, examples = [], controls, disabled }) =>
    h(
      "form.composer",
      { onsubmit },
      h(
        ".composer-box",
        h("textarea", { name: "message", rows: 1, placeholder, "aria-label": "Message", disabled, onkeydown, mount }),
        h(".row", controls, h("button.send", { "aria-label": "Send", title: "Send (Enter)", disabled }, icon("send"))),
      ),
      examples.length > 0 &&
        h(
          ".suggestions",
          { role: "group", "aria-label": "Suggestions" },
          examples.map((text) => h("button.chip", { type: "button", onclick: (event) => suggest(text, event) }, text)),
        ),
    );
}
