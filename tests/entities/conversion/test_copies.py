"""A value that is copied from a field with other rules, and validators that edit in place or work on a whole model."""

import copy
import re
import weakref
from functools import partial, wraps
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator, model_validator

from tests.entities.conversion.models import digest
from tests.entities.conversion.test_conversion import doc, saved, stored
from tests.entities.conversion.writes import update
from wakeline import Entity, EntityRegistry, Invalid, MemoryStore
from wakeline.entities.conversion.outputs import note_output, portable_name

Digest = Annotated[str, AfterValidator(digest)]


class Step:
    def __init__(self, function):
        self.function = function

    def run(self, value):
        return self.function(value)


class StripsAll(Entity):
    name: str
    password: Digest

    @field_validator("*", mode="before")
    @classmethod
    def strip(cls, text):
        return text.strip()


class GoesByName(Entity):
    name: str
    password: str

    @field_validator("*")
    @classmethod
    def convert(cls, text, info):
        return digest(text) if info.field_name == "password" else text.strip()


class SharesAMethod(Entity):
    name: Annotated[str, AfterValidator(Step(str.strip).run)]
    password: Annotated[str, AfterValidator(Step(digest).run)]


@pytest.mark.parametrize("cls", [StripsAll, GoesByName, SharesAMethod])
async def test_plain_text_from_a_field_with_the_same_function_is_hashed(cls):
    registry, user = await stored(cls(name="ann", password="x"))
    user.password = user.name
    assert (await saved(registry, user)).password == "hash(ann)"


async def test_plain_text_from_another_key_of_the_same_dict_is_hashed():
    secrets = AfterValidator(lambda given: given | {key: digest(given[key]) for key in given.keys() & {"pin"}})
    registry, entity = await stored(doc(all=Annotated[dict[str, str], secrets])(all={"user": "ann", "pin": "x"}))
    entity.all["pin"] = entity.all["user"]
    assert (await saved(registry, entity)).all == {"user": "ann", "pin": "hash(ann)"}


async def test_a_stored_default_does_not_pass_for_a_hash():
    cls = doc(password=(Digest, "changeme"), earlier=(list[Digest], ["initial"]))
    registry, entity = await stored(cls())
    await update(registry, entity, key="k")
    assert cls().earlier == ["initial"]
    other = await registry.register(cls(key="other", password="x", earlier=[]))
    other.password, other.earlier = "initial", ["changeme"]
    other = await saved(registry, other)
    assert (other.password, other.earlier) == ("hash(initial)", ["hash(changeme)"])


@pytest.mark.parametrize("validator", [AfterValidator, BeforeValidator])
async def test_a_copy_meets_the_constraints_of_its_new_field(validator):
    strip = validator(lambda text: text.strip())
    cls = doc(long=Annotated[str, strip], short=Annotated[str, Field(max_length=3), strip])
    registry, entity = await stored(cls(long="too long", short="x"))
    entity.short = entity.long
    with pytest.raises(Invalid, match="at most 3"):
        await registry.register(entity)


async def test_a_hash_is_copied_to_a_field_with_other_constraints_on_its_input():
    cls = doc(a=Digest, b=Annotated[str, Field(max_length=3), AfterValidator(digest)])
    registry, entity = await stored(cls(a="aa", b="bb"))
    entity.b = entity.a
    assert (await saved(registry, entity)).b == "hash(aa)"


async def test_an_item_that_is_assigned_to_a_list_field_is_new_input():
    split = BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)
    registry, entity = await stored(doc(tags=Annotated[list[str], split])(tags="aa,bb"))
    entity.tags = entity.tags[0]
    assert (await saved(registry, entity)).tags == ["aa"]


async def test_a_small_number_under_a_renamed_key_is_not_converted():
    cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    registry, entity = await stored(doc(prices=dict[str, cents])(prices={"a": 1}))
    entity.prices["b"] = entity.prices.pop("a")
    entity.prices["c"] = 2
    assert (await saved(registry, entity)).prices == {"b": 100, "c": 200}


def digest_in_place(items):
    items[:] = map(digest, items)


def through_a_helper(items):
    digest_in_place(items)
    return items


def two_or_more(items):
    assert len(items) >= 2
    return list(map(digest, items))


def no_hashes(items):
    assert "(" not in "".join(items)
    return list(map(digest, items))


@pytest.mark.parametrize("function", [through_a_helper, two_or_more, no_hashes])
async def test_a_validator_of_a_whole_list_converts_an_added_item_alone(function):
    cls = doc(pins=Annotated[list[str], Field(max_length=3), AfterValidator(function)])
    registry, entity = await stored(cls(pins=["a", "b"]))
    entity.pins.append("c")
    entity = await saved(registry, entity)
    assert entity.pins == list(map(digest, "abc"))
    entity.pins.append("d")
    with pytest.raises(Invalid, match="at most 3"):
        await registry.register(entity)


async def test_a_new_check_of_a_list_that_calls_other_code_applies_to_stored_values():
    def words(tags):
        assert all(re.fullmatch("[a-z]+", tag) for tag in tags), "has a bad tag"
        return tags

    store, entity = MemoryStore(), doc(tags=list[str])(tags=["1"])
    await EntityRegistry(store, [type(entity)]).register(entity)
    with pytest.raises(Invalid, match="has a bad tag"):
        await EntityRegistry(store, [doc(tags=Annotated[list[str], AfterValidator(words)])]).get(entity.lineage_id)


class Lock(BaseModel):
    pin: str
    uses: int = 0


@pytest.mark.parametrize("validates", [False, True])
async def test_a_model_validator_converts_the_parts_of_a_field_once(validates):
    class Safe(Entity, validate_assignment=validates):
        lock: Lock
        codes: list[str]
        tags: list[str]
        note: str = ""

        @model_validator(mode="after")
        def convert(self):
            self.lock.pin = digest(self.lock.pin)
            self.codes[:] = map(digest, self.codes)
            self.tags.sort()
            return self

    registry, safe = await stored(Safe(lock=Lock(pin="p"), codes=["a"], tags=["y", "z"]))
    safe.note = "edited"
    safe = await saved(registry, safe)
    safe.lock.uses = 1
    safe.codes.insert(0, "b")
    safe.tags.append("x")
    safe = await saved(registry, safe)
    await update(registry, safe, note="updated")
    safe = await registry.get(safe.lineage_id)
    assert (safe.lock, safe.codes, safe.tags) == (Lock(pin="hash(p)", uses=1), ["hash(b)", "hash(a)"], ["x", "y", "z"])


@pytest.mark.parametrize("values_of", [dict, lambda model: vars(copy.copy(model))])
async def test_an_edit_through_a_shallow_copy_of_a_new_entity_is_converted(values_of):
    entity = doc(pins=list[Digest])(pins=["a"])
    values_of(entity)["pins"].append("b")
    assert (await stored(entity))[1].pins == ["hash(a)", "hash(b)"]


async def test_an_assigned_extra_field_is_converted():
    class Pins(BaseModel, extra="allow"):
        __pydantic_extra__: dict[str, Digest]

    registry, entity = await stored(doc(pins=Pins)(pins=Pins(a="1", b="2")))
    entity.pins.b, entity.pins.c = "3", "4"
    assert (await saved(registry, entity)).pins.model_extra == {"a": "hash(1)", "b": "hash(3)", "c": "hash(4)"}


def test_a_worker_tells_apart_validators_from_one_factory():
    def rule(function):
        return lambda value: function(value)

    for make in (rule, lambda function: Step(function).run, lambda function: partial(map, function)):
        assert portable_name(make(digest)) == portable_name(make(digest)) != portable_name(make(str.strip))


def test_large_values_that_nothing_uses_are_let_go():
    class Text(str):
        pass

    first = Text("x" * 2**23)
    alive = weakref.ref(first)
    note_output(first, [digest])
    del first
    for _ in range(3):
        note_output("y".ljust(2**23), [digest])
    assert alive() is None


async def test_a_decorated_model_validator_converts_once():
    def convert(self):
        self.password = digest(self.password)
        return self

    @wraps(convert)
    def decorated(*arguments):
        return convert(*arguments)

    class User(Entity):
        password: str
        _convert = model_validator(mode="after")(decorated)

    assert (await stored(User(password="x")))[1].password == "hash(x)"


async def test_a_validator_that_converts_in_an_inner_function_is_no_mere_check():
    def convert(text):
        def apply():
            nonlocal text
            text = digest(text)

        apply()
        return text

    _, entity = await stored(doc(password=Annotated[str, AfterValidator(convert)])(password="x"))
    assert entity.password == "hash(x)"


async def test_a_class_change_keeps_a_value_that_its_own_converter_would_refuse():
    pins = Annotated[list[str], AfterValidator(no_hashes)]
    store, entity = MemoryStore(), doc(pins=pins)(pins=["a"])
    await EntityRegistry(store, [type(entity)]).register(entity)
    assert (await EntityRegistry(store, [doc(pins=pins, note=(str, ""))]).get(entity.lineage_id)).pins == ["hash(a)"]
