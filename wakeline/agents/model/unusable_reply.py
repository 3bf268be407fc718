"""The errors for a request that the provider answered, but not with a reply that can be used."""

from wakeline.errors import ErrorKind, ModelError
from wakeline.records.messages import Usage


class UnusableReply(ModelError):
    """The error for a reply that broke off or is empty. `usage` has the tokens that the provider counted for it."""

    def __init__(self, message: str, usage: Usage) -> None:
        super().__init__(message, ErrorKind.TIMEOUT)
        self.usage = usage


class EmptyReply(UnusableReply):
    """The error for a finished reply that has neither text nor a call."""
