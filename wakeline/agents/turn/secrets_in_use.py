"""The secrets that an agent's code can get at, which are kept out of the errors that this code raises."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from wakeline.agents.env.env import AgentEnv
from wakeline.errors import SECRETS_IN_USE, WakelineError
from wakeline.tools.call.secret_arguments import masked_values, secret_values, spellings, values_of_frames


@contextmanager
def hiding_secrets(env: AgentEnv[Any], *calls: tuple[Any, Any]) -> Iterator[None]:
    """Mask secrets in the errors that are reported during a block. They are looked for only once there is an error.

    They are those of the agent's context, of its thread's calls, of `calls` (each as its given and its shown
    arguments), and of the variables of the code that raised.
    """
    outer = SECRETS_IN_USE.get()

    def find(error: BaseException | None) -> list[str]:
        pairs = list(calls)
        for entry in env.conversation.projection.calls.values():
            pairs += [(entry.given, entry.execution.arguments), (entry.call.arguments, entry.shown)]
        found = [value for given, shown in pairs for value in masked_values(given, shown)]
        with suppress(WakelineError):  # The error may be that a mode's parameters do not fit.
            found += secret_values(value for layer in env.context.maps for value in layer.values())
        found += secret_values(values_of_frames(error))
        return sorted({*spellings(found), *outer(None)}, key=len, reverse=True)

    token = SECRETS_IN_USE.set(find)
    try:
        yield
    finally:
        SECRETS_IN_USE.reset(token)
