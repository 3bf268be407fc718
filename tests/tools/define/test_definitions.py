import socket
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.tools.models import Project, Task
from wakeline import Agent, CallableRegistry, Context, DefinitionError, Entities, NotFound, Principal, tool


def fine() -> None: ...
def bare_parameter(city) -> None: ...
def bare_result(city: str): ...
def sync_with_entities(entities: Entities = Context()) -> None: ...
def variadic(*cities: str) -> None: ...
def uncalled(user: Principal = Context) -> None: ...
def not_json(connection: socket.socket) -> None: ...
def not_json_result() -> socket.socket: ...
def not_injectable(count: int = Context()) -> None: ...
def undefined(city: "Nowhere") -> None: ...  # noqa: F821
def generator() -> list[int]:
    yield 1


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (bare_parameter, r"\(city\) has no annotation"),
        (bare_result, "no return annotation"),
        (sync_with_entities, "Make it an async def"),
        (variadic, "Name each one"),
        (uncalled, r"Write Context\(\)"),
        (not_json, r"\(connection\): a model cannot give socket"),
        (not_json_result, "result cannot be given as JSON"),
        (not_injectable, "cannot inject int"),
        (undefined, "Nowhere"),
        (generator, "Return a list"),
    ],
)
def test_a_mistake_in_a_signature_is_a_type_error_at_start_up_that_names_the_tool(function, advice):
    with pytest.raises(TypeError, match=f"{function.__name__}.*{advice}"):
        Agent(tools=[function])


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"name": "two words"}, "cannot name a tool"), ({"timeout": 0}, "above 0"), ({"retries": 2}, "no option retries")],
)
def test_a_bad_option_is_refused(options, advice):
    with pytest.raises(DefinitionError, match=advice):
        tool(fine, **options)


def test_two_tools_cannot_share_a_name():
    with pytest.raises(DefinitionError, match="Two tools are named fine"):
        CallableRegistry([fine, tool(successor, name="fine")])


def successor(count: int) -> int:
    return count + 1


async def test_a_function_is_executed_under_the_name_that_it_was_registered_with():
    tools = CallableRegistry()
    tools.register("next", successor)
    assert (await tools.execute("next", count=1)).result == 2
    with pytest.raises(NotFound, match="The tools are: next"):
        await tools.execute("successor", count=1)


def test_a_tool_is_still_a_plain_function():
    assert tool(successor)(1) == 2


def test_schemas_come_from_annotations_and_docstring_and_hide_what_is_injected():
    @tool
    def plan(
        project: Project,
        hours: Annotated[int, Field(gt=0)],
        caller: Annotated[Principal, Context()],
        json: str = "x",
        user: str = Context("user"),
    ) -> Task:
        """Plan a task.

        Args:
            hours: How long it takes.
        """

    assert plan.description == "Plan a task."
    assert plan.input_schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["project", "hours"],
        "properties": {
            "project": {"type": "string", "description": "Project: its name, its id or an @reference"},
            "hours": {"type": "integer", "exclusiveMinimum": 0, "description": "How long it takes."},
            "json": {"type": "string", "default": "x"},
        },
    }
    assert plan.output_schema["properties"].keys() == {"title", "hours"}


def test_an_entity_at_any_depth_is_a_string_in_the_schema():
    class Order(BaseModel):
        first: Task
        rest: list[Task]

    @tool
    def reorder(order: Order) -> None: ...

    properties = reorder.input_schema["$defs"]["Order"]["properties"]
    assert (properties["first"]["type"], properties["rest"]["items"]["type"]) == ("string", "string")


def test_a_result_that_could_not_be_shown_is_refused_before_the_tool_can_run():
    @dataclass
    class Receipt:
        card: Annotated[str, Field(exclude=True)]

    def pay() -> list[Receipt]: ...

    with pytest.raises(DefinitionError, match="Make Receipt a BaseModel"):
        CallableRegistry([pay])
