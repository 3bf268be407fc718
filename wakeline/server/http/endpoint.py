"""Serves `/graphql` over plain HTTP, server-sent events, multipart responses and WebSockets."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from cross_web import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.websockets import WebSocket
from strawberry import Schema
from strawberry.asgi import GraphQL
from strawberry.http.streaming import SSETransport
from strawberry.schema.exceptions import InvalidOperationTypeError
from strawberry.subscriptions import (
    GRAPHQL_SSE_PROTOCOL,
    GRAPHQL_TRANSPORT_WS_PROTOCOL,
    MULTIPART_SUBSCRIPTION_PROTOCOL,
)
from strawberry.types import ExecutionResult
from strawberry.types.graphql import OperationType

from wakeline.resolvers.limits.admission import TooManyRequests
from wakeline.runtime.runtime import Runtime
from wakeline.schema.reader import Caller
from wakeline.server.http.graphiql import graphiql_page
from wakeline.server.http.guard import ClientConnection
from wakeline.server.http.sockets import Socket, SocketHandler
from wakeline.server.http.streaming import Multipart, Stream

GRAPHQL_RESPONSE = "application/graphql-response+json"
_HOW_TO_SUBSCRIBE = (
    "A subscription needs a WebSocket with the protocol graphql-transport-ws, or the header Accept: text/event-stream "
    "or Accept: multipart/mixed;subscriptionSpec=1.0"
)


class Endpoint(GraphQL[Caller, None]):
    """Strawberry's GraphQL view, with Wakeline's sign-in, status codes and streaming.

    It must be wrapped in a `Guard`, which puts the `ClientConnection` into the ASGI scope.
    """

    graphql_transport_ws_handler_class = SocketHandler
    websocket_adapter_class = Socket
    stream_transport_classes_by_protocol = {
        GRAPHQL_SSE_PROTOCOL: SSETransport,
        MULTIPART_SUBSCRIPTION_PROTOCOL: Multipart,
    }

    def __init__(self, schema: Schema, runtime: Runtime) -> None:
        protocols = [GRAPHQL_TRANSPORT_WS_PROTOCOL, GRAPHQL_SSE_PROTOCOL, MULTIPART_SUBSCRIPTION_PROTOCOL]
        # Any origin may open a socket. With authentication the page still needs a token, and without authentication
        # `LocalOnly` has checked the origin.
        super().__init__(
            schema, subscription_protocols=protocols, allowed_origins=["*"], max_subscriptions_per_connection=None
        )
        self._runtime = runtime

    async def get_context(self, request: Request | WebSocket, response: Response | WebSocket) -> Caller:
        """Return the request's caller, signed in. A WebSocket signs in later, and the GraphiQL page needs no token."""
        connection: ClientConnection = request.scope["wakeline"]
        if isinstance(request, Request) and not self.should_render_graphql_ide(request):  # type: ignore[arg-type]
            await connection.sign_in(request.headers.get("authorization"))
        return connection

    async def on_ws_connect(self, context: Caller) -> Any:
        """Sign a WebSocket in, with the token from its `connection_init` payload or else from its HTTP header."""
        assert isinstance(context, ClientConnection)
        params = {str(name).lower(): value for name, value in context.connection_params.items()}
        if isinstance(headers := params.get("headers"), dict):
            params |= {str(name).lower(): value for name, value in headers.items()}
        # If this raises, `Guard` closes the socket with the matching code.
        await context.sign_in(params.get("authorization") or params.get("token") or context.authorization)
        return await super().on_ws_connect(context)

    async def render_graphql_ide(self, request: Request) -> Response:
        return HTMLResponse(graphiql_page(self._runtime.app))

    def decode_json(self, data: str | bytes) -> Any:
        """Parse a JSON object, reading null as `{}`. Raise `JSONDecodeError` for anything else."""
        try:
            value = json.loads(data)
        except (RecursionError, ValueError) as error:  # Too deep, too many digits, or not UTF-8.
            raise json.JSONDecodeError(str(error), "", 0) from None
        # Strawberry assumes an object without checking. Some clients send null for no variables.
        if not isinstance(value, dict | None):
            raise json.JSONDecodeError("Expected an object", "", 0)
        return value or {}

    async def run(self, request: Any, *arguments: Any, **options: Any) -> Any:
        """Handle a request, replacing some of Strawberry's refusals with a more exact status or better advice."""
        try:
            return await super().run(request, *arguments, **options)
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException as error:
            cause = error.__cause__
            refused_type = cause.operation_type if isinstance(cause, InvalidOperationTypeError) else None
            if error.status_code == 405 or refused_type is OperationType.MUTATION:
                allowed = "POST" if request.method == "GET" else "GET, POST"
                return PlainTextResponse(error.reason, 405, {"allow": allowed})
            if refused_type is OperationType.SUBSCRIPTION:
                return PlainTextResponse(_HOW_TO_SUBSCRIBE, 400)
            if isinstance(cause, json.JSONDecodeError):
                return PlainTextResponse('Send one JSON object, like {"query": "…"}. There is no batching', 400)
            raise

    async def parse_http_body(self, request: Any) -> Any:
        data = await super().parse_http_body(request)
        if not isinstance(getattr(data, "operation_name", None), str | None):
            raise HTTPException(400, "The GraphQL operation's `operationName` must be a string or null, if provided.")
        return data

    async def execute_single(self, *arguments: Any, **options: Any) -> ExecutionResult:
        """Run an operation, and set the response's media type and status as GraphQL over HTTP specifies."""
        request = options["request"]
        response = options["sub_response"]
        result = await super().execute_single(*arguments, **options)
        prefers_graphql = _prefers_graphql_response(request.headers.get("accept", ""))
        media_type = GRAPHQL_RESPONSE if prefers_graphql else "application/json"
        response.headers["content-type"] = f"{media_type}; charset=utf-8"
        if any(isinstance(error.original_error, TooManyRequests) for error in result.errors or ()):
            response.status_code = 429
            response.headers["retry-after"] = "1"
        elif prefers_graphql and _never_ran(result):
            response.status_code = 400
        return result

    async def process_result(self, request: Request, result: ExecutionResult) -> Any:
        """Return the response's body, which has no `data` key if the operation never ran."""
        answer = await super().process_result(request, result)
        if _never_ran(result):
            return {key: value for key, value in answer.items() if key != "data"}
        return answer

    def create_response(self, response_data: Any, sub_response: Response) -> Response:
        return Response(self.encode_json(response_data), sub_response.status_code or 200, sub_response.headers)

    def _stream_result(self, request: Request, result: Any, transport: Any) -> Any:
        """Wrap Strawberry's stream so that it ends with the protocol's last message and closes its sources."""
        merged = super()._stream_result(request, result, transport)
        last = transport.encode_complete()

        async def chunks() -> AsyncGenerator[str, None]:
            # Strawberry closes neither of these generators.
            async with aclosing(result), aclosing(merged()) as stream:
                if isinstance(transport, Multipart):
                    yield transport.opening
                async for chunk in stream:
                    yield chunk
                    if chunk == last:  # A keep-alive could still follow.
                        return

        return chunks

    async def create_streaming_response(
        self, request: Request | WebSocket, stream: Any, sub_response: Response, headers: Mapping[str, str]
    ) -> Response:
        return Stream(stream(), headers, self._runtime.hub.closed)


def _never_ran(result: ExecutionResult) -> bool:
    """Return whether an operation was refused before any field ran, as it is for a syntax error or a bad variable."""
    return result.data is None and not any(error.path for error in result.errors or ())


def _prefers_graphql_response(accept: str) -> bool:
    """Return whether an `Accept` header ranks the GraphQL media type above plain JSON. In a tie, the first wins."""
    weights: dict[str, float] = {}
    for entry in accept.lower().replace(" ", "").split(","):
        media_type, *options = entry.split(";")
        qualities = [option.removeprefix("q=") for option in options if option.startswith("q=")]
        with suppress(ValueError):
            weights.setdefault(media_type, float(qualities[0]) if qualities else 1)
    known = [name for name in weights if name in (GRAPHQL_RESPONSE, "application/json") and weights[name] > 0]
    return max(known, key=weights.__getitem__, default=None) == GRAPHQL_RESPONSE
