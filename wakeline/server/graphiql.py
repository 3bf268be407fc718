"""GraphiQL, opening on operations that run against this app as they are."""

import json
import re
import uuid

from strawberry.http.ides import get_graphql_ide_html

from wakeline.runtime.declaration import Declaration

_DATA = """# Press the run button and pick an operation.

query Data {
  lineages(first: 5) {
    nodes { type key head { data } }
  }
}

query History {
  commits(first: 5) {
    nodes {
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
    turn { status reply error changes { kind path before after } }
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
"""


def examples(app: Declaration) -> str:
    """Operations for a newcomer to run."""
    agent = next(iter(app.agents.values()), None)
    if agent is None:
        return _DATA
    thread_id = uuid.uuid5(uuid.NAMESPACE_URL, f"wakeline:graphiql:{agent.name}")
    values = {"THREAD": str(thread_id), "AGENT": agent.name, "MESSAGE": next(iter(agent.examples), "Hello")}
    return _DATA + re.sub("|".join(values), lambda match: json.dumps(values[match[0]]), _CHAT)


def graphiql_page(app: Declaration) -> str:
    """Strawberry's page, with our examples in place of its own."""
    literal = json.dumps(examples(app)).replace("<", "\\u003c")
    return re.sub(
        r"(?<=const EXAMPLE_QUERY = )`.*?`", lambda _: literal, get_graphql_ide_html(), count=1, flags=re.DOTALL
    )
