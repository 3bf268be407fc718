import pytest

from tests.agents.scripts import echo
from wakeline import Agent, AgentComponent, Context, DefinitionError, Entities, ErrorPolicy, ToolCall


def unknown_type(state: int = 0, clock: float = Context()) -> None: ...
def no_type(state: int = 0, agent=Context()) -> None: ...
def not_called(state: int = 0, agent: Agent = Context) -> None: ...
def not_async(state: int = 0, entities: Entities = Context()) -> None: ...
def not_marked(state: int = 0, *, agent: Agent) -> None: ...
def outside_a_call(state: int = 0, call: ToolCall = Context()) -> None: ...
async def async_predicate(event) -> bool: ...


REGISTER = {
    "tool": lambda function: Agent(tools=[function]),
    "scoped tool": lambda function: Agent().tools(mode="append", tools=[function]),
    "hook": lambda function: Agent().hook("before_step")(function),
    "handler": lambda function: Agent().on("ping")(function),
    "provider": lambda function: Agent().context_provider("key")(function),
    "mode": lambda function: Agent().modes("m")(function),
}


@pytest.mark.parametrize("place", REGISTER)
def test_a_mistake_in_injection_names_the_function_the_parameter_and_the_fix(place):
    mistakes = [
        (unknown_type, r'unknown_type\(clock\).*cannot inject float.*write Context\("clock"\)'),
        (no_type, r"no_type\(agent\).*no annotation.*It can inject Agent"),
        (not_called, r"not_called\(agent\).*Write Context\(\)"),
        (not_async, r"not_async\(entities\).*async def"),
    ]
    if "tool" not in place:
        mistakes.append((outside_a_call, r"outside_a_call\(call\).*cannot inject ToolCall here"))
    if place in ("hook", "provider", "mode"):
        mistakes.append((not_marked, r"not_marked\(agent\).*Write agent: Agent = Context\(\)"))
    for function, message in mistakes:
        with pytest.raises(TypeError, match=message):
            REGISTER[place](function)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Agent(temprature=1), "Did you mean temperature"),
        (lambda: Agent().config(max_steps=0), "above 0"),
        (lambda: Agent(instructions="{{ name"), "line 1 is not valid"),
        (lambda: Agent(instructions="{{ name | nothing }}"), "No filter named 'nothing'"),
        (lambda: Agent(tools=echo), r"tools=\[...\]"),
        (lambda: Agent(examples="Hello"), r"examples=\[...\]"),
        (lambda: Agent(components=AgentComponent()), r"components=\[...\]"),
        (lambda: Agent(components=[AgentComponent]), "Give an instance"),
        (lambda: Agent(client_context={"locale": str}), "Pydantic model class"),
        (lambda: Agent().tools(mode="filter"), "filter_fn="),
        (lambda: Agent().tools(echo), "Give a list"),
        (lambda: Agent().tools("append"), "the mode by name"),
        (lambda: Agent(entities=[AgentComponent]), "must be an EntityRegistry"),
        (lambda: Agent(error_policy="stop"), "like ErrorPolicy"),
        (lambda: ErrorPolicy(max_retries=None), "max_retries=None.*a number"),
        (lambda: Agent().config(driver=print), r"Agent\(driver=...\)"),
        (lambda: Agent().on(echo), "Name the event"),
        (lambda: Agent().on("ping", predicate=async_predicate), "async_predicate.*plain def"),
        (lambda: Agent().context_provider(echo), "Name the value"),
    ],
)
def test_a_mistake_in_an_agent_is_refused_with_advice(mistake, advice):
    with pytest.raises(DefinitionError, match=advice):
        mistake()
