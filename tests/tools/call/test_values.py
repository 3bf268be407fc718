"""Arguments and results arrive as they were, or the call says why not."""

import itertools
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    SerializeAsAny,
    StrictInt,
    computed_field,
)

from tests.agents.scripts import DONE, Counter, playing
from wakeline import Agent, ApprovalNeeded, CallableRegistry, DefinitionError, Invalid, Reply, tool
from wakeline.limits import LIMITS, Limits


class User(BaseModel):
    name: str = "Ann"


class Account(User):
    password: str = "hash"

    @computed_field
    def hint(self) -> str:
        return self.password[0]


class Team(BaseModel):
    members: dict[str, User]
    numbers: Iterable[int] = ()


class Aliased(BaseModel):
    first_name: str = Field(alias="firstName")


class Shifted(BaseModel):
    old: int = Field(0, alias="new")
    new: int = Field(0, alias="newer")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    pair: tuple[int, int]


class Patch(BaseModel):
    title: str | None = None
    done: bool = False
    tags: list[str] = Field(default_factory=list)
    note: str = Field("", exclude=True)


class Priced(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    price: Annotated[float, PlainSerializer(round)]


class Salted(BaseModel):
    text: Annotated[str, AfterValidator(lambda text: text + "!")]


class Login(BaseModel):
    password: SecretStr


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@dataclass
class Box:
    patch: Patch


def giving(annotation, value):
    def give() -> annotation:
        return value

    return give


def taking(annotation, taken):
    def take(value: annotation) -> None:
        taken.append(value)

    return take


ANN, ACCOUNT = {"name": "Ann"}, {"name": "Ann", "password": "hash", "hint": "h"}


@pytest.mark.parametrize(
    ("annotation", "make", "shown"),
    [
        (Iterable[int], lambda: [1, "2"], [1, 2]),
        (Generator[int, None, None], lambda: (each for each in (1, 2)), [1, 2]),
        (dict[str, Iterable[int]], lambda: {"a": [1]}, {"a": [1]}),
        (Any, lambda: map(str, [1]), ["1"]),
        (User, Account, ANN),
        (Iterable[User | None], lambda: [Account(), None], [ANN, None]),
        (Team, lambda: Team(members={"a": Account()}, numbers=[1]), {"members": {"a": ANN}, "numbers": [1]}),
        (RootModel[list[User]], lambda: [Account()], [ANN]),
        (tuple[User, Account], lambda: (Account(), Account()), [ANN, ACCOUNT]),
        (User | Account, Account, ACCOUNT),
        (list[SerializeAsAny[User]], lambda: [Account()], [ACCOUNT]),
        (Any, Account, ACCOUNT),
    ],
)
async def test_a_result_shows_what_its_annotation_says(annotation, make, shown):
    execution = await Agent().invoke(giving(annotation, make()))
    assert (execution.error, execution.result) == (None, shown)


async def test_entities_in_an_iterable_result_are_stored():
    await (agent := Agent()).invoke(giving(Iterable[Counter], [Counter(name="c")]))
    assert [each.name for each in await agent.entities.of_type(Counter)] == ["c"]


async def test_an_iterable_that_does_not_fit_or_end_fails_the_call():
    assert "give[1]: expected an integer" in (await Agent().invoke(giving(Iterable[int], [1, "x"]))).error
    assert (await Agent().invoke(taking(Iterable[int], []), value=[1, "x"])).error.startswith("value[1]: expected an")
    token = LIMITS.set(Limits(max_value_bytes=4096))
    try:
        assert "no end" in (await Agent().invoke(giving(Iterable[int], itertools.count()))).error
    finally:
        LIMITS.reset(token)
    with pytest.raises(DefinitionError, match="cannot give a generator"):
        tool(taking(Generator[int, None, None], []))


async def test_an_iterable_argument_is_whole_after_it_was_looked_at_for_approval():
    @tool(approval="changes", approval_when=lambda numbers: sum(numbers) > 0)
    def add(counter: Counter, numbers: Iterable[int], team: Team) -> None:
        counter.value = sum(numbers) + sum(team.numbers)

    await (agent := Agent(tools=[add])).entities.register(Counter(name="c"))
    with pytest.raises(ApprovalNeeded) as waiting:
        await agent.invoke(add, counter="c", numbers=[1, 2], team={"members": {}, "numbers": [4]})
    await agent.decide(waiting.value.approvals[0], True)
    assert (await agent.entities.of_type(Counter))[0].value == 7


async def test_a_strict_model_takes_json_beside_an_entity_and_stays_strict():
    def plan(counter: Counter, when: Strict, count: StrictInt = 0) -> int:
        return when.day.year + counter.value

    async def called(**arguments):
        agent = playing([Reply(calls=[("plan", {"counter": "c", **arguments})]), DONE], [plan])
        await agent.entities.register(Counter(name="c", value=1))
        await agent.call("Go")
        return (execution := agent.turns[0].tool_executions[0]).error or execution.result

    when = {"day": "2020-01-01", "pair": [1, 2]}
    assert await called(when=when) == 2021
    assert await called(when=when, count="3") == 'count: expected an integer, got "3"'
    assert await called(when=when | {"pair": [1, "2"]}) == 'when.pair[1]: expected an integer, got "2"'


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Aliased, Aliased(firstName="Ann")),
        (Shifted, Shifted(new=1)),
        (Shifted, Shifted(new=1, newer=2)),
        (Strict, Strict(day=date(2020, 1, 1), pair=(1, 2))),
        (list[Priced], [Priced(price=1.25)]),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
        (RootModel[list[Aliased]], RootModel[list[Aliased]]([Aliased(firstName="Ann")])),
        (Base64Bytes, b"abc"),
    ],
)
async def test_a_value_from_python_arrives_equal(annotation, value):
    take = taking(annotation, taken := [])
    await Agent().invoke(take, value=value)
    await CallableRegistry([take]).execute("take", value=value)
    assert taken == [value, value]


async def test_fields_that_were_not_set_stay_unset():
    await Agent(tools=[taking(Box | None, taken := [])]).invoke("take", value=Box(Patch(title=None)))
    assert taken[0].patch.model_fields_set == {"title"}


@pytest.mark.parametrize(
    ("annotation", "value", "why"),
    [
        (str, SecretStr("hunter2"), "value: a secret cannot be an argument"),
        (Any, [Login(password="hunter2")], r"value\[0\].password: a secret cannot be an argument"),
        (Patch, Patch(note="hunter2"), "value.note: is excluded from JSON"),
        (Salted, Salted(text="hunter2"), "the validators of Salted would change it"),
        (User, Account(), "this Account would reach the tool as a User"),
    ],
)
async def test_a_value_from_python_that_would_arrive_changed_is_refused_unrecorded(annotation, value, why):
    with pytest.raises(Invalid, match=why):
        await (agent := Agent()).invoke(taking(annotation, []), value=value)
    assert not agent.turns
