import asyncio
from contextlib import AsyncExitStack, aclosing
from decimal import Decimal
from uuid import uuid4

import pytest

from tests.agents.chats import Trap
from tests.agents.scripts import playing
from tests.server.library import Note, Shelf, create, head, new_thread, obey, read, send
from tests.serving import WAIT_SECONDS, serving, until
from wakeline import App, LimitExceeded, MemoryStore, MongoStore, Principal, SetupError, Unavailable, tool
from wakeline.records.principal import LOCAL
from wakeline.records.record import now

ROOM = "subscription($id: ID!) { lineageChanged(id: $id) { head { data } } }"
CREATE = (
    'mutation($data: JSON!) { entityCreate(type: "Note", data: $data) { lineage { head { data } } errors { code } } }'
)


class AsClient:
    """Lets the operations of `library` run on an open app."""

    def __init__(self, wakeline, principal=LOCAL):
        self._wakeline, self._principal = wakeline, principal

    async def one(self, text, /, **variables):
        result = await self._wakeline.execute(text, variables, principal=self._principal)
        assert not result.errors
        (value,) = result.data.values()
        return value


@pytest.fixture
async def wakeline(app):
    async with app.open(store=MemoryStore()) as wakeline:
        yield wakeline


async def test_an_edit_is_one_commit_by_its_principal_in_their_tenant(wakeline):
    ann, text = Principal("ann", "acme"), "{ commits { nodes { author message } } }"
    async with wakeline.edit(ann, message="Stock") as entities:
        entities.add(Shelf(name="A"))
        entities.add(Shelf(name="B"))
    with pytest.raises(ZeroDivisionError):
        async with wakeline.edit(ann) as entities:
            entities.add(Shelf(name="C")).room = str(1 / 0)
    assert (await wakeline.execute(text, principal=ann)).data["commits"]["nodes"] == [
        {"author": "ann", "message": "Stock"}
    ]
    assert (await wakeline.execute(text)).data["commits"]["nodes"] == []
    assert sorted(shelf.name for shelf in await wakeline.entities(ann).of_type(Shelf)) == ["A", "B"]


async def test_execute_runs_turns_and_holds_a_principal_to_their_scopes(wakeline):
    client = AsClient(wakeline)
    assert await send(client, await new_thread(client), "floor {}", "reply") == {"reply": "Done: floor"}
    refused = await wakeline.execute(CREATE, {"data": {}}, principal=Principal("ann"))
    assert refused.data["entityCreate"]["errors"] == [{"code": "FORBIDDEN"}]


async def test_execute_gives_a_bad_operation_or_a_subscription_back_as_errors(wakeline):
    for text in ["", "{", "{ nothing }", "subscription { commitAdded { id } }"]:
        result = await asyncio.wait_for(wakeline.execute(text), WAIT_SECONDS)
        assert result.data is None and len(result.errors) == 1


async def test_variables_and_results_are_json_that_shares_nothing_with_the_app(wakeline):
    id, client = uuid4(), AsClient(wakeline)
    made = await client.one(CREATE, data={"body": (id, Decimal("1.10"))})
    assert made["lineage"]["head"]["data"]["body"] == [str(id), "1.10"]
    assert await read(client, "thread", id, "id") is None
    fields = "steps { nodes { toolExecutions { arguments } } }"
    turn = await send(client, await new_thread(client), 'add_book {"title": "Emma"}', f"id {fields}")
    turn["steps"]["nodes"][0]["toolExecutions"][0]["arguments"].clear()
    again = await read(client, "turn", turn["id"], fields)
    assert again["steps"]["nodes"][0]["toolExecutions"] == [{"arguments": {"title": "Emma"}}]


async def test_a_subscription_follows_edits_and_closing_it_leaves_nothing(wakeline):
    id = await create(AsClient(wakeline))
    tasks = asyncio.all_tasks()
    async with aclosing(wakeline.subscribe(ROOM, {"id": id})) as results:
        for room in ("hall", "den"):
            async with wakeline.edit() as entities:
                (await entities.get(Shelf, "A")).room = room
            assert (await anext(results)).data["lineageChanged"]["head"]["data"]["room"] == room
    await until(lambda: asyncio.all_tasks() <= tasks)


async def test_leaving_the_block_ends_its_subscriptions_and_refuses_more_work(app):
    async with app.open(store=MemoryStore()) as wakeline:
        results = wakeline.subscribe(ROOM, {"id": await create(AsClient(wakeline))})
        await anext(results)
        waiting = asyncio.ensure_future(anext(results, "ended"))
    assert await asyncio.wait_for(waiting, WAIT_SECONDS) == "ended"
    with pytest.raises(Unavailable, match="closed"):
        await wakeline.execute("{ __typename }")


async def test_settings_are_checked_and_their_limits_hold(app):
    with pytest.raises(SetupError, match="no setting mongo_uri"):
        await app.open(mongo_uri="x").__aenter__()
    async with app.open(store=MemoryStore(), max_query_depth=2, max_value_bytes=2000) as wakeline:
        assert "--max-query-depth" in (await wakeline.execute("{ threads { nodes { id } } }")).errors[0]["message"]
        with pytest.raises(LimitExceeded):
            async with wakeline.edit() as entities:
                entities.add(Note(body="x" * 3000))


async def test_a_server_on_the_same_database_sees_its_edits_and_finishes_its_turns(app, mongo_url, gate):
    url = mongo_url.replace("/?", "/opening?")
    async with AsyncExitStack() as stack:
        stack.push_async_callback((store := MongoStore(url)).close)
        server = await stack.enter_async_context(serving(app, store, "default"))
        id = await create(server)
        async with server.subscribe(ROOM, id=id) as changes, app.open(mongo_url=url) as wakeline:
            await changes.next()
            async with wakeline.edit() as entities:
                (await entities.get(Shelf, "A")).room = "den"
            assert (await changes.next())["head"] == await head(AsClient(wakeline), id)
            thread = await new_thread(server)
            await send(AsClient(wakeline), thread, "wait {}", wait=False)
            turn = await send(AsClient(wakeline), thread, "queued", wait=False)
            asyncio.get_running_loop().call_soon(gate.set)
        text = "subscription($id: ID!) { turnEvents(turnId: $id) { ... on TurnFinished { turn { reply } } } }"
        async with server.subscribe(text, id=turn["id"]) as events:
            assert [event async for event in events][-1] == {"turn": {"reply": "Done: queued"}}


async def test_closing_it_leaves_the_tools_of_a_server_in_the_same_process_connected(app, tenant, monkeypatch):
    closed = []

    async def close():
        closed.append(True)

    monkeypatch.setattr(app.tools, "close", close)
    async with serving(app, store := MemoryStore(), tenant):
        async with app.open(store=store):
            pass
        assert not closed
    assert closed


async def test_a_data_folder_that_a_sandboxed_tool_could_read_is_refused(app, tmp_path, monkeypatch):
    monkeypatch.setattr(app.tools["floor"], "isolation", "sandbox")
    (shown := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(shown)
    with pytest.raises(SetupError, match="Sandboxed tools can read"):
        await app.open(data_dir=shown / "data").__aenter__()
    assert not (shown / "data").exists()


@pytest.mark.parametrize("how", ["ENQUEUE", "INTERRUPT", "cancel"])
async def test_with_no_server_it_takes_over_the_turn_that_its_last_run_left(how, store, monkeypatch):
    monkeypatch.setattr("wakeline.runtime.runtime.GRACE_SECONDS", 0)
    ann, trap, other = Principal("ann", str(uuid4())), Trap(), Trap()

    async def work(mine: bool) -> None:
        await (trap if mine else other)()

    app = App(agents=[playing(obey, [work], name="clerk")])
    async with app.open(store=store, lease_seconds=1) as wakeline:
        client = AsClient(wakeline, ann)
        untouched = await send(client, await new_thread(client), 'work {"mine": false}', wait=False)
        await other.sprung.wait()
        left = await send(client, thread := await new_thread(client), 'work {"mine": true}', wait=False)
        await trap.sprung.wait()
    async with app.open(store=store, lease_seconds=1) as wakeline, asyncio.timeout(WAIT_SECONDS):
        client = AsClient(wakeline, ann)
        if how == "cancel":
            await client.one("mutation($id: ID!) { turnCancel(turnId: $id) { turn { id } } }", id=left["id"])
        else:
            text = f'turnStart(threadId: "{thread}", message: "Hi", whenBusy: {how}, wait: true) {{ turn {{ reply }} }}'
            assert await client.one(f"mutation {{ {text} }}") == {"turn": {"reply": "Done: Hi"}}
        statuses = [(await read(client, "turn", each["id"], "status"))["status"] for each in (left, untouched)]
    assert statuses == ["COMPLETED" if how == "ENQUEUE" else "STOPPED", "RUNNING"]


@pytest.mark.parametrize("reopened", [False, True])
async def test_with_no_server_an_approval_expires(reopened):
    @tool(approval="call", approval_timeout=0.3)
    def pay() -> None: ...

    async def completed():
        return (await read(client, "turn", turn["id"], "status"))["status"] == "COMPLETED"

    app, store = App(agents=[playing(obey, [pay], name="clerk")]), MemoryStore()
    async with app.open(store=store, lease_seconds=1) as wakeline:
        client = AsClient(wakeline)
        turn = await send(client, thread := await new_thread(client), "pay {}", "id")
        asked = now()
        if not reopened:
            await until(completed)

    async def is_due():
        return (now() - asked).total_seconds() > 0.3

    await until(is_due)
    async with app.open(store=store) as wakeline:
        assert await send(AsClient(wakeline), thread, "Hi", "reply") == {"reply": "Done: Hi"}
