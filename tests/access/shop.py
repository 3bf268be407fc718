"""An app with owned orders, whose agent does what each message spells out and whose tokens spell out their callers."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import Annotated, Any

from pydantic import SecretStr

from tests.resolvers.history.bank import mutate
from tests.serving import Client, Events
from wakeline import (
    Agent,
    App,
    Context,
    DeterministicDriver,
    Entities,
    Entity,
    Key,
    Owner,
    Principal,
    Reply,
    Role,
    tool,
)
from wakeline.storage.documents import COLLECTIONS
from wakeline.storage.store import Query

WRITE, READ_ALL, INVOKE, CONFIGURE = "entities:write", "entities:read_all", "tools:invoke", "threads:configure"
STAFF = WRITE, INVOKE, CONFIGURE
PRIVATE = "confidential"
"""Planted in what is Alice's."""


class Item(Entity):
    label: str


class Order(Entity):
    code: Annotated[str, Key]
    owner: Annotated[str, Owner]
    note: str = ""
    pin: SecretStr = SecretStr("")
    items: list[Item] = []
    parts: list["Order"] = []


class Notice(Entity):
    """Open to all."""

    text: str = ""
    data: Any = None


def annotate(order: Order, note: str) -> Order:
    order.note = note
    return order


def show(order: Order) -> Order:
    return order


def echo(text: str) -> str:
    return text


def fill(size: int) -> str:
    return "x" * size


def whoami(principal: Principal = Context(), user_id: str = Context("user_id", default="")) -> str:
    return principal.user + user_id


async def search(note: str | None = None, entities: Entities = Context()) -> list[Order]:
    return await entities.find(Order, {"note": note} if note else None)


def annotate_both(a: Order, b: Order, note: str) -> None:
    a.note = b.note = note


def move_item(source: Order, target: Order) -> None:
    target.items.append(source.items.pop())


async def fold(part: Order, whole: Order, entities: Entities = Context()) -> None:
    entities.remove(part)
    whole.parts.append(part)


async def split_off(whole: Order, owner: str, entities: Entities = Context()) -> None:
    entities.add(part := whole.parts.pop())
    part.owner = owner


@tool(approval="call")
def amend(order: Order, note: str) -> None:
    order.note = note


@tool(approval="call", approver="refunds")
def waive(order: Order) -> None:
    order.note = "waived"


async def authenticate(token):
    user, tenant, *scopes = token.split()
    return Principal(user, tenant, scopes)


class Shop:
    """`refunds` has who each refund ran as, and `seen` all that the model was shown in its latest step."""

    def __init__(self, entities=(Order, Notice), authenticate=authenticate):
        self.refunds, self.seen, self.gate = [], None, asyncio.Event()

        @tool(approval="call", approver="refunds", external=True)
        def refund(order: Order, amount: int, principal: Principal = Context()) -> None:
            self.refunds.append((principal.user, order.code, amount))

        async def wait() -> None:
            await self.gate.wait()

        tools = [annotate, show, echo, fill, whoami, search, annotate_both, move_item, fold, split_off, waive]
        agent = Agent("teller", tools=[*tools, amend, refund, wait], driver=DeterministicDriver.playing(self._obey))
        self.app = App(entities=entities, agents=[agent], authenticate=authenticate)

    def _obey(self, state):
        self.seen = state
        text = next(message.text for message in reversed(state.messages) if message.role is Role.USER)
        steps = json.loads(text)[state.execution.step_count :] if text.startswith("[") else []
        return Reply(calls=[tuple(each) for each in steps[0]]) if steps else Reply("Done")


class Bearer(Client):
    """A client that sends a token, over the connections of another."""

    def __init__(self, server, token):
        self.port, self.http, self.token = server.port, server.http, token
        self.headers = {"authorization": f"Bearer {token}"} if token else {}

    async def post(self, text, /, **variables):
        return await self.http.post("/graphql", json={"query": text, "variables": variables}, headers=self.headers)

    async def raw(self, text, /, **variables):
        return (await self.post(text, **variables)).json()

    @asynccontextmanager
    async def connected(self):
        """`Events` on a socket that has been accepted, and has no operation yet."""
        async with self.socket() as socket:
            await socket.send(json.dumps({"type": "connection_init", "payload": self.headers}))
            events = Events(socket)
            assert (await events.raw())["type"] == "connection_ack"
            yield events

    @asynccontextmanager
    async def subscribe(self, text, /, **variables):
        async with self.connected() as events:
            await start(events.socket, "1", text, **variables)
            yield events


def signed_in(server, tenant, user, *scopes):
    return Bearer(server, " ".join([user, tenant, *scopes]).strip())


async def start(socket, id, text, /, **variables):
    await socket.send(json.dumps({"type": "subscribe", "id": id, "payload": {"query": text, "variables": variables}}))


async def order(client, code, owner, branch=None, **data):
    """The ids of a new order: `lineage`, `version`, `commit`, and the lineage of its first `child`."""
    children = "children { nodes { child { lineage { lineageId } } } }"
    fields = f"commit {{ id }} lineage {{ id: lineageId head {{ ecsId {children} }} }}"
    data = {"code": code, "owner": owner, **data}
    made = await mutate(client, "entityCreate", fields, type="Order", data=data, branchId=branch)
    head = made["lineage"]["head"]
    child = next((each["child"]["lineage"]["lineageId"] for each in head["children"]["nodes"]), None)
    return {"lineage": made["lineage"]["id"], "version": head["ecsId"], "commit": made["commit"]["id"], "child": child}


async def invoke(client, name, /, **arguments):
    """The execution of a tool."""
    fields = "toolExecution { id status result error commit { id } }"
    return (await mutate(client, "toolInvoke", fields, name=name, arguments=arguments))["toolExecution"]


async def stored(store, tenant):
    """Every record of a tenant."""
    found = await asyncio.gather(*(store.find(kind, Query(tenant)) for kind in COLLECTIONS))
    return {(type(record).__name__, record.id): record for records in found for record in records}
