"""This module decides which appends of a thread are stored encrypted.

A model learns a secret argument from a message, and may repeat it later. So a thread is encrypted from the start of the
first turn in which a call has one, or of an earlier turn in which the user typed it.
"""

from collections.abc import Sequence
from dataclasses import replace

from wakeline.records import log
from wakeline.records.record import Confidential
from wakeline.records.threads import Append
from wakeline.storage.store import Address, Store, Update
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.tools.call.secret_arguments import masked_values


def has_secret_arguments(record: log.LogRecord) -> bool:
    """Return whether a record gives a call a secret."""
    if isinstance(record, log.Replied):
        return bool(record.unmasked)
    if isinstance(record, log.ChildReported):
        return record.secret
    return isinstance(record, log.CallRewritten | log.ApprovalDecided) and bool(record.masked)


def first_seq_with_secret(records: Sequence[log.LogRecord], projection: ThreadProjection) -> int | None:
    """Return where a thread must be encrypted from, if these records give it its first secret."""
    running = projection.next_turn
    if running is None or projection.has_secret_arguments or not any(map(has_secret_arguments, records)):
        return None
    secrets: list[str] = []
    for record in filter(has_secret_arguments, records):
        if isinstance(record, log.Replied):
            for call in record.message.calls:
                secrets += map(str, masked_values(record.unmasked.get(call.id), call.arguments))
    told = [turn for turn in projection.turns.values() if turn.input and any(s in turn.input.text for s in secrets)]
    return min(turn.first_seq for turn in [running, *told])


def must_encrypt(records: Sequence[log.LogRecord], projection: ThreadProjection, store: Store) -> bool:
    """Return whether the append with these records must be encrypted."""
    for record in records:
        if isinstance(record, log.ApprovalRequested) and record.request.proposal and record.request.proposal.secret:
            return True
    if not store._keyring.declared:
        return False
    return projection.has_secret_arguments or any(map(_may_hold_secret, records))


def _may_hold_secret(record: log.LogRecord) -> bool:
    match record:
        case log.ContextSet() | log.OperationStarted() | log.OperationFinished():  # A digest can confirm a guess.
            return True
        case log.Requested():  # A template can unwrap a secret of the context.
            return record.request is not None
        case log.TurnQueued():
            return bool(record.context or record.calls)
        case log.ModeEntered() | log.ModeScheduled():
            return bool(record.parameters)
        case log.ApprovalRequested():
            return bool(record.request.secret_parameters)
    return has_secret_arguments(record)


def confidential(append: Append) -> Append:
    """Return an append that will be stored encrypted."""
    return replace(append, records=Confidential(append.records))


def encryption_of(append: Append) -> Update:
    """Return the write that encrypts a stored append."""
    return Update(Address.of(append), {}, {"records": Confidential(append.records)})
