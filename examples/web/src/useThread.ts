import { useQuery, useSubscription } from "@apollo/client/react";
import { useState } from "react";
import { graphql } from "./gql";
import type { MessageFragment } from "./gql/graphql";

const THREAD = graphql(`
  query Thread($id: ID!) {
    thread(id: $id) {
      id
      lastSeq
      turns(last: 20) { nodes { ...Turn } }
      messages(last: 200) { nodes { ...Message } }
    }
  }
`);

const EVENTS = graphql(`
  subscription Events($id: ID!, $after: Int!) {
    threadEvents(threadId: $id, after: $after) {
      seq
      ... on TextDelta { turnId messageId offset delta }
    }
  }
`);

type Delta = { seq: number; turnId?: string | null; messageId: string; offset: number; delta: string };

const NOT_SHOWN = ["StepStarted", "ContinuationEvaluated", "StateUpdated"];

/**
 * A thread as it was read at `lastSeq`, plus the text streamed since. Any other event has it read again.
 * The subscription always starts at `lastSeq`, so neither a reload nor a new socket leaves a gap.
 */
export function useThread(id: string) {
  const query = useQuery(THREAD, { variables: { id }, errorPolicy: "all" });
  const thread = (query.data ?? query.previousData)?.thread;
  const after = thread?.lastSeq ?? 0;
  const [deltas, setDeltas] = useState<Delta[]>([]);

  const events = useSubscription(EVENTS, {
    variables: { id, after },
    skip: !thread,
    fetchPolicy: "no-cache",
    onData({ data: { data } }) {
      const event = data?.threadEvents;
      if (event?.__typename === "TextDelta") {
        // A new socket replays from `after`, so this one may be here already.
        setDeltas((known) => [...known.filter(({ seq }) => seq > after && seq !== event.seq), event]);
      } else if (event && !NOT_SHOWN.includes(event.__typename)) {
        void query.refetch();
      }
    },
  });

  const later = deltas.filter(({ seq }) => seq > after).sort((a, b) => a.seq - b.seq);
  return {
    turns: thread?.turns.nodes ?? [],
    messages: withDeltas(thread?.messages.nodes ?? [], later),
    error: query.error ?? events.error,
    refetch: query.refetch,
  };
}

function withDeltas(read: MessageFragment[], deltas: Delta[]) {
  const messages = new Map(read.map((message) => [message.id, message]));
  for (const { turnId, messageId: id, offset, delta } of deltas) {
    const message = messages.get(id) ?? {
      __typename: "Message",
      id,
      role: "ASSISTANT",
      status: "STREAMING",
      turn: turnId ? { __typename: "Turn", id: turnId } : null,
      toolExecutions: [],
    };
    // Cutting at the offset, rather than appending, also covers a reply that starts again after a retry.
    if (message.status === "STREAMING") {
      messages.set(id, { ...message, text: (message.text ?? "").slice(0, offset) + delta });
    }
  }
  return [...messages.values()];
}
