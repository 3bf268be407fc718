"""TODO."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from wakeline.agents.define.settings import _PROVIDERS, SETTINGS, checked
from wakeline.agents.env import assignments
from wakeline.agents.env.scopes import Scope

if TYPE_CHECKING:
    from wakeline.agents.agent import Agent
    from wakeline.agents.env.env import AgentEnv


class AgentConfig(Mapping[str, Any]):
    """The settings in force, as items or attributes: those of scopes, the turn, the thread, then the agent's own."""

    _env: "AgentEnv"

    def __init__(self, env: "AgentEnv") -> None:
        object.__setattr__(self, "_env", env)

    def __call__(self, **settings: Any) -> "Scope[Agent]":
        """Other settings for a block."""
        return self._env.scope("config", checked(settings))

    def __getitem__(self, name: str) -> Any:
        return self._env.config[name]

    def __setitem__(self, name: str, value: Any) -> None:
        [self._env.definition.config, *self._env.scoped("config")][-1].update(checked({name: value}))
        assignments.record(self._env, name, value, config=True)

    def __getattr__(self, name: str) -> Any:
        if name not in SETTINGS and not name.startswith(_PROVIDERS):
            raise AttributeError(f"An agent has no setting {name}")
        return self._env.config.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __iter__(self) -> Iterator[str]:
        return iter(self._env.config)

    def __len__(self) -> int:
        return len(self._env.config)
