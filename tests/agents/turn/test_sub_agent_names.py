import pytest

from tests.agents.scripts import playing
from wakeline import App, DefinitionError


async def test_two_agents_under_one_tool_name_are_not_taken_for_each_other():
    first, second = (playing([], [], name=name).as_tool(name="ask") for name in ("first", "second"))
    with pytest.raises(DefinitionError, match="Two tools are named ask"):
        await playing([], []).invoke_many([(first, {"prompt": "Go"}), (second, {"prompt": "Go"})])
    with pytest.raises(DefinitionError, match="Two tools are named ask"):
        App(agents=[playing([], [first], name="a"), playing([], [second], name="b")])
