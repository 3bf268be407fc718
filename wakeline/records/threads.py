"""The stored documents of a thread. Everything that changes while a thread runs is in its log: see `log.py`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from wakeline.records.record import OrderedRecord, Record


@dataclass(frozen=True, slots=True, kw_only=True)
class Thread(OrderedRecord):
    """The stored header of a conversation with an agent. The messages themselves are in the thread's log."""

    agent: str
    owner: str
    title: str | None
    created_at: datetime
    branch_id: str
    attached: list[str]
    """The lineages of the attached entities, so that the threads about an entity can be listed."""
    ancestors: list[str] = field(default_factory=list)
    """For a fork, the ids of the threads whose conversation it continues, from the first thread to its parent."""
    fork_seqs: list[int] = field(default_factory=list)
    """For each thread in `ancestors`, the seq of the last log record that this fork inherits."""
    parent_call_id: str | None = None
    """For a sub-agent's thread, the tool call that it answers. The holder of that call's turn runs this thread too."""
    deleted: bool = False
    request_digest: str | None = None
    """A hash of the arguments that the thread was created with, by which a repeat of that request is recognised."""


@dataclass(frozen=True, slots=True)
class ThreadConfig:
    """The settings with which one thread overrides its agent's. None leaves a setting as the agent has it."""

    model: str | None = None
    instructions: str | None = None
    """The instructions as plain text. They may come from a client, so they are never treated as a template."""
    enabled_tools: tuple[str, ...] | None = None
    history_limit: int | None = None


@dataclass(slots=True)
class ThreadState:
    """The JSON that an app keeps for a thread, with a version number if the app wants one."""

    data: Any = None
    version: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Append(OrderedRecord):
    """A document with consecutive records of a thread's log, which were written together.

    A record's seq is its number in the log, counted from 1. The id of an append holds its first seq, so only one
    writer can add a thread's next append. That fences off every writer who has not read the whole log.
    """

    nonce: str
    """A random token by which a writer that lost the store's answer can tell whether this append is its own."""
    records: bytes
    """A line for each record. They may be compressed or have deltas, which `whole_appends` undoes."""
    unposted: bool = False
    """Whether `charges` wait to be added to the ledger's totals. Change a stored append only with an `Update`, since
    putting back an older copy would have them added twice."""
    charges: bytes = b""


def append_id(thread_id: str, first_seq: int) -> str:
    """Return the id of a thread's append that starts at a seq. These ids sort in the order of the log."""
    return f"{thread_id}/{first_seq:010}"


def split_append_id(id: str) -> tuple[str, int]:
    """Return the thread id and the first seq that make up an append's id."""
    thread_id, _, seq = id.rpartition("/")
    return thread_id, int(seq)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease(Record):
    """A record that exists, under a thread's id, while the thread has work to be done.

    Once the lease has expired, any server may take that work over.
    """

    agent: str
    expires_at: datetime
