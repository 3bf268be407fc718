"""Handlers that run in place of a plain call."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic_core

from wakeline.entities.codec.validation import short_repr
from wakeline.errors import DefinitionError, Invalid, NotFound
from wakeline.records import log
from wakeline.records.text import plain_json, require_size
from wakeline.tools.injection import Signature

if TYPE_CHECKING:
    from wakeline.agents.env.env import AgentEnv

F = TypeVar("F", bound=Callable[..., Any])


class Modes:
    """An agent's modes, and its thread's stack of them. Iterating gives the names of all that it has."""

    def __init__(self, env: "AgentEnv") -> None:
        self._env, self._handlers = env, env.definition.modes

    def __call__(self, name: str) -> Callable[[F], F]:
        """Register a mode's handler, which returns the answer, or None to have the agent carry on as usual.

        After an approval or a crash it runs again from its top. What it had done through the agent then gives its
        recorded result, so it must do the same things in the same order.
        """
        if not (isinstance(name, str) and name):
            raise DefinitionError('Name the mode, as in @agent.modes("research")')

        def register(function: F) -> F:
            signature = Signature(function)
            signature.check(self._env.injectable_types)
            signature.require_injected("a mode's handler")
            if name in self._handlers:
                raise DefinitionError(f"{signature.name}: the mode {name} has a handler already. Give it another name")
            self._handlers[name] = signature
            return function

        return register

    @property
    def stack(self) -> list[str]:
        """The modes that the thread is in. The last is on top."""
        modes = run.modes if (run := self._env.run) else self._env.conversation.projection.settings.modes
        return [each.mode for each in modes]

    async def enter(self, name: str, /, **parameters: Any) -> None:
        """Put a mode on top. Its handler, and the tools under it, get the parameters through `Context("name")`."""
        await self._switch(name, self._checked(name, parameters))

    async def exit(self) -> None:
        """Leave the mode that is on top, if there is one."""
        await self._switch(None, {})

    def schedule(self, name: str | None, /, **parameters: Any) -> None:
        """At the next call, put this mode in the place of the one on top. None only leaves that one."""
        record = log.ModeScheduled(mode=name, parameters=self._checked(name, parameters))
        self._env.on_loop(lambda: self._env.writer.note("mode", record))

    def _checked(self, name: str | None, parameters: Any) -> dict[str, Any]:
        """A mode's parameters as they are stored. Raises `NotFound` or `Invalid`."""
        if name is not None and name not in self._handlers:
            raise NotFound(f"There is no mode {short_repr(name)}. The modes are: {', '.join(self._handlers) or 'none'}")
        if not isinstance(parameters, dict):
            raise Invalid(f"The parameters must be a JSON object, not {short_repr(parameters)}")
        stored: dict[str, Any] = plain_json(parameters, "parameters")
        require_size("The parameters", len(pydantic_core.to_json(stored)))
        return stored

    async def _switch(self, name: str | None, parameters: dict[str, Any]) -> None:
        writer, settings = self._env.writer, (await self._env.conversation.open()).projection.settings
        writer.note("mode", *settings.switching(name, parameters, replacing=False))
        await writer.flush()

    def __iter__(self) -> Iterator[str]:
        return iter(self._handlers)
