import { useQuery } from "@apollo/client/react";
import { useEffect, useState } from "react";
import { graphql } from "./gql";
import { Stay } from "./Stop";
import { Problem } from "./writing";

// The same fragment as the live view's. A version read as history has its own _id, so the cache keeps them apart.
const HISTORY = graphql(`
  query History($lineageId: ID!) {
    lineage(id: $lineageId) {
      id
      versions(first: 20) {
        nodes {
          ecsId
          commit { id kind createdAt toolExecution { id tool } }
          entity { ...Trip }
        }
      }
    }
  }
`);

const TIME = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export function History({ lineageId, head }: { lineageId: string; head: string }) {
  const { data, error, refetch } = useQuery(HISTORY, { variables: { lineageId }, errorPolicy: "all" });
  const [chosen, choose] = useState<string>();
  const versions = data?.lineage?.versions.nodes ?? [];
  const newest = versions[0]?.ecsId;
  useEffect(() => {
    if (newest && newest !== head) void refetch();
  }, [newest, head, refetch]);

  // It opens on the version before the present one, and stays there as the trip moves on.
  if (!chosen && newest === head) choose((versions[1] ?? versions[0]).ecsId);

  const version = versions.find((each) => each.ecsId === chosen) ?? versions.at(-1);
  const trip = version?.entity?.__typename === "Trip" ? version.entity : undefined;
  return (
    <aside aria-label="History">
      <div className="bar">
        <select aria-label="Version" value={version?.ecsId} onChange={(event) => choose(event.target.value)}>
          {versions.map(({ ecsId, commit }) => (
            <option key={ecsId} value={ecsId}>
              {TIME.format(new Date(commit.createdAt))} · {commit.toolExecution?.tool ?? commit.kind.toLowerCase()}
            </option>
          ))}
        </select>
      </div>
      <ol>{trip?.stops.map((stop) => <li className="row" key={stop._id}><Stay stop={stop} /></li>)}</ol>
      {trip?.stops.length === 0 && <p className="quiet">No stops.</p>}
      <Problem text={error?.message} />
    </aside>
  );
}
