"""The outcome of a tool call as the model sees it: a message, in which each entity has a handle."""

import re
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from wakeline.records.executions import Outcome, Output, ToolStatus
from wakeline.records.messages import Message, Role
from wakeline.records.text import compact, cut_for_model
from wakeline.tools.call.results import replace_outputs

_PREFIXES = {
    ToolStatus.REFUSED: "Refused: ",
    ToolStatus.FAILED: "Error: ",
    ToolStatus.CONFLICTED: "Conflict: ",
    ToolStatus.BLOCKED: "Blocked: ",
    ToolStatus.REJECTED: "Rejected: ",
}


def result_message(call_id: str, outcome: Outcome) -> Message:
    """Return the tool message that tells the model the outcome of a call."""
    if outcome.status is not ToolStatus.SUCCEEDED:
        text = _PREFIXES.get(outcome.status, "") + (outcome.error or "")
    elif outcome.result is None:
        text = "Done."
    elif isinstance(outcome.result, str):
        text = outcome.result
    else:
        text = compact(replace_outputs(outcome.result, outcome.outputs, _with_handle_key))
    if outcome.status is ToolStatus.SUCCEEDED and outcome.error:  # An external tool acted, but its edits were held up.
        text = f"{outcome.error}\n{text}"
    if outcome.note:
        text = f"{outcome.note}\n{text}"
    return Message(Role.TOOL, cut_for_model(text), id=f"{call_id}.result", call_id=call_id)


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
