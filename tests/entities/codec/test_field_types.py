import dataclasses
from typing import Annotated, Self, TypeVar
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, Field, PlainSerializer, create_model, field_serializer
from typing_extensions import TypeAliasType, TypedDict

from wakeline import App, DefinitionError, Entity, EntityRegistry, MemoryStore, Ref
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_json
from wakeline.entities.values.entity import identity_of

T = TypeVar("T")
Many = TypeAliasType("Many", list[T], type_params=(T,))
Masked = TypeAliasType("Masked", Annotated[str, PlainSerializer(lambda _: "****")])


def doc(annotation, **fields):
    return create_model("Doc", __base__=Entity, value=annotation, **fields)


class Ids(BaseModel):
    id: str = Field(alias="uuid")
    legacy_id: str = Field(alias="id")


class Swapped(BaseModel):
    a: int = Field(alias="b")
    b: int = Field(alias="a")


class Titled(BaseModel):
    name: str = Field(validation_alias=AliasChoices("title", "name"))
    title: str = ""


@pytest.mark.parametrize("value", [Ids(uuid="new", id="old"), Swapped(a=1, b=2), Titled(name="Ann")])
async def test_an_alias_that_is_another_field_s_name_does_not_take_its_value(value):
    store, cls, data = MemoryStore(), doc(list[type(value)]), {"value": [value.model_dump()]}
    stored = await EntityRegistry(store, [cls]).register(cls(value=[value]))
    grown = doc(list[type(value)], note=(str | None, None))
    for each in (cls, grown):
        assert (await EntityRegistry(store, [each]).get(stored.lineage_id)).model_dump(exclude_none=True) == data
    assert from_json(cls, data, Visibility.of_code(Catalog([cls]))).model_dump() == data


def test_json_can_still_go_by_such_aliases():
    cls = doc((Ids, Field(alias="ids")))
    assert from_json(cls, {"ids": {"uuid": "new", "id": "old"}}, Visibility.of_code(Catalog([cls]))).value == Ids(
        uuid="new", id="old"
    )


@pytest.mark.parametrize(
    ("annotation", "text"),
    [(pydantic.IPvAnyAddress, "::1"), (pydantic.IPvAnyNetwork, "10.0.0.0/8"), (ZoneInfo, "Europe/Oslo")],
)
async def test_addresses_and_zones_come_back_as_they_were(annotation, text):
    store, cls = MemoryStore(), doc(annotation)
    stored = await EntityRegistry(store, [cls]).register(cls(value=text))
    assert (await EntityRegistry(store, [cls]).get(stored.lineage_id)).value == cls(value=text).value != text


async def test_a_serialiser_inside_an_alias_applies():
    cls = doc(Masked)
    stored = await EntityRegistry(MemoryStore(), [cls]).register(cls(value="4111"))
    assert render(identity_of(stored).node, Visibility.of_code(Catalog([cls]))) == {"value": "****"}


def test_what_would_hide_a_field_outside_a_model_is_refused():
    @pydantic.dataclasses.dataclass
    class Excluding:
        card: str = Field(exclude=True)

    @pydantic.dataclasses.dataclass
    class Serialising:
        number: str

        @field_serializer("number")
        def card(self, number):
            return "****"

    @dataclasses.dataclass
    class Plain:
        card: Masked

    class Typed(TypedDict):
        card: Annotated[str, Field(exclude=True)]

    for holder in (Excluding, Serialising, Plain, Typed):
        with pytest.raises(DefinitionError, match=rf"{holder.__name__}\.card: serialisers and exclude apply only"):
            Catalog([doc(holder)])


async def test_self_and_generic_aliases_keep_their_types_in_the_schema():
    class Leaf(Entity):
        n: int

    class Folder(Entity):
        leaves: Many[Leaf] = []
        folders: list[Self] = []
        twin: Ref[Self] | None = None

    create = "folderCreate(input: {folders: [{leaves: [{n: 1}]}]})"
    async with App(entities=[Folder]).open(store=MemoryStore()) as server:
        result = await server.execute(
            f"mutation {{ {create} {{ folder {{ folders {{ leaves {{ n }} twin {{ leaves {{ n }} }} }} }} }} }}"
        )
    assert result.data == {"folderCreate": {"folder": {"folders": [{"leaves": [{"n": 1}], "twin": None}]}}}
