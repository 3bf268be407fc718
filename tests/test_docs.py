"""The examples in README.md and under docs/.

A page's `python` blocks run in order as one module, and may await at the top level. Each `graphql` block must be
valid against the served schema. Blocks in any other language are left alone.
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

from wakeline.demo import app
from wakeline.resolvers.assembly import build_schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """A page's blocks, each padded so that an error gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in FENCED.finditer(text)
        if match[1] == language
    ]


def pages_with(language):
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if blocks(page, language)]


@pytest.fixture(scope="module")
def schema():
    return graphql.build_schema(build_schema(app).as_str())


@pytest.mark.parametrize("page", pages_with("python"))
async def test_the_python_examples_run(page, monkeypatch, tmp_path):
    module = ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # Where Pydantic looks up the names in annotations.
    monkeypatch.chdir(tmp_path)
    for source in blocks(page, "python"):
        result = eval(compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
        if inspect.iscoroutine(result):
            await result


@pytest.mark.parametrize("page", pages_with("graphql"))
def test_the_graphql_examples_fit_the_schema(page, schema):
    for source in blocks(page, "graphql"):
        errors = graphql.validate(schema, graphql.parse(graphql.Source(source, str(page))))
        assert not errors, "\n\n".join(map(str, errors))
