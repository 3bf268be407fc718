"""This module masks, as a log is read, the arguments that were stored before they were declared as secrets."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from wakeline.records import log


def with_masks(record: log.LogRecord, maskers: Mapping[str, Callable[[Any], Any]]) -> log.LogRecord:
    """Return a record as it would be written today. `maskers` mask a call's arguments, by the name of its tool."""
    if not isinstance(record, log.Replied | log.MessageAdded) or not record.message.calls:
        return record
    calls, unmasked = [], {}
    for call in record.message.calls:
        shown = maskers[call.tool](call.arguments) if call.tool in maskers else call.arguments
        calls.append(replace(call, arguments=shown))
        if shown != call.arguments:
            unmasked[call.id] = call.arguments
    if not unmasked:
        return record
    message = replace(record.message, calls=tuple(calls))
    if isinstance(record, log.MessageAdded):
        return replace(record, message=message)
    return replace(record, message=message, unmasked=unmasked | record.unmasked)
