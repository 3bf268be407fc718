"""A small edit of a large value stores little, and every version reads back as it was written."""

from collections import Counter
from random import Random

import bson
import pydantic
import pytest

from tests.entities.models import Box, Folder
from tests.registry.format.test_bundles import problems
from wakeline import Entity, MemoryStore
from wakeline.records.versions import Chunk
from wakeline.registry.format.cuts import Grain, cut
from wakeline.storage.documents import to_document
from wakeline.storage.store import Query

BOUND = 5000
"""The bytes that a commit may write, which leaves room in 8 KB for the log of the turn that makes it."""


class Metered:
    """A real store that counts the bytes written to it, as BSON, and the reads of each kind of record."""

    def __init__(self, store):
        self._store, self._written, self.reads = store, 0, Counter()

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def write(self, batch):
        documents = [*map(to_document, [*batch.inserts, *batch.puts]), *(dict(each.values) for each in batch.updates)]
        self._written += sum(len(bson.encode(document)) for document in documents)
        await self._store.write(batch)

    async def get(self, kind, tenant, ids, moment=None):
        found = await self._store.get(kind, tenant, ids, moment)
        self.reads.update({"requests": 1, kind: len(found)})
        return found

    def written(self):
        """Return the bytes written since the last call."""
        written, self._written = self._written, 0
        return written


def prose(length=200_000, letters="abcdefghijklmnop", line_break="\n", seed=0):
    random = Random(seed)
    words = ["".join(random.choices(letters, k=random.randint(2, 9))) for _ in range(500)]
    lines = [" ".join(random.choices(words, k=12)) for _ in range(length // 60)]
    return line_break.join(lines)[:length]


def reworded(text, at, word="changed"):
    return text[:at] + word + text[at + 4 :]


TEXTS = {
    "lines": prose(),
    "one line": prose(line_break=" "),
    "not ASCII": prose(70_000, letters="日本語のテキスト🙂é\ud800"),
    "one sentence": "The quick brown fox jumps over the lazy dog.\n" * 4500,
    "one letter": "a" * 200_000,
}


@pytest.fixture
def store():
    return Metered(MemoryStore())


@pytest.mark.parametrize("kind", TEXTS)
async def test_an_edit_anywhere_in_a_long_text_or_beside_it_stores_little(kind, cold, store):
    folder = await cold().register(Folder(name=TEXTS[kind]))
    versions = {}
    for at in (0, 33_333, len(folder.name) - 4, None):
        store.written()
        async with cold().edit() as entities:
            edited = await entities.get(Folder, folder.lineage_id)
            edited.size += 999
            if at is not None:
                edited.name = reworded(edited.name, at)
        assert store.written() < BOUND
        versions[edited.ecs_id] = edited.name
    assert {id: (await cold().get(id)).name for id in versions} == versions
    assert await problems(cold()) == []


async def test_edits_and_reads_stay_small_after_hundreds_of_scattered_edits(registry, cold, store):
    folder, random = await registry.register(Folder(name=prose())), Random(1)
    first = folder.ecs_id
    store.written()
    for number in range(200):
        folder.name = reworded(folder.name, random.randrange(200_000), "w" * random.randrange(30))
        await registry.register(folder, author=str(number))
        assert store.written() < BOUND + 1500  # The blame of the lines has grown into chunks of its own.
    reads = []
    for ecs_id in (first, folder.ecs_id):
        store.reads.clear()
        loaded = await cold().get(ecs_id)
        reads.append(store.reads.copy())
    assert loaded == folder
    assert reads[1]["requests"] <= reads[0]["requests"] + 1 and reads[1][Chunk] < 1.3 * reads[0][Chunk]


async def test_appends_store_little_however_many_blame_marks_they_leave(registry, cold, store):
    folder = await registry.register(Folder(name="Log", log=[f"entry {number}" for number in range(5000)]))
    for number in range(4):
        for at in range(number, 5000, 16):
            folder.log[at] += "!"
        await registry.register(folder, author=f"editor {number}")
    store.written()
    for number in range(20):
        folder.log.append("more")
        await registry.register(folder, author=f"appender {number}")
        assert store.written() < BOUND
    authors = [(await cold().blame(folder.lineage_id, f"/log/{at}")).commit.author for at in (4994, 5007)]
    assert authors == ["editor 2", "appender 7"]


@pytest.mark.parametrize("length", [200, 2000])
async def test_an_edit_among_many_fields_stores_little(length, cold, store):
    fields = {f"field_{number}": (str, prose(length, line_break=" ", seed=number)) for number in range(60)}
    form = pydantic.create_model("Form", __base__=Entity, **fields)
    entity = await cold(form).register(form())
    store.written()
    entity.field_30 = reworded(entity.field_30, 50)
    await cold(form).register(entity)
    assert store.written() < BOUND
    async with cold(form).edit() as entities:
        assert await entities.find(form, {"field_30": {"eq": entity.field_30}}) == [entity]
        assert await entities.find(form, {"field_30": {"eq": entity.field_31}}) == []


async def test_a_new_key_in_a_large_dict_stores_little(registry, cold, store):
    box = await registry.register(Box(value={f"key {number}": f"value {number}" for number in range(8000)}))
    store.written()
    box.value["new"] = "entry"
    await registry.register(box)
    assert store.written() < BOUND and await cold().get(box.lineage_id) == box


async def test_long_texts_in_and_beside_many_children_are_edited_in_little(registry, cold, store):
    children = [Folder(name=prose(5000, seed=number)) for number in range(70)]
    root = await registry.register(Folder(name=prose(), items=children, main=Folder(name=prose(seed=1))))
    store.written()
    for folder in (root, root.main, root.items[40]):
        folder.name = reworded(folder.name, 2500)
        await registry.register(root)
        assert store.written() < BOUND + 1500
    assert await cold().get(root.lineage_id) == root and await problems(cold()) == []


async def test_a_branch_its_merge_and_an_undo_store_little(registry, cold, store):
    folder = await registry.register(Folder(name=(text := prose())))
    branch = await cold().branch()
    store.written()
    async with branch.edit() as entities:
        (await entities.get(Folder, folder.lineage_id)).name = reworded(text, 100_000)
    assert store.written() < BOUND
    merged = await branch.merge()
    assert store.written() < BOUND and (await cold().get(folder.lineage_id)).name == reworded(text, 100_000)
    await cold().revert(merged.commit.id)
    assert store.written() < BOUND and (await cold().get(folder.lineage_id)).name == text


async def test_the_first_edit_after_a_class_change_stores_little(cold, store):
    class Before(Entity, name="Page"):
        text: str

    class After(Entity, name="Page", version=2):
        body: str

    After.upgrade(from_version=1)(lambda data: {"body": data["text"]})
    page = await cold(After).get((await cold(Before).register(Before(text=prose()))).lineage_id)
    store.written()
    page.body = reworded(page.body, 100_000)
    await cold(After).register(page)
    assert store.written() < BOUND and await cold(After).get(page.lineage_id) == page


async def test_a_text_that_moves_to_another_root_outlives_the_purge_of_the_first(registry, cold, store, tenant):
    source = await registry.register(Folder(name="source", main=Folder(name=(text := prose(20_000)))))
    target = await registry.register(Folder(name="target"))
    async with registry.edit() as entities:
        giver, taker = await entities.get(Folder, source.lineage_id), await entities.get(Folder, target.lineage_id)
        giver.main, taker.main = None, giver.main
    await registry.purge(source.lineage_id)
    assert (await cold().get(target.lineage_id)).main.name == text
    await registry.purge(target.lineage_id)
    assert await store.count(Chunk, Query(tenant)) == 0


@pytest.mark.parametrize("seed", range(20))
def test_pieces_add_up_to_the_data_and_keep_their_size_through_any_edits(seed):
    random, grain = Random(seed), Grain(90, b"[")
    alphabet = random.choice([b"a", b"ab", b"abcdefgh["])
    data, pieces = b"", []
    for _ in range(60):
        for _ in range(random.randint(1, 4)):
            at = random.randint(0, len(data))
            added = bytes(random.choices(alphabet, k=random.choice([0, 1, 5, 400])))
            data = data[:at] + added + data[at + random.choice([0, 1, 5, 200]) :]
        pieces = cut(data, pieces, grain)
        assert b"".join(pieces) == data
        assert all(0 < len(piece) <= 140 for piece in pieces) and len(pieces) <= 1 + len(data) / 30
