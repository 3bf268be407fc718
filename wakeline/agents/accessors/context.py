"""The values that `Context("key")` and the instructions draw on."""

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from wakeline.agents.env import assignments
from wakeline.agents.env.scopes import Scope
from wakeline.errors import DefinitionError
from wakeline.tools.injection import Lazy, MissingContext

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent
    from wakeline.agents.env.env import AgentEnv


class AgentContext(MutableMapping[str, Any]):
    """Layers, innermost first: scopes, mode parameters, the turn, the thread, `Agent(context=...)`, providers.

    A value that is set inside a scope lasts as long as that scope, one that is set in a turn lasts for the turn, and
    any other is the agent's own.
    """

    def __init__(self, env: "AgentEnv") -> None:
        self._env = env

    def __call__(self, **values: Any) -> "Scope[Agent]":
        """Other values for a block."""
        return self._env.scope("context", values)

    async def resolve(self, key: str) -> Any:
        """A value, even one whose provider has to be awaited."""
        value = self._found(key)
        return await value.make() if isinstance(value, Lazy) else value

    def __getitem__(self, key: str) -> Any:
        if not isinstance(value := self._found(key), Lazy):
            return value
        if not value.is_async:
            resolving = self.resolve(key)
            try:
                resolving.send(None)
            except StopIteration as done:
                return done.value
            resolving.close()
        raise DefinitionError(f'The provider of {key} has to be awaited. Use Context("{key}") or context.resolve()')

    def _found(self, key: str) -> Any:
        if key not in (values := self._env.context):
            raise MissingContext(f"The agent's context has no value {key!r}")
        return values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._env.innermost_context[key] = value
        assignments.record(self._env, key, value)

    def __delitem__(self, key: str) -> None:
        del self._env.innermost_context[key]
        assignments.record(self._env, key, deleted=True)

    def __contains__(self, key: object) -> bool:
        return key in self._env.context

    def __iter__(self) -> Iterator[str]:
        return iter(self._env.context)

    def __len__(self) -> int:
        return len(self._env.context)
