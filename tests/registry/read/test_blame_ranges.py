"""Blame gives the commit behind each range of a text's lines."""

from random import Random
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.entities.models import copy
from tests.registry.editing import change
from wakeline import Entity, EntityRegistry, MemoryStore, Owner, Principal

TEXT = "one\ntwo\nthree\nfour\nfive\n"


class Page(Entity):
    body: str = TEXT
    size: int = 0
    drafts: list[str] = []
    hidden: str = Field(TEXT, exclude=True)
    secret: SecretStr = SecretStr(TEXT)


class Book(Entity):
    owner: Annotated[str, Owner]
    pages: list[Page] = []


@pytest.fixture
def registry(store, tenant):
    return EntityRegistry(store, [Book], principal=Principal("ana", tenant, {"admin"}))


async def authors(registry, entity, path="/body"):
    """Return the author of each line, and check that the ranges leave no gap."""
    ranges = (await registry.blame(entity.lineage_id, path)).ranges
    assert [each.first_line for each in ranges] == [1, *(each.last_line + 1 for each in ranges[:-1])]
    return " ".join(each.commit.author for each in ranges for _ in range(each.first_line, each.last_line + 1))


async def reword(registry, page, author, old, new):
    return await change(registry, page, author, body=(await registry.get(page.lineage_id)).body.replace(old, new))


async def test_each_line_keeps_its_commit_through_insertions_and_removals(store, tenant, registry):
    page = await registry.register(Page(body=TEXT.strip()))
    await reword(registry, page, "ben", "two", "2\n2b")
    await reword(registry, page, "cy", "five", "five\nsix")
    removal = await reword(registry, page, "di", "one\n", "")
    await change(registry, page, "eve", size=1)
    cold = EntityRegistry(store, [Book], principal=Principal("ana", tenant))
    assert await authors(cold, page) == "ben ben ana ana ana cy"
    assert (await cold.blame(page.lineage_id, "/body")).commit == removal
    assert [(each.first_line, each.last_line) for each in (await cold.blame(page, "/body")).ranges] == [(1, 5)]


async def test_only_a_text_that_is_shown_has_ranges(registry):
    page = await registry.register(Page(body=""))
    await change(registry, page, "ben", hidden=TEXT + "six\n", secret=SecretStr(TEXT + "six\n"))
    for path in ("", "/body", "/size", "/drafts", "/hidden", "/secret"):
        assert (await registry.blame(page.lineage_id, path)).ranges == []


async def test_a_concurrent_edit_is_blamed_for_its_own_lines(registry):
    page = await registry.register(Page())
    late = copy(page)
    await reword(registry, page, "ben", "one", "zero\n1")
    late.body = TEXT.replace("four", "4")
    await registry.register(late, author="cy")
    assert await authors(registry, page) == "ben ben ana ana cy ana"


@pytest.mark.parametrize("parent_edits", [False, True])
async def test_merged_lines_keep_their_commits_on_the_branch(registry, parent_edits):
    page = await registry.register(Page())
    outer = await registry.branch()
    await reword(outer, page, "ben", "three", "3")
    inner = await outer.branch()
    await reword(inner, page, "cy", "five", "5\n6")
    if parent_edits:
        await reword(registry, page, "di", "one", "1")
    assert (await inner.merge(author="merger")).ok and (await outer.merge(author="merger")).ok
    assert await authors(registry, page) == ("di" if parent_edits else "ana") + " ana ben ana cy cy"


async def test_an_undo_is_blamed_for_the_lines_that_it_brings_back(registry):
    page = await registry.register(Page())
    undone = await reword(registry, page, "ben", "two", "2\n2b")
    await reword(registry, page, "cy", "five", "5")
    assert (await registry.revert(undone, author="di")).ok
    assert await authors(registry, page) == "ana di ana ana cy"


async def test_ranges_follow_a_text_that_shifts_in_its_list(registry):
    page = await registry.register(Page(drafts=["a\nb\n"]))
    await change(registry, page, "ben", drafts=["a\nB\n"])
    await change(registry, page, "cy", drafts=["first\n", "a\nB\n"])
    assert await authors(registry, page, "/drafts/1") == "ana ben"


async def test_ranges_follow_a_move_but_leave_out_the_lines_that_were_set_in_anothers_root(store, tenant, registry):
    source = await registry.register(Book(owner="ana", pages=[Page()]))
    target = await registry.register(Book(owner="ben"))
    async with registry.edit(author="mover") as entities:
        page = (await entities.get(Book, source.lineage_id)).pages.pop()
        (await entities.get(Book, target.lineage_id)).pages.append(page)
    await reword(registry, page, "ben", "two", "2")
    assert await authors(registry, target, "/pages/0/body") == "ana ben ana ana ana"
    as_ben = EntityRegistry(store, [Book], principal=Principal("ben", tenant))
    ranges = (await as_ben.blame(target.lineage_id, "/pages/0/body")).ranges
    assert [(each.first_line, each.last_line, each.commit.author) for each in ranges] == [(2, 2, "ben")]


async def test_ranges_follow_an_upgrade_that_renames_rewrites_or_splits_a_text():
    class Part(BaseModel):
        text: str

    class Old(Entity, name="Note"):
        renamed: str
        split: str
        part: Part

    class New(Entity, name="Note", version=2):
        body: str
        split: list[str]
        part: Part

    @New.upgrade(from_version=1)
    def upgrade(data):
        part = {"text": "# Title\n" + data["part"]["text"]}
        return {"body": data["renamed"], "split": data["split"].split(), "part": part}

    store = MemoryStore()
    old, new = EntityRegistry(store, [Old]), EntityRegistry(store, [New])
    note = await old.register(Old(renamed="a\nb\n", split="a\nb\n", part=Part(text="a\nb\n")), author="ana")
    await change(old, note, "ben", renamed="a\nB\n", split="a\nC\n", part=Part(text="a\nD\n"))
    paths = "/body", "/split/1", "/part/text"
    assert [await authors(new, note, path) for path in paths] == ["ana ben", "ben", "ben ana ben"]
    upgraded = await new.get(note.lineage_id)
    await change(new, upgraded, "cy", split=["a", "C", "e"], part=Part(text=upgraded.part.text + "e\n"))
    assert [await authors(new, note, path) for path in paths] == ["ana ben", "ben", "ben ana ben cy"]


async def test_each_line_is_blamed_on_its_writer_after_random_edits_on_two_sides():
    random = Random(3)
    registry = EntityRegistry(MemoryStore(), [Page])
    page = await registry.register(Page(body="".join(f"ana {number}\n" for number in range(40))), author="ana")
    branch = await registry.branch()
    merged = 0
    for number in range(120):
        side = random.choice([registry, branch])
        lines = (await side.get(page.lineage_id)).body.splitlines(keepends=True)
        at = random.randrange(len(lines))
        lines[at : at + random.randrange(3)] = [f"w{number} {each}\n" for each in range(random.randrange(4))]
        await change(side, page, f"w{number}", body="".join(lines))
        if number % 4 == 3:
            merged += (await branch.merge(on_conflict=random.choice(["overwrite", "keep_current"]))).ok
            body = (await registry.get(page.lineage_id)).body
            assert (await authors(registry, page)).split() == [line.split()[0] for line in body.splitlines()]
    assert merged == 30
