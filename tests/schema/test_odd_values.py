"""These tests serve numbers that GraphQL lacks, literals that are no names, and enums that share a name."""

import itertools
import math
from enum import Enum
from typing import Any, Literal

import pytest
from pydantic import BaseModel, RootModel

from wakeline import App, Entity, EntityRegistry, MemoryStore, Principal
from wakeline.schema.generated.enum_names import member_names

CREATE = 'mutation($d: JSON!) { entityCreate(type: "Sensor", data: $d) { errors { field } } }'


class Range(BaseModel):
    low: float = 0


class Reading(Entity):
    value: float = 0


class Sensor(Entity):
    value: float | None = 0
    count: int = 0
    readings: list[Reading] = []
    ranges: dict[str, Range] = {}
    series: RootModel[list[float]] | None = None
    plain: dict[str, list[float]] = {}
    extra: Any = None


@pytest.fixture
async def sensors():
    async with App(entities=[Sensor]).open(store=MemoryStore()) as app:
        yield app


async def test_a_value_that_cannot_be_served_hides_only_its_own_root(sensors):
    for sensor in (Sensor(value=math.nan), Sensor(count=7), Sensor(count=2**60)):
        await sensors.entities().register(sensor)
    result = await sensors.execute("{ sensorList { nodes { value count } edges { node { count } } } }")
    assert result.data["sensorList"]["nodes"] == [{"value": None, "count": 0}, {"value": 0, "count": 7}, None]
    assert [edge["node"] for edge in result.data["sensorList"]["edges"]] == [{"count": 0}, {"count": 7}, None]
    assert len(result.errors) == 3


@pytest.mark.parametrize(
    ("data", "field"),
    [
        ({"value": "NaN"}, ["value"]),
        ({"readings": [{}, {"value": "1e999"}]}, ["readings", "1", "value"]),
        ({"ranges": {"a": {"low": "-inf"}}}, ["ranges", "a", "low"]),
        ({"series": ["Infinity"]}, ["series", "root", "0"]),
        ({"plain": {"a": ["NaN"]}, "extra": "NaN"}, None),
    ],
)
async def test_a_client_writes_nan_only_where_it_can_be_read_back(sensors, data, field):
    errors = (await sensors.execute(CREATE, {"d": data})).data["entityCreate"]["errors"]
    assert errors == ([{"field": ["data", *field]}] if field else [])
    assert not (await sensors.execute("{ sensorList { nodes { value plain extra } } }")).errors


async def test_a_stored_nan_may_stay_and_a_patch_or_import_adds_none(sensors):
    sensor = await sensors.entities().register(Sensor(series=[math.nan]))
    patch = "mutation($id: ID!, $p: JSON!) { entityPatch(lineageId: $id, patch: $p) { errors { code } } }"
    for value, errors in ((1, []), ("NaN", [{"code": "INVALID"}])):
        variables = {"id": sensor.lineage_id, "p": [{"op": "add", "path": "/series/0", "value": value}]}
        assert (await sensors.execute(patch, variables)).data["entityPatch"]["errors"] == errors
    imported = await sensors.execute(
        'mutation { entityImport(type: "Sensor", records: [{value: "NaN"}]) { errors { code } } }'
    )
    assert imported.data["entityImport"]["errors"] == [{"code": "INVALID"}]


@pytest.mark.parametrize(
    "names",
    [
        {"on hold": "on_hold", "<": "_", "1st": "_1st", "true": "true_", "é": "u00e9"},
        {"B+": "B_PLUS", "B-": "B_MINUS", "A+": "A_"},
        {"<": "LESS_THAN", "<=": "LESS_THAN_EQUALS", "€": "EURO", "": "EMPTY"},
        {"a b": "a_SPACE_b", "a_b": "a_b", "null": "null__", "null_": "null_"},
        {"_": "_", "__": "LOW_LINE_LOW_LINE", "+": "PLUS_", "PLUS": "PLUS", "\n": "U000A"},
    ],
)
def test_the_names_of_a_literals_values_do_not_depend_on_their_order(names):
    for texts in itertools.permutations(names):
        assert member_names(texts) == names


async def test_any_literal_is_written_filtered_and_read():
    class Alarm(Entity):
        when: Literal["<", ">", "€", ""]

    async with App(entities=[Alarm]).open(store=MemoryStore()) as app:
        for name in ("GREATER_THAN", "EMPTY"):
            await app.execute(f"mutation {{ alarmCreate(input: {{when: {name}}}) {{ errors {{ code }} }} }}")
        found = await app.execute("{ alarmList(where: {when: {eq: EMPTY}}) { nodes { when _version { data } } } }")
    assert found.data["alarmList"]["nodes"] == [{"when": "EMPTY", "_version": {"data": {"when": ""}}}]


class Order(Entity):
    class Status(Enum):
        OPEN = "open"

    status: Status
    seen: dict[Status, set[Status | str]] = {}


class Ticket(Entity):
    class Status(Enum):
        NEW = "open"

    status: Status


async def test_two_classes_each_nest_an_enum_of_one_name():
    async with App(entities=[Order, Ticket]).open(store=MemoryStore()) as app:
        ticket = await app.entities().register(Ticket(status="open"))
        assert (await app.entities().get(ticket)).status is Ticket.Status.NEW
        await app.entities().register(Order(status="open"))
        found = await app.execute(
            '{ orderList { nodes { status } } ticketList { nodes { status } } __type(name: "OrderStatus") { kind } }'
        )
    assert list(found.data.values()) == [
        {"nodes": [{"status": "OPEN"}]},
        {"nodes": [{"status": "NEW"}]},
        {"kind": "ENUM"},
    ]


async def test_the_only_enum_of_its_name_is_served_under_that_name():
    async with App(entities=[Order]).open(store=MemoryStore()) as app:
        assert (await app.execute('{ __type(name: "Status") { kind } }')).data == {"__type": {"kind": "ENUM"}}


async def test_an_enum_that_was_stored_without_its_class_loads_beside_another_of_its_name(store, tenant):
    class Status(Enum):
        OPEN = "open"

    class Before(Entity, name="Order"):
        status: Status
        seen: dict[Status, set[Status | str]] = {}

    principal = Principal("ann", tenant)
    was_open = Status.OPEN
    old = await EntityRegistry(store, [Before], principal=principal).register(
        Before(status=was_open, seen={was_open: {was_open, "open"}})
    )
    registry = EntityRegistry(store, [Ticket, Order], principal=principal)
    async with registry.edit() as entities:
        (order,) = await entities.find(Order, {"status": Order.Status.OPEN})
    assert (order.status, order.seen) == (Order.Status.OPEN, {Order.Status.OPEN: {Order.Status.OPEN, "open"}})
    assert len(await registry.history(old.lineage_id)) == 1
