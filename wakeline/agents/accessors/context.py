"""`agent.context`: the values that `Context("key")` and the instructions draw on."""

from collections.abc import Iterator, MutableMapping
from typing import Any, Generic

from wakeline.agents.env import assignments
from wakeline.agents.env.env import AgentEnv, AgentT
from wakeline.agents.env.scopes import Scope
from wakeline.errors import DefinitionError
from wakeline.tools.injection import Lazy, MissingContext


class AgentContext(MutableMapping[str, Any], Generic[AgentT]):
    """An agent's context values, by key.

    A value comes from the first of these that has it: the open scopes, the modes' parameters, the turn, the thread,
    `Agent(context=...)`, the defaults of `client_context`, the providers.

    An assignment inside a scope lasts as long as that scope. Elsewhere in a turn it lasts for the turn, and outside a
    turn it changes the agent's own context.
    """

    def __init__(self, env: AgentEnv[AgentT]) -> None:
        self._env = env

    def __call__(self, **values: Any) -> Scope[AgentT]:
        """Add or override context values for the length of a `with` block."""
        return self._env.scope("context", values)

    async def resolve(self, key: str) -> Any:
        """Return a context value. Unlike `context[key]`, this also works if the value's provider is async."""
        value = self._look_up(key)
        return await value.make() if isinstance(value, Lazy) else value

    def __getitem__(self, key: str) -> Any:
        value = self._look_up(key)
        if not isinstance(value, Lazy):
            return value
        if not value.is_async:
            # A sync provider is called through a coroutine too. Unless it suspends, one `send` runs it to its end.
            resolving = self.resolve(key)
            try:
                resolving.send(None)
            except StopIteration as done:
                return done.value
            resolving.close()
        raise DefinitionError(f'The provider of {key} has to be awaited. Use Context("{key}") or context.resolve()')

    def _look_up(self, key: str) -> Any:
        values = self._env.context
        if key not in values:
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
