"""A model validator that edits the child entities below its model."""

from typing import Annotated

import pytest
from pydantic import Field, create_model, model_validator

from tests.entities.conversion.models import Hashed, digest
from tests.entities.conversion.test_conversion import saved, stored
from tests.entities.conversion.writes import exported, import_one, patch, update
from wakeline import CallableRegistry, Entity, EntityRegistry, Invalid, Key, MemoryStore, Principal, tool


class Member(Entity):
    pin: str
    own: Hashed = ""
    rank: int = Field(0, le=3)


class Team(Entity):
    key: Annotated[str, Key] = "k"
    members: list[Member] = []
    note: str = ""

    @model_validator(mode="after")
    def convert(self):
        for rank, member in enumerate(self.members):
            member.pin, member.rank = digest(member.pin), rank
        return self


class StrictTeam(Team, validate_assignment=True):
    pass


def pins(team):
    assert [member.rank for member in team.members] == list(range(len(team.members)))
    return [member.pin for member in team.members]


def hashes(texts):
    return list(map(digest, texts))


def enlist(first: Member, team: Team) -> None:
    first.pin = "x"
    team.members.append(Member(pin="y"))


@pytest.mark.parametrize("cls", [Team, StrictTeam])
async def test_a_parent_converts_its_children_once_and_in_that_commit(cls, store, tenant):
    registry = EntityRegistry(store, [cls], principal=Principal("ann", tenant))
    team = await registry.register(cls(members=[Member(pin="a"), Member(pin="b")]))
    for note in "12":
        team.note = note
        assert pins(await saved(registry, team)) == pins(team) == hashes("ab")
    team.members[1].pin, team.members[1].own = "c", "o"
    team.members.insert(0, Member(pin="d"))
    assert pins(await saved(registry, team)) == pins(team) == hashes("dac")
    await update(registry, team, note="3")
    await patch(registry, team, {"op": "replace", "path": "/members/1/pin", "value": "e"})
    await patch(registry, team, {"op": "add", "path": "/members/0", "value": {"pin": "f"}})
    await import_one(registry, cls, await exported(registry, team))
    team = await registry.get(team.lineage_id)
    assert (pins(team), team.members[3].own) == (hashes("fdec"), "hash(o)")
    assert pins(await saved(registry, team.clone().model_copy(update={"key": "clone"}))) == hashes("fdec")


async def test_a_child_that_is_edited_before_the_first_commit_is_converted():
    member = Member(pin="a")
    team = Team(members=[Member(pin="b"), member])
    member.pin = "c"
    assert pins((await stored(team))[1]) == hashes("bc")
    assert pins((await stored(Team.model_validate({"members": [{"pin": "a"}]})))[1]) == hashes("a")


async def test_a_parents_edit_meets_the_childs_constraints_and_is_not_repeated_after_a_refusal():
    registry, team = await stored(Team())
    team.members += [Member(pin=pin) for pin in "abcde"]
    with pytest.raises(Invalid, match="rank"):
        await registry.register(team)
    team.members.pop()
    assert pins(await saved(registry, team)) == hashes("abcd")


async def test_a_grandchild_is_converted_once():
    class Squad(Entity):
        members: list[Member]

    class Club(Entity):
        squad: Squad
        note: str = ""

        @model_validator(mode="after")
        def convert(self):
            for rank, member in enumerate(self.squad.members):
                member.pin, member.rank = digest(member.pin), rank
            return self

    registry, club = await stored(Club(squad=Squad(members=[Member(pin="a"), Member(pin="b")])))
    for note in "12":
        club.note = note
        await registry.register(club)
    club.squad.members[0].pin = "c"
    club.squad.members.reverse()
    assert pins((await saved(registry, club)).squad) == pins(club.squad) == hashes("bc")


@pytest.mark.parametrize("isolation", [None, "process"])
async def test_a_parent_converts_what_a_tool_gives_its_children(isolation):
    registry, team = await stored(Team(members=[Member(pin="a"), Member(pin="b")]))
    tools = CallableRegistry([tool(enlist, isolation=isolation)], entities=registry)
    assert (await tools.execute("enlist", first=team.members[0].lineage_id, team="k")).error is None
    assert pins(await registry.get(team.lineage_id)) == hashes("xby")


async def test_a_class_change_does_not_convert_the_children_again():
    store = MemoryStore()
    team = await EntityRegistry(store, [Team]).register(Team(members=[Member(pin="a")]))
    changed = create_model("Team", __base__=Team, size=(int, 0))
    assert pins(await EntityRegistry(store, [changed]).get(team.lineage_id)) == hashes("a")


async def test_a_field_that_is_derived_from_what_the_same_validator_converts_never_goes_stale():
    class Listed(Team):
        joined: str = ""

        @model_validator(mode="after")
        def join(self):
            self.joined = ",".join(member.pin for member in self.members)
            return self

    registry, team = await stored(Listed(members=[Member(pin="a")]))
    team.members[0].pin = "b"
    assert (await saved(registry, team)).joined == "hash(b)"
    team.note = "edited"
    assert (await saved(registry, team)).joined == "hash(b)"
    team.members.append(Member(pin="c"))
    with pytest.raises(Invalid, match=r"joined: .*also converts"):
        await registry.register(team)
