"""Approvals, undo, merges, added copies and new registries convert nothing twice, on both stores."""

import pytest

from tests.agents.scripts import DONE, playing
from tests.entities.conversion.models import Bill, Card, Login, charge, edit_all
from tests.entities.conversion.test_children import Member, Team, hashes, pins
from tests.threads.test_approvals import asking
from wakeline import EntityRegistry, MongoStore, Principal, Reply, tool


@pytest.fixture
async def opened(store, tenant, maybe_mongo_url):
    """A function that opens a new registry. On MongoDB each has a store of its own, so nothing is cached."""
    stores = []

    def open_registry():
        if maybe_mongo_url:
            stores.append(MongoStore(maybe_mongo_url))
        return EntityRegistry(stores[-1] if stores else store, [Login, Bill, Team], principal=Principal("ann", tenant))

    yield open_registry
    for each in stores:
        await each.close()


@pytest.mark.parametrize("approval", ["call", "changes"])
async def test_a_superseded_approval_converts_once(opened, approval):
    registry = opened()
    login = await registry.register(Login(password="aa", cards=[Card(pin="p1")]))
    bill = await registry.register(Bill())
    script = [
        Reply(calls=[("edit_all", {"login": "ann", "raw": "bb", "hashed": "cc"})]),
        Reply(calls=[("charge", {"bill": "bill", "price": 1, "tip": 2})]),
        DONE,
    ]
    agent = playing(script, [tool(each, approval=approval) for each in (edit_all, charge)], entities=registry)
    (first,) = await asking(agent.call("Go"))
    login.password = "zz"
    await opened().register(login)
    (second,) = await asking(agent.decide(first, approve=True))
    assert second.supersedes.id == first.id
    (third,) = await asking(agent.decide(second, approve=True))
    await agent.decide(third, approve=True)
    login, bill = await opened().get(login.lineage_id), await opened().get(bill.lineage_id)
    assert (login.password, login.earlier) == ("hash(bb)", ["hash(zz)", "hash(cc)"])
    assert [card.pin for card in login.cards] == ["hash(p2)", "hash(p3)"]
    assert (bill.price, bill.tip, bill.earlier) == (100, 200, [100])


async def test_an_undo_and_a_merge_convert_nothing(opened):
    team = await opened().register(Team(members=[Member(pin="a", own="x"), Member(pin="b")]))
    other = await opened().get(team.lineage_id)
    team.members[0].pin, team.members[0].own = "c", "y"
    await opened().register(team)
    edit = (await opened().commits())[0]
    other.members[1].pin = "d"
    await opened().register(other)
    assert pins(other) == hashes("cd")
    branch = await opened().branch()
    forked = await branch.get(team.lineage_id)
    forked.members.append(Member(pin="e"))
    await branch.register(forked)
    other.note = "edited"
    await opened().register(other)
    await branch.merge()
    await opened().revert(edit)
    team = await opened().get(team.lineage_id)
    assert (pins(team), team.members[0].own, team.note) == (hashes("ade"), "hash(x)", "edited")


@pytest.mark.parametrize("deep", [False, True])
async def test_an_added_copy_keeps_what_was_converted(opened, deep):
    await opened().register(Login(password="aa", earlier=["bb"], cards=[Card(pin="p1")]))
    await opened().register(Team(members=[Member(pin="a", own="x")]))
    async with opened().edit() as entities:
        login, team = await entities.get(Login, "ann"), await entities.get(Team, "k")
        entities.add(login.model_copy(update={"name": "copy", "password": "cc"}, deep=deep))
        entities.add(team.model_copy(update={"key": "copy"}, deep=deep))
    logins = {each.name: (each.password, each.earlier, each.cards[0].pin) for each in await opened().of_type(Login)}
    assert logins == {"ann": ("hash(aa)", ["hash(bb)"], "hash(p1)"), "copy": ("hash(cc)", ["hash(bb)"], "hash(p1)")}
    teams = [(pins(each), each.members[0].own) for each in await opened().of_type(Team)]
    assert teams == [(["hash(a)"], "hash(x)")] * 2
