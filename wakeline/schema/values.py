"""Small GraphQL types that are plain values and load nothing from the store."""

from typing import Any, Self

from wakeline.agents import agent as agents
from wakeline.entities.classes.catalog import special_fields, stored_name
from wakeline.entities.values.entity import Entity
from wakeline.records import executions, messages, threads
from wakeline.records.executions import StopReason
from wakeline.schema.decorators import description_of, enums, object_type, plain
from wakeline.schema.scalars import JSON, DecimalText, SafeInt
from wakeline.tools.define import tool as tools

enums(StopReason)


@object_type
class Usage:
    """The tokens that a model read and wrote, and their cost. Where a provider gave no figure, it is estimated."""

    input_tokens: SafeInt = plain("The number of tokens that the model read.")
    output_tokens: SafeInt = plain("The number of tokens that the model wrote.")
    cached_tokens: SafeInt = plain("How many of the input tokens the provider read from its cache.")
    reasoning_tokens: SafeInt = plain("How many of the output tokens were reasoning.")
    cost: DecimalText | None = plain("The cost in US dollars. Null if any price is unknown, or no token was used.")

    @classmethod
    def of(cls, usage: messages.Usage) -> Self:
        """Build the GraphQL object for recorded usage."""
        return cls(
            input_tokens=SafeInt(usage.input_tokens),
            output_tokens=SafeInt(usage.output_tokens),
            cached_tokens=SafeInt(usage.cached_tokens),
            reasoning_tokens=SafeInt(usage.reasoning_tokens),
            cost=None if usage.cost is None else DecimalText(f"{usage.cost.normalize():f}"),
        )


@object_type
class Continuation:
    """The decision on whether a turn goes on after a step."""

    should_continue: bool = plain("Whether another step follows.")
    stop_reason: StopReason | None = plain("Why the turn stops, if it does.")
    message: str | None = plain("The reason in words.")
    source: str | None = plain("The hook, limit or policy that gave the reason.")

    @classmethod
    def of(cls, record: executions.Continuation) -> Self:
        """Build the GraphQL object for a recorded continuation."""
        return cls(
            should_continue=record.should_continue,
            stop_reason=record.stop_reason,
            message=record.message,
            source=record.source,
        )


@object_type
class ThreadConfig:
    """The settings that a thread has in place of its agent's. Null means that the agent's setting applies."""

    model: str | None = plain("The model to use, as provider:name.")
    instructions: str | None = plain("The instructions to use, as plain text and never as a template.")
    enabled_tools: list[str] | None = plain("The names of the agent's tools to offer the model.")
    history_limit: int | None = plain("The most messages that a request to the model carries.")

    @classmethod
    def of(cls, config: threads.ThreadConfig) -> Self:
        """Build the GraphQL object for a thread's recorded config."""
        return cls(
            model=config.model,
            instructions=config.instructions,
            enabled_tools=None if config.enabled_tools is None else list(config.enabled_tools),
            history_limit=config.history_limit,
        )


@object_type
class ThreadState:
    """An app's own data for a thread."""

    data: JSON | None = plain("The state, which can be any JSON.")
    version: int | None = plain("A version number that the app gives its state.")

    @classmethod
    def of(cls, state: threads.ThreadState | None) -> Self | None:
        """Build the GraphQL object for a thread's recorded state, or return None if there is no state."""
        return cls(data=state.data, version=state.version) if state else None


@object_type
class Tool:
    """A function that a model can call."""

    name: str = plain("The name by which the tool is called.")
    description: str | None = plain("The description of the tool that the model reads.")
    input_schema: JSON = plain("The JSON Schema of the tool's arguments.")
    output_schema: JSON | None = plain("The JSON Schema of the tool's result.")

    @classmethod
    def of(cls, tool: tools.Tool[..., Any]) -> Self:
        """Build the GraphQL object for one of the app's tools."""
        return cls(
            name=tool.name,
            description=tool.description,
            input_schema=JSON(tool.input_schema),
            output_schema=JSON(tool.output_schema),
        )


@object_type
class Agent:
    """An agent that a thread can talk to: instructions, tools and a model."""

    name: str = plain("The agent's name, which threadCreate takes.")
    description: str | None = plain("A description of what the agent is for.")
    examples: list[str] = plain("Messages to suggest to a new user.")
    tools: list[Tool] = plain("The tools that the agent can call.")
    modes: list[str] = plain("The modes that the agent's threads can be in.")

    @classmethod
    def of(cls, agent: agents.Agent) -> Self:
        """Build the GraphQL object for one of the app's agents."""
        return cls(
            name=agent.name,
            description=agent.description,
            examples=list(agent.examples),
            tools=[Tool.of(tool) for tool in agent.tools.values()],
            modes=list(agent.modes),
        )


@object_type
class EntityType:
    """One of the app's entity classes."""

    name: str = plain("The name under which the class is stored.")
    description: str | None = plain("The class's docstring.")
    key: str | None = plain("The name of the field that is the class's business key.")
    json_schema: JSON = plain("The JSON Schema of the class's data.")

    @classmethod
    def of(cls, entity: type[Entity]) -> Self:
        """Build the GraphQL object for an entity class."""
        schema = JSON(entity.model_json_schema(by_alias=False))
        description = description_of(entity) or None
        return cls(
            name=stored_name(entity), description=description, key=special_fields(entity).key, json_schema=schema
        )
