import json
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from tests.agents.scripts import playing
from wakeline import Reply, tool
from wakeline.tools.call.habits import as_meant


class Plan(BaseModel):
    crop: str
    rows: int = 1
    note: str | None = "none yet"
    then: "list[Plan]" = []


@tool
def sow(
    plan: Plan | None = None,
    tags: list[str] | str = "",
    counts: dict[str, int] | None = None,
    pair: tuple[str, list[int]] | None = None,
    extra: Any = 1,
    side: Literal["north", "south"] = "north",
) -> None: ...


KALE = {"crop": "kale"}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (json.dumps({"plan": json.dumps(KALE)}), {"plan": KALE}),
        ({"plan": json.dumps(json.dumps(KALE))}, {"plan": KALE}),
        ({"plan": KALE | {"then": [json.dumps(KALE | {"rows": None})]}}, {"plan": KALE | {"then": [KALE]}}),
        ({"pair": '["[1]", "[1]"]'}, {"pair": ["[1]", [1]]}),
        ({"side": None, "tags": None}, {}),
    ],
)
def test_a_habit_with_one_reading_is_accepted(given, meant):
    assert as_meant(given, sow.input_schema) == meant


@pytest.mark.parametrize(
    "given",
    [
        {"tags": '["a"]', "extra": '{"a": 1}'},
        {"plan": None, "extra": None, "unknown": None},
        {"plan": {"crop": None, "note": None}},
        {"plan": {"crop": "[1]"}, "counts": {"a": None}},
        {"plan": "[1]", "counts": '{"a": NaN}', "pair": "@pair"},
        '{"plan": ',
        pytest.param({"pair": "[" * 100_000}, id="bottomless"),
    ],
)
def test_what_is_valid_or_has_no_one_reading_is_left_alone(given):
    assert as_meant(given, sow.input_schema) == given


def test_null_stays_where_a_schema_from_openapi_allows_it():
    schema = {"properties": {"owner": {"type": "string", "nullable": True}}}
    assert as_meant({"owner": None}, schema) == {"owner": None}


async def test_a_hook_sees_the_arguments_that_the_tool_will_get():
    agent = playing([Reply(calls=[("sow", {"plan": json.dumps(KALE), "side": None})])], tools=[sow])
    seen = []
    agent.hook("before_tool")(lambda state: seen.append(state.hook_context.call.arguments))
    await agent.call("Go")
    assert (seen, agent.turns[-1].tool_executions[0].error) == ([{"plan": KALE}], None)
