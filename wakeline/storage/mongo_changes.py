"""Follows MongoDB's change stream, and reports the address of each watched record that is inserted or deleted."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, Callable

from pymongo import errors

from wakeline.storage.documents import COLLECTIONS, Document, split_document_id
from wakeline.storage.mongo_driver import Database, awaited
from wakeline.storage.mongo_errors import cause_of, is_outage
from wakeline.storage.store import WATCHED, Address

logger = logging.getLogger("wakeline")
_KINDS = {COLLECTIONS[kind]: kind for kind in WATCHED}
_NO_RESUME = (280, 286)  # ChangeStreamFatalError, ChangeStreamHistoryLost
_WAIT_SECONDS = 0.2
_PAUSE_SECONDS = 0.05
_BUSY_WRITES_A_SECOND = 50


class Pace:
    """A rule that decides whether to poll the change stream now and then, or to keep a request waiting on it.

    A waiting request is woken by every write, which makes each write a third more costly. Polling avoids that cost
    while this process writes often and no change is urgent. `writes` returns the number of writes made so far.
    """

    def __init__(self, writes: Callable[[], int], urgent: Callable[[], bool]) -> None:
        self._writes = writes
        self._urgent = urgent
        self._measured_at = time.monotonic()
        self._writes_then = writes()
        self._busy = False

    @property
    def should_poll(self) -> bool:
        """Return whether to poll, judging by the rate of writes since the previous measurement."""
        seconds = time.monotonic() - self._measured_at
        if seconds >= _WAIT_SECONDS:
            self._busy = self._writes() - self._writes_then >= _BUSY_WRITES_A_SECOND * seconds
            self._measured_at = time.monotonic()
            self._writes_then = self._writes()
        return self._busy and not self._urgent()


async def changes(
    database: Database, writer: str, pace: Pace, is_open: Callable[[], bool]
) -> AsyncGenerator[Address | None, None]:
    """Yield the address of each change, resuming the stream after errors, until the store is closed.

    None is yielded at the start, and whenever the stream had to start afresh and may have missed changes.
    """
    by_other_writers: Document = {}
    if writer:
        by_other_writers = {"fullDocument.nonce": {"$not": re.compile(f"^{re.escape(writer)}")}}
    # The stream carries only ids, since a large document would break it.
    pipeline: list[Document] = [
        {"$match": {"operationType": {"$in": ["insert", "delete"]}, "ns.coll": {"$in": list(_KINDS)}}},
        {"$match": by_other_writers},
        {"$project": {"ns.coll": 1, "documentKey._id": 1}},
    ]
    token = None
    while True:
        polling = pace.should_poll
        wait_ms = 1 if polling else int(1000 * _WAIT_SECONDS)
        try:
            async with await awaited(database.watch(pipeline, resume_after=token, max_await_time_ms=wait_ms)) as stream:
                if token is None:
                    yield None
                token = stream.resume_token
                while stream.alive and pace.should_poll == polling:
                    if change := await stream.try_next():
                        yield Address(_KINDS[change["ns"]["coll"]], *split_document_id(change["documentKey"]["_id"]))
                    elif polling:
                        await asyncio.sleep(_PAUSE_SECONDS)
                    token = stream.resume_token
                if not stream.alive:
                    token = None
        except errors.PyMongoError as error:
            if not is_open():
                return
            level = logging.INFO if is_outage(error) else logging.WARNING
            logger.log(level, "The change stream broke, and is being resumed: %s", cause_of(error))
            if getattr(error, "code", None) in _NO_RESUME:
                token = None
            await asyncio.sleep(0.5)
