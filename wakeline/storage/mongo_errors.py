"""The driver's exceptions as ours."""

import logging
import re

from pymongo import errors

from wakeline.errors import Invalid, LimitExceeded
from wakeline.storage.store import Stale

DUPLICATE_KEY, _TOO_LARGE = 11000, 10334
# Interrupted, ShutdownInProgress, PrimarySteppedDown, FailedToSatisfyReadPreference, HostUnreachable, and the like.
_PASSING = {6, 7, 43, 50, 89, 91, 133, 134, 189, 202, 239, 246, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}
_PASSING |= {175, 237, 250}  # QueryPlanKilled, CursorKilled, StaleChunkHistory
_LABELS = ("TransientTransactionError", "UnknownTransactionCommitResult", "RetryableWriteError")
FAULTS = (errors.PyMongoError, errors.DocumentTooLarge, UnicodeEncodeError)


def unwrapped(error: Exception) -> Exception:
    """What a bulk write across collections failed with as a whole, if it did."""
    inner = error.error if isinstance(error, errors.ClientBulkWriteException) else None
    if isinstance(inner, dict):
        return errors.OperationFailure(inner.get("errmsg", ""), inner.get("code"), inner)
    return inner if isinstance(inner, Exception) else error


def is_sessionless(error: Exception) -> bool:
    """The driver says so of a connection for as long as it lasts, if its node was changing roles when it was opened."""
    return isinstance(error, errors.ConfigurationError) and "Sessions are not supported" in str(error)


def is_outage(error: Exception) -> bool:
    """Whether the same command may get through in a moment."""
    if not isinstance(error, errors.PyMongoError):
        return False
    details = getattr(error, "details", None)
    # Even a refusal is unsure until a majority has confirmed what it rests on.
    unconfirmed = isinstance(details, dict) and bool(details.get("writeConcernErrors"))
    lost = isinstance(error, errors.ConnectionFailure | errors.WriteConcernError)
    return (
        lost
        or unconfirmed
        or error.timeout
        or is_sessionless(error)
        or any(map(error.has_error_label, _LABELS))
        or bool(_codes(error) & _PASSING)
    )


def _codes(error: Exception) -> set[int | None]:
    details = getattr(error, "details", None)
    return (
        {fault.get("code") for fault in details.get("writeErrors") or [details]} if isinstance(details, dict) else set()
    )


def is_duplicate(error: Exception) -> bool:
    """Whether an insert's id was taken."""
    return DUPLICATE_KEY in _codes(error)


def translated(error: Exception) -> Exception | None:
    """Our own exception for one that is no outage, where we have one."""
    if isinstance(error, UnicodeEncodeError):
        return Invalid("A key, name or message holds a lone surrogate, which is not text. Leave it out")
    if isinstance(error, errors.DocumentTooLarge) or _TOO_LARGE in _codes(error):
        return LimitExceeded("A record would be larger than MongoDB's 16 MiB. Store less at once")
    return Stale() if is_duplicate(error) else None


def cause_of(error: Exception) -> str:
    """A driver's message without its dump of the topology, or of the documents that it was to write."""
    return re.split(r" \(configured timeouts|, Timeout: |, full error: ", str(error))[0]


def is_news(line: logging.LogRecord) -> bool:
    """False for the driver's traceback when it cannot tidy up on a node that is down. The store warns of outages."""
    return not (
        line.name == "pymongo.client" and line.exc_info and isinstance(line.exc_info[1], errors.ConnectionFailure)
    )


def refusal_of(error: errors.OperationFailure) -> str:
    """The server's reason, without the documents that the driver would quote."""
    details = error.details or {}
    return str((details.get("writeErrors") or [details])[0].get("errmsg", "no reason given")).rstrip(".")


def without_secrets(url: str) -> str:
    """A URL's scheme, hosts and database, however malformed the rest is."""
    scheme, rest = url.split("://", 1) if re.match(r"[\w+]+://", url) else ("", url)
    credentials, _, address = rest.rpartition("@")
    # After a question mark, an @ may end the password or lie in an option, and either side could be secret.
    address = "..." if "?" in credentials else address.partition("?")[0]
    return f"{scheme}://{address}" if scheme else address
