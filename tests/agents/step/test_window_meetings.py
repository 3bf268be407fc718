"""Shortening loses no more than it must where it meets hooks, limits, attachments and other models."""

import json
from dataclasses import replace

import pytest

from tests.agents import inside
from tests.agents.step.test_context_window import STATED, WINDOW, Small, is_summary, talking
from tests.provider import Answer, Failure, Provider
from wakeline import Agent, ErrorPolicy, LanguageModel, ModelError, TurnFailed
from wakeline.errors import ContextOverflow

TOO_LONG = [
    (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.", 30_000),
    (400, "Invalid 'messages[3].content': string too long. Expected a string with maximum length 1048576", None),
    (400, "Invalid 'messages': array too long. Expected an array with maximum length 2048", None),
    (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
    (400, "Request payload size exceeds the limit: 20971520 bytes.", None),
    (400, "Input is too long for requested model.", None),
    (400, "You passed 5000 input tokens. However, the model's context length is only 4096 tokens", 4096),
    (400, "max_tokens must be at least 1, got -186.", None),
    (400, "the input length exceeds the context length", None),
]
OTHER = [
    (429, "Rate limit reached for gpt-4o on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."),
    (400, "Invalid 'tools[0].function.description': string too long. Expected a string with maximum length 1024"),
    (400, "Invalid 'messages[1].tool_calls[0].id': string too long. Expected a string with maximum length 40"),
    (400, "max_tokens must be at least 1, got 0."),
    (500, "Context size has been exceeded."),
]


def use(monkeypatch, provider):
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)


async def test_only_a_refusal_that_a_shorter_request_mends_counts_as_an_overflow(monkeypatch):
    cases = [*TOO_LONG, *((*case, "other") for case in OTHER)]
    found = []
    with Provider([Failure(status, words) for status, words, _ in cases]) as provider:
        use(monkeypatch, provider)
        model = LanguageModel("openai-chat:scripted")
        for status, words, _ in cases:
            with pytest.raises(ModelError) as caught:
                await model.request("", [])
            found.append((status, words, caught.value.window if isinstance(caught.value, ContextOverflow) else "other"))
        await model.close()
    assert found == cases


async def test_the_size_that_a_fallback_refused_does_not_bind_the_first_model_alone(monkeypatch):
    down = False

    def reply(request):
        if request["model"] == "large":
            return Failure(503) if down else "Fine."
        return Failure(400, STATED) if len(json.dumps(request["messages"])) > 4 * WINDOW else "Fine."

    with Provider(reply) as provider:
        use(monkeypatch, provider)
        agent = Agent(model=["openai-chat:large", "openai-chat:small"], error_policy=ErrorPolicy(backoff=0))
        for _ in range(4):
            await agent.call("w" * 3000)
        down = True
        await agent.call("Go on")
        down = False
        with agent.config(model="openai-chat:large"):
            for _ in range(4):
                await agent.call("v" * 3000)
        await inside.close(agent)
    assert str(provider.requests[-1]).count("v" * 3000) == 4


async def test_a_size_that_was_learnt_beside_a_long_reply_does_not_outlive_that_setting(monkeypatch):
    def reply(request):
        size = len(json.dumps(request["messages"])) // 4 + request.get("max_completion_tokens", 0)
        return Failure(400, STATED) if size > WINDOW else "Fine."

    with Provider(reply) as provider:
        use(monkeypatch, provider)
        agent = Agent(model="openai-chat:small")
        with agent.config(max_output_tokens=1700):
            for _ in range(4):
                await agent.call("w" * 400)
        assert any(map(is_summary, provider.requests))
        for _ in range(4):
            await agent.call("v" * 1000)
        await inside.close(agent)
    assert str(provider.requests[-1]).count("v" * 1000) == 4


async def test_a_refused_summary_does_not_end_a_thread_that_has_a_history_limit():
    async with talking(provider := Small(summary=Failure(400, "Filtered.")), history_limit=4, summarize=True) as agent:
        for _ in range(5):
            await agent.call("Hello")
    assert "left out" in provider.steps[-1][0]["content"]


async def test_a_summary_that_is_cut_off_before_its_first_word_keeps_the_earlier_one():
    async with talking(provider := Small(), known=True) as agent:
        for _ in range(4):
            await agent.call("w" * 2000)
        provider.summary = Answer(reasoning="Let me think", finish="length")
        for _ in range(4):
            await agent.call("w" * 2000)
    assert provider.steps[-1][0]["content"].endswith("The gist\n[Earlier messages were left out.]")


async def test_a_hooks_note_does_not_make_an_unread_result_old():
    async with talking(provider := Small(), known=True) as agent:

        @agent.hook("before_model")
        def remind(state):
            return state.add_message("Be brief.") if state.messages[-1].role == "tool" else state

        for _ in range(2):
            await agent.call("read 3500")
    result, note = (message["content"] for message in provider.steps[-1][-2:])
    assert result == "r" * 3500 and "Be brief." in note


async def test_a_system_message_is_not_summarised_before_the_model_has_read_it():
    async with talking(provider := Small(), known=True) as agent:
        await agent.call("w" * 4000)
        agent.append("The last turn was undone.")
        await agent.call("v" * 4000)
    assert provider.summaries and "The last turn was undone." in str(provider.steps[-1])


@pytest.mark.parametrize(("known", "words"), [(True, STATED), (False, STATED), (False, "Too long.")])
async def test_long_instructions_leave_the_conversation_some_room(known, words):
    async with talking(provider := Small(words), known, instructions="i" * 5800) as agent:
        for _ in range(24):
            await agent.call("w" * 60)
    assert provider.summaries <= 5


async def test_instructions_that_cannot_fit_are_named_and_no_summary_is_paid_for():
    async with talking(provider := Small(), known=True) as agent:
        await agent.call("My name is Ada")
        with agent.config(instructions="i" * 20_000), pytest.raises(TurnFailed, match="Detach an entity, or shorten"):
            await agent.call("Hello")
        await agent.call("Hello")
    assert not provider.summaries and provider.steps[-1][0]["content"] == "My name is Ada"


async def test_a_message_that_a_hook_removes_does_not_live_on_in_a_summary():
    made = []

    def summarize(messages):
        made.append(" ".join(message.text[:70] for message in messages))
        return made[-1]

    async with talking(provider := Small(), known=True, summarize=summarize) as agent:
        for text in ["My PIN is 4711", *["w" * 2000] * 4]:
            await agent.call(text)
        assert "4711" in str(provider.steps[-1])

        @agent.hook("before_model")
        def scrub(state):
            return replace(state, messages=[message for message in state.messages if "4711" not in message.text])

        await agent.call("Hello")
        assert "4711" not in str(provider.steps[-1])
        made.clear()
        await agent.call("Again")
        await agent.fork().call("In a fork")
    assert not made
