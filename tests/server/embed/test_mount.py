import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from tests.server.http.wires import COMPLETE, WIRES
from tests.server.library import create, new_thread, send
from tests.serving import Client, until
from wakeline import Agent, App, MemoryStore, ModelError, SetupError
from wakeline.server.cli.serve import HttpServer

TURN = "subscription($id: ID!) { turnEvents(turnId: $id) { __typename } }"
COUNT = {"query": "{ lineages { totalCount } }"}


def around(api, **options):
    return Starlette(routes=[Route("/", PlainTextResponse("home")), Mount("/agents", api)], **options)


@asynccontextmanager
async def hosting(asgi, prefix=""):
    """A `Client` of someone else's Uvicorn."""
    http, leaving = HttpServer(asgi, 2**20), asyncio.Event()
    http.config, http.main_loop = uvicorn.Config(asgi, log_config=None, lifespan="on"), leaving.wait
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task, server = asyncio.create_task(http.serve([listener])), Client(listener.getsockname()[1])
        server.http.base_url = server.http.base_url.join(f"{prefix}/")
        try:
            async with server.http:
                await until(lambda: http.started)
                yield server
        finally:
            leaving.set()
            await task


async def follow_a_turn_on_every_transport(server):
    turn = (await send(server, await new_thread(server), "floor {}", wait=False))["id"]
    for follow in WIRES:
        async with follow(server, TURN, id=turn) as wire:
            await wire.through("TurnFinished")
            assert await wire.result() == COMPLETE


async def test_a_mounted_app_serves_under_its_prefix_and_stops_with_its_lifespan(app):
    tasks, api = asyncio.all_tasks(), app.asgi(store=MemoryStore())
    async with hosting(around(api, lifespan=api.lifespan), "/agents") as server:
        await follow_a_turn_on_every_transport(server)
        assert (await server.http.get("/readyz")).text == "ok"
        assert (await server.http.get(server.http.base_url.join("/"))).text == "home"
        assert (await server.http.get("/", follow_redirects=True)).url.path.startswith("/agents/")
    await until(lambda: asyncio.all_tasks() <= tasks)


async def test_without_its_lifespan_it_starts_once_at_the_first_requests(app):
    api = app.asgi(store=MemoryStore())
    async with hosting(around(api), "/agents") as server:
        await asyncio.gather(*(create(server, name) for name in "ABC"))
        assert sum(task.get_coro().__qualname__ == "AsgiApp._run" for task in asyncio.all_tasks()) == 1
        await follow_a_turn_on_every_transport(server)
    async with api.lifespan():  # This event loop goes on to other tests.
        pass


async def test_it_is_an_application_of_its_own_too(app):
    tasks = asyncio.all_tasks()
    async with hosting(app.asgi(store=MemoryStore())) as server:
        await follow_a_turn_on_every_transport(server)
    await until(lambda: asyncio.all_tasks() <= tasks)


def test_without_its_lifespan_it_stops_with_each_event_loop_and_starts_in_the_next(app):
    client = TestClient(around(app.asgi(store=MemoryStore())), "http://localhost")
    client.post(
        "/agents/graphql", json={"query": 'mutation { entityCreate(type: "Note", data: {}) { commit { id } } }'}
    )
    assert client.post("/agents/graphql", json=COUNT).json() == {"data": {"lineages": {"totalCount": 1}}}


@pytest.mark.parametrize(("settings", "status"), [({}, 403), ({"api_keys": f"{'k' * 16}:ann"}, 401)])
def test_a_mount_keeps_strangers_out_and_leaves_the_routes_around_it_alone(app, settings, status):
    api = app.asgi(store=MemoryStore(), **settings)
    with TestClient(around(api, lifespan=api.lifespan), "http://shop.example") as client:
        assert (client.post("/agents/graphql", json=COUNT).status_code, client.get("/").status_code) == (status, 200)


async def test_a_start_that_fails_says_why_and_is_tried_again():
    failures = [ZeroDivisionError()]

    async def seed(_):
        if failures:
            raise failures.pop()

    api = App(seed=seed).asgi(store=MemoryStore())
    with pytest.raises(SetupError, match="ZeroDivisionError"):
        async with api.lifespan():
            pass
    async with api.lifespan():
        pass


async def test_a_start_that_is_cancelled_leaves_nothing_running():
    seeding, tasks = asyncio.Event(), asyncio.all_tasks()

    async def seed(_):
        seeding.set()
        await asyncio.Event().wait()

    starting = asyncio.create_task(App(seed=seed).asgi(store=MemoryStore()).lifespan().__aenter__())
    await seeding.wait()
    starting.cancel()
    await asyncio.wait([starting])
    assert asyncio.all_tasks() <= tasks


async def test_a_missing_api_key_stops_the_start_as_it_does_a_server():
    with pytest.raises(ModelError, match="OPENAI_API_KEY"):
        async with App(agents=[Agent()]).asgi(store=MemoryStore(), model="openai-chat:any").lifespan():
            pass
