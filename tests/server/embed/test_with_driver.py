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


def office():
    """A clerk who can ask a porter, who can ask a cook. None has a model."""
    cook = Agent("cook")
    porter = Agent("porter", tools=[cook.as_tool(name="kitchen")])
    return App(agents=[Agent("clerk", tools=[porter.as_tool()])])


def passing_on(tool):
    return lambda state: (
        Reply(f"{tool}: {state.messages[-1].text}")
        if state.execution.step_count
        else Reply(calls=[(tool, {"prompt": "Tea?"})])
    )


async def test_sub_agents_at_any_depth_play_the_script_under_their_name():
    script = {"clerk": passing_on("porter"), "porter": passing_on("kitchen"), "cook": [Reply("Ready.")]}
    assert (await talk(office().with_driver(DeterministicDriver.playing(script))))[1] == "porter: kitchen: Ready."


async def test_a_sub_agent_has_the_driver_only_in_the_copy():
    def script(state):
        return Reply("Scripted.") if state.messages[0].text == "Tea?" else passing_on("porter")(state)

    porter = Agent("porter", driver=DeterministicDriver.playing([Reply("Own.")]))
    clerk = Agent("clerk", tools=[porter.as_tool()], driver=DeterministicDriver.playing(passing_on("porter")))
    app = App(agents=[clerk])
    assert (await talk(app.with_driver(DeterministicDriver.playing(script))))[1] == "porter: Scripted."
    assert (await talk(app))[1] == "porter: Own."


async def test_an_agent_without_a_script_fails_and_is_named():
    _, reply = await talk(office().with_driver(DeterministicDriver.playing({"clerk": passing_on("porter")})))
    assert "no script for the agent 'porter'. Add one to those for: 'clerk'" in reply


def test_a_reply_is_no_script_for_an_agent():
    with pytest.raises(DefinitionError, match="dict of scripts by name"):
        DeterministicDriver.playing({"clerk": Reply("Hello.")})
