"""The one path by which an agent sends a request to its model. Steps, drivers and summaries all call `ask`."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wakeline.agents.define.settings import model_settings
from wakeline.agents.define.state import require_usage
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.model.fallback import first_answer
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.agents.model.unusable_reply import EmptyReply, UnusableReply
from wakeline.errors import ContextOverflow, ModelError
from wakeline.records.messages import Message, Reply, Role, Usage
from wakeline.telemetry import span

StartText = Callable[[], Callable[[str], None]]
"""A function that is called before each attempt, and returns the function that receives that attempt's text."""
_ASK_AGAIN = Message(Role.USER, "Your last reply was empty. Give your answer, or call a tool.")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """All that a model is sent."""

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    settings: Mapping[str, Any]


async def ask(
    env: AgentEnv,
    instructions: str,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec] = (),
    start_text: StartText | None = None,
) -> Reply:
    """Send a request to the agent's model and return its reply, retrying as the agent's error policy allows."""
    request = ModelRequest(instructions, messages, tools, model_settings(env.config))
    retries = itertools.count()
    wasted = Usage()

    async def send(model: LanguageModel) -> Reply:
        nonlocal request, wasted
        try:
            return await attempt(env, model, request, start_text)
        except UnusableReply as error:
            wasted += error.usage
            if isinstance(error, EmptyReply):  # The same request would most likely get the same silence.
                request = replace(request, messages=[*messages, _ASK_AGAIN])
            raise

    while True:
        try:
            reply = await first_answer(env.model._chain, send)
            return replace(reply, usage=wasted + reply.usage)
        except ContextOverflow:  # Only a shorter request can mend this, whatever the error policy says.
            raise
        except ModelError as error:
            await asyncio.sleep(env.definition.policy._retry_delay(error, next(retries)))


async def attempt(env: AgentEnv, model: LanguageModel, request: ModelRequest, start_text: StartText | None) -> Reply:
    """Send a request to one model, once. No other code calls `LanguageModel.request` for an agent."""
    if run := env.run:
        await run.record_request(model, request.instructions, request.tools, request.settings)
    on_text = start_text() if start_text else None
    provider, name = model._names
    with span("model", name, {"gen_ai.provider.name": provider}) as traced:
        reply = await model.request(
            request.instructions, request.messages, request.tools, on_text=on_text, settings=request.settings
        )
        require_usage(reply.usage)
        traced.attributes["gen_ai.usage.input_tokens"] = reply.usage.input_tokens
        traced.attributes["gen_ai.usage.output_tokens"] = reply.usage.output_tokens
    return reply
