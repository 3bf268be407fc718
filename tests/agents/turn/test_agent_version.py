"""A turn's agent version changes with the agent's definition, and with nothing else."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from wakeline import Agent, DefinitionError, DeterministicDriver, Reply, tool


def find(tags: frozenset[str] = frozenset({"red", "green", "blue", "grey"})) -> str:
    """Find things."""
    return ""


def count() -> int:
    return 0


async def version_of(**changes):
    options = {
        "instructions": "Serve {{ name }}.",
        "context": {"name": "Ana"},
        "model": "test:one",
        "tools": [find, count],
        "enabled_tools": {"find", "count"},
        "summarize": lambda messages: "",
        "openai_anything": {"object": object(), "set": {"a", "b", "c"}},
        "driver": DeterministicDriver.playing([Reply("Done")]),
    }
    agent = Agent(**options | changes)
    await agent.call("Go")
    return agent.turns[0].agent_version


async def test_the_template_the_model_the_settings_and_the_tools_each_change_it():
    changes = [
        {},
        {"instructions": "Help {{ name }}."},
        {"model": "test:two"},
        {"temperature": 0},
        {"max_steps": 3},
        {"enabled_tools": ["find"]},
        {"tools": [tool(description="Look.")(find), count]},
    ]
    assert len({await version_of(**each) for each in changes}) == len(changes)


async def test_context_credentials_and_the_order_of_tools_do_not():
    changes = [{}, {"context": {"name": "Bo"}}, {"extra_headers": {"Authorization": "new"}}, {"tools": [count, find]}]
    assert len({await version_of(**each) for each in changes}) == 1


async def test_it_is_the_same_in_another_process():
    code = f"import asyncio, {__name__} as this; print(asyncio.run(this.version_of()))"
    process = await asyncio.create_subprocess_exec(
        *[sys.executable, "-c", code],
        cwd=Path(__file__).parents[3],
        env={**os.environ, "PYTHONHASHSEED": "7"},
        stdout=asyncio.subprocess.PIPE,
    )
    printed, _ = await process.communicate()
    assert printed.decode().strip() == await version_of()


async def test_an_agent_can_name_it():
    assert await version_of(version="2.1") == "2.1"


@pytest.mark.parametrize("version", [2, "", "a\nb", "x" * 101])
def test_a_name_must_be_a_short_line(version):
    with pytest.raises(DefinitionError, match="version must be a line"):
        Agent(version=version)
