"""What holds for the whole of a request or a socket: its caller, its limits, and its end when its token's comes."""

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
_REFUSALS = {Unauthenticated: (401, 4403), LimitExceeded: (413, 1009), Unavailable: (503, 1013)}
"""The status of a response, and the close code of a WebSocket."""


class ClientConnection(Caller):
    """A caller on one connection."""

    def __init__(self, runtime: Runtime, authenticator: Authenticator, headers: Headers, end: asyncio.Timeout) -> None:
        super().__init__(runtime)
        self.authorization = headers.get("authorization")
        self._authenticator, self._end = authenticator, end
        self.watching: asyncio.Task[None] | None = None

    async def sign_in(self, token: object) -> None:
        """Become the caller whose token this is. Raises `Unauthenticated` or `Unavailable`."""
        if self._authenticator.enabled:
            identity = await self._authenticator.identify(token)
            self.principal, self.watching = identity.principal, asyncio.create_task(self._watch(token, identity))
        else:
            self.principal = self.runtime.local

    async def _watch(self, token: object, identity: Identity) -> None:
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
    """Stands before the GraphQL endpoint."""

    def __init__(self, app: ASGIApp, runtime: Runtime, authenticator: Authenticator) -> None:
        self._app, self._runtime, self._authenticator = app, runtime, authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, received, answering = Headers(scope=scope), 0, False
        length = headers.get("content-length", "")
        declared = int(length) if length.isdecimal() and len(length) < 20 else 0

        async def limited() -> Message:
            nonlocal received
            _require_small(declared)
            message = await receive()
            if message["type"] == "http.request":
                _require_small(received := received + len(message.get("body", b"")))
            elif message["type"] == "websocket.receive":
                _require_small(len(message.get("bytes") or (message.get("text") or "").encode(errors="replace")))
            return message

        async def noting(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        end, token = asyncio.timeout(None), LIMITS.set(self._runtime.limits)
        connection = ClientConnection(self._runtime, self._authenticator, headers, end)
        try:
            try:
                async with end:
                    await self._app({**scope, "wakeline": connection}, limited, noting)
            except TimeoutError:
                if not end.expired():
                    raise
            if end.expired():
                raise Unauthenticated("The token has expired or was revoked. Get a new one")
        except (Unauthenticated, LimitExceeded, Unavailable) as error:
            await _refuse(error, answering, scope, receive, send)
        finally:
            LIMITS.reset(token)
            if connection.watching:
                connection.watching.cancel()


def _require_small(size: int) -> None:
    require_within("max_request_bytes", size, "This request has {} bytes", "Send less at once")


async def _refuse(error: WakelineError, answering: bool, scope: Scope, receive: Receive, send: Send) -> None:
    status, code = next(numbers for kind, numbers in _REFUSALS.items() if isinstance(error, kind))
    if scope["type"] == "websocket":
        with suppress(RuntimeError, OSError):  # The client may have closed it first.
            await send({"type": "websocket.close", "code": code, "reason": close_reason(str(error))})
    elif answering:
        await send({"type": "http.response.body", "body": b""})
    else:
        body = {"errors": [{"message": str(error), "extensions": {"code": error.code}}]}
        await JSONResponse(body, status, {"www-authenticate": "Bearer"} if status == 401 else None)(
            scope, receive, send
        )
