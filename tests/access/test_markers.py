"""A marker in each kind of hidden value, looked for in all that a user and their model are ever given.

The secret must not be in the database either.
"""

import asyncio
import io
import json
import logging
from typing import Annotated, Any

from pydantic import BaseModel, Field, SecretStr
from pydantic_ai.messages import ModelResponse, UserPromptPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pymongo import MongoClient

from tests.access.shop import STAFF, authenticate, echo, signed_in, start
from tests.access.walking import operations, plant
from tests.resolvers.history.bank import call, edit, run
from tests.serving import serving
from wakeline import Agent, App, Entity, Key, Owner, Principal, tool
from wakeline.transfer.exporting import export_file
from wakeline.transfer.formats import Format

MARKERS = SECRET, EXCLUDED, SUBCLASS, OWNED = "marked-secret", "marked-excluded", "marked-subclass", "marked-owned"


class User(BaseModel):
    name: str = "Ann"


class UserWithHash(User):
    password_hash: str


class Item(Entity):
    label: str


class Slip(Entity):
    employee: Annotated[str, Owner]
    items: list[Item]


class Order(Entity):
    """The markers come from factories, so that no client has to send them and no JSON Schema shows them."""

    code: Annotated[str, Key]
    owner: Annotated[str, Owner]
    note: str = ""
    items: list[Item] = []
    pin: SecretStr = Field(default_factory=lambda: SecretStr(SECRET))
    scores: dict[str, str] = Field(default_factory=lambda: {EXCLUDED: EXCLUDED}, exclude=True)
    author: User = Field(default_factory=lambda: UserWithHash(password_hash=SUBCLASS))
    slips: list[Slip] = Field(default_factory=lambda: [Slip(employee="ann", items=[Item(label=OWNED)])])


def annotate(order: Order, note: str) -> Order:
    """Changes the hidden values too, so that they are in diffs."""
    order.note = note
    order.pin = SecretStr(f"{SECRET} {note}")
    order.scores[f"{EXCLUDED} {note}"] = EXCLUDED
    order.author.password_hash += note
    return order


@tool(approval="changes")
def amend(order: Order, note: str) -> Order:
    return annotate(order, note)


def parts(order: Order) -> tuple[User, list[Slip], Item]:
    return order.author, order.slips, order.slips[0].items[0]


def anything(value: Any) -> str:
    return repr(value)


def app_with(requests):
    async def model(messages, info):
        requests.append(repr([messages, info.instructions, info.function_tools]))
        asked = max(at for at, each in enumerate(messages) if any(type(part) is UserPromptPart for part in each.parts))
        text = next(part.content for part in reversed(messages[asked].parts) if type(part) is UserPromptPart)
        done = sum(type(each) is ModelResponse for each in messages[asked:])
        steps = json.loads(text)[done:] if text.startswith("[") else []
        yield (
            {at: DeltaToolCall(name, json.dumps(given)) for at, (name, given) in enumerate(steps[0])}
            if steps
            else "Done"
        )

    agent = Agent("teller", tools=[annotate, amend, echo, parts, anything], model=FunctionModel(stream_function=model))
    return App(entities=[Order], agents=[agent], authenticate=authenticate)


async def first_events(client, subscriptions, values):
    """Return all that each subscription sends until every one has sent something, and a turn's has ended."""
    calls = [(each, variables) for each in subscriptions for variables in each.variants(values, "alice")]

    async def keep_editing():
        for number in range(100):
            for branch in (None, values["branchId"]):
                await edit(client, values["lineageId"], branch, note=f"edit {number}")
            await asyncio.sleep(0.1 * number)

    messages = []
    async with client.connected() as events:
        for number, (operation, variables) in enumerate(calls):
            await start(events.socket, str(number), operation.text, **variables)
        editing = asyncio.create_task(keep_editing())
        waiting = {str(at): "complete" if each.name == "turnEvents" else "next" for at, (each, _) in enumerate(calls)}
        while waiting:
            messages.append(message := await events.raw())
            assert message["type"] != "error", message
            if waiting.get(message["id"]) == message["type"]:
                del waiting[message["id"]]
        editing.cancel()
    return messages


def found_in(anything):
    return {marker for marker in MARKERS if marker in str(anything)}


async def test_no_marker_reaches_a_client_the_model_the_logs_or_an_export(
    mongo_store, mongo_url, tenant, caplog, monkeypatch
):
    monkeypatch.setattr("wakeline.resolvers.limits.admission._LONGEST_KEPT", 10**6)
    caplog.set_level(logging.DEBUG, "wakeline")
    requests, roomy = [], {"max_requests_per_second": 1e6, "max_query_aliases": 1_000, "max_answer_objects": 10**9}
    async with serving(app_with(requests), mongo_store, tenant, **roomy) as server:
        alice = signed_in(server, tenant, "alice", *STAFF)
        walk, values = await operations(alice), await plant(alice)
        paths = [
            "pin",
            "scores",
            "scores.none",
            "author",
            "author.password_hash",
            "slips",
            "slips[0]",
            "slips[0].items[0].label",
        ]
        probes = [each for path in paths for each in call("anything", value=f"@it.{path}")]
        turn = await run(alice, values["threadId"], call("parts", order="@it") + probes)
        values |= {"turnEvents.turnId": turn["id"], "records": [{"code": "A-1", "note": "imported"}]}
        assert turn["reply"] == "Done"

        assert not found_in(await first_events(alice, walk["subscription"], values))
        for operation in walk["query"] + sorted(
            walk["mutation"], key=lambda each: each.name.endswith(("Delete", "Discard"))
        ):
            for variables in operation.variants(values, "alice"):
                answer = await alice.raw(operation.text, **variables)
                assert not found_in(answer) and "INTERNAL" not in str(answer), (operation.name, variables)
        for path in paths:
            assert not found_in(await alice.raw(f'{{ resolve(reference: "@{values["lineageId"]}.{path}") }}'))

        for format in Format.JSON, Format.CSV:
            out = io.StringIO()
            assert await export_file(server.runtime.view(Principal("alice", tenant)), Order, out, format)
            assert not found_in(out.getvalue())
        assert "Ann" in requests[-1] and not found_in(requests)
        assert not found_in(caplog.text)

        everything = await signed_in(server, tenant, "root", "admin").query("{ lineages { nodes { head { data } } } }")
        assert found_in(everything) == {OWNED}
        order = await server.runtime.view(Principal("alice", tenant)).roots([values["lineageId"]])
        assert order, "The walk must not have taken the order from Alice"

    with MongoClient(mongo_url) as client:
        database = client.get_default_database("wakeline")
        ours = {"_id": {"$regex": f"^{tenant}"}}
        dump = [list(database[name].find(ours)) for name in database.list_collection_names()]
    assert OWNED in found_in(dump) and SECRET not in found_in(dump)
