"""Two keys of one dict never share their text in JSON."""

from typing import Any

import pytest

from wakeline import Entity, EntityRegistry, Invalid, MemoryStore


class Tally(Entity):
    counts: dict[int | str, int] = {}
    data: Any = None


@pytest.mark.parametrize(
    "fields",
    [{"counts": {1: 1, "1": 2}}, {"data": [{None: 1, "None": 2}]}, {"data": {"a": {(1, 2): 1, "1,2": 2}}}],
)
async def test_keys_with_one_text_are_refused(fields):
    with pytest.raises(Invalid, match="2 keys would all be"):
        await EntityRegistry(MemoryStore(), [Tally]).register(Tally(**fields))


async def test_a_merge_cannot_bring_such_keys_together():
    registry = EntityRegistry(MemoryStore(), [Tally])
    tally = Tally(counts={0: 0, "a": 0})
    await registry.register(tally)
    branch = await registry.branch()
    for each, key in ((branch, "1"), (registry, 1)):
        async with each.edit() as entities:
            (await entities.get(Tally, tally.lineage_id)).counts[key] = 5
    (conflict,) = (await branch.merge()).conflicts
    assert "2 keys would all be" in conflict.message
