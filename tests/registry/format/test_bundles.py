"""Large trees are stored with bundles of versions, and with chunks of long lists."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.entities.models import Box, Folder, Stop, Trip
from tests.entities.strategies import walk
from wakeline import Entity, EntityRegistry, MemoryStore, Principal
from wakeline.entities.values.node import Node
from wakeline.records.versions import Bundle, Version
from wakeline.registry.format.chunks import pack, repack
from wakeline.registry.registry import view_of
from wakeline.runtime.verify import Verifier
from wakeline.storage.store import Address, Batch, Query


def long_trip(count=200):
    return Trip(title="Long", stops=[Stop(city=str(number)) for number in range(count)])


async def problems(registry):
    return [problem async for problem in Verifier(view_of(registry), [], Counter()).problems()]


async def test_a_large_tree_loads_without_reading_each_version(store, tenant, registry):
    folders = [Folder(name="\ud800", items=[Folder(name='[true,"x"]')]) for _ in range(100)]
    root, read = await registry.register(Folder(name="root", items=folders)), []
    root.items[3].size = 1
    await registry.register(root)

    class Watched:
        def __getattr__(self, name):
            return getattr(store, name)

        async def get(self, kind, tenant, ids, moment=None):
            found = await store.get(kind, tenant, ids, moment)
            read.extend(found if kind is Version else ())
            return found

    loaded = await EntityRegistry(Watched(), [Folder], principal=Principal("ana", tenant)).get(root.lineage_id)
    assert loaded == root and len(read) < 20
    assert [each.ecs_id for each in walk(loaded)] == [each.ecs_id for each in walk(root)]


async def test_bundled_versions_keep_their_history_and_blame(registry, cold):
    trip = await registry.register(long_trip(), author="first")
    first = trip.stops[7].ecs_id
    for stop in trip.stops:
        stop.nights = 2
    await registry.register(trip, author="second")
    other = cold()
    loaded = await other.get(trip.lineage_id)
    assert loaded == trip and loaded.stops[7].previous_ecs_id == first
    assert [(await other.blame(loaded, f"/stops/7/{name}")).commit.author for name in ("city", "nights")] == [
        "first",
        "second",
    ]
    assert (await cold().get(first)).nights == 1 and await problems(cold()) == []


async def test_bundled_versions_are_upgraded(cold):
    class Before(Entity, name="Bead"):
        size: int

    class After(Entity, name="Bead", version=2):
        width: int

    After.upgrade(from_version=1)(lambda data: {"width": data["size"]})
    box = await cold(Box, Before).register(Box(value=[Before(size=number) for number in range(100)]))
    box = await cold(Box, After).get(box.lineage_id)
    assert [bead.width for bead in box.value] == [*range(100)]
    box.value[50].width = -1
    await cold(Box, After).register(box)
    assert await cold(Box, After).get(box.lineage_id) == box


async def test_a_purge_erases_bundles(registry, store, tenant):
    trip = await registry.register(long_trip())
    assert await store.count(Bundle, Query(tenant)) == 1
    await registry.purge(trip.lineage_id)
    assert await store.count(Bundle, Query(tenant)) == 0


async def test_a_tree_loads_without_its_bundles(registry, cold, store, tenant):
    trip = await registry.register(long_trip())
    await store.erase(Bundle, Query(tenant))
    assert await cold().get(trip.lineage_id) == trip


async def test_verify_finds_damage_that_a_bundle_would_hide(registry, cold, store, tenant):
    trip = await registry.register(long_trip())
    lost, altered = trip.stops[1].ecs_id, trip.stops[2].ecs_id
    version = (await store.get(Version, tenant, [altered]))[altered]
    damaged = replace(version, data=version.data.replace(b'"2"', b'"two"'))
    await store.write(Batch(deletes=[Address(Version, tenant, lost)], puts=[damaged]))
    found = "\n".join(await problems(cold()))
    assert f"Version {lost} is missing" in found and f"Version {altered} differs" in found


@pytest.mark.parametrize("holder", [list, tuple, lambda boxes: {str(at): box for at, box in enumerate(boxes)}])
async def test_edits_to_a_long_list_survive_whatever_text_stands_beside_it(holder):
    store = MemoryStore()
    registry, boxes = EntityRegistry(store, [Box]), [Box(value=number) for number in range(1500)]
    root = await registry.register(Box(value=[holder(boxes), '0"] 0,' * 500, f'[true,"{boxes[0].ecs_id}"]']))
    for step in range(12):
        for box in boxes[step * 97 :: 400]:
            box.value += 1
        await registry.register(root)
    assert await EntityRegistry(store, [Box]).get(root.lineage_id) == root


async def test_rewriting_a_few_chunks_gives_what_packing_afresh_would():
    registry = EntityRegistry(MemoryStore(), [Trip])
    trip = await registry.register(long_trip(3000))
    trip.stops[1234].nights = 2
    await registry.register(trip)
    (node,) = (await view_of(registry).versions([trip.ecs_id])).values()
    packed = node.stamp.packed
    assert len(packed.levels) > 1 and pack(node, b"", packed) == packed
    stranger = Node("Stop", "lineage", {}, ecs_id="0" * 36)
    assert repack(packed, b"", [(stranger, stranger)]) is None
