"""A turn's typed output in the thread log: how an answer is checked, stored and read back."""

from dataclasses import replace
from functools import partial
from typing import Any

from wakeline.agents.define.nested import entities_within, map_entities
from wakeline.agents.define.output import as_json, parse_accepted_answer, parse_answer
from wakeline.agents.define.state import AgentState
from wakeline.agents.env.env import AgentEnv
from wakeline.entities.classes.catalog import Catalog, stored_name
from wakeline.entities.classes.owned_parts import owned_type_around
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.tree import EntityTree
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Forest
from wakeline.entities.values.sharing import by_lineage
from wakeline.errors import DefinitionError, Invalid
from wakeline.records import log
from wakeline.records.executions import Output
from wakeline.records.messages import Message, MessageStatus, Role
from wakeline.registry.registry import register_all, registry_on
from wakeline.threads.fold.entries import StepEntry
from wakeline.threads.log.turn_writer import TurnWriter


async def check_answer(env: AgentEnv, turn_writer: TurnWriter, state: AgentState, *, final: bool) -> None:
    """Raise `Invalid` if the step ends in an answer that does not fit the output type. With `final`, record it too."""
    step = state.current_step
    output_type = env.config.get("output_type")
    if output_type is None or step is None or not step.replies or step.calls or step.cut_off:
        return
    if step.replies[-1].status is MessageStatus.INTERRUPTED:  # A limit cut it off, and "12" might have become "123".
        return
    stored = turn_writer.turn.open_step
    if stored and stored.number == step.number and stored.output:  # An earlier holder has recorded the answer.
        return
    value = parse_answer(output_type, _last_assistant_text(state))
    if not final:
        return
    if any(entities_within(value)):
        # The entities and the record go in one write. After a crash between two, the entities would be stored twice.
        await store_output(env, value)
    else:
        turn_writer.add(output_record(value))


def _last_assistant_text(state: AgentState) -> str:
    for message in reversed(state.messages):
        if message.role is Role.ASSISTANT:
            return message.text
    return ""


async def store_output(env: AgentEnv, value: Any) -> None:
    """Store the entities in an answer as one commit of the running turn, and in the same write the output's record.

    Raise `Invalid` if the commit conflicts.
    """
    assert env.run is not None
    view = env.conversation.view
    entities = [entity for _, entity in entities_within(value)]
    env.add_entity_types(map(type, entities))
    children = {id(child) for entity in entities for child in EntityTree.of(entity).nodes if child is not entity}
    outermost = [entity for entity in entities if id(entity) not in children]
    for entity in outermost:
        _require_may_be_root(entity, view.catalog)
    try:
        await register_all(registry_on(view, partial(env.run.new_edit, value)), outermost)
    except ConflictError as error:
        raise Invalid("; ".join(conflict.message for conflict in error.conflicts)) from None


def _require_may_be_root(entity: Entity, catalog: Catalog) -> None:
    """Raise `DefinitionError` for a new part of an owned type, which every user could read as a root."""
    if identity_of(entity).node is None and (owned_type := owned_type_around(type(entity), catalog)):
        raise DefinitionError(
            f"The output has a new {type(entity).__name__}, which is otherwise a part of an owned {owned_type}. Stored "
            "as a root, it would be open to every user. Ask for its parent, or for a plain model"
        )


def output_record(value: Any, stored: Forest | None = None) -> log.Answered:
    """Return the record that makes a value the turn's output. `stored` has the roots that its commit is storing."""
    nodes = by_lineage(stored or {})
    outputs = []
    for path, entity in entities_within(value):
        version = nodes.get(entity.lineage_id) or entity
        outputs.append(Output(entity.lineage_id, version.ecs_id, stored_name(type(entity)), path))
    return log.Answered(output=as_json(value), outputs=tuple(outputs))


async def answer_of(env: AgentEnv, step: StepEntry) -> Message:
    """Return the message that `agent.call` returns after its last step, with the typed `output` if there is any."""
    answer = step.answer or Message(Role.ASSISTANT)
    output_type = env.config.get("output_type")
    if step.output is None or output_type is None:
        return answer
    registry = env.entities
    if step.output.ecs_id:
        return replace(answer, output=await registry.get(step.output.ecs_id))
    value = parse_accepted_answer(output_type, answer.text)
    stored = iter([await registry.get(output.ecs_id) for output in step.output.outputs])
    return replace(answer, output=map_entities(value, lambda parsed: next(stored, parsed)))
