"""The GraphQL operations and the scripted agent that these tests share."""

import json

from tests.agents.scripts import bump, crash, echo, playing
from wakeline import Reply, Role

ERRORS = "errors { code field message }"


def obey(state):
    """A message `tool {arguments}` makes that call. Any other is answered with the texts that the model was given."""
    last = state.messages[-1] if state.messages else None
    if last and last.role is Role.USER and " {" in last.text:
        name, _, arguments = last.text.partition(" ")
        return Reply(calls=[(name, json.loads(arguments))])
    return Reply(f"saw {'|'.join(message.text for message in state.messages)}")


def obedient(*tools, **options):
    return playing(obey, tools=[echo, bump, crash, *tools], **options)


def texts(agent):
    return [message.text for message in agent.messages]


async def value_of(agent, counter):
    return (await agent.entities.get(counter.lineage_id)).value


class Threads:
    """The threads of one served agent."""

    def __init__(self, server, agent):
        self.server, self._agent = server, agent

    async def try_create(self, context=None):
        text = "mutation($agent: String!, $context: JSON) { threadCreate(agent: $agent, context: $context)"
        return await self.server.one(f"{text} {{ thread {{ id }} {ERRORS} }} }}", agent=self._agent, context=context)

    async def create(self, context=None, mode=None, **parameters):
        id = (await self.try_create(context))["thread"]["id"]
        assert mode is None or await self.set_mode(id, mode, **parameters) == []
        return id

    async def set_mode(self, id, mode, **parameters):
        """The errors."""
        text = "mutation($id: ID!, $mode: String, $p: JSON) { threadSetMode(threadId: $id, mode: $mode, parameters: $p)"
        return (await self.server.one(f"{text} {{ {ERRORS} }} }}", id=id, mode=mode, p=parameters))["errors"]

    async def try_send(self, id, message=None, context=None, wait=True):
        text = """mutation($id: ID!, $message: String, $context: JSON, $wait: Boolean!) {
          turnStart(threadId: $id, message: $message, context: $context, wait: $wait) {
            turn { id status reply error commits { id } pendingApprovals { id } } errors { code field message }
          }
        }"""
        return await self.server.one(text, id=id, message=message, context=context, wait=wait)

    async def send(self, id, message=None, context=None, wait=True):
        payload = await self.try_send(id, message, context, wait)
        assert payload["errors"] == []
        return payload["turn"]

    async def change(self, mutation, id, arguments):
        """The errors of a mutation of a thread, whose other arguments are given as GraphQL text."""
        text = f"mutation($id: ID!) {{ {mutation}(threadId: $id, {arguments}) {{ {ERRORS} }} }}"
        return (await self.server.one(text, id=id))["errors"]

    async def read(self, id, fields):
        return await self.server.one(f"query($id: ID!) {{ thread(id: $id) {{ {fields} }} }}", id=id)

    async def texts(self, id):
        nodes = (await self.read(id, "messages { nodes { text } }"))["messages"]["nodes"]
        return [node["text"] for node in nodes]

    async def custom_events(self, id):
        """Those of the thread's first turn."""
        text = "subscription($id: ID!) { threadEvents(threadId: $id) { __typename ... on CustomEvent { name data } } }"
        async with self.server.subscribe(text, id=id) as events:
            return [(each["name"], each["data"]) for each in await events.through("TurnFinished") if "name" in each]
