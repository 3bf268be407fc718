import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.agents import inside
from tests.agents.scripts import DONE, Counter, bump, echo, playing, results
from tests.serving import WAIT_SECONDS, is_running, serving, until
from tests.tools.mcp import mcp_server
from wakeline import (
    App,
    ApprovalNeeded,
    CallableRegistry,
    DefinitionError,
    LanguageModel,
    MCPTools,
    MemoryStore,
    Reply,
    SetupError,
    ToolStatus,
)

COMMAND = [sys.executable, mcp_server.__file__]
ROOT = Path(__file__).parents[3]


class HttpServer:
    """A port that refuses connections, except from `start` until the server's process ends."""

    def __init__(self):
        self.process = None
        self._reserved = self._bound(0)
        self.port = self._reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def _bound(self, port):
        bound = socket.socket(proto=socket.IPPROTO_TCP)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    def start(self, **env):
        self.stop()
        with self._bound(self.port) as listener:
            listener.listen()
            self.process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()], env=env)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved.close()


@pytest.fixture(scope="module")
def url():
    with HttpServer() as server:
        server.start()
        yield server.url


@pytest.fixture
def own_server():
    with HttpServer() as server:
        yield server


@pytest.fixture
async def mcp():
    def make(**options):
        source = MCPTools(**options)
        stack.push_async_callback(source.close)
        return source

    async with AsyncExitStack() as stack:
        yield make


def calling(tool, **arguments):
    return Reply(calls=[(tool, arguments)])


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_server_serves_turns_and_invocations_of_an_app(transport, url, tenant):
    source = MCPTools(command=COMMAND) if transport == "stdio" else MCPTools(url=url)
    agent = playing([calling("add", a=1), calling("about"), DONE], [source])
    async with serving(App(agents=[agent]), MemoryStore(), tenant) as server:
        listed = await server.query("{ tools { name description inputSchema outputSchema } agents { tools { name } } }")
        pids = []
        for _ in range(2):
            thread = await server.one('mutation { threadCreate(agent: "agent") { thread { id } } }')
            sent = await server.one(SEND, id=thread["thread"]["id"])
            assert sent["turn"]["status"] == "COMPLETED"
            added, about = (each for step in sent["turn"]["steps"]["nodes"] for each in step["toolExecutions"])
            assert added["result"] == {"sum": 101}
            pids.append(about["result"]["pid"])
        invoked = await server.one(
            'mutation { toolInvoke(name: "add", arguments: {a: 2}) { toolExecution { result } } }'
        )
    described = {"name": "add", "description": "Add up.", "inputSchema": mcp_server.ADD, "outputSchema": mcp_server.SUM}
    assert listed["tools"][0] == described
    assert len(listed["tools"]) == len(listed["agents"][0]["tools"]) == len(mcp_server.TOOLS)
    assert invoked["toolExecution"]["result"] == {"sum": 102}
    assert pids[0] == pids[1]
    assert is_running(pids[0]) == (transport == "http")


SEND = """mutation($id: ID!) { turnStart(threadId: $id, message: "Go", wait: true) {
    turn { status steps { nodes { toolExecutions { result } } } } } }"""


async def test_a_stdio_server_that_dies_fails_at_most_the_call_that_it_had(mcp):
    agent = playing([calling("about"), calling("die"), calling("about"), DONE], [mcp(command=COMMAND)])
    assert (await agent.call("Go")).text == "Done."
    first, died, second = (await inside.last_turn(agent)).calls
    assert (died.status, second.status) == (ToolStatus.FAILED, ToolStatus.SUCCEEDED)
    assert "may or may not have taken effect" in died.error
    assert first.result["pid"] != second.result["pid"]

    os.kill(second.result["pid"], 9)
    await until(agent.tools._servers[0]._server._connections[-1]._exited)  # Nothing public shows that it was noticed.
    assert (await agent.tools.execute("add", a=1)).result == {"sum": 101}


@pytest.mark.parametrize("env", [{}, {"SESSIONS": "1"}], ids=["stateless", "sessions"])
async def test_an_http_server_that_dies_in_a_call_fails_it_and_is_reconnected(mcp, own_server, env):
    own_server.start(**env)
    tools = CallableRegistry([mcp(url=own_server.url)])
    idle = CallableRegistry([mcp(url=own_server.url)])
    await idle.connect()
    died = await tools.execute("die")
    assert (died.status, "may or may not have taken effect" in died.error) == (ToolStatus.FAILED, True)
    own_server.stop()
    assert "the call was not made" in (await tools.execute("add", a=1)).error
    own_server.start(**env)
    assert (await tools.execute("add", a=1)).result == {"sum": 101}
    assert (await idle.execute("add", a=2)).result == {"sum": 102}


async def test_a_server_that_is_down_at_start_up_is_a_warning_and_is_retried(own_server, tenant, caplog):
    app = App(agents=[playing([DONE], [echo, MCPTools(url=f"{own_server.url}?key=hunter2", prefix="x_")])])
    async with serving(app, MemoryStore(), tenant) as server:
        assert await server.one("{ tools { name } }") == [{"name": "echo"}]
        own_server.start()

        async def listed():
            return {"name": "x_add"} in await server.one("{ tools { name } }")

        await until(listed)
    [warning] = [record.getMessage() for record in caplog.records if record.name == "wakeline"]
    assert f"MCP server at 127.0.0.1:{own_server.port} are left out" in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": "./no-such-program --token hunter2"}, "No such file"),
        ({"command": [sys.executable, "-c", "pass"]}, "it exited"),
        ({"command": [sys.executable, "-c", "open(0).read()"], "connect_timeout": 0.1}, "did not answer in 0.1"),
        ({"headers": {"Authorization": "wrong"}}, "HTTP 401"),
    ],
)
async def test_a_turn_goes_on_without_a_server_that_cannot_be_used(mcp, url, caplog, options, words):
    agent = playing([DONE], [mcp(**options, url=None if "command" in options else url)])
    assert (await agent.call("Go")).text == "Done."
    assert words in caplog.text
    assert [message.role for message in agent.messages] == ["user", "system", "assistant"]
    assert "hunter2" not in caplog.text


def test_a_script_that_never_closes_leaves_no_process_and_gives_its_server_no_secrets(tmp_path):
    script = f"""
import asyncio, json, mcp.client.stdio, wakeline
mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT = 0.1
server = wakeline.MCPTools(command={COMMAND}, env={{"STUBBORN": "1"}}, cwd={str(tmp_path)!r})
tools = wakeline.CallableRegistry([server])
print(json.dumps([asyncio.run(tools.execute("about")).result for _ in range(2)]))
"""
    env = os.environ | {"OPENAI_API_KEY": "hunter2"}
    ran = subprocess.run(
        [sys.executable, "-W", "error", "-c", script],
        cwd=ROOT,
        env=env,
        capture_output=True,
        timeout=2 * WAIT_SECONDS,
    )
    assert ran.stderr == b""
    assert b"hunter2" not in ran.stdout
    for about in json.loads(ran.stdout):
        assert not is_running(about["pid"])
        assert (about["env"]["STUBBORN"], about["cwd"]) == ("1", str(tmp_path.resolve()))


async def test_a_model_reads_data_text_and_errors(mcp, url):
    script = [calling("add", a=1), calling("files_read"), calling("refuse"), calling("fail"), DONE]
    agent = playing(script, [mcp(url=url)])
    await agent.call("Go")
    assert results(agent) == [
        '{"sum":101}',
        "Found:\n[Not shown: image/png]\nInside\n[Link to b: file:///b]",
        "Refused: Not today",
        "Error: fail acts outside the data, and may have done so. Check before calling it again. "
        "The tool's MCP server failed: Out of ink",
    ]


async def test_references_resolve_and_hooks_run(mcp, url):
    agent = playing([calling("echo", whole="@c", parts=["@c.value"], text="@someone"), DONE], [mcp(url=url), bump])
    await agent.entities.register(counter := Counter(name="c", value=7))
    await inside.attach(agent, c=counter)

    @agent.hook("before_tool")
    def sign(state):
        state.hook_context.call.arguments["self"] = "hook"
        return state

    await agent.call("Go")
    sent = {"whole": {"name": "c", "value": 7}, "parts": [7], "text": "@someone", "self": "hook"}
    assert json.loads(results(agent)[0]) == sent


@pytest.mark.parametrize(
    ("arguments", "error"),
    [({}, "arguments: 'a' is a required property"), ({"a": 1, "from": "x"}, "from: 'x' is not of type 'integer'")],
)
async def test_arguments_are_checked_against_the_servers_schema(mcp, url, arguments, error):
    execution = await CallableRegistry([mcp(url=url)]).execute("add", **arguments)
    assert (execution.status, execution.error) == (ToolStatus.FAILED, error)


async def test_calls_overlap_and_one_that_times_out_spares_the_others(mcp, url):
    tools = CallableRegistry([mcp(url=url, per_tool={"hang": {"timeout": 0.05}})])
    await tools.connect()
    waiting = asyncio.create_task(tools.execute("meet"))
    assert "did not finish in 0.05 seconds" in (await tools.execute("hang")).error
    assert {(await tools.execute("meet")).status, (await waiting).status} == {ToolStatus.SUCCEEDED}


@pytest.mark.parametrize("trusted", [False, True])
async def test_tools_are_external_unless_a_trusted_server_says_read_only(mcp, url, trusted):
    tools = CallableRegistry([mcp(url=url, per_tool={"about": {"external": False}}, trust_annotations=trusted)])
    external = [(await tools.execute(name, a=1)).external for name in ("add", "echo", "about")]
    assert (external, tools["add"].idempotent) == ([not trusted, True, False], trusted)


async def test_tools_are_chosen_and_named_and_headers_are_sent(mcp, url):
    options = {"prefix": "my_", "only": ["add", "about"], "per_tool": {"about": {"name": "who"}}}
    tools = CallableRegistry([mcp(url=url, headers={"Authorization": "Bearer right"}, **options)])
    assert (await tools.execute("who")).result["headers"]["authorization"] == "Bearer right"
    assert list(tools) == ["my_add", "who"]
    tools.register("plus", tools["my_add"])
    assert (await tools.execute("plus", a=1)).result == {"sum": 101}


async def test_a_call_waits_for_approval_and_its_arguments_can_be_edited(mcp, url):
    source = mcp(url=url, only=["add"], approval_when=lambda arguments: arguments["a"] + arguments["from"] > 101)
    agent = playing([calling("add", a=1), calling("add", a=2), DONE], [source])
    with pytest.raises(ApprovalNeeded):
        await agent.call("Go")
    await agent.decide(agent.approvals[0], approve=True, arguments={"from": 1})
    assert [call.result for call in (await inside.last_turn(agent)).calls] == [{"sum": 101}, {"sum": 3}]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"only": ["sub"]}, "has no tool 'sub'. It has: add, echo"),
        ({"per_tool": {"dei": {"approval": "call"}}}, "has no tool 'dei'"),
        ({}, "Two tools are named echo.*prefix"),
    ],
)
async def test_a_mistake_that_only_the_list_shows_stops_the_start(url, tenant, options, words):
    with pytest.raises(DefinitionError, match=words):
        async with serving(App(tools=[echo, MCPTools(url=url, **options)]), MemoryStore(), tenant):
            pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": None}, "either command"),
        ({"url": "http://127.0.0.1/mcp"}, "either command"),
        ({"command": None, "url": "127.0.0.1/mcp"}, "must start with http"),
        ({"headers": {"a": "b"}}, "headers with a url"),
        ({"env": {"TOKEN": None}}, "TOKEN must be text"),
        ({"only": "add"}, "must be a list"),
        ({"name": "x"}, "per_tool"),
        ({"aproval": "call"}, "no option aproval"),
        ({"per_tool": {"add": {"approval": "changes"}}}, 'Use approval="call"'),
    ],
)
def test_a_mistake_in_the_options_is_raised_at_once(options, words):
    with pytest.raises(DefinitionError, match=words):
        MCPTools(**{"command": "server"} | options)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(SetupError, match=r'pip install "mcp>=2.4,<3"'):
        MCPTools(command="server")


def test_the_sdk_is_not_imported_until_it_is_needed():
    code = "import sys, wakeline; wakeline.MCPTools(command='server'); assert 'mcp' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


async def test_an_app_closes_the_servers_and_models_of_its_sub_agents():
    class Model(LanguageModel):
        async def close(self):
            closed.append(self)

    closed, kid = [], playing([DONE], [MCPTools(command=COMMAND)], name="kid", components=[model := Model(None)])
    kid.tools.add(kid.as_tool())
    async with App(agents=[playing([], [playing([], [kid.as_tool()], name="middle").as_tool()])]).open(
        store=MemoryStore()
    ):
        pid = (await kid.invoke("about")).result["pid"]
    assert (is_running(pid), closed) == (False, [model])


async def test_a_listed_tool_can_be_given_other_options(mcp, url):
    await (listed := CallableRegistry([mcp(url=url)])).connect()
    agent = playing([calling("plus", a=1), DONE], [])
    agent.tools.register("plus", listed["add"], approval="call")
    with pytest.raises(ApprovalNeeded):
        await agent.call("Go")
    await agent.decide(agent.approvals[0], True)
    assert agent.turns[0].tool_executions[0].result == {"sum": 101}
    with pytest.raises(DefinitionError, match="isolated"):
        agent.tools.register("apart", listed["add"], isolation="process")
