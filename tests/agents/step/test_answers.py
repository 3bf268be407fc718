import pytest
from pydantic import BaseModel

from tests.agents import inside
from tests.agents.chats import Trap, in_script
from tests.agents.scripts import BUMP, playing
from tests.provider import Provider
from wakeline import Agent, DefinitionError, Entity, ReActDriver, Reply, TurnFailed
from wakeline.agents.turn.turn_edit import TurnEdit


class Score(BaseModel):
    points: int


class Memo(Entity):
    text: str


GOOD = Reply('{"points": 3}')


@pytest.mark.parametrize("text", ['{"points": 3}', '```json\n{"points": 3}\n```', 'See [1] and {this}: {"points": 3}.'])
async def test_the_answer_is_a_validated_model(text):
    assert (await playing([Reply(text)], output_type=Score).call("Go")).output == Score(points=3)


async def test_a_bad_answer_goes_back_to_the_model_with_what_is_wrong(chat):
    await chat.start(playing([BUMP, Reply("Three"), Reply('{"points": "x"}'), GOOD], output_type=Score))
    turn = await chat.say("Go")
    assert (turn.status, turn.output) == ("COMPLETED", {"points": 3})
    texts = await chat.texts()
    assert "not JSON" in texts[4] and "answer.points" in texts[6]


async def test_three_bad_answers_in_a_row_fail_the_turn():
    agent = playing(lambda state: Reply("Three"), output_type=Score)
    with pytest.raises(TurnFailed, match="3 steps in a row"):
        await agent.call("Go")


async def test_an_entity_answer_is_a_commit_of_the_turn(chat):
    await chat.start(playing([Reply('{"text": "Hi"}')], output_type=Memo))
    turn = await chat.say("Go")
    assert (turn.output["text"], turn.commits) == ("Hi", 1)


async def test_an_entity_answer_is_the_stored_one_and_goes_with_an_undo():
    agent = playing([Reply('{"text": "Hi"}')], output_type=Memo)
    memo = (await agent.call("Go")).output
    assert [each.ecs_id for each in await agent.entities.of_type(Memo)] == [memo.ecs_id]
    await agent.revert(agent.turns[-1])
    assert await agent.entities.of_type(Memo) == []


@in_script
async def test_a_handlers_typed_call_is_not_the_output_of_a_turn_that_ends_in_text(chat):
    agent = playing([GOOD, Reply("Well done.")])

    @agent.modes("m")
    async def handler():
        with agent.config(output_type=Score):
            score = (await agent.call()).output
        return await agent.call(f"Praise {score.points} points")

    await chat.start(agent)
    await chat.set_mode("m")
    turn = await chat.say("Go")
    assert (turn.reply, turn.output, (await chat.texts())[2]) == ("Well done.", None, "Praise 3 points")


@pytest.mark.parametrize(
    ("options", "text"), [({}, GOOD.text), ({"driver": ReActDriver}, '{"thought": "", "answer": {"points": 3}}')]
)
async def test_a_model_is_shown_the_schema(monkeypatch, options, text):
    with Provider([text]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent(output_type=Score, **options)
        try:
            assert (await agent.call("Go")).output == Score(points=3)
        finally:
            await inside.close(agent)
    assert '"required":["points"]' in provider.requests[0]["messages"][0]["content"]


def test_an_output_type_that_json_cannot_hold_is_refused():
    with pytest.raises(DefinitionError, match="output_type"):
        Agent(output_type=Agent)


async def test_an_entity_answer_is_stored_once_if_the_server_dies_just_after_its_commit(chat, monkeypatch):
    trap, commit = Trap(), TurnEdit.write

    async def commit_and_linger(*arguments, **options):  # No hook runs this close to the commit.
        roots = await commit(*arguments, **options)
        await trap()
        return roots

    monkeypatch.setattr(TurnEdit, "write", commit_and_linger)
    await chat.start(playing([Reply('{"text": "Hi"}')], output_type=Memo))
    turn = await chat.crash_in(trap, "Go")
    assert (turn.status, turn.output, turn.commits) == ("COMPLETED", {"text": "Hi"}, 1)
