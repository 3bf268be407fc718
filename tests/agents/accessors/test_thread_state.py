import pytest

from tests.agents.chats import in_script, on_server
from tests.agents.scripts import DONE, bump, echo, playing
from tests.provider import Provider
from wakeline import (
    Agent,
    Context,
    EntityRegistry,
    Invalid,
    MemoryStore,
    NotFound,
    Reply,
    StateManager,
    ThreadConfig,
    ThreadContext,
    ThreadState,
)
from wakeline.records.threads import Append

both = pytest.mark.parametrize("saving", ["explicit", "implicit"])
ACT = Reply(calls=[("act", {})])


class Actor:
    """An agent whose one tool runs the function that it was last given."""

    def __init__(self, **options):
        async def act(agent: Agent = Context(), states: StateManager = Context()) -> None:
            self.result = await self.work(states, agent.thread_id)

        self.agent = playing([ACT, DONE], [act], **options)

    async def does(self, chat, work):
        self.work, self.result = work, None
        self.turn = await chat.say("Go")
        return self.result


@both
async def test_each_way_of_saving_keeps_what_its_table_says(chat, saving, caplog):
    actor, implicit = Actor(state_saving=saving), saving == "implicit"
    await chat.start(actor.agent)

    async def load_twice(states, id):
        first, second = await states.load_thread_context(id), await states.load_thread_context(id)
        return first.state, first is second

    async def set_and_load(states, id):
        held, given = await states.load_thread_context(id), ThreadState({"n": [1]}, 7)
        await states.set_thread_state(id, given)
        given.data["n"].append("later")
        return held.state, (await states.load_thread_context(id)).state

    async def edit(states, id):
        (await states.load_thread_context(id)).state.data["n"].append(2)

    async def replace_and_save(states, id):
        (await states.load_thread_context(id)).state = ThreadState("new")
        await states.save_state_if_modified(id)
        return await chat.state()

    async def set_to_none(states, id):
        (await states.load_thread_context(id)).state = None

    async def clear(states, id):
        await states.set_thread_state(id, ThreadState(data=None))

    first = ThreadState({"n": [1]}, 7)
    last = ThreadState("new") if implicit else first
    assert await actor.does(chat, load_twice) == (None, implicit)
    assert await actor.does(chat, set_and_load) == (first if implicit else None, first)
    assert await chat.state() == first
    await actor.does(chat, edit)
    assert await chat.state() == (ThreadState({"n": [1, 2]}, 7) if implicit else first)
    assert await actor.does(chat, replace_and_save) == last
    await actor.does(chat, set_to_none)
    assert (await chat.state(), caplog.text.count("ThreadState(data=None)")) == (last, implicit)
    await actor.does(chat, clear)
    assert await chat.state() == ThreadState(None)


class Counting(MemoryStore):
    state_writes = 0

    async def write(self, batch):
        await super().write(batch)
        self.state_writes += sum(each.records.count(b"StateSet") for each in batch.inserts if isinstance(each, Append))


@pytest.mark.parametrize(
    ("saving", "data", "writes"),
    [
        ("implicit", {"a": 1, "b": 2}, 0),
        ("implicit", {"b": 2, "a": 1}, 0),
        ("implicit", {"a": 1, "b": 3}, 1),
        ("implicit", {"a": True, "b": 2}, 1),
        ("explicit", {"a": 1, "b": 3}, 0),
    ],
)
@in_script
async def test_state_is_written_only_if_it_changed_and_is_saved_implicitly(chat, saving, data, writes):
    async def assign(states, id):
        (await states.load_thread_context(id)).state.data = dict(data)

    store = Counting()
    actor = Actor(state_saving=saving, entities=EntityRegistry(store))
    await chat.start(actor.agent)
    await chat.set_state({"a": 1, "b": 2})
    await actor.does(chat, assign)
    await actor.does(chat, assign)
    assert store.state_writes == 1 + writes


async def test_awkward_keys_and_large_integers_survive_in_state(chat):
    data = {"$ref": {"a.b": 1, "a/b": [{"~": None}], "": 2**70}, "$set": {"_id": "\0"}}

    async def wrap(states, id):
        context = await states.load_thread_context(id)
        context.state.data = {"": context.state.data}

    actor = Actor(state_saving="implicit")
    await chat.start(actor.agent)
    await chat.set_state(data, 3)
    assert await chat.state() == ThreadState(data, 3)
    await actor.does(chat, wrap)
    assert await chat.state() == ThreadState({"": data}, 3)


async def test_implicit_state_is_saved_with_each_step_and_when_the_turn_fails(chat):
    def count(thread: ThreadContext = Context()) -> None:
        thread.state.data += 1

    async def script(state):
        if state.execution.step_count:
            seen.append(await chat.state())
            raise RuntimeError
        return Reply(calls=[("count", {})])

    agent, seen = playing(script, [count], state_saving="implicit"), []

    @agent.hook("after_turn")
    def count_again(state, thread: ThreadContext = Context()):
        thread.state.data += 10
        return state

    await chat.start(agent)
    await chat.set_state(0)
    assert (await chat.say("Go")).status == "FAILED"
    assert (seen, await chat.state()) == ([ThreadState(1)], ThreadState(11))


@in_script
async def test_implicit_state_that_is_not_json_fails_the_turn_by_name_and_not_the_next(chat):
    async def spoil(states, id):
        (await states.load_thread_context(id)).state.data["at"] = object()

    actor = Actor(state_saving="implicit")
    await chat.start(actor.agent)
    await chat.set_state({})
    await actor.does(chat, spoil)
    assert "state.data" in actor.turn.error
    assert (await actor.does(chat, StateManager.load_thread_context)).state == ThreadState({})
    assert actor.turn.status == "COMPLETED"


async def test_changing_the_config_keeps_unsaved_state(chat):
    async def configure(states, id):
        context = await states.load_thread_context(id)
        context.state = ThreadState("unsaved")
        await states.set_thread_config(id, ThreadConfig(history_limit=9))
        return context.config.history_limit

    actor = Actor(state_saving="implicit")
    await chat.start(actor.agent)
    assert (await actor.does(chat, configure), await chat.state()) == (9, ThreadState("unsaved"))


async def test_an_explicit_load_sees_what_another_agent_has_set():
    one = playing([DONE])
    other = one.copy()
    await one.call("Hi")
    await other[StateManager].set_thread_state(one.thread_id, ThreadState("theirs"))
    assert (await one[StateManager].load_thread_context(one.thread_id)).state == ThreadState("theirs")


async def test_a_mistake_about_state_is_named():
    agent = playing([DONE])
    states, id = agent[StateManager], agent.thread_id
    with pytest.raises(NotFound):
        await states.load_thread_context("nobody")
    for state in ({"n": 1}, ThreadState({"n": object()}), ThreadState({}, "v1")):
        with pytest.raises(Invalid):
            await states.set_thread_state(id, state)
    for config in (ThreadConfig(history_limit=0), ThreadConfig(enabled_tools="echo")):
        with pytest.raises(Invalid):
            await states.set_thread_config(id, config)


@pytest.mark.parametrize(("own", "saved"), [(None, ThreadState(1)), ("explicit", None)])
@on_server
async def test_an_agent_saves_as_its_app_does_unless_it_says_otherwise(chat, own, saved):
    async def replace(states, id):
        (await states.load_thread_context(id)).state = ThreadState(1)

    actor = Actor(state_saving=own)
    await chat.start(actor.agent, state_saving="implicit")
    await actor.does(chat, replace)
    assert await chat.state() == saved


async def test_a_threads_config_overrides_the_agents_in_requests(chat, monkeypatch):
    with Provider(lambda request: "Fine.") as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent(instructions="Be long.", tools=[echo, bump], model="openai-chat:usual")
        await chat.start(agent)
        await chat.say("One")
        await chat.configure(ThreadConfig("openai-chat:other", "Be {{ short }}.", ("echo",), 1))
        await chat.say("Two")
        await chat.configure(ThreadConfig())
        await chat.say("Three")
    shown = [
        (each["model"], each["messages"][0]["content"], len(each["tools"]), len(each["messages"]))
        for each in provider.requests
    ]
    assert shown == [("usual", "Be long.", 2, 2), ("other", "Be {{ short }}.", 1, 2), ("usual", "Be long.", 2, 6)]


async def test_a_scripts_implicit_saves_count_once_and_keep_what_another_agent_has_set():
    one = playing([DONE], state_saving="implicit")
    states, id = one[StateManager], one.thread_id
    await states.set_thread_state(id, ThreadState({"log": []}))
    log = (await states.load_thread_context(id)).state.data["log"]
    await one.copy()[StateManager].set_thread_state(id, ThreadState({"log": [], "theme": "dark"}))
    for word in "ab":
        log.append(word)
        await states.save_state_if_modified(id)
    log.append("c")
    await one.call("Hi")
    assert (await states.load_thread_context(id)).state.data == {"log": ["a", "b", "c"], "theme": "dark"}
