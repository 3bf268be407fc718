"""These tests fail when a release of Pydantic changes a private part that Wakeline relies on."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError
from pydantic_core import core_schema

from wakeline.entities.values import pydantic_internals as internals

T = TypeVar("T")


class Plain(BaseModel):
    count: int


def test_a_validator_obeys_an_edited_schema_instead_of_the_validator_of_the_class():
    """This holds pydantic-core's `_use_prebuilt`. Without it, a stored `FutureDate` that has passed is refused."""
    fields = core_schema.model_fields_schema({"count": core_schema.model_field(core_schema.str_schema())})
    validator = internals.validator_from_schema(core_schema.list_schema(core_schema.model_schema(Plain, fields)))
    assert validator.validate_python([{"count": "many"}])[0].count == "many"
    with pytest.raises(ValidationError):
        Plain(count="many")


def test_a_filled_model_has_the_same_state_as_a_validated_model():
    class Open(BaseModel, extra="allow"):
        count: int

    plain, with_extra = Plain.__new__(Plain), Open.__new__(Open)
    internals.fill_model(plain, {"count": 1})
    internals.fill_model(with_extra, {"count": 1}, {"note": "a"})
    assert all(getattr(plain, slot) == getattr(Plain(count=1), slot) for slot in BaseModel.__slots__)
    assert internals.model_values(with_extra) == with_extra.model_dump() == {"count": 1, "note": "a"}


def test_the_decorated_methods_of_a_model_are_found():
    class Decorated(Plain):
        @pydantic.field_serializer("count", return_type=str)
        def show_count(self, count):
            return str(count)

        @pydantic.model_serializer
        def show_all(self):
            return {}

        @pydantic.field_validator("count")
        @classmethod
        def check_count(cls, count):
            return count

        @pydantic.model_validator(mode="before")
        @classmethod
        def check_all(cls, data):
            return data

    assert internals.field_serialisers(Decorated) == [(("count",), Decorated.show_count, str)]
    assert internals.has_model_serialiser(Decorated) and not internals.has_model_serialiser(Plain)
    assert internals.serialiser_names(Decorated) == ["show_count", "show_all"]
    assert internals.field_validators(Decorated) == {"check_count": ("count",)}
    assert internals.model_validators(Decorated) == {"check_all": "before"}


def test_the_fields_config_and_serialisers_of_a_pydantic_dataclass_are_found():
    @pydantic.dataclasses.dataclass(config=ConfigDict(use_enum_values=True))
    class Checked:
        count: int

        @pydantic.field_serializer("count")
        def show_count(self, count):
            return count

    @dataclass
    class Unchecked:
        count: int

    def found(cls):
        return list(internals.field_infos(cls)), internals.config_of(cls), internals.serialiser_names(cls)

    assert found(Checked) == (["count"], {"use_enum_values": True}, ["show_count"])
    assert found(Unchecked) == ([], {}, [])


def test_generic_unfinished_and_private_parts_of_a_model_are_recognised():
    class Page(BaseModel, Generic[T]):
        item: T

    class Unfinished(BaseModel):
        part: "Missing"  # noqa: F821

    class WithPrivate(BaseModel):
        _scratch: int = PrivateAttr(default=0)

    assert [internals.generic_origin(cls) for cls in (Page[int], Page, int)] == [Page, None, None]
    assert internals.is_fully_defined(Plain) and not internals.is_fully_defined(Unfinished)
    assert internals.has_post_init(WithPrivate) and not internals.has_post_init(Plain)
