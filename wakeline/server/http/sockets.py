"""Where our graphql-transport-ws differs from Strawberry's."""

import asyncio
from contextlib import suppress
from typing import Any

from graphql import GraphQLError
from strawberry.asgi import ASGIWebSocketAdapter
from strawberry.http.exceptions import WebSocketDisconnected
from strawberry.subscriptions.protocols.graphql_transport_ws.handlers import BaseGraphQLTransportWSHandler

from wakeline.errors import LimitExceeded
from wakeline.limits import require_within
from wakeline.schema.reader import Caller

PING_SECONDS = 15
_REASON_BYTES = 123


def close_reason(text: str) -> str:
    """As much of a text as a close frame holds."""
    return text.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")


class Socket(ASGIWebSocketAdapter):
    """Strawberry's reasons for closing quote the client, at any length."""

    async def close(self, code: int, reason: str) -> None:
        await super().close(code, close_reason(reason))


class SocketHandler(BaseGraphQLTransportWSHandler[Caller, None]):
    """Pings, checks the shape of each message, and limits the open operations."""

    async def handle(self) -> None:
        pinging = asyncio.create_task(self._ping())
        try:
            await super().handle()
        finally:
            pinging.cancel()

    async def _ping(self) -> None:
        """A browser cannot see the WebSocket's own pings, and some proxies do not count them."""
        with suppress(WebSocketDisconnected, RuntimeError):
            while True:
                await asyncio.sleep(PING_SECONDS)
                await self.send_message({"type": "ping"})

    async def handle_task_exception(self, error: Exception) -> None:
        if not isinstance(error, WebSocketDisconnected):  # A client may leave while an event is on its way.
            await super().handle_task_exception(error)

    async def handle_message(self, message: Any) -> None:
        payload = message.get("payload")
        if message.get("type") == "connection_init" and payload is None:
            message = {**message, "payload": {}}
        if message.get("type") in ("subscribe", "complete") and not isinstance(message.get("id"), str):
            return await self.handle_invalid_message("A message's id must be text")
        if message.get("type") == "subscribe" and not (isinstance(payload, dict) and _is_operation(payload)):
            return await self.handle_invalid_message("The payload must have a query, and any variables as an object")
        if message.get("type") == "subscribe" and self.connection_acknowledged:
            try:
                what, fix = "This socket would have {} operations open", "End one, or open another socket"
                require_within("max_subscriptions", len(self.operations) + 1, what, fix)
            except LimitExceeded as error:
                refusal = GraphQLError(str(error), extensions={"code": error.code})
                return await self.send_message({"id": message["id"], "type": "error", "payload": [refusal.formatted]})
        return await super().handle_message(message)

    @staticmethod
    def _get_pre_execution_close_reason(error: GraphQLError) -> None:
        """A bad operation gets an error of its own. Strawberry would close the socket, with all else that is on it."""


def _is_operation(payload: dict[str, Any]) -> bool:
    kinds = {"query": str, "variables": dict | None, "operationName": str | None}
    return all(isinstance(payload.get(name), kind) for name, kind in kinds.items())
