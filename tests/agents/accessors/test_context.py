import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.agents.scripts import Counter
from tests.agents.threads import obedient
from wakeline import (
    Agent,
    AgentComponent,
    AgentContext,
    Context,
    DefinitionError,
    Entities,
    LanguageModel,
    Principal,
    Reply,
    StateManager,
    ThreadContext,
    ToolCall,
    TurnFailed,
)


class Parrot(LanguageModel):
    """A model that answers with the instructions that it received."""

    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        return Reply(instructions)


class Clock(AgentComponent):
    def install(self, agent):
        agent.tools.register("time", self.time)
        agent.hook("before_turn")(lambda state: state.add_message("tick"))
        agent.on("alarm")(lambda: "ring")

    def time(self) -> str:
        return "noon"


def parrot(instructions, **options):
    return Agent(instructions=instructions, components=[Parrot("m")], **options)


async def test_tools_hooks_handlers_providers_and_modes_are_all_given_the_same(serve):
    clock, seen = Clock(), []

    async def anywhere(
        principal: Annotated[Principal, Context()],
        state: int = 0,
        agent: Agent = Context(),
        model: LanguageModel = Context(),
        component: Clock = Context(),
        entities: Entities = Context(),
        thread: ThreadContext = Context(),
        states: StateManager = Context(),
        context: AgentContext = Context(),
        city: str = Context("city"),
        limit: int = Context("limit", default=10),
        tags: list[str] = Context("tags", default_factory=list),
    ) -> None:
        assert (model, component, states) == (agent[LanguageModel], agent[Clock], agent[StateManager])
        assert (component, principal.user, await entities.find(Counter)) == (clock, "local", [])
        assert (thread.thread_id, context["city"], city, limit, tags) == (agent.thread_id, "Rome", "Rome", 10, [])
        seen.append(agent.thread_id)

    async def hook(state, provided: None = Context("provided"), agent: Agent = Context()):
        await agent.apply("checked")

    agent = obedient(anywhere, components=[clock], context={"city": "Rome"})
    for register in (agent.on("checked"), agent.context_provider("provided"), agent.modes("m")):
        register(anywhere)
    agent.hook("before_tool")(anywhere)
    agent.hook("before_turn")(hook)
    agent.hook("before_turn", priority=-1)(lambda state: state.add_message("anywhere {}", "user"))

    await agent.modes.enter("m")
    await agent.call()
    threads = await serve(agent)
    assert (await threads.send(id := await threads.create(mode="m")))["error"] is None
    assert seen == [agent.thread_id] * 5 + [id] * 5


async def test_a_tool_and_its_hooks_are_given_the_call(run):
    def key(call: ToolCall = Context()) -> str:
        return call.idempotency_key

    agent, seen = obedient(key), []

    @agent.hook("after_tool")
    def note(state, call: ToolCall = Context()):
        seen.append(call.id)

    async def body(agent):
        assert [(await agent.invoke(key)).result] == seen

    await run(agent, body)


async def test_a_component_brings_tools_hooks_and_handlers(run):
    async def body(agent):
        assert ((await agent.invoke("time")).result, await agent.apply("alarm")) == ("noon", ["ring"])
        assert agent.messages[0].text == "tick"
        with pytest.raises(KeyError, match="no Parrot"):
            agent[Parrot]

    await run(obedient(components=[Clock()]), body)


async def test_a_missing_value_is_a_key_error_that_names_it_and_the_model_cannot_give_it(run):
    def whose(user_id: str = Context("user_id")) -> str:
        return user_id

    async def body(agent):
        with pytest.raises(KeyError, match="user_id"):
            agent.context["user_id"]
        assert "whose needs the context value 'user_id'" in (await agent.invoke(whose)).error
        with agent.context(user_id="ana"):
            assert (await agent.invoke(whose)).result == "ana"
            assert (await agent.invoke(whose, user_id="bob")).status == "failed"

    await run(obedient(whose), body)


async def test_each_layer_of_the_context_hides_those_outside_it(serve):
    class Client(BaseModel):
        a: str = "default"
        b: str = "default"
        c: str = "default"
        d: str = "default"
        g: str = "default"

    agent = parrot(
        "{{ [a, b, c, d, e, f, g] | join(' ') }}", context=dict.fromkeys("abcde", "agent"), client_context=Client
    )
    for key in "abcdef":
        agent.context_provider(key)(lambda: "provider")

    @agent.modes("m")
    async def handler(agent: Agent = Context()):
        with agent.context(a="scope"):
            return await agent.call()

    threads = await serve(agent)
    id = await threads.create(dict.fromkeys("abcd", "thread"), "m", a="mode", b="mode")
    first, second = await threads.send(id, "hi", dict.fromkeys("abc", "turn")), await threads.send(id, "hi")
    assert first["reply"] == "scope mode turn thread agent provider default"
    assert second["reply"] == "scope mode thread thread agent provider default"


async def test_a_provider_is_asked_each_time_and_can_draw_on_another(run):
    agent, numbers = parrot("{{ double }}"), iter(range(1, 9))
    agent.context_provider("number")(lambda: next(numbers))
    agent.context_provider("circle")(lambda value=Context("circle"): value)

    @agent.context_provider("double")
    async def double(number: int = Context("number")):
        await asyncio.to_thread(int)
        return 2 * number

    async def body(agent):
        assert (agent.context["number"], await agent.context.resolve("double")) == (1, 4)
        assert (await agent.call("hi")).text == "6"
        with pytest.raises(DefinitionError, match="has to be awaited"):
            agent.context["double"]
        with pytest.raises(DefinitionError, match="need each other: circle"):
            agent.context["circle"]

    await run(agent, body)


async def test_instructions_are_a_sandboxed_template_and_values_are_not(run):
    async def body(agent):
        with agent.context(name="{{ 7 * 7 }}", range="May"):
            assert (await agent.call("{{ 7 * 7 }}")).text == "Help {{ 7 * 7 }} in May."
            with agent.config(instructions="{{ name.__class__.__mro__ }}"), pytest.raises(TurnFailed, match="unsafe"):
                await agent.call("hi")
        with pytest.raises(TurnFailed, match="'name' is undefined"):
            await agent.call("hi")

    await run(parrot("Help {{ name }} in {{ range }}."), body)


class Preferences(BaseModel):
    locale: str
    size: int = 1


@pytest.mark.parametrize("model", [None, Preferences])
async def test_a_client_cannot_set_a_value_that_client_context_lacks(serve, model):
    threads = await serve(parrot("{{ user_id }}", context={"user_id": "ana"}, client_context=model))
    allowed = {"locale": "de"} if model else {}
    id, forged = await threads.create(allowed), allowed | {"user_id": "bob"}
    for payload in (await threads.try_create(forged), await threads.try_send(id, "hi", forged)):
        assert [(each["code"], each["field"]) for each in payload["errors"]] == [("INVALID", ["context", "user_id"])]
    assert (await threads.send(id, "hi"))["reply"] == "ana"


async def test_a_client_cannot_set_such_a_value_as_a_modes_parameter(serve):
    agent = parrot("{{ user_id }} {{ role }} {{ topic }}", context={"user_id": "ana"}, client_context=Preferences)
    agent.context_provider("role")(lambda: "guest")

    @agent.modes("m")
    def handler(user_id=Context("user_id"), role=Context("role"), topic=Context("topic")):
        return None

    threads = await serve(agent)
    id = await threads.create({"locale": "de"})
    for key in ("user_id", "role", "unasked", "size"):
        assert [each["field"] for each in await threads.set_mode(id, "m", **{key: "x"})] == [["parameters", key]]
    assert await threads.set_mode(id, "m", topic="tea", size=2) == []
    assert (await threads.send(id, "hi"))["reply"] == "ana guest tea"


async def test_a_clients_values_are_validated_and_complete_by_the_time_of_a_turn(serve):
    threads = await serve(parrot("{{ locale }} {{ size + 1 }}", client_context=Preferences))
    assert (await threads.try_create({"size": "big"}))["errors"][0]["field"] == ["context", "size"]
    id = await threads.create({"size": "2"})
    assert (await threads.try_send(id, "hi"))["errors"][0]["field"] == ["context", "locale"]
    assert (await threads.try_send(id, "hi", ["de"]))["errors"][0]["field"] == ["context"]
    assert (await threads.send(id, "hi", {"locale": "de"}))["reply"] == "de 3"


async def test_a_fork_of_a_served_turn_has_that_turns_context(serve):
    agent = parrot("{{ locale }}", client_context=Preferences)

    @agent.modes("m")
    async def handler(agent: Agent = Context()):
        with agent.fork_context() as scratch:
            return " ".join([(await fork.call("hi")).text for fork in (scratch, agent.fork())])

    threads = await serve(agent)
    assert (await threads.send(await threads.create({"locale": "de"}, "m"), "hi", {"locale": "fr"}))["reply"] == "fr fr"
