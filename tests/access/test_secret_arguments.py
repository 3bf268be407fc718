"""A secret that is given to a call, a thread or a mode reaches the app's code, and nobody else."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretBytes, SecretStr
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from tests.resolvers.history.bank import decide, mutate, run
from tests.serving import serving
from wakeline import (
    Agent,
    App,
    Context,
    DeterministicDriver,
    Entity,
    EntityRegistry,
    Invalid,
    Key,
    MemoryStore,
    Reply,
    ToolError,
    tool,
)
from wakeline.entities.values.scalars import MASK
from wakeline.storage.cipher import LOGS
from wakeline.storage.documents import COLLECTIONS
from wakeline.storage.encrypted import encrypting
from wakeline.storage.store import Query

MARKER = "m4rker"
EVENTS = ("TurnQueued", "ModeEntered", "ApprovalRequested", "ApprovalDecided", "ToolCallCompleted", "TurnFinished")
CALL = "arguments finalArguments error result status"
THREAD = "query($id: ID!) { thread(id: $id) { messages { nodes { role text toolExecutions { " + CALL + " } } } } }"


def not_weak(secret):
    if secret.get_secret_value().endswith("weak"):
        raise ValueError(f"{secret.get_secret_value()} is weak")
    return secret


class Login(BaseModel):
    user: str
    password: Annotated[SecretStr, Field(max_length=12), AfterValidator(not_weak)]


class Visitor(BaseModel):
    language: str = "English"
    token: SecretStr | None = None


class Site(Entity):
    name: Annotated[str, Key]
    login: Login


class Desk:
    """An app whose model makes the calls that it is told. The secrets that its code got are in `got`."""

    def __init__(self):
        self.got, self.seen, self.script = [], [], []

        def log_in(logins: list[Login], key: SecretBytes | None = None) -> None:
            self.got += [login.password.get_secret_value() for login in logins]
            if key:
                self.got.append(key.get_secret_value())

        @tool(approval="call")
        def pay(amount: int, pin: SecretStr | None = None) -> None:
            self.got.append(pin.get_secret_value())

        @tool(approval="changes")
        def set_login(site: Site, login: Login) -> None:
            site.login = login

        def fail(site: Site, pin: SecretStr, politely: bool) -> None:
            text = f"{pin.get_secret_value()} and {site.login.password.get_secret_value()} were refused"
            raise ToolError(text) if politely else RuntimeError(text)

        def play(state):
            self.seen.append(state.messages)
            return Reply(calls=[self.script.pop(0)]) if self.script else Reply("Done")

        driver = DeterministicDriver.playing(play)
        helper = Agent("helper", tools=[pay], driver=driver)
        tools = [log_in, pay, set_login, fail, helper.as_tool()]
        self.agent = Agent("desk", tools=tools, driver=driver, client_context=Visitor)
        for name in EVENTS:
            self.agent.on(name)(lambda event: self.seen.append(event))

        @self.agent.modes("signed")
        def signed(code: SecretStr = Context("code"), token: SecretStr | None = Context("token")):
            self.got += [code.get_secret_value(), token and token.get_secret_value()]
            return "In"

    async def turn(self, *calls):
        self.script += calls
        return await run(self.server, self.thread)

    async def calls(self):
        nodes = (await self.server.one(THREAD, id=self.thread))["messages"]["nodes"]
        self.seen.append(nodes)
        return [call for node in nodes if node["role"] == "ASSISTANT" for call in node["toolExecutions"]]


@pytest.fixture
async def desk(store, tenant, caplog):
    """Whatever a test does, the marker is not in the store, the thread, the events, the model's history or the log."""
    desk = Desk()
    async with serving(App(agents=[desk.agent]), store, tenant) as desk.server:
        made = await mutate(desk.server, "threadCreate", "thread { id }", agent="desk", context={"token": f"{MARKER}t"})
        desk.thread = made["thread"]["id"]
        await desk.server.runtime.registry.register(Site(name="a", login=Login(user="u", password=f"{MARKER}s")))
        yield desk
        await desk.calls()
    stored = [await store.find(kind, Query(tenant)) for kind in COLLECTIONS]
    assert MARKER not in repr(stored) + repr(desk.seen)
    assert MARKER not in "".join(map(caplog.handler.format, caplog.get_records("call")))


async def test_a_models_secret_reaches_the_tool_and_is_shown_masked(desk):
    await desk.turn(("log_in", {"logins": [{"user": "u", "password": MARKER}], "key": "bTRya2Vy"}))
    (call,) = await desk.calls()
    assert desk.got == [MARKER, MARKER.encode()]
    assert call["arguments"] == call["finalArguments"] == {"logins": [{"user": "u", "password": MASK}], "key": MASK}


@pytest.mark.parametrize("store", ["memory"], indirect=True)
async def test_calls_that_are_not_valid_and_tools_that_fail_quote_no_secret(desk, caplog):
    await desk.turn(
        ("log_in", {"logins": [{"user": "u", "password": MARKER * 3}, {"user": "u", "password": f"{MARKER}weak"}]}),
        ("log_in", {"logins": json.dumps([{"password": MARKER}]), "key": f"{MARKER}!"}),
    )
    await desk.turn(("log_in", {"logins": [{"user": "u", "pasword": MARKER}]}), ("pay", {"amount": 1, "pn": MARKER}))
    await desk.turn(("pay", f'{{"pin": "{MARKER}'), ("pai", {"pin": MARKER}))
    await desk.turn(*[("fail", {"site": "a", "pin": f"{MARKER}p", "politely": each}) for each in (True, False)])
    calls = await desk.calls()
    assert [call["status"] for call in calls] == ["FAILED"] * 6 + ["REFUSED", "FAILED"]
    assert "logins[0].password" in calls[0]["error"]
    assert calls[6]["error"] == f"{MASK} and {MASK} were refused"
    assert f"RuntimeError: {MASK} and {MASK}" in caplog.text


@pytest.mark.parametrize("first", [[], [("helper", {"prompt": "Pay"})]], ids=["own", "sub-agent's"])
async def test_a_secret_waits_for_approval_and_an_approver_may_give_one(desk, first):
    await decide(desk.server, await desk.turn(*first, ("pay", {"amount": 1, "pin": MARKER})), arguments={"amount": 2})
    await decide(desk.server, await desk.turn(*first, ("pay", {"amount": 1})), arguments={"pin": f"{MARKER}2"})
    assert desk.got == [MARKER, f"{MARKER}2"]


async def test_the_message_that_told_the_model_a_secret_is_encrypted_too(desk, store, tenant):
    await run(desk.server, desk.thread, "Good morning")
    desk.script.append(("log_in", {"logins": [{"user": "u", "password": "told"}]}))
    await run(desk.server, desk.thread, "It is told")
    await run(desk.server, desk.thread, "As I told you")
    stored = repr(await store.find(LOGS[0], Query(tenant)))
    assert desk.got == ["told"] and "Good morning" in stored and "told" not in stored


async def test_a_proposal_keeps_its_secret(desk):
    turn = await desk.turn(("set_login", {"site": "a", "login": {"user": "v", "password": f"{MARKER}n"}}))
    desk.seen.append(await decide(desk.server, turn))
    async with desk.server.runtime.registry.edit() as entities:
        assert (await entities.get(Site, "a")).login == Login(user="v", password=f"{MARKER}n")


async def test_tool_invoke_masks_a_secret_and_still_tells_a_repeat_from_another_call(desk):
    async def invoke(password):
        arguments = {"logins": [{"user": "u", "password": password}]}
        fields = f"toolExecution {{ {CALL} }} errors {{ code }}"
        desk.seen.append(
            await mutate(desk.server, "toolInvoke", fields, name="log_in", arguments=arguments, idempotencyKey="k")
        )
        return desk.seen[-1]["errors"]

    assert [await invoke(each) for each in (MARKER, MARKER, f"{MARKER}2")] == [[], [], [{"code": "CONFLICT"}]]
    assert desk.got == [MARKER]


async def test_a_clients_context_and_a_modes_parameters_arrive_as_secrets(desk):
    await mutate(desk.server, "threadSetMode", threadId=desk.thread, mode="signed", parameters={"code": MARKER})
    await run(desk.server, desk.thread)
    await run(desk.server, desk.thread, context={"token": f"{MARKER}2"})
    assert desk.got == [MARKER, f"{MARKER}t", MARKER, f"{MARKER}2"]
    again = {"agent": "desk", "id": desk.thread}
    assert not (await mutate(desk.server, "threadCreate", **again, context={"token": f"{MARKER}t"}))["errors"]
    assert (await mutate(desk.server, "threadCreate", **again, context={"token": "other"}))["errors"]


async def test_an_entitys_invalid_secret_is_not_quoted(desk):
    data = {"name": "b", "login": {"user": "u", "password": MARKER * 3}}
    desk.seen.append(await mutate(desk.server, "entityCreate", "errors { message }", type="Site", data=data))
    assert "login.password" in desk.seen[-1]["errors"][0]["message"]


async def test_a_script_and_a_hook_give_secrets_as_objects():
    got = []

    def log_in(login: Login, code: SecretStr | None = None, note: str = "") -> None:
        got.extend([login.password, code])

    agent = Agent("a", entities=EntityRegistry(store := MemoryStore()))

    @agent.hook("before_tool")
    def add_code(state):
        return state.with_(arguments=state.hook_context.call.arguments | {"code": SecretStr(f"{MARKER}c")})

    execution = await agent.invoke(log_in, login=Login(user="u", password=MARKER))
    assert got == [SecretStr(MARKER), SecretStr(f"{MARKER}c")]
    assert execution.arguments == {"login": {"user": "u", "password": MASK}}
    assert MARKER not in repr([agent.messages, await store.find(LOGS[0], Query(None))])
    with pytest.raises(Invalid, match="Annotate it as SecretStr"):
        await agent.invoke(log_in, note=SecretStr(MARKER))


@pytest.mark.parametrize(
    ("hook", "restart", "requests"), [("before_turn", False, 2), ("before_turn", True, 1), ("before_model", True, 2)]
)
async def test_a_hooks_headers_are_never_stored(hook, restart, requests, tenant):
    sent = []

    async def answer(messages, info):
        sent.append(info.model_settings["extra_headers"])
        yield {0: DeltaToolCall("pay", "{}")} if len(sent) == 1 else "Done"

    @tool(approval="call")
    def pay() -> None:
        pass

    agent = Agent("a", tools=[pay], model=FunctionModel(stream_function=answer))

    @agent.hook(hook)
    def sign_in(state):
        agent.config.extra_headers = {"Authorization": MARKER}

    app, store = App(agents=[agent]), MemoryStore()
    async with serving(app, store, tenant) as server:
        turn = await run(server, (await mutate(server, "threadCreate", "thread { id }", agent="a"))["thread"]["id"])
        if not restart:
            turn = await decide(server, turn)
    if restart:
        async with serving(app, store, tenant) as server:
            turn = await decide(server, turn)
    assert sent == [{"Authorization": MARKER}] * requests
    assert turn["reply"] == "Done" if requests == 2 else "Assign it in a before_model hook" in turn["error"]
    assert MARKER not in repr(await encrypting(store).find(LOGS[0], Query(tenant)))
