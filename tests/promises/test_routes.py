"""What a server answers at each route. Those with a parameter hold the pages' own files, and are not promised."""

from pathlib import Path

import pytest
from starlette.routing import WebSocketRoute

from tests.promises.snapshots import hold_lines
from tests.server.http.wires import MULTIPART
from tests.serving import serving
from wakeline import App, MemoryStore

PROMISED = Path(__file__).parent / "routes.txt"
QUERY, SUBSCRIPTION = {"query": "{ __typename }"}, {"query": "subscription { commitAdded { id } }"}
REQUESTS = [
    ("GET", "text/html", None),
    ("GET", "application/json", QUERY),
    ("POST", "application/json", QUERY),
    ("POST", "application/graphql-response+json", QUERY),
    ("POST", "text/event-stream", SUBSCRIPTION),
    ("POST", MULTIPART, SUBSCRIPTION),
]


@pytest.fixture
async def server(tenant):
    async with serving(App(), MemoryStore(), tenant) as server:
        yield server


async def route_lines(server):
    lines = []
    for route in server.uvicorn.config.app.routes:
        if isinstance(route, WebSocketRoute):
            async with server.socket() as socket:
                lines.append(f"{route.path} by WebSocket speaks {socket.subprotocol}")
        elif "{" not in route.path:
            for method, accept, body in REQUESTS if route.path == "/graphql" else [("GET", "*/*", None)]:
                options = {"params" if method == "GET" else "json": body, "headers": {"accept": accept}}
                async with server.http.stream(method, route.path, **options) as response:
                    kind = response.headers["content-type"].split(";")[0]
                lines.append(f"{route.path} by {method}, accepting {accept}, answers {response.status_code} {kind}")
    return lines


async def test_the_routes_are_as_promised(server):
    hold_lines(PROMISED, await route_lines(server))


async def test_a_route_that_is_gone_is_a_break(server, announce):
    routes = server.uvicorn.config.app.routes
    routes[:] = [each for each in routes if each.path != "/readyz"]
    with pytest.raises(pytest.fail.Exception, match=r"This breaks.*\n/readyz"):
        hold_lines(PROMISED, await route_lines(server))
