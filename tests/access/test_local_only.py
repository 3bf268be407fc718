"""A server without authentication."""

import asyncio

import pytest
from websockets import InvalidStatus

from tests.access.shop import Shop, stored
from tests.access.test_authentication import STREAMS
from tests.serving import run_command

QUERY = {"query": "{ __typename }"}


@pytest.fixture
def shop():
    return Shop(authenticate=None)


async def test_only_loopback_hosts_and_origins_are_answered(server):
    async def status(**headers):
        return (await server.http.post("/graphql", json=QUERY, headers=headers)).status_code

    for host in ("localhost:3000", "127.0.0.1", "[::1]:8000", "app.localhost"):
        assert await status(host=host) == await status(origin=f"http://{host}") == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "0.0.0.0", "[", "notlocalhost"):
        assert await status(host=host) == await status(origin=f"http://{host}") == 403
    assert await status(origin="null") == await status(**{"x-forwarded-for": "192.0.2.1"}) == 403
    assert (await server.http.get("/metrics", headers={"host": "other.example"})).status_code == 403


async def test_a_request_with_a_sign_of_a_proxy_is_refused(server):
    for name in ("Forwarded", "Via", "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Anything"):
        response = await server.http.post("/graphql", json=QUERY, headers={name: "127.0.0.1"})
        assert response.status_code == 403 and name.lower() in response.text
        with pytest.raises(InvalidStatus, match="403"):
            await server.socket(additional_headers={name: "127.0.0.1"})
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"GET /metrics HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
    assert b" 403 " in await reader.readline()
    writer.close()
    await writer.wait_closed()


async def test_a_page_elsewhere_cannot_open_a_socket(server):
    async with server.socket(origin="http://localhost:3000"):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        await server.socket(origin="https://other.example")


async def test_a_get_which_any_page_can_send_without_an_origin_changes_nothing(server, mongo_store, tenant):
    text = 'mutation { entityCreate(type: "Notice", data: {}) { errors { code } } }'
    for accept in ("*/*", "application/json", *STREAMS.values()):
        await server.http.get("/graphql", params={"query": text}, headers={"accept": accept})
        assert not await stored(mongo_store, tenant), accept


async def test_the_command_refuses_an_address_that_others_can_reach(tmp_path):
    code, _, stderr = await run_command("serve", "--host", "0.0.0.0", "--port", "0", cwd=tmp_path)
    assert code and "WAKELINE_API_KEYS" in stderr and not list(tmp_path.iterdir())
