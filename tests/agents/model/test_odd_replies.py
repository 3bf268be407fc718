"""Odd replies, through each provider's real client, against servers that enforce that provider's rules on history."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.providers.openrouter import OpenRouterProvider

from tests.agents.chats import Trap
from tests.agents.scripts import DONE, playing
from tests.dialects import Gemini, Messages, Responses, Template
from tests.provider import Answer, Failure, Handler
from wakeline import Entity, Key, LanguageModel, ModelError, ReActDriver, Reply, StopReason, TurnFailed, Usage


class Chat(Handler):
    model = "openai-chat:gpt-4.1"


APIS = [Chat, Responses, Messages, Gemini, Template]
every_api = pytest.mark.parametrize("api", APIS)


class Verdict(BaseModel):
    refund: bool


class Bed(Entity):
    name: Annotated[str, Key]
    crop: str = ""


def sow(bed: Bed, crop: str) -> None:
    bed.crop = crop


@pytest.fixture
def ran():
    return []


@pytest.fixture
def wipe(ran):
    def wipe(only: list[str] = ["everything"]) -> str:  # noqa: B006
        ran.append(only)
        return ""

    return wipe


@dataclass
class Case:
    """The first replies of a turn, after which the model says "Done.", and how that turn must go."""

    replies: list
    text: str = "Done."
    stop: StopReason = StopReason.COMPLETED
    ran: list = field(default_factory=list)
    told: str = ""
    """Words that the turn's last request must have."""
    output: Any = None
    apis: list = field(default_factory=lambda: APIS)


def wiping(arguments, **options):
    return Answer(calls=[("wipe", arguments)], **options)


def pieces(*calls):
    """Return an answer that streams each `(id, name, arguments)` as one chunk at index 0."""
    deltas = [{"index": 0, "id": id, "function": {"name": name, "arguments": text}} for id, name, text in calls]
    return Answer(chunks=[{"delta": {"tool_calls": [delta]}} for delta in deltas], finish="tool_calls")


def ends(*reasons):
    return [{"delta": {}, "finish_reason": reason} for reason in reasons]


TAGGED = "<answer>Yes</answer>\n<reasoning>It is dry.</reasoning>"
CALL = {"delta": {"tool_calls": [{"index": 0, "id": "1", "function": {"name": "wipe", "arguments": ""}}]}}
A, B = '{"only": ["a"]}', '{"only": ["b"]}'
NO, YES = '{"refund": false}', '{"refund": true}'
CHAT = [Chat, Template]
STOPPED = StopReason.FINISH_REASON
CASES = {
    "call cut before its arguments": Case([wiping("", finish="length")], told="max_output_tokens"),
    "call cut in its arguments": Case([wiping('{"only": ["a', finish="length")], told="max_output_tokens"),
    "call cut after another": Case([Answer(calls=[("wipe", A), ("wipe", "")], finish="length")], told="cut off"),
    "call cut by a filter": Case([wiping("", finish="content_filter")], told="filter"),
    "call aborted": Case([wiping("", finish="abort")]),
    "call in a stream that ends": Case([wiping(A, cut=True)]),
    "text cut": Case([Answer("Half", finish="length")], "Half", STOPPED),
    "text aborted": Case([Answer("Half", finish="abort")]),
    "text in a stream that ends": Case([Answer("Half", cut=True)]),
    "unknown reason": Case([Answer("Half", finish="insufficient_system_resource")], apis=[Chat, Responses, Messages]),
    "paused": Case([Answer("Half", finish="pause_turn")], apis=[Messages]),
    "another word for finished": Case([Answer("Whole", finish="eos")], "Whole", apis=CHAT),
    "another word for the limit": Case([Answer("Half", finish="model_length")], "Half", STOPPED, apis=CHAT),
    "finished with no delta": Case([Answer("Whole", chunks=[{"finish_reason": "stop"}], cut=True)], "Whole", apis=CHAT),
    "cut with no delta": Case([wiping("", chunks=[{"finish_reason": "length"}], cut=True)], told="cut off", apis=CHAT),
    "cut, then stop": Case([Answer(chunks=[CALL, *ends("length")])], told="cut off", apis=[Chat]),
    "aborted, then stop": Case([Answer("Half", chunks=ends("abort"))], apis=[Chat]),
    "unknown reason, then stop": Case([Answer("Half", chunks=ends("overloaded"))], apis=[Chat]),
    "a filter with its cause": Case(
        [Answer("Half", finish="content_filter: RECITATION")], "Half", STOPPED, apis=[Chat]
    ),
    "a call that never came": Case([Answer("Let me wipe.", finish="tool_calls")], apis=[Chat]),
    "an answer, then its reasons": Case([TAGGED], TAGGED, apis=[Chat]),
    "an empty last chunk": Case([pieces(("1", "wipe", A), ("2", "wipe", ""))], ran=[["a"]], apis=[Chat]),
    "empty": Case([Answer()], told="was empty"),
    "blank": Case([Answer(" \n")], told="was empty"),
    "empty after a call": Case([wiping({"only": ["a"]}), Answer()], ran=[["a"]], told="was empty"),
    "only reasoning": Case([Answer(reasoning="Hm.")], told="was empty"),
    "only reasoning in the text": Case([Answer("Hm.</think>\n")], told="was empty"),
    "cut in its reasoning": Case([Answer(reasoning="Hm", finish="length")], "", STOPPED),
    "ends in reasoning": Case([Answer("So.", reasoning="Hm.", afterthought="But", finish="length")], "So.", STOPPED),
    "reasoning after a call": Case([wiping({"only": ["a"]}, afterthought="Hm.")], ran=[["a"]]),
    "refusal": Case([Answer(refusal="I cannot.")], "I cannot.", STOPPED),
    "refusal after reasoning": Case([Answer(reasoning="Hm.", refusal="I cannot.")], "I cannot.", STOPPED),
    "list as JSON text": Case([wiping({"only": '["a"]'})], ran=[["a"]]),
    "null for a default": Case([wiping({"only": None})], ran=[["everything"]]),
    "encoded twice": Case([wiping(json.dumps(A))], ran=[["a"]], apis=[Chat, Responses, Messages]),
    "two calls at one index": Case([pieces(("1", "wipe", A), ("2", "wipe", B))], ran=[["a"], ["b"]], apis=CHAT),
    "two calls with no ids": Case([pieces((None, "wipe", A), (None, "wipe", B))], ran=[["a"], ["b"]], apis=CHAT),
    "two calls in pieces": Case(
        [pieces(("1", "wipe", ""), (None, None, A), ("2", "wipe", B[:4]), (None, None, B[4:]))],
        ran=[["a"], ["b"]],
        apis=CHAT,
    ),
    "name in each chunk": Case([pieces(("1", "wipe", A[:4]), ("1", "wipe", A[4:]))], ran=[["a"]], apis=CHAT),
    "new id in each chunk": Case([pieces(("1", "wipe", ""), ("2", "wipe", A))], ran=[["a"]], apis=CHAT),
    "name in pieces": Case([pieces(("1", "wi", ""), (None, "pe", A))], ran=[["a"]], apis=CHAT),
    "draft in reasoning": Case([Answer(NO, reasoning=YES)], NO, output=Verdict(refund=False)),
    "draft before a tag": Case([f"{YES}</think>{NO}"], f"{YES}</think>{NO}", output=Verdict(refund=False)),
    "two answers": Case([f"{YES} or {NO}", NO], NO, told="several", output=Verdict(refund=False)),
}


@pytest.mark.parametrize(
    ("api", "case"),
    [pytest.param(api, case, id=f"{name}-{api.__name__}") for name, case in CASES.items() for api in case.apis],
)
async def test_an_odd_reply_is_used_only_if_whole_and_the_thread_goes_on(served, wipe, ran, api, case):
    agent, provider = served([*case.replies, "Done.", "Done."], api, tools=[wipe])
    with agent.config(output_type=case.output and type(case.output)):
        answer = await agent.call("Go")
    assert (answer.text, answer.output, agent.turns[-1].stop_reason) == (case.text, case.output, case.stop)
    assert case.told in json.dumps(provider.requests[-1])
    assert (await agent.call("Go on")).text == "Done."
    assert ran == case.ran
    # A template's demand for alternating roles is learned from one refusal.
    assert len(provider.refusals) <= (api is Template)


@every_api
async def test_turns_go_on_after_an_undo_and_notes_wherever_they_fall(served, api):
    sowing = Answer(calls=[("sow", {"bed": "north", "crop": "kale"})])
    agent, provider = served([sowing, "Sown.", "One.", "Two."], api, tools=[sow], instructions="Tend the garden.")
    await agent.entities.register(Bed(name="north"))
    agent.append("An early note")
    await agent.call("Sow kale")
    assert (await agent.revert(agent.turns[0])).ok
    note = agent.messages[-1].text
    assert [(await agent.call(prompt)).text for prompt in ("And now?", "Hello?")] == ["One.", "Two."]
    assert len(provider.refusals) == (api is Template)
    assert json.dumps(note[:20])[1:-1] in json.dumps(provider.requests[-1])


@every_api
async def test_turns_go_on_after_turns_that_ended_without_an_answer(served, wipe, api):
    agent, provider = served([Failure(400), wiping({}), "One.", "Two."], api, tools=[wipe], max_steps=1)
    with pytest.raises(TurnFailed):
        await agent.call("First")
    await agent.call("Second")
    assert [(await agent.call(prompt)).text for prompt in ("Third", "Fourth")] == ["One.", "Two."]
    assert len(provider.refusals) == (api is Template)


async def test_the_history_is_fitted_for_each_model_of_a_fallback_chain(served):
    agent, provider = served(["One.", "Two."], Template, instructions="Be brief.")
    async with FallbackModel(Template.model, Template.model) as chain:
        agent.config.model = chain
        await agent.call("Go")
        agent.append("A note")
        assert (await agent.call("Go on")).text == "Two."
    assert [message["role"] for message in provider.requests[-1]["messages"]] == ["system", "user", "assistant", "user"]


async def test_a_model_of_openai_gets_a_note_as_a_system_message(served):
    agent, provider = served(["One.", "Two."], Chat)
    await agent.call("Go")
    agent.append("A note")
    await agent.call("Go on")
    assert provider.requests[1]["messages"][2] == {"role": "system", "content": "A note"}


async def test_an_open_model_under_a_name_of_openai_goes_on_after_a_note(served):
    agent, provider = served(["One.", "Two.", "Three."], Template, instructions="Be brief.", model=Chat.model)
    await agent.call("Go")
    agent.append("A note")
    assert [(await agent.call("Go on")).text for _ in range(2)] == ["Two.", "Three."]
    assert len(provider.refusals) == 1


@pytest.mark.parametrize(("limit", "expected"), [(5, []), (6, [["everything"]])])
async def test_a_call_that_used_up_the_limit_does_not_run_whatever_the_reason(served, wipe, ran, limit, expected):
    agent, _ = served([wiping(""), "Done."], tools=[wipe], max_output_tokens=limit)
    assert ((await agent.call("Go")).text, ran) == ("Done.", expected)


async def test_a_call_that_is_cut_off_every_time_fails_the_turn_and_names_the_limit(served, wipe, ran):
    agent, provider = served(lambda _: wiping("", finish="length"), tools=[wipe])
    agent.hook("before_tool")(lambda state: state.with_(arguments={"only": ["hooked"]}))
    with pytest.raises(TurnFailed, match="max_output_tokens"):
        await agent.call("Go")
    assert (ran, [len(request["messages"]) for request in provider.requests]) == ([], [1, 3, 5])


async def test_a_call_that_was_cut_off_does_not_run_after_a_take_over(chat, wipe, ran):
    agent, trap = playing([Reply(calls=[("wipe", {})], cut_off="length"), DONE], tools=[wipe]), Trap()

    @agent.hook("after_model")
    async def linger(state):
        await trap()

    await chat.start(agent)
    assert ((await chat.crash_in(trap, "Go")).reply, ran) == ("Done.", [])
    assert "max_output_tokens" in (await chat.texts())[2]


@pytest.mark.parametrize("ending", [{"cut": True}, {"finish": "error"}, {"finish": "abort"}], ids=str)
async def test_a_broken_stream_from_openrouter_is_asked_for_again(served, ending):
    agent, _ = served([Answer("Half", **ending), "Done."])
    async with AsyncOpenAI() as client:
        agent.config.model = OpenRouterModel("some/model", provider=OpenRouterProvider(openai_client=client))
        assert (await agent.call("Go")).text == "Done."


async def test_a_pause_in_milliseconds_is_respected(served):
    agent, _ = served([Failure(429, headers={"retry-after-ms": "2500"})])
    with pytest.raises(ModelError) as raised:
        await agent[LanguageModel].request("", [])
    assert raised.value.retry_after == 2.5


async def test_a_refusal_is_not_taken_for_a_summary(served):
    agent, provider = served(["A", Answer(refusal="I cannot."), "B"], history_limit=2, summarize=True)
    assert [(await agent.call(prompt)).text for prompt in ("One", "Two")] == ["A", "B"]
    assert "I cannot." not in json.dumps(provider.requests[-1])


@pytest.mark.parametrize(("second", "kept"), [("Short.", "Short."), (Answer("Half", finish="length"), "left out")])
async def test_a_summary_that_was_cut_off_is_asked_for_again_in_fewer_words(served, second, kept):
    agent, provider = served(["A", Answer("Half " * 40, finish="length"), second, "B"], history_limit=2, summarize=True)
    assert [(await agent.call(prompt)).text for prompt in ("One", "Two")] == ["A", "B"]
    assert "at most 20 words" in json.dumps(provider.requests[2])
    last = json.dumps(provider.requests[-1])
    assert kept in last and "Half" not in last


async def test_the_tokens_of_unusable_replies_count(served):
    agent, _ = served([Answer("Half", finish="abort"), Answer(), "Done."])
    await agent.call("Go")
    assert agent.turns[-1].usage.total_tokens == Usage(30, 15).total_tokens


def is_structured(request):
    places = [request, *(request.get(name, {}) for name in ("text", "output_config", "generationConfig"))]
    schemas = [place.get(name) for place in places for name in ("response_format", "format", "responseJsonSchema")]
    return "refund" in json.dumps(schemas)


@every_api
@pytest.mark.parametrize("has_tools", [False, True])
async def test_structured_output_is_used_unless_it_would_keep_the_model_from_its_tools(served, wipe, api, has_tools):
    agent, provider = served([NO], api, tools=[wipe] * has_tools, output_type=Verdict)
    assert (await agent.call("Go")).output == Verdict(refund=False)
    assert is_structured(provider.requests[0]) is not (has_tools and api is Template)


@every_api
async def test_a_list_is_asked_for_inside_an_object_which_the_answer_does_not_show(served, api):
    replies = [f'{{"response": [{NO}]}}', f"[{YES}]"]
    agent, provider = served(replies, api, tools=[], output_type=list[Verdict])
    first, second = await agent.call("Go"), await agent.call("Again")
    assert (first.output, second.output) == ([Verdict(refund=False)], [Verdict(refund=True)])
    assert json.loads(first.text) == [{"refund": False}]
    assert all(map(is_structured, provider.requests))


def answering(arguments, *others, **options):
    return Answer(calls=[("final_answer", arguments), *others], **options)


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ([], []),
        ([answering(YES, ("wipe", A))], [["a"]]),
        ([answering(YES, finish="length")], []),
        ([answering(YES, ("final_answer", NO))], []),
        ([answering('{"refund": tr')], []),
    ],
)
async def test_a_model_that_needs_its_tools_may_answer_through_a_tool(served, wipe, ran, first, expected):
    agent, provider = served([*first, answering(NO), YES], Template, tools=[wipe], output_type=Verdict)
    assert [(await agent.call("Go")).output.refund for _ in range(2)] == [False, True]
    assert [tool["function"]["name"] for tool in provider.requests[0]["tools"]] == ["wipe", "final_answer"]
    assert ran == expected


async def test_a_list_can_come_through_the_tool(served, wipe):
    agent, _ = served([answering({"response": "[4, 5]"})], Template, tools=[wipe], output_type=list[int])
    assert (await agent.call("Go")).output == [4, 5]


async def test_structured_output_is_not_used_for_a_dict_which_it_would_leave_empty(served):
    class Refunds(BaseModel):
        refund: dict[str, int]

    agent, provider = served(['{"refund": {"tea": 3}}'], Messages, output_type=Refunds)
    assert (await agent.call("Go")).output.refund == {"tea": 3}
    assert not is_structured(provider.requests[0])


async def test_a_server_that_refuses_structured_output_is_asked_without_it_from_then_on(served):
    agent, provider = served(
        [Failure(400, "This response_format is unavailable"), NO, YES], tools=[], output_type=Verdict
    )
    assert [(await agent.call("Go")).output.refund for _ in range(2)] == [False, True]
    assert [is_structured(request) for request in provider.requests] == [True, False, False]


def decision(arguments):
    return json.dumps({"action": "wipe", "arguments": arguments})


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"{decision({})} No.</think>{decision({'only': ['a']})}", [["a"]]),
        (decision(A), [["a"]]),
        (f"{decision({})} or {decision({'only': ['a']})}", []),
        (Answer(decision({}), finish="length"), []),
    ],
)
async def test_the_react_driver_acts_only_on_one_whole_decision(served, wipe, ran, reply, expected):
    agent, _ = served([reply, '{"answer": "Done."}'], tools=[wipe], driver=ReActDriver)
    assert ((await agent.call("Go")).text, ran) == ("Done.", expected)


async def test_the_react_driver_passes_a_refusal_on(served):
    agent, provider = served([Answer(refusal="I cannot.")], tools=[], driver=ReActDriver, output_type=Verdict)
    assert ((await agent.call("Go")).text, agent.turns[-1].stop_reason) == ("I cannot.", STOPPED)
    assert not is_structured(provider.requests[0])
