"""`agent.config`: an agent's settings."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic

from wakeline.agents.define.settings import PROVIDER_PREFIXES, SETTINGS, checked_settings
from wakeline.agents.env import assignments
from wakeline.agents.env.env import AgentEnv, AgentT
from wakeline.agents.env.scopes import Scope


class AgentConfig(Mapping[str, Any], Generic[AgentT]):
    """An agent's settings, which can be read and assigned as items or as attributes.

    A setting comes from the first of these that has it: the open scopes, the turn, the thread's config, the agent.
    """

    _env: AgentEnv[AgentT]

    def __init__(self, env: AgentEnv[AgentT]) -> None:
        object.__setattr__(self, "_env", env)

    def __call__(self, **settings: Any) -> Scope[AgentT]:
        """Override settings for the length of a `with` block."""
        return self._env.scope("config", checked_settings(settings))

    def __getitem__(self, name: str) -> Any:
        return self._env.config[name]

    def __setitem__(self, name: str, value: Any) -> None:
        layers = [self._env.definition.config, *self._env.scoped("config")]
        layers[-1].update(checked_settings({name: value}))
        assignments.record(self._env, name, value, config=True)

    def __getattr__(self, name: str) -> Any:
        if name not in SETTINGS and not name.startswith(PROVIDER_PREFIXES):
            raise AttributeError(f"An agent has no setting {name}")
        return self._env.config.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __iter__(self) -> Iterator[str]:
        return iter(self._env.config)

    def __len__(self) -> int:
        return len(self._env.config)
