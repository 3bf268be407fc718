"""The payload types that mutations return. A failure that the caller can act on goes in a payload's `errors`."""

from collections.abc import Callable
from datetime import datetime
from enum import Enum
from functools import wraps
from typing import Any

import strawberry

from wakeline.errors import BudgetSpent, WakelineError
from wakeline.schema.approvals import Approval
from wakeline.schema.commits import Change, Commit, Conflict
from wakeline.schema.decorators import description_of, enums, object_type, plain
from wakeline.schema.lineages import Lineage
from wakeline.schema.steps import ToolExecution
from wakeline.schema.threads import Thread
from wakeline.schema.turns import Turn

ErrorCode = Enum("ErrorCode", "INVALID NOT_FOUND CONFLICT BUSY FORBIDDEN LIMIT_EXCEEDED UNAVAILABLE")
ErrorCode.__doc__ = "The kind of a failure."
enums(ErrorCode)


@object_type
class UserError:
    """The reason why a mutation did nothing."""

    code: ErrorCode = plain("The kind of failure.")
    message: str = plain("What is wrong, and what to do.")
    field: list[str] | None = plain("The path to the input at fault, starting with the argument's name.")
    resets_at: datetime | None = plain("When the budget resets, if a spent budget is the reason.", default=None)


def errors_of(error: WakelineError) -> list[UserError]:
    """Convert an exception into the `errors` of a payload."""
    resets_at = error.resets_at if isinstance(error, BudgetSpent) else None
    field = list(error.field) or None
    return [UserError(code=ErrorCode[error.code], message=str(error), field=field, resets_at=resets_at)]


@object_type
class Payload:
    """The fields that every mutation's payload has."""

    errors: list[UserError] = plain("The reasons why the mutation failed. Empty if it succeeded.", default_factory=list)


@object_type
class LineagePayload(Payload):
    """The result of changing one entity."""

    lineage: Lineage | None = plain("The entity.", default=None)
    commit: Commit | None = plain("The commit that was made. Null if nothing changed.", default=None)
    conflicts: list[Conflict] = plain("The conflicts that kept the edit from being written.", default_factory=list)


@object_type
class CommitPayload(Payload):
    """The result of changing many entities."""

    commit: Commit | None = plain("The commit that was made. Null if nothing changed.", default=None)


@object_type
class MergePayload(Payload):
    """The result of a revert or a merge, or of its dry run."""

    commit: Commit | None = plain("The commit that was made. Null in a dry run, and if nothing changed.", default=None)
    changes: list[Change] = plain("The changes that were made, or that would be made.", default_factory=list)
    conflicts: list[Conflict] = plain(
        "The conflicts that block the revert or merge, or that onConflict settled.", default_factory=list
    )
    irreversible: list[ToolExecution] = plain(
        "Calls of external tools, whose effects a revert leaves as they are.", default_factory=list
    )


@object_type
class DeletePayload(Payload):
    """The result of deleting something."""

    deleted_id: strawberry.ID | None = plain("The id of the deleted object.", default=None)


@object_type
class ToolExecutionPayload(Payload):
    """The result of calling a tool."""

    tool_execution: ToolExecution | None = plain("The call, whatever its status.", default=None)


@object_type
class ThreadPayload(Payload):
    """The result of creating or changing a thread."""

    thread: Thread | None = plain("The thread.", default=None)


@object_type
class TurnPayload(Payload):
    """The result of starting or steering a turn."""

    turn: Turn | None = plain("The turn.", default=None)


@object_type
class ApprovalPayload(Payload):
    """The result of refreshing an approval."""

    approval: Approval | None = plain("The approval that the call waits for. Null if it waits no more.", default=None)
    turn: Turn | None = plain("The turn that made the call.", default=None)


def mutation(resolver: Callable[..., Any]) -> Any:
    """Make a resolver a GraphQL mutation that reports each `WakelineError` in the `errors` of its payload.

    The resolver's return annotation names the payload type. If the database stays out of reach, the mutation ends with
    `Unavailable`.
    """

    @wraps(resolver)
    async def resolve(*args: Any, **kwargs: Any) -> Any:
        try:
            async with kwargs["info"].context.runtime.unless_down():
                return await resolver(*args, **kwargs)
        except WakelineError as error:
            return resolver.__annotations__["return"](errors=errors_of(error))

    return strawberry.mutation(resolve, description=description_of(resolver))
