"""How a model's client tells the agent what a request has used, even if the request never returns a reply."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from wakeline.records.messages import Usage


@dataclass(slots=True)
class Progress:
    """The part of a request's progress that `LanguageModel.request` has no argument or result for."""

    on_other_output: Callable[[str], None]
    """Called with each piece of reasoning, and of a call's arguments. It raises to end the request."""
    reported: Usage | None = None
    """The provider's figures so far, or None if the provider never began an answer."""
    finished: bool = False
    """Whether the provider ended its answer, so that its figures are final."""


PROGRESS: ContextVar[Progress | None] = ContextVar("wakeline_request_progress", default=None)
