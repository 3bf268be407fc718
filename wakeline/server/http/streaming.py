"""Carries a subscription's results in a streamed HTTP response."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send
from strawberry.http.streaming import MultipartSubscriptionTransport

_UNBUFFERED = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}


class Multipart(MultipartSubscriptionTransport):
    """A transport that sends Apollo's multipart protocol as well-formed MIME, for clients that parse it strictly.

    Strawberry's transport omits the first boundary, adds an empty last part, and sends a list as its media type.
    """

    opening = "\r\n--graphql"

    @property
    def headers(self) -> Mapping[str, str]:
        return {"Content-Type": "multipart/mixed;boundary=graphql;subscriptionSpec=1.0"}

    def accepts(self, accept: str) -> bool:
        return any(map(super().accepts, map(str.strip, accept.split(","))))

    def encode_complete(self) -> str:
        return "--\r\n"  # Each part ends with a boundary, and these dashes mark that boundary as the last.


class Stream(StreamingResponse):
    """A streaming response that closes its generator as soon as the client leaves or the server stops.

    Starlette's own response leaves that to the garbage collector. When the server stops, the body ends without the
    protocol's last message, so that the client knows to resume.
    """

    def __init__(self, chunks: AsyncGenerator[str, None], headers: Mapping[str, str], stopped: asyncio.Event) -> None:
        super().__init__(chunks, headers={**_UNBUFFERED, **headers})
        self._chunks = chunks
        self._stopped = stopped

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_chunks() -> None:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await send({"type": "http.response.body", "body": chunk.encode(), "more_body": True})

        with suppress(OSError):  # Some ASGI servers raise this when the client has left.
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            tasks = [
                asyncio.create_task(send_chunks()),
                asyncio.create_task(self.listen_for_disconnect(receive)),
                asyncio.create_task(self._stopped.wait()),
            ]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
            for task in done:
                task.result()
            await send({"type": "http.response.body", "body": b""})
