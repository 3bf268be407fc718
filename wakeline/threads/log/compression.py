"""This module compresses the appends of a turn that edits a long value.

Such an edit takes a few kilobytes of chunks, and the turn's own records, which are mostly ids and field names, would
take twice as much. All other appends stay plain text, which is quicker to write.
"""

import zlib
from dataclasses import replace

from wakeline.records.threads import Append, split_append_id

_COMPRESSED = b"\0"
"""The first byte of compressed records. Plain records start with the name of a class."""
_COMMON = (
    b'TurnResumed {"holder":"TurnPaused {"seconds":,"waiting":true}\nApprovalDecided {"status":"approved","decided_by":'
    b'ApprovalRequested {"approval_id":"request":{"resolved_arguments":{"pinned_arguments":{"changes":[{"kind":'
    b'"modified","root_id":"path":"/","before":null,"after":null}],"proposal":{"changeset":null,{"stored":false,"draft"'
    b'ToolCallCompleted {"call_id":"outcome":{"status":"succeeded","result":null,"inputs":[{"lineage_id":"","ecs_id":"'
    b'"}],"outputs":[{"type":"handle":"commit_id":"ContinuationEvaluated {"continuation":{"should_continue":true}}\n'
    b'StateUpdated {"step_count":,"usage":{}}\nStepCompleted {"kind":"tool_execution"}\nStepStarted {"step_number":'
    b'"shown":{TextDelta {"message_id":.reply","offset":0,"delta":"Replied {"message":{"role":"assistant","id":'
    b'"streamed":true}\nfalse,"kind":"final_response"}\nTurnFinished {"stop_reason":"completed"} {"at":"20'
    b'000+00:00","turn_id":"'
)
"""Text that most appends have, and so need not store. It is part of the stored format, and can never change."""


def compressed(append: Append) -> Append:
    """Return an append with its records compressed."""
    compressor = zlib.compressobj(zdict=_dictionary(append))
    return replace(append, records=_COMPRESSED + compressor.compress(append.records) + compressor.flush())


def plain(append: Append) -> Append:
    """Return an append with its records as lines of text, whether it was stored compressed or not."""
    if not append.records.startswith(_COMPRESSED):
        return append
    return replace(append, records=zlib.decompressobj(zdict=_dictionary(append)).decompress(append.records[1:]))


def _dictionary(append: Append) -> bytes:
    thread_id, _ = split_append_id(append.id)
    return _COMMON + thread_id.encode()
