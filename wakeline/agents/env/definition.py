"""What an agent is made with, apart from any conversation."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from wakeline.agents.define.component import AgentComponent
from wakeline.agents.define.error_policy import ErrorPolicy
from wakeline.agents.define.events import Route
from wakeline.agents.define.hooks import Hooks
from wakeline.agents.model import LanguageModel
from wakeline.errors import DefinitionError
from wakeline.records.text import plain_copy
from wakeline.tools.injection import Signature
from wakeline.tools.registry import CallableRegistry

if TYPE_CHECKING:
    from wakeline.agents.step.drivers import DriverFactory


@dataclass(slots=True, kw_only=True)
class Definition:
    """An agent's own settings and code."""

    config: dict[str, Any]
    context: dict[str, Any]
    client_context: type[BaseModel] | None
    tools: CallableRegistry
    model: LanguageModel
    components: tuple[AgentComponent, ...]
    driver: "DriverFactory"
    policy: ErrorPolicy
    state_saving: "StateSaving | None"
    given_entities: bool
    """Whether its registry is the user's, and so meant to be shared, and not one in memory that came with it."""
    imposes_driver: bool = False
    """Whether its sub-agents, at any depth, use its driver in place of their own."""
    hooks: Hooks = field(default_factory=Hooks)
    routes: list[Route] = field(default_factory=list)
    modes: dict[str, Signature] = field(default_factory=dict)
    providers: dict[str, Signature] = field(default_factory=dict)

    def check(self, name: str) -> None:
        """Raise `DefinitionError` for a part of the wrong kind."""
        if not callable(self.driver):
            raise DefinitionError(f"{name}: driver must be a class or function that takes the tools and the executor")
        if not isinstance(self.policy, ErrorPolicy):
            raise DefinitionError(f'{name}: error_policy must be like ErrorPolicy(tool="stop"), not {self.policy!r}')
        if self.state_saving not in (None, "explicit", "implicit"):
            raise DefinitionError(f'{name}: state_saving must be "explicit" or "implicit", not {self.state_saving!r}')
        if (model := self.client_context) is not None and not (
            isinstance(model, type) and issubclass(model, BaseModel)
        ):
            raise DefinitionError(f"{name}: client_context must be a Pydantic model class, not {model!r}")
        for each in self.components:
            if not isinstance(each, AgentComponent):
                raise DefinitionError(
                    f"{name}: {each!r} is no component. Give an instance of an AgentComponent subclass"
                )

    def copy(self) -> "Definition":
        """One that can be changed apart from this."""
        return replace(
            self,
            config=dict(self.config),
            context=plain_copy(self.context),
            tools=self.tools._copy(),
            routes=list(self.routes),
            modes=dict(self.modes),
            providers=dict(self.providers),
        )


StateSaving = Literal["explicit", "implicit"]
