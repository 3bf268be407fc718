"""`/graphql` over HTTP, SSE, multipart and WebSocket."""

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
from strawberry.subscriptions import (
    GRAPHQL_SSE_PROTOCOL,
    GRAPHQL_TRANSPORT_WS_PROTOCOL,
    MULTIPART_SUBSCRIPTION_PROTOCOL,
)
from strawberry.types import ExecutionResult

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
    """Strawberry's view, behind a `Guard`."""

    graphql_transport_ws_handler_class = SocketHandler
    websocket_adapter_class = Socket
    stream_transport_classes_by_protocol = {
        GRAPHQL_SSE_PROTOCOL: SSETransport,
        MULTIPART_SUBSCRIPTION_PROTOCOL: Multipart,
    }

    def __init__(self, schema: Schema, runtime: Runtime) -> None:
        protocols = [GRAPHQL_TRANSPORT_WS_PROTOCOL, GRAPHQL_SSE_PROTOCOL, MULTIPART_SUBSCRIPTION_PROTOCOL]
        # A page on any origin may open a socket: it gets nowhere without a token, or else `LocalOnly` has vetted it.
        super().__init__(
            schema, subscription_protocols=protocols, allowed_origins=["*"], max_subscriptions_per_connection=None
        )
        self._runtime = runtime

    async def get_context(self, request: Request | WebSocket, response: Response | WebSocket) -> Caller:
        connection: ClientConnection = request.scope["wakeline"]
        if isinstance(request, Request) and not self.should_render_graphql_ide(request):  # type: ignore[arg-type]
            await connection.sign_in(request.headers.get("authorization"))
        return connection

    async def on_ws_connect(self, context: Caller) -> Any:
        assert isinstance(context, ClientConnection)
        given = {str(name).lower(): value for name, value in context.connection_params.items()}
        if isinstance(headers := given.get("headers"), dict):
            given |= {str(name).lower(): value for name, value in headers.items()}
        # The guard turns a refusal into a close code.
        await context.sign_in(given.get("authorization") or given.get("token") or context.authorization)
        return await super().on_ws_connect(context)

    async def render_graphql_ide(self, request: Request) -> Response:
        return HTMLResponse(graphiql_page(self._runtime.app))

    def decode_json(self, data: str | bytes) -> Any:
        try:
            value = json.loads(data)
        except (RecursionError, ValueError) as error:  # Too deep, too many digits, or not UTF-8.
            raise json.JSONDecodeError(str(error), "", 0) from None
        # Strawberry takes whatever it is given for an object. Some clients send null for no variables.
        if not isinstance(value, dict | None):
            raise json.JSONDecodeError("Expected an object", "", 0)
        return value or {}

    async def run(self, request: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return await super().run(request, *arguments, **options)
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException as error:
            if error.status_code == 405 or error.reason.startswith("mutations"):
                return PlainTextResponse(
                    error.reason, 405, {"allow": "POST" if request.method == "GET" else "GET, POST"}
                )
            if error.reason.startswith("subscriptions"):
                return PlainTextResponse(_HOW_TO_SUBSCRIBE, 400)
            if error.reason.startswith("Unable to parse request body"):
                return PlainTextResponse('Send one JSON object, like {"query": "…"}. There is no batching', 400)
            raise

    async def parse_http_body(self, request: Any) -> Any:
        data = await super().parse_http_body(request)
        if not isinstance(getattr(data, "operation_name", None), str | None):
            raise HTTPException(400, "The GraphQL operation's `operationName` must be a string or null, if provided.")
        return data

    async def execute_single(self, *arguments: Any, **options: Any) -> ExecutionResult:
        request, response = options["request"], options["sub_response"]
        result = await super().execute_single(*arguments, **options)
        modern = _prefers_graphql_response(request.headers.get("accept", ""))
        response.headers["content-type"] = f"{GRAPHQL_RESPONSE if modern else 'application/json'}; charset=utf-8"
        if any(isinstance(error.original_error, TooManyRequests) for error in result.errors or ()):
            response.status_code, response.headers["retry-after"] = 429, "1"
        elif modern and _never_ran(result):
            response.status_code = 400
        return result

    async def process_result(self, request: Request, result: ExecutionResult) -> Any:
        answer = await super().process_result(request, result)
        return {key: value for key, value in answer.items() if key != "data"} if _never_ran(result) else answer

    def create_response(self, response_data: Any, sub_response: Response) -> Response:
        return Response(self.encode_json(response_data), sub_response.status_code or 200, sub_response.headers)

    def _stream_result(self, request: Request, result: Any, transport: Any) -> Any:
        merged, last = super()._stream_result(request, result, transport), transport.encode_complete()

        async def chunks() -> AsyncGenerator[str, None]:  # Strawberry closes neither.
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
    return result.data is None and not any(error.path for error in result.errors or ())


def _prefers_graphql_response(accept: str) -> bool:
    weights: dict[str, float] = {}
    for kind, *options in (each.lower().replace(" ", "").split(";") for each in accept.split(",")):
        with suppress(ValueError):
            weights.setdefault(kind, next((float(each[2:]) for each in options if each.startswith("q=")), 1))
    known = [kind for kind in weights if kind in (GRAPHQL_RESPONSE, "application/json") and weights[kind] > 0]
    return max(known, key=weights.__getitem__, default=None) == GRAPHQL_RESPONSE
