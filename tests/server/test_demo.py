import json
import re

import pytest

from tests.serving import serving
from wakeline import NO_MODEL
from wakeline.demo import app


@pytest.fixture
async def server(mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as server:
        yield server


async def say(server, message):
    thread = await server.one('mutation { threadCreate(agent: "planner") { thread { id } } }')
    text = "mutation($id: ID!, $m: String) { turnStart(threadId: $id, message: $m, wait: true) { turn { reply } } }"
    return (await server.one(text, id=thread["thread"]["id"], m=message))["turn"]["reply"]


async def test_every_suggested_command_works_and_says_that_no_model_is_set(server):
    (agent,) = await server.one("{ agents { examples } }")
    replies = [await say(server, example) for example in agent["examples"]]
    assert all("No model is set" in reply for reply in replies)
    assert replies[-1].splitlines()[:3] == [
        "Japan: Tokyo (4), Kyoto (5), Osaka (2)",
        "Portugal: Lisbon (3)",
        "Italy: no stops yet",
    ]


async def test_anything_else_gets_the_advice_and_the_commands(server):
    reply = await say(server, "Where should I go?")
    assert NO_MODEL in reply and "- add Osaka to Japan for 2 nights" in reply


async def test_a_command_that_cannot_be_done_says_why_and_changes_nothing(server):
    for command, reason in [
        ("remove Oslo from Japan", "Japan has no stop in Oslo"),
        ("add Oslo to Norway for 2 nights", "Norway"),
        ("add Nara to Japan for 0 nights", "nights"),
        ("create Japan", "Japan"),
    ]:
        assert reason in await say(server, command)
    assert await server.one("{ commits { totalCount } }") == {"totalCount": 1}


async def test_the_examples_that_graphiql_opens_on_run(server):
    page = await server.http.get("/", headers={"Accept": "text/html"}, follow_redirects=True)
    text, _ = json.JSONDecoder().raw_decode(page.text.partition("const EXAMPLE_QUERY = ")[2])
    assert re.findall(r"^\w+ (\w+) {", text, re.MULTILINE) == ["Data", "History", "SendMessage", "FollowSteps"]

    async def run(name):
        body = (await server.http.post("/graphql", json={"query": text, "operationName": name})).json()
        assert "errors" not in body
        return body["data"]

    assert {node["key"] for node in (await run("Data"))["lineages"]["nodes"]} == {"Japan", "Portugal"}
    for _ in range(2):
        sent = await run("SendMessage")
        assert sent["threadCreate"]["errors"] == sent["turnStart"]["errors"] == []
        assert [change["kind"] for change in sent["turnStart"]["turn"]["changes"]] == ["ADDED"]
    assert (await run("History"))["commits"]["nodes"][0]["toolExecution"]["tool"] == "add_stop"
    async with server.subscribe(text[text.index("subscription") :]) as steps:
        assert (await steps.next())["step"]["toolExecutions"][0]["status"] == "SUCCEEDED"


async def test_a_second_server_does_not_seed_again(server, mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as second:
        assert await second.one("{ lineages { totalCount } }") == {"totalCount": 2}
