from dataclasses import dataclass, field
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

from tests.agents.chats import Trap, gated, obeying, on_server
from tests.agents.scripts import playing
from wakeline import Agent, Context, tool
from wakeline.threads.log.thread_log import read_thread_log


class Screening(BaseModel):
    flags: set[str] = set()
    days: list[date] = []


@dataclass(eq=False)
class Tally:
    counts: dict[int, int] = field(default_factory=dict)


def fresh_context():
    return {"nested": {"lists": ([],)}, "tags": set(), "model": Screening(), "tally": Tally(), "unedited": [1]}


def edit(context):
    context["nested"]["lists"][0].append(Screening(flags={"new"}))
    context["tags"].add("x")
    context["model"].days.append(date.min)
    context["tally"].counts[1] = context["tally"].counts.get(1, 0) + 1


@pytest.mark.parametrize("stop", ["approval", "crash"])
async def test_edits_in_place_last_for_the_rest_of_the_turn(chat, stop):
    trap, seen, expected = Trap(), [], fresh_context()
    agent = playing(obeying, [gated], context=fresh_context())
    agent.hook("before_turn")(lambda state: edit(agent.context))
    agent.hook("after_turn")(lambda state: seen.append(repr(dict(agent.context))))

    @agent.hook("before_tool")
    async def linger(state, agent: Agent = Context()):
        if stop == "crash":
            await agent._env.writer.flush()
            await trap()

    await chat.start(agent)
    await (chat.say("!gated") if stop == "approval" else chat.crash_in(trap, "!gated"))
    await chat.decide()
    edit(expected)
    assert seen == [repr(expected)]


@on_server
async def test_only_edited_values_are_logged_and_no_other_turn_sees_them(chat):
    agent = playing(obeying, [gated], context=fresh_context())
    agent.hook("before_turn")(lambda state: edit(agent.context))
    await chat.start(agent)
    await chat.say("!gated")
    await chat.decide()
    (turn,) = (await read_thread_log(chat.store, chat.tenant, chat.id)).projection.turns.values()
    assert sorted(each.name for each in turn.assigned) == ["model", "nested", "tags", "tally"]
    assert repr(dict(agent.context)) == repr(fresh_context())


async def test_an_assigned_value_can_be_edited_afterwards(chat):
    agent, seen = playing(obeying, [gated]), []
    agent.hook("before_turn")(lambda state: agent.context.update(flags=["a"]))
    agent.hook("before_tool")(lambda state: agent.context["flags"].append("b"))
    agent.hook("after_turn")(lambda state: seen.append(agent.context["flags"]))
    await chat.start(agent)
    await chat.say("!gated")
    await chat.decide()
    assert seen == [["a", "b"]]


@pytest.mark.parametrize("item", [object(), SecretStr("hunter2")])
@on_server
async def test_an_edit_that_cannot_be_stored_is_an_error_to_read(chat, item):
    @tool(approval="call")
    def count(counter: str, flags: list = Context("flags")) -> int:
        return len(flags)

    agent = playing(obeying, [count], context={"flags": []})
    agent.hook("before_turn")(lambda state: agent.context["flags"].append(item))
    await chat.start(agent)
    await chat.say("!count")
    assert "agent.context['flags'] was edited into a value that is not JSON" in (await chat.decide()).reply


@pytest.mark.parametrize("where", ["scope", "parameter"])
async def test_the_edits_of_a_handler_and_of_its_tools_each_count_once(chat, where):
    def mark(marks: list = Context("marks")) -> None:
        marks.append("tool")

    agent = playing(obeying, [gated])

    @agent.modes("m")
    async def handler(given: list = Context("marks")):
        marks = [] if where == "scope" else given
        with agent.context(**{"marks": marks} if where == "scope" else {}):
            for round in "ab":
                marks.append(round)
                await agent.invoke(mark)
                await agent.invoke(gated, counter="c")
        return marks

    await chat.start(agent)
    await chat.set_mode("m", marks=[])
    await chat.say("Go")
    await chat.decide()
    assert (await chat.decide()).output == ["a", "tool", "b", "tool"]
