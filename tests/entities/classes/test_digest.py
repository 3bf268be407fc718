import typing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, create_model
from typing_extensions import TypeAliasType, TypedDict

from wakeline import Entity, Key, Owner, Ref
from wakeline.entities.classes.catalog import shape_of

Optional, Union, List = (getattr(typing, name) for name in ("Optional", "Union", "List"))


def shape(annotation):
    return shape_of(create_model("Doc", __base__=Entity, value=(annotation, ...)))


@pytest.mark.parametrize(
    "spellings",
    [
        [int | None, Optional[int], Union[None, int], TypeAliasType("Number", int) | None],
        [list[int | str], List[Union[str, int]], list[Annotated[int, Field(description="A count")] | str]],
        [Literal["a", "b"], Literal["b"] | Literal["a"]],
        [Annotated[str, Key], Annotated[str, Key()], TypeAliasType("Name", Annotated[str, Key])],
        [Annotated[int, Field(gt=0)], pydantic.PositiveInt],
    ],
)
def test_spelling_does_not_change_a_shape(spellings):
    assert len(set(map(shape, spellings))) == 1


def test_what_a_field_may_hold_changes_its_shape():
    kinds = [str, str | None, list[str], list[str | None], list[str] | None, Literal["str"], Literal[1], Literal[True]]
    kinds += [Annotated[str, rule] for rule in (Owner, Field(pattern="a.b"), Field(pattern="c.b"), Field(max_length=1))]
    kinds += [Annotated[str, AfterValidator(rule)] for rule in (str.lower, str.upper)]
    kinds += [TypeAliasType("Alias", cls) for cls in (int, float)]
    kinds += [list[Annotated[float, Field(le=most)]] for most in (1.5, 2.5)]
    kinds += [dataclass(type("Data", (), {"__annotations__": {"n": n}})) for n in (int, pydantic.PositiveInt)]
    assert len(set(map(shape, kinds))) == len(kinds)


def test_a_shape_is_the_same_under_every_python_and_pydantic():
    class Colour(Enum):
        RED = "red"

    class Options(TypedDict):
        depth: typing.NotRequired[int]

    class Address(BaseModel):
        model_config = ConfigDict(populate_by_name=True, str_to_lower=True)
        city: Annotated[str, StringConstraints(min_length=1), AfterValidator(str.strip)] | None

    class Order(Entity):
        number: Annotated[int, Key] = Field(gt=0)
        address: Optional[Address]
        price: Decimal = Field(max_digits=5)
        code: str = Field(pattern="^a")
        colour: Colour | Literal["none", 0]
        options: dict[str, tuple[Options, ...]]
        other: Ref["Order"] | Path | pydantic.HttpUrl | pydantic.UUID4 | date | pydantic.FutureDatetime
        extra: Any

    assert shape_of(Order) == "e65a3a7edd"
