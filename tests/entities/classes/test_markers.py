from dataclasses import dataclass
from typing import Annotated, NamedTuple, NewType, TypeVar

import pytest
from pydantic import BaseModel, computed_field, create_model
from typing_extensions import TypeAliasType, TypedDict

from wakeline import (
    Agent,
    App,
    BigInt,
    ConflictError,
    DefinitionError,
    DeterministicDriver,
    Entity,
    EntityRegistry,
    Indexed,
    Key,
    MemoryStore,
    Owner,
    Principal,
    Reply,
)
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.classes.markers import indexed_paths

T = TypeVar("T")
Same = TypeAliasType("Same", T, type_params=(T,))
Quoted = TypeAliasType("Quoted", "Annotated[str, Owner]")
Tree = TypeAliasType("Tree", "list[Tree[T]] | T", type_params=(T,))

spellings = pytest.mark.parametrize(
    "spell",
    [
        lambda cls, marker: Annotated[cls, marker()],
        lambda cls, marker: TypeAliasType("Alias", Annotated[cls, marker]),
        lambda cls, marker: TypeAliasType("Outer", TypeAliasType("Inner", Annotated[cls, marker])),
        lambda cls, marker: TypeAliasType("Generic", Annotated[T, marker], type_params=(T,))[cls],
        lambda cls, marker: Same[Annotated[cls, marker]],
        lambda cls, marker: NewType("New", Annotated[cls, marker]),
    ],
    ids=["called", "alias", "alias of an alias", "generic alias", "argument", "new type"],
)


def doc(annotation, base=Entity):
    return create_model("Doc", __base__=base, value=(annotation, ...))


async def readers(cls, value):
    store = MemoryStore()
    await EntityRegistry(store, [cls]).register(cls(value=value))
    return [u for u in ("ann", "ben") if await EntityRegistry(store, [cls], principal=Principal(u)).of_type(cls)]


@spellings
async def test_an_owner_counts_however_it_is_spelled(spell):
    owner = spell(str, Owner)
    for annotation, value in ((owner, "ann"), (owner | None, "ann"), (list[owner], ["ann"])):
        assert await readers(doc(annotation), value) == ["ann"]


@spellings
async def test_a_key_counts_however_it_is_spelled(spell):
    cls = doc(spell(str, Key))
    registry = EntityRegistry(MemoryStore(), [cls])
    await registry.register(cls(value="a"))
    with pytest.raises(ConflictError):
        await registry.register(cls(value="a"))


@spellings
def test_indexed_counts_however_it_is_spelled(spell):
    text = spell(str, Indexed)
    for annotation in (text, text | None, list[text]):
        assert list(indexed_paths(doc(annotation))) == [("value",)]
    assert list(indexed_paths(doc(Same[doc(text, BaseModel)]))) == [("value", "value")]


@spellings
async def test_big_int_counts_however_it_is_spelled(spell):
    async with App(entities=[doc(spell(int, BigInt) | None)]).open(store=MemoryStore()) as server:
        result = await server.execute('{ __type(name: "Doc") { fields { name type { name } } } }')
    assert {"name": "value", "type": {"name": "BigInt"}} in result.data["__type"]["fields"]


async def test_a_recursive_alias_is_followed_once():
    cls = doc(Tree[int])
    registry = EntityRegistry(MemoryStore(), [cls])
    stored = await registry.register(cls(value=[1, [2]]))
    assert (await registry.get(stored.lineage_id)).value == [1, [2]]


@pytest.mark.parametrize("marker", [Key, Owner, Indexed])
def test_a_marker_inside_a_value_is_refused(marker):
    text = TypeAliasType("Text", Annotated[str, marker])

    @dataclass
    class Data:
        by: text

    class Typed(TypedDict):
        by: text

    class Named(NamedTuple):
        by: text

    class Model(BaseModel):
        by: text

    for holder in (Data, Typed, Named) if marker is Indexed else (Data, Typed, Named, Model):
        with pytest.raises(DefinitionError, match=rf"{holder.__name__}\.by: {marker.__name__} counts only"):
            Catalog([doc(list[holder])])


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (Annotated[str, Key] | None, "is a Key, so its type must be"),
        (list[Annotated[str, Key]], "is a Key, so its type must be"),
        (Quoted, "is an Owner, so its type must be"),
        (dict[str, Annotated[str, Owner]], "is an Owner, so its type must be"),
        (dict[str, Annotated[str, Indexed]], "the entries of a dict cannot be Indexed"),
        (Annotated[float, BigInt], "is a BigInt, so its type must be int"),
    ],
)
def test_a_marker_on_the_wrong_type_is_refused(annotation, message):
    with pytest.raises(DefinitionError, match=message):
        Catalog([doc(annotation)])


def test_a_marker_as_a_default_or_on_a_computed_field_is_refused():
    class Defaulted(Entity):
        user: str = Owner()

    class Computed(Entity):
        @computed_field
        def user(self) -> Annotated[str, Owner]:
            return "ann"

    for cls, message in ((Defaulted, "has Owner as its default"), (Computed, "is computed")):
        with pytest.raises(DefinitionError, match=f"user {message}"):
            Catalog([cls])


@pytest.mark.parametrize("marker", [Key, Owner])
def test_a_subclass_cannot_drop_a_marker_by_declaring_its_field_again(marker):
    class Base(Entity):
        user: Annotated[str, marker]

    class Careful(Base):
        user: Annotated[str, marker] = "ann"

    assert Catalog([Base]).entity_types().keys() == {"Base", "Careful"}

    class Careless(Base):
        user: str = "ann"

    with pytest.raises(DefinitionError, match=rf"Careless\.user is declared again without the {marker.__name__}"):
        Catalog([Base]).entity_types()


async def test_a_tool_can_return_a_plain_model_that_reuses_the_type_of_a_key():
    class Stock(BaseModel):
        sku: Annotated[str, Key]

    def count() -> Stock:
        return Stock(sku="tea")

    agent = Agent(tools=[count], driver=DeterministicDriver.playing([Reply(calls=[("count", {})]), Reply("Done")]))
    await agent.call("Count")
    assert [each.text for each in agent.messages if each.call_id] == ['{"sku":"tea"}']
