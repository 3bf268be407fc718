"""Transactions: sharing them, trying them again, and ending those that a stopped server left open."""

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
    """Those of one process on one database."""

    def __init__(self, database: Database, app_name: str, timeout: float) -> None:
        self._database, self._app_name, self._timeout = database, app_name, timeout
        self._sessions: set[Any] = set()
        self._idle_since: dict[tuple[Any, Any], float] = {}
        self._warned = False

    async def run(self, operations: Operations) -> None:
        """Commit some operations, again while the fault is a passing one. Raises `Stale`, or the driver's errors."""
        try:
            await self._run(operations, patient=True)
        except errors.PyMongoError as error:
            if is_duplicate(error):
                await in_one_hop(self._database, operations.await_rivals)
            raise

    async def try_together(self, parts: Iterable[Operations]) -> bool:
        """Commit unrelated operations as one transaction. False if it is certain that none was written."""
        return await self._run(Operations.joined(parts), patient=False)

    async def _run(self, operations: Operations, *, patient: bool) -> bool:
        deadline, pause, committing = time.monotonic() + self._timeout, 0.002, False
        session: AsyncClientSession = native_database(self._database).client.start_session()
        self._sessions.add(own := session.session_id["id"])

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
                if not patient and (transient or not committing):
                    return False
                committing = committing and _has_label(error, "UnknownTransactionCommitResult")
                if not (committing or transient) or time.monotonic() > deadline:
                    raise error from None
                await asyncio.sleep(random.uniform(0, pause))
                pause = min(2 * pause, 0.25)
        finally:
            self._sessions.discard(own)
            if not session.in_transaction:  # Otherwise the loop is closing, and a thread still has the session.
                await awaited(session.end_session())

    async def end_stalled(self) -> None:
        """One that a dead or frozen server left open would block its thread and its heads for a minute.

        Ending one is always safe: if its server is alive after all, that starts it again.
        """
        admin = self._database.client.get_database("admin", read_concern=ReadConcern("local"))
        idle = {"active": False, "appName": self._app_name, "transaction": {"$exists": True}}
        pipeline: list[dict[str, Any]] = [{"$currentOp": {"idleSessions": True}}, {"$match": idle}]
        try:
            found = await (await awaited(admin.aggregate(pipeline))).to_list(None)
            found = [each for each in found if each["lsid"]["id"] not in self._sessions]
            # One that has done no work between two looks has been idle all that time.
            states = {(each["lsid"]["id"], each["transaction"].get("timeActiveMicros")) for each in found}
            self._idle_since = {state: self._idle_since.get(state, time.monotonic()) for state in states}
            if stalled := {id for (id, _), at in self._idle_since.items() if time.monotonic() - at > _STALLED_SECONDS}:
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
