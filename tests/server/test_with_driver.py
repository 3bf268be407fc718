import pytest

from wakeline import Agent, App, DefinitionError, DeterministicDriver, MemoryStore, Reply

OPEN = 'mutation { threadCreate(agent: "clerk") { thread { id } } }'
SEND = 'mutation($id: ID!) { turnStart(threadId: $id, message: "Hi", wait: true) { turn { reply } } }'


async def talk(app):
    async with app.open(store=MemoryStore()) as wakeline:
        thread = (await wakeline.execute(OPEN)).data["threadCreate"]["thread"]["id"]
        return thread, (await wakeline.execute(SEND, {"id": thread})).data["turnStart"]["turn"]["reply"]


async def test_the_copy_plays_the_script_and_the_app_keeps_its_driver():
    threads = []

    def look() -> None:
        threads.append(clerk.thread_id)

    clerk = Agent("clerk", tools=[look], driver=DeterministicDriver.playing([Reply("Own.")]))
    app = App(agents=[clerk])
    scripted = app.with_driver(DeterministicDriver.playing([Reply(calls=[("look", {})]), Reply("Scripted.")]))

    thread, reply = await talk(scripted)
    assert (reply, threads) == ("Scripted.", [thread])
    assert (await talk(app))[1] == "Own."


def test_a_script_is_no_driver():
    with pytest.raises(DefinitionError, match="clerk: driver must be"):
        App(agents=[Agent("clerk")]).with_driver([Reply("Hello.")])
