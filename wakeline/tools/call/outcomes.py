"""The outcomes of calls that did not succeed, in words that tell a model what to do next."""

from collections.abc import Sequence
from typing import Any

from wakeline.entities.merge.conflicts import ConflictError
from wakeline.errors import ErrorKind, Invalid, ToolError, WakelineError, masked, without_secrets
from wakeline.records.executions import Outcome, ToolStatus
from wakeline.records.text import cut_for_model
from wakeline.tools.call.run_function import TimedOut
from wakeline.tools.define.tool import Tool
from wakeline.tools.injection import MissingContext


def failed_outcome(error: str, kind: ErrorKind = ErrorKind.VALIDATION) -> Outcome:
    """Return a FAILED outcome, with the error message cut to the length that a model may be sent."""
    return Outcome(ToolStatus.FAILED, error=cut_for_model(error), error_kind=kind)


def cut_off_outcome(reason: str) -> Outcome:
    """Return the outcome of a call in a reply that the provider ended early, for the reason in `Reply.cut_off`."""
    if reason == "length":
        return failed_outcome(
            "This call did not run, because the reply was cut off at the limit on output tokens (max_output_tokens). "
            "Make fewer or shorter calls."
        )
    return failed_outcome(f"This call did not run, because the provider's filter cut the reply off ({reason}).")


def error_outcome(
    tool: Tool[..., Any], error: BaseException, *, may_have_acted: bool, secrets: Sequence[str] = ()
) -> Outcome:
    """Return the outcome of a call that raised `error`. An unexpected error is logged, and its message hidden.

    `may_have_acted` says whether an external tool had begun. `secrets` are masked in the outcome and in the log.
    """
    status = ToolStatus.FAILED
    kind = None
    text = without_secrets(str(error), secrets)
    match error:
        case ToolError():
            return Outcome(ToolStatus.REFUSED, error=cut_for_model(text))
        case ConflictError():
            status = ToolStatus.CONFLICTED
        case Invalid():
            kind = ErrorKind.VALIDATION
        case TimedOut(still_running=True):
            text = (
                f"{tool.name} did not finish in {tool.timeout:g} seconds, and is still running. No entity changed, but "
                "anything else that it does may yet happen. Check before calling it again."
            )
            return Outcome(ToolStatus.UNKNOWN, error=text, error_kind=ErrorKind.TIMEOUT)
        case TimedOut():
            kind = ErrorKind.TIMEOUT
            text = f"{tool.name} did not finish in {tool.timeout:g} seconds. No entity changed."
        case WakelineError() | MissingContext():
            kind = ErrorKind.TOOL
        case _:
            kind = ErrorKind.TOOL
            text = masked(error, f"the tool {tool.name}", secrets)
    text = cut_for_model(text)
    if may_have_acted:
        text = cut_for_model(
            f"{tool.name} acts outside the data, and may have done so. Check before calling it again. {text}"
        )
    return Outcome(status, error=text, error_kind=kind)


def busy_outcome(tool: Tool[..., Any]) -> Outcome:
    """Return the outcome of a call that never got its roots to itself."""
    why = f"Others keep changing or using what {tool.name} reads. Nothing was changed: look again, and try later."
    return Outcome(ToolStatus.CONFLICTED, error=why)


def unmerged_notice(tool: Tool[..., Any], error: WakelineError, branch_id: str | None) -> str:
    """Return what the model and the turn are told when an external tool has acted, but its edits did not merge."""
    reason = str(error)
    if isinstance(error, ConflictError):
        reason = "; ".join(conflict.message for conflict in error.conflicts[:5])
    where = f"are kept on branch {branch_id} for a person to merge" if branch_id else "could not be kept"
    return cut_for_model(
        f"{tool.name} ran, and its effect outside the data has happened. Do not call it again for this. Its edits "
        f"did not merge with the data as it is now, and {where}: {reason}"
    )
