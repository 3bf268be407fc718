"""`Definition`: the parts of an agent that do not depend on any conversation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel

from wakeline.agents.define.component import AgentComponent
from wakeline.agents.define.error_policy import ErrorPolicy
from wakeline.agents.define.events import Route
from wakeline.agents.define.hooks import Hooks
from wakeline.agents.env.context_values import private_copy
from wakeline.agents.model.language_model import LanguageModel
from wakeline.entities.classes.secret_fields import holds_secrets
from wakeline.errors import DefinitionError
from wakeline.storage.keyring import SecretPlace
from wakeline.tools.call.secret_arguments import secrets_of_tools
from wakeline.tools.injection import Signature
from wakeline.tools.registry import CallableRegistry

StateSaving = Literal["explicit", "implicit"]


@dataclass(slots=True, kw_only=True)
class Definition:
    """The arguments that an agent was made with, and the functions that were registered on it since."""

    config: dict[str, Any]
    context: dict[str, Any]
    client_context: type[BaseModel] | None
    tools: CallableRegistry
    model: LanguageModel
    components: tuple[AgentComponent, ...]
    driver: Callable[[CallableRegistry, Any], Any]
    """A `DriverFactory`, which makes a driver from the tools and the executor. Those types lie in a higher layer."""
    policy: ErrorPolicy
    state_saving: StateSaving | None
    given_entities: bool
    """Whether the user passed `entities=`. Such a registry is shared between requests, and the default one is not."""
    version: str | None = None
    """The name that the user gave to this version of the agent."""
    made_in_turn: bool = False
    """Whether the code of a turn or request made the agent, whose texts may then hold a thread's data."""
    imposes_driver: bool = False
    """Whether the agent's sub-agents, at any depth, use this driver in place of their own."""
    hooks: Hooks = field(default_factory=Hooks)
    routes: list[Route] = field(default_factory=list)
    modes: dict[str, Signature] = field(default_factory=dict)
    providers: dict[str, Signature] = field(default_factory=dict)

    def check(self, name: str) -> None:
        """Raise `DefinitionError`, naming the agent, if an argument of `Agent(...)` has the wrong type or value."""
        if not callable(self.driver):
            raise DefinitionError(f"{name}: driver must be a class or function that takes the tools and the executor")
        if not isinstance(self.policy, ErrorPolicy):
            raise DefinitionError(f'{name}: error_policy must be like ErrorPolicy(tool="stop"), not {self.policy!r}')
        if self.state_saving not in (None, "explicit", "implicit"):
            raise DefinitionError(f'{name}: state_saving must be "explicit" or "implicit", not {self.state_saving!r}')
        version = self.version
        if version is not None and not (isinstance(version, str) and version.isprintable() and 0 < len(version) <= 100):
            raise DefinitionError(f'{name}: version must be a line of 1 to 100 characters, as in Agent(version="2.1")')
        model = self.client_context
        if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise DefinitionError(f"{name}: client_context must be a Pydantic model class, not {model!r}")
        for component in self.components:
            if not isinstance(component, AgentComponent):
                raise DefinitionError(
                    f"{name}: {component!r} is no component. Give an instance of an AgentComponent subclass"
                )

    def secrets(self) -> Iterator[SecretPlace]:
        """Yield the secrets that the agent's tools take, and those that a client can give to it or to its modes."""
        yield from secrets_of_tools(self.tools.values())
        if self.client_context:
            for name, each in self.client_context.model_fields.items():
                if holds_secrets(each.annotation):
                    yield SecretPlace(f"{self.client_context.__name__}.{name}")
        for mode, handler in self.modes.items():
            for key in handler.secret_keys.keys() - self.context.keys() - self.providers.keys():
                yield SecretPlace(f"mode {mode}({key})")

    def copy(self) -> "Definition":
        """Return a copy whose settings, context, tools and handlers can be changed without affecting this one."""
        return replace(
            self,
            config=dict(self.config),
            context=private_copy(self.context),
            tools=self.tools._copy(),
            routes=list(self.routes),
            modes=dict(self.modes),
            providers=dict(self.providers),
        )
