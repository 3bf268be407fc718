"""Classifies the MongoDB driver's exceptions, and turns them into Wakeline's errors and messages."""

import logging
import re

from pymongo import errors

from wakeline.errors import Invalid, LimitExceeded
from wakeline.storage.store import Stale

DUPLICATE_KEY = 11000
_TOO_LARGE = 10334
# Interrupted, ShutdownInProgress, PrimarySteppedDown, FailedToSatisfyReadPreference, HostUnreachable, and the like.
_TRANSIENT_CODES = {6, 7, 43, 50, 89, 91, 133, 134, 189, 202, 239, 246, 262, 9001}
_TRANSIENT_CODES |= {10107, 11600, 11601, 11602, 13435, 13436}
_TRANSIENT_CODES |= {175, 237, 250}  # QueryPlanKilled, CursorKilled, StaleChunkHistory
_TRANSIENT_LABELS = ("TransientTransactionError", "UnknownTransactionCommitResult", "RetryableWriteError")
DRIVER_ERRORS = (errors.PyMongoError, errors.DocumentTooLarge, UnicodeEncodeError)


def unwrapped(error: Exception) -> Exception:
    """Return the underlying error if a bulk write across collections failed as a whole, or else the error itself."""
    if not isinstance(error, errors.ClientBulkWriteException):
        return error
    inner = error.error
    if isinstance(inner, dict):
        return errors.OperationFailure(inner.get("errmsg", ""), inner.get("code"), inner)
    return inner if isinstance(inner, Exception) else error


def is_sessionless(error: Exception) -> bool:
    """Return whether the driver refused a command because it believes that the connection has no sessions.

    That happens to a connection that was opened while its node was changing roles, for as long as it stays open.
    """
    # PyMongo gives this error no type or code of its own. A test holds the wording in place.
    return isinstance(error, errors.ConfigurationError) and "Sessions are not supported" in str(error)


def is_outage(error: Exception) -> bool:
    """Return whether an error is temporary, so that the same command may succeed in a moment."""
    if not isinstance(error, errors.PyMongoError):
        return False
    details = getattr(error, "details", None)
    # Even a refusal, such as a duplicate key, is uncertain until a majority of nodes has the data that caused it.
    unconfirmed = isinstance(details, dict) and bool(details.get("writeConcernErrors"))
    lost = isinstance(error, errors.ConnectionFailure | errors.WriteConcernError)
    return (
        lost
        or unconfirmed
        or error.timeout
        or is_sessionless(error)
        or any(map(error.has_error_label, _TRANSIENT_LABELS))
        or bool(_codes(error) & _TRANSIENT_CODES)
    )


def _codes(error: Exception) -> set[int | None]:
    """Return the server's error code for each write that failed, or else for the command as a whole."""
    details = getattr(error, "details", None)
    if not isinstance(details, dict):
        return set()
    failures = details.get("writeErrors") or [details]
    return {failure.get("code") for failure in failures}


def is_duplicate(error: Exception) -> bool:
    """Return whether an error says that an insert's id was taken."""
    return DUPLICATE_KEY in _codes(error)


def translated(error: Exception) -> Exception | None:
    """Return Wakeline's exception for a driver's error that is not an outage, or None if there is no equivalent."""
    if isinstance(error, UnicodeEncodeError):
        return Invalid("A key, name or message holds a lone surrogate, which is not text. Leave it out")
    if isinstance(error, errors.DocumentTooLarge) or _TOO_LARGE in _codes(error):
        return LimitExceeded("A record would be larger than MongoDB's 16 MiB. Store less at once")
    if is_duplicate(error):
        return Stale()
    return None


def cause_of(error: Exception) -> str:
    """Return a driver's error message without its dump of the topology or of the documents being written."""
    return re.split(r" \(configured timeouts|, Timeout: |, full error: ", str(error))[0]


def is_worth_logging(line: logging.LogRecord) -> bool:
    """Return False for the traceback that the driver logs when it cannot clean up on a node that is down.

    The store logs its own warning about an outage.
    """
    if line.name != "pymongo.client" or not line.exc_info:
        return True
    return not isinstance(line.exc_info[1], errors.ConnectionFailure)


def refusal_of(error: errors.OperationFailure) -> str:
    """Return the server's reason for refusing a command, without the documents that the driver would quote."""
    details = error.details or {}
    failures = details.get("writeErrors") or [details]
    return str(failures[0].get("errmsg", "no reason given")).rstrip(".")


def without_secrets(url: str) -> str:
    """Return only the scheme, hosts and database of a URL, so that it is safe to show even if it is malformed."""
    scheme = ""
    if match := re.match(r"[\w+]+://", url):
        scheme = match[0]
    credentials, _, address = url.removeprefix(scheme).rpartition("@")
    # After a question mark, an @ may end the password or lie in an option, and either side could be secret.
    if "?" in credentials:
        return f"{scheme}..."
    return scheme + address.partition("?")[0]
