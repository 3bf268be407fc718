"""The usual JavaScript clients, against a real server."""

import asyncio
import json

import pytest

from tests.server.library import make_app, new_thread, send
from tests.serving import WAIT_SECONDS, serving
from wakeline import MemoryStore

KEY = "k" * 16
TURN = """subscription($id: ID!) { turnEvents(turnId: $id) {
  __typename seq ... on TextDelta { delta } ... on TurnFinished { turn { status } } } }"""


@pytest.mark.parametrize("client", ["graphql-ws", "graphql-sse", "@apollo/client"])
async def test_a_client_with_a_token_follows_a_turn_live_and_ends_with_it(node, client, tenant):
    gate, events = asyncio.Event(), []
    async with serving(make_app(gate), MemoryStore(), tenant, api_keys=f"{KEY}:ann") as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        turn = await send(server, await new_thread(server), "wait {}", wait=False)
        url = f"http://127.0.0.1:{server.port}/graphql"
        async with (
            node("follow.js", client, url, KEY, TURN, json.dumps(turn)) as process,
            asyncio.timeout(2 * WAIT_SECONDS),
        ):
            async for line in process.stdout:
                events.append(json.loads(line)["turnEvents"])
                if events[-1]["__typename"] == "ToolCallStarted":
                    gate.set()
            assert await process.wait() == 0
    assert (events[0]["__typename"], events[-1]["turn"]["status"]) == ("TurnQueued", "COMPLETED")
    assert "".join(event.get("delta", "") for event in events) == "Done: wait"
    assert [event["seq"] for event in events] == sorted({event["seq"] for event in events})


async def test_the_graphql_http_audit_finds_nothing_to_remark_on(node, tenant):
    async with (
        serving(make_app(None), MemoryStore(), tenant) as server,
        node("audit.js", f"http://127.0.0.1:{server.port}/graphql") as process,
        asyncio.timeout(2 * WAIT_SECONDS),
    ):
        results = [json.loads(line) async for line in process.stdout]
        assert await process.wait() == 0
    assert len(results) > 50 and [result for result in results if result["status"] != "ok"] == []
