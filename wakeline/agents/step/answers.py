"""Recording a turn's final answer as a value, and reading that value back."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from wakeline.agents.define.output import as_json, parsed
from wakeline.agents.define.state import AgentState
from wakeline.agents.env.env import AgentEnv
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Forest
from wakeline.errors import Invalid
from wakeline.records import log
from wakeline.records.messages import Message, Role
from wakeline.registry.registry import registry_on
from wakeline.threads.fold.entries import StepEntry
from wakeline.threads.log.turn_writer import TurnWriter

Beside = Callable[[Forest], list[log.LogRecord]]
"""The records to store atomically with a commit, given the roots that it stores."""


async def check_answer(env: AgentEnv, turn_writer: TurnWriter, state: AgentState, *, final: bool) -> None:
    """Raise `Invalid` if a step ends in an answer that does not fit the output type. A `final` one is recorded."""
    step, output_type, stored = state.current_step, env.config.get("output_type"), turn_writer.turn.open_step
    if output_type is None or step is None or not step.replies or step.calls or step.cut_off:
        return
    if stored and stored.number == step.number and stored.output:
        return
    text = next((message.text for message in reversed(state.messages) if message.role is Role.ASSISTANT), "")
    value = parsed(output_type, text)
    if not final:
        return
    if isinstance(value, Entity):
        # In one write, or a crash between the two would have the next holder store the answer again.
        await store_output(env, value, lambda roots: [answered(value, roots[value.lineage_id].ecs_id)])
    else:
        turn_writer.add(answered(value))


async def store_output(env: AgentEnv, entity: Entity, beside: Beside | None = None) -> None:
    """Store an answer as a commit of the turn. Raises `Invalid`."""
    assert env.run is not None
    env.know([type(entity)])
    try:
        await registry_on(env.conversation.view, partial(env.run.commit, beside=beside)).register(entity)
    except ConflictError as error:
        raise Invalid("; ".join(conflict.message for conflict in error.conflicts)) from None


def answered(value: Any, ecs_id: str | None = None) -> log.Answered:
    """The record that makes a value the turn's output. `ecs_id` is for an entity that is yet to be stored."""
    return log.Answered(output=as_json(value), ecs_id=ecs_id or (value.ecs_id if isinstance(value, Entity) else None))


async def answer_of(env: AgentEnv, step: StepEntry) -> Message:
    """What a call that ended with this step returns."""
    answer, output_type = step.answer or Message(Role.ASSISTANT), env.config.get("output_type")
    if step.output is None or output_type is None:
        return answer
    ecs_id = step.output.ecs_id
    return replace(answer, output=await env.entities.get(ecs_id) if ecs_id else parsed(output_type, answer.text))
