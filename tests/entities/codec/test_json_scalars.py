from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import Base64Bytes, BaseModel, Field

from tests.agents.scripts import DONE, playing
from wakeline import Entity, Reply
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_json


class Kind(Enum):
    CAT = "cat"
    DOG = 2


class Cat(BaseModel):
    kind: Literal[Kind.CAT]


class Dog(BaseModel):
    kind: Literal[Kind.DOG]


class File(BaseModel):
    body: Base64Bytes
    raw: bytes


@dataclass
class Part:
    body: Base64Bytes | None


CASES = [
    (Literal[Kind.CAT], "cat", Kind.CAT),
    (list[Literal[Kind.DOG]], [2], [Kind.DOG]),
    (Literal[Kind.CAT, "cat"], "cat", "cat"),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": 2}, Dog(kind=Kind.DOG)),
    (Base64Bytes, "WVdKag==", b"YWJj"),
    (dict[str, Base64Bytes], {"a": "YWJj"}, {"a": b"abc"}),
    (tuple[bytes, Base64Bytes], ["YWJj", "YWJj"], (b"abc", b"abc")),
    (File, {"body": "YWJj", "raw": "YWJj"}, File(body=b"YWJj", raw=b"abc")),
    (Part, {"body": "YWJj"}, Part(b"abc")),
]


@pytest.mark.parametrize(("annotation", "data", "value"), CASES)
async def test_json_gives_the_value_to_an_entity_and_to_a_tool(annotation, data, value):
    class Holder(Entity):
        held: annotation

    def take(held: annotation) -> None:
        taken.append(held)

    taken = [from_json(Holder, {"held": data}, Visibility.of_code(Catalog([Holder]))).held]
    await playing([Reply(calls=[("take", {"held": data})]), DONE], [take]).call("Go")
    assert taken == [value, value]
