"""Listening to a thread through whatever happens."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from faults.servers import Servers, require_outage

_EVENTS = """subscription($id: ID!, $after: Int!) { threadEvents(threadId: $id, after: $after) {
  __typename seq at turnId ... on ApprovalRequested { approval { id } } } }"""


class Subscriber:
    """Keeps every event just as it came. After a break it goes to any server, with the last seq that it saw."""

    def __init__(self, servers: Servers, thread_id: str, figures: Counter[str]) -> None:
        self._servers, self.thread_id, self._figures = servers, thread_id, figures
        self._socket: ClientConnection | None = None
        self.events: list[dict] = []

    @property
    def seq(self) -> int:
        """That of the last event."""
        return self.events[-1]["seq"] if self.events else 0

    def drop(self) -> None:
        """Cut its socket, with no closing handshake."""
        if self._socket:
            self._socket.transport.abort()

    async def listen(self, heard: Callable[[dict], None] = lambda _: None) -> None:
        """Listen until cancelled."""
        while True:
            url = f"ws://{random.choice(self._servers.all).address}/graphql"
            with suppress(OSError, WebSocketException):
                self._socket = await connect(url, subprotocols=["graphql-transport-ws"], proxy=None, open_timeout=3)
                try:
                    await self._follow(self._socket, heard)
                finally:
                    self.drop()
            await asyncio.sleep(0.1)

    async def _follow(self, socket: ClientConnection, heard: Callable[[dict], None]) -> None:
        await socket.send(json.dumps({"type": "connection_init"}))
        await socket.recv()
        payload = {"query": _EVENTS, "variables": {"id": self.thread_id, "after": self.seq}}
        await socket.send(json.dumps({"type": "subscribe", "id": "1", "payload": payload}))
        self._figures["subscriptions resumed"] += bool(self.events)
        async for message in socket:
            match json.loads(message):
                case {"type": "error", "payload": errors} | {"payload": {"errors": errors}}:
                    require_outage(errors)
                    return
                case {"type": "next", "payload": {"data": {"threadEvents": event}}}:
                    self.events.append(event)
                    heard(event)
                case {"type": "complete"}:
                    return
