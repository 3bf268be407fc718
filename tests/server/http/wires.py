"""One operation over each transport, read as a list of results."""

import asyncio
import json
from contextlib import asynccontextmanager

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from tests.serving import WAIT_SECONDS

KEEP_ALIVE, COMPLETE, CUT = "keep-alive", "complete", "cut"
MULTIPART = "multipart/mixed;boundary=graphql;subscriptionSpec=1.0,application/json"


class Wire:
    """What a server sends: results, `KEEP_ALIVE`s, and at last `COMPLETE`, or `CUT` if it ended without saying so."""

    def __init__(self, frames):
        self._frames = frames

    async def frame(self):
        async with asyncio.timeout(WAIT_SECONDS):
            return await anext(self._frames, CUT)

    async def result(self):
        async with asyncio.timeout(WAIT_SECONDS):
            while (frame := await self.frame()) == KEEP_ALIVE:
                pass
        return frame

    async def event(self):
        result = await self.result()
        assert list(result) == ["data"], result
        (event,) = result["data"].values()
        return event

    async def through(self, typename):
        events = [await self.event()]
        while events[-1]["__typename"] != typename:
            events.append(await self.event())
        return events


@asynccontextmanager
async def websocket(server, text, **variables):
    async def frames():
        try:
            async for message in socket:
                match json.loads(message):
                    case {"type": "next", "payload": result}:
                        yield result
                    case {"type": "error", "payload": errors}:
                        yield {"errors": errors}
                        yield COMPLETE
                    case {"type": kind}:
                        yield {"ping": KEEP_ALIVE, "complete": COMPLETE}[kind]
        except ConnectionClosed:
            return

    url = str(server.http.base_url.copy_with(scheme="ws").join("graphql"))
    async with connect(url, subprotocols=["graphql-transport-ws"], proxy=None, max_size=None) as socket:
        await socket.send(json.dumps({"type": "connection_init"}))
        while json.loads(await socket.recv())["type"] != "connection_ack":
            pass
        payload = {"query": text, "variables": variables}
        await socket.send(json.dumps({"type": "subscribe", "id": "1", "payload": payload}))
        yield Wire(frames())


@asynccontextmanager
async def _over_http(server, accept, parse, text, variables):
    body = {"query": text, "variables": variables}
    async with server.http.stream("POST", "/graphql", json=body, headers={"accept": accept}) as response:
        assert response.status_code == 200 and response.headers["content-type"].startswith(accept.split(";")[0])
        wire = Wire(parse(response.aiter_lines()))
        wire.headers = response.headers
        yield wire


def sse(server, text, **variables):
    async def parse(lines):
        async for line in lines:
            if line.startswith(":"):
                yield KEEP_ALIVE
            elif line == "event: complete":
                yield COMPLETE
            elif line.startswith("data: {"):
                yield json.loads(line.removeprefix("data: "))

    return _over_http(server, "text/event-stream", parse, text, variables)


def multipart(server, text, **variables):
    async def parse(lines):
        async for line in lines:
            if line == "--graphql--":
                yield COMPLETE
            elif line.startswith("{"):
                yield json.loads(line).get("payload", KEEP_ALIVE)

    return _over_http(server, MULTIPART, parse, text, variables)


WIRES = [websocket, sse, multipart]
