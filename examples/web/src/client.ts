import { ApolloClient, ApolloLink, HttpLink, InMemoryCache, defaultDataIdFromObject, makeVar } from "@apollo/client";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { createClient } from "graphql-ws";

export const online = makeVar(false);

let silence: number | undefined;

// After a drop, graphql-ws connects again and repeats each subscription with the variables that it had.
const socket = createClient({
  url: `${location.origin.replace(/^http/, "ws")}/graphql`,
  lazy: false,
  retryAttempts: Infinity,
  shouldRetry: () => true,
  retryWait: (tries) => new Promise((go) => setTimeout(go, Math.min(250 * 2 ** tries, 5000) * (1 + Math.random()))),
  keepAlive: 10_000,
  on: {
    connected: () => online(true),
    closed: () => {
      clearTimeout(silence);
      online(false);
    },
    // A socket can die without closing, as when a laptop sleeps.
    ping: (received) => {
      if (!received) silence = setTimeout(() => socket.terminate(), 10_000);
    },
    pong: (received) => {
      if (received) clearTimeout(silence);
    },
  },
});

export const client = new ApolloClient({
  link: ApolloLink.split(
    (operation) => operation.operationType === "subscription",
    new GraphQLWsLink(socket),
    new HttpLink({ uri: "/graphql" }),
  ),
  cache: new InMemoryCache({
    // Apollo would prefer an entity's own field `id`, which its old versions and its branches share.
    dataIdFromObject: (object) =>
      object._id ? `${object.__typename}:${object._id}` : defaultDataIdFromObject(object),
    typePolicies: {
      Trip: { fields: { stops: { merge: false } } },
      Turn: { fields: { changes: { merge: false }, pendingApprovals: { merge: false } } },
    },
  }),
  // A refetch after an event must not be answered by a request that left before it.
  queryDeduplication: false,
});
