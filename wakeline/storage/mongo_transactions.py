"""Runs MongoDB transactions with retries, and ends the transactions that a stopped server left open."""

import asyncio
import logging
import random
import time
from collections.abc import Iterable
from typing import Any

from pymongo import errors
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.read_concern import ReadConcern

from wakeline.storage.mongo_driver import Database, awaited, in_one_hop, native_database, renew_connections
from wakeline.storage.mongo_errors import is_duplicate, is_sessionless, unwrapped
from wakeline.storage.mongo_operations import Operations

logger = logging.getLogger("wakeline")
_STALLED_SECONDS = 0.7
_UNAUTHORIZED = 13
_SNAPSHOT = ReadConcern("snapshot")


class Transactions:
    """A runner for the transactions that this process makes on one database."""

    def __init__(self, database: Database, app_name: str, timeout: float) -> None:
        self._database = database
        self._app_name = app_name
        self._timeout = timeout
        self._sessions: set[Any] = set()
        """The ids of this process's open sessions, which `end_stalled` must leave alone."""
        self._idle_since: dict[tuple[Any, Any], float] = {}
        """When each idle transaction of another process was first seen, by its session id and its active time."""
        self._warned = False

    async def run(self, operations: Operations) -> None:
        """Commit operations as one transaction, retrying transient errors. Raise `Stale` or the driver's errors."""
        try:
            await self._run(operations, retry=True)
        except errors.PyMongoError as error:
            if is_duplicate(error):
                await in_one_hop(self._database, operations.await_duplicates)
            raise

    async def try_together(self, parts: Iterable[Operations]) -> bool:
        """Try once to commit several batches as one transaction. Return False if certainly none was written."""
        return await self._run(Operations.joined(parts), retry=False)

    async def _run(self, operations: Operations, *, retry: bool) -> bool:
        """Run a transaction, and return True once it has committed.

        Without `retry`, return False as soon as it has certainly failed. A commit whose outcome is unknown is sent
        again either way, until the timeout.
        """
        deadline = time.monotonic() + self._timeout
        pause = 0.002
        committing = False  # While this is true, an attempt repeats only the commit.
        session: AsyncClientSession = native_database(self._database).client.start_session()
        session_id = session.session_id["id"]
        self._sessions.add(session_id)

        async def attempt(database: Database) -> None:
            nonlocal committing
            try:
                if not committing:
                    await awaited(session.start_transaction(_SNAPSHOT))
                    await operations.apply(database, session)
                committing = True
                await awaited(session.commit_transaction())
            finally:
                if session.in_transaction:
                    await awaited(session.abort_transaction())

        try:
            while True:
                try:
                    await in_one_hop(self._database, attempt)
                    return True
                except Exception as caught:
                    error = unwrapped(caught)
                if is_sessionless(error):  # Otherwise the next attempt gets the same connection.
                    await renew_connections(self._database.client)
                transient = _has_label(error, "TransientTransactionError")
                if not retry and (transient or not committing):
                    return False
                committing = committing and _has_label(error, "UnknownTransactionCommitResult")
                if not (committing or transient) or time.monotonic() > deadline:
                    raise error from None
                await asyncio.sleep(random.uniform(0, pause))
                pause = min(2 * pause, 0.25)
        finally:
            self._sessions.discard(session_id)
            if not session.in_transaction:  # Otherwise the loop is closing, and a thread still has the session.
                await awaited(session.end_session())

    async def end_stalled(self) -> None:
        """Abort the transactions that a dead or frozen Wakeline server has left open.

        Such a transaction would block writes to its thread and its heads for a minute. Aborting is always safe: if the
        server is alive after all, it runs the transaction again.
        """
        admin = self._database.client.get_database("admin", read_concern=ReadConcern("local"))
        idle = {"active": False, "appName": self._app_name, "transaction": {"$exists": True}}
        pipeline: list[dict[str, Any]] = [{"$currentOp": {"idleSessions": True}}, {"$match": idle}]
        try:
            cursor = await awaited(admin.aggregate(pipeline))
            sessions = await cursor.to_list(None)
            others = [session for session in sessions if session["lsid"]["id"] not in self._sessions]
            # A transaction whose active time is the same at two checks has been idle between them.
            states = {(session["lsid"]["id"], session["transaction"].get("timeActiveMicros")) for session in others}
            now = time.monotonic()
            self._idle_since = {state: self._idle_since.get(state, now) for state in states}
            stalled = {id for (id, _), since in self._idle_since.items() if now - since > _STALLED_SECONDS}
            if stalled:
                await admin.command("killSessions", [{"id": id} for id in stalled])
                logger.warning("Ended %d transactions that a stopped server had left open", len(stalled))
        except errors.PyMongoError as error:
            if getattr(error, "code", None) == _UNAUTHORIZED and not self._warned:
                self._warned = True
                logger.warning(
                    "A transaction that a stopped server leaves open will block its thread for a minute, since MongoDB "
                    "does not let this user end it. Grant it inprog on the cluster"
                )


def _has_label(error: Exception, label: str) -> bool:
    return isinstance(error, errors.PyMongoError) and error.has_error_label(label)
