import json
import re

import pytest

from tests.server.library import new_thread, send
from tests.serving import serving
from wakeline.demo import app


@pytest.fixture
async def server(mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as server:
        yield server


async def say(server, message):
    """The reply, with whatever the turn asks approved."""
    turn = await send(server, await new_thread(server, "planner"), message, "reply pendingApprovals { id }")
    text = "mutation($id: ID!) { approvalDecide(approvalId: $id, approve: true, wait: true) { turn { reply } } }"
    for approval in turn["pendingApprovals"]:
        turn = (await server.one(text, id=approval["id"]))["turn"]
    return turn["reply"]


async def test_every_suggested_command_works_and_says_that_no_model_is_set(server, capsys):
    (agent,) = await server.one("{ agents { examples } }")
    replies = [await say(server, example) for example in agent["examples"]]
    assert all("No model is set" in reply for reply in replies)
    assert replies[-1].splitlines()[:3] == [
        "Japan: Tokyo (4), Kyoto (5), Osaka (2)",
        "Portugal: Lisbon (3)",
        "Italy: no stops yet",
    ]
    assert capsys.readouterr().out.count("Mail to") == 1


async def test_anything_else_gets_the_advice_and_the_commands(server):
    reply = await say(server, "Where should I go?")
    assert "No model is set" in reply and "- add Osaka to Japan for 2 nights" in reply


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
    page = await server.http.get("/graphql", headers={"Accept": "text/html"})
    text, _ = json.JSONDecoder().raw_decode(page.text.partition("const EXAMPLE_QUERY = ")[2])
    examples = {match[1]: match[0] for match in re.finditer(r"^\w+ (\w+).*?^}", text, re.MULTILINE | re.DOTALL)}
    unused = set(examples)

    async def run(name, **variables):
        """The last root field of an example."""
        unused.discard(name)
        request = {"query": text, "operationName": name, "variables": variables}
        body = (await server.http.post("/graphql", json=request)).json()
        assert "errors" not in body and not any(each.get("errors") for each in body["data"].values())
        return [*body["data"].values()][-1]

    def kinds(holder):
        return [change["kind"] for change in holder["changes"]]

    assert {node["key"] for node in (await run("Data"))["nodes"]} == {"Japan", "Portugal"}
    for _ in range(2):
        turn = (await run("SendMessage"))["turn"]
        assert kinds(turn) == ["ADDED"]
    assert (await run("History"))["nodes"][0]["toolExecution"]["tool"] == "add_stop"
    assert (await run("WhoSetIt"))["nodes"][0]["head"]["blame"]["commit"]["toolExecution"]["tool"] == "add_stop"
    async with server.subscribe(examples["FollowSteps"]) as steps:
        assert (await steps.next())["step"]["toolExecutions"][0]["status"] == "SUCCEEDED"
    assert kinds(await run("Undo", id=turn["id"])) == ["REMOVED"]
    assert (await run("Fork"))["thread"]["messages"]["totalCount"] == 9

    await send(server, await new_thread(server, "planner"), "remove Porto from Portugal")
    (approval,) = (await run("Waiting"))["nodes"]
    assert kinds(approval) == ["REMOVED"]
    assert (await run("Approve", id=approval["id"]))["turn"]["reply"].startswith("Portugal: Lisbon (3)\n")

    branch = (await run("SendInDraft"))["turn"]["thread"]["branch"]
    assert kinds(branch) == kinds(await run("Merge", id=branch["id"])) == ["ADDED"]
    assert unused == {"FollowSteps"}


async def test_a_second_server_does_not_seed_again(server, mongo_store, tenant):
    async with serving(app, mongo_store, tenant) as second:
        assert await second.one("{ lineages { totalCount } }") == {"totalCount": 2}
