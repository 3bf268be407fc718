import { useMutation } from "@apollo/client/react";
import { graphql } from "./gql";
import type { ChangeFragment, MessageFragment, TurnFragment } from "./gql/graphql";
import { Problem, useWrite } from "./writing";

graphql(`
  fragment Turn on Turn {
    id
    status
    error
    changes { ...Change }
    revertedBy { id }
    pendingApprovals {
      id
      canDecide
      toolExecution { id tool arguments }
      changes { ...Change }
      supersedes { id }
      changedSince { ...Change }
    }
  }

  fragment Change on Change {
    kind
    path
    before
    after
    lineage { id root { id key } }
  }

  fragment Message on Message {
    id
    role
    status
    text
    turn { id }
    toolExecutions { id tool status approval { id status } }
  }
`);

// These select no data: the thread's events bring what they did, to this tab as to any other.
const DECIDE = graphql(`
  mutation Decide($approvalId: ID!, $approve: Boolean!) {
    approvalDecide(approvalId: $approvalId, approve: $approve) { errors { message } }
  }
`);

const CANCEL = graphql(`
  mutation Cancel($turnId: ID!) {
    turnCancel(turnId: $turnId) { errors { message } }
  }
`);

const UNDO = graphql(`
  mutation Undo($turnId: ID!) {
    turnRevert(turnId: $turnId) { conflicts { message } errors { message } }
  }
`);

export function Turn({ turn, messages }: { turn: TurnFragment; messages: MessageFragment[] }) {
  const [decide] = useMutation(DECIDE);
  const [cancel] = useMutation(CANCEL, { variables: { turnId: turn.id } });
  const [undo] = useMutation(UNDO, { variables: { turnId: turn.id } });
  const { write, busy, problem } = useWrite();
  const working = turn.status === "QUEUED" || turn.status === "RUNNING";

  return (
    <div className="turn" aria-busy={working}>
      {messages.map((message) => <Message key={message.id} message={message} />)}
      {turn.pendingApprovals.map(({ id, canDecide, toolExecution, changes, supersedes, changedSince }) => (
        <div key={id} className="box approval">
          {supersedes && <p className="quiet">The data changed before that could go ahead.</p>}
          {changedSince.length > 0 && <Changes changes={changedSince} />}
          <p>Allow <code>{toolExecution.tool}</code>?</p>
          {changes.length ? <Changes changes={changes} /> : <p className="quiet">{shown(toolExecution.arguments)}</p>}
          <div className="row">
            {[true, false].map((approve) => (
              <button
                key={String(approve)}
                className={approve ? "primary" : undefined}
                disabled={busy || !canDecide}
                onClick={() => write(decide({ variables: { approvalId: id, approve } }))}
              >
                {approve ? "Approve" : "Reject"}
              </button>
            ))}
          </div>
        </div>
      ))}
      {working && (
        <div className="row">
          <span className="quiet">{turn.status === "QUEUED" ? "Queued" : "Working"}…</span>
          <button className="link" disabled={busy} onClick={() => write(cancel())}>Stop</button>
        </div>
      )}
      {!working && turn.status !== "WAITING" && turn.changes.length > 0 && (
        <div className="box row">
          <Changes changes={turn.changes} />
          {turn.revertedBy ? (
            <span className="quiet">Undone</span>
          ) : (
            <button disabled={busy} onClick={() => write(undo())}>Undo</button>
          )}
        </div>
      )}
      {turn.status === "STOPPED" && <p className="quiet">Stopped.</p>}
      <Problem text={problem ?? turn.error} />
    </div>
  );
}

function Message({ message: { role, text, toolExecutions } }: { message: MessageFragment }) {
  if (role !== "USER" && role !== "ASSISTANT") return null;
  return (
    <>
      {text && <p className={role.toLowerCase()}>{text}</p>}
      {toolExecutions.map(({ id, tool, status, approval }) => (
        <p key={id} className="call quiet">
          <code>{tool}</code> {approval?.status === "PENDING" ? "needs approval" : status.toLowerCase()}
        </p>
      ))}
    </>
  );
}

function Changes({ changes }: { changes: ChangeFragment[] }) {
  return (
    <ul className="changes">
      {changes.map(({ kind, lineage, path, before, after }, at) => (
        <li key={at}>
          <span className="quiet">{lineage.root.key}{path}</span> {kind === "MOVED" && "moved"}
          {(kind === "REMOVED" || kind === "MODIFIED") && <del>{shown(before)}</del>}
          {kind === "MODIFIED" && " → "}
          {(kind === "ADDED" || kind === "MODIFIED") && <ins>{shown(after)}</ins>}
        </li>
      ))}
    </ul>
  );
}

function shown(value: unknown): string {
  if (typeof value !== "object" || value === null) return String(value);
  if (Array.isArray(value)) return `[${value.map(shown).join("; ")}]`;
  return Object.entries(value).map(([name, item]) => `${name}: ${shown(item)}`).join(", ");
}
