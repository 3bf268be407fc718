"""Small types that link to nothing."""

from typing import Any, Self

from wakeline.agents import agent as agents
from wakeline.entities.classes.catalog import plan_of, stored_name
from wakeline.entities.values.entity import Entity
from wakeline.records import executions, messages, threads
from wakeline.records.executions import StopReason
from wakeline.schema.decorators import description_of, enums, object_type, plain
from wakeline.schema.scalars import JSON, SafeInt
from wakeline.tools.define import tool as tools

enums(StopReason)


@object_type
class Usage:
    """Tokens that a model read and wrote."""

    input_tokens: SafeInt = plain("Read.")
    output_tokens: SafeInt = plain("Written.")

    @classmethod
    def of(cls, usage: messages.Usage) -> Self:
        """A recorded usage."""
        return cls(input_tokens=SafeInt(usage.input_tokens), output_tokens=SafeInt(usage.output_tokens))


@object_type
class Continuation:
    """Whether a turn goes on after a step."""

    should_continue: bool = plain("Whether another step follows.")
    stop_reason: StopReason | None = plain("Why not.")
    message: str | None = plain("The reason in words.")
    source: str | None = plain("The hook, limit or policy that gave the reason.")

    @classmethod
    def of(cls, it: executions.Continuation) -> Self:
        """A recorded continuation."""
        return cls(should_continue=it.should_continue, stop_reason=it.stop_reason, message=it.message, source=it.source)


@object_type
class ThreadConfig:
    """What a thread has in place of its agent's settings. Null leaves a setting as the agent has it."""

    model: str | None = plain("As provider:name.")
    instructions: str | None = plain("Plain text, never a template.")
    enabled_tools: list[str] | None = plain("Those of the agent's tools that its model is offered.")
    history_limit: int | None = plain("How many messages a request carries at most.")

    @classmethod
    def of(cls, it: threads.ThreadConfig) -> Self:
        """A recorded config."""
        enabled = None if it.enabled_tools is None else list(it.enabled_tools)
        return cls(model=it.model, instructions=it.instructions, enabled_tools=enabled, history_limit=it.history_limit)


@object_type
class ThreadState:
    """An app's own data for a thread."""

    data: JSON | None = plain("Any JSON.")
    version: int | None = plain("A label of the app's own.")

    @classmethod
    def of(cls, state: threads.ThreadState | None) -> Self | None:
        """A recorded state, if there is one."""
        return cls(data=state.data, version=state.version) if state else None


@object_type
class Tool:
    """A function that a model can call."""

    name: str = plain("What it is called by.")
    description: str | None = plain("What the model reads about it.")
    input_schema: JSON = plain("The JSON Schema of its arguments.")
    output_schema: JSON | None = plain("The JSON Schema of its result.")

    @classmethod
    def of(cls, tool: tools.Tool[..., Any]) -> Self:
        """One of the app's tools."""
        takes, gives = JSON(tool.input_schema), JSON(tool.output_schema)
        return cls(name=tool.name, description=tool.description, input_schema=takes, output_schema=gives)


@object_type
class Agent:
    """Instructions and tools that a thread can talk to."""

    name: str = plain("What threadCreate asks for.")
    description: str | None = plain("What it is for.")
    examples: list[str] = plain("Messages to suggest to a new user.")
    tools: list[Tool] = plain("The tools that it can call.")
    modes: list[str] = plain("The modes that its threads can be in.")

    @classmethod
    def of(cls, agent: agents.Agent) -> Self:
        """One of the app's agents."""
        own = [*map(Tool.of, agent.tools.values())]
        return cls(
            name=agent.name,
            description=agent.description,
            examples=list(agent.examples),
            tools=own,
            modes=list(agent.modes),
        )


@object_type
class EntityType:
    """One of the app's entity classes."""

    name: str = plain("Its stored name.")
    description: str | None = plain("Its docstring.")
    key: str | None = plain("The field that is its business key.")
    json_schema: JSON = plain("The JSON Schema of its data.")

    @classmethod
    def of(cls, entity: type[Entity]) -> Self:
        """An entity class."""
        schema = JSON(entity.model_json_schema(by_alias=False))
        description = description_of(entity) or None
        return cls(name=stored_name(entity), description=description, key=plan_of(entity).key, json_schema=schema)
