import asyncio
import dataclasses
from contextlib import AsyncExitStack

from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import connect

from tests.server.library import UNKNOWN, create, new_thread, read, replace, send
from tests.serving import serving, until
from wakeline.records.commits import Commit
from wakeline.runtime import commit_feed
from wakeline.storage.store import Batch

EVENTS = "subscription($id: ID!, $after: Int! = 0) { threadEvents(threadId: $id, after: $after) { __typename seq } }"
TURN = """subscription($id: ID!, $after: Int! = 0) { turnEvents(turnId: $id, after: $after) {
  __typename seq at threadId turnId
  ... on TurnQueued { turn { input } } ... on TurnStarted { turn { input } } ... on TurnFinished { turn { reply } }
  ... on StepStarted { stepNumber } ... on StateUpdated { stepCount usage { inputTokens } }
  ... on ToolCallStarted { toolExecution { tool } } ... on ToolCallCompleted { toolExecution { result } }
} }"""
SHELF = """subscription($id: ID!) { lineageChanged(id: $id) {
  head { data lineage { head { data } } } versions { totalCount } } }"""
STEP_END = ["ContinuationEvaluated", "StateUpdated", "StepCompleted"]


async def test_the_events_of_a_turn_come_in_order_and_end_with_it(server):
    thread = await new_thread(server)
    _, turn, _ = [(await send(server, thread, message))["id"] for message in ("before", "floor {}", "after")]
    async with server.subscribe(TURN, id=turn) as stream:
        events = [event async for event in stream if event["__typename"] != "TextDelta"]
    assert [event["__typename"] for event in events] == [
        *["TurnQueued", "TurnStarted", "StepStarted", "ToolCallStarted", "ToolCallCompleted", *STEP_END],
        *["StepStarted", *STEP_END, "TurnFinished"],
    ]
    assert {(event["threadId"], event["turnId"]) for event in events} == {(thread, turn)}
    assert (events[4]["toolExecution"], events[-1]["turn"]) == ({"result": 3}, {"reply": "Done: floor"})
    for after, rest in [(events[-2]["seq"], events[-1:]), (events[-1]["seq"], [])]:
        async with server.subscribe(TURN, id=turn, after=after) as stream:
            assert [event async for event in stream] == rest


async def test_a_subscriber_resumes_on_another_server_and_misses_nothing(server, app, mongo_store, tenant, gate):
    thread = await new_thread(server)
    await send(server, thread, "wait {}", wait=False)
    async with server.subscribe(EVENTS, id=thread) as events:
        seen = [await events.next() for _ in range(2)]
    async with (
        serving(app, mongo_store, tenant) as other,
        other.subscribe(EVENTS, id=thread, after=seen[-1]["seq"]) as events,
    ):
        seen += await events.through("ToolCallStarted")
        gate.set()
        seen += await events.through("TurnFinished")
    async with server.subscribe(EVENTS, id=thread) as events:
        assert await events.through("TurnFinished") == seen
    assert [event["seq"] for event in seen] == sorted({event["seq"] for event in seen})


async def test_events_arrive_when_wake_ups_are_missed(server, app, mongo_store, tenant, monkeypatch):
    async def deaf(*_):
        yield None
        await asyncio.Event().wait()

    monkeypatch.setattr(mongo_store, "watch", deaf)
    monkeypatch.setattr("wakeline.runtime.hub.POLL_SECONDS", 0.05)
    thread = await new_thread(server)
    async with serving(app, mongo_store, tenant) as other, other.subscribe(EVENTS, id=thread) as events:
        for message in "ab":
            await send(server, thread, message)
            await events.through("TurnFinished")


async def test_steps_and_continuations_replay_and_then_go_live(server):
    thread = await new_thread(server)
    await send(server, thread, "skipped")
    after = (await read(server, "thread", thread, "lastSeq"))["lastSeq"]
    await send(server, thread, "floor {}")
    arguments = f'(threadId: "{thread}", after: {after})'
    decided = "{ stepNumber continuation { stopReason } }"
    async with (
        server.subscribe(f"subscription {{ stepCompleted{arguments} {{ step {{ text }} }} }}") as steps,
        server.subscribe(f"subscription {{ continuationEvaluated{arguments} {decided} }}") as decisions,
    ):
        for number, reason, text in [(1, None, None), (2, "COMPLETED", "Done: floor"), (1, "COMPLETED", "Done: live")]:
            if text == "Done: live":
                await send(server, thread, "live")
            assert await steps.next() == {"step": {"text": text}}
            assert await decisions.next() == {"stepNumber": number, "continuation": {"stopReason": reason}}


async def test_sockets_that_close_abruptly_leave_nothing_behind(server, gate):
    shelf, thread, hub = await create(server), await new_thread(server), server.runtime.hub
    turn = (await send(server, thread, "wait {}", wait=False))["id"]
    async with server.subscribe(EVENTS, id=thread) as watcher:
        await watcher.through("ToolCallStarted")
        baseline, follows = len(asyncio.all_tasks()), hub._followed.total()
        async with AsyncExitStack() as stack:
            kinds = [(EVENTS, thread), (TURN, turn), (SHELF, shelf), ("subscription { commitAdded { id } }", None)]
            streams = [await stack.enter_async_context(server.subscribe(text, id=id)) for text, id in kinds * 50]
            await until(lambda: len(hub.listeners) == hub._followed.total() - follows == 100)
            # Cancelled in mid-payload, graphql-core drops its resolvers' coroutines, which is a warning.
            await asyncio.gather(*(stream.next() for stream in streams[2::4]))
            for stream in streams:
                stream.socket.transport.abort()
        await until(lambda: not hub.listeners and hub._followed.total() == follows)
        await until(lambda: len(asyncio.all_tasks()) <= baseline)
        gate.set()
        await watcher.through("TurnFinished")
    assert await read(server, "turn", turn, "status") == {"status": "COMPLETED"}


async def test_a_client_that_leaves_while_an_event_is_being_sent_is_no_error(server, monkeypatch, caplog):
    async def disconnected(self, text):
        sent.append(text)
        if len(sent) > 1:  # After the acknowledgement.
            raise WebSocketDisconnect
        await send_text(self, text)

    shelf, sent, send_text = await create(server), [], WebSocket.send_text
    monkeypatch.setattr(WebSocket, "send_text", disconnected)
    async with server.subscribe(SHELF, id=shelf):
        await until(lambda: len(sent) > 2)
    assert caplog.records == []


async def test_each_edit_gives_a_fresh_payload_and_a_deletion_a_null_head(server):
    id, other = await create(server), await create(server, "B")
    async with server.subscribe(SHELF, id=id) as changes:
        for count, room in enumerate(["hall", "den", "attic"], 1):
            await replace(server, other, "/room", room)
            await replace(server, id, "/room", room)
            shelf = await changes.next()
            assert shelf["head"]["data"]["room"] == shelf["head"]["lineage"]["head"]["data"]["room"] == room
            assert shelf["versions"]["totalCount"] == count
        await server.query("mutation($id: ID!) { entityDelete(lineageId: $id) { commit { id } } }", id=id)
        assert (await changes.next())["head"] is None


async def test_commits_are_announced_by_type_and_only_to_their_tenant(server, app, mongo_store, tenant):
    text = "subscription($type: String) { commitAdded(type: $type) { changes { lineage { key } } } }"
    async with server.subscribe(text) as every, server.subscribe(text, type="Shelf") as shelves:
        await until(lambda: len(server.runtime.hub.listeners) == 2)
        async with serving(app, mongo_store, f"{tenant}b") as stranger:
            await create(stranger, "Theirs")
        await server.query('mutation { entityCreate(type: "Note", data: {}) { commit { id } } }')
        await create(server, "Ours")
        keys = [(await stream.next())["changes"][0]["lineage"]["key"] for stream in (every, every, shelves)]
    assert keys == [None, "Ours", "Ours"]


async def test_a_subscriber_to_commits_is_told_when_some_may_be_missing(server):
    async with server.subscribe("subscription { commitAdded { id } }") as commits:
        (listener,) = await until(lambda: server.runtime.hub.listeners)
        listener(None)
        payload = (await commits.raw())["payload"]
    (error,) = payload["errors"] if isinstance(payload, dict) else payload
    assert error["extensions"] == {"code": "UNAVAILABLE"} and "missed commits" in error["message"]


async def test_subscribing_to_nothing_is_a_not_found_error(server):
    for field in [
        *(f"{name}(threadId: ID)" for name in ("threadEvents", "stepCompleted", "continuationEvaluated")),
        *("turnEvents(turnId: ID)", "lineageChanged(id: ID)", "commitAdded(type: ID)", "commitAdded(branchId: ID)"),
    ]:
        text = f"subscription {{ {field} {{ __typename }} }}".replace("ID", f'"{UNKNOWN}"')
        async with server.subscribe(text) as events:
            message = await events.raw()
        assert message["type"] == "error", message
        assert [error["extensions"] for error in message["payload"]] == [{"code": "NOT_FOUND"}]


async def test_a_server_stops_while_a_socket_is_half_closed(app, mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as server:
        socket = await connect(f"ws://127.0.0.1:{server.port}/graphql", subprotocols=["graphql-transport-ws"])
        (connection,) = server.uvicorn.server_state.connections
        connection.conn.send_close()
    await socket.wait_closed()
    assert not server.uvicorn.server_state.connections


LATEST = """subscription($type: String) {
  commitAdded(type: $type, includeLatest: true) { changes { lineage { key } } } }"""


async def next_key(commits):
    return (await commits.next())["changes"][0]["lineage"]["key"]


async def test_the_latest_commit_of_the_type_and_tenant_comes_first(server, app, mongo_store, tenant):
    await create(server, "Old")
    await create(server, "Latest")
    await server.query('mutation { entityCreate(type: "Note", data: {}) { commit { id } } }')
    async with serving(app, mongo_store, f"{tenant}b") as stranger:
        await create(stranger, "Theirs")
    async with server.subscribe(LATEST, type="Shelf") as commits:
        assert await next_key(commits) == "Latest"
        await create(server, "New")
        assert await next_key(commits) == "New"


async def test_commits_around_the_reading_of_the_latest_come_once_each(server, monkeypatch):
    async def latest_between_commits(view, types):
        await create(server, "Before")
        latest = await read_latest(view, types)
        await create(server, "After")
        return latest

    read_latest = commit_feed._latest
    monkeypatch.setattr(commit_feed, "_latest", latest_between_commits)
    async with server.subscribe(LATEST) as commits:
        assert [await next_key(commits), await next_key(commits)] == ["Before", "After"]


async def test_a_commit_that_becomes_visible_out_of_order_follows_the_latest(server, mongo_store, tenant):
    await create(server, "Latest")
    async with server.subscribe("subscription { commitAdded(includeLatest: true) { id } }") as commits:
        id = (await commits.next())["id"]
        latest = (await mongo_store.get(Commit, tenant, [id]))[id]
        await mongo_store.write(Batch(inserts=[dataclasses.replace(latest, id=UNKNOWN, order=latest.order - 1)]))
        assert await commits.next() == {"id": UNKNOWN}


async def test_with_no_commit_yet_the_first_is_sent_whenever_it_is_made(server):
    async with server.subscribe(LATEST) as commits:
        await create(server, "First")
        assert await next_key(commits) == "First"
