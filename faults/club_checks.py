"""What must hold for the club after a run. Above all, its history must have a serial order."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from faults.club import IDEMPOTENT
from faults.dependencies import Anomaly, Dependencies
from faults.history import Read, Transaction, Version
from faults.members import Members
from faults.model import replay
from faults.rules import TYPES, values_of
from faults.serial_order import serial_order, torn_reads
from wakeline import EntityRegistry, MongoStore
from wakeline.records.commits import Commit
from wakeline.records.principal import LOCAL
from wakeline.records.versions import Head
from wakeline.storage.store import Query, Store

_LAPSE_SECONDS = 20


async def problems(members: Members, mongo_url: str, runs: list[int], figures: Counter[str]) -> list[str]:
    """Read back the club's commits and calls, and check them."""
    store = MongoStore(mongo_url, timeout=60)
    try:
        leaked = await _leaked_leases(store)
        registry = EntityRegistry(store, TYPES.values())
        while True:  # A call whose client has given up on it may still commit while this reads.
            commits = await _club_commits(registry)
            calls = await members.calls()
            stored = [values_of(row) for cls in TYPES.values() for row in await registry.of_type(cls)]
            if commits == await _club_commits(registry):
                break
        writes = await _writes_of(registry, commits)
    finally:
        await store.close()
    figures.update(f"club calls {call['status']}" for call in calls)
    figures["club edits by people"] = len(members.edits)
    figures["club seconds of the longest call"] = round(max(map(_seconds_of, calls), default=0))
    try:
        history = history_of(calls, members.edits, writes)
        found = await history_problems(history, stored, figures)
    except Anomaly as anomaly:
        found = [str(anomaly)]
    return [*found, *leaked, *members.refusals, *call_problems(calls, runs)]


async def history_problems(history: list[Transaction], stored: list[dict], figures: Counter[str]) -> list[str]:
    """The writers have a serial order that leaves `stored`, and each reader saw whole commits. May raise `Anomaly`."""
    dependencies = Dependencies([each for each in history if each.writes])
    readers = [each for each in history if not each.writes]
    order = serial_order(dependencies)
    await replay(order, stored)
    numbers = {writer: number for number, writer in enumerate(dependencies.writers)}
    backwards = {edge.first for edge in dependencies.fixed_edges() if numbers[edge.first] > numbers[edge.second]}
    figures["club commits in the serial order"] = len(order)
    figures["club commits that took effect before an earlier one"] = len(backwards)
    figures["club readers checked"] = len(readers)
    return [*torn_reads(dependencies, order, readers)]


def history_of(calls: list[dict], edits: dict[str, dict], writes: dict[str, tuple[Version, ...]]) -> list[Transaction]:
    """Join the calls and edits that succeeded with their commits' `writes`. The writers come in the commits' order."""
    first, *_ = writes
    by_commit = {first: Transaction("the seed", writes=writes[first], rule="found_club")}
    readers = []

    def add(commit_id: str | None, name: str, **fields: object) -> None:
        if commit_id is None:
            readers.append(Transaction(name, **fields))
        elif commit_id in by_commit or commit_id not in writes:
            raise Anomaly(f"{name} was told of commit {commit_id}, which is lost or is another's")
        else:
            by_commit[commit_id] = Transaction(name, writes=writes[commit_id], **fields)

    for commit_id, edit in edits.items():
        add(commit_id, f"{edit['rule']} {edit['number']}", rule=edit["rule"], arguments=edit["arguments"])
    for call in (call for call in calls if call["status"] == "SUCCEEDED"):
        add(
            call["commit"] and call["commit"]["id"],
            _name_of(call),
            reads=tuple(Read(read["where"], tuple(read["found"])) for read in call["result"]["reads"]),
            rule=call["tool"].removesuffix(IDEMPOTENT),
            arguments=call["arguments"]["arguments"],
            answer=call["result"]["answer"],
        )
    for commit_id in writes.keys() - by_commit.keys():
        raise Anomaly(f"Commit {commit_id} belongs to no call or edit that succeeded")
    return [*(by_commit[commit_id] for commit_id in writes), *readers]


def call_problems(calls: list[dict], runs: list[int]) -> Iterator[str]:
    """Only a writer that is not idempotent may conflict, and a tool that is not idempotent ran once at most."""
    counts = Counter(runs)
    for call in calls:
        allowed = {"SUCCEEDED", "RUNNING", "UNKNOWN"}  # A call outside a thread is not taken over if its server dies.
        if call["tool"] != "audit" and not call["tool"].endswith(IDEMPOTENT):
            allowed.add("CONFLICTED")
        if call["status"] not in allowed:
            yield f"The call {_name_of(call)} is {call['status']}: {call['error']}"
        if (count := counts[call["arguments"]["number"]]) > 1:
            yield f"The call {_name_of(call)} ran {count} times"


def _name_of(call: dict) -> str:
    return f"{call['tool']} {call['arguments']['number']}"


def _seconds_of(call: dict) -> float:
    if not (call["startedAt"] and call["completedAt"]):
        return 0
    return (datetime.fromisoformat(call["completedAt"]) - datetime.fromisoformat(call["startedAt"])).total_seconds()


async def _club_commits(registry: EntityRegistry) -> list[Commit]:
    commits = await registry.commits(limit=None)
    return [commit for commit in reversed(commits) if any(root.type in TYPES for root in commit.roots)]


async def _writes_of(registry: EntityRegistry, commits: list[Commit]) -> dict[str, tuple[Version, ...]]:
    """Return the versions of the club's roots that each commit made, by the commit's id."""
    roots = {root.lineage_id for commit in commits for root in commit.roots if root.type in TYPES}
    values = {row.ecs_id: values_of(row) for root in roots for row in await registry.history(root)}
    return {
        commit.id: tuple(
            Version(
                root.after or f"{commit.id}/{root.lineage_id}", root.lineage_id, values.get(root.after), root.before
            )
            for root in commit.roots
            if root.type in TYPES
        )
        for commit in commits
    }


async def _leaked_leases(store: Store) -> list[str]:
    """Every lease on a root is given up, or lapses since nobody renews it."""
    for _ in range(4 * _LAPSE_SECONDS):
        heads = await store.find(Head, Query(LOCAL.tenant))
        held = [head for head in heads if head.held_by and head.held_until > datetime.now(UTC)]
        if not held:
            break
        await asyncio.sleep(0.25)
    return [f"The lease on {head.type} {head.key} is still being renewed" for head in held]
