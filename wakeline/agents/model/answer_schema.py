"""How a typed answer's schema reaches the client. `LanguageModel.request`, which apps override, cannot carry it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from wakeline.agents.define.output import AnswerFormat

_wanted: ContextVar[AnswerFormat | None] = ContextVar("answer_format", default=None)


@contextmanager
def asking_for(answer_format: AnswerFormat | None) -> Iterator[None]:
    """Let the requests in this block use the provider's structured output for answers in the given format."""
    token = _wanted.set(answer_format)
    try:
        yield
    finally:
        _wanted.reset(token)


def answer_schema(instructions: str) -> dict[str, Any] | None:
    """Return the JSON Schema that a request's answer must fit. A request that does not ask for it gets None."""
    wanted = _wanted.get()
    if wanted and wanted.instructions in instructions:  # A summary's request, for one, has other instructions.
        return wanted.schema
    return None
