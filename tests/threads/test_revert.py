import pytest

from tests.agents.scripts import BUMP, DONE, Counter, bump, playing
from tests.provider import Answer
from wakeline import ConflictPolicy, Message, NotFound, Reply, Role, tool
from wakeline.records.log import MessageAdded
from wakeline.registry.registry import view_of
from wakeline.threads.fold.entries import thread_id_of
from wakeline.threads.log.thread_log import read_thread_log


async def value(registry):
    return (await registry.of_type(Counter))[0].value


async def test_a_script_previews_reverts_and_redoes_a_turn(registry):
    script = [BUMP, Reply(calls=[("send", {"counter": "c"})]), DONE]
    agent = playing(script, [bump, tool(bump, name="send", external=True)], entities=registry)
    await agent.call("Go")
    (turn,) = agent.turns
    assert (turn.input, turn.reply, len(turn.commit_ids)) == ("Go", "Done.", 2)
    preview = await agent.revert(turn, dry_run=True)
    assert ([(each.before, each.after) for each in preview.changes], await value(registry)) == ([(2, 0)], 2)
    report = await agent.revert(turn)
    assert ([each.tool for each in report.irreversible], await value(registry)) == (["send"], 0)
    await agent.revert(report.commit)
    assert await value(registry) == 2 and [each.role for each in agent.messages][-2:] == [Role.SYSTEM] * 2
    with pytest.raises(NotFound):
        await playing([]).revert(turn)


async def test_a_script_gets_the_conflicts_of_a_revert_and_can_settle_them(registry):
    agent = playing([BUMP, DONE], entities=registry)
    await agent.call("Go")
    async with registry.edit() as entities:
        (await entities.get(Counter, "c")).value = 7
    report = await agent.revert(agent.turns[0])
    assert [(each.path, each.base, each.current, each.incoming) for each in report.conflicts] == [("/value", 1, 7, 0)]
    assert (report.ok, await value(registry), agent.messages[-1].text) == (False, 7, "Done.")
    assert (await agent.revert(agent.turns[0], on_conflict=ConflictPolicy.OVERWRITE)).ok and await value(registry) == 0


async def test_the_next_request_to_the_model_says_what_was_undone(served):
    agent, provider = served([Answer(calls=[("bump", {"counter": "c"})]), "Done.", "I see."], tools=[bump])
    await agent.entities.register(Counter(name="c"))
    await agent.call("Go")
    await agent.revert(agent.turns[0])
    await agent.call("And now?")
    *_, note, prompt = provider.requests[-1]["messages"]
    assert "undid" in note["content"] and "bump" in note["content"] and prompt["content"] == "And now?"


async def test_a_script_that_undoes_a_merge_tells_its_threads_even_if_one_has_gone_on(registry, monkeypatch):
    branch = await registry.branch()
    first, second = playing([BUMP, DONE], entities=branch), playing([BUMP, DONE], entities=branch)
    await first.call("Go")
    await second.call("Go")
    merged = await branch.merge()
    store = view_of(registry).store
    write = store.write

    async def write_after_a_message(batch):
        monkeypatch.setattr(store, "write", write)
        thread_log = await read_thread_log(store, view_of(registry).tenant, thread_id_of(second.turns[0].id))
        await thread_log.append(lambda _: [MessageAdded(message=Message(Role.USER, "Meanwhile", id="m"))])
        await write(batch)

    monkeypatch.setattr(store, "write", write_after_a_message)
    await first.revert(merged.commit)
    other = await read_thread_log(store, view_of(registry).tenant, thread_id_of(second.turns[0].id))
    *_, meanwhile, note = other.projection.messages()
    assert await value(registry) == 0 and meanwhile.text == "Meanwhile"
    assert "undid" in note.text and "undid" in first.messages[-1].text
