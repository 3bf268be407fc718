import json
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.agents.chats import Trap, on_server
from tests.agents.scripts import DONE, playing, results
from wakeline import Entity, Key, Owner, Reply, TurnFailed
from wakeline.agents.turn.turn_edit import TurnEdit


class Chore(Entity):
    title: Annotated[str, Key]


class Plan(BaseModel):
    first: Chore | int
    rest: dict[str, list[Chore]]


@dataclass(frozen=True)
class Pair:
    chores: tuple[Chore, Chore]


A, B = {"title": "a"}, {"title": "b"}


@pytest.mark.parametrize(
    ("output_type", "answer", "chores_in"),
    [
        (list[Chore], [A, B], list),
        (set[Chore], [A, B], list),
        (dict[int, Chore | None], {1: A, 2: None, 3: B}, lambda found: [found[1], found[3]]),
        (Plan, {"first": A, "rest": {"later": [B]}}, lambda plan: [plan.first, *plan.rest["later"]]),
        (Pair, {"chores": [A, B]}, lambda pair: pair.chores),
    ],
)
async def test_the_entities_anywhere_in_an_answer_are_the_stored_ones(output_type, answer, chores_in):
    agent = playing([Reply(json.dumps(answer))], output_type=output_type)
    given = chores_in((await agent.call("Go")).output)
    stored = await agent.entities.of_type(Chore)
    assert {each.title: each.ecs_id for each in given} == {each.title: each.ecs_id for each in stored}
    assert (len(stored), len(agent.turns[-1].commit_ids)) == (2, 1)
    await agent.revert(agent.turns[-1])
    assert await agent.entities.of_type(Chore) == []


async def test_an_answer_whose_keys_clash_stores_nothing_and_goes_back_to_the_model():
    agent = playing([Reply(json.dumps([A, A])), Reply(json.dumps([B]))], output_type=list[Chore])
    await agent.call("Go")
    assert [each.title for each in await agent.entities.of_type(Chore)] == ["b"]


@pytest.mark.parametrize("by", ["model", "handler"])
async def test_the_entities_are_stored_once_if_the_server_dies_just_after_their_commit(chat, monkeypatch, by):
    trap, write = Trap(), TurnEdit.write

    async def write_and_linger(*arguments):
        await write(*arguments)
        await trap()

    monkeypatch.setattr(TurnEdit, "write", write_and_linger)
    agent = playing([Reply(json.dumps([A, B]))], output_type=list[Chore])
    agent.modes("handler")(lambda: [Chore(**A), Chore(**B)])
    await chat.start(agent)
    if by == "handler":
        await chat.set_mode("handler")
    turn = await chat.crash_in(trap, "Go")
    assert (turn.status, turn.output, turn.commits) == ("COMPLETED", [A, B], 1)


@on_server
async def test_a_client_reads_the_stored_versions(chat):
    await chat.start(playing([Reply(json.dumps([B, A]))], output_type=list[Chore]))
    await chat.say("Go")
    (turn,) = (await chat.thread("turns { nodes { outputs { data } } }"))["turns"]["nodes"]
    assert turn["outputs"] == [{"data": B}, {"data": A}]


async def test_the_caller_of_a_sub_agent_gets_a_handle_for_each_entity():
    planner = playing([Reply(json.dumps([A, B]))], name="planner", output_type=list[Chore])
    agent = playing([Reply(calls=[("planner", {"prompt": "Plan"})]), DONE], [planner.as_tool()])
    await agent.call("Go")
    assert json.loads(results(agent)[0]) == [{"@handle": "@chore1"} | A, {"@handle": "@chore2"} | B]
    assert (len(await agent.entities.of_type(Chore)), len(agent.turns[-1].commit_ids)) == (2, 1)


class Page(Entity):
    text: str


class Diary(Entity):
    owner: Annotated[str, Owner]
    pages: list[Page]


async def test_a_part_of_an_owned_type_is_not_stored_for_everyone_to_read():
    agent = playing([Reply('[{"text": "Dear diary"}]')], output_type=list[Page] | Diary)
    with pytest.raises(TurnFailed, match="part of an owned Diary"):
        await agent.call("Go")
    assert await agent.entities.commits() == []
