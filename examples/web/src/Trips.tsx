import { useFragment, useQuery, useReactiveVar, useSubscription } from "@apollo/client/react";
import { useEffect, useState } from "react";
import { online } from "./client";
import { graphql } from "./gql";
import { History } from "./History";
import { Stop } from "./Stop";
import { Problem } from "./writing";

const TRIP = graphql(`
  fragment Trip on Trip {
    _id
    ecsId
    title
    stops { _id ecsId lineageId city nights }
  }
`);

// Only which trips there are. Each card gets its data from its own subscription.
const TRIPS = graphql(`
  query Trips {
    tripList(orderBy: { title: ASC }, first: 50) { nodes { _id lineageId } }
  }
`);

const COMMIT_ADDED = graphql(`
  subscription CommitAdded {
    commitAdded(type: "Trip", includeLatest: true) { id }
  }
`);

const TRIP_CHANGED = graphql(`
  subscription TripChanged($lineageId: ID!) {
    tripChanged(lineageId: $lineageId) { ...Trip }
  }
`);

export function Trips() {
  // includeLatest brings an event once the server listens, so no commit is missed. The other reads mend one that failed.
  const { data, error, refetch } = useQuery(TRIPS, { pollInterval: 15_000, errorPolicy: "all" });
  const { restart } = useSubscription(COMMIT_ADDED, {
    onData: () => void refetch(),
    onError: () => setTimeout(() => restart(), 1000),
  });
  const live = useReactiveVar(online);
  useEffect(() => {
    if (live) void refetch();
  }, [live, refetch]);

  return (
    <section className="trips" aria-label="Trips">
      <Problem text={error?.message} />
      {data?.tripList.nodes.map((trip) => trip && <Trip key={trip._id} {...trip} />)}
      {data?.tripList.nodes.length === 0 && <p className="quiet">No trips yet. Ask the planner for one.</p>}
    </section>
  );
}

function Trip({ _id, lineageId }: { _id: string; lineageId: string }) {
  // The subscription gives the trip now and after each change, and writes it to the cache under its _id.
  const { error } = useSubscription(TRIP_CHANGED, { variables: { lineageId } });
  const { data: trip, complete } = useFragment({ fragment: TRIP, from: { __typename: "Trip", _id } });
  const [comparing, setComparing] = useState(false);
  if (!complete) return <Problem text={error?.message} />;

  return (
    <article className="trip" aria-label={trip.title}>
      <div className="now">
        <div className="bar">
          <h2>{trip.title}</h2>
          <button aria-expanded={comparing} onClick={() => setComparing(!comparing)}>History</button>
        </div>
        <ol>{trip.stops.map((stop) => <Stop key={stop._id} stop={stop} />)}</ol>
        {trip.stops.length === 0 && <p className="quiet">No stops yet.</p>}
        <Problem text={error?.message} />
      </div>
      {comparing && <History lineageId={lineageId} head={trip.ecsId} />}
    </article>
  );
}
