"""`agent.modes`: registering the handlers that take charge of a turn, and switching between them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pydantic_core

from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.mode_parameters import parameter_values, stored_parameters
from wakeline.entities.codec.field_errors import short_repr
from wakeline.errors import DefinitionError, Invalid, NotFound
from wakeline.records import log
from wakeline.records.text import plain_json, require_size
from wakeline.tools.injection import Signature

F = TypeVar("F", bound=Callable[..., Any])


class Modes:
    """An agent's registered modes, and the stack of modes that its thread is in. Iterate it for all their names."""

    def __init__(self, env: AgentEnv[Any]) -> None:
        self._env = env
        self._handlers = env.definition.modes

    def __call__(self, name: str) -> Callable[[F], F]:
        """Register a mode's handler. The handler returns the turn's answer, or None to let the model answer as usual.

        After an approval or a crash, the handler runs again from its top. Each thing that it had already done through
        the agent then returns its recorded result, so the handler must do the same things in the same order.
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
        """The names of the modes that the thread is in, from the bottom of the stack to its top."""
        if run := self._env.run:
            return [each.mode for each in run.modes]
        return [each.mode for each in self._env.conversation.projection.settings.modes]

    async def enter(self, name: str, /, **parameters: Any) -> None:
        """Put a mode on top of the stack. Its handler and tools read each parameter with `Context("key")`."""
        await self._switch(name, self._checked(name, parameters))

    async def exit(self) -> None:
        """Leave the mode that is on top of the stack, if the thread is in any."""
        await self._switch(None, {})

    def schedule(self, name: str | None, /, **parameters: Any) -> None:
        """Replace the top mode with the named mode when the next call starts. With None, only leave the top mode."""
        record = log.ModeScheduled(mode=name, parameters=self._checked(name, parameters))
        self._env.on_loop(lambda: self._env.writer.note("mode", record))

    def _checked(self, name: str | None, parameters: Any) -> dict[str, Any]:
        """Return a mode's parameters as stored. Raise `NotFound` for an unknown mode, or `Invalid` for bad values."""
        if name is not None and name not in self._handlers:
            raise NotFound(f"There is no mode {short_repr(name)}. The modes are: {', '.join(self._handlers) or 'none'}")
        if not isinstance(parameters, dict):
            raise Invalid(f"The parameters must be a JSON object, not {short_repr(parameters)}")
        definition = self._env.definition
        stored: dict[str, Any] = plain_json(stored_parameters(definition, name, parameters), "parameters")
        if name is not None:
            parameter_values(definition, name, stored)
            self._env.conversation.view.store._keyring.declare(definition.secrets())
        require_size("The parameters", len(pydantic_core.to_json(stored)))
        return stored

    async def _switch(self, name: str | None, parameters: dict[str, Any]) -> None:
        """Enter a mode, or with None leave the top mode, and write that to the thread log at once."""
        writer = self._env.writer
        thread_log = await self._env.conversation.open()
        settings = thread_log.projection.settings
        writer.note("mode", *settings.mode_switch_records(name, parameters, replacing=False), asked=[name, parameters])
        await writer.flush()

    def __iter__(self) -> Iterator[str]:
        return iter(self._handlers)
