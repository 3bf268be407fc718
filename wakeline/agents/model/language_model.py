"""`LanguageModel`, the public way to ask a model. Importing this module does not load the model library."""

import asyncio
import copy
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, Self

from wakeline.agents.define.component import AgentComponent
from wakeline.agents.model.fallback import checked_models, first_whole_stream
from wakeline.agents.model.redaction import storable_name
from wakeline.errors import ModelError
from wakeline.records.messages import Message, Reply

if TYPE_CHECKING:
    from pydantic_ai.models import Model

NO_MODEL = (
    "No model is set. Name one with `--model` or `WAKELINE_MODEL`, such as `openai:gpt-6.1-terra` with its key in "
    "`OPENAI_API_KEY`, or with `Agent(model=...)`."
)
_TRACED_AS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""OpenTelemetry's name for each provider that the model library names differently."""
_MAX_VARIANTS = 100


class ToolSpec(Protocol):
    """The name, description and argument schema by which a tool is offered to a model."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str | None: ...
    @property
    def input_schema(self) -> dict[str, Any]: ...


class ModelClient(Protocol):
    """An open connection to one model. `client.Client` implements it, in a module that is slow to import."""

    @property
    def context_window(self) -> int | None:
        """The most tokens of a request and its reply, if that is known."""

    async def request(
        self,
        instructions: str,
        messages: Iterable[Message],
        tools: Sequence[ToolSpec],
        on_text: Callable[[str], None] | None,
        settings: Mapping[str, Any],
    ) -> Reply:
        """Send one request, with no retry, and return the model's reply."""

    async def close(self) -> None:
        """Close the connections that this client owns."""


class LanguageModel(AgentComponent):
    """A component that sends requests to a model, given as a pydantic-ai name (`provider:name`) or instance.

    Given a list of models, it goes on to the next when one is down.
    """

    def __init__(self, model: "str | Model | Sequence[str | Model] | None") -> None:
        self.model: str | Model | tuple[str | Model, ...] | None = checked_models(model)
        self._client: ModelClient | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = asyncio.Lock()
        self._variants: dict[object, Self] = {}
        """The copies that `_using` made for other models, by the models' names or the `id`s of their instances."""

    @property
    def _names(self) -> tuple[str, str]:
        """The provider's name, as OpenTelemetry's conventions spell it, and the model's name."""
        if isinstance(self.model, tuple):
            return self._chain[0]._names
        if self.model is None or isinstance(self.model, str):
            provider, _, name = (self.model or "").partition(":")
            name = name or provider
            provider = provider.removesuffix("-chat").removesuffix("-responses")
        else:
            provider = getattr(self.model, "system", "")
            name = getattr(self.model, "model_name", "")
        return _TRACED_AS.get(provider, provider), name

    @property
    def _label(self) -> str | None:
        """The model's name in the ledger and in an app's prices, as `provider:name`, or None if no model is set."""
        if isinstance(self.model, tuple):
            return self._chain[0]._label
        if self.model is None:
            return None if type(self) is LanguageModel else type(self).__name__
        return storable_name(self.model)

    @property
    def _own_settings(self) -> Mapping[str, Any]:
        """The settings that a model instance was made with, which a request's settings override."""
        return getattr(self.model, "settings", None) or {}

    @property
    def _chain(self) -> list[Self]:
        """A component for each of the models, in the order in which they are tried."""
        if isinstance(self.model, tuple):
            return [self._using(each) for each in self.model]
        return [self]

    async def _context_window(self) -> int | None:
        """Return the smallest known context window of the models, since any of them may have to answer."""
        windows = []
        for each in self._chain:
            with suppress(ModelError):  # The request reports that, unless a subclass answers it without a client.
                if each.model and (window := (await each._open()).context_window):
                    windows.append(window)
        return min(windows, default=None)

    def _using(self, given: "str | Model | Sequence[str | Model]") -> Self:
        """Return a copy of this component that asks another model, or this component itself for its own model.

        The copy is cached for later requests, and is closed when this component is closed.
        """
        model = checked_models(given)
        models = model if isinstance(model, tuple) else (model,)
        key = tuple(each if isinstance(each, str) else id(each) for each in models)
        if model != self.model and key not in self._variants:
            if len(self._variants) == _MAX_VARIANTS:
                oldest = next(iter(self._variants))
                del self._variants[oldest]
            # Copying keeps a subclass's own attributes, and initialising again gives the copy a client of its own.
            variant = self._variants[key] = copy.copy(self)
            LanguageModel.__init__(variant, model)
        return self._variants.get(key, self)

    async def request(
        self,
        instructions: str,
        messages: Iterable[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        on_text: Callable[[str], None] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Send one request, with no retry, and return the reply. Raise `ModelError` if the request fails.

        `on_text` is called with each piece of the answer's text as it arrives. `settings` are pydantic-ai's model
        settings, such as `temperature`, `max_tokens` and `timeout`.
        """
        if isinstance(self.model, tuple):
            sent = list(messages)
            return await first_whole_stream(
                self._chain,
                lambda each, take: each.request(instructions, sent, tools, on_text=take, settings=settings),
                on_text,
            )
        client = await self._open()
        return await client.request(instructions, messages, tools, on_text, settings or {})

    async def check(self) -> None:
        """Raise `ModelError` if the model's name, package or API key is missing. Nothing is sent."""
        for each in self._chain:
            await each._open()

    async def close(self) -> None:
        """Close the connections made for a model given by name. The next request opens new connections."""
        for variant in list(self._variants.values()):
            await variant.close()
        async with self._lock_of_this_loop():
            client, self._client = self._client, None
            if client is not None:
                await client.close()

    async def _open(self) -> ModelClient:
        """Return the client for the running event loop, opening it on first use."""
        if not self.model:
            raise ModelError(NO_MODEL)
        async with self._lock_of_this_loop():
            if self._client is None:
                # This import takes a second or more, which would stall every other turn.
                module = await asyncio.to_thread(importlib.import_module, "wakeline.agents.model.client")
                self._client = await module.Client.open(self.model)
            return self._client

    def _lock_of_this_loop(self) -> asyncio.Lock:
        """Return the lock that guards the client, starting afresh if the event loop has changed."""
        loop = asyncio.get_running_loop()
        if self._loop is not loop:  # Neither a lock nor a connection can move between event loops.
            self._loop = loop
            self._lock = asyncio.Lock()
            self._client = None
        return self._lock
