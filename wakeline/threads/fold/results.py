"""TODO."""

from wakeline.records.executions import Outcome, ToolStatus
from wakeline.records.messages import Message, Role
from wakeline.records.text import compact, cut_for_model
from wakeline.tools.call.results import with_outputs

_LEADS = {
    ToolStatus.REFUSED: "Refused: ",
    ToolStatus.FAILED: "Error: ",
    ToolStatus.CONFLICTED: "Conflict: ",
    ToolStatus.BLOCKED: "Blocked: ",
    ToolStatus.REJECTED: "Rejected: ",
}


def result_message(call_id: str, outcome: Outcome) -> Message:
    """The message that answers a call."""
    if outcome.status is not ToolStatus.SUCCEEDED:
        text = _LEADS.get(outcome.status, "") + (outcome.error or "")
    elif outcome.result is None:
        text = "Done."
    elif isinstance(outcome.result, str):
        text = outcome.result
    else:  # The handle comes first in each entity, so that the result stays JSON and a cut spares the handle.
        text = compact(with_outputs(outcome.result, outcome.outputs, lambda o, it: {"@handle": f"@{o.handle}", **it}))
    text = f"{outcome.note}\n{text}" if outcome.note else text
    return Message(Role.TOOL, cut_for_model(text), id=f"{call_id}.result", call_id=call_id)
