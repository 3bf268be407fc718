"""A small app, and the operations that most tests need on it."""

import json
from typing import Annotated, Any

from wakeline import Agent, App, Context, DeterministicDriver, Entity, Key, Reply, Role, ToolError

SECRET = "hunter2"
ERRORS = "errors { code field message }"
UNKNOWN = "00000000-0000-4000-8000-000000000000"


class Book(Entity):
    title: str
    pages: int = 1


class Shelf(Entity):
    """A row of books."""

    name: Annotated[str, Key]
    room: str = "hall"
    books: list[Book] = []


class Note(Entity):
    body: Any = None


def add_book(shelf: Shelf, title: str, pages: int = 1) -> Shelf:
    """Put a book on a shelf."""
    shelf.books.append(Book(title=title, pages=pages))
    return shelf


def spoil(shelf: Shelf, politely: bool) -> None:
    """Edit a shelf, then raise."""
    shelf.room = "cellar"
    raise ToolError("The cellar is locked") if politely else RuntimeError(SECRET)


def floor(number: int = Context("floor")) -> int:
    """Say which floor this is."""
    return number


def obey(state):
    """A message `tool {arguments}` makes that call. Any other is echoed."""
    text = next(message.text for message in reversed(state.messages) if message.role is Role.USER)
    name, brace, arguments = text.partition(" {")
    if state.execution.step_count or not brace:
        return Reply(f"Done: {name}")
    return Reply(calls=[(name, json.loads("{" + arguments))])


def make_app(gate):
    async def wait() -> str:
        """Wait for the gate."""
        await gate.wait()
        return "open"

    tools, driver = [add_book, spoil, floor, wait], DeterministicDriver.playing(obey)
    clerk = Agent("clerk", description="Shelves books.", tools=tools, driver=driver, context={"floor": 3})
    return App(entities=[Shelf, Note], agents=[clerk, Agent("talker")])


async def create(server, name="A", titles=("Emma",), **fields):
    """A new shelf's lineage id."""
    data = {"name": name, "books": [{"title": title} for title in titles], **fields}
    text = 'mutation($data: JSON!) { entityCreate(type: "Shelf", data: $data) { lineage { id } } }'
    return (await server.one(text, data=data))["lineage"]["id"]


async def replace(server, id, path, value, base=None):
    text = """mutation($id: ID!, $patch: JSON!, $base: ID) {
      entityPatch(lineageId: $id, patch: $patch, baseVersion: $base) {
        lineage { head { ecsId data } } commit { id } errors { code }
        conflicts { path base current incoming lineage { id } }
    } }"""
    return await server.one(text, id=id, patch=[{"op": "replace", "path": path, "value": value}], base=base)


async def head(server, id, fields="data"):
    return (await server.one(f"query($id: ID) {{ lineage(id: $id) {{ head {{ {fields} }} }} }}", id=id))["head"]


async def new_thread(server, agent="clerk", **attach):
    text = """mutation($agent: String!, $attach: [AttachmentInput!]) {
      threadCreate(agent: $agent, attach: $attach) { thread { id } } }"""
    attachments = [{"handle": handle, "lineageId": id} for handle, id in attach.items()]
    return (await server.one(text, agent=agent, attach=attachments))["thread"]["id"]


async def send(server, thread, message, fields="id", *, wait=True, key=None):
    text = f"""mutation($thread: ID!, $message: String, $wait: Boolean!, $key: String) {{
      turnStart(threadId: $thread, message: $message, wait: $wait, idempotencyKey: $key) {{ turn {{ {fields} }} }} }}"""
    return (await server.one(text, thread=thread, message=message, wait=wait, key=key))["turn"]


async def read(server, root, id, fields):
    """Some fields of what a query such as `turn` gives for an id."""
    return await server.one(f"query($id: ID!) {{ {root}(id: $id) {{ {fields} }} }}", id=id)


async def pages(server, template, node):
    """Each page of two of the connection whose arguments are `PAGE` and whose selection is `NODES`."""
    selection = f"{{ totalCount nodes {{ {node} }} edges {{ cursor }} pageInfo {{ hasNextPage endCursor }} }}"
    text = "query($after: String) " + template.replace("PAGE", "first: 2, after: $after").replace("NODES", selection)
    found, after = [], None
    while True:
        page = await server.query(text, after=after)
        while "nodes" not in page:
            (page,) = page.values()
        found.append([_only_value(each) for each in page["nodes"]])
        after = page["pageInfo"]["endCursor"]
        assert after == page["edges"][-1]["cursor"] and len(found) <= page["totalCount"]
        if not page["pageInfo"]["hasNextPage"]:
            assert page["totalCount"] == sum(map(len, found))
            return found


def _only_value(value):
    return _only_value(*value.values()) if isinstance(value, dict) and len(value) == 1 else value
