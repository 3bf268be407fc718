// node follow.js CLIENT URL TOKEN QUERY VARIABLES: prints the data of each result as a line, until the end.

const [name, url, token, query, json] = process.argv.slice(2);
const variables = JSON.parse(json);
const headers = { authorization: `Bearer ${token}` };
const sink = {
  next({ data, errors, error }) {
    if (errors || error) sink.error(errors || error);
    console.log(JSON.stringify(data));
  },
  error(error) {
    console.error(error);
    process.exit(1);
  },
  complete() {},
};

const clients = {
  async "graphql-ws"() {
    const { createClient } = await import("graphql-ws");
    const { WebSocket } = await import("ws");
    const options = { url: url.replace("http", "ws"), webSocketImpl: WebSocket, connectionParams: headers };
    createClient({ ...options, retryAttempts: 0 }).subscribe({ query, variables }, sink);
  },
  async "graphql-sse"() {
    const { createClient } = await import("graphql-sse");
    createClient({ url, headers, retryAttempts: 0 }).subscribe({ query, variables }, sink);
  },
  async "@apollo/client"() {
    const { ApolloClient, HttpLink, InMemoryCache, gql } = await import("@apollo/client");
    const client = new ApolloClient({ link: new HttpLink({ uri: url, headers }), cache: new InMemoryCache() });
    client.subscribe({ query: gql(query), variables }).subscribe(sink);
  },
};

await clients[name]();
