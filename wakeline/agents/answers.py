"""Recording a turn's final answer as a value, and reading that value back."""

from dataclasses import replace
from typing import Any

from wakeline.agents.entries import StepEntry
from wakeline.agents.output import as_json, parsed
from wakeline.agents.setup import Setup
from wakeline.agents.state import AgentState
from wakeline.agents.turn_log import TurnLog
from wakeline.entities.entity import Entity
from wakeline.errors import ConflictError, Invalid
from wakeline.records import log
from wakeline.records.messages import Message, Role


async def check_answer(setup: Setup, turn_log: TurnLog, state: AgentState) -> None:
    """If a step ends in an answer and the agent has an output type, record the value. Raises `Invalid`."""
    step, output_type, stored = state.current_step, setup.config.get("output_type"), turn_log.turn.open_step
    if output_type is None or step is None or not step.replies or step.calls or step.cut_off:
        return
    if stored and stored.number == step.number and stored.output:
        return
    answer = next(message for message in reversed(state.messages) if message.role is Role.ASSISTANT)
    if isinstance(value := parsed(output_type, answer.text), Entity):
        await store_output(setup, value)
    turn_log.add(answered(value))


async def store_output(setup: Setup, entity: Entity) -> None:
    """Store an answer as a commit of the turn. Raises `Invalid`."""
    setup.know([type(entity)])
    try:
        await setup.entities.register(entity)
    except ConflictError as error:
        raise Invalid("; ".join(conflict.message for conflict in error.conflicts)) from None


def answered(value: Any) -> log.Answered:
    """The record that makes a value the turn's output."""
    return log.Answered(output=as_json(value), ecs_id=value.ecs_id if isinstance(value, Entity) else None)


async def answer_of(setup: Setup, step: StepEntry) -> Message:
    """What a call that ended with this step returns."""
    answer, output_type = step.answer or Message(Role.ASSISTANT), setup.config.get("output_type")
    if step.output is None or output_type is None:
        return answer
    ecs_id = step.output.ecs_id
    return replace(answer, output=await setup.entities.get(ecs_id) if ecs_id else parsed(output_type, answer.text))
