"""How an append carries charges until they are posted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from decimal import Decimal

from pydantic import TypeAdapter

from wakeline.entities.values.entity import new_id
from wakeline.records.ledger import Charge
from wakeline.records.messages import Usage
from wakeline.records.threads import Append, append_id, split_append_id
from wakeline.storage.store import Batch, Stale, Store, Where

UNPOSTED = Where("unposted", "eq", True)
_ROWS = TypeAdapter(list[tuple[date, str, str | None, str, str | None, int, int, int, int, Decimal | None]])
"""The stored form of charges, which must not change. A thread id of "" stands for the append's own thread."""


def carrying(append: Append, charges: Sequence[Charge]) -> Append:
    """Return an append that carries these charges to the ledger."""
    if not charges:
        return append
    own_thread, _ = split_append_id(append.id)
    rows = []
    for charge in charges:
        usage = charge.usage
        thread_id = "" if charge.thread_id == own_thread else charge.thread_id
        tokens = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens
        rows.append((charge.day, charge.user, thread_id, charge.agent, charge.model, *tokens, usage.cost))
    return replace(append, unposted=True, charges=_ROWS.dump_json(rows))


def charges_in(append: Append) -> list[Charge]:
    """Return the charges of an append that has not been posted."""
    own_thread, _ = split_append_id(append.id)
    charges = []
    for day, user, thread, agent, model, read, written, cached, reasoning, cost in _ROWS.validate_json(append.charges):
        usage = Usage(read, written, cached_tokens=cached, reasoning_tokens=reasoning, cost=cost)
        thread_id = own_thread if thread == "" else thread
        charges.append(Charge(day=day, user=user, thread_id=thread_id, agent=agent, model=model, usage=usage))
    return charges


async def store_charges(store: Store, tenant: str, charges: Sequence[Charge]) -> None:
    """Store charges that no thread's log can take, in an append that belongs to no thread."""
    if charges:
        append = Append(tenant=tenant, id=append_id(new_id(), 1), nonce="", records=b"")
        with suppress(Stale):  # The id is new, so only this write's own first attempt can have taken it.
            await store.write(Batch(inserts=[carrying(append, charges)]))
