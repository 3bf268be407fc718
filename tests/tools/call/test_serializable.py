"""A check inside a tool or an `edit()` block holds."""

import asyncio
from contextlib import suppress
from uuid import uuid4

import pytest

from tests.tools.call.contention import Account, Booking, Pause, statuses
from wakeline import ConflictError, Context, DefinitionError, Entities, NotFound, Ref, ToolError, tool
from wakeline.records.versions import SearchGuard
from wakeline.registry.commit.rebase import rebase
from wakeline.storage.store import MomentExpired, Query


async def test_a_call_conflicts_if_a_root_that_it_only_read_has_changed(serve, pause):
    async def copy(source: Account, target: Account) -> None:
        await pause()
        target.balance = source.balance + 1

    server = serve(copy)
    await server.open("a", "b")
    done = await pause.around(server.call("copy", source="a", target="b"), server.change("a", memo="x"))
    assert done.status == "conflicted"
    assert "Account 'a' has changed since it was read" in done.error and "read the data again" in done.error
    assert (await server.account("b")).balance == 50


@pytest.mark.parametrize(
    ("options", "status", "runs", "balance"),
    [({}, "conflicted", 1, 50), ({"idempotent": True}, "succeeded", 2, 51), ({"merge": True}, "succeeded", 1, 51)],
)
async def test_only_an_idempotent_call_runs_again(serve, pause, options, status, runs, balance):
    seen = []

    @tool(**options)
    async def add(account: Account) -> None:
        seen.append(account.memo)
        await pause()
        account.balance += 1

    server = serve(add)
    await server.open("a")
    done = await pause.around(server.call("add", account="a"), server.change("a", memo="x"))
    account = await server.account("a")
    assert (done.status, len(seen), account.balance, account.memo) == (status, runs, balance, "x")


@pytest.mark.parametrize("on_branch", [False, True])
@pytest.mark.parametrize("change", ["added", "edited", "key", "restored"])
async def test_a_block_conflicts_if_something_that_it_did_not_find_appears(serve, change, on_branch):
    registry = serve().registry
    other = await registry.register(Booking(slot="10:00"))
    gone = await registry.register(Booking(slot="11:00"))
    if on_branch:
        registry = await registry.branch()
    async with registry.edit() as entities:
        entities.remove(await entities.get(Booking, gone.lineage_id))
    (removal,) = await registry.commits(limit=1)

    with pytest.raises(ConflictError, match=r"search now finds|has been added|has changed"):
        async with registry.edit() as entities:
            assert await entities.find(Booking, {"slot": "9:00"}) == []
            for cls, name in ((Account, "new"), (Booking, Ref[Booking](gone.lineage_id))):
                with pytest.raises(NotFound):
                    await entities.get(cls, name)
            entities.add(Account(name="mine"))
            if change == "restored":
                await registry.revert(removal)
            elif change == "edited":
                other.slot = "9:00"
                await registry.register(other)
            else:
                await registry.register(Booking(slot="9:00") if change == "added" else Account(name="new"))
    assert "mine" not in [each.name for each in await registry.of_type(Account)]


async def test_changes_that_a_search_would_not_have_found_do_not_conflict(serve):
    registry = serve().registry
    first, second, other = [await registry.register(Booking(slot=slot)) for slot in ("9:00", "9:00", "10:00")]
    async with registry.edit() as entities:
        (found,) = await entities.find(Booking, {"slot": "9:00"}, limit=1)
        found.guest = "ana"
        second.guest = other.guest = "ben"
        for each in (second, other, Booking(slot="9:00")):
            await registry.register(each)
    assert (await registry.get(first.lineage_id)).guest == "ana"


async def test_a_block_merges_if_it_asks_to_and_names_the_value_if_both_changed_it(serve):
    server = serve()
    await server.open("a")
    async with server.registry.edit(merge=True) as entities:
        (await entities.get(Account, "a")).balance = 1
        await server.change("a", memo="x")
    with pytest.raises(ConflictError) as caught:
        async with server.registry.edit() as entities:
            (await entities.get(Account, "a")).balance = 2
            await server.change("a", balance=3)
    assert [(each.path, each.base, each.current, each.incoming) for each in caught.value.conflicts] == [
        ("/balance", 1, 3, 2)
    ]
    assert (await server.account("a")).memo == "x"


@pytest.mark.parametrize("rival_searches", [False, True])
async def test_a_rival_that_commits_between_a_search_s_check_and_its_write_is_seen(
    serve, store, monkeypatch, rival_searches
):
    """One closes the account if it has no booking, and the other books if it is open. Both must not happen."""
    closer, booker = serve(), serve()
    await closer.open("a")
    write = store.write

    async def book_first(batch):
        monkeypatch.setattr(store, "write", write)
        async with booker.registry.edit() as entities:
            closed = await entities.find(Account, {"memo": "closed"}) if rival_searches else None
            assert not (closed if rival_searches else (await entities.get(Account, "a")).memo)
            entities.add(Booking(slot="9:00"))
        await write(batch)

    with pytest.raises(ConflictError):
        async with closer.registry.edit() as entities:
            assert not await entities.find(Booking)
            (await entities.get(Account, "a")).memo = "closed"
            monkeypatch.setattr(store, "write", book_first)
    assert ((await closer.account("a")).memo, len(await closer.registry.of_type(Booking))) == ("", 1)


async def test_writers_that_did_not_search_touch_no_guard(serve, store, tenant):
    server = serve()
    await server.open("a")
    async with server.registry.edit() as entities:
        with suppress(NotFound):
            await entities.get(Account, "b")
        entities.add(Account(name="b"))
        (await entities.get(Account, (await server.account("a")).lineage_id)).balance = 1
    assert await store.find(SearchGuard, Query(tenant)) == []


async def test_a_block_that_read_very_many_roots_is_still_checked(serve):
    registry = serve().registry
    async with registry.edit() as entities:
        bookings = [entities.add(Booking(slot=str(number))) for number in range(70)]
    with pytest.raises(ConflictError):
        async with registry.edit() as entities:
            for each in bookings:
                await entities.get(Booking, each.lineage_id)
            entities.add(Account(name="total"))
            bookings[3].guest = "ben"
            await registry.register(bookings[3])


@pytest.mark.parametrize("idempotent", [False, True])
async def test_of_many_reservations_on_several_servers_one_takes_the_slot(serve, idempotent):
    @tool(idempotent=idempotent)
    async def reserve(slot: str, entities: Entities = Context()) -> None:
        if await entities.find(Booking, {"slot": slot}):
            raise ToolError("taken")
        await asyncio.sleep(0)
        entities.add(Booking(slot=slot))

    servers = [serve(reserve) for _ in range(3)]
    ended = await statuses([server.call("reserve", slot=slot) for server in servers for slot in "aabb"])
    assert sorted(each.slot for each in await servers[0].registry.of_type(Booking)) == ["a", "b"]
    assert ended["succeeded"] == 2 and not (idempotent and ended["conflicted"])


@pytest.mark.parametrize("how", ["key", "find"])
@pytest.mark.parametrize("read_only", [False, True])
async def test_a_call_that_only_reads_sees_each_commit_whole_or_not_at_all(serve, pause, how, read_only):
    @tool(read_only=read_only)
    async def total(first: Account, entities: Entities = Context()) -> list[int]:
        await pause()
        if how == "key":
            return [first.balance, (await entities.get(Account, "b")).balance]
        return [each.balance for each in await entities.find(Account)]

    async def transfer():
        async with server.registry.edit() as entities:
            (await entities.get(Account, "a")).balance -= 30
            (await entities.get(Account, "b")).balance += 20
            entities.add(Account(name="c", balance=10))

    server = serve(total)
    await server.open("a", "b")
    done = await pause.around(server.call("total", first="a"), transfer())
    assert (done.status, done.result) == ("succeeded", [50, 50])


async def test_a_later_read_is_fresh_while_the_earlier_reads_still_hold(serve):
    server = serve()
    await server.open("a", "b")
    async with server.registry.edit() as entities:
        await entities.get(Account, "a")
        await server.change("b", balance=7)
        (await entities.get(Account, "b")).balance += 1
    assert (await server.account("b")).balance == 8


async def test_a_reader_whose_moment_the_database_has_forgotten_is_told_to_look_again(serve, store, monkeypatch):
    server = serve()
    await server.open("a", "b")
    find = store.find

    async def forgetful(kind, query):
        if query.moment and query.moment.marks:
            raise MomentExpired
        return await find(kind, query)

    async with server.registry.edit() as entities:
        await entities.get(Account, "a")
        await server.change("a", balance=7)
        monkeypatch.setattr(store, "find", forgetful)
        with pytest.raises(ConflictError, match="read the data again"):
            await entities.get(Account, "b")


@pytest.mark.parametrize("how", ["assign", "add", "nested"])
async def test_an_edit_fails_a_read_only_call(serve, how):
    @tool(read_only=True)
    async def look(account: Account, entities: Entities = Context()) -> None:
        if how == "assign":
            account.balance = 0
        elif how == "add":
            entities.add(Account(name="b"))
        else:
            await server.change("a", balance=0)

    server = serve(look)
    await server.open("a")
    done = await server.call("look", account="a")
    assert done.status == "failed" and "read_only" in done.error
    assert [each.balance for each in await server.registry.of_type(Account)] == [50]


@pytest.mark.parametrize("option", [{"merge": True}, {"approval": "changes"}])
def test_a_read_only_tool_takes_no_option_that_is_about_edits(option):
    with pytest.raises(DefinitionError, match="read_only"):
        tool(lambda: None, name="look", read_only=True, **option)


async def test_a_call_s_own_nested_commits_are_no_change_to_what_it_read(serve):
    def stamp(account: Account) -> None:
        account.memo += "x"

    async def outer(account: Account, entities: Entities = Context()) -> int:
        assert not await entities.find(Booking)
        assert await statuses([server.call("stamp", account="a") for _ in range(3)]) == {"succeeded": 3}
        await server.registry.register(Booking(slot="own"))
        account.balance += 1
        return len(await entities.find(Booking))

    server = serve(outer, stamp)
    await server.open("a")
    done = await server.call("outer", account="a")
    account = await server.account("a")
    assert (done.status, done.result, account.balance, account.memo) == ("succeeded", 1, 51, "xxx")


async def test_a_nested_commit_does_not_hide_another_writer_s_change(serve):
    pause = Pause()

    async def outer(account: Account) -> None:
        await pause()
        await server.change("a", memo="nested")
        account.balance += 1

    server = serve(outer)
    await server.open("a")
    done = await pause.around(server.call("outer", account="a"), server.change("a", memo="person"))
    assert done.status == "conflicted"


async def test_an_idempotent_call_runs_again_if_its_key_is_taken_just_after_the_check(serve, monkeypatch):
    @tool(idempotent=True)
    async def ensure(entities: Entities = Context()) -> str:
        try:
            return (await entities.get(Account, "a")).memo
        except NotFound:
            return entities.add(Account(name="a", memo="ours")).memo

    async def rival_first(*arguments, **options):
        monkeypatch.undo()
        await serve().registry.register(Account(name="a", memo="theirs"))
        return await rebase(*arguments, **options)

    monkeypatch.setattr("wakeline.registry.commit.commit.rebase", rival_first)
    done = await serve(ensure).call("ensure")
    assert (done.status, done.result) == ("succeeded", "theirs")


async def test_a_reader_who_missed_a_key_that_looks_like_an_id_sees_no_part_of_its_commit(serve, store, monkeypatch):
    server, key, find = serve(), str(uuid4()), store.find
    await server.open("a")

    async def transfer_afterwards(kind, query):
        found = await find(kind, query)
        monkeypatch.undo()
        async with server.registry.edit() as entities:
            (await entities.get(Account, "a")).balance -= 10
            entities.add(Account(name=key, balance=10))
        return found

    async with server.registry.edit() as entities:
        monkeypatch.setattr(store, "find", transfer_afterwards)
        with pytest.raises(NotFound):
            await entities.get(Account, key)
        assert (await entities.get(Account, "a")).balance == 50
