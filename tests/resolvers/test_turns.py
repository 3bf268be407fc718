import asyncio
import threading

import pytest

from tests.provider import Answer, Provider
from tests.server.library import UNKNOWN, create, head, new_thread, pages, read, send
from tests.serving import serving, until
from wakeline.agents.model.language_model import NO_MODEL

CANCEL = "mutation($id: ID!) { turnCancel(turnId: $id) { turn { status stopReason } } }"
STOPPED = {"turn": {"status": "STOPPED", "stopReason": "USER_REQUESTED"}}
TEXT = (
    "subscription($id: ID!, $after: Int! = 0) { turnEvents(turnId: $id, after: $after) { __typename DELTA } }".replace(
        "DELTA", "... on TextDelta { messageId offset delta }"
    )
)


@pytest.fixture
def pause():
    return threading.Event()


@pytest.fixture
async def talking(app, mongo_store, tenant, monkeypatch, pause):
    """A server whose model stops in the middle of its first answer until `pause` is set."""
    with Provider([Answer(["Once 🙂 ", "upon a time"], reasoning="Hm.", pause=pause), "Again."]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        async with serving(app, mongo_store, tenant, model=provider.env["WAKELINE_MODEL"]) as server:
            yield server


async def in_mid_sentence(server):
    thread = await new_thread(server, "talker")
    turn = (await send(server, thread, "Tell a story", wait=False))["id"]
    async with server.subscribe(TEXT, id=turn) as events:
        await events.through("TextDelta")
    return thread, turn


async def in_a_tool(server):
    thread = await new_thread(server)
    turn = (await send(server, thread, "wait {}", wait=False))["id"]
    async with server.subscribe(TEXT, id=turn) as events:
        await events.through("ToolCallStarted")
    return thread, turn


async def finished(server, turn):
    async with server.subscribe(TEXT, id=turn) as events:
        await events.through("TurnFinished")
    return await read(server, "turn", turn, "status steps { nodes { toolExecutions { status } } }")


async def test_a_turn_links_its_steps_calls_commits_and_messages(server):
    thread = await new_thread(server, shelf=await create(server))
    message = 'add_book {"shelf": "@shelf", "title": "Kim"}'
    fields = """id status stopReason input reply error createdAt finishedAt thread { id } changes { kind path }
      commits { id } steps { nodes { id number kind continuation { shouldContinue } toolExecutions { id } } }"""
    turn = await send(server, thread, message, fields)
    assert (turn["status"], turn["stopReason"], turn["error"]) == ("COMPLETED", "COMPLETED", None)
    assert (turn["input"], turn["reply"], turn["thread"]) == (message, "Done: add_book", {"id": thread})
    assert turn["changes"] == [{"kind": "ADDED", "path": "/books/1"}] and turn["createdAt"] <= turn["finishedAt"]
    assert await read(server, "turn", turn["id"], fields) == turn
    steps = turn["steps"]["nodes"]
    shapes = [(step["number"], step["kind"], step["continuation"]["shouldContinue"]) for step in steps]
    assert shapes == [(1, "TOOL_EXECUTION", True), (2, "FINAL_RESPONSE", False)]
    last = await read(server, "stepExecution", steps[1]["id"], "text error turn { id }")
    assert last == {"text": "Done: add_book", "error": None, "turn": {"id": turn["id"]}}
    (call,) = steps[0]["toolExecutions"]
    assert await read(server, "toolExecution", call["id"], "finalArguments step { id } commit { id }") == {
        "finalArguments": {"shelf": "@shelf", "title": "Kim"},
        "step": {"id": steps[0]["id"]},
        "commit": turn["commits"][0],
    }
    found = await read(server, "thread", thread, "messages { nodes { role turn { id } toolExecutions { id } } }")
    assert found["messages"]["nodes"] == [
        {"role": role, "turn": {"id": turn["id"]}, "toolExecutions": calls}
        for role, calls in [("USER", []), ("ASSISTANT", [call]), ("TOOL", [call]), ("ASSISTANT", [])]
    ]


async def test_a_thread_with_a_chosen_id_is_created_once(server):
    shelf = await create(server)
    text = """mutation($id: ID, $shelf: ID!) {
      threadCreate(agent: "clerk", id: $id, title: "Hall", attach: [{handle: "s", lineageId: $shelf}]) {
        thread { id title agent createdAt lastSeq activeTurn { id } attachments { handle lineage { key } } } } }"""
    first, second = [(await server.one(text, id=UNKNOWN, shelf=shelf))["thread"] for _ in range(2)]
    assert first == second
    assert (first["id"], first["title"], first["agent"], first["activeTurn"]) == (UNKNOWN, "Hall", "clerk", None)
    assert first["attachments"] == [{"handle": "s", "lineage": {"key": "A"}}]


async def test_threads_page_newest_first_and_filter(server):
    shelf = await create(server)
    a, b, c = await new_thread(server, s=shelf), await new_thread(server, "talker"), await new_thread(server)
    assert await pages(server, "{ threads(PAGE) NODES }", "id") == [[c, b], [a]]
    assert await pages(server, '{ threads(agent: "clerk", PAGE) NODES }', "id") == [[c, a]]
    assert await pages(server, f'{{ threads(attachedTo: "{shelf}", PAGE) NODES }}', "id") == [[a]]


async def test_turns_and_messages_page_from_either_end(server):
    thread = await new_thread(server)
    for message in "abc":
        await send(server, thread, message)
    assert await pages(server, f'{{ thread(id: "{thread}") {{ turns(PAGE) NODES }} }}', "input") == [["a", "b"], ["c"]]
    messages = await pages(server, f'{{ thread(id: "{thread}") {{ messages(PAGE) NODES }} }}', "text")
    assert messages == [[message, f"Done: {message}"] for message in "abc"]
    before = "null"
    for inputs, more in [("bc", True), ("a", False)]:
        fields = f"turns(last: 2, before: {before}) {{ nodes {{ input }} pageInfo {{ startCursor hasPreviousPage }} }}"
        page = (await read(server, "thread", thread, fields))["turns"]
        assert ("".join(node["input"] for node in page["nodes"]), page["pageInfo"]["hasPreviousPage"]) == (inputs, more)
        before = f'"{page["pageInfo"]["startCursor"]}"'


async def test_a_message_that_is_repeated_with_its_key_is_one_turn(server):
    thread = await new_thread(server, shelf=(shelf := await create(server, titles=[])))
    message = 'add_book {"shelf": "@shelf", "title": "Kim"}'
    turns = await asyncio.gather(*(send(server, thread, message, key="k") for _ in range(3)))
    assert turns[0] == turns[1] == turns[2] and len((await head(server, shelf))["data"]["books"]) == 1


async def test_a_busy_thread_queues_turns_and_a_queued_one_can_be_cancelled(server, gate):
    thread, running = await in_a_tool(server)
    dropped, kept = [await send(server, thread, message, "id status", wait=False) for message in ("drop", "keep")]
    assert dropped["status"] == kept["status"] == "QUEUED"
    assert await read(server, "thread", thread, "activeTurn { id status }") == {
        "activeTurn": {"id": running, "status": "RUNNING"}
    }
    assert await server.one(CANCEL, id=dropped["id"]) == STOPPED
    gate.set()
    await finished(server, kept["id"])
    turns = (await read(server, "thread", thread, "turns { nodes { reply } }"))["turns"]["nodes"]
    assert [turn["reply"] for turn in turns] == ["Done: wait", None, "Done: keep"]
    assert (await server.one(CANCEL, id=running))["turn"]["status"] == "COMPLETED"


async def test_cancelling_in_mid_sentence_keeps_the_text_for_any_server(talking, app, mongo_store, tenant):
    thread, turn = await in_mid_sentence(talking)
    async with serving(app, mongo_store, tenant) as other:
        assert await other.one(CANCEL, id=turn) == STOPPED
        found = await read(other, "thread", thread, "messages(last: 1) { nodes { text status } }")
    assert found["messages"]["nodes"] == [{"text": "Once 🙂 ", "status": "INTERRUPTED"}]
    assert await send(talking, thread, "Go on", "reply") == {"reply": "Again."}


async def test_a_reload_in_mid_answer_gives_the_text_whole_and_once(talking, pause):
    thread, turn = await in_mid_sentence(talking)
    found = await read(talking, "thread", thread, "messages(last: 1) { nodes { id text status } } lastSeq")
    (message,) = found["messages"]["nodes"]
    assert (message["text"], message["status"]) == ("Once 🙂 ", "STREAMING")
    pause.set()
    async with talking.subscribe(TEXT, id=turn, after=found["lastSeq"]) as events:
        deltas = [event async for event in events if event["__typename"] == "TextDelta"]
    assert deltas == [{"__typename": "TextDelta", "messageId": message["id"], "offset": 8, "delta": "upon a time"}]
    usage = "usage { inputTokens outputTokens }"
    done = await read(talking, "turn", turn, f"{usage} thread {{ {usage} }} steps {{ nodes {{ reasoning {usage} }} }}")
    tokens = {"usage": {"inputTokens": 10, "outputTokens": 5}}
    assert done == {**tokens, "thread": tokens, "steps": {"nodes": [{"reasoning": "Hm.", **tokens}]}}


async def test_an_agent_with_no_model_gets_the_advice_as_its_error(server):
    turn = await send(server, await new_thread(server, "talker"), "Hi", "status error")
    assert turn == {"status": "FAILED", "error": NO_MODEL}


async def test_messages_through_two_servers_each_run_once(server, app, mongo_store, tenant):
    thread = await new_thread(server)
    async with serving(app, mongo_store, tenant) as other:
        turns = await asyncio.gather(*(send([server, other][n % 2], thread, str(n), "reply") for n in range(20)))
        assert turns == [{"reply": f"Done: {n}"} for n in range(20)]
        here, there = [await read(each, "thread", thread, "messages { nodes { text } }") for each in (server, other)]
    assert here == there and len(here["messages"]["nodes"]) == 40


async def test_a_stopping_server_finishes_the_step_and_hands_the_turn_over(server, app, mongo_store, tenant, gate):
    _, turn = await in_a_tool(server)
    stopping = asyncio.create_task(server.runtime.scheduler.stop(30))
    await until(lambda: server.runtime.scheduler.stopping)
    assert (await server.http.get("/readyz")).status_code == 503
    gate.set()
    await stopping
    assert (await read(server, "turn", turn, "finishedAt"))["finishedAt"] is None
    async with serving(app, mongo_store, tenant) as other:
        steps = [{"toolExecutions": [{"status": "SUCCEEDED"}]}, {"toolExecutions": []}]
        assert await finished(other, turn) == {"status": "COMPLETED", "steps": {"nodes": steps}}


async def test_a_turn_whose_lease_lapsed_is_resumed_without_repeating_its_tool(app, mongo_store, tenant):
    async with serving(app, mongo_store, tenant, lease_seconds=0.5) as first:
        _, turn = await in_a_tool(first)
    async with serving(app, mongo_store, tenant, lease_seconds=0.5) as second:
        steps = [{"toolExecutions": [{"status": "UNKNOWN"}]}, {"toolExecutions": []}]
        assert await finished(second, turn) == {"status": "COMPLETED", "steps": {"nodes": steps}}


async def test_a_turn_has_its_own_messages_from_the_moment_it_is_queued(server, gate):
    thread, fields = await new_thread(server), "messages { nodes { role text } }"
    await send(server, thread, "Hi")
    turn = await send(server, thread, "wait {}", wait=False)
    queued = await send(server, thread, "Next", fields, wait=False)
    assert queued["messages"]["nodes"] == [{"role": "USER", "text": "Next"}]
    gate.set()
    await send(server, thread, "Last")
    messages = (await read(server, "turn", turn["id"], fields))["messages"]["nodes"]
    assert [each["role"] for each in messages] == ["USER", "ASSISTANT", "TOOL", "ASSISTANT"]
    assert (messages[0]["text"], messages[-1]["text"]) == ("wait {}", "Done: wait")
