import { useMutation } from "@apollo/client/react";
import { type SubmitEvent, useState } from "react";
import { graphql } from "./gql";
import type { TripFragment } from "./gql/graphql";
import { Problem, useWrite } from "./writing";

const UPDATE_STOP = graphql(`
  mutation UpdateStop($lineageId: ID!, $baseVersion: ID!, $input: StopUpdateInput!) {
    stopUpdate(lineageId: $lineageId, baseVersion: $baseVersion, input: $input) {
      stop { _id ecsId city nights }
      conflicts { message }
      errors { message }
    }
  }
`);

type Stop = TripFragment["stops"][number];

export function Stay({ stop }: { stop: Stop }) {
  return (
    <>
      <span className="city">{stop.city}</span>{" "}
      <span className="quiet">{stop.nights} {stop.nights === 1 ? "night" : "nights"}</span>
    </>
  );
}

export function Stop({ stop }: { stop: Stop }) {
  const [editing, setEditing] = useState(false);
  if (editing) return <li><Editor stop={stop} close={() => setEditing(false)} /></li>;
  return (
    <li className="row">
      <Stay stop={stop} />
      <button className="link" aria-label={`Edit ${stop.city}`} onClick={() => setEditing(true)}>Edit</button>
    </li>
  );
}

function Editor({ stop, close }: { stop: Stop; close: () => void }) {
  // The version that the form began from. The server merges the edit with what others have done since.
  const [base] = useState(stop);
  const [update] = useMutation(UPDATE_STOP);
  const { write, busy, problem } = useWrite();

  async function save(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const input = { city: String(form.get("city")), nights: Number(form.get("nights")) };
    if (await write(update({ variables: { lineageId: base.lineageId, baseVersion: base.ecsId, input } }))) close();
  }

  return (
    <form onSubmit={save}>
      <div className="row">
        <input name="city" aria-label="City" defaultValue={base.city} required />
        <input name="nights" aria-label="Nights" type="number" defaultValue={base.nights} required autoFocus />
        <button className="primary" disabled={busy}>Save</button>
        <button type="button" onClick={close}>Cancel</button>
      </div>
      <Problem text={problem} />
    </form>
  );
}
