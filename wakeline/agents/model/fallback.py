"""Going on to the next of several models when one is down.

The model library's `FallbackModel` gives up once a stream has begun, and hides which model each request went to.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from wakeline.errors import DefinitionError, ErrorKind, ModelError, ModelInaccessible
from wakeline.records.messages import Reply

logger = logging.getLogger("wakeline")
M = TypeVar("M")
OnText = Callable[[str], None]
_PASSING = (ErrorKind.TIMEOUT, ErrorKind.RATE_LIMIT)


def checked_models(given: Any) -> Any:
    """Return one model as it is, and several as a tuple. Raise `DefinitionError` for a list that cannot be used."""
    if not isinstance(given, list | tuple):
        return given
    if not given or any(not each or isinstance(each, list | tuple) for each in given):
        raise DefinitionError(f'A list of models is like model=["openai:first", "anthropic:fallback"], not {given!r}')
    return given[0] if len(given) == 1 else tuple(given)


async def first_answer(
    models: Sequence[M], send: Callable[[M], Awaitable[Reply]], may_go_on: Callable[[], bool] = lambda: True
) -> Reply:
    """Return the reply of the first model that is not down. An error in the request itself is raised at once.

    If all are down, raise the error that is likely to pass soonest, so that the error policy tries them all again.
    """
    errors: list[ModelError] = []
    for model in models:
        if errors:
            logger.warning("Going on to the next model. %s", errors[-1])
        try:
            return await send(model)
        except ModelError as error:
            is_down = error.kind in _PASSING or isinstance(error, ModelInaccessible)
            if not (is_down and may_go_on()):
                raise
            errors.append(error)
    raise min(errors, key=lambda error: (error.kind not in _PASSING, error.retry_after or 0))


async def first_whole_stream(
    models: Sequence[M], send: Callable[[M, OnText | None], Awaitable[Reply]], on_text: OnText | None
) -> Reply:
    """Do as `first_answer` for a caller that cannot take text back: go on only while it has been given none."""
    started = False

    def take(piece: str) -> None:
        nonlocal started
        if on_text:
            started = True
            on_text(piece)

    return await first_answer(models, lambda model: send(model, take), lambda: not started)
