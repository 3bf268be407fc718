// Subscriptions, on one graphql-transport-ws socket that comes back by itself.

import { ENDPOINT, access, credentials } from "./api.js";
import { redraw } from "./dom.js";
import { parseJson } from "./format.js";

const FORBIDDEN = 4403;
const PING_MS = 15_000;
const subscriptions = new Set();
let socket = null;
let failures = 0;
let lastId = 0;

/** `state` is "connecting", "live" or "reconnecting". */
export const connection = { state: "connecting" };

const send = (message) => socket.send(JSON.stringify(message));
const backOff = (count) => Math.min(250 * 2 ** count, 10_000) * (0.75 + Math.random() / 2);

function start(subscription) {
  clearTimeout(subscription.timer);
  subscription.id = String(++lastId);
  send({
    type: "subscribe",
    id: subscription.id,
    payload: { query: subscription.text, variables: subscription.variables() },
  });
  if (subscription.missed) subscription.resumed?.();
  subscription.missed = true;
}

function receive({ type, id, payload }) {
  const subscription = id && [...subscriptions].find((each) => each.id === id);
  if (type === "ping") send({ type: "pong" });
  else if (type === "connection_ack") {
    [connection.state, failures] = ["live", 0];
    subscriptions.forEach(start);
  } else if (subscription && type === "next" && payload.data) {
    subscription.failures = 0;
    subscription.next(Object.values(payload.data)[0]);
  } else if (subscription && (type === "error" || type === "complete")) {
    // Its subject may be gone, which `resumed` finds out, or the server may only be stopping.
    subscription.id = null;
    subscription.timer = setTimeout(
      () => connection.state === "live" && start(subscription),
      backOff(subscription.failures++),
    );
  }
  redraw();
}

function connect() {
  const mine = (socket = new WebSocket(ENDPOINT.href.replace(/^http/, "ws"), "graphql-transport-ws"));
  let heard = true;
  // A network that goes away closes nothing, so silence counts as a close.
  const watch = setInterval(() => {
    if (!heard) return drop();
    heard = false;
    if (mine.readyState === WebSocket.OPEN) send({ type: "ping" });
  }, PING_MS);
  function drop(event) {
    access.refused ||= event?.code === FORBIDDEN;
    clearInterval(watch);
    mine.onopen = mine.onmessage = mine.onclose = null;
    mine.close();
    connection.state = "reconnecting";
    if (!access.refused) setTimeout(connect, backOff(failures++));
    redraw();
  }
  mine.onopen = () => send({ type: "connection_init", payload: credentials() });
  mine.onclose = drop;
  mine.onmessage = (event) => {
    heard = true;
    receive(parseJson(event.data));
  };
}

/**
 * Follow a subscription until `signal` aborts. `variables` is called for each attempt, so it can give a cursor.
 * `resumed` is called when it starts after a time in which events may have been missed.
 */
export function subscribe(signal, text, { variables = () => ({}), next, resumed }) {
  if (signal.aborted) return;
  const subscription = { text, variables, next, resumed, failures: 0, missed: connection.state !== "live" };
  subscriptions.add(subscription);
  signal.addEventListener("abort", () => {
    subscriptions.delete(subscription);
    clearTimeout(subscription.timer);
    if (connection.state === "live" && subscription.id) send({ type: "complete", id: subscription.id });
  });
  if (connection.state === "live") start(subscription);
  else if (!socket) connect();
}

/** Call `changed` whenever the data on a branch may have changed. A branch also shows its parent's later edits. */
export function onCommits(signal, branchId, changed) {
  for (const branch of new Set([null, branchId ?? null])) {
    subscribe(signal, "subscription($branch: ID) { commitAdded(branchId: $branch, includeLatest: true) { id } }", {
      variables: () => ({ branch }),
      next: changed,
      resumed: changed,
    });
  }
}
