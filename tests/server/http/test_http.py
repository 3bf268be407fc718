import asyncio

import pytest

from tests.server.library import UNKNOWN, new_thread, send
from tests.serving import serving, until
from wakeline import App, MemoryStore, SetupError

MODERN, LEGACY = "application/graphql-response+json", "application/json"
KEY = "k" * 16
SITE = "https://app.example.com"


def post(server, text, accept=MODERN, headers=(), **body):
    return server.http.post("/graphql", json={"query": text, **body}, headers={"accept": accept, **dict(headers)})


async def allowed(server, origin):
    """Whether a browser would let a page on this origin send a token and read the answer."""
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    preflight = await server.http.options("/graphql", headers={"origin": origin, **asking})
    answer = await post(server, "{ __typename }", headers={"origin": origin, "authorization": f"Bearer {KEY}"})
    assert "access-control-allow-credentials" not in answer.headers
    (verdict,) = {each.headers.get("access-control-allow-origin") in (origin, "*") for each in (preflight, answer)}
    assert verdict == preflight.is_success
    return verdict


async def test_the_answer_has_the_media_type_that_the_client_prefers(server):
    for accept, kind in [
        (MODERN, MODERN),
        (f"{MODERN}, {LEGACY};q=0.9", MODERN),
        (f"{LEGACY};q=0.5, {MODERN}; charset=utf-8", MODERN),
        (f"{MODERN};q=0.5, {LEGACY}", LEGACY),
        (f"{MODERN};q=0", LEGACY),
        (f"{MODERN};q=high", LEGACY),
        ("*/*", LEGACY),
        ("", LEGACY),
    ]:
        answer = await post(server, "{ __typename }", accept)
        assert answer.headers["content-type"] == f"{kind}; charset=utf-8", accept
        assert answer.json() == {"data": {"__typename": "Query"}}


async def test_an_operation_that_never_ran_has_no_data_and_is_a_400_in_the_new_media_type(server):
    for text in ["{", "{ nothing }", "query($id: ID!) { thread(id: $id) { id } }"]:
        answers = [await post(server, text, accept) for accept in (MODERN, LEGACY)]
        assert [(each.status_code, list(each.json())) for each in answers] == [(400, ["errors"]), (200, ["errors"])]


async def test_an_operation_that_ran_is_a_200_even_if_its_data_is_null(server):
    answer = await post(server, f'{{ lineages(branchId: "{UNKNOWN}") {{ totalCount }} }}')
    assert (answer.status_code, answer.json()["data"]) == (200, None)


async def test_get_runs_a_query_and_refuses_a_mutation_on_every_transport(server):
    answer = await server.http.get("/graphql", params={"query": "{ __typename }", "variables": "null"})
    assert answer.json() == {"data": {"__typename": "Query"}}
    mutation = {"query": 'mutation { threadCreate(agent: "clerk") { thread { id } } }'}
    refusal = await server.http.get("/graphql", params=mutation)
    assert (refusal.status_code, refusal.headers["allow"]) == (405, "POST")
    assert (
        "not allowed"
        in (await server.http.get("/graphql", params=mutation, headers={"accept": "text/event-stream"})).text
    )
    assert await server.one("{ threads { totalCount } }") == {"totalCount": 0}


async def test_a_malformed_request_is_a_400(server, caplog):
    bodies = ["", "[]", "3", "\xff", "[" * 10**5, '{"query": 3}', '{"query": "{ __typename }", "operationName": []}']
    for accept in (MODERN, "text/event-stream"):
        for body in bodies:
            headers = {"content-type": LEGACY, "accept": accept}
            answer = await server.http.post("/graphql", content=body.encode("latin-1"), headers=headers)
            assert answer.status_code == 400, (accept, body[:60])
    assert not caplog.text


async def test_a_subscription_in_a_plain_post_is_told_which_transports_there_are(server):
    answer = await post(server, "subscription { commitAdded { id } }")
    assert answer.status_code == 400 and "text/event-stream" in answer.text


async def test_a_client_that_leaves_in_mid_request_is_not_an_error(server, caplog):
    tasks = asyncio.all_tasks()
    _, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /graphql HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n")
    writer.write(b"Content-Length: 9\r\n\r\n{")
    await until(lambda: asyncio.all_tasks() - tasks)
    writer.close()
    await writer.wait_closed()
    await send(server, await new_thread(server), "Hi")
    await until(lambda: asyncio.all_tasks() <= tasks)
    assert not caplog.text


async def test_without_authentication_pages_on_loopback_and_on_listed_origins_may_call(app, tenant):
    async with serving(app, MemoryStore(), tenant, cors_origins=f"{SITE.upper()}:443/, http://b.example:81") as server:
        for origin in ["http://localhost:5173", "http://127.0.0.1:3000", "http://[::1]", SITE, "http://b.example:81"]:
            assert await allowed(server, origin), origin
        for origin in ["http://localhost.example.com", f"{SITE}.example", "http://b.example", "null"]:
            assert not await allowed(server, origin), origin


@pytest.mark.parametrize(("origins", "verdicts"), [("", [False, False]), (SITE, [True, False]), ("*", [True, True])])
async def test_with_authentication_only_listed_origins_may_call(app, tenant, origins, verdicts):
    async with serving(app, MemoryStore(), tenant, cors_origins=origins, api_keys=f"{KEY}:ann") as server:
        assert [await allowed(server, origin) for origin in (SITE, "http://localhost:5173")] == verdicts


async def test_a_page_can_read_why_it_was_refused(app, tenant):
    async with serving(app, MemoryStore(), tenant, cors_origins=SITE, api_keys=f"{KEY}:ann") as server:
        answer = await post(server, "{ __typename }", headers={"origin": SITE})
    assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (401, SITE)
    assert "retry-after" in answer.headers["access-control-expose-headers"].lower()


@pytest.mark.parametrize(
    ("origins", "said"), [("*", "any web page"), ("example.com", "not an origin"), (f"{SITE}/app", "not an origin")]
)
def test_an_origin_that_is_unsafe_or_malformed_is_refused_at_the_start(origins, said):
    with pytest.raises(SetupError, match=said):
        App().asgi(cors_origins=[origins])


async def test_of_several_operations_none_runs_unless_it_is_named(server):
    text = 'mutation A { entityCreate(type: "Note", data: {}) { commit { id } } } query B { commits { totalCount } }'
    for _ in range(2):  # The second time it is known to be valid.
        (error,) = (await server.raw(text))["errors"]
        assert "operationName" in error["message"] and error["extensions"] == {"code": "INVALID"}
        named = await server.http.post("/graphql", json={"query": text, "operationName": "B"})
        assert named.json() == {"data": {"commits": {"totalCount": 0}}}


async def test_a_batch_is_told_that_there_is_no_batching(server):
    response = await server.http.post("/graphql", json=[{"query": "{ __typename }"}])
    assert response.status_code == 400 and "no batching" in response.text
