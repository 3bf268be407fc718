"""A secret stays hidden where it meets errors, sub-agents, forks and threads that are older than it."""

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from tests.access.test_secret_arguments import MARKER, Login, Site, Visitor
from tests.resolvers.history.bank import decide, mutate, run
from tests.serving import serving
from wakeline import Agent, App, Context, DeterministicDriver, Invalid, MemoryStore, Reply, ToolError, tool
from wakeline.entities.values.scalars import MASK
from wakeline.records.threads import Append
from wakeline.storage.store import Query


def pay(pin: SecretStr) -> None:
    pass


def playing(script, seen=None):
    def play(state):
        if seen is not None:
            seen.append(state.messages)
        return Reply(calls=[script.pop(0)]) if script else Reply("Done")

    return DeterministicDriver.playing(play)


async def new_thread(server, **arguments):
    return (await mutate(server, "threadCreate", "thread { id }", agent="a", **arguments))["thread"]["id"]


@pytest.mark.parametrize("error", [RuntimeError, Invalid])
@pytest.mark.parametrize("where", ["hook", "mode", "entity", "event", "task", "tool"])
async def test_an_error_of_the_apps_code_quotes_no_secret(where, error, tenant, caplog):
    def look_up(token: SecretStr = Context("token")) -> None:
        raise (ToolError if error is Invalid else error)(f"{token.get_secret_value()} was refused")

    script = [("look_up", {})] if where == "tool" else [("pay", {"pin": f"{MARKER}p"})]
    seen = []
    agent = Agent("a", tools=[pay, look_up], driver=playing(script, seen), client_context=Visitor)

    async def refuse(agent: Agent = Context()):
        raise error(f"{agent.context['token'].get_secret_value()} was refused")

    @agent.hook("before_tool")
    async def check(state, agent: Agent = Context()):
        if where == "hook":
            raise error(f"{state.hook_context.call.arguments['pin']} was refused")
        if where == "entity":
            (site,) = await agent.entities.of_type(Site)
            raise error(f"{site.login.password.get_secret_value()} was refused")
        if where == "task":
            agent.create_task(refuse(agent))
            await agent.wait_for_tasks()

    agent.modes("signed")(refuse)
    if where == "event":
        agent.on("ToolCallCompleted")(refuse)
    async with serving(App(agents=[agent], entities=[Site]), MemoryStore(), tenant) as server:
        await server.runtime.registry.register(Site(name="a", login=Login(user="u", password=f"{MARKER}s")))
        thread = await new_thread(server, context={"token": f"{MARKER}t"})
        if where == "mode":
            await mutate(server, "threadSetMode", threadId=thread, mode="signed")
        said = repr([await run(server, thread), seen]) + caplog.text
    assert MARKER not in said and f"{MASK} was refused" in said


async def test_a_hook_that_blocks_a_call_quotes_no_secret():
    agent = Agent("a", tools=[pay], driver=playing([("pay", {"pin": MARKER})]))
    agent.hook("before_tool")(lambda state: state.with_(blocked=f"{state.hook_context.call.arguments['pin']} is weak"))
    await agent.call("Pay")
    assert MARKER not in repr(agent.messages) and f"{MASK} is weak" in repr(agent.messages)


@pytest.mark.parametrize("refuse", ["block", "raise"])
async def test_a_hook_of_tool_invoke_quotes_no_secret(refuse, tenant, caplog):
    agent = Agent("a", tools=[pay], driver=playing([]))

    @agent.hook("before_tool")
    def check(state):
        why = f"{state.hook_context.call.arguments['pin']} is weak"
        if refuse == "raise":
            raise RuntimeError(why)
        return state.with_(blocked=why)

    async with serving(App(agents=[agent]), store := MemoryStore(), tenant) as server:
        answer = await mutate(server, "toolInvoke", "toolExecution { error }", name="pay", arguments={"pin": MARKER})
    said = repr([answer, store._tables]) + caplog.text
    assert MARKER not in said and f"{MASK} is weak" in said


async def test_a_validator_of_the_clients_context_quotes_no_secret(tenant):
    class Strict(BaseModel):
        token: SecretStr

        @field_validator("token")
        @classmethod
        def refuse(cls, token):
            raise ValueError(f"{token.get_secret_value()} is weak")

    async with serving(App(agents=[Agent("a", client_context=Strict)]), MemoryStore(), tenant) as server:
        answer = await mutate(server, "threadCreate", "errors { message }", agent="a", context={"token": MARKER})
    assert MARKER not in repr(answer) and f"{MASK} is weak" in repr(answer)


@pytest.mark.parametrize(
    "data",
    [
        {"login": {"user": "u", "password": MARKER}},
        {"name": "a", "login": {"user": "u", "pasword": MARKER}},
        {"name": "a", "login": {"user": "u", "password": 424242}},
        {"name": "a", "login": {"user": "u", "password": [MARKER]}},
        {"name": "a", "login": [{"user": "u", "password": MARKER}]},
        {"name": {"password": MARKER}, "login": MARKER},
    ],
)
async def test_graphqls_own_errors_quote_no_input(data, tenant):
    def literal(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {literal(item)}" for key, item in value.items()) + "}"
        return f"[{literal(value[0])}]" if isinstance(value, list) else repr(value).replace("'", '"')

    async with serving(App(entities=[Site]), MemoryStore(), tenant) as server:
        for query in (
            "mutation($data: SiteInput!) { siteCreate(input: $data) { errors { code } } }",
            "mutation { siteCreate(input: " + literal(data) + ") { errors { code } } }",
        ):
            said = repr((await server.raw(query, data=data))["errors"])
            assert "Input'" in said or "String cannot" in said
            assert MARKER not in said and "424242" not in said


async def test_a_secret_that_a_sub_agent_uses_is_encrypted_in_its_callers_thread(store, tenant):
    driver = playing([("helper", {"prompt": f"Pay with {MARKER}"}), ("pay", {"pin": MARKER})])
    agent = Agent("a", tools=[Agent("helper", tools=[pay], driver=driver).as_tool()], driver=driver)
    async with serving(App(agents=[agent]), store, tenant) as server:
        await run(server, thread := await new_thread(server), f"My PIN is {MARKER}")
        await run(server, thread, f"Was it {MARKER}?")
    assert MARKER not in repr(await store.find(Append, Query(tenant)))


async def test_a_secret_that_was_typed_in_an_earlier_turn_is_encrypted(store, tenant):
    agent = Agent("a", tools=[pay], driver=playing(script := []))
    async with serving(App(agents=[agent]), store, tenant) as server:
        await run(server, thread := await new_thread(server), "Good morning")
        await run(server, thread, f"My PIN is {MARKER}")
        script.append(("pay", {"pin": MARKER}))
        await run(server, thread, "Yes, go on")
    stored = repr(await store.find(Append, Query(tenant)))
    assert MARKER not in stored and "Good morning" in stored


async def test_what_a_fork_keeps_of_a_deleted_thread_stays_encrypted(store, tenant):
    agent = Agent("a", tools=[pay], driver=playing([("pay", {"pin": MARKER})]))
    async with serving(App(agents=[agent]), store, tenant) as server:
        turn = await run(server, thread := await new_thread(server))
        fork = await mutate(server, "threadFork", "thread { id }", threadId=thread, stepExecutionId=f"{turn['id']}.1")
        await mutate(server, "threadDelete", threadId=thread)
        assert (await run(server, fork["thread"]["id"]))["reply"] == "Done"
    stored = repr(await store.find(Append, Query(tenant)))
    assert MARKER not in stored and "ToolCallCompleted" not in stored


async def test_a_call_from_before_its_parameter_was_a_secret_is_masked_in_python_and_still_runs(tenant):
    got, seen, store = [], [], MemoryStore()

    @tool(name="pay", approval="call")
    def before(pin: str) -> None:
        pass

    @tool(name="pay", approval="call")
    def after(pin: SecretStr) -> None:
        got.append(pin.get_secret_value())

    old = Agent("a", tools=[before], driver=playing([("pay", {"pin": MARKER})]))
    async with serving(App(agents=[old]), store, tenant) as server:
        turn = await run(server, await new_thread(server))
    new = Agent("a", tools=[after], driver=playing([], seen))
    for name in ("ApprovalDecided", "ToolCallCompleted"):
        new.on(name)(lambda event: seen.append(event))
    async with serving(App(agents=[new]), store, tenant) as server:
        assert (await decide(server, turn))["reply"] == "Done"
    assert got == [MARKER] and MASK in repr(seen) and MARKER not in repr(seen)
