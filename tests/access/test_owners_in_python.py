"""Owners hold in a registry that has a principal, as they do in GraphQL."""

from typing import Annotated

import pytest

from wakeline import Entity, EntityRegistry, NotFound, Owner, Principal


class Page(Entity):
    text: str = ""


class Diary(Entity):
    owner: Annotated[str, Owner]
    pages: list[Page] = []
    inside: list["Diary"] = []


@pytest.fixture
def users(store, tenant):
    """Registries for ann, ben and an admin."""
    principals = Principal("ann", tenant), Principal("ben", tenant), Principal("local", tenant, {"admin"})
    return [EntityRegistry(store, [Diary], principal=each) for each in principals]


async def test_only_its_owner_can_purge_a_root(users):
    ann, ben, admin = users
    diary = await ann.register(Diary(owner="ann", pages=[Page()]))
    drafted = await (draft := await ann.branch()).register(Diary(owner="ann"))
    for each in (diary, diary.pages[0], drafted):
        with pytest.raises(NotFound, match="no root"):
            await ben.purge(each)
    assert (await admin.of_type(Diary), await draft.of_type(Diary)) == ([diary], [diary, drafted])
    for each in (diary, drafted, diary):
        await ann.purge(each)
    assert (await admin.history(diary), await draft.of_type(Diary)) == ([], [])


async def test_a_former_owner_cannot_purge_what_is_now_inside_anothers_root(users):
    ann, ben, admin = users
    hers, his = await ann.register(Diary(owner="ann")), await ben.register(Diary(owner="ben"))
    async with admin.edit() as entities:
        (await entities.get(Diary, his.lineage_id)).inside.append(moved := await entities.get(Diary, hers.lineage_id))
        entities.remove(moved)
    with pytest.raises(NotFound):
        await ann.purge(hers)
    assert (await ben.get(his)).inside == [hers]


async def test_blame_does_not_name_a_commit_to_anothers_root(users):
    ann, ben, admin = users
    hers = await ann.register(Diary(owner="ann", pages=[Page(text="Dear")]), message="Private")
    his = await ben.register(Diary(owner="ben"))
    async with admin.edit() as entities:
        page = (await entities.get(Diary, hers.lineage_id)).pages.pop()
        (await entities.get(Diary, his.lineage_id)).pages.append(page)
    assert (await admin.blame(his.lineage_id, "/pages/0/text")).commit.message == "Private"
    assert await ben.blame(his.lineage_id, "/pages/0/text") is None


async def test_a_draft_that_gives_a_root_away_shows_that_until_the_root_is_anothers(users):
    ann, _, admin = users
    diary, draft = await ann.register(Diary(owner="ann")), await ann.branch()
    async with draft.edit() as entities:
        (await entities.get(Diary, diary.lineage_id)).owner = "ben"
    assert [(each.path, each.before, each.after) for each in await draft.changes()] == [("/owner", "ann", "ben")]
    async with admin.edit() as entities:
        (await entities.get(Diary, diary.lineage_id)).owner = "cem"
    assert await draft.changes() == []


async def test_a_draft_shows_a_root_that_it_makes_for_another(users):
    draft = await users[0].branch()
    await draft.register(Diary(owner="ben"))
    assert [each.after["owner"] for each in await draft.changes()] == ["ben"]


async def test_a_root_without_an_owner_cannot_be_purged_out_of_anothers_draft(users):
    ann, ben, _ = users
    page = await (draft := await ann.branch()).register(Page())
    with pytest.raises(NotFound):
        await ben.purge(page)
    assert await draft.of_type(Page) == [page]
