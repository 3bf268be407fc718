"""Lists that have pages or change, results that have both data and text, and servers that go down."""

import sys
from pathlib import Path

import pytest

from tests.agents import inside
from tests.agents.scripts import DONE, echo, playing, results
from tests.serving import until
from tests.tools.mcp.test_mcp import COMMAND, calling, mcp  # noqa: F401
from wakeline import CallableRegistry, Role

SCRIPT = Path(__file__).with_name("changing_server.py")


@pytest.fixture
def server(mcp, tmp_path):  # noqa: F811
    def make(last_cursor="page", **options):
        return mcp(command=[sys.executable, SCRIPT, last_cursor], cwd=tmp_path, **options)

    return make


@pytest.mark.parametrize("last_cursor", ["first_page", "error"])
async def test_an_empty_cursor_that_leads_nowhere_ends_the_list(server, last_cursor):
    await (tools := CallableRegistry([server(last_cursor=last_cursor)])).connect()
    assert list(tools) == ["offer", "answer", "quit"]


async def test_the_next_step_has_the_changed_tools_and_none_displaces_the_apps_own(server, caplog):
    script = [calling("old"), calling("offer", names=["new", "echo"]), calling("new", texts=["Hi"]), DONE]
    agent = playing(script, [echo, server(per_tool={"old": {"timeout": 9}})])
    own = agent.tools["echo"]
    await agent.call("Go")
    assert results(agent) == ["Done.", "Done.", "Hi"]
    assert (set(agent.tools), agent.tools["echo"]) == ({"echo", "offer", "answer", "quit", "new"}, own)
    [warning] = caplog.messages
    assert "The new tool echo" in warning


async def test_a_server_that_needs_a_subscription_is_followed_by_everyone_who_shares_it(mcp):  # noqa: F811
    source = mcp(command=COMMAND)
    tools, other = CallableRegistry([source]), CallableRegistry([source])
    await other.connect()

    async def other_has(name):
        await other.connect()
        return name in other

    for name in ("new", "newer"):
        await tools.execute("grow", name=name)
        await until(lambda name=name: other_has(name))
    assert list(other)[-3:] == ["grow", "new", "newer"]


async def test_text_beside_data_reaches_the_model_unless_it_repeats_the_data(server):
    script = [
        calling("answer", data={"rows": [1]}, texts=["Only 1 of 90 rows", '{ "rows": [1] }']),
        calling("answer", data={"result": ["a", 2]}, texts=["a", "2"]),
        DONE,
    ]
    agent = playing(script, [server()])
    await agent.call("Go")
    assert results(agent) == ['Only 1 of 90 rows\n{"rows":[1]}', '{"result":["a",2]}']
    assert (await inside.last_turn(agent)).calls[0].result == {"rows": [1]}


async def test_a_turn_is_told_once_that_its_server_has_gone_down(server, tmp_path):
    agent = playing([calling("quit"), calling("echo", text="a"), DONE], [echo, server(only=["quit"])])
    await agent.tools.connect()
    (tmp_path / "down").touch()
    await agent.call("Go")
    notices = [message.text for message in agent.messages if message.role is Role.SYSTEM]
    assert notices == ["An MCP server could not be reached at this point, so its tools (quit) were not available."]
