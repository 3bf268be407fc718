"""README.md and the pages under docs/: their examples, their links, and their lists of commands and settings.

A page's `python` blocks run in order as one module, and may await at the top level. A block that starts with
`# name.py` makes that module importable by this name, and functions named `test_*` are run. The operations in a page's
`graphql` blocks are sent to a server in order, and none may meet an error. A `py` block cannot run in a page, so it
quotes a file in examples/, which does run. Other blocks are left alone.
"""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import graphql
import pytest
import typer

from tests.serving import serving
from wakeline import App, MemoryStore, demo
from wakeline.server.cli.commands import cli
from wakeline.server.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
    ROOT / "examples/web/README.md",
]
FENCED = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)

OWN_APPS = {
    "tutorial.md": lambda module: module.app,
    "agents.md": lambda module: App(agents=[module.agent]),
    "modes.md": lambda module: App(agents=[module.desk]),
}
"""The pages whose operations are for their own Python examples. Those of the others are for the demo."""


def blocks(page, language):
    """A page's blocks, each padded so that an error gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in FENCED.finditer(text)
        if match[1] == language
    ]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


async def run_python(page, monkeypatch):
    module = ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # Where Pydantic looks up the names in annotations.
    for source in blocks(page, "python"):
        if named := re.match(r"\n*# (\w+)\.py\n", source):
            monkeypatch.setitem(sys.modules, named[1], module)
        result = eval(compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if inspect.iscoroutine(result):
            await result
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            await test()
    return module


async def new_thread(server, agent, *, draft=False):
    text = """mutation($agent: String!, $draft: Boolean!) {
      threadCreate(agent: $agent, draft: $draft) { thread { id branch { id } } } }"""
    return (await server.one(text, agent=agent, draft=draft))["thread"]


async def send(server, thread, message):
    text = """mutation($id: ID!, $message: String!) {
      turnStart(threadId: $id, message: $message, wait: true) { turn { id } } }"""
    return (await server.one(text, id=thread["id"], message=message))["turn"]["id"]


async def demo_variables(server):
    """A value for each variable that a page may use, from a finished turn, a draft and a call that waits."""
    thread, draft = await new_thread(server, "planner"), await new_thread(server, "planner", draft=True)
    turn = await send(server, thread, "add Osaka to Japan for 2 nights")
    await send(server, draft, "create Italy")
    await send(server, await new_thread(server, "planner"), "remove Porto from Portugal")
    data = await server.query(
        '{ trip(key: "Japan") { lineageId ecsId stops { lineageId } } approvals { nodes { id } } }'
    )
    trip = data["trip"]
    return {
        **dict.fromkeys(["id", "lineage", "trip"], trip["lineageId"]),
        "seen": trip["ecsId"],
        "kyoto": trip["stops"][1]["lineageId"],
        "path": "/stops/2/city",
        "thread": thread["id"],
        "turn": turn,
        "branch": draft["branch"]["id"],
        "approval": data["approvals"]["nodes"][0]["id"],
        "approve": True,
    }


def fields_in(value, name=None):
    """Each field of an answer at any depth, as a name and a value. The nodes of `approvals` are named `approval`."""
    yield name, value
    if isinstance(value, list):
        for each in value:
            yield from fields_in(each, name)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from fields_in(each, name.removesuffix("s") if key == "nodes" else key)


async def answer_to(server, operation, variables):
    text = graphql.print_ast(operation)
    names = [each.variable.name.value for each in operation.variable_definitions or ()]
    given = {name: variables[name] for name in names if name in variables}
    if operation.operation is not graphql.OperationType.SUBSCRIPTION:
        return await server.query(text, **given)
    async with server.subscribe(text, **given) as events:
        return {"event": await events.next()}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or blocks(page, "graphql")], ids=lambda page: page.name
)
async def test_the_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    module = await run_python(page, monkeypatch)
    operations = [each for source in blocks(page, "graphql") for each in graphql.parse(source).definitions]
    if not operations:
        return

    app = OWN_APPS[page.name](module) if page.name in OWN_APPS else demo.app
    async with serving(app, MemoryStore(), "default") as server:
        if app is demo.app:
            prepared = await demo_variables(server)
        else:
            prepared = dict.fromkeys(["id", "thread"], (await new_thread(server, next(iter(app.agents))))["id"])
        learned = {}
        for operation in operations:
            data = await answer_to(server, operation, learned | prepared)
            fields = list(fields_in(data))
            problems = [value for name, value in fields if name in ("errors", "error", "conflicts") and value]
            assert not problems and None not in data.values(), (graphql.print_ast(operation), data)
            learned |= {name: value["id"] for name, value in fields if isinstance(value, dict) and "id" in value}


def test_a_block_that_cannot_run_in_its_page_quotes_an_example():
    examples = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "examples").glob("*.py"))
    assert [page.name for page in PAGES for block in blocks(page, "py") if block.strip() not in examples] == []


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def test_the_reference_has_exactly_the_commands_and_flags_and_names_every_setting():
    text = prose(ROOT / "docs/commands.md") + prose(ROOT / "docs/limits.md")
    commands = typer.main.get_command(cli).commands
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts if "--" in flag}
    assert set(re.findall(r"^\| `wakeline (\w+)", text, re.MULTILINE)) == set(commands)
    assert set(re.findall(r"`(--[a-z-]+)`", text)) - {"--help"} == flags
    variables = {f"`WAKELINE_{name.upper()}`" for name in Settings.model_fields if not name.startswith("max_")}
    assert {each for each in variables if each not in text} == set()


def test_the_architecture_page_names_files_that_exist():
    files = [path.as_posix() for folder in ("wakeline", "tests") for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", prose(ROOT / "docs/architecture.md"))
    assert len(named) > 50
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
