"""Checking that what is stored is whole. Records are read in an order that lets servers go on writing meanwhile."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Sequence

from pydantic import ValidationError

from wakeline.errors import NotFound, Unavailable
from wakeline.records import log
from wakeline.records.approvals import PendingApproval
from wakeline.records.commits import Commit
from wakeline.records.record import Record
from wakeline.records.threads import Append, Lease, Thread, append_id
from wakeline.records.versions import MAIN, Bundle, Head, KeyClaim, Version, head_id, key_id
from wakeline.registry.format.bundles import is_copy, rows_of
from wakeline.registry.read.view import View
from wakeline.storage.store import Query, R, Where
from wakeline.threads.fold.entries import thread_id_of
from wakeline.threads.log.thread_log import ThreadLog, catch_up, log_range, read_thread_log

_PAGE = 200


class Verifier:
    """Goes through one tenant's records. `agents` are those whose turns a server is meant to run."""

    def __init__(self, view: View, agents: Collection[str], counts: Counter[str]) -> None:
        self._view, self._store, self._tenant, self._agents = view, view.store, view.tenant, agents
        self._counts = counts
        self._in_turns: dict[str, set[str]] = {}
        """By thread, the commits that say they were made in it."""

    async def problems(self) -> AsyncIterator[str]:
        """What is wrong, each thing in a line."""
        of_entities = [self._heads(), self._keys(), self._versions(), self._bundles(), self._commits()]
        for check in (*of_entities, self._threads(), self._approvals()):
            try:
                async for problem in check:
                    yield problem
            except ValidationError as error:
                why = f"{error.title}.{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
                yield f"A record is malformed, and cut a check short: {why}"

    async def _pages(self, kind: type[R], size: int = _PAGE) -> AsyncIterator[list[R]]:
        after: list[Where] = []
        while page := await self._store.find(kind, Query(self._tenant, after, limit=size)):
            self._counts[kind.__name__] += len(page)
            yield page
            after = [Where("id", "gt", page[-1].id)]

    async def _absent(self, kind: type[Record], ids: Iterable[str | None]) -> set[str]:
        wanted = set(filter(None, ids))
        return wanted - (await self._store.get(kind, self._tenant, wanted)).keys()

    async def _purged(self, root_id: str) -> bool:
        heads = await self._store.get(Head, self._tenant, [head_id(MAIN, root_id)])
        return any(head.purged for head in heads.values())

    async def _unchanged(self, *records: Record) -> bool:
        return all([(await self._store.get(type(r), self._tenant, [r.id])).get(r.id) == r for r in records])

    async def _broken(self, ecs_ids: Sequence[str]) -> dict[str, str]:
        """Why each of these versions cannot be loaded with all that it holds."""
        try:
            loaded = await self._view.loader.load(self._tenant, ecs_ids)
        except (NotFound, ValueError, LookupError, TypeError) as error:
            if len(ecs_ids) == 1:
                return {ecs_ids[0]: str(error)}
            return {id: why for each in ecs_ids for id, why in (await self._broken([each])).items()}
        return {id: f"Version {id} is missing" for id in ecs_ids if id not in loaded}

    async def _heads(self) -> AsyncIterator[str]:
        holders: dict[str, Head] = {}
        async for page in self._pages(Head):
            live = {head.id: head for head in page if head.ecs_id}
            broken = await self._broken([head.ecs_id or "" for head in live.values()])
            keyed = {key_id(MAIN, h.type, h.key): h for h in live.values() if h.key is not None and not h.branch_id}
            claims = await self._store.get(KeyClaim, self._tenant, keyed)
            for id, head in keyed.items():
                if (id not in claims or claims[id].lineage_id != head.lineage_id) and await self._unchanged(head):
                    yield f"{head.type} {head.lineage_id} has the key {head.key!r}, and no claim on it"
            for head in live.values():
                if head.ecs_id in broken and not await self._purged(head.lineage_id):
                    yield f"The head of {head.type} {head.lineage_id} cannot be read: {broken[head.ecs_id]}"
            whole = {h.lineage_id: h for h in live.values() if h.ecs_id not in broken and not h.branch_id}
            for id, root in (await self._view.trees(whole.values())).items():
                if root.problem:
                    yield f"{root.type} {id} does not fit the app's classes: {root.problem}"
                for node in root.walk():
                    other = holders.setdefault(node.lineage_id, whole[id])
                    if other is not whole[id] and await self._unchanged(other, whole[id]):
                        yield f"{node.type} {node.lineage_id} is in two roots, {other.lineage_id} and {id}"

    async def _keys(self) -> AsyncIterator[str]:
        async for page in self._pages(KeyClaim):
            heads = await self._view.heads(claim.lineage_id for claim in page)
            for claim in page:
                head = heads.get(claim.lineage_id)
                held = head and head.ecs_id and key_id(MAIN, head.type, head.key or "") == claim.id
                if not held and await self._unchanged(claim, *filter(None, [head])):
                    yield f"The key {claim.id!r} is claimed for {claim.lineage_id}, which does not have it"

    async def _versions(self) -> AsyncIterator[str]:
        async for page in self._pages(Version):
            lost = await self._absent(Commit, (version.commit_id for version in page))
            # One that was written ahead of a commit that never happened is only litter.
            real = [version for version in page if not (version.early and version.commit_id in lost)]
            broken = await self._broken([version.id for version in real])
            for version in real:
                if version.commit_id in lost:
                    yield f"Version {version.id} names the commit {version.commit_id}, which is missing"
                # An attempt at a commit that failed takes back what it wrote ahead, and a later one has the same id.
                if version.id in broken and not await self._purged(version.root_id) and await self._unchanged(version):
                    yield f"Version {version.id} cannot be read: {broken[version.id]}"

    async def _bundles(self) -> AsyncIterator[str]:
        async for page in self._pages(Bundle, 4):
            lost = await self._absent(Commit, (bundle.commit_id for bundle in page))
            for bundle in (bundle for bundle in page if bundle.commit_id not in lost):
                try:
                    rows = {row[0]: row for row in rows_of(bundle)}
                    versions = await self._store.get(Version, self._tenant, rows)
                    problems = [
                        f"Version {id} differs from its copy in bundle {bundle.id}"
                        if id in versions
                        else f"Version {id} is missing, though bundle {bundle.id} has a copy"
                        for id, row in rows.items()
                        if id not in versions or not is_copy(row, bundle, versions[id])
                    ]
                except (ValueError, LookupError, TypeError) as error:
                    problems = [f"Bundle {bundle.id} cannot be read: {error}"]
                if problems and await self._unchanged(bundle) and not await self._purged(bundle.root_id):
                    for problem in problems:
                        yield problem

    async def _commits(self) -> AsyncIterator[str]:
        async for page in self._pages(Commit):
            sides = [(c, root, id) for c in page for root in c.roots for id in (root.before, root.after)]
            versions = await self._absent(Version, (id for _, _, id in sides))
            for commit, root, id in sides:
                if id in versions and not await self._purged(root.lineage_id):
                    yield f"Commit {commit.id} names the version {id}, which is missing"
            roots = {head_id(MAIN, root.lineage_id): (c, root) for c in page if not c.branch_id for root in c.roots}
            for commit, root in map(roots.__getitem__, await self._absent(Head, roots)):
                yield f"Commit {commit.id} changed {root.type} {root.lineage_id}, which has no head"
            for id in await self._absent(Commit, (id for c in page for id in (c.reverted_by, *c.reverts))):
                yield f"Commit {id} is missing, and a revert names it"
            for commit in page:
                if commit.turn_id:  # A sub-agent's commit is in its own thread before it is in its caller's.
                    self._in_turns.setdefault(thread_id_of(commit.tool_execution_id or commit.turn_id), set()).add(
                        commit.id
                    )

    async def _threads(self) -> AsyncIterator[str]:
        async for page in self._pages(Thread):
            for thread in (thread for thread in page if not thread.deleted):
                found = [problem async for problem in self._thread(thread)]
                # A log that is being erased looks broken.
                if found and not (await self._store.get(Thread, self._tenant, [thread.id]))[thread.id].deleted:
                    for problem in found:
                        yield problem
        for id in await self._absent(Thread, self._in_turns):
            yield f"Thread {id} is missing, and commits were made in it"

    async def _thread(self, thread: Thread) -> AsyncIterator[str]:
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
        thread, projection = thread_log.thread, thread_log.projection
        for id in self._in_turns.pop(thread.id, set()).difference(projection.commit_ids):
            yield f"the commit {id} was made in it, and its log does not say so"
        for id in await self._absent(Commit, projection.commit_ids):
            yield f"its log names the commit {id}, which is missing"
        results = Counter(event.call_id for _, event in projection.events if isinstance(event, log.ToolCallCompleted))
        for id, call in projection.calls.items():
            if results[id] > 1 or (call.step.turn.end and not results[id]):
                yield f"the call {id} has {results[id]} results"
        if thread.agent in self._agents and not thread.parent_call_id and projection.open_turns:
            seq, pending = (
                projection.last_seq,
                [each.approval.id for each in projection.open_turns[0].pending_approvals],
            )
            unlisted = await self._absent(PendingApproval, pending)
            unleased = not projection.waiting and await self._absent(Lease, [thread.id])
            await catch_up([thread_log])
            if (unlisted or unleased) and projection.last_seq == seq:
                yield (
                    "an approval that it waits for is not listed" if unlisted else "it has a turn to run, and no lease"
                )

    async def _approvals(self) -> AsyncIterator[str]:
        async for page in self._pages(PendingApproval):
            for listed in page:
                try:
                    thread_log = await read_thread_log(self._store, self._tenant, thread_id_of(listed.id))
                except Unavailable:
                    raise
                except Exception:  # The check of its thread has said so.
                    continue
                entry = thread_log.projection.approvals.get(listed.id) if thread_log else None
                if not (entry and entry.pending) and await self._unchanged(listed):
                    yield f"The approval {listed.id} is listed as pending, and its thread says otherwise"
