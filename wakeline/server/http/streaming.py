"""How a subscription is carried over HTTP."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send
from strawberry.http.streaming import MultipartSubscriptionTransport

_UNBUFFERED = {"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}


class Multipart(MultipartSubscriptionTransport):
    """Apollo's protocol as well-formed MIME, for the clients that parse it strictly.

    Strawberry's has no first boundary, an empty last part, and a list in place of its media type.
    """

    opening = "\r\n--graphql"

    @property
    def headers(self) -> Mapping[str, str]:
        return {"Content-Type": "multipart/mixed;boundary=graphql;subscriptionSpec=1.0"}

    def accepts(self, accept: str) -> bool:
        return any(map(super().accepts, map(str.strip, accept.split(","))))

    def encode_complete(self) -> str:
        return "--\r\n"  # Each part ends with a boundary, which this makes the last.


class Stream(StreamingResponse):
    """Closes its source as soon as the client leaves or the server stops, which Starlette's leaves to the collector.

    A stop ends the body without the protocol's last message, so that the client knows to resume.
    """

    def __init__(self, chunks: AsyncGenerator[str, None], headers: Mapping[str, str], stopped: asyncio.Event) -> None:
        super().__init__(chunks, headers={**_UNBUFFERED, **headers})
        self._chunks, self._stopped = chunks, stopped

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pour() -> None:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await send({"type": "http.response.body", "body": chunk.encode(), "more_body": True})

        with suppress(OSError):  # How some servers say that the client has left.
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            tasks = [
                asyncio.create_task(each)
                for each in (pour(), self.listen_for_disconnect(receive), self._stopped.wait())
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
