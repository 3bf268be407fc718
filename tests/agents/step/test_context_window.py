"""With no setting, requests stay inside the model's window, and a thread outlives any overflow."""

import json
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.agents import inside
from tests.provider import Answer, Failure, Provider
from tests.server.library import new_thread, send
from tests.serving import serving
from wakeline import Agent, App, ErrorPolicy, LanguageModel, ModelError, ReActDriver, Reply, Role, TurnFailed
from wakeline.agents.step import shortening
from wakeline.errors import ContextOverflow
from wakeline.threads.fold.history import History

WINDOW = 2_000
STATED = f"This model's maximum context length is {WINDOW} tokens."
EVENTS = """subscription($thread: ID!) {
  threadEvents(threadId: $thread, after: 0) { ... on HistoryShortened { cutMessages summarizedMessages } }
}"""


def read(size: int) -> str:
    """Read a report."""
    return "r" * size


def is_summary(request):
    return "Summarise this conversation" in str(request["messages"][0])


class Small(Provider):
    """Refuses a request of over `WINDOW` tokens. The message `read 100` makes it call `read` once for each number."""

    def __init__(self, words=STATED, summary="The gist", bytes_per_token=4):
        super().__init__(self._reply)
        self.words, self.summary, self.bytes_per_token = words, summary, bytes_per_token
        self.overflows, self.steps = 0, []

    def _reply(self, request):
        if len(json.dumps([request["messages"], request.get("tools")])) > WINDOW * self.bytes_per_token:
            self.overflows += 1
            return Failure(400, self.words, code="context_length_exceeded")
        if is_summary(request):
            return self.summary
        self.steps.append(request["messages"])
        last = request["messages"][-1]
        if last["role"] == "user" and "read " in last["content"]:
            return Answer(calls=[("read", {"size": int(size)}) for size in last["content"].split("read ")[-1].split()])
        return '{"answer": "Fine."}'

    @property
    def summaries(self):
        return sum(map(is_summary, self.requests))


@asynccontextmanager
async def talking(provider, known=False, **options):
    with provider:
        client = OpenAIProvider(base_url=provider.env["OPENAI_BASE_URL"], api_key="none")
        model = OpenAIChatModel("small", provider=client, profile={"context_window": WINDOW if known else None})
        async with client.client:
            yield Agent(model=model, tools=[read], error_policy=ErrorPolicy(backoff=0), **options)
    assert not provider.refusals


async def test_a_known_window_is_never_passed_and_the_start_changes_only_with_an_event():
    async with talking(provider := Small(), known=True) as agent:
        for number in range(16):
            await agent.call(f"Number {number}: read 1200")
        events = (await inside.events(agent)).count("HistoryShortened")
        stored = await inside.messages(agent)
    changes = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(provider.steps))
    assert provider.overflows == 0 and 0 < changes == events <= 8
    assert "The gist" in provider.steps[-1][0]["content"] and provider.steps[-1][-1]["content"] == "r" * 1200
    assert [message.text for message in stored if message.role is Role.TOOL] == ["r" * 1200] * 16
    assert sum(turn.usage.input_tokens for turn in agent.turns) == 10 * len(provider.requests)


async def test_old_results_are_cut_before_anything_is_summarised():
    async with talking(provider := Small(), known=True) as agent:
        for _ in range(2):
            await agent.call("read 3500")
    old, new = (message["content"] for message in provider.steps[-1] if message["role"] == "tool")
    assert old.endswith("[Cut: the whole takes 3,500 bytes.]") and new == "r" * 3500 and not provider.summaries


@pytest.mark.parametrize(("words", "bytes_per_token"), [(STATED, 4), (STATED, 2), ("Too long.", 4)])
async def test_a_refusal_is_retried_and_its_size_remembered(words, bytes_per_token):
    async with talking(provider := Small(words, bytes_per_token=bytes_per_token)) as agent:
        for _ in range(12):
            await agent.call("read 1200")
    assert 1 <= provider.overflows <= 2


@pytest.mark.parametrize("known", [True, False])
async def test_results_that_are_larger_than_the_window_are_cut_to_fit(known):
    async with talking(provider := Small("Too long."), known) as agent:
        await agent.call("read 60000 20 60000")
        first, short, last = (message["content"] for message in provider.steps[-1][-3:])
        assert short == "r" * 20 and first == last and 1000 < len(first) < 4000
        await agent.call("Thanks")


@pytest.mark.parametrize("size", [9_000, 200_000])
@pytest.mark.parametrize(("known", "words"), [(True, STATED), (False, STATED), (False, "Too long.")])
async def test_a_message_that_cannot_fit_fails_its_own_turn_and_costs_no_history(known, words, size):
    async with talking(provider := Small(words), known) as agent:
        await agent.call("My name is Ada")
        with pytest.raises(TurnFailed, match="too long for the model even without the earlier conversation"):
            await agent.call("w" * size)
        for _ in range(2):
            await agent.call("Never mind")
    assert provider.steps[-1][0]["content"] == "My name is Ada"


@pytest.mark.parametrize("summary", [Failure(400, "Filtered."), Failure(500)])
async def test_a_thread_goes_on_when_no_summary_can_be_had(summary):
    async with talking(provider := Small(summary=summary), known=True) as agent:
        for _ in range(4):
            await agent.call("w" * 2000)
        assert "left out" in provider.steps[-1][0]["content"]
        provider.summary = "The gist"
        await agent.call("More")
    assert ("The gist" in provider.steps[-1][0]["content"]) == (summary.status == 500)


@pytest.mark.parametrize(("summarize", "text"), [(False, "left out"), (lambda _: "Mine", "Mine")])
async def test_the_agent_can_choose_how_to_summarise(summarize, text):
    async with talking(provider := Small(), summarize=summarize) as agent:
        for _ in range(5):
            await agent.call("w" * 2000)
    assert text in provider.steps[-1][0]["content"] and not provider.summaries


async def test_a_driver_that_builds_its_own_messages_is_shortened_too():
    async with talking(provider := Small(), known=True, driver=ReActDriver) as agent:
        for _ in range(6):
            assert (await agent.call("w" * 2000)).text == "Fine."
    assert provider.summaries and not provider.overflows


async def test_a_scope_sees_no_summary_of_what_it_hides():
    async with talking(provider := Small(), known=True) as agent:
        for _ in range(4):
            await agent.call("w" * 2000)
        async with agent.thread_context(truncate_at=0):
            await agent.call("Alone")
        await agent.call("Back")
    assert provider.steps[-2] == [{"role": "user", "content": "Alone"}] and "The gist" in str(provider.steps[-1])


async def test_another_server_keeps_the_size_and_the_start_and_subscribers_get_the_event(mongo_store, tenant):
    async with talking(provider := Small()) as agent:
        async with serving(App(agents=[agent]), mongo_store, tenant) as server:
            thread = await new_thread(server, "agent")
            for _ in range(3):
                await send(server, thread, "read 3000", "status")
        before = provider.steps[-1]
        async with serving(App(agents=[agent]), mongo_store, tenant) as server:
            await send(server, thread, "Hello", "status")
            assert provider.steps[-1][: len(before)] == before
            for _ in range(3):
                assert await send(server, thread, "read 3000", "status") == {"status": "COMPLETED"}
            async with server.subscribe(EVENTS, thread=thread) as events:
                while (event := await events.next()) == {}:
                    pass
    assert provider.overflows == 1 and event == {"cutMessages": 2, "summarizedMessages": 0}


@pytest.mark.parametrize(
    ("status", "words", "window"),
    [
        (400, "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000", 8192),
        (400, "prompt is too long: 208310 tokens > 200000 maximum", 200_000),
        (400, "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000", None),
        (400, "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it", 4096),
        (500, "the request exceeds the available context size. try increasing the context size", None),
        (400, "However, the model is loaded with context length of only 7866 tokens, which is not enough.", 7866),
        (400, "Your input exceeds the context window of this model.", None),
        (413, "Request Entity Too Large", None),
    ],
)
async def test_the_refusals_of_providers_are_recognised(monkeypatch, status, words, window):
    with Provider([Failure(status, words)]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        model = LanguageModel("openai-chat:scripted")
        with pytest.raises(ModelError) as caught:
            await model.request("", [])
        await model.close()
    assert isinstance(caught.value, ContextOverflow) and caught.value.window == window


class Instant(LanguageModel):
    """Has a window of 8,000 tokens, and reads a large report in each turn."""

    async def request(self, instructions, messages, tools=(), **_):
        if sum(len(message.text) + 40 for message in messages) > 4 * 8_000:
            raise ContextOverflow("Too long")
        if tools and messages[-1].role is Role.USER:
            return Reply(calls=[("read", {"size": 6_000})])
        return Reply("Fine.")


async def test_the_work_of_a_turn_does_not_grow_with_the_thread(monkeypatch):
    def counted(history):
        for message in walk(history):
            work[-1] += 1
            yield message

    def measured(messages):
        work[-1] += 1
        return measure(messages)

    walk, measure, work = History.__reversed__, shortening.tokens_in, []
    monkeypatch.setattr(History, "__reversed__", counted)
    monkeypatch.setattr(shortening, "tokens_in", measured)
    agent = Agent(tools=[read], components=[Instant(None)])
    for _ in range(250):
        work.append(0)
        await agent.call("Read")
    assert 0 < sum(work[-50:]) < 1.2 * sum(work[10:60])
