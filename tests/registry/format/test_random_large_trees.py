"""Random histories of trees with chunks and bundles, read cold. WAKELINE_TEST_LARGE_TREES sets how many are run."""

import os
import uuid
from copy import deepcopy
from random import Random
from types import SimpleNamespace

import pytest

from tests.entities.models import Folder
from tests.registry.editing import last
from wakeline import CallableRegistry, Context, Entities, EntityRegistry, MemoryStore, NotFound
from wakeline.registry.format import bundles, chunks

KINDS = ["edit"] * 4 + ["same", "insert", "delete", "swap", "reverse", "duplicate", "move", "move"]


def model(name, size=0, main=None, items=(), named=()):
    return SimpleNamespace(name=name, size=size, main=main, items=list(items), named=dict(named))


def plain(it):
    named = [(key, plain(child)) for key, child in it.named.items()]
    return it.name, it.size, it.main and plain(it.main), [*map(plain, it.items)], named


def grow(make, name, length):
    items, named, inner = ([make(name=f"{name}{part}{n}") for n in range(length)] for part in "abc")
    return make(name=name, items=items, named={it.name: it for it in named}, main=make(name="main", items=inner))


def change(roots, make, shelves, seed, kinds):
    """Make the same few changes to entities or to their models, in some of the long lists and dicts."""
    random, holders = Random(seed), [it for root in roots for it in (root.items, root.named, root.main.items)]
    for step in range(random.choice([1, 2, 2, 3, 12])):
        kind, key = random.choice(kinds), f"{seed}.{step}"
        shelf, other = holders[random.choice(shelves)], holders[random.choice(shelves)]
        pairs = list(shelf.items()) if isinstance(shelf, dict) else [(None, child) for child in shelf]
        at, to = (random.choice([0, len(pairs) - 1, random.randrange(len(pairs))]) for _ in range(2))
        child = pairs[at][1]
        if kind in ("edit", "same"):
            child.size = child.size ^ (kind == "edit")
        elif kind in ("insert", "duplicate"):
            pairs.insert(to, (key, make(name=key) if kind == "insert" else make(name=child.name, size=child.size)))
        elif kind == "swap":
            pairs[at], pairs[to] = (pairs[at][0], pairs[to][1]), (pairs[to][0], child)
        elif kind == "reverse":
            pairs = [(name, it) for (name, _), (_, it) in zip(pairs, reversed(pairs), strict=True)]
        elif len(pairs) > 2:
            del pairs[at]
        else:
            continue
        shelf.clear()
        shelf.update(pairs) if isinstance(shelf, dict) else shelf.extend(it for _, it in pairs)
        if kind == "move":
            other.update({key: child}) if isinstance(other, dict) else other.insert(to, child)


class History:
    def __init__(self, seed, length):
        self.store, self.random, self.length = MemoryStore(), Random(seed), length
        self.warm, self.ids, self.models, self.versions = [self.cold(), self.cold()], [None] * 2, [None] * 2, {}

    def cold(self):
        return EntityRegistry(self.store, [Folder])

    async def check(self, models, branch=None):
        registry = await self.cold().branch(branch.id) if branch else self.cold()
        for id, expected in zip(self.ids, models, strict=True):
            root = await registry.get(id)
            assert plain(root) == plain(expected) == self.versions.setdefault((id, root.ecs_id), plain(root))

    async def edit(self, registry, shelves, seed, kinds=KINDS, meanwhile=None):
        async def apply(entities: Entities = Context()) -> None:
            change([await entities.get(Folder, id) for id in self.ids], Folder, shelves, seed, kinds)
            if meanwhile:
                await meanwhile()

        if self.random.random() < 0.6:
            assert (await CallableRegistry([apply], entities=registry).execute("apply")).outcome.error is None
        else:
            async with registry.edit(merge=True) as entities:
                await apply(entities)

    async def step(self, kind):
        random, registry = self.random, self.random.choice(self.warm)
        shelves, seed, rival_seed = random.sample(range(6), 6), random.getrandbits(32), random.getrandbits(32)
        mine, theirs, before = shelves[: random.randint(1, 3)], shelves[3:], deepcopy(self.models)

        async def rival():
            await self.edit(random.choice(self.warm), theirs, rival_seed)
            change(self.models, model, theirs, rival_seed, KINDS)
            await self.check(self.models)

        if kind == "purge":
            await registry.purge(self.ids[at := random.randrange(2)])
            await self.plant(at, str(seed))
        elif kind == "branch":
            kinds = random.choice([KINDS, ["edit"], ["edit"], ["edit", "swap"]])
            # The same edits twice put old values back, under new versions.
            branch, edits = await registry.branch(), [(seed + n % 2, kinds) for n in range(random.choice([1, 3, 3]))]
            for edit in edits:
                await self.edit(branch, mine, *edit)
                change(before, model, mine, *edit)
                await self.check(before, branch)
            if random.random() < 0.3:
                await rival()
            if random.random() < 0.8:
                assert (await branch.merge()).ok
                for edit in edits:
                    change(self.models, model, mine, *edit)
            await branch.discard()
        else:
            former = await last(registry)
            await self.edit(registry, mine, seed, meanwhile=rival if kind == "race" else None)
            change(self.models, model, mine, seed, KINDS)
            if kind == "revert" and (commit := await last(registry)).id != former.id:
                await self.check(self.models)
                if random.random() < 0.5:
                    await rival()
                    change(before, model, theirs, rival_seed, KINDS)
                for _ in range(random.randint(1, 3)):
                    commit, self.models, before = (await registry.revert(commit)).commit, before, self.models
                    await self.check(self.models)
        await self.check(self.models)

    async def plant(self, at, name):
        root = await self.warm[at].register(grow(Folder, name, self.length))
        self.ids[at], self.models[at] = root.lineage_id, grow(model, name, self.length)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WAKELINE_TEST_LARGE_TREES", 6))))
async def test_every_version_of_a_large_tree_loads_cold_as_it_was_written(seed, monkeypatch):
    if small := seed % 4:  # Chunks of chunks, and bundles of later commits, within a few children.
        for module, name, value in (chunks, "_MANY", 4), (chunks, "_SHORT", 80), (bundles, "FEWEST", 4):
            monkeypatch.setattr(module, name, value)
        monkeypatch.setattr(chunks, "_VALUES", chunks._VALUES._replace(size=120))
        monkeypatch.setattr(chunks, "_CHUNK_IDS", chunks._CHUNK_IDS._replace(size=60))
    history, ids = History(seed, 18 if small else 40), Random(f"ids {seed}")
    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=ids.getrandbits(128), version=4))
    for at in range(2):
        await history.plant(at, str(at))
    for kind in history.random.choices(["edit", "race", "revert", "branch", "purge"], [4, 3, 3, 7, 1], k=12):
        await history.step(kind)
    for (id, ecs_id), form in history.versions.items():
        if id in history.ids:
            assert plain(await history.cold().get(ecs_id)) == form
        else:
            with pytest.raises(NotFound):
                await history.cold().get(ecs_id)
