"""What mutations answer. A failure that the caller can act on is in `errors`."""

from collections.abc import Callable
from enum import Enum
from functools import wraps
from typing import Any

import strawberry

from wakeline.errors import WakelineError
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
    """Why a mutation did nothing."""

    code: ErrorCode = plain("Its kind.")
    message: str = plain("What is wrong, and what to do.")
    field: list[str] | None = plain("The path to the input at fault, from the argument's name.")


def errors_of(error: WakelineError) -> list[UserError]:
    """An error as a payload has it."""
    return [UserError(code=ErrorCode[error.code], message=str(error), field=list(error.field) or None)]


@object_type
class Payload:
    """What every payload has."""

    errors: list[UserError] = plain("Empty if it succeeded.", default_factory=list)


@object_type
class LineagePayload(Payload):
    """The result of changing one entity."""

    lineage: Lineage | None = plain("The entity.", default=None)
    commit: Commit | None = plain("Null if nothing changed.", default=None)
    conflicts: list[Conflict] = plain("What kept it from being written.", default_factory=list)


@object_type
class CommitPayload(Payload):
    """The result of changing many entities."""

    commit: Commit | None = plain("Null if nothing changed.", default=None)


@object_type
class MergePayload(Payload):
    """The result of a revert or a merge, or of its dry run."""

    commit: Commit | None = plain("Null in a dry run, and if nothing changed.", default=None)
    changes: list[Change] = plain("What it changed, or would change.", default_factory=list)
    conflicts: list[Conflict] = plain("What is in its way, or what its policy settled.", default_factory=list)
    irreversible: list[ToolExecution] = plain(
        "Calls of external tools, whose effects a revert leaves as they are.", default_factory=list
    )


@object_type
class DeletePayload(Payload):
    """The result of deleting something."""

    deleted_id: strawberry.ID | None = plain("Its id.", default=None)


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


def mutation(resolver: Callable[..., Any]) -> Any:
    """A mutation whose own errors go into the payload that it is annotated with."""

    @wraps(resolver)
    async def resolve(*args: Any, **kwargs: Any) -> Any:
        try:
            async with kwargs["info"].context.runtime.unless_down():
                return await resolver(*args, **kwargs)
        except WakelineError as error:
            return resolver.__annotations__["return"](errors=errors_of(error))

    return strawberry.mutation(resolve, description=description_of(resolver))
