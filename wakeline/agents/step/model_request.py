"""The one path by which an agent sends a request to its model. Steps, drivers and summaries all call `ask`."""

import asyncio
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wakeline.agents.define.settings import model_settings
from wakeline.agents.define.state import require_usage
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.meter import LimitReached
from wakeline.agents.model.fallback import first_answer
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.agents.model.progress import PROGRESS
from wakeline.agents.model.unusable_reply import EmptyReply
from wakeline.agents.step.request_count import RequestCount, estimated_input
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

    async def send(model: LanguageModel) -> Reply:
        nonlocal request
        try:
            return await attempt(env, model, request, start_text)
        except EmptyReply:  # The same request would most likely get the same silence.
            request = replace(request, messages=[*messages, _ASK_AGAIN])
            raise
        except ContextOverflow as error:
            error.model = model._label
            raise

    while True:
        try:
            return await first_answer(env.model._chain, send)
        except ContextOverflow:  # Only a shorter request can mend this, whatever the error policy says.
            raise
        except ModelError as error:
            async with env.meter.deadline():
                await asyncio.sleep(env.definition.policy._retry_delay(error, next(retries)))


async def attempt(env: AgentEnv, model: LanguageModel, request: ModelRequest, start_text: StartText | None) -> Reply:
    """Send a request to one model, once. No other code calls `LanguageModel.request` for an agent.

    The attempt is held to the turn's limits and budgets, and its usage is counted and charged however it ends.
    """
    meter = env.meter
    await meter.begin_request(model._label)
    if run := env.run:
        await run.record_request(model, request.instructions, request.tools, request.settings)
    input_tokens = partial(estimated_input, request.instructions, request.messages, request.tools)
    count = RequestCount(meter, start_text() if start_text else None, input_tokens)
    provider, name = model._names
    with span("model", name, {"gen_ai.provider.name": provider}) as traced:
        usage = Usage()
        token = PROGRESS.set(count.progress)
        try:
            async with meter.deadline():
                reply = await model.request(
                    request.instructions,
                    request.messages,
                    request.tools,
                    on_text=count.on_text,
                    settings=request.settings,
                )
            require_usage(reply.usage)
            usage = count.usage_of(reply)
        except BaseException as error:
            usage = count.usage_of_failure(cut_short=isinstance(error, asyncio.CancelledError | LimitReached))
            raise
        finally:
            PROGRESS.reset(token)
            count.end()
            usage = await meter.spend(usage, model._label)
            traced.attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
            traced.attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
    return replace(reply, usage=usage)
