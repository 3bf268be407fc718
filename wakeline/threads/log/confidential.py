"""This module decides which appends of a thread are stored encrypted.

A model learns a secret argument from a message, and may repeat it later. So a thread is encrypted from the start of the
first turn in which a call has one.
"""

from collections.abc import Sequence
from dataclasses import replace

from wakeline.records import log
from wakeline.records.record import Confidential
from wakeline.records.threads import Append
from wakeline.storage.store import Address, Store, Update
from wakeline.threads.fold.projection import ThreadProjection


def has_secret_arguments(record: log.LogRecord) -> bool:
    """Return whether a record gives a call a secret."""
    if isinstance(record, log.Replied):
        return bool(record.unmasked)
    return isinstance(record, log.CallRewritten | log.ApprovalDecided) and bool(record.masked)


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
