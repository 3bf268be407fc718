"""Wakeline's own errors, split by who must act: the programmer, the operator, the caller or the model.

Their messages are written to be shown as they are. Any other exception is masked with an error id.
"""

import logging
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from enum import StrEnum

logger = logging.getLogger("wakeline")


class WakelineError(Exception):
    """The base of every error that Wakeline raises on purpose."""

    code = "INVALID"
    """The code that a GraphQL client gets for this error."""
    field: Sequence[str] = ()
    """The path to the input that caused the error, or empty if no input did."""


class DefinitionError(WakelineError, TypeError):
    """Raised when an entity, tool, agent or app is declared wrongly."""


class SetupError(WakelineError):
    """Raised when the machine or the settings keep Wakeline from starting."""


class Unavailable(WakelineError):
    """Raised when the database cannot be reached. A write that ends this way may or may not have happened."""

    code = "UNAVAILABLE"


class Invalid(WakelineError, ValueError):
    """Raised when data does not fit its type."""

    def __init__(self, message: str, field: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.field = [str(part) for part in field]


class LimitExceeded(Invalid):
    """Raised when data is larger or deeper than a limit allows."""

    code = "LIMIT_EXCEEDED"


class BudgetSpent(LimitExceeded):
    """Raised when a turn cannot start because a budget is spent until `resets_at`."""

    def __init__(self, message: str, resets_at: datetime) -> None:
        super().__init__(message)
        self.resets_at: datetime = resets_at


class Forbidden(WakelineError):
    """Raised when the caller is known, but is not allowed to do what they asked."""

    code = "FORBIDDEN"


class Busy(WakelineError):
    """Raised when a request cannot be met because a thread's turn or step has not finished."""

    code = "BUSY"


class AlreadyDecided(WakelineError):
    """Raised when an approval was already decided in another way. The earlier decision holds."""

    code = "CONFLICT"


class KeyReused(WakelineError):
    """Raised when an idempotency key, or the id that a client chose for a thread, comes with another request."""

    code = "CONFLICT"

    def __init__(self, first_use: str, argument: str = "idempotencyKey") -> None:
        super().__init__(f"This {argument} was used for {first_use}, so nothing was done. Send a new one")
        self.field = [argument]


class TurnFailed(WakelineError):
    """Raised when a turn that was run from Python ends with an error. The conversation can go on."""


class ToolError(WakelineError):
    """Raise this in a tool to refuse a call. The model reads the message, and no entity changes."""


class NotFound(ToolError, LookupError):
    """Raised when an id, key, name or reference names nothing."""

    code = "NOT_FOUND"


class ErrorKind(StrEnum):
    """The kinds of failure in a step, for each of which an `ErrorPolicy` can have its own rule."""

    TOOL = "tool"
    VALIDATION = "validation"
    MODEL = "model"
    RATE_LIMIT = "rate_limit"
    TIMEOUT = "timeout"
    UNKNOWN = "unknown"


class ModelError(WakelineError):
    """Raised when a request to a model fails.

    The `kind` is `RATE_LIMIT` if the provider asks for fewer requests. It is `TIMEOUT` for any request that got no
    whole answer: a time-out, a lost connection, a broken stream or a server error. It is `MODEL` for a failure that
    asking again cannot mend.
    """

    def __init__(self, message: str, kind: ErrorKind = ErrorKind.MODEL, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind: ErrorKind = kind
        self.retry_after: float | None = retry_after


class ContextOverflow(ModelError):
    """Raised when a request is longer than its model can read. `window` is in tokens, if the provider named it."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window
        self.model: str | None = None
        """The name of the model that refused, since it may be a fallback."""


class ModelInaccessible(ModelError):
    """Raised when the provider refuses the key, the account's credit or the model's name, whatever the request."""


@contextmanager
def errors_under(argument: str) -> Iterator[None]:
    """Put an argument's name in front of the `field` path of any `Invalid` or `NotFound` that the block raises."""
    try:
        yield
    except (Invalid, NotFound) as error:
        error.field = [argument, *error.field]
        raise


def without_secrets(text: str, secrets: Sequence[str]) -> str:
    """Return a text with a mask in place of each of these secrets."""
    for secret in secrets:
        text = text.replace(secret, "**********")
    return text


SECRETS_IN_USE: ContextVar[Callable[[BaseException | None], Sequence[str]]] = ContextVar(
    "wakeline_secrets_in_use", default=lambda error: ()
)
"""The function that finds, longest first, the secrets which an error of the current task could quote."""


def safe_text(text: object, error: BaseException | None = None) -> str:
    """Return a text from the app's code, such as the message of its `error`, without the secrets that are in use."""
    return without_secrets(str(text), SECRETS_IN_USE.get()(error))


def log_failure(message: str, error: BaseException, secrets: Sequence[str] = ()) -> None:
    """Log an exception with its traceback, but without these secrets or those that are in use."""
    secrets = sorted({*secrets, *SECRETS_IN_USE.get()(error)}, key=len, reverse=True)
    report = "".join(traceback.format_exception(error)) if secrets else ""
    if any(secret in report for secret in secrets):
        logger.error("%s\n%s", message, without_secrets(report, secrets))
    else:
        logger.error("%s", message, exc_info=error)


def masked(error: BaseException, where: str, secrets: Sequence[str] = ()) -> str:
    """Log an unexpected exception in full, and return a text that is safe to show to a model or a client."""
    error_id = uuid.uuid4().hex[:12]
    log_failure(f"Error {error_id} in {where}", error, secrets)
    return f"{type(error).__name__} in {where} (error id {error_id} in the server's log)"
