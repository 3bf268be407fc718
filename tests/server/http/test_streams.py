"""What holds on every transport for subscriptions."""

import asyncio
import email
import gc
import itertools
import json
import re
import warnings

import pytest
from strawberry.http.streaming import MultipartSubscriptionTransport, SSETransport

from tests.server.http.wires import COMPLETE, CUT, KEEP_ALIVE, MULTIPART, multipart, sse, websocket
from tests.server.library import SECRET, UNKNOWN, create, new_thread, read, replace, send
from tests.serving import Client, serving, until
from wakeline import MemoryStore
from wakeline.resolvers.build_schema import build_schema
from wakeline.schema.reader import Caller
from wakeline.server.cli.serve import DROPPED_FIELDS

TURN = """subscription($id: ID!, $after: Int! = 0) { turnEvents(turnId: $id, after: $after) {
  __typename seq ... on TextDelta { delta } ... on TurnFinished { turn { status } } } }"""
THREAD = "subscription($id: ID!) { threadEvents(threadId: $id) { __typename } }"
DATA = "subscription($id: ID!) { lineageChanged(id: $id) { head { data } } }"


async def test_a_turn_is_followed_live_and_resumed_with_after(server, follow, gate):
    turn = (await send(server, await new_thread(server), "wait {}", wait=False))["id"]
    async with follow(server, TURN, id=turn) as wire:
        seen = await wire.through("ToolCallStarted")
    async with follow(server, TURN, id=turn, after=seen[1]["seq"]) as wire:
        assert await wire.through("ToolCallStarted") == seen[2:]
        gate.set()
        seen += await wire.through("TurnFinished")
        assert await wire.result() == COMPLETE
    assert "".join(event.get("delta", "") for event in seen) == "Done: wait"
    assert seen[-1]["turn"] == {"status": "COMPLETED"}
    async with follow(server, TURN, id=turn) as wire:
        assert await wire.through("TurnFinished") == seen


async def test_keep_alives_flow_while_nothing_happens(app, tenant, follow, monkeypatch):
    monkeypatch.setattr("wakeline.server.http.sockets.PING_SECONDS", 0.01)
    monkeypatch.setattr(MultipartSubscriptionTransport, "heartbeat_interval", 0.01)
    monkeypatch.setattr(SSETransport.__init__, "__defaults__", (0.01,))
    async with serving(app, MemoryStore(), tenant) as server:
        thread = await new_thread(server)
        async with follow(server, THREAD, id=thread) as wire:
            assert [await wire.frame() for _ in range(3)] == [KEEP_ALIVE] * 3
            await send(server, thread, "Hi")
            await wire.through("TurnFinished")


async def test_a_client_that_leaves_frees_what_it_held_and_the_turn_goes_on(server, follow, gate, caplog):
    thread, hub = await new_thread(server), server.runtime.hub
    turn = (await send(server, thread, "wait {}", wait=False))["id"]
    await until(lambda: hub._followed)
    tasks, follows = asyncio.all_tasks(), hub._followed.total()
    async with follow(server, TURN, id=turn) as wire:
        await wire.through("ToolCallStarted")
        assert hub._followed.total() == follows + 1
    await until(lambda: hub._followed.total() == follows)
    gate.set()
    await until(lambda: asyncio.all_tasks() <= tasks)
    await until(lambda: not hub._followed)
    assert await read(server, "turn", turn, "status") == {"status": "COMPLETED"} and not caplog.text


@pytest.mark.parametrize("accept", ["text/event-stream", MULTIPART], ids=["sse", "multipart"])
async def test_a_client_that_stopped_reading_is_let_go_without_the_collector(server, accept):
    thread, hub = await new_thread(server), server.runtime.hub
    await send(server, thread, "x" * 2**20)
    await until(lambda: not hub._followed)
    text = "subscription($id: ID!) { threadEvents(threadId: $id) { ... on TurnQueued { turn { MANY } } } }"
    text = text.replace("MANY", " ".join(f"a{n}: input" for n in range(16)))
    body = json.dumps({"query": text, "variables": {"id": thread}})
    head = f"Host: localhost\r\nAccept: {accept}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    gc.disable()
    try:
        writer.write(f"POST /graphql HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        await reader.readuntil(b"xxx")
        await until(lambda: hub._followed)
        writer.transport.abort()
        await until(lambda: not hub._followed)
    finally:
        gc.enable()


async def test_a_server_that_stops_cuts_its_streams_quietly_so_that_clients_resume(app, tenant, follow, caplog):
    opened, stopped = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def serve():
        async with serving(app, MemoryStore(), tenant) as server:
            opened.set_result(server)
            await stopped.wait()

    task = asyncio.create_task(serve())
    server = Client((await opened).port)
    async with server.http, follow(server, DATA, id=await create(server)) as wire:
        await wire.event()
        stopped.set()
        assert await wire.result() == CUT
    await task
    assert not caplog.text


async def test_large_integers_are_exact_in_data(server, follow):
    numbers = [2**31, 2**53 + 1, 2**70, -(2**70)]
    text = 'mutation($data: JSON!) { entityCreate(type: "Note", data: $data) { lineage { id head { data } } } }'
    lineage = (await server.one(text, data={"body": numbers}))["lineage"]
    async with follow(server, DATA, id=lineage["id"]) as wire:
        for data in (lineage["head"]["data"], (await wire.event())["head"]["data"]):
            assert [(type(each), each) for each in data["body"]] == [(int, each) for each in numbers]


async def test_text_that_looks_like_framing_arrives_whole(server, follow):
    text = "a\r\n--graphql--\r\n\r\nevent: complete\n\n\u2028\x85 é😀"
    id = await create(server, text)
    async with follow(server, DATA, id=id) as wire:
        assert (await wire.event())["head"]["data"]["name"] == text


@pytest.mark.parametrize("where", ["start", "field", "stream"])
async def test_an_exception_is_masked_and_logged(server, follow, where, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError(SECRET)

    id = await create(server)
    if where == "start":
        monkeypatch.setattr("wakeline.schema.lineages.Lineage.load", fail)
    async with follow(server, DATA, id=id) as wire:
        if where != "start":
            await wire.event()
            target = "Version.of" if where == "field" else "Lineage.of"
            text = "mutation($id: ID!) { entityPatch(lineageId: $id, patch: [PATCH]) { errors { code } } }"
            monkeypatch.setattr(f"wakeline.schema.lineages.{target}", fail)
            await server.raw(text.replace("PATCH", '{op: "replace", path: "/room", value: "den"}'), id=id)
        result = await wire.result()
    assert [error["extensions"] for error in result["errors"]] == [{"code": "INTERNAL"}]
    assert SECRET not in json.dumps(result) and SECRET in caplog.text


@pytest.mark.parametrize("follow", [websocket, sse])
async def test_a_query_on_a_streaming_transport_is_answered_and_masked(server, follow, monkeypatch):
    async def fail(*_, **__):
        raise RuntimeError(SECRET)

    monkeypatch.setattr(server.runtime.store, "get", fail)
    async with follow(server, f'{{ __typename thread(id: "{UNKNOWN}") {{ id }} }}') as wire:
        result = await wire.result()
        assert await wire.result() == COMPLETE
    assert result["data"] == {"__typename": "Query", "thread": None} and SECRET not in json.dumps(result)
    assert result["errors"][0]["extensions"] == {"code": "INTERNAL"}


async def test_a_bad_operation_gets_an_error_and_completes(server, follow, subtests, caplog):
    for text, said in [
        (THREAD, "$id"),
        (THREAD.replace("$id)", f'"{UNKNOWN}")').replace("($id: ID!)", ""), "no thread"),
        ("subscription { nothing }", "nothing"),
        (f"subscription {{ a }} {'é' * 200}", "Syntax Error"),
        ("x" * 200, "Syntax Error"),
        ("fragment F on Query { __typename }", "operation"),
        ("subscription A { commitAdded { id } } subscription B { commitAdded { id } }", "operationName"),
        ("", "query"),
    ]:
        with subtests.test(said):
            async with follow(server, text) as wire:
                (error,) = (await wire.result())["errors"]
                assert said in error["message"] and await wire.result() == COMPLETE
                assert error["extensions"] == {"code": "NOT_FOUND" if said == "no thread" else "INVALID"}
    assert not caplog.text


async def test_a_syntax_error_leaves_the_other_subscriptions_of_a_socket_open(server):
    id = await create(server)
    async with server.subscribe(DATA, id=id) as events:
        await events.next()
        await events.socket.send(json.dumps({"type": "subscribe", "id": "2", "payload": {"query": "{"}}))
        assert (await events.raw())["type"] == "error"
        await replace(server, id, "/room", "den")
        assert (await events.next())["head"]["data"]["room"] == "den"


async def test_a_socket_that_breaks_the_protocol_is_closed_with_4400(server, subtests, caplog):
    for message in ["[]", "null", "{", b"{}", json.dumps({"type": "é" * 200}), '{"type": "subscribe", "id": []}']:
        with subtests.test(repr(message[:20])):
            async with server.socket() as socket:
                await socket.send(message)
                await socket.wait_closed()
            assert socket.close_code == 4400
    assert not caplog.text


@pytest.mark.parametrize("follow", [sse, multipart])
async def test_a_stream_tells_proxies_not_to_hold_it_back(server, follow):
    async with follow(server, THREAD, id=await new_thread(server)) as wire:
        assert wire.headers["x-accel-buffering"] == "no" and "no-cache" in wire.headers["cache-control"]


@pytest.mark.parametrize(
    "accept",
    [
        'multipart/mixed;subscriptionSpec="1.0", application/json',
        'application/json, multipart/mixed; subscriptionSpec=1.0; boundary="graphql", */*',
    ],
)
async def test_a_multipart_answer_is_well_formed_mime(server, accept):
    turn = (await send(server, await new_thread(server), "Hi"))["id"]
    body = {"query": TURN, "variables": {"id": turn}}
    response = await server.http.post("/graphql", json=body, headers={"accept": accept})
    message = email.message_from_string(f"Content-Type: {response.headers['content-type']}\r\n\r\n{response.text}")
    assert message.get_param("subscriptionSpec") == "1.0"
    assert not (message.defects or message.preamble or message.epilogue)
    parts = [json.loads(part.get_payload()) for part in message.get_payload()]
    kinds = [part["payload"]["data"]["turnEvents"]["__typename"] for part in parts if part]
    assert (parts[0], kinds[0], kinds[-1]) == ({}, "TurnQueued", "TurnFinished")


async def test_an_id_that_is_used_twice_closes_the_socket_with_4409_however_long_it_is(server, caplog):
    payload = {"query": DATA, "variables": {"id": await create(server)}}
    async with server.subscribe(DATA, **payload["variables"]) as events:
        for _ in range(2):
            await events.socket.send(json.dumps({"type": "subscribe", "id": "é" * 200, "payload": payload}))
        await events.socket.wait_closed()
    assert events.socket.close_code == 4409 and not caplog.text


async def test_the_fields_that_a_leaving_client_drops_warn_only_in_words_that_a_server_ignores(server):
    await create(server)
    text = "{ lineages { nodes { key head { commit { id } previous { ecsId } entity { ... on Shelf { name } } } } } }"
    schema, caller = build_schema(server.runtime.app), Caller(server.runtime, server.runtime.local)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for ticks in itertools.count():
            task = asyncio.create_task(schema.execute(text, context_value=caller))
            for _ in range(ticks):
                await asyncio.sleep(0)
            if not task.cancel():
                break
            await asyncio.wait([task])
        gc.collect()
    dropped = [str(each.message) for each in caught if "never awaited" in str(each.message)]
    assert dropped and all(re.match(DROPPED_FIELDS, message) for message in dropped), set(dropped)
