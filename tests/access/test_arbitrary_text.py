"""Whatever text a client sends, a parser gives a result or one of our own errors."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

import bson
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

from tests.entities.models import Budget, Colour, Stop
from wakeline import Entity, EntityRegistry, MemoryStore, Ref
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_json, from_patch
from wakeline.entities.references import follow, parse_reference
from wakeline.entities.values.entity import identity_of
from wakeline.entities.values.paths import parse_pointer, pointer
from wakeline.errors import WakelineError
from wakeline.records.versions import Head
from wakeline.registry.read.blame import attribution_at
from wakeline.registry.read.filters import Filter
from wakeline.registry.registry import view_of
from wakeline.schema import connections
from wakeline.storage.store import Query


class Sample(Entity):
    text: str = ""
    count: int = 0
    ratio: float = 0.0
    flag: bool = False
    price: Decimal = Decimal(0)
    day: date | None = None
    moment: datetime | None = None
    clock: time | None = None
    span: timedelta | None = None
    uuid: UUID | None = None
    file: Path | None = None
    raw: bytes = b""
    secret: SecretStr | None = None
    colour: Colour = Colour.RED
    size: Literal["S", 2] = "S"
    link: Ref[Stop] | None = None
    budget: Budget = Budget()
    stops: list[Stop] = []
    tags: set[str] = set()
    pair: tuple[int, str] = (0, "")
    by_number: dict[int, str] = {}
    anything: Any = None


FIELDS = [*Sample.model_fields, "amount", "city"]
AWKWARD = ["", "\0", "\ud83d", "$ne", "-", "0", "-1", "٣", "²", "9" * 30, "9" * 5_000, "1e999999999", "NaN", "sNaN"]
AWKWARD += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "P999999999D", "__class__", "AA==", "red"]
texts = st.text(st.characters(exclude_categories=()), max_size=8) | st.sampled_from(AWKWARD)
words = st.sampled_from(FIELDS) | texts
scalars = texts | st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400)
values = st.recursive(
    scalars, lambda it: st.lists(it, max_size=3) | st.dictionaries(words, it, max_size=3), max_leaves=4
)
pointers = st.lists(words, max_size=3).map(pointer) | texts
many = settings(max_examples=150)


def joined(*pieces):
    return st.lists(words | st.sampled_from(pieces), max_size=6).map("".join)


@pytest.fixture(scope="module")
def registry():
    return EntityRegistry(MemoryStore(), [Sample])


@pytest.fixture(scope="module")
def sample(registry):
    made = Sample(stops=[Stop(city="Kyoto")], tags={"a"}, by_number={0: ""}, anything={"a": [1]})
    with ThreadPoolExecutor() as pool:  # An earlier test's event loop may still be open in this thread.
        return pool.submit(asyncio.run, registry.register(made)).result()


@many
@given(joined(".", "[", "]", '["', '"]', "['", "']", "\\", "\\u", ".stops", "[0]", "[-1]", ".tags", ".by_number"))
def test_any_reference_is_followed_or_refused(sample, path):
    node = identity_of(sample).node
    for text in (path, f"@{path}", f"@it{path}", f"@it.{path}", f"@{node.ecs_id}[{path}]"):
        if reference := parse_reference(text, {"it"}):
            assert parse_reference(str(reference), {"it"}) == reference
            with suppress(WakelineError):
                follow(reference, node, node, Visibility.of_code(Catalog()), node)


@many
@given(pointers | joined("/", "~", "~0", "~1", "/stops", "/0"))
def test_any_pointer_is_followed_or_refused(sample, text):
    with suppress(WakelineError):
        assert pointer(parse_pointer(text)) == text
        attribution_at(identity_of(sample).node, text, Visibility.of_code(Catalog()))


@many
@given(st.sampled_from(["add", "remove", "replace", "move", "copy", "test", ""]), pointers, pointers, values)
def test_any_patch_is_applied_or_refused(registry, sample, op, path, source, value):
    for patch in (value, [{"op": op, "path": path, "from": source, "value": value}]):
        with suppress(WakelineError):
            from_patch(identity_of(sample).node, patch, view_of(registry).visibility)


places = joined(" ", "9" * 19, "9" * 19 + " a", "1 ")


@many
@given(texts | places.map(lambda it: base64.urlsafe_b64encode(it.encode(errors="replace")).decode()))
@example(base64.b64encode(f"{2**63} a".encode()).decode())
def test_any_cursor_is_a_place_that_mongodb_can_hold_or_is_refused(cursor):
    with suppress(WakelineError):
        bson.encode({"after": connections.position(cursor)})
    with suppress(WakelineError):
        connections.of_list(FIELDS, str, str, 1, cursor, 1, cursor)


operators = st.sampled_from(["eq", "gt", "gte", "lt", "lte", "one_of", "contains"])


@settings(max_examples=250)
@given(
    st.sampled_from(FIELDS) | st.lists(words, max_size=3).map(".".join),
    values | st.dictionaries(operators, values, max_size=2),
)
async def test_any_filter_runs_on_mongodb_or_is_refused(mongo_store, sample, path, wanted):
    with suppress(WakelineError):
        (made := Filter(Sample, {path: wanted})).matches(sample)
        await mongo_store.find(Head, Query("nobody", made.narrowing()))


@settings(max_examples=250)
@given(st.sampled_from(FIELDS), values)
async def test_any_value_is_stored_and_decoded_or_is_refused(registry, field, value):
    catalog = view_of(registry).catalog
    try:
        entity = await registry.register(from_json(Sample, {field: value}, Visibility.of_code(catalog)))
    except WakelineError:
        return
    (node,) = (await view_of(EntityRegistry(view_of(registry).store, [Sample])).versions([entity.ecs_id])).values()
    assert render(node, Visibility.of_code(catalog)) == render(identity_of(entity).node, Visibility.of_code(catalog))
    assert isinstance(Decoder(catalog).entity(node), Sample)
