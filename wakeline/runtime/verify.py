"""Checking that the stored data is consistent. Records are read in an order that lets servers write meanwhile."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Sequence

from pydantic import ValidationError

from wakeline.errors import NotFound, Unavailable
from wakeline.ledger.verify import ledger_problems
from wakeline.records import log
from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Append, Lease, Thread, append_id
from wakeline.records.versions import MAIN, Bundle, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.format.bundles import is_copy, rows_of
from wakeline.registry.read.view import View
from wakeline.storage.cipher import Undecryptable
from wakeline.storage.store import Query, R, Where
from wakeline.threads.fold.entries import thread_id_of
from wakeline.threads.log.thread_log import ThreadLog, catch_up, log_range, read_thread_log
from wakeline.threads.request_texts import read_request

_PAGE = 200


class Verifier:
    """A checker of one tenant's records.

    `agents` names the agents whose turns a server is meant to run. `counts` receives the number of records read, by
    kind.
    """

    def __init__(self, view: View, agents: Collection[str], counts: Counter[str]) -> None:
        self._view = view
        self._store = view.store
        self._tenant = view.tenant
        self._agents = agents
        self._counts = counts
        self._commits_by_thread: dict[str, set[str]] = {}
        """For each thread, the ids of the commits that name the thread as their origin."""

    async def problems(self) -> AsyncIterator[str]:
        """Run every check, and yield one line of text for each problem found."""
        of_entities = [self._heads(), self._keys(), self._versions(), self._bundles(), self._commits()]
        for check in (*of_entities, self._threads(), self._approvals(), ledger_problems(self._store, self._tenant)):
            try:
                async for problem in check:
                    yield problem
            except ValidationError as error:
                first = error.errors()[0]
                why = f"{error.title}.{'.'.join(map(str, first['loc']))}: {first['msg']}"
                yield f"A record is malformed, and cut a check short: {why}"
            except Undecryptable as error:
                yield f"A record cut a check short: {error}"

    async def _pages(self, kind: type[R], size: int = _PAGE) -> AsyncIterator[list[R]]:
        after: list[Where] = []
        while page := await self._store.find(kind, Query(self._tenant, after, limit=size)):
            self._counts[kind.__name__] += len(page)
            yield page
            after = [Where("id", "gt", page[-1].id)]

    async def _absent(self, kind: type[Record], ids: Iterable[str | None]) -> set[str]:
        """Return the ids for which the store has no record of this kind."""
        wanted = set(filter(None, ids))
        return wanted - (await self._store.get(kind, self._tenant, wanted)).keys()

    async def _purged(self, root_id: str) -> bool:
        heads = await self._store.get(Head, self._tenant, [head_id(MAIN, root_id)])
        return any(head.purged for head in heads.values())

    async def _unchanged(self, *records: Record) -> bool:
        """Return whether the store still holds these records as they were read.

        A problem is real only then. Otherwise a server wrote between two of the verifier's reads.
        """
        return all([(await self._store.get(type(r), self._tenant, [r.id])).get(r.id) == r for r in records])

    async def _broken(self, ecs_ids: Sequence[str]) -> dict[str, str]:
        """Return the reason for each of these versions that cannot be loaded with all its children."""
        try:
            loaded = await self._view.loader.load(self._tenant, ecs_ids)
        except (NotFound, ValueError, LookupError, TypeError) as error:
            if len(ecs_ids) == 1:
                return {ecs_ids[0]: str(error)}
            return {id: why for each in ecs_ids for id, why in (await self._broken([each])).items()}
        return {id: f"Version {id} is missing" for id in ecs_ids if id not in loaded}

    async def _heads(self) -> AsyncIterator[str]:
        """Check that each head loads, fits its class and has claimed its key, and that no entity is in two roots."""
        root_heads: dict[str, Head] = {}
        async for page in self._pages(Head):
            live = {head.id: head for head in page if head.ecs_id}
            broken = await self._broken([head.ecs_id or "" for head in live.values()])
            on_main = [head for head in live.values() if not head.branch_id]
            keyed = {key_id(MAIN, head.type, head.key): head for head in on_main if head.key is not None}
            claims = await self._store.get(KeyClaim, self._tenant, keyed)
            for id, head in keyed.items():
                if (id not in claims or claims[id].lineage_id != head.lineage_id) and await self._unchanged(head):
                    yield f"{head.type} {head.lineage_id} has the key {head.key!r}, and no claim on it"
            for head in live.values():
                if head.ecs_id in broken and not await self._purged(head.lineage_id):
                    yield f"The head of {head.type} {head.lineage_id} cannot be read: {broken[head.ecs_id]}"
            whole = {head.lineage_id: head for head in on_main if head.ecs_id not in broken}
            for id, root in (await self._view.trees(whole.values())).items():
                if root.problem:
                    yield f"{root.type} {id} does not fit the app's classes: {root.problem}"
                for node in root.walk():
                    other = root_heads.setdefault(node.lineage_id, whole[id])
                    if other is not whole[id] and await self._unchanged(other, whole[id]):
                        yield f"{node.type} {node.lineage_id} is in two roots, {other.lineage_id} and {id}"

    async def _keys(self) -> AsyncIterator[str]:
        """Check that each claimed key belongs to a live root that has that key."""
        async for page in self._pages(KeyClaim):
            heads = await self._view.heads(claim.lineage_id for claim in page)
            for claim in page:
                head = heads.get(claim.lineage_id)
                held = head and head.ecs_id and key_id(MAIN, head.type, head.key or "") == claim.id
                if not held and await self._unchanged(claim, *filter(None, [head])):
                    yield f"The key {claim.id!r} is claimed for {claim.lineage_id}, which does not have it"

    async def _versions(self) -> AsyncIterator[str]:
        """Check that each version loads and that its commit exists."""
        async for page in self._pages(Version):
            lost = await self._absent(Commit, (version.commit_id for version in page))
            # A version that was written ahead of a commit that never happened is harmless.
            real = [version for version in page if not (version.early and version.commit_id in lost)]
            broken = await self._broken([version.id for version in real])
            for version in real:
                if version.commit_id in lost:
                    yield f"Version {version.id} names the commit {version.commit_id}, which is missing"
                # A failed commit attempt deletes the versions that it wrote ahead, and a retry reuses their ids.
                if version.id in broken and not await self._purged(version.root_id) and await self._unchanged(version):
                    yield f"Version {version.id} cannot be read: {broken[version.id]}"

    async def _bundles(self) -> AsyncIterator[str]:
        """Check that each committed bundle agrees with the versions that it copies."""
        async for page in self._pages(Bundle, 4):
            lost = await self._absent(Commit, (bundle.commit_id for bundle in page))
            for bundle in page:
                if bundle.commit_id in lost:
                    continue
                problems = await self._bundle_problems(bundle)
                if problems and await self._unchanged(bundle) and not await self._purged(bundle.root_id):
                    for problem in problems:
                        yield problem

    async def _bundle_problems(self, bundle: Bundle) -> list[str]:
        problems = []
        try:
            rows = {row[0]: row for row in rows_of(bundle)}
            versions = await self._store.get(Version, self._tenant, rows)
            for id, row in rows.items():
                if id not in versions:
                    problems.append(f"Version {id} is missing, though bundle {bundle.id} has a copy")
                elif not is_copy(row, bundle, versions[id]):
                    problems.append(f"Version {id} differs from its copy in bundle {bundle.id}")
        except (ValueError, LookupError, TypeError) as error:
            return [f"Bundle {bundle.id} cannot be read: {error}"]
        return problems

    async def _commits(self) -> AsyncIterator[str]:
        """Check that the versions, heads and reverts that each commit names exist. Note each commit's thread."""
        async for page in self._pages(Commit):
            changed = [(commit, root) for commit in page for root in commit.roots]
            missing = await self._absent(Version, (id for _, root in changed for id in (root.before, root.after)))
            for commit, root in changed:
                for id in (root.before, root.after):
                    if id in missing and not await self._purged(root.lineage_id):
                        yield f"Commit {commit.id} names the version {id}, which is missing"
            on_main = {
                head_id(MAIN, root.lineage_id): (commit, root) for commit, root in changed if not commit.branch_id
            }
            for id in await self._absent(Head, on_main):
                commit, root = on_main[id]
                yield f"Commit {commit.id} changed {root.type} {root.lineage_id}, which has no head"
            reverts = [id for commit in page for id in (commit.reverted_by, *commit.reverts)]
            for id in await self._absent(Commit, reverts):
                yield f"Commit {id} is missing, and a revert names it"
            for commit in page:
                if commit.turn_id:
                    # A sub-agent's commit is logged in the sub-agent's thread before it is logged in the caller's.
                    thread_id = thread_id_of(commit.tool_execution_id or commit.turn_id)
                    self._commits_by_thread.setdefault(thread_id, set()).add(commit.id)

    async def _threads(self) -> AsyncIterator[str]:
        """Check each thread that is not deleted, and that every thread which a commit names exists."""
        async for page in self._pages(Thread):
            for thread in page:
                if thread.deleted:
                    continue
                found = [problem async for problem in self._thread(thread)]
                # A log that is being erased looks broken.
                if found and not (await self._store.get(Thread, self._tenant, [thread.id]))[thread.id].deleted:
                    for problem in found:
                        yield problem
        for id in await self._absent(Thread, self._commits_by_thread):
            yield f"Thread {id} is missing, and commits were made in it"

    async def _thread(self, thread: Thread) -> AsyncIterator[str]:
        """Check that one thread's log can be read and has no gap, then check its contents."""
        thread_log = ThreadLog(self._store, thread)
        last = await self._store.find(Append, Query(self._tenant, log_range(thread.id), descending=True, limit=1))
        try:
            await catch_up([thread_log])
        except Unavailable:
            raise
        except Exception as error:
            yield f"The log of thread {thread.id} cannot be read: {error!r}"
            return
        if last and last[0].id > append_id(thread.id, thread_log.projection.last_seq):
            yield f"The log of thread {thread.id} has a gap after seq {thread_log.projection.last_seq}"
        else:
            async for problem in self._log(thread_log):
                yield f"Thread {thread.id}: {problem}"

    async def _log(self, thread_log: ThreadLog) -> AsyncIterator[str]:
        """Check a thread log against the stored commits, approvals and lease, and that each call has one result."""
        thread, projection = thread_log.thread, thread_log.projection
        for id in self._commits_by_thread.pop(thread.id, set()).difference(projection.commit_ids):
            yield f"the commit {id} was made in it, and its log does not say so"
        for id in await self._absent(Commit, projection.commit_ids):
            yield f"its log names the commit {id}, which is missing"
        for digest in list(projection.requests.stored):
            try:
                await read_request(thread_log, digest)
            except NotFound:
                yield f"a text of its request {digest} is missing"
        results = Counter(event.call_id for _, event in projection.events if isinstance(event, log.ToolCallCompleted))
        for id, call in projection.calls.items():
            if results[id] > 1 or (call.step.turn.end and not results[id]):
                yield f"the call {id} has {results[id]} results"
        if thread.agent in self._agents and not thread.parent_call_id and projection.open_turns:
            seq = projection.last_seq
            pending = [each.approval.id for each in projection.open_turns[0].pending_approvals]
            unlisted = await self._absent(PendingApproval, pending)
            unleased = not projection.waiting and await self._absent(Lease, [thread.id])
            await catch_up([thread_log])
            if projection.last_seq != seq:  # A server appended meanwhile, so the reads need not agree.
                return
            if unlisted:
                yield "an approval that it waits for is not listed"
            elif unleased:
                yield "it has a turn to run, and no lease"

    async def _approvals(self) -> AsyncIterator[str]:
        """Check that each approval that is listed as pending is also pending in its thread log."""
        async for page in self._pages(PendingApproval):
            for listed in page:
                try:
                    thread_log = await read_thread_log(self._store, self._tenant, thread_id_of(listed.id))
                except Unavailable:
                    raise
                except Exception:  # The check of threads has already reported the unreadable log.
                    continue
                entry = thread_log.projection.approvals.get(listed.id) if thread_log else None
                if not (entry and entry.pending) and await self._unchanged(listed):
                    yield f"The approval {listed.id} is listed as pending, and its thread says otherwise"
