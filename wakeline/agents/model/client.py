"""The client that sends requests through the model library. `LanguageModel` imports this module on first use."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast

from pydantic_ai.direct import model_request_stream
from pydantic_ai.exceptions import AgentRunError, FallbackExceptionGroup, UserError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from wakeline.agents.model.answer_schema import answer_schema
from wakeline.agents.model.chat_templates import fitted
from wakeline.agents.model.failures import request_failure, setup_failure
from wakeline.agents.model.history import to_history
from wakeline.agents.model.language_model import ToolSpec
from wakeline.agents.model.reply import read_reply
from wakeline.agents.model.structured_output import plain_answer, refuses_schema, with_answer_tool, with_schema
from wakeline.agents.model.usage import report_unanswered, reporting_usage
from wakeline.errors import ModelError
from wakeline.records.messages import Message, Reply


class Client:
    """A `ModelClient` that sends requests to one model, over one pool of connections on one event loop."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._fitted = fitted(model)
        self._refused_schemas: set[str] = set()
        """The schemas, as text, for which the server has refused structured output."""
        self._lifetime = _hold_open(model)

    @classmethod
    async def open(cls, given: str | Model) -> Self:
        """Return a client for a model's name or instance. Raise `ModelError` if the model cannot be set up.

        A client that is opened by name owns its connections. An instance's connections belong to the code that made it.
        """
        if isinstance(given, Model):
            await asyncio.to_thread(_warm_up, given)
            return cls(given)
        if not isinstance(given, str):
            raise ModelError(f"A model is a name such as `provider:name` or a pydantic-ai Model, not {type(given)}")
        try:
            client = cls(await asyncio.to_thread(lambda: _warm_up(infer_model(given))))
        except Exception as error:
            raise setup_failure(given, error) from error
        await anext(client._lifetime)
        return client

    @property
    def context_window(self) -> int | None:
        """The most tokens of a request and its reply, if the model's profile or `genai-prices` has the figure."""
        return self._model.context_window

    async def close(self) -> None:
        """Close the connections that this client owns."""
        await self._lifetime.aclose()

    async def request(
        self,
        instructions: str,
        messages: Iterable[Message],
        tools: Sequence[ToolSpec],
        on_text: Callable[[str], None] | None,
        settings: Mapping[str, Any],
    ) -> Reply:
        """Send one streamed request, with no retry, and return the reply. Raise `ModelError` if the request fails."""
        parameters = ModelRequestParameters(function_tools=[_definition(tool) for tool in tools])
        if "max_retries" not in self._model.unsupported_settings:
            settings = {**settings, "max_retries": 0}  # The agent's error policy does the retrying.
        history = to_history(instructions, messages)
        max_tokens = {**(self._model.settings or {}), **settings}.get("max_tokens")

        async def send(parameters: ModelRequestParameters) -> Reply:
            # The direct API skips this step, which recasts late system messages for providers that refuse them.
            prepared = self._fitted.prepare_messages(history, parameters)
            async with model_request_stream(
                self._fitted,
                prepared,
                model_settings=cast(ModelSettings, settings),
                model_request_parameters=parameters,
            ) as stream:
                with reporting_usage(stream):
                    return await read_reply(stream, on_text, max_tokens)

        try:
            schema = answer_schema(instructions)
            if not schema or str(schema) in self._refused_schemas:
                return await send(parameters)
            structured = with_schema(self._model, parameters, schema) or with_answer_tool(parameters, schema)
            if structured is None:
                return await send(parameters)
            try:
                return plain_answer(await send(structured), structured, schema)
            except (AgentRunError, UserError) as error:
                if not refuses_schema(error):
                    raise
            reply = await send(parameters)  # The instructions still ask for the schema.
            self._refused_schemas.add(str(schema))
            return reply
        except (AgentRunError, UserError, FallbackExceptionGroup) as error:
            report_unanswered(error)
            raise request_failure(self._model, error, settings.get("extra_headers") or {}) from error


async def _hold_open(model: Model) -> AsyncGenerator[None, None]:
    """Keep a model's connections open from this generator's first step until the generator is closed.

    An event loop closes its generators as it ends, so a script that never calls `close` leaks no socket.
    """
    async with model:
        yield


def _warm_up(model: Model) -> Model:
    """Trigger the lazy imports that would otherwise block the event loop during the first request."""
    with suppress(NotImplementedError):  # A fallback model has no profile of its own.
        _ = model.profile
    for resource in ("chat", "responses", "beta"):
        getattr(model.provider and model.provider.client, resource, None)
    return model


def _definition(tool: ToolSpec) -> ToolDefinition:
    # Not strict: any argument may be a reference string, whatever its type.
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.input_schema, strict=False
    )
