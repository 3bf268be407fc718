"""Storing an agent's own texts, and putting a stored request together from its texts."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from wakeline.errors import NotFound
from wakeline.records.requests import AgentText
from wakeline.registry.format.deltas import sources_of, text_of
from wakeline.storage.store import Batch, Stale, Store
from wakeline.threads.log.thread_log import ThreadLog

_MOST_REMEMBERED = 50_000
_stored: WeakKeyDictionary[Store, set[tuple[str, str]]] = WeakKeyDictionary()
"""The tenants and digests of the texts that each store is known to hold. Such texts are never deleted."""


@dataclass(frozen=True, slots=True)
class WholeRequest:
    """A stored request with its texts in place. The instructions end before the attached entities."""

    model: str
    settings: dict[str, Any]
    instructions: str
    tools: list[dict[str, Any]]
    """The `name`, `description` and `arguments` schema of each tool."""


async def store_agent_texts(store: Store, tenant: str, texts: Mapping[str, str]) -> None:
    """Store those of an agent's texts, given by digest, that the tenant does not have yet."""
    known = _stored.setdefault(store, set())
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    while missing := {digest for digest in texts if (tenant, digest) not in known}:
        absent = missing - (await store.get(AgentText, tenant, missing)).keys()
        with suppress(Stale):  # Another turn has stored some of the texts first.
            if absent:
                records = [AgentText(tenant=tenant, id=digest, data=texts[digest].encode()) for digest in absent]
                await store.write(Batch(inserts=list(records)))
            known.update((tenant, digest) for digest in missing)


async def read_request(thread_log: ThreadLog, digest: str) -> WholeRequest:
    """Return the thread's request with this digest. Raise `NotFound` if the store has lost one of its texts."""
    request = thread_log.projection.requests.stored[digest]
    instructions = list(request.instructions)
    texts = await _read_texts(thread_log, filter(None, [*sources_of(instructions), request.tools]))
    tool_digests = texts[request.tools].split() if request.tools else []
    texts |= await _read_texts(thread_log, tool_digests)
    tools = [json.loads(texts[each]) for each in tool_digests]
    return WholeRequest(request.model, request.settings, text_of(instructions, texts), tools)


async def _read_texts(thread_log: ThreadLog, digests: Iterable[str]) -> dict[str, str]:
    in_thread = thread_log.projection.requests.texts
    wanted = set(digests)
    texts = {digest: in_thread[digest] for digest in wanted if digest in in_thread}
    if others := wanted - texts.keys():
        found = await thread_log.store.get(AgentText, thread_log.thread.tenant, others)
        texts |= {digest: record.data.decode() for digest, record in found.items()}
    if lost := wanted - texts.keys():
        raise NotFound(f"The text {min(lost)} of a request to the model is missing. Restore it from a backup")
    return texts
