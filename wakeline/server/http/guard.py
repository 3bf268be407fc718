"""Keeps the rules that last for a whole request or WebSocket: the caller's sign-in, and the limits on size."""

import asyncio
import time
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeline.errors import LimitExceeded, Unavailable, WakelineError
from wakeline.limits import LIMITS, require_within
from wakeline.runtime.runtime import Runtime
from wakeline.schema.reader import Caller
from wakeline.server.http.auth import Authenticator, Identity, Unauthenticated
from wakeline.server.http.sockets import close_reason

RECHECK_SECONDS = 30
"""How often the token of an open subscription is checked again, in case it was revoked."""
_SIGN_IN_BYTES = 64 * 2**10
"""The largest WebSocket message that is parsed before the caller has signed in."""
_REFUSALS = {Unauthenticated: (401, 4403), LimitExceeded: (413, 1009), Unavailable: (503, 1013)}
"""The HTTP status and the WebSocket close code for each error that refuses a connection."""


class ClientConnection(Caller):
    """The caller of one HTTP request or WebSocket. Once their token stops being valid, it fires the timeout `end`."""

    def __init__(self, runtime: Runtime, authenticator: Authenticator, headers: Headers, end: asyncio.Timeout) -> None:
        super().__init__(runtime)
        self.authorization = headers.get("authorization")
        self._authenticator = authenticator
        self._end = end
        self.watching: asyncio.Task[None] | None = None

    async def sign_in(self, token: object) -> None:
        """Set the principal from a token, and start watching the token. Raise `Unauthenticated` or `Unavailable`.

        On a server without authentication, every caller gets the local principal.
        """
        if self._authenticator.enabled:
            identity = await self._authenticator.identify(token)
            self.principal = identity.principal
            self.watching = asyncio.create_task(self._watch(token, identity))
        else:
            self.principal = self.runtime.local

    async def _watch(self, token: object, identity: Identity) -> None:
        """End the connection when the token expires, is revoked, or comes to stand for a different identity."""
        with suppress(Unauthenticated):
            while True:
                await asyncio.sleep(min(RECHECK_SECONDS, identity.expires_at - time.time()))
                if time.time() >= identity.expires_at:
                    break
                with suppress(Unavailable):
                    if await self._authenticator.identify(token) != identity:
                        break
        self._end.reschedule(0)


class Guard:
    """ASGI middleware around an endpoint, which sets up a `ClientConnection` for each request or WebSocket.

    It refuses or ends a connection whose message is too large, or whose token is not valid or cannot be checked.
    """

    def __init__(self, app: ASGIApp, runtime: Runtime, authenticator: Authenticator) -> None:
        self._app = app
        self._runtime = runtime
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        received = 0
        response_started = False
        length = headers.get("content-length", "")
        declared = int(length) if length.isdecimal() and len(length) < 20 else 0

        async def receive_within_limit() -> Message:
            nonlocal received
            _require_small(declared)
            message = await receive()
            if message["type"] == "http.request":
                received += len(message.get("body", b""))
                _require_small(received)
            elif message["type"] == "websocket.receive":
                size = len(message.get("bytes") or (message.get("text") or "").encode(errors="replace"))
                _require_small(size)
                if size > _SIGN_IN_BYTES and self._authenticator.enabled and not connection.watching:
                    raise Unauthenticated("Sign in first, with a connection_init message of up to 64 KiB")
            return message

        async def send_and_note_start(message: Message) -> None:
            nonlocal response_started
            response_started = True
            await send(message)

        end = asyncio.timeout(None)
        limits_token = LIMITS.set(self._runtime.limits)
        connection = ClientConnection(self._runtime, self._authenticator, headers, end)
        try:
            try:
                async with end:
                    await self._app({**scope, "wakeline": connection}, receive_within_limit, send_and_note_start)
            except TimeoutError:
                if not end.expired():
                    raise
            if end.expired():
                raise Unauthenticated("The token has expired or was revoked. Get a new one")
        except (Unauthenticated, LimitExceeded, Unavailable) as error:
            await _refuse(error, response_started, scope, receive, send)
        finally:
            LIMITS.reset(limits_token)
            if connection.watching:
                connection.watching.cancel()


def _require_small(size: int) -> None:
    require_within("max_request_bytes", size, "This request has {} bytes", "Send less at once")


async def _refuse(error: WakelineError, response_started: bool, scope: Scope, receive: Receive, send: Send) -> None:
    """Close the WebSocket, or end a response that has started, or else answer with the error and its HTTP status."""
    status, code = next(numbers for kind, numbers in _REFUSALS.items() if isinstance(error, kind))
    if scope["type"] == "websocket":
        with suppress(RuntimeError, OSError):  # The client may have closed it first.
            await send({"type": "websocket.close", "code": code, "reason": close_reason(str(error))})
    elif response_started:
        await send({"type": "http.response.body", "body": b""})
    else:
        body = {"errors": [{"message": str(error), "extensions": {"code": error.code}}]}
        response = JSONResponse(body, status, {"www-authenticate": "Bearer"} if status == 401 else None)
        await response(scope, receive, send)
