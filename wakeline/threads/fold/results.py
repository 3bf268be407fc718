"""The outcome of a tool call as the model sees it: a message, in which each entity has a handle.

The log holds a result once. Beside it lie the words that were put around it and the place where it was cut, so every
reader rebuilds the message that the model was sent.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from wakeline.limits import limits
from wakeline.records import log
from wakeline.records.executions import Outcome, Output, ToolStatus
from wakeline.records.messages import Message, Role
from wakeline.records.text import compact, cut_point, well_formed
from wakeline.tools.call.results import replace_outputs

_LEADS = {
    ToolStatus.REFUSED: "Refused: ",
    ToolStatus.FAILED: "Error: ",
    ToolStatus.CONFLICTED: "Conflict: ",
    ToolStatus.BLOCKED: "Blocked: ",
    ToolStatus.REJECTED: "Rejected: ",
}
_NO_RESULT = "Done."


def completion_record(turn_id: str, call_id: str, outcome: Outcome) -> log.ToolCallCompleted:
    """Return the record that ends a call, with this server's words for the model and its cut at `--max-model-bytes`."""
    lead = _LEADS.get(outcome.status, "")
    if outcome.status is ToolStatus.SUCCEEDED and outcome.result is None:
        lead = _NO_RESULT
    kept, ending = cut_point(_whole_text(outcome, lead), limits().max_model_bytes)
    wording = log.Wording(lead, kept, ending)
    return log.ToolCallCompleted(turn_id=turn_id, call_id=call_id, outcome=outcome, wording=wording)


def result_message(record: log.ToolCallCompleted) -> Message:
    """Return the tool message that told the model the outcome of a call. It depends on the record alone."""
    wording = record.wording or _wording_of_format_1(record.outcome)
    text = _whole_text(record.outcome, wording.lead)[: wording.kept] + wording.ending
    return Message(Role.TOOL, text, id=f"{record.call_id}.result", call_id=record.call_id)


def _whole_text(outcome: Outcome, lead: str) -> str:
    """Return a tool message before any cut. This layout is part of the stored format, so new words go into `lead`."""
    if outcome.status is not ToolStatus.SUCCEEDED:
        body = outcome.error or ""
    elif outcome.result is None:
        body = ""
    elif isinstance(outcome.result, str):
        body = outcome.result
    else:
        body = compact(replace_outputs(outcome.result, outcome.outputs, _with_handle_key))
    text = lead + body
    if outcome.status is ToolStatus.SUCCEEDED and outcome.error:  # An external tool acted, but its edits were held up.
        text = f"{outcome.error}\n{text}"
    if outcome.note:
        text = f"{outcome.note}\n{text}"
    return str(well_formed(text))


def _wording_of_format_1(outcome: Outcome) -> log.Wording:
    """Return the words and the default cut of release 0.1.0, which stored neither. They can never change."""
    lead = ""
    if outcome.status in ("refused", "blocked", "rejected"):
        lead = f"{outcome.status.capitalize()}: "
    elif outcome.status is ToolStatus.FAILED:
        lead = "Error: "
    elif outcome.status is ToolStatus.CONFLICTED:
        lead = "Conflict: "
    elif outcome.status is ToolStatus.SUCCEEDED and outcome.result is None:
        lead = "Done."
    data = _whole_text(outcome, lead).encode()
    if len(data) <= 65_536:
        return log.Wording(lead)
    ending = f"\n[Cut: the whole takes {len(data):,} bytes.]"
    return log.Wording(lead, len(data[: 65_536 - len(ending)].decode(errors="ignore")), ending)


def _with_handle_key(output: Output, entity_json: Any) -> dict[str, Any]:
    """Put an entity's handle first in its JSON, so that the result stays JSON and cutting it spares the handle."""
    return {"@handle": f"@{output.handle}", **entity_json}


def with_handles(outcome: Outcome, handle_of: Mapping[str, str], taken: Container[str]) -> Outcome:
    """Return a call's outcome with a handle for each returned entity: its existing one, or a new one like `order1`.

    `handle_of` has the thread's existing handles by lineage, and `taken` has every handle that is in use.
    """
    new_handles: dict[str, str] = {}
    last_numbers: dict[str, int] = {}
    outputs = []
    for output in outcome.outputs:
        lineage_id = output.lineage_id
        if lineage_id not in handle_of and lineage_id not in new_handles:
            snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", output.type).lower()
            stem = re.sub(r"[^a-z_]", "", snake_case)[:40] or "entity"
            number = last_numbers.get(stem, 0) + 1
            while f"{stem}{number}" in taken:
                number += 1
            new_handles[lineage_id] = f"{stem}{number}"
            last_numbers[stem] = number
        outputs.append(replace(output, handle=new_handles.get(lineage_id) or handle_of[lineage_id]))
    return replace(outcome, outputs=tuple(outputs))
