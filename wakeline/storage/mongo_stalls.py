"""Ends the transactions that a dead or frozen Wakeline server has left open on this database.

Such a transaction blocks writes to its thread and its heads until MongoDB ends it, after a minute. MongoDB's list of
idle transactions does not say which database each one is on, and any program may share our user and `appName`. So a
client, which chooses its session ids, starts the id of each transaction's session with a digest of the database's name.
"""

import hashlib
import logging
import time
import uuid
from typing import Any

from bson import UUID_SUBTYPE, Binary, CodecOptions, Int64
from pymongo import errors
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.read_concern import ReadConcern

from wakeline.storage.documents import Document
from wakeline.storage.mongo_driver import Database, awaited, in_one_hop
from wakeline.storage.mongo_errors import is_outage, refusal_of

logger = logging.getLogger("wakeline")
STALLED_SECONDS = 0.7
_REFUSED_PAUSE_SECONDS = 60
_MARK_BYTES = 8
_OVER_ALREADY = (225, 251, 256)  # TransactionTooOld, NoSuchTransaction, TransactionCommitted


def mark_session(session: AsyncClientSession, database_name: str) -> Binary:
    """Give a new session an id that marks it as Wakeline's on this database, and return the id.

    The driver has no option for a session's id, so this edits the document that it sends. A test holds that in place.
    The id returns to the driver's pool with the session, so each pooled session is renamed only once.
    """
    document: Any = session.session_id
    mark = _mark_of(database_name)
    if not document["id"].startswith(mark):
        document["id"] = Binary(mark + document["id"][_MARK_BYTES:], UUID_SUBTYPE)
    id: Binary = document["id"]
    return id


def _mark_of(database_name: str) -> bytes:
    """Return the first half of a version 4 UUID, of which a random id matches one in 2**60."""
    digest = hashlib.sha256(f"wakeline/{database_name}".encode()).digest()
    return uuid.UUID(bytes=digest[:16], version=4).bytes[:_MARK_BYTES]


class StalledTransactions:
    """A watch on the idle transactions that other Wakeline servers have on one database."""

    def __init__(self, database: Database) -> None:
        self.own_sessions: set[Binary] = set()
        """The ids of this process's open sessions, which are left alone."""
        # The plain codec keeps ids as bytes, whatever uuidRepresentation the URL has.
        self._admin = database.client.get_database("admin", CodecOptions(), read_concern=ReadConcern("local"))
        self._mark = _mark_of(database.name)
        self._idle_since: dict[tuple[Any, ...], float] = {}
        """When each idle transaction was first seen, by its session's id, its number and its active time."""
        self._paused_until = 0.0
        self._warned = False

    async def end(self) -> None:
        """Abort the transactions that have stayed idle. If a server is alive after all, it runs its own again."""
        if time.monotonic() < self._paused_until:
            return
        try:
            if stalled := await self._find():
                await self._abort(stalled)
                logger.warning("Ended %d transactions that a stopped server had left open", len(stalled))
        except errors.PyMongoError as error:
            if _is_refusal(error):
                self._note_refusal(error)

    async def _find(self) -> set[tuple[Binary, int]]:
        """Return the session id and the number of each marked transaction that has been idle for too long."""
        idle = {"active": False, "transaction": {"$exists": True}}
        pipeline: list[Document] = [{"$currentOp": {"idleSessions": True}}, {"$match": idle}]
        cursor = await awaited(self._admin.aggregate(pipeline))
        now = time.monotonic()
        idle_since = {}
        for session in await cursor.to_list(None):
            id, transaction = session["lsid"]["id"], session["transaction"]
            if id.startswith(self._mark) and id not in self.own_sessions:
                # A transaction whose active time is the same at two checks has been idle between them.
                state = id, transaction["parameters"]["txnNumber"], transaction.get("timeActiveMicros")
                idle_since[state] = self._idle_since.get(state, now)
        self._idle_since = idle_since
        return {(id, number) for (id, number, _), since in idle_since.items() if now - since > STALLED_SECONDS}

    async def _abort(self, stalled: set[tuple[Binary, int]]) -> None:
        """End transactions with `killSessions`, or else as their own client would. Only the first works by `mongos`."""
        try:
            await self._admin.command("killSessions", [{"id": id} for id, _ in stalled])
        except errors.OperationFailure as refusal:
            if not _is_refusal(refusal):
                raise
            if not await in_one_hop(self._admin, lambda admin: _abort_in_their_sessions(admin, stalled)):
                raise

    def _note_refusal(self, error: Any) -> None:
        self._paused_until = time.monotonic() + _REFUSED_PAUSE_SECONDS
        if not self._warned:
            self._warned = True
            logger.warning(
                "If a server dies in a transaction, writes to the same thread and roots will wait for about a minute, "
                "since MongoDB does not let this user find or end that transaction (%s). To avoid the wait, allow "
                "$currentOp and killSessions. Through mongos, grant the user inprog on the cluster",
                refusal_of(error),
            )


async def _abort_in_their_sessions(admin: Database, stalled: set[tuple[Binary, int]]) -> bool:
    """Send `abortTransaction` in each transaction's own session. Return whether MongoDB ended any of them."""
    ended = False
    session = admin.client.start_session(causal_consistency=False)
    document: Any = session.session_id
    own_id = document["id"]
    try:
        for id, number in stalled:
            document["id"] = id
            command = {"abortTransaction": 1, "txnNumber": Int64(number), "autocommit": False}
            answer = await awaited(admin.command(command, allowable_errors=_OVER_ALREADY, session=session))
            ended = ended or bool(answer["ok"])
    finally:
        document["id"] = own_id
        await awaited(session.end_session())
    return ended


def _is_refusal(error: Exception) -> bool:
    """Return whether MongoDB will not run a command. Hosted services say so with error codes of their own."""
    return isinstance(error, errors.OperationFailure) and not is_outage(error)
