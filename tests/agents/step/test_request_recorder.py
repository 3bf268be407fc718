"""Each request to a model is on record, with each text stored once and shown by the reader's own rights."""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from pydantic_ai.models.test import TestModel

from tests.agents.scripts import echo
from tests.registry.format.test_bundles import problems
from tests.registry.format.test_small_edits import Metered, prose
from tests.threads.test_quoting import TEXT, Page, ask, reword
from tests.tools.mcp.test_mcp import mcp  # noqa: F401
from wakeline import (
    Agent,
    App,
    Context,
    DeterministicDriver,
    Entity,
    EntityRegistry,
    ErrorKind,
    ErrorPolicy,
    LanguageModel,
    MemoryStore,
    ModelError,
    Owner,
    Principal,
    ReActDriver,
    Reply,
    tool,
)
from wakeline.records.requests import AgentText
from wakeline.records.threads import Append
from wakeline.storage.store import Query
from wakeline.threads.log.compression import plain
from wakeline.threads.log.thread_log import read_thread_log

RULES = prose(20_000)
REQUEST = "model settings instructions tools { name description inputSchema }"
ECHO = Reply(calls=[("echo", {"text": "hi"})])
USER = {"threads:read", "threads:write", "threads:configure", "entities:read", "entities:write"}


class Scripted(LanguageModel):
    """A model that plays its replies and errors, and then says "Done". `sent` has each request as GraphQL shows it."""

    def __init__(self, *replies, name="test:one"):
        super().__init__(name)
        self.replies, self.sent = list(replies), []

    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        offered = [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in tools]
        self.sent.append({"model": self.model, "settings": settings, "instructions": instructions, "tools": offered})
        reply = self.replies.pop(0) if self.replies else Reply("Done")
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def check(self):
        pass


class Note(Entity):
    owner: Annotated[str, Owner]
    text: str = ""


class Client:
    def __init__(self, app, store, tenant):
        self.app, self.store, self.tenant = app, store, tenant

    async def raw(self, text, user="ana", scopes=USER, **variables):
        return await self.app.execute(text, variables, principal=Principal(user, self.tenant, scopes))

    async def one(self, text, **options):
        result = await self.raw(text, **options)
        assert not result.errors
        (value,) = result.data.values()
        return value

    async def change(self, call, fields="", **options):
        payload = await self.one(f"mutation {{ {call} {{ {fields} errors {{ message }} }} }}", **options)
        assert not payload["errors"]
        return payload

    async def thread(self, more=""):
        return (await self.change(f'threadCreate(agent: "agent" {more})', "thread { id }"))["thread"]["id"]

    async def turn(self, thread=None, more=""):
        call = f'turnStart(threadId: "{thread or await self.thread()}", message: "Go", wait: true {more})'
        return (await self.change(call, "turn { id }"))["turn"]["id"]

    async def steps(self, turn, fields=f"requests {{ {REQUEST} }}", **options):
        found = await self.one(f'{{ turn(id: "{turn}") {{ steps {{ nodes {{ {fields} }} }} }} }}', **options)
        return found["steps"]["nodes"]

    async def requests(self, turn, **options):
        return [step["requests"] for step in await self.steps(turn, **options)]

    async def stored(self):
        texts = [each.data for each in await self.store.find(AgentText, Query(self.tenant))]
        appends = [plain(each).records for each in await self.store.find(Append, Query(self.tenant))]
        return b"\n".join(texts + appends).decode(errors="replace")


@pytest.fixture
async def start(store, tenant):
    async def open_app(model, **options):
        agent = options.pop("agent", None) or Agent(components=[model], **{"tools": [echo]} | options)
        app = await stack.enter_async_context(App(entities=[Note], agents=[agent]).open(store=store))
        return Client(app, store, tenant)

    async with AsyncExitStack() as stack:
        yield open_app


async def test_every_step_gives_what_its_model_was_sent_and_threads_share_the_agents_texts(start):
    model = Scripted(ECHO, ECHO)
    client = await start(model, instructions=RULES, temperature=0.5)
    turns = [await client.turn(), *await asyncio.gather(*(client.turn() for _ in range(3)))]
    assert await client.steps(turns[0], f"request {{ {REQUEST} }}") == [{"request": each} for each in model.sent[:3]]
    assert await client.requests(turns[-1]) == [[model.sent[-1]]]
    stored = await client.stored()
    assert stored.count(RULES[:40]) == RULES.count(RULES[:40]) and stored.count('{"name":"echo"') == 1
    assert stored.count("Requested {") == 4  # One for each thread, and none for a step that repeats a request.


async def test_filled_in_values_stay_with_a_fork_and_go_with_the_last_thread(start):
    class Visitor(BaseModel):
        story: str = ""

    model, story = Scripted(ECHO), "planted " * 50
    agent = Agent(
        components=[model], tools=[echo], client_context=Visitor, instructions="{{ story }}" + RULES + "{{ n }}"
    )
    agent.context_provider("n")(lambda: len(model.sent))
    client = await start(model, agent=agent)
    thread = await client.thread()
    turn = await client.turn(thread, f'context: {{story: "{story}"}}')
    assert await client.requests(turn) == [[each] for each in model.sent]
    stored = await client.stored()
    assert stored.count(story) == 2 and len(stored) < len(RULES) + 8000  # The turn's context, and one filled-in text.

    fork = (await client.change(f'threadFork(threadId: "{thread}")', "thread { id }"))["thread"]["id"]
    await client.change(f'threadDelete(threadId: "{thread}")')
    assert await client.requests(await client.turn(fork, f'context: {{story: "{story}"}}')) == [[model.sent[-1]]]
    await client.change(f'threadDelete(threadId: "{fork}")')
    assert "planted" not in await client.stored()


async def test_texts_that_a_turns_code_makes_go_with_the_thread(start):
    model, secret = Scripted(Reply(calls=[("helper", {"prompt": "Go"})])), "planted " * 20
    agent = Agent(components=[model], instructions=RULES)

    @agent.modes("work")
    async def work(agent: Agent = Context()):
        helper = Agent("helper", components=[model], instructions=f"Help. {secret}").as_tool(description=secret)
        with agent.config(instructions=f"Lead. {secret}"), agent.tools([helper]):
            await agent.call()
        await Agent(components=[model], instructions=f"Guest. {secret}").call("Go")
        return "Over"

    client = await start(model, agent=agent)
    thread = await client.thread()
    await client.change(f'threadSetMode(threadId: "{thread}", mode: "work")')
    turn = await client.turn(thread)
    assert await client.requests(turn) == [[model.sent[0]], [model.sent[2]]]
    step, _ = await client.steps(turn, "toolExecutions { childThread { turns { nodes { id } } } }")
    (child_turn,) = step["toolExecutions"][0]["childThread"]["turns"]["nodes"]
    assert await client.requests(child_turn["id"]) == [[model.sent[1]]]
    await client.change(f'threadDelete(threadId: "{thread}")')
    assert "planted" not in await client.stored()


async def test_failed_and_repeated_requests_are_all_on_record(start):
    busy = ModelError("Busy", ErrorKind.RATE_LIMIT)
    model = Scripted(ECHO, busy, ECHO, ModelError("Refused"))
    client = await start(model, error_policy=ErrorPolicy(backoff=0.001))
    turn = await client.turn()
    assert await client.requests(turn) == [model.sent[:1], model.sent[1:3], model.sent[3:]]
    assert len(model.sent) == 4


async def test_each_fallback_model_that_was_asked_is_on_record(start):
    client = await start(Scripted(ModelError("Down", ErrorKind.TIMEOUT), ECHO, name=("test:one", "test:two")))
    steps = await client.steps(await client.turn(), "request { model } requests { model }")
    one, two = {"model": "test:one"}, {"model": "test:two"}
    assert steps == [{"request": two, "requests": [one, two]}, {"request": one, "requests": [one]}]


async def test_a_step_whose_driver_asks_no_model_has_no_request(start):
    def driver(tools, executor):
        return (ReActDriver if len(made) != 1 else DeterministicDriver.playing([Reply("Hi")]))(tools, executor)

    answer, made = Reply('{"answer": "Hi"}'), []
    model = Scripted(Reply("No JSON"), answer, answer)
    client = await start(model, driver=driver, tools=[tool(description=RULES)(echo)])
    thread = await client.thread()
    for _ in range(3):
        made.append(await client.turn(thread))
    assert [await client.requests(turn) for turn in made] == [[model.sent[:2]], [[]], [model.sent[2:]]]
    assert await client.steps(made[1], "request { model }") == [{"request": None}]
    logs = await client.store.find(Append, Query(client.tenant))
    assert sum(len(each.records) for each in logs) < 10_000  # The tools in the instructions are the agent's texts.


async def test_a_summary_is_a_request_of_its_step(start):
    client = await start(model := Scripted(ECHO, ECHO), history_limit=4, summarize=True)
    turn = await client.turn()
    assert await client.requests(turn) == [model.sent[:1], model.sent[1:2], model.sent[2:]]
    assert (await client.steps(turn, f"request {{ {REQUEST} }}"))[-1]["request"] == model.sent[3]


async def test_no_credential_is_stored(start, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "planted-in-environment")
    name = "test:https://me:planted@host/model?key=planted planted-in-environment"
    client = await start(
        Scripted(name=name),
        max_output_tokens=9,
        extra_headers={"X-Team": "planted"},
        extra_body={"team": "planted"},
        openai_user=SecretStr("planted"),
        anthropic_servers=[{"url": "https://host/?t=planted", "authorization_token": "planted", "budget_tokens": 5}],
    )
    ((request,),) = await client.requests(await client.turn())
    assert request["model"] == "test:https://host/model ***"
    assert request["settings"] == {
        "max_output_tokens": 9,
        "openai_user": "<SecretStr>",
        "anthropic_servers": [{"url": "https://host/", "authorization_token": "***", "budget_tokens": 5}],
    }
    assert "planted" not in await client.stored()


async def test_a_secret_that_a_template_unwraps_is_masked(start):
    class Visitor(BaseModel):
        pin: SecretStr

    client = await start(model := Scripted(), client_context=Visitor, instructions="Use {{ pin.get_secret_value() }}")
    ((request,),) = await client.requests(await client.turn(more='context: {pin: "planted"}'))
    assert request["instructions"] == "Use **********"
    assert model.sent[0]["instructions"] == "Use planted" and "planted" not in await client.stored()


async def test_a_model_instance_is_on_record_with_its_own_settings(start):
    model = TestModel(call_tools=[], settings={"top_p": 0.5, "seed": 1, "extra_headers": {"X-Team": "planted"}})
    client = await start(None, agent=Agent(model=model, seed=2))
    ((request,),) = await client.requests(await client.turn())
    assert (request["model"], request["settings"]) == ("test:test", {"top_p": 0.5, "seed": 2})


async def test_attachments_are_kept_as_versions_and_shown_by_the_readers_rights(start):
    client = await start(model := Scripted())
    create = 'entityCreate(type: "Note", data: {owner: "ana", text: "planted"})'
    id = (await client.change(create, "lineage { lineageId }"))["lineage"]["lineageId"]
    thread = await client.thread(f'attach: [{{handle: "note", lineageId: "{id}"}}]')

    async def patch(path, value):
        edit = f'entityPatch(lineageId: "{id}", patch: [{{op: "replace", path: "{path}", value: "{value}"}}])'
        await client.change(edit, scopes={"admin"})

    first = await client.turn(thread)
    await patch("/text", "later")
    second = await client.turn(thread)
    assert [await client.requests(turn) for turn in (first, second)] == [[[each]] for each in model.sent]
    assert "planted" in model.sent[0]["instructions"] and "planted" not in await client.stored()

    async def shown(**options):
        (step,) = await client.steps(first, "request { instructions attachments { version { data } } }", **options)
        (attachment,) = step["request"]["attachments"]
        return "planted" in step["request"]["instructions"], bool(attachment["version"])

    await patch("/owner", "bob")
    assert (await shown(), await shown(scopes={"admin"})) == ((False, False), (True, True))
    await client.change(f'entityPurge(lineageId: "{id}")', scopes={"admin"})
    assert await shown(scopes={"admin"}) == (False, False)


async def test_reading_takes_the_whole_thread_and_the_scope(start):
    client = await start(Scripted(ECHO), tools=[tool(approval="call", approver="boss")(echo)])
    turn = await client.turn()
    query = f'{{ turn(id: "{turn}") {{ steps {{ nodes {{ request {{ model }} requests {{ model }} }} }} }} }}'
    for reader in ({"scopes": USER - {"threads:configure"}}, {"user": "bob", "scopes": {*USER, "boss"}}):
        result = await client.raw(query, **reader)
        assert result.data["turn"]["steps"]["nodes"] == [{"request": None, "requests": None}]
        assert not result.errors
    assert len(await client.requests(turn, user="root", scopes={"admin"})) == 1


async def test_tools_that_an_mcp_server_adds_are_on_record_and_leave_the_version_alone(start, mcp, tmp_path):  # noqa: F811
    script = Path(__file__).parents[2] / "tools" / "mcp" / "changing_server.py"
    model = Scripted(Reply(calls=[("offer", {"names": ["new"]})]))
    agent = Agent(components=[model], tools=[mcp(command=[sys.executable, script, "page"], cwd=tmp_path)])
    client = await start(model, agent=agent)
    turns = [await client.turn(), await client.turn()]
    assert await client.requests(turns[0]) == [model.sent[:1], model.sent[1:2]]
    assert model.sent[0]["tools"] != model.sent[2]["tools"]
    first, second = [await client.one(f'{{ turn(id: "{turn}") {{ agentVersion }} }}') for turn in turns]
    assert first == second and len(first["agentVersion"]) == 12


async def test_a_turn_that_asks_a_model_for_an_approved_edit_stores_under_8_kb_and_its_texts_are_verified():
    store = Metered(MemoryStore())
    registry = EntityRegistry(store, [Page])
    model = Scripted()
    options = {"components": [model], "tools": [tool(approval="changes")(reword)], "instructions": RULES}
    for _ in range(2):  # Only the first turn stores the agent's texts.
        page = await registry.register(Page(text=TEXT))
        model.replies.append(Reply(calls=[("reword", {"page": page.lineage_id})]))
        agent = Agent(**options, entities=registry)
        store.written()
        await agent.decide(await ask(agent), approve=True)
    assert store.written() < 8000
    (turn,) = (await read_thread_log(store, "default", agent.thread_id)).projection.turns.values()
    assert [len(step.requests) for step in turn.steps] == [1, 1]
    assert await problems(registry) == []
    await store.erase(AgentText, Query("default"))
    assert "a text of its request" in (await problems(registry))[0]
