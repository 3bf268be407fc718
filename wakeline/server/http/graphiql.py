"""Builds the GraphiQL page, which opens with example operations that run against this app unchanged."""

import json
import re
import uuid

from strawberry.http.ides import get_graphql_ide_html

from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.http import graphiql_install

_DATA = """# Press the run button and pick an operation.

query Data {
  lineages(first: 5) {
    nodes { type key head { data } }
  }
}

query WhoSetIt {
  lineages(first: 1) {
    nodes { key head { blame(path: "") { commit { author toolExecution { tool step { turn { input } } } } } } }
  }
}

query History {
  commits(first: 5) {
    nodes {
      id
      kind
      toolExecution { tool arguments }
      changes { kind path before after }
    }
  }
}
"""

_CHAT = """
mutation SendMessage {
  threadCreate(id: THREAD, agent: AGENT) { errors { message } }
  turnStart(threadId: THREAD, message: MESSAGE, wait: true) {
    turn { id status reply error changes { kind path before after } }
    errors { message }
  }
}

# After SendMessage: replays the thread's steps, then follows new ones.
subscription FollowSteps {
  stepCompleted(threadId: THREAD) {
    seq
    step { number text toolExecutions { tool arguments status } }
  }
}

# Give the id of a turn under Variables, as {"id": "..."}.
mutation Undo($id: ID!) {
  turnRevert(turnId: $id) {
    changes { kind path before after }
    conflicts { path base current incoming }
    irreversible { tool }
    errors { message }
  }
}

query Waiting {
  approvals {
    nodes { id toolExecution { tool } resolvedArguments changes { kind path before after } }
  }
}

mutation Approve($id: ID!) {
  approvalDecide(approvalId: $id, approve: true, wait: true) { turn { status reply } errors { message } }
}

# The same message on a branch. The main data stays as it is until Merge.
mutation SendInDraft {
  threadCreate(id: DRAFT, agent: AGENT, draft: true) { errors { message } }
  turnStart(threadId: DRAFT, message: MESSAGE, wait: true) {
    turn { thread { branch { id changes { kind path before after } } } }
    errors { message }
  }
}

mutation Merge($id: ID!) {
  branchMerge(branchId: $id) { changes { kind path } conflicts { message } errors { message } }
}

mutation Fork {
  threadFork(threadId: THREAD) { thread { id branch { id } messages { totalCount } } errors { message } }
}
"""

_PAGE = """<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8" />
    <meta name="viewport" content="width=device-width, initial-scale=1" />
    <title>Wakeline GraphiQL</title>
    <link rel="icon" href="inspector/icon.svg" />
    <style>body { margin: 0; } #graphiql { height: 100dvh; }</style>
  </head>
  <body>
    <div id="graphiql"></div>
    FILES
    <script>
      const EXAMPLE_QUERY = ``;
      const url = location.origin + location.pathname;
      // A socket has no headers, so those from the editor, such as Authorization, go in its init payload.
      function fetcher(operation, options) {
        const wsClient = graphqlWs.createClient({ url: url.replace("http", "ws"), connectionParams: options?.headers });
        return GraphiQL.createFetcher({ url, wsClient, enableIncrementalDelivery: false })(operation, options);
      }
      ReactDOM.createRoot(document.getElementById("graphiql")).render(
        React.createElement(GraphiQL, { fetcher, defaultQuery: EXAMPLE_QUERY, defaultEditorToolsVisibility: true }),
      );
    </script>
  </body>
</html>
"""


def examples(app: AppDefinition) -> str:
    """Return the example operations for GraphiQL's editor. The chat examples talk to the app's first agent, if any."""
    agent = next(iter(app.agents.values()), None)
    if agent is None:
        return _DATA
    thread_id = uuid.uuid5(uuid.NAMESPACE_URL, f"wakeline:graphiql:{agent.name}")
    values = {"THREAD": str(thread_id), "DRAFT": str(uuid.uuid5(thread_id, "draft"))}
    values |= {"AGENT": agent.name, "MESSAGE": next(iter(agent.examples), "Hello")}
    return _DATA + re.sub("|".join(values), lambda match: json.dumps(values[match[0]]), _CHAT)


def graphiql_page(app: AppDefinition) -> str:
    """Return GraphiQL's HTML. Until our copy of its files has been fetched, this is Strawberry's page, using a CDN."""
    page = _own_page() if graphiql_install.folder().exists() else get_graphql_ide_html()
    literal = json.dumps(examples(app)).replace("<", "\\u003c")
    return re.sub(r"(?<=const EXAMPLE_QUERY = )`.*?`", lambda _: literal, page, count=1, flags=re.DOTALL)


def _own_page() -> str:
    """Return the GraphiQL page that loads its scripts and styles from this server."""
    tags = []
    for name in graphiql_install.FILES:
        url = f"graphiql/{graphiql_install.EDITION}/{name}"
        if name.endswith(".css"):
            tags.append(f'<link rel="stylesheet" href="{url}" />')
        else:
            tags.append(f'<script src="{url}"></script>')
    return _PAGE.replace("FILES", "\n    ".join(tags))
