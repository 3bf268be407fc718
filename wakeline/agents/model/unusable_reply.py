"""The errors for a request that the provider answered, but not with a reply that can be used."""

from wakeline.errors import ErrorKind, ModelError


class UnusableReply(ModelError):
    """The error for a reply that broke off or is empty."""

    def __init__(self, message: str) -> None:
        super().__init__(message, ErrorKind.TIMEOUT)


class EmptyReply(UnusableReply):
    """The error for a finished reply that has neither text nor a call."""
