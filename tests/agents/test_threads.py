import asyncio
import json

from tests.agents.scripts import Counter, bump, echo
from tests.agents.threads import obedient
from wakeline import Agent, Context, LanguageModel, Reply


class Mirror(LanguageModel):
    """A model that answers with a description of the request that it received."""

    async def request(self, instructions, messages, tools=(), *, on_text=None, settings=None):
        return Reply(json.dumps([instructions, [each.name for each in tools], settings, [m.text for m in messages]]))


async def test_mutable_context_does_not_leak_between_threads(serve):
    def add(item: str, cart: dict = Context("cart"), seen: list = Context("seen", default=[])) -> list[list[str]]:
        cart["items"].append(item)
        seen.append(item)
        return [cart["items"], seen]

    agent = obedient(add, context={"cart": {"items": []}})
    threads = await serve(agent)
    for item in ("tea", "jam"):
        turn = await threads.send(await threads.create(), f'add {{"item": "{item}"}}')
        assert turn["reply"].endswith(f'[["{item}"],["{item}"]]')
    assert agent.context["cart"] == {"items": []}


async def test_code_that_names_the_prototype_acts_on_the_turns_copy(serve):
    def meddle() -> str:
        agent.append("note")
        agent.context["mood"] = "odd"
        agent.config.temperature = 2
        return f"{agent.thread_id} {agent.context['mood']}"

    agent = obedient(meddle)
    threads = await serve(agent)
    turn = await threads.send(id := await threads.create(), "meddle {}")
    assert f"{id} odd" in turn["reply"] and "note" in await threads.texts(id)
    assert (list(agent.messages), dict(agent.context), agent.config.temperature) == ([], {}, None)


async def test_code_that_names_a_sub_agent_acts_on_the_copy_that_runs_it(serve):
    helper = obedient(name="helper")
    helper.hook("before_step")(lambda state: helper.append("note") and None)
    threads = await serve(obedient(helper.as_tool()))
    assert (await threads.send(await threads.create(), 'helper {"prompt": "hi"}'))["reply"].endswith("saw hi|note")
    assert list(helper.messages) == []


async def test_fifty_threads_at_once_in_different_modes_and_scopes_share_nothing(serve):
    prototype = Agent(
        instructions="{{ n }} {{ tags }}", tools=[echo, bump], context={"tags": []}, components=[Mirror("m")]
    )
    barrier = asyncio.Barrier(50)

    def add_mode(name):
        @prototype.modes(name)
        async def handler(agent: Agent = Context(), n: int = Context("n")):
            agent.context["tags"].append(n)
            prototype.append(f"{name} {n}")
            with prototype.config(seed=n), agent.tools(mode="filter", filter_fn=lambda each, _: each == name):
                await barrier.wait()
                return await agent.call()

    add_mode("echo")
    add_mode("bump")
    threads = await serve(prototype)

    async def converse(n):
        mode = ("echo", "bump")[n % 2]
        turn = await threads.send(await threads.create(mode=mode, n=n), f"from {n}")
        assert json.loads(turn["reply"]) == [f"{n} [{n}]", [mode], {"seed": n}, [f"from {n}", f"{mode} {n}"]]

    await asyncio.gather(*map(converse, range(50)))
    assert (list(prototype.messages), prototype.context["tags"], prototype.modes.stack) == ([], [], [])


async def test_thread_update_overrides_the_config_of_one_thread_until_it_is_cleared(serve):
    threads = await serve(Agent(instructions="{{ 1 + 1 }}", tools=[echo, bump], components=[Mirror("m")]))
    id, other = await threads.create(), await threads.create()

    async def asked_with(id):
        return json.loads((await threads.send(id, "hi"))["reply"])[:2]

    config = 'config: {instructions: "{{ 2 + 2 }}", enabledTools: ["echo"]}'
    assert await threads.change("threadUpdate", id, config) == []
    assert (await asked_with(id), await asked_with(other)) == (["{{ 2 + 2 }}", ["echo"]], ["2", ["echo", "bump"]])
    assert await threads.change("threadUpdate", id, "config: {instructions: null}") == []
    assert await asked_with(id) == ["2", ["echo"]]


async def test_thread_update_renames_attaches_and_detaches(serve):
    threads = await serve(obedient())
    counter, id = await threads.server.runtime.registry.register(Counter(name="c")), await threads.create()
    attach = f'title: "Sums", attach: [{{handle: "total", lineageId: "{counter.lineage_id}"}}]'
    assert await threads.change("threadUpdate", id, attach) == []
    assert await threads.read(id, "title attachments { handle }") == {
        "title": "Sums",
        "attachments": [{"handle": "total"}],
    }
    assert (await threads.send(id, 'bump {"counter": "@total"}'))["reply"].endswith("|1")
    assert await threads.change("threadUpdate", id, 'detach: ["total"]') == []
    assert await threads.read(id, "title attachments { handle }") == {"title": "Sums", "attachments": []}


async def test_a_thread_update_with_a_mistake_names_it_and_changes_nothing(serve):
    threads = await serve(obedient())
    id = await threads.create()
    for arguments, field in [
        ('detach: ["nothing"]', ["detach"]),
        ('attach: [{handle: "a", lineageId: "nothing"}]', ["attach"]),
        ('config: {enabledTools: ["nothing"]}', ["config", "enabledTools"]),
        ("config: {historyLimit: 0}", ["config", "historyLimit"]),
    ]:
        errors = await threads.change("threadUpdate", id, f'title: "New", {arguments}')
        assert [each["field"] for each in errors] == [field]
    assert await threads.read(id, "title") == {"title": None}


async def test_message_add_starts_no_turn_and_waits_for_a_running_one(serve):
    started, gate = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        started.set()
        await gate.wait()

    threads = await serve(obedient(wait))
    id = await threads.create()
    assert await threads.change("messageAdd", id, 'text: "rules", role: SYSTEM') == []
    assert (await threads.change("messageAdd", id, 'text: "42", role: TOOL'))[0]["field"] == ["role"]
    assert await threads.read(id, "turns { totalCount }") == {"turns": {"totalCount": 0}}
    running = asyncio.create_task(threads.send(id, "wait {}"))
    await started.wait()
    assert await threads.change("messageAdd", id, 'text: "late"') == []
    gate.set()
    reply = (await running)["reply"]
    assert reply.startswith("saw rules|") and "late" not in reply
    assert (await threads.send(id))["reply"].endswith(f"{reply}|late")
