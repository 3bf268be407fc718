import asyncio
import json
import os
import socket
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

import wakeline
from tests.serving import WAIT_SECONDS, serve_process, until
from tests.tools.isolation import isolated
from tests.tools.models import Phase, Project, Task
from wakeline import (
    Agent,
    App,
    CallableRegistry,
    Context,
    DefinitionError,
    DeterministicDriver,
    Entities,
    EntityRegistry,
    EntityTree,
    ErrorKind,
    MemoryStore,
    Principal,
    Reply,
    SetupError,
    ToolStatus,
    tool,
)
from wakeline.tools.isolation import pool
from wakeline.tools.isolation.sandbox import require_hidden_from_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These tests read /proc and need bubblewrap")
ROOT = Path(wakeline.__file__).parents[1]
THIS_PACKAGE = {"PYTHONPATH": str(ROOT)}


@pytest.fixture
def registry():
    return EntityRegistry(MemoryStore(), [Project])


@pytest.fixture
def run(registry):
    def execute(function, isolation="process", timeout=WAIT_SECONDS, registry=registry, **arguments):
        made = tool(function, isolation=isolation, timeout=timeout, memory_mb=256 if isolation else None)
        return CallableRegistry([made], entities=registry).execute(made.name, **arguments)

    return execute


@pytest.fixture
def mark():
    return uuid.uuid4().hex


def processes_with(text):
    """The ids of the live processes that have a text in their command line."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [int(folder.name)] if text.encode() in (folder / "cmdline").read_bytes() else []
    return found


def is_running(pid):
    return pid in processes_with("wakeline")


async def python(*arguments, cwd):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=cwd, env=os.environ | THIS_PACKAGE, **pipes
    )
    return [text.decode() for text in await asyncio.wait_for(process.communicate(), WAIT_SECONDS)]


@pytest.mark.parametrize("name", ["rearrange", "detach", "edit_a_copy", "estimate", "spoil", "refuse"])
async def test_edits_results_and_refusals_are_those_of_a_call_in_this_process(run, name):
    async def effects(isolation):
        registry = EntityRegistry(MemoryStore(), [Project])
        phases = [Phase(tasks=[Task(title="dig", hours=2), Task(title="pour", hours=3)]), Phase()]
        project = await registry.register(Project(name="shed", phases=phases))
        numbers = {each.lineage_id: number for number, each in enumerate(EntityTree.of(project).nodes)}
        function, given = getattr(isolated, name), {"project": "shed", "task": phases[0].tasks[0].lineage_id}
        arguments = {key: value for key, value in given.items() if key in function.__annotations__}
        outcome = (await run(function, isolation, registry=registry, **arguments)).outcome
        stored = []
        for root in [root for cls in (Project, Phase, Task) for root in await registry.of_type(cls)]:
            for each in EntityTree.of(root).nodes:
                versions, copied = len(await registry.history(each.lineage_id)), (await registry.blame(each)).source
                stored.append((numbers.get(each.lineage_id), each.model_dump(), versions, bool(copied)))
        outputs = [(numbers.get(each.lineage_id), each.path) for each in outcome.outputs]
        return outcome.status, outcome.error, outcome.error_kind, outcome.result, outputs, stored

    expected = await effects(None)
    assert expected[0] is {"spoil": ToolStatus.FAILED, "refuse": ToolStatus.REFUSED}.get(name, ToolStatus.SUCCEEDED)
    assert await effects("process") == expected


async def test_a_new_entity_keeps_the_ids_that_the_tool_saw(run, registry, project):
    execution = await run(isolated.add_task, phase=project.phases[1].lineage_id)
    (task,) = (await registry.get(project.lineage_id)).phases[1].tasks
    assert execution.result == [task.lineage_id, task.ecs_id]


async def answer_to_greet(user):
    greet = tool(isolated.greet, isolation="process", memory_mb=256)
    driver = DeterministicDriver.playing([Reply(calls=[("greet", {})]), Reply("Done")])
    agent = Agent(tools=[greet], driver=driver, context={"user": user})
    await agent.call("Hi")
    return agent.messages[-2].text


async def test_named_context_values_arrive_and_prints_do_no_harm():
    assert "Hello ana!" in await answer_to_greet("ana")


async def test_a_context_value_that_cannot_be_sent_is_named():
    assert "user cannot be sent to another process" in await answer_to_greet(threading.Lock())


async def test_an_exception_is_logged_whole_and_masked(run, caplog):
    error = (await run(isolated.leak)).error
    assert error.startswith("KeyError in the tool leak (error id") and "password" not in error
    assert "the password" in caplog.text and 'isolated.py", line' in caplog.text


async def test_a_result_of_a_class_that_the_app_does_not_name_fails_with_the_fix(run):
    assert "Unnamed unless its annotations name that class" in (await run(isolated.give_unnamed)).error


async def test_a_worker_stays_warm_after_a_refusal_or_an_exception(run, project):
    first = (await run(isolated.pid)).result
    await run(isolated.refuse, project="shed")
    await run(isolated.leak)
    assert (await run(isolated.pid)).result == first != os.getpid()


async def test_a_new_entity_cannot_take_the_place_of_a_stored_one(run, registry, project):
    other = await registry.register(Project(name="barn"))
    await run(isolated.impersonate, project="shed", lineage_id=other.lineage_id, ecs_id=other.ecs_id)
    assert await registry.history(other.lineage_id) == [other]
    assert [each.name for each in await registry.of_type(Project)] == ["shed", "barn", "forged"]


async def test_a_short_reply_cannot_stand_for_a_huge_tree(run):
    assert "repeats entities" in (await run(isolated.multiply)).error


@pytest.mark.parametrize(
    ("how", "isolation", "told"),
    [
        ("loop", "process", "did not finish in 0.5 seconds"),
        ("exit", "process", "exit code 3"),
        ("overrun", "process", "ran out of memory"),
        ("return", "process", "left a process running"),
        ("loop", "sandbox", "did not finish in 0.5 seconds"),
    ],
)
async def test_a_tool_that_misbehaves_fails_alone_and_leaves_nothing(
    run, registry, project, tmp_path, mark, how, isolation, told
):
    neighbour = asyncio.create_task(run(isolated.wait_for, project="shed", file=str(tmp_path / "go")))
    await until((tmp_path / "go.waiting").exists)
    timeout = 0.5 if how == "loop" else WAIT_SECONDS
    execution = await run(isolated.misbehave, isolation, timeout, project="shed", how=how, mark=mark)
    assert execution.status is ToolStatus.FAILED and told in execution.error
    assert execution.outcome.error_kind is (ErrorKind.TIMEOUT if how == "loop" else ErrorKind.TOOL)
    await until(lambda: not processes_with(mark))
    (tmp_path / "go").touch()
    assert (await neighbour).status is ToolStatus.SUCCEEDED
    assert [(each.budget, each.lead) for each in await registry.history(project.lineage_id)] == [
        (100, "ana"),
        (100, "bo"),
    ]


async def test_cancelling_a_call_kills_its_processes(run, registry, project, mark):
    worker = (await run(isolated.pid)).result
    call = asyncio.create_task(run(isolated.misbehave, project="shed", how="loop", mark=mark))
    await until(lambda: processes_with(mark))
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert not processes_with(mark) and not is_running(worker)
    assert await registry.history(project.lineage_id) == [project]


async def test_a_reply_that_is_garbled_or_too_large_fails_its_call(run, registry, project):
    garbled, large = await asyncio.gather(
        run(isolated.forge, project="shed", reply=json.dumps({"entities": [[0, "Project"]]})),
        run(isolated.forge, project="shed", reply="", size=2**40),
    )
    assert "error id" in garbled.error and "can take 67,108,864 bytes" in large.error
    assert await registry.history(project.lineage_id) == [project]


async def test_calls_wait_for_a_worker_and_an_idle_one_makes_room(run, monkeypatch):
    monkeypatch.setattr(pool, "POOL", pool.Pool(1))
    (worker,) = {each.result for each in await asyncio.gather(*(run(isolated.pid) for _ in range(3)))}
    other = (await CallableRegistry([tool(isolated.pid, isolation="process")]).execute("pid")).result
    assert is_running(other) and not is_running(worker)
    pool.POOL.close()
    assert not is_running(other)


async def test_a_worker_has_this_package_and_none_of_the_servers_secrets_or_sockets(run, monkeypatch):
    monkeypatch.setattr(pool, "POOL", pool.Pool(1))
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    with socket.socket() as held:
        held.set_inheritable(True)
        seen = (await run(isolated.surroundings)).result
    pool.POOL.close()
    assert seen["package"] == wakeline.__file__ and "OPENAI_API_KEY" not in seen["environment"]
    assert all(file.startswith(("pipe:", "/dev/null")) for file in seen["files"])


async def test_a_sandboxed_tool_has_a_scratch_folder_and_no_files_or_network(run, tmp_path):
    (data := tmp_path / "data").write_text("private")
    read, write = [str(data), str(ROOT / "pyproject.toml")], [str(tmp_path / "new")]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for _ in range(2):  # The second call finds its folder empty again.
            inside = await run(isolated.reach, "sandbox", read=read, write=[*write, "/new", "notes"], port=port)
            assert inside.result == ["notes"]
        assert (await run(isolated.reach, None, read=read, write=write, port=port)).result == [*read, *write, "port"]


async def test_tenants_do_not_share_a_sandbox(run):
    async def pipes(tenant):
        registry = EntityRegistry(MemoryStore(), principal=Principal("ana", tenant))
        return (await run(isolated.surroundings, "sandbox", registry=registry)).result["files"]

    assert await pipes("default") == await pipes("default") != await pipes("other")


APP = """
import os, subprocess, sys
from typing import Annotated
from wakeline import App, Entity, Key, tool

class Note(Entity):
    title: Annotated[str, Key]
    seen: list[str] = []

@tool(isolation="sandbox")
def look(note: Note) -> None:
    print("looking")
    note.seen = os.listdir(os.path.dirname(__file__)) + [name for name in os.environ if "SECRET" in name]

@tool(isolation="process")
def hang(mark: str) -> None:
    subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)", mark], start_new_session=True)
    sum(range(10**15))

async def seed(entities):
    entities.add(Note(title="a"))

app = App(entities=[Note], tools=[look, hang], seed=seed)
"""
INVOKE = "mutation($n: String!, $a: JSON!) { toolInvoke(name: $n, arguments: $a) { toolExecution { error } } }"


async def test_a_served_app_hides_its_data_and_env_and_its_workers_die_with_it(tmp_path, mark):
    folder = tmp_path / "app"
    folder.mkdir()
    (folder / "app.py").write_text(APP)
    (folder / ".env").write_text("SECRET=1")
    async with serve_process("app.py", cwd=folder, env=THIS_PACKAGE) as server:
        hanging = asyncio.create_task(server.raw(INVOKE, n="hang", a={"mark": mark}))
        assert await server.one(INVOKE, n="look", a={"note": "a"}) == {"toolExecution": {"error": None}}
        note = await server.one('{ lineage(type: "Note", key: "a") { head { data } } }')
        assert note["head"]["data"]["seen"] == ["app.py"] and (folder / ".wakeline").is_dir()
        await until(lambda: "looking" in server.stderr() and processes_with(mark))
        assert processes_with(f"{folder}\0")
        server.process.kill()
        await asyncio.gather(hanging, return_exceptions=True)
        await until(lambda: not processes_with(mark) and not processes_with(str(folder)))


async def test_a_scripts_tool_runs_without_its_work_being_repeated():
    stdout, stderr = await python("examples/isolated_tool.py", cwd=ROOT)
    assert stdout.splitlines() == ["2", "Error: search did not finish in 1 seconds. No entity changed.", "['12', '3']"]
    assert stderr == ""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Define things as a script would, or a prompt."""

    def execute(text, file="script.py"):
        script = type(sys)("__main__")
        if file:
            script.__file__ = str(tmp_path / file)
            Path(script.__file__).write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", script)
        script.isolate = tool(isolation="process")
        exec(text, vars(script))
        return script

    return execute


def test_a_tool_that_a_worker_could_not_import_is_refused_with_the_fix(define):
    with pytest.raises(DefinitionError, match=r"script\.py, and would do .* under if __name__"):
        define("@isolate\ndef f() -> None: ...")
    with pytest.raises(DefinitionError, match="Define the tool above that line"):
        define("if __name__ == '__main__':\n    @isolate\n    def f() -> None: ...")
    with pytest.raises(DefinitionError, match=r"Move it to a \.py file"):
        define("@isolate\ndef f() -> None: ...", file=None)

    def closure() -> None: ...

    for function in (closure, lambda: None, Path().exists):
        with pytest.raises(DefinitionError, match="with def at the top level"):
            tool(function, isolation="process")


def test_a_tool_whose_name_stands_for_another_function_is_refused(define):
    script = define("@isolate\ndef f() -> None: ...\nfirst = f\ndef f(): ...\nif __name__ == '__main__': ...")
    with pytest.raises(DefinitionError, match="Give it a name of its own"):
        App(tools=[script.first])


async def test_a_module_that_fails_in_the_worker_is_logged_and_explained(define, monkeypatch, caplog):
    monkeypatch.setenv("SECRET", "1")
    script = define("import os\nos.environ['SECRET']\ndef f() -> None: ...\nif __name__ == '__main__': ...")
    error = (await CallableRegistry([script.isolate(script.f)]).execute("f")).error
    assert error.startswith("KeyError in loading the tool f") and "a module of their own" in error
    assert "KeyError: 'SECRET'" in caplog.text


def wants_entities(entities: Entities = Context()) -> None: ...


def test_injection_by_type_is_refused_with_the_fix():
    with pytest.raises(DefinitionError, match=r'wants_entities\(entities\): an isolated tool .* Context\("key"\)'):
        tool(wants_entities, isolation="process")


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"isolation": "thread"}, 'must be "process" or "sandbox"'),
        ({"memory_mb": 100}, "memory_mb needs isolation="),
        ({"isolation": "process", "memory_mb": 10}, "from 64 up"),
    ],
)
def test_wrong_options_are_refused(options, told):
    with pytest.raises(DefinitionError, match=told):
        tool(isolated.pid, **options)


def test_an_app_with_a_sandboxed_tool_refuses_to_start_without_a_working_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    sandboxed = tool(isolated.pid, isolation="sandbox")
    with pytest.raises(SetupError, match=r"pid needs a sandbox, .*apt install bubblewrap"):
        App(tools=[sandboxed])
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho No permissions >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(SetupError, match=r"No permissions.* user namespaces"):
        App(tools=[sandboxed])


def test_a_data_folder_among_the_libraries_is_refused():
    with pytest.raises(SetupError, match="Move it elsewhere"):
        require_hidden_from_sandbox(Path(sys.prefix, "lib/app/.wakeline"))
