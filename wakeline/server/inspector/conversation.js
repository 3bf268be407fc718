// A thread, kept up to date. What is shown is always the latest read, plus the text deltas that follow its `lastSeq`.

import { one, query } from "./api.js";
import { APPROVAL } from "./approvals.js";
import { CHANGES } from "./changes.js";
import { resource } from "./loading.js";
import { subscribe } from "./socket.js";

const MESSAGES = `pageInfo { hasPreviousPage startCursor }
  nodes { id role text status createdAt turn { id }
    toolExecutions { id tool arguments status error approval { status } } }`;
const THREAD = `query($id: ID!) { thread(id: $id) {
  lastSeq id title agent modes activeTurn { id } branch { id status } forkedFrom { id title }
  usage { inputTokens outputTokens } attachments { handle lineage { lineageId type key } }
  turns(last: 20) { nodes { id createdAt } } messages(last: 60) { ${MESSAGES} }
} }`;
const EARLIER = `query($id: ID!, $before: String) {
  thread(id: $id) { messages(last: 60, before: $before) { ${MESSAGES} } }
}`;
const TURN = `fragment Summary on Turn {
  id thread { id } status stopReason stopMessage input output error createdAt finishedAt usage { inputTokens outputTokens }
  steps(first: 1) { totalCount } revertedBy { id } ${CHANGES} pendingApprovals { ${APPROVAL} }
}`;
const EVENTS = `subscription($id: ID!, $after: Int!) { threadEvents(threadId: $id, after: $after) {
  __typename seq turnId at ... on TextDelta { messageId offset delta }
} }`;
const APPROVALS = "subscription { approvalChanged { id outdated } }";
const TURNS_AT_ONCE = 20;

async function readTurns(ids) {
  const found = [];
  for (let start = 0; start < ids.length; start += TURNS_AT_ONCE) {
    const some = ids.slice(start, start + TURNS_AT_ONCE);
    const selections = some.map((id, index) => `t${index}: turn(id: ${JSON.stringify(id)}) { ...Summary }`);
    const data = await query(`{ ${selections.join(" ")} } ${TURN}`);
    found.push(...some.map((id, index) => [id, data[`t${index}`]]));
  }
  return found;
}

function applyDelta(messages, { messageId: id, offset, delta, turnId, at }) {
  let message = messages.findLast((each) => each.id === id);
  if (!message) {
    message = {
      id,
      role: "ASSISTANT",
      text: "",
      status: "STREAMING",
      createdAt: at,
      turn: { id: turnId },
      toolExecutions: [],
    };
    messages.push(message);
  }
  if (message.status === "STREAMING") message.text = (message.text ?? "").slice(0, offset) + delta;
}

/** `thread` is a resource, whose value is null if there is no such thread. `changed` is told of each event but text. */
export function conversation(signal, id, changed) {
  const turns = new Map();
  const stale = new Set();
  const following = new AbortController();
  signal.addEventListener("abort", () => following.abort());
  let messages = [];
  let earlier = null;
  let deltas = [];
  let cursor = null;

  const thread = resource(async () => {
    const wanted = new Set(stale);
    stale.clear();
    try {
      const read = await one(THREAD, { id });
      if (!read) {
        following.abort();
        return null;
      }
      const mentioned = [...read.turns.nodes, ...[...messages, ...read.messages.nodes].map((message) => message.turn)];
      for (const turn of mentioned) if (turn && !turns.has(turn.id)) wanted.add(turn.id);
      for (const [turnId, turn] of await readTurns([...wanted])) turns.set(turnId, turn);
      adopt(read);
      return read;
    } catch (error) {
      wanted.forEach((turnId) => stale.add(turnId));
      throw error;
    }
  });

  function adopt({ lastSeq, messages: { nodes, pageInfo } }) {
    const overlap = pageInfo.hasPreviousPage ? messages.findIndex((message) => message.id === nodes[0].id) : -1;
    if (overlap < 0) earlier = pageInfo.hasPreviousPage ? pageInfo.startCursor : null;
    messages = [...messages.slice(0, Math.max(overlap, 0)), ...nodes];
    deltas = deltas.filter((delta) => delta.seq > lastSeq);
    deltas.forEach((delta) => applyDelta(messages, delta));
    if (cursor === null) {
      cursor = lastSeq;
      subscribe(following.signal, EVENTS, { variables: () => ({ id, after: cursor }), next, resumed: () => refresh() });
      subscribe(following.signal, APPROVALS, { next: noteOutdated });
    }
  }

  function next(event) {
    cursor = event.seq;
    // The note about an undo or a redo names no turn.
    if (event.__typename !== "TextDelta") return refresh(event.turnId ?? undefined);
    if (event.seq <= thread.value.lastSeq) return;
    deltas.push(event);
    applyDelta(messages, event);
  }

  /** Another's commit can outdate an approval, and that is no event of the thread. */
  function noteOutdated(approval) {
    if (approval.outdated && approval.id.startsWith(`${id}.`)) refresh(approval.id.split(".", 2).join("."));
  }

  /** Read the thread again, with one turn or with all of them. */
  function refresh(turnId) {
    for (const each of turnId ? [turnId] : turns.keys()) stale.add(each);
    thread.refresh();
    changed();
  }

  /** The conversation as `{key, turn, messages}`, one for each turn and for each message outside any. */
  function entries() {
    const groups = Map.groupBy(messages, (message) => message.turn?.id ?? message.id);
    const all = [...groups].map(([key, own]) => ({ key, turn: turns.get(key), messages: own, at: own[0].createdAt }));
    // A turn that was cancelled in the queue, or that failed without a message, has said nothing.
    for (const { id: key, createdAt: at } of thread.value.turns.nodes) {
      const position = all.findLastIndex((entry) => new Date(entry.turn?.createdAt ?? entry.at) <= new Date(at)) + 1;
      if (!groups.has(key) && (position || !earlier))
        all.splice(position, 0, { key, turn: turns.get(key), messages: [], at });
    }
    return all;
  }

  async function showEarlier() {
    const before = earlier;
    const page = (await one(EARLIER, { id, before }))?.messages;
    if (!page || before !== earlier) return;
    messages = [...page.nodes, ...messages];
    earlier = page.pageInfo.hasPreviousPage ? page.pageInfo.startCursor : null;
    thread.refresh();
  }

  return { thread, turns, entries, refresh, showEarlier, hasEarlier: () => earlier !== null };
}
