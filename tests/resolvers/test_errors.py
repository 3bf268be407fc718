import base64
import json
import re

import pytest
from graphql import build_client_schema, get_introspection_query
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.server.library import ERRORS, SECRET, UNKNOWN, create, new_thread, replace
from wakeline import Unavailable

# Each is a mutation, then the code, the field and a part of the message that it must answer with.
MISTAKES = """
entityCreate(type: "Shelve", data: {}) | NOT_FOUND | type | Shelf
entityCreate(type: "Shelf", data: {name: "B", books: [{title: 3}]}) | INVALID | data.books.0.title | books[0].title
entityCreate(type: "Shelf", data: {name: "B", colour: 3}) | INVALID | data.colour | colour
entityCreate(type: "Shelf", data: [1]) | INVALID | data | Shelf
entityCreate(type: "Shelf", data: {name: "A"}) | CONFLICT | | name
entityCreate(type: "Shelf", data: {name: "B"}, branchId: "NONE") | NOT_FOUND | branchId | no branch
entityImport(type: "Shelve", records: []) | NOT_FOUND | type | Shelve
entityImport(type: "Shelf", records: [{name: "B"}, {name: 3}]) | INVALID | records.1.name | Record 1
entityImport(type: "Shelf", records: [{name: "B"}, {name: "B"}]) | INVALID | records.1.name | Keep one
entityPatch(lineageId: "NONE", patch: []) | NOT_FOUND | lineageId | does not exist
entityPatch(lineageId: "SHELF", patch: [], baseVersion: "NONE") | NOT_FOUND | baseVersion | no version
entityPatch(lineageId: "SHELF", patch: {room: "den"}) | INVALID | patch | list of operations
entityPatch(lineageId: "SHELF", patch: [EDIT, {op: "remove", path: "/x"}]) | INVALID | patch.1 | /x
entityPatch(lineageId: "SHELF", patch: [EDIT, {op: "remove", path: "/name"}]) | INVALID | patch.name | name
entityDelete(lineageId: "NONE") | NOT_FOUND | lineageId | does not exist
toolInvoke(name: "burn", arguments: {}) | NOT_FOUND | name | add_book
threadCreate(agent: "cook") | NOT_FOUND | agent | clerk, talker
threadCreate(agent: "clerk", id: "mine") | INVALID | id | UUID
threadCreate(agent: "talker", id: "THREAD") | CONFLICT | id | other arguments
threadCreate(agent: "clerk", title: "LONG") | LIMIT_EXCEEDED | title | 1,000
threadCreate(agent: "clerk", attach: [{handle: "a", lineageId: "NONE"}]) | NOT_FOUND | attach | no entity
threadCreate(agent: "clerk", attach: [{handle: "@a", lineageId: "SHELF"}]) | INVALID | attach | leave out the @
threadCreate(agent: "clerk", attach: [HANDLE, HANDLE]) | INVALID | attach | same handle
turnStart(threadId: "NONE", message: "Hi") | NOT_FOUND | threadId | no thread
turnCancel(turnId: "THREAD.1") | NOT_FOUND | turnId | no turn
"""
BY_ID = """query($id: ID!, $key: String!) {
  lineage(id: $id) { id } byKey: lineage(type: "Shelf", key: $key) { id } version(ecsId: $id) { ecsId }
  diff(from: $id, to: $id) { path } commit(id: $id) { id } thread(id: $id) { id } turn(id: $id) { id }
  stepExecution(id: $id) { id } toolExecution(id: $id) { id } resolve(reference: "@a", threadId: $id) }"""


def cursor(place):
    return base64.urlsafe_b64encode(place.encode()).decode()


async def test_a_mistake_in_a_mutation_is_one_error_in_its_payload_and_writes_nothing(server, subtests):
    words = {
        "EDIT": '{op: "replace", path: "/room", value: "den"}',
        "HANDLE": '{handle: "a", lineageId: "SHELF"}',
        "SHELF": await create(server),
        "THREAD": await new_thread(server),
        "NONE": UNKNOWN,
        "LONG": "x" * 1001,
    }
    stored = "{ commits { totalCount } lineages { nodes { head { data } } } threads { nodes { lastSeq } } }"
    before = await server.query(stored)
    for line in MISTAKES.strip().splitlines():
        mutation, code, field, said = map(str.strip, line.split("|"))
        with subtests.test(mutation):
            for word, value in words.items():
                mutation = mutation.replace(word, value)
            (error,) = (await server.one(f"mutation {{ {mutation} {{ {ERRORS} }} }}"))["errors"]
            assert (error["code"], ".".join(error["field"] or ())) == (code, field)
            assert said in error["message"] and "\n" not in error["message"]
    assert await server.query(stored) == before


async def test_an_id_that_names_nothing_is_null(server, subtests):
    await create(server)
    thread = await new_thread(server)
    for id in [UNKNOWN, "", ".", "a/b", f"{thread}.x.9", f"{thread}.x.y.z", '{"$ne": null}', "\0", "x" * 5000]:
        with subtests.test(id[:50].encode().hex()):
            assert set((await server.query(BY_ID, id=id, key=id)).values()) == {None}
    assert await server.one(f'{{ resolve(reference: "@{UNKNOWN}.name") }}') is None


async def test_a_mistake_in_a_query_is_one_error_with_a_code(server, subtests):
    id, thread = await create(server), await new_thread(server)
    for text, code, said in [
        ('lineage(type: "Shelf") { id }', "INVALID", "by type and key"),
        (f'lineage(id: "{id}", key: "B") {{ id }}', "INVALID", "by type and key"),
        (f'lineage(id: "{id}") {{ at(time: "0001-01-01T00:00:00+14:00") {{ ecsId }} }}', "INVALID", "1 to 9999"),
        (f'lineage(id: "{id}") {{ at(time: "9999-12-31T23:00:00-14:00") {{ ecsId }} }}', "INVALID", "1 to 9999"),
        ('lineages(type: "Shelve") { totalCount }', "NOT_FOUND", "Shelve"),
        ("lineages(first: -1) { totalCount }", "INVALID", "0 or more"),
        ("commits(first: 501) { totalCount }", "LIMIT_EXCEEDED", "500"),
        ('threads(after: "x") { totalCount }', "INVALID", "not a cursor"),
        (f'thread(id: "{thread}") {{ turns(before: "{cursor("x")}") {{ totalCount }} }}', "INVALID", "not a cursor"),
        ('resolve(reference: "Emma")', "INVALID", "not a reference"),
        (f'resolve(reference: "@{id}.colour")', "NOT_FOUND", "colour"),
    ]:
        with subtests.test(text):
            (error,) = (await server.raw(f"{{ {text} }}"))["errors"]
            assert error["extensions"] == {"code": code} and said in error["message"]


async def test_mistakes_in_graphql_itself_are_not_masked(server):
    for text, variables, said in [
        ("{ agents {", {}, "Syntax Error"),
        (f'mutation {{ entityCreate(type: "Note", data: {{body: {"9" * 5000}}}) {{ {ERRORS} }} }}', {}, "many digits"),
        ("{ shelfList(orderBy: {name: ASC, room: ASC}) { totalCount } }", {}, "exactly one"),
        ("{ agent }", {}, "Did you mean 'agents'"),
        ("query($n: Int!) { commits(first: $n) { totalCount } }", {"n": "two"}, "$n"),
        ("query($id: ID!) { commit(id: $id) { id } }", {"id": {"$ne": None}}, "$id"),
    ]:
        (error,) = (await server.raw(text, **variables))["errors"]
        assert said in error["message"] and error["extensions"] == {"code": "INVALID"}


async def test_a_body_that_is_not_a_query_or_a_mutation_gets_400(server, subtests):
    subscription = b'{"query": "subscription { commitAdded { id } }"}'
    for body in [b"{", b"\xff", b"3", b"null", b"{}", b'{"query": 3}', b"[" * 100_000, subscription]:
        with subtests.test(repr(body[:20])):
            response = await server.http.post("/graphql", content=body, headers={"Content-Type": "application/json"})
            assert response.status_code == 400


def failing(error):
    async def fail(*_):
        raise error

    return fail


def assert_masked(answer, caplog):
    assert SECRET not in json.dumps(answer)
    (error,) = answer["errors"] if isinstance(answer, dict) else answer
    assert error["extensions"] == {"code": "INTERNAL"}
    error_id = re.search(r"error id (\w+)", error["message"])[1]
    assert [str(record.exc_info[1]) for record in caplog.records if error_id in record.getMessage()] == [SECRET]


async def test_an_unexpected_exception_is_masked_and_logged(server, monkeypatch, caplog):
    monkeypatch.setattr(server.runtime.store, "get", failing(RuntimeError(SECRET)))
    assert_masked(await server.raw('{ thread(id: "a") { id } }'), caplog)
    assert_masked(await server.raw('mutation { turnStart(threadId: "a") { turn { id } } }'), caplog)
    for text in ['{ thread(id: "a") { id } }', 'subscription { threadEvents(threadId: "a") { seq } }']:
        async with server.subscribe(text) as events:
            assert_masked((await events.raw())["payload"], caplog)


async def test_an_exception_in_mid_stream_is_masked_in_a_field_and_in_the_source(server, monkeypatch, caplog):
    id = await create(server)
    text = "subscription($id: ID!) { lineageChanged(id: $id) { versions { totalCount } } }"
    async with server.subscribe(text, id=id) as events:
        await events.next()
        monkeypatch.setattr(server.runtime.store, "count", failing(RuntimeError(SECRET)))
        await replace(server, id, "/room", "den")
        assert_masked((await events.raw())["payload"], caplog)
        monkeypatch.setattr("wakeline.runtime.commit_feed.lineage_statuses", failing(RuntimeError(SECRET)))
        await replace(server, id, "/room", "attic")
        assert_masked((await events.raw())["payload"], caplog)


async def test_a_lost_database_shows_in_payloads_and_readiness_but_not_in_health(server, monkeypatch):
    assert (await server.http.get("/readyz")).status_code == 200
    for method in ("ping", "write"):
        monkeypatch.setattr(server.runtime.store, method, failing(Unavailable("Gone")))
    payload = await server.one('mutation { threadCreate(agent: "clerk") { errors { code } } }')
    assert payload == {"errors": [{"code": "UNAVAILABLE"}]}
    assert [(await server.http.get(path)).status_code for path in ("/readyz", "/healthz")] == [503, 200]


async def test_only_pages_on_loopback_are_answered(server):
    for headers, status in [
        ({"Origin": "https://pages.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "pages.example"}, 403),
        ({"Origin": "http://localhost:5173"}, 200),
    ]:
        response = await server.http.post("/graphql", json={"query": "{ __typename }"}, headers=headers)
        assert response.status_code == status
    with pytest.raises(InvalidStatus, match="403"):
        await server.socket(origin="https://pages.example")
    async with server.socket(origin="http://localhost:5173"):
        pass


async def test_subscribing_before_the_init_message_is_refused(server):
    async with server.socket() as socket:
        await socket.send(json.dumps({"type": "subscribe", "id": "1", "payload": {"query": "{ __typename }"}}))
        with pytest.raises(ConnectionClosed, match="4401"):
            await socket.recv()


async def test_a_frame_that_is_not_a_message_closes_the_socket_with_a_reason(server):
    for frame in ["{", "3", "[]", "null"]:
        async with server.socket() as socket:
            await socket.send(frame)
            with pytest.raises(ConnectionClosed, match="4400"):
                await socket.recv()


async def test_every_type_and_field_has_a_description(server):
    types = build_client_schema(await server.query(get_introspection_query())).type_map
    ours = {name: each for name, each in types.items() if not name.startswith("__")}
    fields = {f"{name}.{key}": f for name, each in ours.items() for key, f in getattr(each, "fields", {}).items()}
    assert [name for name, each in (ours | fields).items() if not each.description] == []
