"""Runs MongoDB transactions with retries."""

import asyncio
import random
import time
from collections.abc import Iterable

from pymongo import errors
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.read_concern import ReadConcern

from wakeline.storage.mongo_driver import Database, awaited, in_one_hop, native_database, renew_connections
from wakeline.storage.mongo_errors import is_duplicate, is_sessionless, unwrapped
from wakeline.storage.mongo_operations import Operations
from wakeline.storage.mongo_stalls import StalledTransactions, mark_session

_SNAPSHOT = ReadConcern("snapshot")


class Transactions:
    """A runner for the transactions that this process makes on one database."""

    def __init__(self, database: Database, timeout: float) -> None:
        self._database = database
        self._timeout = timeout
        self.stalled = StalledTransactions(database)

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
        session_id = mark_session(session, self._database.name)
        self.stalled.own_sessions.add(session_id)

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
            self.stalled.own_sessions.discard(session_id)
            if not session.in_transaction:  # Otherwise the loop is closing, and a thread still has the session.
                await awaited(session.end_session())


def _has_label(error: Exception, label: str) -> bool:
    return isinstance(error, errors.PyMongoError) and error.has_error_label(label)
