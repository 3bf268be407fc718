"""Fitting a history to the chat template of an open model, which is stricter than the API that serves the model.

Many templates take one system message, at the start. Some also demand that the user and the assistant take turns.
"""

import copy
import itertools
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

NO_ANSWER = "(I have read the results.)"
_OPEN_APIS = {"OpenAIChatModel", "OpenAIResponsesModel", "HuggingFaceModel", "MistralModel", "GroqModel"}
"""The library's classes for the APIs that serve open models. They go by name, since each needs its own package."""
_ABOUT_ORDER = re.compile(
    r"alternat|(unexpected|expected last) role|consecutive|successive|system message|user and assistant roles", re.I
)


def is_openai_model(model: Model) -> bool:
    """Return whether a model is one that only OpenAI makes, to judge by its name."""
    return bool(re.match(r"(ft:)?(gpt-\d|o\d|chatgpt)", model.model_name))


def fitted(model: Model) -> Model:
    """Return a model that fits each history to its server, or the given model if its API has no chat templates."""
    if isinstance(model, FallbackModel):
        chain = copy.copy(model)
        chain.models = [fitted(each) for each in model.models]
        return chain
    if _OPEN_APIS & {cls.__name__ for cls in type(_innermost(model)).__mro__}:
        return _TemplateModel(model)
    return model


class _TemplateModel(WrapperModel):
    """A model that sends one system message, and makes the roles alternate once its server has asked for that."""

    def __init__(self, wrapped: Model) -> None:
        super().__init__(wrapped)
        self._must_alternate = False
        # With this profile the library recasts a late system message as the user's, and marks any forged one.
        self._recaster = copy.copy(_innermost(wrapped))
        vars(self._recaster)["profile"] = {**wrapped.profile, "supports_inline_system_prompts": False}

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        if is_openai_model(self):
            return self.wrapped.prepare_messages(messages, model_request_parameters)
        return self._with_one_system_message(messages, model_request_parameters)

    def _with_one_system_message(
        self, messages: list[ModelMessage], parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        history = self._recaster.prepare_messages(messages, parameters)
        return [_joined(message, SystemPromptPart) for message in history]

    def _strictest(self, prepared: list[ModelMessage]) -> list[ModelMessage]:
        """Return a prepared history as the strictest template takes it."""
        if is_openai_model(self):  # Servers such as llama.cpp and LocalAI answer to OpenAI's names too.
            prepared = self._with_one_system_message(prepared)
        return list(_alternating(prepared))

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *arguments: Any, **options: Any
    ) -> AsyncIterator[StreamedResponse]:
        async with AsyncExitStack() as stack:

            async def send(history: list[ModelMessage]) -> StreamedResponse:
                return await stack.enter_async_context(self.wrapped.request_stream(history, *arguments, **options))

            if is_strict := self._must_alternate:
                messages = self._strictest(messages)
            try:
                stream = await send(messages)
            except ModelAPIError as error:
                if is_strict or not _ABOUT_ORDER.search(str(error)):
                    raise
                alternating = self._strictest(messages)
                if alternating == messages:
                    raise
                stream = await send(alternating)
                self._must_alternate = True
            yield stream


def _innermost(model: Model) -> Model:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return model


def _joined(message: ModelMessage, kind: type[SystemPromptPart | UserPromptPart]) -> ModelMessage:
    """Return a message in which neighbouring prompts of one kind are one prompt."""
    if not isinstance(message, ModelRequest):
        return message
    parts: list[ModelRequestPart] = []
    for of_kind, neighbours in itertools.groupby(message.parts, lambda part: isinstance(part, kind)):
        group: list[Any] = list(neighbours)
        if of_kind and len(group) > 1 and all(isinstance(part.content, str) for part in group):
            parts.append(kind("\n\n".join(part.content for part in group)))
        else:
            parts += group
    return replace(message, parts=parts)


def _alternating(history: list[ModelMessage]) -> Iterator[ModelMessage]:
    """Yield a history in which the user never speaks straight after the user or after a tool."""
    for each in history:
        message = _joined(each, UserPromptPart)
        if isinstance(message, ModelRequest):
            results = [part for part in message.parts if isinstance(part, ToolReturnPart)]
            others = [part for part in message.parts if not isinstance(part, ToolReturnPart)]
            if results and others:
                yield ModelRequest(results)
                yield ModelResponse([TextPart(NO_ANSWER)])
                message = replace(message, parts=others)
        yield message
