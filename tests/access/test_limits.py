"""Each limit, set low: what just fits goes through, what is past it is refused by name, and the server goes on."""

import json
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from websockets import ConnectionClosed

from tests.access.shop import STAFF, Shop, invoke, order, signed_in, start
from tests.resolvers.history.bank import call, calls, mutate, run, thread
from tests.serving import serving
from wakeline import Role
from wakeline.errors import SetupError
from wakeline.limits import flag
from wakeline.server.settings import read_settings

ERRORS = "errors { code message }"


@pytest.fixture
async def under(shop, mongo_store, tenant):
    """Gives Alice on a server with some limits, which must still answer Bob when the test is over."""
    async with AsyncExitStack() as stack:
        servers = []

        async def client(**limits):
            limits = {"max_requests_per_second": 1e6} | limits
            servers.append(await stack.enter_async_context(serving(shop.app, mongo_store, tenant, **limits)))
            return signed_in(servers[-1], tenant, "alice", *STAFF)

        yield client
        for server in servers:
            assert await signed_in(server, tenant, "bob").one("{ threads { totalCount } }") == {"totalCount": 0}


def refused(answer, limit):
    """Whether a payload or a response has nothing but errors that name a limit."""
    errors = answer.get("errors") or ()
    codes = {each.get("extensions", each)["code"] for each in errors}
    return codes == {"LIMIT_EXCEEDED"} and all(flag(limit) in each["message"] for each in errors)


def padded(message, size):
    return json.dumps(message).ljust(size)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def create(client, type, **data):
    return mutate(client, "entityCreate", ERRORS, type=type, data=data)


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_request_body_has_a_size(under, chunked):
    alice = await under(max_request_bytes=2_000)

    async def post(size):
        body = padded({"query": "{ __typename }"}, size).encode()

        async def chunks():
            yield body[:1_500]
            yield body[1_500:]

        headers = alice.headers | {"content-type": "application/json"}
        return await alice.http.post("/graphql", content=chunks() if chunked else body, headers=headers)

    assert (await post(2_000)).status_code == 200
    assert (past := await post(2_001)).status_code == 413 and refused(past.json(), "max_request_bytes")


async def test_a_frame_has_a_size(under):
    async with (await under(max_request_bytes=2_000)).connected() as events:
        await events.socket.send(padded({"type": "ping"}, 2_000))
        assert json.loads(await events.socket.recv())["type"] == "pong"
        await events.socket.send(padded({"type": "ping"}, 2_001))
        with pytest.raises(ConnectionClosed, match=r"1009.*--max-request-bytes"):
            await events.raw()


async def test_a_message_a_result_and_an_entity_have_a_size(under):
    id = await thread(alice := await under(max_value_bytes=2_000))
    for name, field in (("messageAdd", "text"), ("turnStart", "message")):
        assert not (await mutate(alice, name, ERRORS, threadId=id, **{field: "é" * 1_000}))["errors"]
        past = await mutate(alice, name, ERRORS, threadId=id, **{field: "é" * 1_000 + "x"})
        assert refused(past, "max_value_bytes")
    assert (await invoke(alice, "fill", size=1_990))["status"] == "SUCCEEDED"
    assert "--max-value-bytes" in (await invoke(alice, "fill", size=2_001))["error"]
    assert not (await create(alice, "Notice", text="x" * 1_970))["errors"]
    assert refused(await create(alice, "Notice", text="x" * 2_001), "max_value_bytes")


async def test_a_model_sees_the_start_of_a_long_result_marked_as_cut(under, shop):
    alice = await under(max_model_bytes=300)
    turn = await run(alice, await thread(alice), call("fill", size=298) + call("fill", size=301))
    whole, cut = [message.text for message in shop.seen.messages if message.role is Role.TOOL]
    assert "x" * 298 in whole and "[Cut" not in whole
    assert len(cut) <= 300 and "[Cut" in cut and calls(turn, "result")[1] == "x" * 301


async def test_json_and_entities_nest_only_so_deep(under):
    id = await thread(alice := await under(max_nesting=8))

    def parts(depth):
        return {"code": f"depth {depth}", "owner": "alice", "parts": [parts(depth - 1)] if depth > 1 else []}

    for attempt in (
        lambda depth: create(alice, "Notice", data=nested(depth)),
        lambda depth: create(alice, "Order", **parts(depth)),
        lambda depth: mutate(alice, "threadSetState", ERRORS, threadId=id, data=nested(depth)),
    ):
        assert not (await attempt(8))["errors"]
        assert refused(await attempt(9), "max_nesting")


async def test_a_root_holds_only_so_many_entities(under):
    made = await order(alice := await under(max_root_entities=5), "A", "alice", items=[{"label": ""}] * 4)
    patch = [{"op": "add", "path": "/items/-", "value": {"label": ""}}]
    past = await mutate(alice, "entityPatch", ERRORS, lineageId=made["lineage"], patch=patch)
    assert refused(past, "max_root_entities")


async def test_a_commit_changes_only_so_many_roots(under):
    alice, records = await under(max_commit_roots=1), [{"code": code, "owner": "alice"} for code in "AB"]
    assert refused(await mutate(alice, "entityImport", ERRORS, type="Order", records=records), "max_commit_roots")
    for record in records:
        assert not (await mutate(alice, "entityImport", ERRORS, type="Order", records=[record]))["errors"]
    assert "--max-commit-roots" in (await invoke(alice, "annotate_both", a="A", b="B", note="both"))["error"]


def deep(depth):
    return (
        '{ version(ecsId: "") { ...F } } fragment F on Version {'
        + "previous {" * (depth - 2)
        + "type"
        + "}" * (depth - 1)
    )


def aliased(count):
    return "{" + " ".join(f"a{number}: __typename" for number in range(count)) + "}"


@pytest.mark.parametrize(
    ("limit", "value", "query"),
    [
        ("max_query_depth", 6, deep),
        ("max_query_aliases", 3, aliased),
        ("max_query_tokens", 100, lambda tokens: "{" + "__typename " * (tokens - 2) + "}"),
        ("max_page_size", 100, lambda size: f"{{ lineages(first: {size}) {{ totalCount }} }}"),
        ("max_answer_objects", 20, lambda objects: f"{{ lineages(first: {objects - 1}) {{ nodes {{ key }} }} }}"),
    ],
    ids=["depth", "aliases", "tokens", "page", "objects"],
)
async def test_a_query_has_a_size_on_http_and_on_a_socket(under, limit, value, query):
    alice = await under(**{limit: value})
    await alice.query(query(value))
    for _ in range(2):  # The second time, it is known to be valid.
        assert refused(await alice.raw(query(value + 1)), limit)
    async with alice.subscribe(query(value + 1)) as events:
        assert flag(limit) in json.dumps(await events.raw())


async def test_the_estimate_follows_variables_and_their_defaults(under):
    alice, text = await under(max_answer_objects=20), "query($n: Int! = 20) { lineages(first: $n) { nodes { key } } }"
    await alice.query(text, n=19)
    assert refused(await alice.raw(text), "max_answer_objects")
    assert refused(await alice.raw(text, n=20.0), "max_answer_objects")


async def test_an_answer_that_outgrows_its_estimate_is_stopped(under):
    alice = await under(max_answer_objects=10)
    for code, count in (("fits", 9), ("past", 10)):
        data = {"code": code, "owner": "alice"}
        made = await mutate(alice, "entityCreate", "lineage { id }", type="Order", data=data)
        patch = [{"op": "add", "path": "/items", "value": [{"label": ""}] * count}]
        id = (await mutate(alice, "entityPatch", "commit { id }", lineageId=made["lineage"]["id"], patch=patch))[
            "commit"
        ]
        answer = await alice.raw("query($id: ID!) { commit(id: $id) { changes { path } } }", **id)
        assert refused(answer, "max_answer_objects") == (code == "past")


async def test_each_event_of_a_subscription_is_counted_afresh(under):
    id = await thread(alice := await under(max_answer_objects=3))
    turn = (await mutate(alice, "turnStart", "turn { id }", threadId=id, message="Hello"))["turn"]
    async with alice.subscribe("subscription($id: ID!) { turnEvents(turnId: $id) { seq } }", **turn) as events:
        assert len([each async for each in events]) > 3


def test_a_page_limit_below_the_schemas_default_sizes_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SetupError, match="--max-page-size"):
        read_settings(max_page_size=99)


async def test_a_thread_queues_only_so_many_turns(under):
    id = await thread(alice := await under(max_queued_turns=2))
    await order(alice, "A", "alice")
    await run(alice, id, call("amend", order="A", note=""))
    for _ in range(2):
        await run(alice, id, wait=False)
    assert refused(await mutate(alice, "turnStart", ERRORS, threadId=id), "max_queued_turns")


async def test_a_server_runs_only_so_many_turns(under):
    alice = await under(max_running_turns=2)
    for _ in range(2):
        await run(alice, await thread(alice), call("wait"), wait=False)
    assert refused(await mutate(alice, "turnStart", ERRORS, threadId=await thread(alice)), "max_running_turns")


async def test_a_socket_holds_only_so_many_subscriptions(under):
    made = await order(alice := await under(max_subscriptions=2), "A", "alice")
    async with alice.connected() as events:

        async def subscribe(id):
            await start(
                events.socket, id, "subscription($id: ID!) { lineageChanged(id: $id) { key } }", id=made["lineage"]
            )
            return await events.raw()

        assert [(await subscribe(id))["type"] for id in "ab"] == ["next", "next"]
        assert refused({"errors": (await subscribe("c"))["payload"]}, "max_subscriptions")
        await events.socket.send(json.dumps({"type": "complete", "id": "a"}))
        assert (await subscribe("d"))["type"] == "next"


@pytest.fixture
def clock(monkeypatch):
    """The time of the allowances, which stands still."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("wakeline.resolvers.limits.admission.time", clock)
    return clock


async def test_a_user_makes_only_so_many_requests_a_second_on_all_transports_together(under, clock):
    alice = await under(max_requests_per_second=3)
    assert [(await alice.post("{ __typename }")).status_code for _ in range(3)] == [200] * 3
    past = await alice.post("{ __typename }")
    assert (past.status_code, past.headers["retry-after"]) == (429, "1")
    assert refused(past.json(), "max_requests_per_second")
    async with alice.subscribe("subscription Named { commitAdded { id } }") as events:
        assert "--max-requests-per-second" in json.dumps(await events.raw())
    clock.now += 0.5
    assert [(await alice.post("{ __typename }")).status_code for _ in range(2)] == [200, 429]


async def test_the_local_user_has_no_rate(mongo_store, tenant, clock):
    async with serving(Shop(authenticate=None).app, mongo_store, tenant, max_requests_per_second=1) as server:
        for _ in range(3):
            await server.query("{ __typename }")


async def test_an_answer_has_only_so_many_bytes_of_text_and_json(under):
    alice = await under(max_answer_bytes=2500)
    data = {"code": "é" * 500, "owner": "alice"}
    id = (await mutate(alice, "entityCreate", "lineage { id }", type="Order", data=data))["lineage"]
    for value in ("key", "head { data }"):
        for count in (2, 3):
            fields = " ".join(f"a{n}: {value}" for n in range(count))
            answer = await alice.raw(f"query($id: ID) {{ lineage(id: $id) {{ {fields} }} }}", **id)
            assert refused(answer, "max_answer_bytes") == (count == 3)
