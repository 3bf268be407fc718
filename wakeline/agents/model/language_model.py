"""A model behind a client that is made on first use."""

import asyncio
import copy
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from wakeline.agents.define.component import AgentComponent
from wakeline.errors import ModelError
from wakeline.records.messages import Message, Reply

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from wakeline.agents.model.client import Client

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
_MOST_OTHERS = 100


class ToolSpec(Protocol):
    """What a model is told about a tool."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str | None: ...
    @property
    def input_schema(self) -> dict[str, Any]: ...


class LanguageModel(AgentComponent):
    """Makes requests to a model, given as a pydantic-ai name (`provider:name`) or instance."""

    def __init__(self, model: "str | Model | None") -> None:
        self.model: str | Model | None = model
        self._client: Client | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = asyncio.Lock()
        self._others: dict[str | int, Self] = {}

    @property
    def _names(self) -> tuple[str, str]:
        """Its provider, as OpenTelemetry's conventions call it, and its model's name."""
        if self.model is None or isinstance(self.model, str):
            provider, _, name = (self.model or "").partition(":")
            provider, name = provider.removesuffix("-chat").removesuffix("-responses"), name or provider
        else:
            provider, name = getattr(self.model, "system", ""), getattr(self.model, "model_name", "")
        return _TRACED_AS.get(provider, provider), name

    def _using(self, model: "str | Model") -> Self:
        """This component with another model. It is kept for the next use, and closed with this one."""
        key = model if isinstance(model, str) else id(model)
        if model != self.model and key not in self._others:
            if len(self._others) == _MOST_OTHERS:
                del self._others[next(iter(self._others))]
            self._others[key] = copy.copy(self)
            LanguageModel.__init__(self._others[key], model)
        return self._others.get(key, self)

    async def request(
        self,
        instructions: str,
        messages: Iterable[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        on_text: Callable[[str], None] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Reply:
        """Ask once, with no retry, passing each piece of the answer's text to `on_text`. Raises `ModelError`.

        `settings` are pydantic-ai's model settings, such as `temperature`, `max_tokens` and `timeout`.
        """
        client = await self._open()
        return await client.request(instructions, messages, tools, on_text, settings or {})

    async def check(self) -> None:
        """Raise `ModelError` if the model's name, package or API key is missing. Nothing is sent."""
        await self._open()

    async def close(self) -> None:
        """Close the connections made for a model given by name. The next request opens new ones."""
        for other in list(self._others.values()):
            await other.close()
        async with self._lock_of_this_loop():
            client, self._client = self._client, None
            if client is not None:
                await client.close()

    async def _open(self) -> "Client":
        if not self.model:
            raise ModelError(NO_MODEL)
        async with self._lock_of_this_loop():
            if self._client is None:
                # This import takes a second or more, which would stall every other turn.
                module = await asyncio.to_thread(importlib.import_module, "wakeline.agents.model.client")
                self._client = await module.Client.open(self.model)
            return self._client

    def _lock_of_this_loop(self) -> asyncio.Lock:
        # Neither a lock nor a connection can move between event loops.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._lock, self._client = loop, asyncio.Lock(), None
        return self._lock
