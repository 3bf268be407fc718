"""`Agent(model=[first, fallback])` goes on to the next model when one is down."""

from contextlib import contextmanager

import pytest

from tests.agents import inside
from tests.provider import Answer, Failure, Provider
from wakeline import Agent, DefinitionError, ErrorPolicy, LanguageModel, ModelError, TurnFailed

MODELS = ["openai-chat:first", "openai-chat:second"]


@pytest.fixture
def serving(monkeypatch):
    @contextmanager
    def serve(*script):
        with Provider(script) as provider:
            for name, value in provider.env.items():
                monkeypatch.setenv(name, value)
            yield lambda: [request["model"] for request in provider.requests]

    return serve


@pytest.mark.parametrize("down", [*map(Failure, (503, 429, 401, 402, 404)), Answer("Half an", cut=True)])
async def test_the_next_model_answers_and_the_first_is_asked_again_later(serving, down):
    with serving(down, "Whole", "Back") as asked:
        agent = Agent(model=MODELS)
        assert [(await agent.call("Hi")).text for _ in range(2)] == ["Whole", "Back"]
        assert [message.text for message in await inside.messages(agent)] == ["Hi", "Whole", "Hi", "Back"]
        await inside.close(agent)
    assert asked() == ["first", "second", "first"]


async def test_the_error_policy_retries_when_all_are_down(serving):
    with serving(Failure(503), Failure(401), "Late") as asked:
        agent = Agent(error_policy=ErrorPolicy(backoff=0))
        with agent.config(model=MODELS):
            assert (await agent.call("Hi")).text == "Late"
        await inside.close(agent)
    assert asked() == ["first", "second", "first"]


async def test_a_faulty_request_goes_to_no_other_model(serving):
    with serving(Failure(400, "Bad setting")) as asked:
        agent = Agent(model=MODELS)
        with pytest.raises(TurnFailed, match="Bad setting"):
            await agent.call("Hi")
        await inside.close(agent)
    assert asked() == ["first"]


async def test_a_direct_request_goes_on_only_until_its_caller_has_text(serving):
    with serving(Failure(503), "Whole", Answer("Half an", cut=True)) as asked:
        model, pieces = LanguageModel(MODELS), []
        assert (await model.request("", [], on_text=pieces.append)).text == "Whole"
        with pytest.raises(ModelError):
            await model.request("", [], on_text=pieces.append)
        await model.close()
    assert asked() == ["first", "second", "first"]


async def test_every_model_is_checked_and_the_smallest_known_window_holds(serving):
    with serving():
        model = LanguageModel(["openai-chat:gpt-4o", "openai-chat:unheard-of", "openai-chat:gpt-4"])
        assert await model._context_window() == 8192
        await model.close()
        model = LanguageModel([MODELS[0], "nobody:second"])
        with pytest.raises(ModelError, match="nobody:second"):
            await model.check()
        await model.close()


@pytest.mark.parametrize("models", [[], [MODELS], [MODELS[0], None]])
def test_a_list_that_cannot_be_used_is_refused(models):
    with pytest.raises(DefinitionError, match="A list of models"):
        Agent(model=models)
