"""Wakeline's own errors, split by who must act: the programmer, the operator, the caller or the model.

The message of each is written to be shown as it is. Any other exception is masked with an error id.
"""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum

logger = logging.getLogger("wakeline")


class WakelineError(Exception):
    """The base of every error that Wakeline raises on purpose."""

    code = "INVALID"
    """The error code that a GraphQL client gets for it."""
    field: Sequence[str] = ()
    """The path to the input at fault, where there is one."""


class DefinitionError(WakelineError, TypeError):
    """An entity, tool, agent or app is declared wrongly."""


class SetupError(WakelineError):
    """The machine or the settings keep Wakeline from starting."""


class Unavailable(WakelineError):
    """The database cannot be reached. A write that ends this way may or may not have happened."""

    code = "UNAVAILABLE"


class Invalid(WakelineError, ValueError):
    """Data does not fit its type."""

    def __init__(self, message: str, field: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.field = [str(part) for part in field]


class LimitExceeded(Invalid):
    """Data is larger or deeper than a limit allows."""

    code = "LIMIT_EXCEEDED"


class Forbidden(WakelineError):
    """The caller is known, and may not do this."""

    code = "FORBIDDEN"


class Busy(WakelineError):
    """The thread is running a turn."""

    code = "BUSY"


class AlreadyDecided(WakelineError):
    """An approval was decided otherwise before. That decision holds."""

    code = "CONFLICT"


class TurnFailed(WakelineError):
    """A turn that was run from Python ended with an error. The conversation can go on."""


class ToolError(WakelineError):
    """Raise this in a tool to refuse a call. The model reads the message, and no entity changes."""


class NotFound(ToolError, LookupError):
    """An id, key, name or reference names nothing."""

    code = "NOT_FOUND"


class ErrorKind(StrEnum):
    """What went wrong in a step, as an `ErrorPolicy` tells it apart."""

    TOOL = "tool"
    VALIDATION = "validation"
    MODEL = "model"
    RATE_LIMIT = "rate_limit"
    TIMEOUT = "timeout"
    UNKNOWN = "unknown"


class ModelError(WakelineError):
    """A model request failed.

    `RATE_LIMIT` is a provider asking us to slow down. `TIMEOUT` is any request that got no whole answer: a
    time-out, a lost connection, a broken stream or a server error. `MODEL` is what asking again cannot mend.
    """

    def __init__(self, message: str, kind: ErrorKind = ErrorKind.MODEL, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.retry_after: float | None = retry_after


@contextmanager
def errors_under(argument: str) -> Iterator[None]:
    """Say of any error of ours inside that this argument is at fault."""
    try:
        yield
    except (Invalid, NotFound) as error:
        error.field = [argument, *error.field]
        raise


def masked(error: BaseException, where: str) -> str:
    """Log an unexpected exception whole, and return a text that is safe to show to a model or a client."""
    error_id = uuid.uuid4().hex[:12]
    logger.error("Error %s in %s", error_id, where, exc_info=error)
    return f"{type(error).__name__} in {where} (error id {error_id} in the server's log)"
