"""Adapts Strawberry's handling of graphql-transport-ws, the protocol for GraphQL over a WebSocket."""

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
    """Cut a text to the 123 bytes that a WebSocket's close frame can hold."""
    return text.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")


class Socket(ASGIWebSocketAdapter):
    """A WebSocket adapter that shortens close reasons, because Strawberry's quote the client's input at any length."""

    async def close(self, code: int, reason: str) -> None:
        await super().close(code, close_reason(reason))


class SocketHandler(BaseGraphQLTransportWSHandler[Caller, None]):
    """A protocol handler that also sends pings, checks the shape of each message, and limits the open operations."""

    async def handle(self) -> None:
        pinging = asyncio.create_task(self._ping())
        try:
            await super().handle()
        finally:
            pinging.cancel()

    async def _ping(self) -> None:
        """Send ping messages. A browser cannot see the WebSocket's own ping frames, and some proxies ignore them."""
        with suppress(WebSocketDisconnected, RuntimeError):
            while True:
                await asyncio.sleep(PING_SECONDS)
                await self.send_message({"type": "ping"})

    async def handle_task_exception(self, error: Exception) -> None:
        if not isinstance(error, WebSocketDisconnected):  # A client may leave while an event is on its way.
            await super().handle_task_exception(error)

    async def handle_message(self, message: Any) -> None:
        kind = message.get("type")
        payload = message.get("payload")
        if kind == "connection_init" and payload is None:
            message = {**message, "payload": {}}
        if kind in ("subscribe", "complete") and not isinstance(message.get("id"), str):
            return await self.handle_invalid_message("A message's id must be text")
        if kind == "subscribe" and not (isinstance(payload, dict) and _is_operation(payload)):
            return await self.handle_invalid_message("The payload must have a query, and any variables as an object")
        if kind == "subscribe" and self.connection_acknowledged:
            try:
                problem = "This socket would have {} operations open"
                fix = "End one, or open another socket"
                require_within("max_subscriptions", len(self.operations) + 1, problem, fix)
            except LimitExceeded as error:
                refusal = GraphQLError(str(error), extensions={"code": error.code})
                return await self.send_message({"id": message["id"], "type": "error", "payload": [refusal.formatted]})
        return await super().handle_message(message)

    @staticmethod
    def _get_pre_execution_close_reason(error: GraphQLError) -> None:
        """Return None, so that a bad operation gets an error message. Strawberry would close the whole socket."""


def _is_operation(payload: dict[str, Any]) -> bool:
    kinds = {"query": str, "variables": dict | None, "operationName": str | None}
    return all(isinstance(payload.get(name), kind) for name, kind in kinds.items())
