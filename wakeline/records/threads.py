"""How threads are stored. Whatever changes while one runs is in its log."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from wakeline.records.record import OrderedRecord, Record


@dataclass(frozen=True, slots=True, kw_only=True)
class Thread(OrderedRecord):
    """A conversation with an agent."""

    agent: str
    owner: str
    title: str | None
    created_at: datetime
    branch_id: str
    attached: list[str]
    """The lineages of its attachments, for listing the threads about one."""
    ancestors: list[str] = field(default_factory=list)
    """For a fork, the threads whose conversation it continues, from the first to its parent."""
    fork_seqs: list[int] = field(default_factory=list)
    """For each of those, the last seq that counts."""
    parent_call_id: str | None = None
    """For a sub-agent's thread, the call that it answers. Whoever holds that call's turn runs this one's."""
    deleted: bool = False


@dataclass(frozen=True, slots=True)
class ThreadConfig:
    """What one thread has in place of its agent's settings. None leaves a setting as the agent has it."""

    model: str | None = None
    instructions: str | None = None
    """Plain text, since it may come from a client: only the app's own instructions are a template."""
    enabled_tools: tuple[str, ...] | None = None
    history_limit: int | None = None


@dataclass(slots=True)
class ThreadState:
    """An app's own JSON for a thread, with a version label if the app wants one."""

    data: Any = None
    version: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Append(OrderedRecord):
    """Some log records, written together. Only one append can take a thread's next seq, which fences all writers."""

    nonce: str
    """Tells a writer that is unsure of its write whether the append at that seq is its own."""
    records: bytes


def append_id(thread_id: str, first_seq: int) -> str:
    """The id of the append that starts at a seq. Ids sort as the log does."""
    return f"{thread_id}/{first_seq:010}"


def split_append_id(id: str) -> tuple[str, int]:
    """The thread and first seq of an append."""
    thread_id, _, seq = id.rpartition("/")
    return thread_id, int(seq)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease(Record):
    """Exists, under its thread's id, while a thread has work to be done. Once it lapses, any server may do it."""

    agent: str
    expires_at: datetime
