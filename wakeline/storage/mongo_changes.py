"""MongoDB's change stream, as the addresses of what was written."""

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
    """Whether to ask for changes now and then, in place of waiting for them.

    A request that waits is woken by every write, which makes each a third dearer. That is wasted while this process
    writes often and nothing in the stream is urgent.
    """

    def __init__(self, writes: Callable[[], int], urgent: Callable[[], bool]) -> None:
        self._writes, self._urgent = writes, urgent
        self._at, self._count, self._busy = time.monotonic(), writes(), False

    @property
    def at_leisure(self) -> bool:
        """As it is now, by the rate of writes since the look before."""
        if (seconds := time.monotonic() - self._at) >= _WAIT_SECONDS:
            self._busy = self._writes() - self._count >= _BUSY_WRITES_A_SECOND * seconds
            self._at, self._count = time.monotonic(), self._writes()
        return self._busy and not self._urgent()


async def changes(
    database: Database, writer: str, pace: Pace, is_open: Callable[[], bool]
) -> AsyncGenerator[Address | None, None]:
    """None after each gap, the first included, and each address. It ends when the store is closed."""
    # Ids only: a stream that carried documents would break on the first large one.
    pipeline: list[Document] = [
        {"$match": {"operationType": {"$in": ["insert", "delete"]}, "ns.coll": {"$in": list(_KINDS)}}},
        {"$match": {"fullDocument.nonce": {"$not": re.compile(f"^{re.escape(writer)}")}} if writer else {}},
        {"$project": {"ns.coll": 1, "documentKey._id": 1}},
    ]
    token = None
    while True:
        at_leisure = pace.at_leisure
        wait_ms = 1 if at_leisure else int(1000 * _WAIT_SECONDS)
        try:
            async with await awaited(database.watch(pipeline, resume_after=token, max_await_time_ms=wait_ms)) as stream:
                if token is None:
                    yield None
                token = stream.resume_token
                while stream.alive and pace.at_leisure == at_leisure:
                    if change := await stream.try_next():
                        yield Address(_KINDS[change["ns"]["coll"]], *split_document_id(change["documentKey"]["_id"]))
                    elif at_leisure:
                        await asyncio.sleep(_PAUSE_SECONDS)
                    token = stream.resume_token
                token = token if stream.alive else None
        except errors.PyMongoError as error:
            if not is_open():
                return
            level = logging.INFO if is_outage(error) else logging.WARNING
            logger.log(level, "The change stream broke, and is being resumed: %s", cause_of(error))
            token = None if getattr(error, "code", None) in _NO_RESUME else token
            await asyncio.sleep(0.5)
