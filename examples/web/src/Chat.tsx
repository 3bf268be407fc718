import { useMutation, useQuery } from "@apollo/client/react";
import { useEffect, useState } from "react";
import { graphql } from "./gql";
import { Turn } from "./Turn";
import { useThread } from "./useThread";
import { Problem, useWrite } from "./writing";

const AGENT = "planner";

const AGENTS = graphql(`
  query Agents {
    agents { name examples }
  }
`);

// Creating a thread whose id exists does nothing, so the first message is sent like any other.
const SEND = graphql(`
  mutation Send($threadId: ID!, $agent: String!, $message: String!, $key: String!) {
    threadCreate(id: $threadId, agent: $agent) { errors { message } }
    turnStart(threadId: $threadId, message: $message, idempotencyKey: $key) { errors { message } }
  }
`);

export function Chat() {
  const [threadId, setThreadId] = useState(() => localStorage.getItem("thread") ?? crypto.randomUUID());
  useEffect(() => localStorage.setItem("thread", threadId), [threadId]);
  return (
    <section className="chat" aria-label="Chat">
      <div className="bar">
        <h2>Planner</h2>
        <button onClick={() => setThreadId(crypto.randomUUID())}>New chat</button>
      </div>
      <Thread key={threadId} threadId={threadId} />
    </section>
  );
}

// Sending the same draft again, after an answer was lost, starts no second turn.
const draftOf = (message: string) => ({ message, key: crypto.randomUUID() });

function Thread({ threadId }: { threadId: string }) {
  const { turns, messages, error, refetch } = useThread(threadId);
  const examples = useQuery(AGENTS).data?.agents.find(({ name }) => name === AGENT)?.examples;
  const [draft, setDraft] = useState(() => draftOf(""));
  const [start] = useMutation(SEND);
  const { write, problem } = useWrite();

  async function send(sent: typeof draft) {
    setDraft(draftOf(""));
    if (await write(start({ variables: { threadId, agent: AGENT, ...sent } }))) await refetch();
    else setDraft((typed) => (typed.message ? typed : sent));
  }

  return (
    <>
      <div className="scroller">
        <div role="log">
          {turns.map((turn) => (
            <Turn key={turn.id} turn={turn} messages={messages.filter((message) => message.turn?.id === turn.id)} />
          ))}
          {turns.length === 0 && (
            <div className="examples">
              <p className="quiet">Ask for a change to a trip, such as:</p>
              {examples?.map((text) => <button key={text} onClick={() => send(draftOf(text))}>{text}</button>)}
            </div>
          )}
        </div>
      </div>
      <Problem text={problem ?? error?.message} />
      <form
        className="row"
        onSubmit={(event) => {
          event.preventDefault();
          void send(draft);
        }}
      >
        <input
          aria-label="Message"
          placeholder="Message the planner"
          value={draft.message}
          onChange={(event) => setDraft(draftOf(event.target.value))}
        />
        <button className="primary" disabled={!draft.message.trim()}>Send</button>
      </form>
    </>
  );
}
