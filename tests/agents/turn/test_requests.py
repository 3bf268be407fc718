"""A replayed handler is compared with its first run."""

import uuid
from contextlib import suppress
from datetime import datetime

import pytest
from pydantic import BaseModel, Field

from tests.agents.chats import gated, in_script
from tests.agents.scripts import Counter, bump, echo
from tests.agents.turn.test_mode_replay import begin
from wakeline import Agent, Context, DefinitionError, Entities, Entity, Ref, StateManager, ThreadState


async def set_value(agent, value):
    async with agent.entities.edit() as entities:
        (await entities.get(Counter, "c")).value = value


IDS = [str(uuid.uuid4()) for _ in range(2)]
REQUESTS = {
    "arguments": lambda agent, n: agent.invoke(echo, text=str(n)),
    "id": lambda agent, n: agent.invoke(echo, text=IDS[n]),
    "prompt": lambda agent, n: agent.call(f"Room {n}"),
    "append": lambda agent, n: agent.append(f"Room {n}"),
    "event": lambda agent, n: agent.apply("Ping", n=n),
    "mode": lambda agent, n: agent.modes.enter("other", n=n),
    "state": lambda agent, n: agent[StateManager].set_thread_state(agent.thread_id, ThreadState(n)),
    "edit": lambda agent, n: set_value(agent, 5 + n),
    "no edit": lambda agent, n: set_value(agent, 5 - 5 * n),
    "new entity": lambda agent, n: agent.entities.register(Counter(name="new", value=n)),
    "entity argument": lambda agent, n: agent.invoke(bump, counter=Counter(name="new", value=n)),
    "fork": lambda agent, n: agent.fork().call(f"Room {n}"),
}


@pytest.mark.parametrize("kind", REQUESTS)
@in_script
async def test_a_handler_that_asks_for_something_else_fails_even_if_it_catches_the_error(chat, kind):
    runs = iter([0, 1])

    async def handler(agent: Agent = Context()):
        with suppress(DefinitionError):
            result = REQUESTS[kind](agent, next(runs))
            if kind != "append":
                await result
        await agent.invoke(gated, counter="c")
        return "Over."

    await begin(chat, handler)
    await chat.say("Go")
    turn = await chat.decide()
    assert (turn.status, await chat.value() < 10) == ("FAILED", True)
    assert "asks for something else than it did" in turn.error


class Line(Entity):
    count: int = 0


class Stamp(BaseModel):
    at: datetime = Field(default_factory=datetime.now)


class Order(Entity):
    number: uuid.UUID = Field(default_factory=uuid.uuid4)
    stamp: Stamp = Field(default_factory=Stamp)
    lines: list[Line] = []
    after: Ref["Order"] | None = None


def grow(line: Line, stamp: Stamp, order: Order | None = None) -> int:
    line.count += 1
    return line.count


async def test_an_honest_replay_may_have_other_ids_and_generated_defaults(chat):
    async def handler(agent: Agent = Context()):
        line = Line()
        first = Order(lines=[line])
        agent.append(f"Making {first.lineage_id}")
        async with agent.entities.edit() as entities:
            entities.add(first)
            entities.add(Order(after=first.ref()))
        await agent.invoke(grow, line=line, stamp=Stamp())
        await agent.invoke(gated, counter="c")
        return [len(await agent.entities.of_type(Order)), (await agent.entities.get(line.lineage_id)).count]

    agent = await begin(chat, handler, output_type=Order)
    agent.config.output_type = None
    await chat.say("Go")
    turn = await chat.decide()
    assert (turn.error, turn.output, turn.commits) == (None, [2, 1], 3)


async def test_a_replayed_handler_reads_entities_without_its_turns_later_edits(chat):
    seen = []

    async def handler(agent: Agent = Context(), outer: Entities = Context()):
        seen.append((await outer.get(Counter, "c")).value)
        await set_value(agent, 0)
        await agent.invoke(bump, counter="c")
        async with agent.entities.edit() as entities:
            (await entities.get(Counter, "c")).value *= 3
            if len(await entities.find(Counter)) == 1:
                entities.add(Counter(name="d"))
        await agent.invoke(gated, counter="c")
        await set_value(agent, sum(each.value for each in await agent.entities.of_type(Counter)) + 100)
        return "Over."

    await begin(chat, handler)
    await chat.say("Go")
    assert ((await chat.decide()).error, await chat.value(), seen) == (None, 113, [0, 0])
