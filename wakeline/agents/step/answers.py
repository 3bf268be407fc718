"""A turn's typed output in the thread log: how an answer is checked, stored and read back."""

from dataclasses import replace
from functools import partial
from typing import Any

from wakeline.agents.define.output import as_json, parse_answer
from wakeline.agents.define.state import AgentState
from wakeline.agents.env.env import AgentEnv
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.values.entity import Entity
from wakeline.errors import Invalid
from wakeline.records import log
from wakeline.records.messages import Message, Role
from wakeline.registry.registry import registry_on
from wakeline.threads.fold.entries import StepEntry
from wakeline.threads.log.turn_writer import TurnWriter


async def check_answer(env: AgentEnv, turn_writer: TurnWriter, state: AgentState, *, final: bool) -> None:
    """Raise `Invalid` if the step ends in an answer that does not fit the output type. With `final`, record it too."""
    step = state.current_step
    output_type = env.config.get("output_type")
    if output_type is None or step is None or not step.replies or step.calls or step.cut_off:
        return
    stored = turn_writer.turn.open_step
    if stored and stored.number == step.number and stored.output:  # An earlier holder has recorded the answer.
        return
    value = parse_answer(output_type, _last_assistant_text(state))
    if not final:
        return
    if isinstance(value, Entity):
        # The entity and its record go in one write. After a crash between two, the entity would be stored twice.
        await store_output(env, value, record=True)
    else:
        turn_writer.add(output_record(value))


def _last_assistant_text(state: AgentState) -> str:
    for message in reversed(state.messages):
        if message.role is Role.ASSISTANT:
            return message.text
    return ""


async def store_output(env: AgentEnv, entity: Entity, *, record: bool = False) -> None:
    """Store an answer that is an entity, as a commit of the running turn. Raise `Invalid` if the commit conflicts.

    With `record`, the same write records the entity as the turn's output.
    """
    assert env.run is not None
    env.add_entity_types([type(entity)])
    new_edit = partial(env.run.new_edit, entity if record else None)
    try:
        await registry_on(env.conversation.view, new_edit).register(entity)
    except ConflictError as error:
        raise Invalid("; ".join(conflict.message for conflict in error.conflicts)) from None


def output_record(value: Any, ecs_id: str | None = None) -> log.Answered:
    """Return the record that makes a value the turn's output. Give `ecs_id` for an entity that is not yet stored."""
    output = as_json(value)
    if not ecs_id and isinstance(value, Entity):
        ecs_id = value.ecs_id
    return log.Answered(output=output, ecs_id=ecs_id)


async def answer_of(env: AgentEnv, step: StepEntry) -> Message:
    """Return the message that `agent.call` returns after its last step, with the typed `output` if there is any."""
    answer = step.answer or Message(Role.ASSISTANT)
    output_type = env.config.get("output_type")
    if step.output is None or output_type is None:
        return answer
    if step.output.ecs_id:
        return replace(answer, output=await env.entities.get(step.output.ecs_id))
    return replace(answer, output=parse_answer(output_type, answer.text))
